//! The fused CPU kernel.

use burn::backend::{Flex, flex::FlexTensor};

use super::{COLUMNS, Options, SummaryKernels};
use crate::cpu::{self, Buffer, Contiguous, Kernel, Lanes, Simd, Strided, View, copy_block};

/// A job has as many samples as it takes to reach this pixel count.
const TARGET_PIXELS_PER_JOB: usize = 256;
/// The fixed cost of one sample, in multiply-adds.
const SAMPLE_OVERHEAD: usize = 1024;

impl SummaryKernels for Flex {
    fn summarize(
        mut features: FlexTensor,
        pixel_weights: FlexTensor,
        mut unscaled_logits: FlexTensor,
        mut errors: FlexTensor,
        class_means: FlexTensor,
        options: Options,
    ) -> (FlexTensor, FlexTensor) {
        let pixel_weights = options.has_pixel_weights.then(|| Contiguous::new(pixel_weights));
        let class_means = options.has_class_means.then(|| Contiguous::new(class_means));
        let features = View::new(&mut features);
        let [batch_size, channels, pixel_count] = features.dims;
        let uniform_weights = vec![(pixel_count as f32).recip(); pixel_count];
        let inputs = Inputs {
            features,
            unscaled_logits: View::new(&mut unscaled_logits),
            errors: View::new(&mut errors),
            pixel_weights: match &pixel_weights {
                Some(weights) => Strided::row_major(weights.values::<f32>(), pixel_count),
                None => Strided::row_major(&uniform_weights[..], 0),
            },
            class_means: class_means.as_ref().map(Contiguous::values),
            options,
        };
        let class_count = inputs.unscaled_logits.dims[1];
        let samples_per_job =
            TARGET_PIXELS_PER_JOB.div_ceil(pixel_count).min(batch_size.div_ceil(4)).max(1);
        let tile_width = if pixel_count == 1 { 1 } else { cpu::lane_count() };
        let sample_cost = 32 * pixel_count * (channels + class_count) + SAMPLE_OVERHEAD;
        let mut table = vec![0.0; batch_size * COLUMNS];
        cpu::for_each(
            cpu::choose_thread_count(batch_size * sample_cost),
            table.chunks_mut(samples_per_job * COLUMNS).enumerate(),
            || [channels.max(class_count) * tile_width, class_count].map(Buffer::scratch),
            |[tile, probabilities], (job_index, table)| {
                cpu::dispatch(SummaryKernel {
                    inputs: &inputs,
                    first_sample: job_index * samples_per_job,
                    table,
                    tile,
                    probabilities,
                });
            },
        );
        let classes: Vec<_> = table.iter().step_by(COLUMNS).map(|&class| class as i32).collect();
        (
            cpu::create_flex_tensor(classes, [batch_size]),
            cpu::create_flex_tensor(table, [batch_size, COLUMNS]),
        )
    }
}

struct Inputs<'a> {
    features: View<'a>,
    unscaled_logits: View<'a>,
    errors: View<'a>,
    /// `[sample][pixel]`.
    pixel_weights: Strided<&'a [f32]>,
    class_means: Option<&'a [f32]>,
    options: Options,
}

impl Inputs<'_> {
    /// The argmax of the pooled softmax of `sample`. `tile` and `probabilities` are scratch space.
    #[inline(always)]
    fn predict_class<S: Simd>(
        &self,
        simd: S,
        sample: usize,
        tile: &mut [f32],
        probabilities: &mut [f32],
    ) -> usize {
        let [_, class_count, pixel_count] = self.unscaled_logits.dims;
        let width = Lanes::<S>::COUNT;
        let scale = self.options.logit_scale;
        if pixel_count == 1 {
            let logits = self.unscaled_logits.matrix_at([sample, 0, 0]);
            return argmax(class_count, |class| logits.data[class * logits.strides[0]] * scale);
        }
        let logits = self.unscaled_logits.slice_batch(sample..sample + 1);
        let tile = &mut tile[..class_count * width];
        probabilities.fill(0.0);
        let pixel_weights = &self.pixel_weights.skip_rows(sample).data[..pixel_count];
        for (tile_index, weights) in pixel_weights.chunks(width).enumerate() {
            cpu::pack_tiles(&logits, 0..class_count, tile_index..tile_index + 1, width, tile);
            let [_, exp_sum] = cpu::exponentiate_tile(simd, tile, scale);
            let factor = Lanes::load_partial(simd, weights) / exp_sum;
            for (probability, row) in probabilities.iter_mut().zip(tile.chunks_exact(width)) {
                *probability += (Lanes::load(simd, row) * factor).reduce_sum();
            }
        }
        argmax(class_count, |class| probabilities[class])
    }

    /// The error, first-order score and activation of a feature map, vectorised over its pixels.
    #[inline(always)]
    fn score_feature_map<S: Simd>(
        &self,
        simd: S,
        sample: usize,
        class: usize,
        scratch: &mut [f32],
    ) -> [f32; 3] {
        let [_, channels, pixel_count] = self.features.dims;
        let width = Lanes::<S>::COUNT;
        let zero = Lanes::splat(simd, 0.0);
        let class_mean = self.get_class_mean(class);
        let mut sums = [zero; 3];
        let pixel_weights = &self.pixel_weights.skip_rows(sample).data[..pixel_count];
        for (first_pixel, weights) in (0..).step_by(width).zip(pixel_weights.chunks(width)) {
            let active_lanes = weights.len();
            let rows = self.features.matrix_at([sample, 0, first_pixel]);
            let rows = ensure_contiguous_rows(rows, [channels, active_lanes], scratch);
            let mut norm = zero;
            let mut first_order = zero;
            for channel in 0..channels {
                let magnitude =
                    Lanes::load_partial(simd, &rows.skip_rows(channel).data[..active_lanes]).abs();
                norm = norm + magnitude;
                if let Some(&mean) = class_mean.get(channel) {
                    first_order = magnitude.mul_add(zero.splat_like(mean), first_order);
                }
            }
            let mut error = if self.errors.dims[2] == 1 {
                zero.splat_like(self.errors.matrix_at([sample, class, 0]).data[0])
            } else {
                let errors = self.errors.matrix_at([sample, class, first_pixel]);
                let errors = ensure_contiguous_rows(errors, [1, active_lanes], scratch);
                Lanes::load_partial(simd, &errors.data[..active_lanes])
            };
            if let Some(floor) = self.options.norm_floor {
                let divisor = norm.max(zero.splat_like(floor));
                error = error / divisor / divisor;
            }
            for (sum, term) in sums.iter_mut().zip([error, first_order, norm]) {
                *sum = term.mul_add(Lanes::load_partial(simd, weights), *sum);
            }
        }
        [sums[0].reduce_sum(), sums[1].reduce_sum(), sums[2].reduce_sum()]
    }

    /// The error, first-order score and activation of a single pixel, vectorised over its channels.
    #[inline(always)]
    fn score_embedding<S: Simd>(
        &self,
        simd: S,
        sample: usize,
        class: usize,
        scratch: &mut [f32],
    ) -> [f32; 3] {
        let channels = self.features.dims[1];
        let width = Lanes::<S>::COUNT;
        let class_mean = self.get_class_mean(class);
        let embedding = self.features.matrix_at([sample, 0, 0]).transposed();
        let embedding = ensure_contiguous_rows(embedding, [1, channels], scratch);
        let mut norm = Lanes::splat(simd, 0.0);
        let mut first_order = Lanes::splat(simd, 0.0);
        for (channel, chunk) in (0..).step_by(width).zip(embedding.data[..channels].chunks(width)) {
            let magnitude = Lanes::load_partial(simd, chunk).abs();
            norm = norm + magnitude;
            if let Some(means) = class_mean.get(channel..) {
                first_order = magnitude.mul_add(Lanes::load_partial(simd, means), first_order);
            }
        }
        let error = self.errors.matrix_at([sample, class, 0]).data[0];
        let norm = norm.reduce_sum();
        let divisor = self.options.norm_floor.map_or(1.0, |floor| norm.max(floor));
        [error / divisor / divisor, first_order.reduce_sum(), norm]
    }

    /// The row of `class_means` for `class`, or an empty slice without class means.
    #[inline(always)]
    fn get_class_mean(&self, class: usize) -> &[f32] {
        let channels = self.features.dims[1];
        self.class_means.map_or(&[], |means| &means[class * channels..][..channels])
    }
}

/// The lowest index below `len` that maximises `get_value`.
#[inline(always)]
fn argmax(len: usize, get_value: impl Fn(usize) -> f32) -> usize {
    let update_best = |best: (usize, f32), index| {
        if get_value(index) > best.1 { (index, get_value(index)) } else { best }
    };
    (1..len).fold((0, get_value(0)), update_best).0
}

/// Returns `matrix` if its rows are contiguous, and otherwise a row-major copy in `scratch`.
#[inline(always)]
fn ensure_contiguous_rows<'a>(
    matrix: Strided<&'a [f32]>,
    shape: [usize; 2],
    scratch: &'a mut [f32],
) -> Strided<&'a [f32]> {
    if matrix.strides[1] == 1 {
        return matrix;
    }
    copy_block(matrix, Strided::row_major(scratch, shape[1]), shape);
    Strided::row_major(scratch, shape[1])
}

/// Fills the rows of the summary table for consecutive samples.
struct SummaryKernel<'a> {
    inputs: &'a Inputs<'a>,
    first_sample: usize,
    table: &'a mut [f32],
    tile: &'a mut [f32],
    probabilities: &'a mut [f32],
}

impl Kernel for SummaryKernel<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd, const ROWS: usize>(self, simd: S) {
        for (sample, row) in (self.first_sample..).zip(self.table.as_chunks_mut::<COLUMNS>().0) {
            let class = self.inputs.predict_class(simd, sample, self.tile, self.probabilities);
            let [error, first_order, activation] = if self.inputs.features.dims[2] == 1 {
                self.inputs.score_embedding(simd, sample, class, self.tile)
            } else {
                self.inputs.score_feature_map(simd, sample, class, self.tile)
            };
            row.copy_from_slice(&[class as f32, error, first_order, activation]);
        }
    }
}
