//! The fused CPU kernel. It is vectorised over pixels, so that the softmax over the classes needs no
//! horizontal reduction.

use burn::backend::{Flex, flex::FlexTensor};

use super::{LossKernel, Options};
use crate::cpu::{self, Buffer, Contiguous, Kernel, Lanes, Simd, Strided, View};

/// A job has as many samples as it takes to reach this pixel count.
const TARGET_PIXELS_PER_JOB: usize = 64;

impl LossKernel for Flex {
    fn mean_loss(
        mut values: FlexTensor,
        pixel_weights: FlexTensor,
        labels: FlexTensor,
        options: Options,
    ) -> (FlexTensor, FlexTensor) {
        let values = View::new(&mut values);
        let labels = Contiguous::new(labels);
        let pixel_weights = options.has_pixel_weights.then(|| Contiguous::new(pixel_weights));
        let [batch_size, class_count, pixel_count] = values.dims;
        let samples_per_job = TARGET_PIXELS_PER_JOB.div_ceil(pixel_count).min(batch_size);
        let uniform_weights = vec![(pixel_count as f32).recip(); samples_per_job * pixel_count];
        let mut losses = vec![0.0; batch_size];
        let mut grad_values = Buffer::scratch(batch_size * class_count * pixel_count);
        let padded_pixels = (samples_per_job * pixel_count).next_multiple_of(cpu::lane_count());
        cpu::for_each(
            cpu::choose_thread_count(128 * batch_size * class_count * pixel_count),
            losses
                .chunks_mut(samples_per_job)
                .zip(grad_values.chunks_mut(samples_per_job * class_count * pixel_count))
                .enumerate(),
            || [class_count * padded_pixels, padded_pixels, padded_pixels].map(Buffer::scratch),
            |scratch, (job_index, (losses, grad_values))| {
                let first_sample = job_index * samples_per_job;
                cpu::dispatch(SampleLossKernel {
                    values: values.slice_batch(first_sample..first_sample + losses.len()),
                    pixel_weights: pixel_weights.as_ref().map_or(&uniform_weights, |weights| {
                        &weights.values()[first_sample * pixel_count..]
                    }),
                    labels: &labels.values()[first_sample..],
                    logit_scale: options.logit_scale,
                    batch_size,
                    losses,
                    grad_values,
                    scratch,
                });
            },
        );
        let mean_loss = losses.into_iter().map(f64::from).sum::<f64>() / batch_size as f64;
        (cpu::create_flex_tensor(vec![mean_loss as f32], [1]), grad_values.into_tensor(values.dims))
    }
}

/// Computes the losses of consecutive samples, and their slice of the gradient of the mean loss.
struct SampleLossKernel<'a> {
    values: View<'a>,
    pixel_weights: &'a [f32],
    labels: &'a [i32],
    logit_scale: f32,
    batch_size: usize,
    losses: &'a mut [f32],
    /// `[sample][class][pixel]`.
    grad_values: &'a mut [f32],
    /// The tiles of exponentials, then for each pixel their sum and the term of the label.
    scratch: &'a mut [Buffer; 3],
}

impl Kernel for SampleLossKernel<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd, const ROWS: usize>(self, simd: S) {
        let Self {
            values,
            pixel_weights,
            labels,
            logit_scale,
            batch_size,
            losses,
            grad_values,
            scratch,
        } = self;
        let [sample_count, class_count, pixel_count] = values.dims;
        let width = Lanes::<S>::COUNT;
        let tile_count = (sample_count * pixel_count).div_ceil(width);
        let tile_len = class_count * width;
        let [tiles, exp_sums, label_terms] = scratch.each_mut().map(|buffer| &mut buffer[..]);
        let tiles = &mut tiles[..tile_count * tile_len];
        let label_terms = &mut label_terms[..tile_count * width];
        let get_label = |sample: usize| {
            usize::try_from(labels[sample]).ok().filter(|&label| label < class_count)
        };

        // Each label term starts as the maximum logit of its pixel.
        cpu::pack_tiles(&values, 0..class_count, 0..tile_count, width, tiles);
        for (first_pixel, tile) in (0..).step_by(width).zip(tiles.chunks_exact_mut(tile_len)) {
            let [max_logit, exp_sum] = cpu::exponentiate_tile(simd, tile, logit_scale);
            max_logit.store(&mut label_terms[first_pixel..]);
            exp_sum.store(&mut exp_sums[first_pixel..]);
        }

        // It becomes the probability of the label, divided by the sample's `exp(max_term)`.
        let samples = label_terms.chunks_mut(pixel_count).zip(pixel_weights.chunks(pixel_count));
        for (sample, (loss, (terms, weights))) in losses.iter_mut().zip(samples).enumerate() {
            let label_values = values.matrix_at([sample, get_label(sample).unwrap_or(0), 0]);
            let mut max_term = f32::MIN;
            for (pixel, (term, &weight)) in terms.iter_mut().zip(weights).enumerate() {
                *term = logit_scale * label_values.data[pixel * label_values.strides[1]] - *term;
                // Padding must not set the maximum, or all the other pixels could underflow.
                max_term = if weight > 0.0 && *term > max_term { *term } else { max_term };
            }
            terms.iter_mut().for_each(|term| *term -= max_term);
            *loss = -max_term;
        }
        for (terms, sums) in label_terms.chunks_exact_mut(width).zip(exp_sums.chunks_exact(width)) {
            (Lanes::load(simd, terms).clamped_exp() / Lanes::load(simd, sums)).store(terms);
        }

        // It ends as the factor of its pixel's gradient, which is `term · (softmax − one_hot)`.
        let samples = label_terms.chunks_mut(pixel_count).zip(pixel_weights.chunks(pixel_count));
        for (sample, (loss, (terms, weights))) in losses.iter_mut().zip(samples).enumerate() {
            let mut term_sum = 0.0_f32;
            let mut weight_sum = 0.0_f32;
            for (term, &weight) in terms.iter_mut().zip(weights) {
                *term = if weight > 0.0 { *term * weight } else { 0.0 };
                term_sum += *term;
                weight_sum += weight;
            }
            // The weights sum to 1 only up to rounding. Without the division, a label with
            // probability 1 could have a negative loss.
            *loss = get_label(sample).map_or(f32::NAN, |_| *loss - (term_sum / weight_sum).ln());
            let factor =
                get_label(sample).map_or(0.0, |_| logit_scale / (term_sum * batch_size as f32));
            terms.iter_mut().for_each(|term| *term *= factor);
        }
        for (first_pixel, tile) in (0..).step_by(width).zip(tiles.chunks_exact_mut(tile_len)) {
            let factor = Lanes::load(simd, &label_terms[first_pixel..])
                / Lanes::load(simd, &exp_sums[first_pixel..]);
            for row in tile.chunks_exact_mut(width) {
                (Lanes::load(simd, row) * factor).store(row);
            }
        }
        let get_tile = |tile: usize| Strided::row_major(&tiles[tile * tile_len..], width);
        cpu::unpack_tiles(get_tile, [0, class_count, pixel_count], width, grad_values);
        for (sample, terms) in label_terms.chunks(pixel_count).take(sample_count).enumerate() {
            let label_row = sample * class_count + get_label(sample).unwrap_or(0);
            let grad_label = &mut grad_values[label_row * pixel_count..];
            grad_label.iter_mut().zip(terms).for_each(|(grad, term)| *grad -= term);
        }
    }
}
