//! With one pixel the score is `|z|ᵀ · template · |z|`: one matmul for the samples of a class.

use super::samples::{Sample, count_multiply_adds};
use crate::cpu::{self, Buffer, Kernel, Lanes, Simd, Strided, View, matmul};

/// Returns the score of each of `samples`, which must be sorted by class.
pub fn compute_scores(features: &View, samples: &[Sample], templates: &[f32]) -> Vec<f32> {
    let channels = features.dims[1];
    let width = cpu::lane_count();
    let mut scores = vec![0.0; samples.len()];
    let mut remaining_scores = &mut scores[..];
    let jobs: Vec<_> = samples
        .chunk_by(|a, b| a.class_row == b.class_row)
        .flat_map(|class_samples| class_samples.chunks(width))
        .map(|samples| (samples, cpu::split_off_front(&mut remaining_scores, samples.len())))
        .collect();
    cpu::for_each(
        cpu::choose_thread_count(count_multiply_adds(features, jobs.len())),
        jobs.into_iter(),
        || Buffer::zeros(channels * width),
        |magnitudes, (samples, scores)| {
            let template = &templates[samples[0].class_row * channels * channels..];
            cpu::dispatch(ScoreKernel { features, template, samples, scores, magnitudes });
        },
    );
    scores
}

struct ScoreKernel<'a> {
    features: &'a View<'a>,
    template: &'a [f32],
    samples: &'a [Sample],
    scores: &'a mut [f32],
    /// `[channel][lane]`, with one sample per lane.
    magnitudes: &'a mut [f32],
}

impl Kernel for ScoreKernel<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd, const ROWS: usize>(self, simd: S) {
        let channels = self.features.dims[1];
        let width = Lanes::<S>::COUNT;
        if 8 * self.samples.len() <= width {
            return self.run_gemv(simd);
        }
        for (lane, sample) in self.samples.iter().enumerate() {
            let embedding = self.features.matrix_at([sample.batch_index, 0, 0]);
            for (channel, row) in self.magnitudes.chunks_exact_mut(width).enumerate() {
                row[lane] = embedding.data[channel * embedding.strides[0]].abs();
            }
        }
        let mut scores = Lanes::splat(simd, 0.0);
        for first_row in (0..channels).step_by(ROWS) {
            let submatrix =
                Strided::row_major(&self.template[first_row * channels + first_row..], channels);
            let magnitudes = &self.magnitudes[first_row * width..];
            let sums =
                matmul::<S, ROWS>(simd, submatrix, [channels - first_row; 2], magnitudes, width);
            for (sum, row) in sums.into_iter().zip(magnitudes.chunks_exact(width)) {
                scores = sum.mul_add(Lanes::load(simd, row), scores);
            }
        }
        scores.store_partial(self.scores);
    }
}

impl ScoreKernel<'_> {
    /// Vectorises over the channels, for so few samples that most lanes would be idle.
    #[inline(always)]
    fn run_gemv<S: Simd>(self, simd: S) {
        let channels = self.features.dims[1];
        let width = Lanes::<S>::COUNT;
        let magnitudes = &mut self.magnitudes[..channels];
        for (sample, score) in self.samples.iter().zip(self.scores) {
            let embedding = self.features.matrix_at([sample.batch_index, 0, 0]);
            for (channel, magnitude) in magnitudes.iter_mut().enumerate() {
                *magnitude = embedding.data[channel * embedding.strides[0]].abs();
            }
            let mut total = Lanes::splat(simd, 0.0);
            for (row, template_row) in self.template.chunks(channels).take(channels).enumerate() {
                // The folded template is zero below the diagonal.
                let first_column = row / width * width;
                let mut sum = Lanes::splat(simd, 0.0);
                for (lhs, rhs) in template_row[first_column..]
                    .chunks(width)
                    .zip(magnitudes[first_column..].chunks(width))
                {
                    sum =
                        Lanes::load_partial(simd, lhs).mul_add(Lanes::load_partial(simd, rhs), sum);
                }
                total = sum.mul_add(sum.splat_like(magnitudes[row]), total);
            }
            *score = total.reduce_sum();
        }
    }
}
