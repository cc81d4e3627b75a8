//! The Gram score of samples with several pixels.

use std::ops::Range;

use super::powers::ScaledPowers;
use super::samples::{Sample, count_multiply_adds};
use crate::cpu::{self, Kernel, Lanes, Simd, View};
use crate::ops::gram::Options;

/// Returns `[band][sample]`: the contribution of each band of Gram rows to each sample's score.
pub fn compute_partial_scores(
    features: &View,
    samples: &[Sample],
    templates: &[f32],
    options: Options,
) -> Vec<f32> {
    let [_, channels, pixel_count] = features.dims;
    let thread_count = cpu::choose_thread_count(count_multiply_adds(features, samples.len()));
    let band_count = thread_count.div_ceil(samples.len().max(1));
    let bands: Vec<_> = cpu::split_triangle_rows(channels, band_count).collect();
    let samples_per_job = samples.len().div_ceil(16 * thread_count).max(1);
    let mut partial_scores = vec![0.0; bands.len() * samples.len()];
    let mut remaining_scores = &mut partial_scores[..];
    let mut jobs = Vec::new();
    for band in bands {
        for samples in samples.chunks(samples_per_job) {
            let scores = cpu::split_off_front(&mut remaining_scores, samples.len());
            jobs.push((band.clone(), samples, scores));
        }
    }
    cpu::for_each(
        thread_count,
        jobs.into_iter(),
        || ScaledPowers::new(channels, pixel_count, options),
        |powers, (band, samples, scores)| {
            cpu::dispatch(ScoreKernel { features, templates, band, samples, scores, powers });
        },
    );
    partial_scores
}

struct ScoreKernel<'a> {
    features: &'a View<'a>,
    templates: &'a [f32],
    band: Range<usize>,
    samples: &'a [Sample],
    scores: &'a mut [f32],
    powers: &'a mut ScaledPowers,
}

impl Kernel for ScoreKernel<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd, const ROWS: usize>(self, simd: S) {
        let Self { features, templates, band, samples, scores, powers } = self;
        let channels = features.dims[1];
        let width = Lanes::<S>::COUNT;
        let zero = Lanes::splat(simd, 0.0);
        for (sample, score) in samples.iter().zip(scores) {
            powers.load_samples(simd, features, std::iter::once(sample.batch_index));
            let template = &templates[sample.class_row * channels * channels..];
            let mut total = zero;
            for first_row in band.clone().step_by(ROWS) {
                let row_count = ROWS.min(band.end - first_row);
                let mut row_sums = [zero; ROWS];
                for column in (first_row - first_row % width..channels).step_by(width) {
                    let tile =
                        powers.compute_gram_tile::<S, ROWS>(simd, first_row, row_count, column);
                    for row in 0..ROWS {
                        if row < row_count {
                            let weights =
                                &template[(first_row + row) * channels..][column..channels];
                            row_sums[row] = tile[row]
                                .mul_add(Lanes::load_partial(simd, weights), row_sums[row]);
                        }
                    }
                }
                for (row, row_sum) in row_sums.into_iter().enumerate() {
                    if row < row_count {
                        total = total + row_sum * powers.scales[first_row + row];
                    }
                }
            }
            *score = total.reduce_sum();
        }
    }
}
