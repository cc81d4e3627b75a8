//! The fused GPU kernels. A Gram matrix is never materialised: each tile stays in registers.
//!
//! The first launch rescales the features, raises them to the power and sorts the samples by class.
//! In the second, a cube computes one tile of the upper triangle for a *segment*: consecutive
//! sorted samples of one class. A template is therefore read or written once per segment.

#![allow(clippy::manual_is_multiple_of, reason = "CubeCL integers have no `is_multiple_of`")]

mod plan;
mod powers;
mod tiles;

use burn_cubecl::CubeBackend;
use burn_cubecl::tensor::CubeTensor;

use super::{GramKernels, Options};
use crate::gpu::{PartialSums, into_mutable};
use plan::{GramMode, Plan, TILE_SIZE};

/// Bounds the sort, whose time is quadratic in the sample count.
const MAX_SAMPLES: usize = 8192;

/// The maximum number of samples whose scratch buffers each stay within `limit` elements.
pub fn max_chunk_samples(channels: usize, pixel_count: usize, limit: usize) -> usize {
    let channels = channels.next_multiple_of(TILE_SIZE);
    let sample_len = channels * pixel_count.next_multiple_of(TILE_SIZE).max(channels / 1024);
    (limit / sample_len).min(MAX_SAMPLES)
}

impl GramKernels for CubeBackend {
    fn gram_score(
        features: CubeTensor,
        classes: CubeTensor,
        templates: CubeTensor,
        options: Options,
    ) -> CubeTensor {
        let plan = Plan::new(&features, templates.meta.shape()[0], options);
        // Longer segments read a template less often; shorter ones give more cubes.
        let max_segment_len = if plan.config.mode == GramMode::OuterProduct {
            16
        } else {
            (plan.batch_size * plan.tile_count / 1024).clamp(1, 4)
        };
        let powers = powers::launch_powers(&plan, &features, &features, &classes, max_segment_len);
        let warp_count = plan.tile_count * plan.config.tiling.thread_count() / 32;
        let scores = PartialSums::new(&features, warp_count, [plan.batch_size]);
        tiles::launch_score(&plan, &powers, &templates, &scores);
        scores.sum()
    }

    fn gram_add(
        features: CubeTensor,
        pixel_weights: CubeTensor,
        classes: CubeTensor,
        magnitudes: CubeTensor,
        grams: CubeTensor,
        options: Options,
    ) -> (CubeTensor, CubeTensor) {
        let plan = Plan::new(&features, magnitudes.meta.shape()[0], options);
        let powers =
            powers::launch_powers(&plan, &features, &pixel_weights, &classes, plan.batch_size);
        let magnitudes = into_mutable(magnitudes);
        let grams = if options.has_grams { into_mutable(grams) } else { grams };
        tiles::launch_accumulate(&plan, &powers, &magnitudes, options.has_grams.then_some(&grams));
        (magnitudes, grams)
    }
}
