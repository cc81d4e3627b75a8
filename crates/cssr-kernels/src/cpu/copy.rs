//! Strided matrices, copies between their layouts, and prefetching.

/// A matrix whose element (i, j) is `data[i * strides[0] + j * strides[1]]`.
#[derive(Clone, Copy)]
pub struct Strided<T> {
    /// Starts at element (0, 0).
    pub data: T,
    /// The row stride and the column stride, in elements.
    pub strides: [usize; 2],
}

impl<T> Strided<T> {
    /// A matrix with contiguous rows.
    #[inline(always)]
    pub fn row_major(data: T, row_stride: usize) -> Self {
        Self { data, strides: [row_stride, 1] }
    }

    /// A matrix with contiguous columns.
    #[inline(always)]
    pub fn column_major(data: T, column_stride: usize) -> Self {
        Self { data, strides: [1, column_stride] }
    }

    /// The transposed view of the same data.
    #[inline(always)]
    pub fn transposed(self) -> Self {
        Self { data: self.data, strides: [self.strides[1], self.strides[0]] }
    }
}

impl Strided<&[f32]> {
    /// The submatrix without the first `row_count` rows.
    #[inline(always)]
    pub fn skip_rows(self, row_count: usize) -> Self {
        Self { data: &self.data[row_count * self.strides[0]..], strides: self.strides }
    }
}

/// Copies a `[row_count, column_count]` matrix from `source` to `target`.
#[inline(always)]
pub fn copy_block(
    source: Strided<&[f32]>,
    target: Strided<&mut [f32]>,
    [row_count, column_count]: [usize; 2],
) {
    let (source, target, [row_count, column_count]) = match target.strides {
        [_, 1] if column_count > 1 => (source, target, [row_count, column_count]),
        _ => (source.transposed(), target.transposed(), [column_count, row_count]),
    };
    #[cfg_attr(not(target_arch = "x86_64"), expect(unused_mut))]
    let mut copied_shape = [0, 0];
    match (source.strides, target.strides) {
        ([source_stride, 1], [target_stride, 1]) => {
            for row in 0..row_count {
                let source_row = &source.data[row * source_stride..][..column_count];
                copy_short(source_row, &mut target.data[row * target_stride..][..column_count]);
            }
            return;
        }
        #[cfg(target_arch = "x86_64")]
        ([1, source_stride], [target_stride, 1]) if is_x86_feature_detected!("avx") => {
            copied_shape = [row_count / 8 * 8, column_count / 8 * 8];
            #[allow(unsafe_code)]
            // SAFETY: the match guard detected AVX.
            unsafe {
                transpose_avx(source.data, source_stride, target.data, target_stride, copied_shape);
            }
        }
        _ => {}
    }
    for row in 0..row_count {
        let first_column = if row < copied_shape[0] { copied_shape[1] } else { 0 };
        for column in first_column..column_count {
            target.data[row * target.strides[0] + column * target.strides[1]] =
                source.data[row * source.strides[0] + column * source.strides[1]];
        }
    }
}

/// Like `copy_from_slice`, but inline for 4 to 32 elements, where the overhead of a `memcpy` call
/// exceeds the cost of the copy.
#[inline(always)]
pub fn copy_short(source: &[f32], target: &mut [f32]) {
    /// Copies the first `N` and the last `N` elements, which may overlap.
    #[inline(always)]
    fn copy_head_and_tail<const N: usize>(source: &[f32], target: &mut [f32]) {
        let tail_start = source.len() - N;
        target[..N].copy_from_slice(&source[..N]);
        target[tail_start..][..N].copy_from_slice(&source[tail_start..][..N]);
    }
    match source.len() {
        4..8 => copy_head_and_tail::<4>(source, target),
        8..16 => copy_head_and_tail::<8>(source, target),
        16..=32 => copy_head_and_tail::<16>(source, target),
        _ => target.copy_from_slice(source),
    }
}

/// Copies column-major `source` to row-major `target`. Both dimensions must be multiples of 8.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx")]
#[allow(unsafe_code)]
fn transpose_avx(
    source: &[f32],
    source_stride: usize,
    target: &mut [f32],
    target_stride: usize,
    [row_count, column_count]: [usize; 2],
) {
    use std::arch::x86_64::{
        _mm256_loadu2_m128, _mm256_setzero_ps, _mm256_storeu_ps, _mm256_unpackhi_ps,
        _mm256_unpacklo_ps,
    };

    if row_count == 0 || column_count == 0 {
        return;
    }
    assert!(
        (column_count - 1) * source_stride + row_count <= source.len()
            && (row_count - 1) * target_stride + column_count <= target.len()
    );
    // A band of 16 rows consumes a whole cache line of each source column.
    for first_row in (0..row_count).step_by(16) {
        for column in (0..column_count).step_by(8) {
            for row in (first_row..row_count.min(first_row + 16)).step_by(4) {
                let mut block = [_mm256_setzero_ps(); 4];
                for (offset, values) in block.iter_mut().enumerate() {
                    // SAFETY: the assertion bounds the last row of the last column of `source`.
                    *values = unsafe {
                        let low = source.as_ptr().add((column + offset) * source_stride + row);
                        _mm256_loadu2_m128(low.add(4 * source_stride), low)
                    };
                }
                // Two perfect shuffles transpose the 4×4 block in each 128-bit half.
                for _ in 0..2 {
                    let [a, b, c, d] = block;
                    block = [
                        _mm256_unpacklo_ps(a, c),
                        _mm256_unpackhi_ps(a, c),
                        _mm256_unpacklo_ps(b, d),
                        _mm256_unpackhi_ps(b, d),
                    ];
                }
                for (offset, values) in block.into_iter().enumerate() {
                    // SAFETY: the assertion bounds the last column of the last row of `target`.
                    unsafe {
                        _mm256_storeu_ps(
                            target.as_mut_ptr().add((row + offset) * target_stride + column),
                            values,
                        )
                    };
                }
            }
        }
    }
}

/// Prefetches `values` into L2 on x86-64; a no-op elsewhere.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub fn prefetch(values: &[f32]) {
    #[cfg(target_arch = "x86_64")]
    for cache_line in values.chunks(16) {
        #[allow(unsafe_code)]
        // SAFETY: the instruction is in the x86-64 baseline, and has no observable effect.
        unsafe {
            std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(
                cache_line.as_ptr().cast(),
            );
        }
    }
}
