//! DINOv2's vision transformer, for inference.

use burn::tensor::module::interpolate;
use burn::tensor::ops::{InterpolateMode, InterpolateOptions};
use burn::tensor::{Device, Tensor};
use cssr_kernels::ops::linear::{Activation, FrozenLinear};
use cssr_pretrained::Error;
use cssr_pretrained::transformer::{
    Block, BlockWeights, LayerNorm, NormPosition, Sequences, run_blocks,
};
use cssr_pretrained::weights::{LinearWeights, Weights, copy_to_device};
use serde::Deserialize;

/// The hyperparameters in `config.json`. The narrow integer types keep their products from
/// overflowing.
#[derive(Debug, Clone, Copy, Deserialize)]
pub struct Dinov2Config {
    /// Rejects related models, such as DINOv2 with registers, that have the same keys and tensors.
    #[serde(rename = "model_type")]
    _model_type: ModelType,
    hidden_size: u16,
    num_hidden_layers: u8,
    num_attention_heads: u8,
    mlp_ratio: u8,
    patch_size: u8,
    image_size: u16,
    layer_norm_eps: f64,
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum ModelType {
    Dinov2,
}

impl Dinov2Config {
    /// Whether all sizes are positive and divisible as required, for inputs of `image_size`.
    pub fn is_valid_for(&self, image_size: usize) -> bool {
        let divides = |divisor: u8, value: usize| value > 0 && value.is_multiple_of(divisor.into());
        divides(self.num_attention_heads, self.hidden_size.into())
            && divides(self.patch_size, image_size)
            && divides(self.patch_size, self.image_size.into())
            && self.num_hidden_layers > 0
            && self.mlp_ratio > 0
    }
}

#[derive(Debug, Clone)]
pub struct Dinov2 {
    config: Dinov2Config,
    patch_embedding: FrozenLinear,
    /// `[1, 1, hidden_size]`, including its position embedding.
    class_token: Tensor<3>,
    /// `[1, patch_count, hidden_size]`.
    position_embeddings: Tensor<3>,
    blocks: Vec<Block>,
    final_norm: LayerNorm,
}

impl Dinov2 {
    pub fn load(
        config: Dinov2Config,
        image_size: usize,
        weights: &Weights,
        device: &Device,
    ) -> Result<Self, Error> {
        let hidden_size = usize::from(config.hidden_size);
        let patch_size = usize::from(config.patch_size);
        let stored_patch_count = (usize::from(config.image_size) / patch_size).pow(2);

        let positions = weights.read_tensor(
            "embeddings.position_embeddings",
            [1, 1 + stored_patch_count, hidden_size],
        )?;
        let class_token = weights.read_tensor("embeddings.cls_token", [1, 1, hidden_size])?
            + positions.clone().narrow(1, 0, 1);
        let patch_positions = positions.narrow(1, 1, stored_patch_count);
        let patch_positions = resize_position_embeddings(patch_positions, image_size / patch_size);

        let prefix = "embeddings.patch_embeddings.projection";
        let kernel_shape = [hidden_size, 3, patch_size, patch_size];
        let patch_embedding = LinearWeights {
            weight: weights.read_tensor(&format!("{prefix}.weight"), kernel_shape)?.flatten(1, 3),
            bias: weights.read_tensor(&format!("{prefix}.bias"), [hidden_size])?,
        };
        let blocks = (0..config.num_hidden_layers)
            .map(|index| load_block(&config, index, weights, device))
            .collect::<Result<_, Error>>()?;
        let final_norm =
            LayerNorm::load(weights, "layernorm", hidden_size, config.layer_norm_eps, device)?;
        Ok(Self {
            config,
            patch_embedding: patch_embedding.into_layer(device),
            class_token: copy_to_device(class_token, device),
            position_embeddings: copy_to_device(patch_positions, device),
            blocks,
            final_norm,
        })
    }

    pub fn channels(&self) -> usize {
        self.config.hidden_size.into()
    }

    /// Returns the class token of each image, `[batch_size, hidden_size]`.
    pub fn forward(&self, images: Tensor<4>) -> Tensor<2> {
        let [batch_size, _, image_size, _] = images.dims();
        let hidden_size = self.channels();
        let patch_size = usize::from(self.config.patch_size);
        let grid_size = image_size / patch_size;
        let patch_count = grid_size * grid_size;

        let patches = images
            .reshape([batch_size, 3, grid_size, patch_size, grid_size, patch_size])
            .permute([0, 2, 4, 1, 3, 5])
            .reshape([batch_size * patch_count, 3 * patch_size * patch_size]);
        let patch_tokens = self.patch_embedding.forward(patches, Activation::Identity);
        let patch_tokens = patch_tokens.reshape([batch_size, patch_count, hidden_size])
            + self.position_embeddings.clone();
        let class_tokens = self.class_token.clone().expand([batch_size, 1, hidden_size]);
        let tokens = Tensor::cat(vec![class_tokens, patch_tokens], 1).flatten(0, 1);
        let lengths = &vec![1 + patch_count; batch_size];
        let sequences = Sequences { lengths, has_single_query: true, bias: None };
        self.final_norm.forward(run_blocks(&self.blocks, tokens, sequences))
    }
}

fn load_block(
    config: &Dinov2Config,
    index: u8,
    weights: &Weights,
    device: &Device,
) -> Result<Block, Error> {
    let hidden_size = usize::from(config.hidden_size);
    let mlp_size = hidden_size * usize::from(config.mlp_ratio);
    let qualify_name = |name: &str| format!("encoder.layer.{index}.{name}");
    let load_norm = |name: &str| {
        LayerNorm::load(weights, &qualify_name(name), hidden_size, config.layer_norm_eps, device)
    };
    let read_projection = |name: &str| weights.read_linear(&qualify_name(name), [hidden_size; 2]);
    let read_layer_scale = |name: &str| weights.read_tensor(&qualify_name(name), [hidden_size]);
    let block_weights = BlockWeights {
        norm1: load_norm("norm1")?,
        query: read_projection("attention.attention.query")?,
        key: read_projection("attention.attention.key")?,
        value: read_projection("attention.attention.value")?,
        proj: read_projection("attention.output.dense")?
            .scale_outputs(read_layer_scale("layer_scale1.lambda1")?),
        norm2: load_norm("norm2")?,
        fc1: weights.read_linear(&qualify_name("mlp.fc1"), [mlp_size, hidden_size])?,
        fc2: weights
            .read_linear(&qualify_name("mlp.fc2"), [hidden_size, mlp_size])?
            .scale_outputs(read_layer_scale("layer_scale2.lambda1")?),
    };
    Ok(Block::new(block_weights, config.num_attention_heads.into(), NormPosition::Before, device))
}

/// Resizes a square grid of `embeddings`, `[1, patch_count, hidden_size]`, to `grid_size`. Burn's
/// bicubic filter on the CPU matches PyTorch's: a = -0.75, and the border is replicated.
fn resize_position_embeddings(embeddings: Tensor<3>, grid_size: usize) -> Tensor<3> {
    let [_, stored_patch_count, hidden_size] = embeddings.dims();
    let stored_size = stored_patch_count.isqrt();
    let grid = embeddings.reshape([1, stored_size, stored_size, hidden_size]).permute([0, 3, 1, 2]);
    let options = InterpolateOptions::new(InterpolateMode::Bicubic)
        .with_align_corners(false)
        .with_output_size([grid_size; 2]);
    interpolate(grid, options).permute([0, 2, 3, 1]).flatten(1, 2)
}
