use burn::config::Config;
use burn::module::{Module, Param};
use burn::tensor::{Device, Tensor};
use cssr_kernels::Distance;
use cssr_kernels::ops::reconstruction::compute_point_errors;
use cssr_kernels::tensor::cast_if_needed;

use super::options::{Pooling, Variant};
use super::output::HeadOutput;
use super::weights::{WeightSampler, check_positive, check_shape, check_sizes, create_parameter};
use crate::error::Error;
use crate::features::Features;

/// Configures a [`PointHead`].
#[derive(Config, Debug, PartialEq)]
pub struct PointHeadConfig {
    /// The number of channels that the backbone returns.
    pub channels: usize,
    /// The number of known classes.
    pub classes: usize,
    /// [`Variant::Cssr`] for prototypes, [`Variant::Rcssr`] for reciprocal points.
    #[config(default = "Variant::Cssr")]
    pub variant: Variant,
    /// How distances are measured.
    #[config(default = "Distance::L1")]
    pub distance: Distance,
    /// How pixels are pooled.
    #[config(default = "Pooling::SoftmaxThenMean")]
    pub pooling: Pooling,
    /// γ, the factor from distances to logits.
    #[config(default = 0.1)]
    pub gamma: f64,
    /// Seeds the initial points on every device. Without it, they follow `Device::seed`.
    pub seed: Option<u64>,
}

impl PointHeadConfig {
    /// Creates a head with points uniform in ±1.
    ///
    /// # Errors
    ///
    /// If a size is zero or too large, or γ is not positive.
    pub fn init(&self, device: &Device) -> Result<PointHead, Error> {
        self.validate()?;
        self.init_with(
            WeightSampler::new(self.seed, device).sample_uniform([self.classes, self.channels], 1),
        )
    }

    /// Creates a head from points `[classes, channels]`.
    ///
    /// # Errors
    ///
    /// As [`init`](Self::init), or [`Error::WeightShapeMismatch`].
    pub fn init_with(&self, points: Tensor<2>) -> Result<PointHead, Error> {
        self.validate()?;
        check_shape("points", &points, [self.classes, self.channels])?;
        let points = create_parameter(points);
        Ok(PointHead { points, config: self.clone() })
    }

    fn validate(&self) -> Result<(), Error> {
        check_sizes(&[("classes", self.classes), ("channels", self.channels)])?;
        check_positive("gamma", self.gamma)
    }
}

/// A baseline: the CSSR head with one learned point instead of each autoencoder.
#[derive(Module, Debug)]
pub struct PointHead {
    /// `[classes, channels]`.
    pub points: Param<Tensor<2>>,
    #[module(skip)]
    pub(super) config: PointHeadConfig,
}

impl PointHead {
    /// Runs the head on maps, tokens or embeddings (see [`Features`]).
    ///
    /// # Panics
    ///
    /// If the features have the wrong number of channels, or no pixels.
    pub fn forward(&self, features: impl Into<Features>) -> HeadOutput {
        let features = features.into().expect_channels(self.config.channels);
        let pixels = features.pixels();
        let points = cast_if_needed(self.points.val(), pixels.values.dtype());

        let distances = compute_point_errors(pixels.values.clone(), points, self.config.distance);
        HeadOutput {
            unscaled_logits: pixels.with_values(distances),
            logit_scale: self.config.variant.logit_scale(self.config.gamma),
            adjustment: None,
            pooling: self.config.pooling,
        }
    }
}
