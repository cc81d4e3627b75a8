//! Per-pixel values with pooling weights: the operands of the head's operations.

use std::ops::Range;

use burn::tensor::Tensor;

use crate::tensor::narrow_range;

/// A vector for each pixel of each sample.
#[derive(Debug, Clone)]
pub struct PixelMap {
    /// `[batch, dimension, pixels]`.
    pub values: Tensor<3>,
    /// `[batch, pixels]`, with rows that sum to 1 and zeros at padding; `None` for equal weights.
    pub weights: Option<Tensor<2>>,
}

impl PixelMap {
    /// The weighted mean over the pixels, `[batch, dimension, 1]`.
    pub fn pool_mean(&self) -> Tensor<3> {
        let values = self.values.clone();
        match &self.weights {
            _ if values.dims()[2] == 1 => values,
            Some(weights) => (values * weights.clone().unsqueeze_dim(1)).sum_dim(2),
            None => values.mean_dim(2),
        }
    }

    /// Other `values` for the same pixels.
    #[must_use]
    pub fn with_values(&self, values: Tensor<3>) -> Self {
        Self { values, weights: self.weights.clone() }
    }

    pub(crate) fn narrow_samples(&self, samples: &Range<usize>) -> Self {
        Self {
            values: narrow_range(&self.values, 0, samples),
            weights: self.weights.as_ref().map(|weights| narrow_range(weights, 0, samples)),
        }
    }
}

/// The input of the softmax over classes: `scale · values` at each pixel.
#[derive(Debug, Clone)]
pub struct PixelLogits {
    /// `[batch, classes, pixels]`, before scaling.
    pub unscaled: PixelMap,
    /// The factor that turns those values into logits.
    pub scale: f32,
}

impl PixelLogits {
    /// The log of the mean softmax over the pixels, `[batch, classes]`.
    pub fn log_probs(&self) -> Tensor<2> {
        self.pool_log_probs(self.pixel_log_probs())
    }

    pub(crate) fn pixel_log_probs(&self) -> Tensor<3> {
        let logits = self.unscaled.values.clone() * self.scale;
        let shifted = logits.clone() - logits.detach().max_dim(1);
        shifted.clone() - shifted.exp().sum_dim(1).log()
    }

    /// The log of the mean probability over the pixels: `[batch, n, pixels]` to `[batch, n]`.
    pub(crate) fn pool_log_probs(&self, mut log_probs: Tensor<3>) -> Tensor<2> {
        if log_probs.dims()[2] == 1 {
            return log_probs.squeeze_dim(2);
        }
        if let Some(weights) = &self.unscaled.weights {
            // If padding set the maximum, every real pixel could underflow.
            let is_padding = weights.clone().equal_elem(0.0).unsqueeze_dim::<3>(1);
            let is_padding = is_padding.expand(log_probs.shape());
            log_probs = log_probs.mask_fill(is_padding, f32::MIN);
        }
        let max_log_prob = log_probs.clone().detach().max_dim(2);
        let scaled_probs = self.unscaled.with_values((log_probs - max_log_prob.clone()).exp());
        (scaled_probs.pool_mean().log() + max_log_prob).squeeze_dim(2)
    }
}
