//! When the GEMV kernels apply, their padded layout, and their partitioning into jobs.

use crate::cpu::{self, Strided, copy_block};
use crate::ops::reconstruction::cpu::problem::Problem;

/// The cost of loading one weight from memory, in multiply-adds of the tiled kernels.
const WEIGHT_LOAD_COST: usize = 8;

/// Whether the GEMV kernels are faster than the tiled ones, and the weights' rows are contiguous.
pub fn is_applicable(problem: &Problem) -> bool {
    8 * problem.total_pixels() <= problem.width
        && [problem.encoder, problem.decoder].iter().all(|weights| weights.strides[2] == 1)
}

impl Problem<'_> {
    /// The number of pixels in the batch.
    pub(super) fn total_pixels(&self) -> usize {
        self.features.dims[0] * self.features.dims[2]
    }

    /// `[latent_dim, channels]`, each rounded up to whole [`Lanes`](cpu::Lanes).
    #[inline(always)]
    pub(super) fn padded_dims(&self) -> [usize; 2] {
        [self.latent_dim, self.channels].map(|dim| dim.next_multiple_of(self.width))
    }

    /// Returns `[thread_count, classes_per_job]` for `pass_count` passes over weight-sized arrays.
    pub(super) fn partition_classes(&self, pass_count: usize) -> [usize; 2] {
        let weight_count = self.class_count * self.channels * self.latent_dim;
        let thread_count = cpu::choose_thread_count(WEIGHT_LOAD_COST * pass_count * weight_count);
        [thread_count, self.class_count.div_ceil(4 * thread_count)]
    }

    /// Copies the features into `[pixel][channel]`, with zero-padded rows.
    pub(super) fn pack_feature_rows(&self) -> Vec<f32> {
        let [_, channels, pixel_count] = self.features.dims;
        let [_, padded_channels] = self.padded_dims();
        let mut rows = vec![0.0; self.total_pixels() * padded_channels];
        for (sample, sample_rows) in rows.chunks_mut(pixel_count * padded_channels).enumerate() {
            let source = self.features.matrix_at([sample, 0, 0]);
            let target = Strided::column_major(sample_rows, padded_channels);
            copy_block(source, target, [channels, pixel_count]);
        }
        rows
    }
}
