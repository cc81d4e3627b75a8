//! The layers of every backbone and their executor, on `[batch_size, height, width, channels]`.
//!
//! The names of the variants, and of the fields that hold tensors or layers, are keys in saved
//! records.

use std::sync::Arc;

use burn::module::{Module, Param, RunningState};
use burn::tensor::Tensor;
use burn::tensor::activation::relu;
use cssr_kernels::ops::convolution::{FrozenConvolution, Window, convolve, max_pool};
use cssr_kernels::ops::linear::Activation;
use cssr_kernels::ops::norm::{NormEpilogue, batch_norm};

use super::whitening::Whitening;

pub const RELU: NormEpilogue = NormEpilogue { negative_slope: 0.0, pool_size: 1 };
pub const IDENTITY: NormEpilogue = NormEpilogue { negative_slope: 1.0, pool_size: 1 };

#[derive(Module, Debug)]
#[allow(clippy::large_enum_variant, reason = "a backbone has few layers")]
pub enum Layer {
    Convolution(Convolution),
    Norm(Norm),
    Whitening(Whitening),
    StemPool(StemPool),
    Residual(Residual),
    FusedConvolution(FusedConvolution),
}

#[derive(Module, Debug)]
pub struct Convolution {
    /// `[fan_in, output_channels]`: both [`convolve`] and the Muon optimiser take a matrix.
    pub kernel: Param<Tensor<2>>,
    #[module(skip)]
    pub window: Window,
}

/// Batch normalisation.
#[derive(Module, Debug)]
pub struct Norm {
    /// γ and β, `[2, channels]`.
    pub affine: Param<Tensor<2>>,
    /// The running mean and variance, `[2, channels]`.
    pub running: RunningState<Tensor<2>>,
    #[module(skip)]
    pub epilogue: NormEpilogue,
}

/// ResNet's 3×3 max pooling at stride 2.
#[derive(Module, Debug)]
pub struct StemPool {}

/// `branch(entry(x)) + x`, or with a shortcut, `branch(entry(x)) + shortcut(entry(x))`.
#[derive(Module, Debug)]
pub struct Residual {
    pub entry: Vec<Layer>,
    pub branch: Vec<Layer>,
    pub shortcut: Vec<Layer>,
    pub has_output_relu: bool,
}

/// A convolution with batch normalisation folded into it, for inference on the CPU. It has no
/// parameters to save, so it is never part of a `Backbone`.
#[derive(Module, Debug)]
pub struct FusedConvolution {
    #[module(skip)]
    pub convolution: Arc<FrozenConvolution>,
    #[module(skip)]
    pub activation: Activation,
}

pub fn run_layers(layers: &[Layer], maps: Tensor<4>) -> Tensor<4> {
    layers.iter().fold(maps, |maps, layer| match layer {
        Layer::Convolution(layer) => convolve(maps, layer.kernel.val(), layer.window),
        Layer::Norm(layer) => layer.forward(maps),
        Layer::Whitening(layer) => layer.forward(maps),
        Layer::StemPool(_) => max_pool(maps),
        Layer::Residual(block) => block.forward(maps),
        Layer::FusedConvolution(layer) => layer.convolution.forward(maps, None, layer.activation),
    })
}

impl Norm {
    fn forward(&self, maps: Tensor<4>) -> Tensor<4> {
        let running = self.running.value_sync().to_device(&maps.device());
        let (output, running) = batch_norm(maps, self.affine.val(), running, self.epilogue);
        if output.is_autodiff() {
            self.running.update(running);
        }
        output
    }
}

impl Residual {
    fn forward(&self, maps: Tensor<4>) -> Tensor<4> {
        let input = run_layers(&self.entry, maps.clone());
        let residual =
            if self.shortcut.is_empty() { maps } else { run_layers(&self.shortcut, input.clone()) };
        // A fused convolution adds the residual and applies the ReLU in its epilogue.
        if let [leading_layers @ .., Layer::FusedConvolution(last)] = &self.branch[..]
            && matches!(last.activation, Activation::Identity)
        {
            let activation =
                if self.has_output_relu { Activation::Relu } else { Activation::Identity };
            let hidden = run_layers(leading_layers, input);
            return last.convolution.forward(hidden, Some(residual), activation);
        }
        let sum = run_layers(&self.branch, input) + residual;
        if self.has_output_relu { relu(sum) } else { sum }
    }
}

/// Returns the multiply-adds for one square map of `input_size`, and the size of the output map.
pub fn count_multiply_adds(layers: &[Layer], input_size: usize) -> (usize, usize) {
    let mut total = 0;
    let mut size = input_size;
    for layer in layers {
        match layer {
            Layer::Convolution(layer) => {
                size = layer.window.output_size(size);
                total += size * size * layer.kernel.num_params();
            }
            Layer::Norm(layer) => size /= layer.epilogue.pool_size,
            Layer::Whitening(_) => total += size * size * Whitening::WEIGHT_COUNT,
            Layer::StemPool(_) => size = size.div_ceil(2),
            Layer::Residual(block) => {
                let (branch_cost, output_size) = count_multiply_adds(&block.branch, size);
                let (shortcut_cost, _) = count_multiply_adds(&block.shortcut, size);
                total += branch_cost + shortcut_cost;
                size = output_size;
            }
            Layer::FusedConvolution(_) => unreachable!("a backbone has no fused convolution"),
        }
    }
    (total, size)
}
