//! The module that the trainer optimises.

use burn::module::Module;
use burn::tensor::Tensor;
use cssr::{Head, HeadOutput};
use cssr_vision::Backbone;

/// A backbone with a classifier head.
#[derive(Module, Debug)]
pub struct Network {
    /// Maps images to feature maps.
    pub backbone: Backbone,
    /// Maps feature maps to class probabilities.
    pub head: Head,
}

impl Network {
    /// Applies the backbone, then the head.
    ///
    /// # Shapes
    ///
    /// - `images`: `[batch, 3, image_size, image_size]`
    pub fn forward(&self, images: Tensor<4>) -> HeadOutput {
        self.head.forward(self.backbone.forward(images))
    }
}
