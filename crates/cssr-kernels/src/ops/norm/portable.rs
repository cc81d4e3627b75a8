//! The definition.

use burn::tensor::activation::leaky_relu;
use burn::tensor::{DType, Tensor};

use super::{EPSILON, MOMENTUM, NormEpilogue};

pub fn batch_norm(
    maps: Tensor<4>,
    affine: Tensor<2>,
    running: Tensor<2>,
    epilogue: NormEpilogue,
    is_training: bool,
) -> (Tensor<4>, Tensor<2>) {
    let dtype = maps.dtype();
    let shape = maps.shape();
    let pixels = maps.cast(DType::F32).flatten::<2>(0, 2);
    let (moments, running) = if is_training {
        let (variance, mean) = pixels.clone().var_mean_bias(0);
        let moments = Tensor::cat(vec![mean, variance], 0);
        (moments.clone(), running * (1.0 - MOMENTUM) + moments.detach() * MOMENTUM)
    } else {
        (running.clone(), running)
    };
    let split_rows = |pair: Tensor<2>| [0, 1].map(|row| pair.clone().narrow(0, row, 1));
    let [mean, variance] = split_rows(moments);
    let [gamma, beta] = split_rows(affine);
    let normalized = (pixels - mean) / (variance + EPSILON).sqrt();
    let activated = leaky_relu(normalized * gamma + beta, epilogue.negative_slope.into());

    let [batch_size, height, width, channels] = epilogue.output_shape(&shape);
    let pool_size = epilogue.pool_size;
    let cropped = activated.reshape(shape.dims::<4>()).narrow(1, 0, height * pool_size).narrow(
        2,
        0,
        width * pool_size,
    );
    let windows = cropped.reshape([batch_size * height, pool_size, width, pool_size, channels]);
    let pooled = windows.max_dim(3).max_dim(1).reshape([batch_size, height, width, channels]);
    (pooled.cast(dtype), running)
}
