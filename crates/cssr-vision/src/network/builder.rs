//! Creates and initialises the layers of an architecture.

use burn::module::{Param, RunningState};
use burn::tensor::{Device, Tensor, TensorData};
use cssr_kernels::ops::convolution::Window;
use cssr_kernels::ops::norm::NormEpilogue;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use super::architecture::{Architecture, Family};
use super::layer::{Convolution, IDENTITY, Layer, Norm, RELU, Residual, StemPool};
use super::whitening::Whitening;

const LEAKY_RELU: NormEpilogue = NormEpilogue { negative_slope: 0.1, pool_size: 1 };
const LEAKY_RELU_POOL: NormEpilogue = NormEpilogue { negative_slope: 0.1, pool_size: 2 };
/// Up to this image size, a ResNet's stem does not downsample.
const MAX_SMALL_STEM_IMAGE_SIZE: usize = 64;

/// Creates layers in sequence, each with the output channels of the previous one as its input.
pub struct LayerBuilder {
    rng: Xoshiro256PlusPlus,
    channels: usize,
    device: Device,
}

impl LayerBuilder {
    pub fn new(seed: u64, device: &Device) -> Self {
        Self { rng: Xoshiro256PlusPlus::seed_from_u64(seed), channels: 3, device: device.clone() }
    }

    pub fn build_layers(mut self, architecture: &Architecture, image_size: usize) -> Vec<Layer> {
        let mut layers = Vec::new();
        match architecture.family {
            Family::Small => {
                for channels in [32, 64, 128] {
                    layers.extend(self.build_conv_norm(3, 1, channels, LEAKY_RELU));
                    layers.extend(self.build_conv_norm(3, 1, 2 * channels, LEAKY_RELU_POOL));
                }
            }
            Family::Speedrun { stage_channels } => {
                layers.push(Layer::Whitening(Whitening::new(&self.device)));
                self.channels = Whitening::CHANNELS;
                for channels in stage_channels {
                    layers.extend(self.build_conv_norm(3, 1, channels, LEAKY_RELU_POOL));
                    layers.push(self.build_speedrun_block(channels));
                }
            }
            Family::WideResNet { blocks_per_stage, widening_factor } => {
                layers.push(self.build_convolution(3, 1, 16));
                for (stage, stride) in enumerate_blocks([blocks_per_stage; 3]) {
                    layers.push(self.build_wide_block(stride, (16 * widening_factor) << stage));
                }
                layers.push(self.build_norm(LEAKY_RELU));
            }
            Family::ResNet { block_counts, has_bottleneck } => {
                if image_size <= MAX_SMALL_STEM_IMAGE_SIZE {
                    layers.extend(self.build_conv_norm(3, 1, 64, RELU));
                } else {
                    layers.extend(self.build_conv_norm(7, 2, 64, RELU));
                    layers.push(Layer::StemPool(StemPool {}));
                }
                for (stage, stride) in enumerate_blocks(block_counts) {
                    layers.push(self.build_resnet_block(stride, 64 << stage, has_bottleneck));
                }
            }
        }
        layers
    }

    pub fn build_projection(mut self, channels: usize) -> Vec<Layer> {
        self.channels = channels;
        self.build_conv_norm(1, 1, channels, LEAKY_RELU).into()
    }

    fn build_convolution(&mut self, size: usize, stride: usize, output_channels: usize) -> Layer {
        let fan_in = size * size * self.channels;
        self.channels = output_channels;
        let bound = (fan_in as f32).sqrt().recip();
        let weights: Vec<f32> =
            (0..fan_in * output_channels).map(|_| self.rng.random_range(-bound..bound)).collect();
        let data = TensorData::new(weights, [fan_in, output_channels]);
        let kernel = Param::from_tensor(Tensor::from_data(data, &self.device));
        Layer::Convolution(Convolution { kernel, window: Window { size, stride } })
    }

    fn build_norm(&self, epilogue: NormEpilogue) -> Layer {
        let fill_rows = |row_values: [f32; 2]| {
            let values = row_values.map(|value| vec![value; self.channels]).concat();
            Tensor::from_data(TensorData::new(values, [2, self.channels]), &self.device)
        };
        Layer::Norm(Norm {
            affine: Param::from_tensor(fill_rows([1.0, 0.0])),
            running: RunningState::new(fill_rows([0.0, 1.0])),
            epilogue,
        })
    }

    fn build_conv_norm(
        &mut self,
        size: usize,
        stride: usize,
        output_channels: usize,
        epilogue: NormEpilogue,
    ) -> [Layer; 2] {
        [self.build_convolution(size, stride, output_channels), self.build_norm(epilogue)]
    }

    fn build_speedrun_block(&mut self, channels: usize) -> Layer {
        let branch =
            (0..2).flat_map(|_| self.build_conv_norm(3, 1, channels, LEAKY_RELU)).collect();
        let shortcut = Vec::new();
        Layer::Residual(Residual { entry: Vec::new(), branch, shortcut, has_output_relu: false })
    }

    fn build_wide_block(&mut self, stride: usize, channels: usize) -> Layer {
        let input_channels = self.channels;
        let entry = vec![self.build_norm(LEAKY_RELU)];
        let mut branch = Vec::from(self.build_conv_norm(3, stride, channels, LEAKY_RELU));
        branch.push(self.build_convolution(3, 1, channels));
        let shortcut = self.build_shortcut(input_channels, stride).into_iter().collect();
        Layer::Residual(Residual { entry, branch, shortcut, has_output_relu: false })
    }

    fn build_resnet_block(
        &mut self,
        stride: usize,
        channels: usize,
        has_bottleneck: bool,
    ) -> Layer {
        let input_channels = self.channels;
        let mut branch = Vec::new();
        if has_bottleneck {
            branch.extend(self.build_conv_norm(1, 1, channels, RELU));
            branch.extend(self.build_conv_norm(3, stride, channels, RELU));
            branch.extend(self.build_conv_norm(1, 1, 4 * channels, IDENTITY));
        } else {
            branch.extend(self.build_conv_norm(3, stride, channels, RELU));
            branch.extend(self.build_conv_norm(3, 1, channels, IDENTITY));
        }
        let shortcut = match self.build_shortcut(input_channels, stride) {
            Some(convolution) => vec![convolution, self.build_norm(IDENTITY)],
            None => Vec::new(),
        };
        Layer::Residual(Residual { entry: Vec::new(), branch, shortcut, has_output_relu: true })
    }

    /// The 1×1 convolution from a block's input to its branch's output shape, if the two differ.
    fn build_shortcut(&mut self, input_channels: usize, stride: usize) -> Option<Layer> {
        (input_channels != self.channels || stride > 1).then(|| {
            let output_channels = std::mem::replace(&mut self.channels, input_channels);
            self.build_convolution(1, stride, output_channels)
        })
    }
}

/// Yields the stage index and the stride of each block. Every stage after the first starts with
/// stride 2.
fn enumerate_blocks<const STAGE_COUNT: usize>(
    block_counts: [usize; STAGE_COUNT],
) -> impl Iterator<Item = (usize, usize)> {
    (0..STAGE_COUNT).flat_map(move |stage| {
        (0..block_counts[stage])
            .map(move |block| (stage, if stage > 0 && block == 0 { 2 } else { 1 }))
    })
}
