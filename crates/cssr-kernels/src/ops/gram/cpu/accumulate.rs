//! Adds samples to the sums of magnitudes and of Gram matrices of their classes.

use std::cmp::Reverse;
use std::ops::Range;

use super::powers::ScaledPowers;
use super::samples::{Sample, count_multiply_adds};
use crate::cpu::{self, Kernel, Lanes, Simd, View};
use crate::ops::gram::Options;

/// The maximum number of single-pixel samples in one matmul.
const MAX_EMBEDDINGS_PER_MATMUL: usize = 64;

/// `samples` must be sorted by class. `grams` is empty unless `options.has_grams` is set.
pub fn accumulate_sums(
    features: &View,
    pixel_weights: Option<&[f32]>,
    samples: &[Sample],
    mut magnitudes: &mut [f32],
    mut grams: &mut [f32],
    options: Options,
) {
    let [_, channels, pixel_count] = features.dims;
    let gram_row_len = if options.has_grams { channels } else { 0 };
    let thread_count = cpu::choose_thread_count(count_multiply_adds(features, samples.len()));
    let mut next_class_row = 0;
    let mut jobs = Vec::new();
    for class_samples in samples.chunk_by(|a, b| a.class_row == b.class_row) {
        let skipped_classes = class_samples[0].class_row - next_class_row;
        next_class_row = class_samples[0].class_row + 1;
        cpu::split_off_front(&mut magnitudes, skipped_classes * (channels + 1));
        cpu::split_off_front(&mut grams, skipped_classes * channels * gram_row_len);
        // A class with a large fraction of the batch is split across threads by Gram rows.
        let band_count = if thread_count > 1 && options.has_grams {
            (2 * thread_count * class_samples.len()).div_ceil(samples.len())
        } else {
            1
        };
        for band in cpu::split_triangle_rows(channels, band_count) {
            let magnitudes_len = if band.start == 0 { channels + 1 } else { 0 };
            jobs.push(Job {
                samples: class_samples,
                magnitudes: cpu::split_off_front(&mut magnitudes, magnitudes_len),
                gram: cpu::split_off_front(&mut grams, band.len() * gram_row_len),
                band,
            });
        }
    }
    jobs.sort_by_key(|job| Reverse(job.samples.len()));
    let samples_per_matmul =
        if pixel_count == 1 { MAX_EMBEDDINGS_PER_MATMUL.min(samples.len()) } else { 1 };
    cpu::for_each(
        thread_count,
        jobs.into_iter(),
        || ScaledPowers::new(channels, samples_per_matmul * pixel_count, options),
        |powers, job| {
            cpu::dispatch(AccumulateKernel {
                features,
                pixel_weights,
                samples_per_matmul,
                job,
                powers,
            });
        },
    );
}

/// Adds one class's samples to a band of rows of its Gram sum. The job of the first band also adds
/// the magnitudes.
struct Job<'a> {
    samples: &'a [Sample],
    band: Range<usize>,
    magnitudes: &'a mut [f32],
    gram: &'a mut [f32],
}

struct AccumulateKernel<'a> {
    features: &'a View<'a>,
    pixel_weights: Option<&'a [f32]>,
    samples_per_matmul: usize,
    job: Job<'a>,
    powers: &'a mut ScaledPowers,
}

impl Kernel for AccumulateKernel<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd, const ROWS: usize>(self, simd: S) {
        let Self { features, pixel_weights, samples_per_matmul, job, powers } = self;
        let [_, channels, pixel_count] = features.dims;
        let width = Lanes::<S>::COUNT;
        let has_gram = !job.gram.is_empty();
        for samples in job.samples.chunks(samples_per_matmul) {
            powers.load_samples(simd, features, samples.iter().map(|sample| sample.batch_index));
            if let Some((sample_count, magnitudes)) = job.magnitudes.split_last_mut() {
                // Padding pixels are zero, and all other pixels have the same weight.
                let pixel_weight = pixel_weights.map_or((pixel_count as f32).recip(), |weights| {
                    weights[samples[0].batch_index * pixel_count..][..pixel_count]
                        .iter()
                        .copied()
                        .fold(0.0, f32::max)
                });
                magnitudes
                    .iter_mut()
                    .zip(powers.magnitude_sums.iter())
                    .for_each(|(total, sum)| *total += pixel_weight * sum);
                *sample_count += samples.len() as f32;
            }
            for first_row in job.band.clone().step_by(ROWS).take_while(|_| has_gram) {
                let row_count = ROWS.min(job.band.end - first_row);
                let gram = &mut job.gram[(first_row - job.band.start) * channels..];
                for column in (first_row - first_row % width..channels).step_by(width) {
                    let tile =
                        powers.compute_gram_tile::<S, ROWS>(simd, first_row, row_count, column);
                    for (row, values) in tile.into_iter().enumerate() {
                        if row < row_count {
                            // The rows of a triangle are too short for the hardware prefetcher.
                            let next_offset = (row + ROWS) * channels + column;
                            let next_target = gram.get(next_offset..next_offset + width);
                            cpu::prefetch(next_target.unwrap_or_default());
                            let target = &mut gram[row * channels..][column..channels];
                            let scale = values.splat_like(powers.scales[first_row + row]);
                            values
                                .mul_add(scale, Lanes::load_partial(simd, target))
                                .store_partial(target);
                        }
                    }
                }
            }
        }
    }
}
