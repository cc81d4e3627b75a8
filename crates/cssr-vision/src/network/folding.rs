//! Batch normalisation folding, for inference on the CPU.

use std::sync::Arc;

use burn::tensor::Tensor;
use cssr_kernels::ops::convolution::FrozenConvolution;
use cssr_kernels::ops::linear::{Activation, FrozenLinear};
use cssr_kernels::ops::norm::EPSILON;

use super::layer::{Convolution, FusedConvolution, IDENTITY, Layer, Norm, RELU, Residual};

/// Replaces each convolution that a normalisation follows with a [`FusedConvolution`], where the
/// kernel supports the activation. Other layers are cloned.
pub fn fold_batch_norms(layers: &[Layer]) -> Vec<Layer> {
    let mut folded_layers = Vec::new();
    let mut layers = layers.iter().peekable();
    while let Some(layer) = layers.next() {
        if let Layer::Convolution(convolution) = layer
            && let Some(Layer::Norm(norm)) = layers.peek()
            && let Some(fused) = fuse_convolution(convolution, norm)
        {
            folded_layers.push(Layer::FusedConvolution(fused));
            layers.next();
        } else if let Layer::Residual(block) = layer {
            folded_layers.push(Layer::Residual(Residual {
                entry: fold_batch_norms(&block.entry),
                branch: fold_batch_norms(&block.branch),
                shortcut: fold_batch_norms(&block.shortcut),
                has_output_relu: block.has_output_relu,
            }));
        } else {
            folded_layers.push(layer.clone());
        }
    }
    folded_layers
}

/// Returns `None` if `norm` is followed by a leaky ReLU or by pooling.
fn fuse_convolution(convolution: &Convolution, norm: &Norm) -> Option<FusedConvolution> {
    let activation = if norm.epilogue == RELU {
        Activation::Relu
    } else if norm.epilogue == IDENTITY {
        Activation::Identity
    } else {
        return None;
    };
    let split_rows = |tensor: Tensor<2>| [0, 1].map(|row| tensor.clone().narrow(0, row, 1));
    let [gamma, beta] = split_rows(norm.affine.val());
    let [mean, variance] = split_rows(norm.running.value());
    let scale = gamma / (variance + EPSILON).sqrt();
    let bias = (beta - mean * scale.clone()).squeeze_dim(0);
    let linear = FrozenLinear::new(convolution.kernel.val() * scale, bias).allow_quantization();
    let convolution = Arc::new(FrozenConvolution::new(linear, convolution.window));
    Some(FusedConvolution { convolution, activation })
}
