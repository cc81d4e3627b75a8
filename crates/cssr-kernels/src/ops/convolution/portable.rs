//! The definition: Burn's operations, between layout permutations.

use burn::tensor::Tensor;
use burn::tensor::module::{conv2d, max_pool2d};
use burn::tensor::ops::{ConvOptions, MaxPoolOptions};

use super::Window;

pub fn convolve(maps: Tensor<4>, kernel: Tensor<2>, Window { size, stride }: Window) -> Tensor<4> {
    let [.., input_channels] = maps.dims();
    let [_, output_channels] = kernel.dims();
    let kernel = kernel
        .cast(maps.dtype())
        .reshape([size, size, input_channels, output_channels])
        .permute([3, 2, 0, 1]);
    let options = ConvOptions::new([stride; 2], [size / 2; 2], [1; 2], 1);
    conv2d(maps.permute([0, 3, 1, 2]), kernel, None, options).permute([0, 2, 3, 1])
}

pub fn max_pool(maps: Tensor<4>) -> Tensor<4> {
    let options = MaxPoolOptions::new([3; 2]).with_stride([2; 2]).with_padding([1; 2]);
    max_pool2d(maps.permute([0, 3, 1, 2]), options).permute([0, 2, 3, 1])
}
