use burn::backend::Flex;
use burn::tensor::Tensor;

use super::op::{MIN_EXPONENT, RowOp};
use crate::cpu::{self, Buffer, Contiguous, Kernel, Lanes, Simd};

const ROWS_PER_JOB: usize = 32;
/// An upper bound on [`Lanes::COUNT`] for every instruction set.
const MAX_LANE_COUNT: usize = 64;

pub fn map_rows(rows: Tensor<2>, op: RowOp) -> Tensor<2> {
    let [row_count, input_width] = rows.dims();
    let rows = Contiguous::new(cpu::into_flex(rows));
    let output_width = match op {
        RowOp::L2Normalize | RowOp::ClampedExp | RowOp::SignedSqrt => input_width,
        RowOp::SquaredNorm => 1,
        RowOp::TopK { k, .. } => k,
    };
    let mut output = Buffer::scratch(row_count * output_width);
    let input_blocks = rows.values::<f32>().chunks(ROWS_PER_JOB * input_width);
    cpu::for_each(
        cpu::choose_thread_count(32 * row_count * input_width),
        input_blocks.zip(output.chunks_mut(ROWS_PER_JOB * output_width)),
        || (),
        |(), (input_block, output_block)| {
            let output_rows = output_block.chunks_mut(output_width);
            for (row, output) in input_block.chunks(input_width).zip(output_rows) {
                cpu::dispatch(RowKernel { op, row, output });
            }
        },
    );
    Tensor::from_primitive::<Flex>(output.into_tensor([row_count, output_width]))
}

struct RowKernel<'a> {
    op: RowOp<'a>,
    row: &'a [f32],
    output: &'a mut [f32],
}

impl Kernel for RowKernel<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd, const ROWS: usize>(self, simd: S) {
        let Self { op, row, output } = self;
        let lane_count = Lanes::<S>::COUNT;
        match op {
            RowOp::SquaredNorm => output[0] = sum_scaled_squares(simd, row, 1.0),
            RowOp::L2Normalize => {
                let mut max_magnitude = Lanes::splat(simd, f32::MIN_POSITIVE);
                for chunk in row.chunks(lane_count) {
                    max_magnitude = max_magnitude.max(Lanes::load_partial(simd, chunk).abs());
                }
                let inverse_max = max_magnitude.reduce_max().recip();
                let norm = sum_scaled_squares(simd, row, inverse_max).sqrt();
                let inverse_norm = if norm == 0.0 { 0.0 } else { norm.recip() };
                output
                    .iter_mut()
                    .zip(row)
                    .for_each(|(output, value)| *output = value * inverse_max * inverse_norm);
            }
            RowOp::ClampedExp => {
                for (chunk, output) in row.chunks(lane_count).zip(output.chunks_mut(lane_count)) {
                    let min_exponent = Lanes::splat(simd, MIN_EXPONENT);
                    min_exponent.max(Lanes::load_partial(simd, chunk)).exp().store_partial(output);
                }
            }
            RowOp::SignedSqrt => {
                for (output, value) in output.iter_mut().zip(row) {
                    *output = value.abs().sqrt().copysign(*value);
                }
            }
            RowOp::TopK { scales, k } => {
                let mut values = [f32::NEG_INFINITY; MAX_LANE_COUNT];
                output.fill(f32::NEG_INFINITY);
                // The k-th largest per-lane maximum is a lower bound that few elements exceed.
                let mut maxima = Lanes::splat(simd, f32::NEG_INFINITY);
                for chunk_index in 0..row.len() / lane_count {
                    maxima = maxima.max(load_scaled(simd, row, scales, chunk_index * lane_count));
                }
                maxima.store(&mut values);
                values[..lane_count].iter().for_each(|&max| insert_descending(output, max));
                let mut lower_bound = output[k - 1];
                output.fill(f32::NEG_INFINITY);
                for offset in (0..row.len()).step_by(lane_count) {
                    let lanes = load_scaled(simd, row, scales, offset);
                    if lanes.reduce_max() >= lower_bound {
                        lanes.store(&mut values);
                        values[..lane_count.min(row.len() - offset)]
                            .iter()
                            .filter(|&&value| value >= lower_bound)
                            .for_each(|&value| insert_descending(output, value));
                        lower_bound = lower_bound.max(output[k - 1]);
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn load_scaled<S: Simd>(simd: S, row: &[f32], scales: Option<&[f32]>, offset: usize) -> Lanes<S> {
    let lanes = Lanes::load_partial(simd, &row[offset..]);
    match scales {
        Some(scales) => lanes * Lanes::load_partial(simd, &scales[offset..]),
        None => lanes,
    }
}

/// If `value` exceeds the last element of the descending `sorted`, drops that element and inserts
/// `value` in order.
#[inline(always)]
fn insert_descending(sorted: &mut [f32], value: f32) {
    let mut index = sorted.len() - 1;
    if value > sorted[index] {
        while index > 0 && value > sorted[index - 1] {
            sorted[index] = sorted[index - 1];
            index -= 1;
        }
        sorted[index] = value;
    }
}

/// Computes `Σ (x · scale)²` over `row`.
#[inline(always)]
fn sum_scaled_squares<S: Simd>(simd: S, row: &[f32], scale: f32) -> f32 {
    let mut sum = Lanes::splat(simd, 0.0);
    for chunk in row.chunks(Lanes::<S>::COUNT) {
        let scaled = Lanes::load_partial(simd, chunk) * scale;
        sum = scaled.mul_add(scaled, sum);
    }
    sum.reduce_sum()
}
