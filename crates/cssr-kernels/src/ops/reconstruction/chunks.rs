//! Splits the computation of errors until its scratch buffers fit the backend's limit.

use std::ops::Range;

use burn::tensor::Tensor;

use crate::KernelBackend;
use crate::tensor::{concat_chunks, narrow_range, split_range};

/// The element count of the largest scratch buffer per pixel, per class and per (pixel, class) pair.
#[derive(Clone, Copy)]
pub struct BufferCost {
    pub per_pixel: usize,
    pub per_class: usize,
    pub per_pair: usize,
}

impl BufferCost {
    pub fn for_portable(channels: usize, latent: usize) -> Self {
        Self { per_pixel: channels, per_class: channels * latent, per_pair: channels.max(latent) }
    }
}

/// Calls `compute_errors` on chunks of samples, pixels and classes, and concatenates the results.
pub fn map_chunks(
    features: Tensor<3>,
    class_count: usize,
    cost: BufferCost,
    backend: KernelBackend,
    compute_errors: impl Fn(Tensor<3>, Range<usize>) -> Tensor<3>,
) -> Tensor<3> {
    let [batch_size, _, pixel_count] = features.dims();
    if batch_size == 0 {
        let options = (&features.device(), features.dtype());
        return Tensor::zeros([0, class_count, pixel_count], options);
    }
    let limit = backend.buffer_limit();
    let max_pixels = limit / cost.per_pixel.max(cost.per_pair);
    let sample_chunks = split_range(batch_size, max_pixels / pixel_count).map(|samples| {
        let features = narrow_range(&features, 0, &samples);
        let pixel_chunks = split_range(pixel_count, max_pixels).map(|pixels| {
            let features = narrow_range(&features, 2, &pixels);
            // The kernels pad the pixels to whole tiles.
            let class_cost = (samples.len() * pixels.len()).next_multiple_of(256) * cost.per_pair;
            let class_chunks = split_range(class_count, limit / class_cost.max(cost.per_class));
            concat_chunks(class_chunks.map(|classes| compute_errors(features.clone(), classes)), 1)
        });
        concat_chunks(pixel_chunks, 2)
    });
    concat_chunks(sample_chunks, 0)
}
