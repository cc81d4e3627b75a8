//! The definition.

use burn::tensor::Tensor;

use crate::Distance;
use crate::tensor::swap_adjacent_dims;

pub fn compute_errors(
    features: Tensor<3>,
    encoder: Tensor<3>,
    decoder: Tensor<3>,
    distance: Distance,
) -> Tensor<3> {
    map_pixels(features, |pixels| {
        let reconstructions = pixels.clone().matmul(encoder).tanh().matmul(decoder);
        distance.reduce_residuals(reconstructions - pixels)
    })
}

pub fn compute_point_errors(
    features: Tensor<3>,
    points: Tensor<2>,
    distance: Distance,
) -> Tensor<3> {
    map_pixels(features, |pixels| distance.reduce_residuals(points.unsqueeze_dim(1) - pixels))
}

/// Applies `map`, from `[1, batch · pixels, channels]` to `[classes, batch · pixels]`, and returns
/// its result as `[batch, classes, pixels]`.
pub fn map_pixels(features: Tensor<3>, map: impl FnOnce(Tensor<3>) -> Tensor<2>) -> Tensor<3> {
    let [batch_size, channels, pixel_count] = features.dims();
    let pixels = swap_adjacent_dims(features, 1).reshape([1, batch_size * pixel_count, channels]);
    let errors = map(pixels);
    let [class_count, _] = errors.dims();
    swap_adjacent_dims(errors.reshape([class_count, batch_size, pixel_count]), 0)
}
