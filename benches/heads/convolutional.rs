//! Convolutional networks of stock layers.

use burn::module::Module;
use burn::nn::conv::{Conv2d, Conv2dConfig};
use burn::nn::pool::{MaxPool2d, MaxPool2dConfig};
use burn::nn::{BatchNorm, BatchNormConfig, PaddingConfig2d};
use burn::tensor::activation::relu;
use burn::tensor::{Device, Tensor};
use cssr::Features;

use crate::models::Backbone;

#[derive(Module, Debug)]
pub struct ConvNorm {
    pub convolution: Conv2d,
    pub norm: BatchNorm,
}

impl ConvNorm {
    pub fn new(channels: [usize; 2], size: usize, stride: usize, device: &Device) -> Self {
        let padding = size / 2;
        let config = Conv2dConfig::new(channels, [size; 2])
            .with_stride([stride; 2])
            .with_padding(PaddingConfig2d::Explicit(padding, padding, padding, padding))
            .with_bias(false);
        Self {
            convolution: config.init(device),
            norm: BatchNormConfig::new(channels[1]).init(device),
        }
    }

    fn forward(&self, maps: Tensor<4>) -> Tensor<4> {
        self.norm.forward(self.convolution.forward(maps))
    }
}

/// A convolution, or with `second` a residual block, then a ReLU and any pooling.
#[derive(Module, Debug)]
pub struct Block {
    pub first: ConvNorm,
    pub second: Option<ConvNorm>,
    pub shortcut: Option<ConvNorm>,
    pub pool: Option<MaxPool2d>,
}

impl Block {
    fn plain(layer: ConvNorm, has_pool: bool) -> Self {
        let pool = has_pool.then(|| MaxPool2dConfig::new([2, 2]).init());
        Self { first: layer, second: None, shortcut: None, pool }
    }

    fn forward(&self, input: Tensor<4>) -> Tensor<4> {
        let mut maps = self.first.forward(input.clone());
        if let Some(second) = &self.second {
            let residual = self.shortcut.iter().fold(input, |input, layer| layer.forward(input));
            maps = second.forward(relu(maps)) + residual;
        }
        self.pool.iter().fold(relu(maps), |maps, pool| pool.forward(maps))
    }
}

#[derive(Module, Debug)]
pub struct ConvolutionalNetwork {
    pub blocks: Vec<Block>,
    pub channels: usize,
}

impl ConvolutionalNetwork {
    pub fn forward(&self, images: Tensor<4>) -> Tensor<4> {
        self.blocks.iter().fold(images, |maps, block| block.forward(maps))
    }
}

impl Backbone for ConvolutionalNetwork {
    fn extract_features(&self, inputs: Tensor<4>) -> Features {
        self.forward(inputs).into()
    }

    fn channels(&self) -> usize {
        self.channels
    }
}

/// Four convolutions, to a 4 × 4 map of 96 channels.
pub fn create_plain_network(device: &Device) -> ConvolutionalNetwork {
    let blocks = [[3, 16], [16, 32], [32, 64], [64, 96]]
        .map(|channels| Block::plain(ConvNorm::new(channels, 3, 1, device), channels[1] < 96));
    ConvolutionalNetwork { blocks: blocks.into(), channels: 96 }
}

/// A stem, two residual blocks and a 1 × 1 convolution, to a 4 × 4 map of 512 channels.
pub fn create_residual_network(device: &Device) -> ConvolutionalNetwork {
    let create_block = |[d_input, d_output]: [usize; 2]| Block {
        first: ConvNorm::new([d_input, d_output], 3, 2, device),
        second: Some(ConvNorm::new([d_output; 2], 3, 1, device)),
        shortcut: Some(ConvNorm::new([d_input, d_output], 1, 2, device)),
        pool: None,
    };
    let blocks = vec![
        Block::plain(ConvNorm::new([3, 16], 3, 1, device), true),
        create_block([16, 32]),
        create_block([32, 64]),
        Block::plain(ConvNorm::new([64, 512], 1, 1, device), false),
    ];
    ConvolutionalNetwork { blocks, channels: 512 }
}
