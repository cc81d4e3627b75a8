//! The transformer encoder block of DINOv2 and of the BERT family, for inference.

use burn::tensor::module::layer_norm;
use burn::tensor::{Device, Int, Tensor, TensorData};
use cssr_kernels::ops::attention::self_attention;
pub use cssr_kernels::ops::attention::{RelativeBias, Sequences};
use cssr_kernels::ops::linear::{Activation, FrozenLinear};

use crate::error::Error;
use crate::weights::{LinearWeights, Weights, copy_to_device};

/// Layer normalisation with fixed parameters.
#[derive(Debug, Clone)]
pub struct LayerNorm {
    weight: Tensor<1>,
    bias: Tensor<1>,
    epsilon: f64,
}

impl LayerNorm {
    /// Loads `{prefix}.weight` and `{prefix}.bias`, or `gamma` and `beta` as in early BERT
    /// checkpoints, onto `device`.
    ///
    /// # Errors
    ///
    /// As [`Weights::read_tensor`].
    pub fn load(
        weights: &Weights,
        prefix: &str,
        hidden_size: usize,
        epsilon: f64,
        device: &Device,
    ) -> Result<Self, Error> {
        let has_greek_names = weights.contains(&format!("{prefix}.gamma"));
        let [weight, bias] = (if has_greek_names { ["gamma", "beta"] } else { ["weight", "bias"] })
            .map(|name| weights.read_tensor(&format!("{prefix}.{name}"), [hidden_size]));
        Ok(Self {
            weight: copy_to_device(weight?, device),
            bias: copy_to_device(bias?, device),
            epsilon,
        })
    }

    /// Normalises each row of `tokens`, which is `[token_count, hidden_size]`.
    pub fn forward(&self, tokens: Tensor<2>) -> Tensor<2> {
        layer_norm(tokens, self.weight.clone(), Some(self.bias.clone()), self.epsilon)
    }
}

/// Where a [`Block`] normalises.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NormPosition {
    /// The input of the attention and of the MLP, as in DINOv2.
    Before,
    /// Each residual sum, as in BERT.
    After,
}

/// The parameters of a [`Block`], as a checkpoint stores them.
#[derive(Debug, Clone)]
pub struct BlockWeights {
    /// The normalisation of the attention, on the block's device.
    pub norm1: LayerNorm,
    /// The query projection.
    pub query: LinearWeights,
    /// The key projection.
    pub key: LinearWeights,
    /// The value projection.
    pub value: LinearWeights,
    /// The output projection of the attention.
    pub proj: LinearWeights,

    /// The normalisation of the MLP, on the block's device.
    pub norm2: LayerNorm,
    /// The first layer of the MLP, which a GELU follows.
    pub fc1: LinearWeights,
    /// The second layer of the MLP.
    pub fc2: LinearWeights,
}

/// Multi-head self-attention and an MLP, each with a residual connection.
#[derive(Debug, Clone)]
pub struct Block {
    norm1: LayerNorm,
    qkv: FrozenLinear,
    proj: FrozenLinear,
    norm2: LayerNorm,
    fc1: FrozenLinear,
    fc2: FrozenLinear,
    head_count: usize,
    norm_position: NormPosition,
}

impl Block {
    /// Creates the block on `device`. The attention scale is folded into the query projection.
    /// `head_count` must divide the hidden size.
    pub fn new(
        weights: BlockWeights,
        head_count: usize,
        norm_position: NormPosition,
        device: &Device,
    ) -> Self {
        let BlockWeights { norm1, query, key, value, proj, norm2, fc1, fc2 } = weights;
        let [hidden_size] = query.bias.dims();
        let attention_scale = (head_count as f32 / hidden_size as f32).sqrt();
        let qkv = LinearWeights {
            weight: Tensor::cat(vec![query.weight * attention_scale, key.weight, value.weight], 0),
            bias: Tensor::cat(vec![query.bias * attention_scale, key.bias, value.bias], 0),
        };
        Self {
            norm1,
            qkv: qkv.into_layer(device),
            proj: proj.into_layer(device),
            norm2,
            fc1: fc1.into_layer(device),
            fc2: fc2.into_layer(device),
            head_count,
            norm_position,
        }
    }

    /// Computes the output of each query of `sequences`.
    ///
    /// # Shapes
    ///
    /// - `tokens`: `[token_count, hidden_size]`
    /// - output: `[query_count, hidden_size]`
    pub fn forward(&self, tokens: Tensor<2>, sequences: Sequences) -> Tensor<2> {
        let normalize_at = |position, norm: &LayerNorm, tokens| {
            if position == self.norm_position { norm.forward(tokens) } else { tokens }
        };
        let input = normalize_at(NormPosition::Before, &self.norm1, tokens.clone());
        let qkv = self.qkv.forward(input, Activation::Identity);
        let context = self_attention(qkv, self.head_count, sequences);
        let residual = if sequences.has_single_query {
            select_first_tokens(tokens, sequences.lengths)
        } else {
            tokens
        };
        let tokens = self.proj.forward_with_residual(context, Some(residual), Activation::Identity);
        let tokens = normalize_at(NormPosition::After, &self.norm1, tokens);

        let input = normalize_at(NormPosition::Before, &self.norm2, tokens.clone());
        let hidden = self.fc1.forward(input, Activation::Gelu);
        let output = self.fc2.forward_with_residual(hidden, Some(tokens), Activation::Identity);
        normalize_at(NormPosition::After, &self.norm2, output)
    }
}

/// Runs `blocks` in order. Only the last one may have a single query.
pub fn run_blocks(blocks: &[Block], tokens: Tensor<2>, sequences: Sequences) -> Tensor<2> {
    blocks.iter().zip(1..).fold(tokens, |tokens, (block, depth)| {
        let has_single_query = sequences.has_single_query && depth == blocks.len();
        block.forward(tokens, Sequences { has_single_query, ..sequences })
    })
}

fn select_first_tokens(tokens: Tensor<2>, lengths: &[usize]) -> Tensor<2> {
    let offsets = lengths
        .iter()
        .scan(0, |offset, &length| Some(std::mem::replace(offset, *offset + length) as i32));
    let indices = Tensor::<1, Int>::from_data(
        TensorData::new(offsets.collect(), [lengths.len()]),
        &tokens.device(),
    );
    tokens.select(0, indices)
}
