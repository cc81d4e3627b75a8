//! What the benchmark requires of a model, and the models without convolutions.

use burn::module::Module;
use burn::nn::transformer::{
    TransformerEncoder, TransformerEncoderConfig, TransformerEncoderInput,
};
use burn::nn::{Embedding, EmbeddingConfig, Linear, LinearConfig};
use burn::tensor::activation::relu;
use burn::tensor::{Device, Int, Tensor};
use cssr::Features;

use crate::data::{PADDING_TOKEN, SEQUENCE_LENGTH, VOCABULARY_SIZE};

pub trait Backbone: Module + 'static {
    /// `inputs` are images or maps. Embeddings and token indices are `[batch, length, 1, 1]`.
    fn extract_features(&self, inputs: Tensor<4>) -> Features;

    fn channels(&self) -> usize;
}

/// One encoder layer, which ends in a layer normalisation.
#[derive(Module, Debug)]
pub struct Transformer {
    words: Embedding,
    positions: Embedding,
    encoder: TransformerEncoder,
}

impl Transformer {
    const WIDTH: usize = 64;

    pub fn new(device: &Device) -> Self {
        Self {
            words: EmbeddingConfig::new(VOCABULARY_SIZE, Self::WIDTH).init(device),
            positions: EmbeddingConfig::new(SEQUENCE_LENGTH, Self::WIDTH).init(device),
            encoder: TransformerEncoderConfig::new(Self::WIDTH, 2 * Self::WIDTH, 4, 1).init(device),
        }
    }
}

impl Backbone for Transformer {
    fn extract_features(&self, inputs: Tensor<4>) -> Features {
        let tokens = inputs.flatten::<2>(1, 3).int();
        let is_padding = tokens.clone().equal_elem(PADDING_TOKEN as i32);
        let positions = Tensor::<1, Int>::arange(0..SEQUENCE_LENGTH as i64, &tokens.device());
        let embedded =
            self.words.forward(tokens) + self.positions.forward(positions.unsqueeze()) * 0.1;
        let input = TransformerEncoderInput::new(embedded).mask_pad(is_padding.clone());
        Features::padded(self.encoder.forward(input), is_padding)
            .expect("the mask has the tokens' shape")
    }

    fn channels(&self) -> usize {
        Self::WIDTH
    }
}

/// Two hidden layers, on the pooled features of a ResNet-18.
#[derive(Module, Debug)]
pub struct Perceptron {
    layers: [Linear; 2],
}

impl Perceptron {
    const WIDTH: usize = 256;

    pub fn new(device: &Device) -> Self {
        let create_layer = |d_input| LinearConfig::new(d_input, Self::WIDTH).init(device);
        Self { layers: [512, Self::WIDTH].map(create_layer) }
    }
}

impl Backbone for Perceptron {
    fn extract_features(&self, inputs: Tensor<4>) -> Features {
        let embeddings = inputs.flatten::<2>(1, 3);
        self.layers.iter().fold(embeddings, |hidden, layer| relu(layer.forward(hidden))).into()
    }

    fn channels(&self) -> usize {
        Self::WIDTH
    }
}
