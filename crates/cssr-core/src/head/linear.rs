use burn::config::Config;
use burn::module::{Module, Param};
use burn::nn::Linear;
use burn::tensor::{Device, Tensor};
use cssr_kernels::PixelMap;
use cssr_kernels::tensor::cast_if_needed;

use super::options::Pooling;
use super::output::HeadOutput;
use super::weights::{WeightSampler, check_shape, check_sizes, create_parameter};
use crate::error::Error;
use crate::features::Features;

/// Configures a [`LinearHead`].
#[derive(Config, Debug, PartialEq)]
pub struct LinearHeadConfig {
    /// The number of channels that the backbone returns.
    pub channels: usize,
    /// The number of known classes.
    pub classes: usize,
    /// Seeds the initial weights on every device. Without it, they follow `Device::seed`.
    pub seed: Option<u64>,
}

impl LinearHeadConfig {
    /// Creates a head with weights uniform in ±1/√channels.
    ///
    /// # Errors
    ///
    /// If a size is zero or too large.
    pub fn init(&self, device: &Device) -> Result<LinearHead, Error> {
        self.validate()?;
        let mut sampler = WeightSampler::new(self.seed, device);
        let weight = sampler.sample_uniform([self.channels, self.classes], self.channels);
        self.init_with(weight, sampler.sample_uniform([self.classes], self.channels))
    }

    /// Creates a head from a weight `[channels, classes]` and a bias `[classes]`.
    ///
    /// # Errors
    ///
    /// As [`init`](Self::init), or [`Error::WeightShapeMismatch`].
    pub fn init_with(&self, weight: Tensor<2>, bias: Tensor<1>) -> Result<LinearHead, Error> {
        self.validate()?;
        check_shape("weight", &weight, [self.channels, self.classes])?;
        check_shape("bias", &bias, [self.classes])?;
        Ok(LinearHead {
            weight: create_parameter(weight),
            bias: create_parameter(bias),
            config: self.clone(),
        })
    }

    fn validate(&self) -> Result<(), Error> {
        check_sizes(&[("classes", self.classes), ("channels", self.channels)])
    }
}

/// A baseline: the standard classifier, a linear layer on the mean pixel.
#[derive(Module, Debug)]
pub struct LinearHead {
    /// `[channels, classes]`.
    pub weight: Param<Tensor<2>>,
    /// `[classes]`.
    pub bias: Param<Tensor<1>>,
    #[module(skip)]
    pub(super) config: LinearHeadConfig,
}

impl LinearHead {
    /// A head with the weights of an existing classifier's last `layer`, in inference mode.
    ///
    /// # Errors
    ///
    /// As [`LinearHeadConfig::init_with`].
    pub fn from_layer(layer: &Linear) -> Result<Self, Error> {
        let Linear { weight, bias, .. } = layer.valid();
        let weight = weight.val();
        let [channels, classes] = weight.dims();
        let bias =
            bias.map_or_else(|| Tensor::zeros([classes], &weight.device()), |bias| bias.val());
        LinearHeadConfig::new(channels, classes).init_with(weight, bias)
    }

    /// Runs the head on maps, tokens or embeddings (see [`Features`]).
    ///
    /// # Panics
    ///
    /// If the features have the wrong number of channels, or no pixels.
    pub fn forward(&self, features: impl Into<Features>) -> HeadOutput {
        let pooled = features.into().expect_channels(self.config.channels).pooled();
        let dtype = pooled.dtype();
        let logits = pooled.matmul(cast_if_needed(self.weight.val(), dtype))
            + cast_if_needed(self.bias.val(), dtype).unsqueeze();
        HeadOutput {
            unscaled_logits: PixelMap { values: logits.unsqueeze_dim(2), weights: None },
            logit_scale: 1.0,
            adjustment: None,
            pooling: Pooling::MeanThenSoftmax,
        }
    }
}
