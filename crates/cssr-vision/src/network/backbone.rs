//! The backbone module and its configuration.

use burn::module::Module;
use burn::tensor::{Device, Tensor};
use cssr_kernels::ops::activation_dtype;
use serde::{Deserialize, Serialize};

use super::architecture::Architecture;
use super::builder::LayerBuilder;
use super::layer::{Layer, count_multiply_adds, run_layers};

/// Configures a [`Backbone`].
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct BackboneConfig {
    /// The layers.
    pub architecture: Architecture,
    /// The width and height of the images. Up to 64, a ResNet has a 3×3 stem without pooling.
    #[serde(rename = "side")]
    pub image_size: usize,
    /// Whether a 1×1 convolution, batch normalisation and a leaky ReLU follow the layers.
    #[serde(rename = "projected")]
    pub has_projection: bool,
}

impl BackboneConfig {
    /// Creates a backbone whose initial weights depend on `seed` only.
    pub fn init(&self, seed: u64, device: &Device) -> Backbone {
        let builder = LayerBuilder::new(seed, device);
        let backbone = Backbone {
            layers: builder.build_layers(&self.architecture, self.image_size),
            projection: Vec::new(),
            frozen: false,
            config: Self { has_projection: false, ..self.clone() },
        };
        if self.has_projection { backbone.with_projection(seed) } else { backbone }
    }
}

/// A convolutional network from images to feature maps.
///
/// On a GPU with tensor cores, its activations are `bf16`. The weights are always `f32`.
#[derive(Module, Debug)]
pub struct Backbone {
    pub(crate) layers: Vec<Layer>,
    projection: Vec<Layer>,
    frozen: bool,
    #[module(skip)]
    config: BackboneConfig,
}

impl Backbone {
    /// Computes the feature maps. Under autodiff, batch normalisation runs in training mode.
    ///
    /// # Shapes
    ///
    /// - `images`: `[batch_size, 3, image_size, image_size]`
    /// - output: `[batch_size, channels, height, width]`
    ///
    /// # Panics
    ///
    /// If `images` does not have three channels.
    pub fn forward(&self, images: Tensor<4>) -> Tensor<4> {
        let shape = images.dims();
        assert!(
            shape[1] == 3,
            "image shape mismatch: expected [batch_size, 3, height, width], got {shape:?}"
        );
        let device = images.device();
        let maps = images.permute([0, 2, 3, 1]).cast(activation_dtype(&device));
        let maps = if self.frozen && device.is_autodiff() {
            run_layers(&self.layers.valid(), maps.without_autodiff()).autodiff()
        } else {
            run_layers(&self.layers, maps)
        };
        run_layers(&self.projection, maps).permute([0, 3, 1, 2])
    }

    /// The number of channels of the feature maps.
    pub fn channels(&self) -> usize {
        self.config.architecture.channels()
    }

    /// The configuration that recreates its layers.
    pub fn config(&self) -> &BackboneConfig {
        &self.config
    }

    /// Counts the multiply-adds of its convolutions for one image.
    pub fn count_multiply_adds(&self) -> usize {
        let (layer_cost, map_size) = count_multiply_adds(&self.layers, self.config.image_size);
        let (projection_cost, _) = count_multiply_adds(&self.projection, map_size);
        layer_cost + projection_cost
    }

    /// Sets a newly initialised, trainable projection, as the paper does before fine-tuning a head.
    #[must_use]
    pub fn with_projection(mut self, seed: u64) -> Self {
        let builder = LayerBuilder::new(!seed, &self.devices()[0]);
        self.projection = builder.build_projection(self.channels());
        self.config.has_projection = true;
        self
    }

    /// If `frozen`, training updates only the projection.
    #[must_use]
    pub fn with_frozen_layers(self, frozen: bool) -> Self {
        Self { frozen, ..self }
    }

    /// Fits the whitening layer, if there is one, to `images`, which is
    /// `[batch_size, 3, image_size, image_size]`.
    ///
    /// # Panics
    ///
    /// If there is a whitening layer and `images` has a non-finite element.
    #[must_use]
    pub fn fit_whitening(mut self, images: Tensor<4>) -> Self {
        if let Some(Layer::Whitening(whitening)) = self.layers.first_mut() {
            whitening.fit(images);
        }
        self
    }
}
