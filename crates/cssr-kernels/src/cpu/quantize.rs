//! Matmul operands as 16-bit integers, whose dot products are up to twice as fast on x86-64.
//!
//! Each row of the left-hand side, and each column of the right-hand side, is scaled to an L2 norm
//! just below 2^15.5. By Cauchy-Schwarz no dot product then overflows 32 bits, and an element's
//! rounding error is about 10⁻⁴ of the root mean square.
//!
//! Two integers share the bits of one `f32`, so that the layouts are those of an `f32` matmul of
//! half the depth. Element `i` of each block of `2 · COUNT` is paired with element `i + COUNT`.

use pulp::Simd;

use super::buffer::Buffer;
use super::copy::Strided;
use super::dispatch::{Kernel, dispatch, lane_count};
use super::lanes::Lanes;
use super::matmul::accumulate_products;

/// Rounding adds at most `√k / 2` to a norm, so this bound holds up to `k` = 2^18.
const MAX_NORM: f32 = 46_000.0;
const MAX_MAGNITUDE: f32 = 32_767.0;
/// Adding this rounds to an integer, and leaves its two's complement in the low bits.
const ROUNDING_BIAS: f32 = 12_582_912.0;
/// Keeps the reciprocal of an all-zero vector's step finite.
const MIN_STEP: f32 = 1e-30;

/// The packed right-hand side of a matmul.
#[derive(Clone, Copy)]
pub struct Panels<'a> {
    /// The result of `pack_panels`, or of [`quantize_panels`].
    pub values: &'a [f32],
    /// Whether it is the latter.
    pub is_quantized: bool,
}

/// The length of a quantised row of `k` elements, which is also the row count of a quantised panel:
/// the pairs, then the step.
#[inline(always)]
pub fn get_quantized_len(k: usize, lane_count: usize) -> usize {
    k.next_multiple_of(2 * lane_count) / 2 + 1
}

/// Quantises each of the `[k][lane]` matrices that start every `stride` elements of `panels`.
pub fn quantize_panels(panels: &[f32], k: usize, stride: usize) -> Buffer {
    let panel_len = get_quantized_len(k, lane_count()) * lane_count();
    let mut output = Buffer::scratch(panels.len() / stride * panel_len);
    for (panel, target) in panels.chunks(stride).zip(output.chunks_mut(panel_len)) {
        dispatch(PanelKernel { panel: &panel[..k * lane_count()], target });
    }
    output
}

struct PanelKernel<'a> {
    panel: &'a [f32],
    target: &'a mut [f32],
}

impl Kernel for PanelKernel<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd, const ROWS: usize>(self, simd: S) {
        let Self { panel, target } = self;
        let lane_count = Lanes::<S>::COUNT;
        let [squares, magnitudes] = measure_lanes(simd, panel);
        let steps = compute_step(squares, magnitudes);
        let scales = steps.splat_like(1.0) / steps;
        let (pairs, last_row) = target.split_at_mut(target.len() - lane_count);
        for (pair, target) in pairs.chunks_exact_mut(lane_count).enumerate() {
            let offset = (pair + pair / lane_count * lane_count) * lane_count;
            pack_pairs(simd, panel, [offset, offset + lane_count.pow(2)], scales).store(target);
        }
        steps.store(last_row);
    }
}

/// Quantises the first `row_count` rows of `rows`, which have `k` contiguous elements, into
/// consecutive rows of `target`. A row that is not finite gets a step that is not.
#[inline(always)]
pub fn quantize_rows<S: Simd>(
    simd: S,
    rows: Strided<&[f32]>,
    [row_count, k]: [usize; 2],
    target: &mut [f32],
) {
    let lane_count = Lanes::<S>::COUNT;
    let row_len = get_quantized_len(k, lane_count);
    let target = &mut target[..row_count * row_len];
    // Separate loops overlap the latencies of different rows.
    for (row, target) in target.chunks_exact_mut(row_len).enumerate() {
        let [squares, magnitudes] = measure_lanes(simd, &rows.skip_rows(row).data[..k]);
        let norm_step = squares.reduce_sum().sqrt() * MAX_NORM.recip();
        let min_step = (magnitudes.reduce_max() * MAX_MAGNITUDE.recip()).max(MIN_STEP);
        target[row_len - 1] = if norm_step < min_step { min_step } else { norm_step };
    }
    for (row, target) in target.chunks_exact_mut(row_len).enumerate() {
        let values = &rows.skip_rows(row).data[..k];
        let scale = Lanes::splat(simd, target[row_len - 1].recip());
        for (block, target) in target[..row_len - 1].chunks_exact_mut(lane_count).enumerate() {
            let offset = 2 * block * lane_count;
            pack_pairs(simd, values, [offset, offset + lane_count], scale).store(target);
        }
    }
}

/// The first `ROWS` rows of the product of `row_count` quantised `rows` and one quantised `panel`.
/// Output rows from index `row_count` on are unspecified.
#[inline(always)]
pub fn multiply_quantized<S: Simd, const ROWS: usize>(
    simd: S,
    rows: &[f32],
    row_count: usize,
    panel: &[f32],
) -> [Lanes<S>; ROWS] {
    let lane_count = Lanes::<S>::COUNT;
    let pair_count = panel.len() / lane_count - 1;
    let lhs = Strided::row_major(rows, pair_count + 1);
    let mut products =
        accumulate_products::<S, ROWS, true>(simd, lhs, [row_count, pair_count], panel, lane_count);
    let column_steps = Lanes::load(simd, &panel[pair_count * lane_count..]);
    for (row, product) in products.iter_mut().enumerate() {
        let row_step = rows[row.min(row_count - 1) * (pair_count + 1) + pair_count];
        *product = product.convert_from_i32() * column_steps * row_step;
    }
    products
}

/// The sum of squares and the maximum magnitude in each lane of `values`.
#[inline(always)]
fn measure_lanes<S: Simd>(simd: S, values: &[f32]) -> [Lanes<S>; 2] {
    let mut squares = Lanes::splat(simd, 0.0);
    let mut magnitudes = squares;
    for chunk in values.chunks(Lanes::<S>::COUNT) {
        let lanes = Lanes::load_partial(simd, chunk);
        squares = lanes.mul_add(lanes, squares);
        magnitudes = magnitudes.max(lanes.abs());
    }
    [squares, magnitudes]
}

/// `max` returns its second operand for a NaN, so a step keeps that of `squares`.
#[inline(always)]
fn compute_step<S: Simd>(squares: Lanes<S>, magnitudes: Lanes<S>) -> Lanes<S> {
    (magnitudes / MAX_MAGNITUDE + MIN_STEP).max(squares.sqrt() / MAX_NORM)
}

/// Scales and rounds the vectors at the two `offsets` of `values`, which is zero past its end.
#[inline(always)]
fn pack_pairs<S: Simd>(simd: S, values: &[f32], offsets: [usize; 2], scales: Lanes<S>) -> Lanes<S> {
    let bias = Lanes::splat(simd, ROUNDING_BIAS);
    let low = Lanes::load_partial(simd, &values[offsets[0].min(values.len())..]);
    let high = Lanes::load_partial(simd, &values[offsets[1].min(values.len())..]);
    (low.mul_add(scales, bias) & f32::from_bits(0xffff)) | (high.mul_add(scales, bias) << 16)
}
