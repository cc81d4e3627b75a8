//! The register-tiled matmul microkernel, and the packing of its right-hand side.

use pulp::Simd;

use super::buffer::Buffer;
use super::copy::{Strided, copy_block};
use super::dispatch::lane_count;
use super::lanes::Lanes;

/// Packs the `[k, n]` matrix `source` into *panels*, `[panel][k][lane]`, which [`matmul`] reads
/// sequentially. The last panel is zero-padded.
pub fn pack_panels(source: Strided<&[f32]>, [k, n]: [usize; 2]) -> Buffer {
    let width = lane_count();
    let mut panels = Buffer::zeros(k * n.next_multiple_of(width));
    for (first_column, panel) in (0..).step_by(width).zip(panels.chunks_exact_mut(k * width)) {
        let source = source.transposed().skip_rows(first_column).transposed();
        copy_block(source, Strided::row_major(panel, width), [k, width.min(n - first_column)]);
    }
    panels
}

/// The first `ROWS` rows of `lhs · rhs`, where `lhs` is `[m, k]`, and the `k` rows of `rhs` are
/// [`Lanes`] with a row stride of `rhs_stride`.
///
/// `lhs` is read in place, with any strides. Output rows from index `m` on are unspecified.
#[inline(always)]
pub fn matmul<S: Simd, const ROWS: usize>(
    simd: S,
    lhs: Strided<&[f32]>,
    lhs_shape: [usize; 2],
    rhs: &[f32],
    rhs_stride: usize,
) -> [Lanes<S>; ROWS] {
    accumulate_products::<S, ROWS, false>(simd, lhs, lhs_shape, rhs, rhs_stride)
}

/// [`matmul`], or with `IS_QUANTIZED` its equivalent from pairs of `i16` to `i32`.
#[inline(always)]
#[allow(unsafe_code)]
pub fn accumulate_products<S: Simd, const ROWS: usize, const IS_QUANTIZED: bool>(
    simd: S,
    lhs: Strided<&[f32]>,
    [m, k]: [usize; 2],
    rhs: &[f32],
    rhs_stride: usize,
) -> [Lanes<S>; ROWS] {
    let [row_stride, k_stride] = lhs.strides;
    let last_row = m.min(ROWS) - 1;
    assert!(last_row * row_stride + (k - 1) * k_stride < lhs.data.len());
    assert!((k - 1) * rhs_stride + Lanes::<S>::COUNT <= rhs.len());

    let mut row_offsets = [0; ROWS];
    for (row, offset) in row_offsets.iter_mut().enumerate() {
        *offset = row.min(last_row) * row_stride;
    }
    let mut accumulators = [Lanes::splat(simd, 0.0); ROWS];
    macro_rules! accumulate_rows {
        ($row_count:expr) => {
            for k_index in 0..k {
                let rhs_range = k_index * rhs_stride..k_index * rhs_stride + Lanes::<S>::COUNT;
                // SAFETY: the second assertion bounds the range at the largest `k_index`.
                let rhs_row = Lanes::load(simd, unsafe { rhs.get_unchecked(rhs_range) });
                for row in 0..$row_count {
                    let lhs_index = row_offsets[row] + k_index * k_stride;
                    // SAFETY: the first assertion bounds `last_row` at the largest `k_index`.
                    let lhs_value = unsafe { *lhs.data.get_unchecked(lhs_index) };
                    let lhs_lanes = Lanes::splat(simd, lhs_value);
                    accumulators[row] = if IS_QUANTIZED {
                        lhs_lanes.add_pair_products(rhs_row, accumulators[row])
                    } else {
                        lhs_lanes.mul_add(rhs_row, accumulators[row])
                    };
                }
            }
        };
    }
    // Four rows are the minimum that saturates the FMA pipelines.
    if m <= 4 {
        accumulate_rows!(4)
    } else {
        accumulate_rows!(ROWS)
    }
    accumulators
}

/// Computes `lhs · rhs`, where `rhs` and `output` are contiguous with one [`Lanes`] per row, and
/// runs `body` with each row's index, its value, and the slice of `output` that starts at that row.
///
/// This is a macro because a closure that is not inlined loses the target features.
macro_rules! for_each_row {
    (
        $simd:expr, $rows:ident, $lhs:expr, $rhs:expr, $output:expr,
        |$row_index:ident, $value:ident, $target:ident| $body:expr
    ) => {{
        let width = $crate::cpu::Lanes::<S>::COUNT;
        for (block, output_block) in $output.chunks_mut($rows * width).enumerate() {
            let lhs = $lhs.skip_rows(block * $rows);
            let m = output_block.len() / width;
            let k = $rhs.len() / width;
            let values = $crate::cpu::matmul::<_, $rows>($simd, lhs, [m, k], $rhs, width);
            for (row, $value) in values.into_iter().enumerate() {
                if row < m {
                    let $row_index = block * $rows + row;
                    let $target = &mut output_block[row * width..];
                    $body;
                }
            }
        }
    }};
}
pub(crate) use for_each_row;
