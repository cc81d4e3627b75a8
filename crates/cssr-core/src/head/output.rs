use burn::tensor::{Int, Tensor};
use cssr_kernels::{PixelLogits, PixelMap};

use super::options::Pooling;

/// A head's output for a batch: the input of the loss, and the source of predicted classes.
#[derive(Debug, Clone)]
pub struct HeadOutput {
    pub(super) unscaled_logits: PixelMap,
    pub(super) logit_scale: f32,
    pub(super) adjustment: Option<LogitAdjustment>,
    pub(super) pooling: Pooling,
}

/// Makes a sample's logits `error_scale · logit_scale · error + offset`.
#[derive(Debug, Clone)]
pub(super) struct LogitAdjustment {
    /// `[batch, 1]`.
    pub error_scales: Tensor<2>,
    /// `[batch, classes]`.
    pub offsets: Tensor<2>,
}

impl HeadOutput {
    /// `[batch, classes]`.
    pub fn dims(&self) -> [usize; 2] {
        let [batch_size, class_count, _] = self.unscaled_logits.values.dims();
        [batch_size, class_count]
    }

    /// `log p(class | features)`, `[batch, classes]`.
    pub fn log_probs(&self) -> Tensor<2> {
        self.pixel_logits().log_probs()
    }

    /// The logits averaged over the pixels, `[batch, classes]`.
    pub fn mean_logits(&self) -> Tensor<2> {
        let (values, scale) = self.apply_adjustment(self.unscaled_logits.pool_mean());
        (values * scale).squeeze_dim(2)
    }

    /// The most probable class of each sample, `[batch]`.
    pub fn predicted_classes(&self) -> Tensor<1, Int> {
        self.log_probs().argmax(1).squeeze_dim(1)
    }

    /// Each class's error at each pixel, `[batch, classes, pixels]`. For a linear head, its logits
    /// as `[batch, classes, 1]`.
    pub fn unscaled_logits(&self) -> Tensor<3> {
        self.unscaled_logits.values.clone()
    }

    /// The output of the first `class_count` classes only.
    #[must_use]
    pub fn truncate_classes(mut self, class_count: usize) -> Self {
        if class_count < self.dims()[1] {
            self.unscaled_logits.values = self.unscaled_logits.values.narrow(1, 0, class_count);
            if let Some(adjustment) = &mut self.adjustment {
                adjustment.offsets.inplace(|offsets| offsets.narrow(1, 0, class_count));
            }
        }
        self
    }

    /// The input of the softmax: the logits of every pixel, or their mean as a single pixel.
    pub fn pixel_logits(&self) -> PixelLogits {
        let (values, weights) = match self.pooling {
            Pooling::SoftmaxThenMean => {
                (self.unscaled_logits(), self.unscaled_logits.weights.clone())
            }
            Pooling::MeanThenSoftmax => (self.unscaled_logits.pool_mean(), None),
        };
        let (values, scale) = self.apply_adjustment(values);
        PixelLogits { unscaled: PixelMap { values, weights }, scale }
    }

    /// Applies any adjustment to `[batch, classes, pixels]`, and returns the factor that remains.
    fn apply_adjustment(&self, errors: Tensor<3>) -> (Tensor<3>, f32) {
        let Some(LogitAdjustment { error_scales, offsets }) = self.adjustment.clone() else {
            return (errors, self.logit_scale);
        };
        (
            errors * (error_scales * self.logit_scale).unsqueeze_dim(2) + offsets.unsqueeze_dim(2),
            1.0,
        )
    }
}
