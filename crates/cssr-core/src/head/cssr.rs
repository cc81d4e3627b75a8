use burn::config::Config;
use burn::module::{Module, Param};
use burn::tensor::{Device, Tensor};
use cssr_kernels::Distance;
use cssr_kernels::ops::reconstruction::compute_errors;
use cssr_kernels::tensor::cast_if_needed;

use super::hybrid::{Hybrid, HybridConfig};
use super::options::{Pooling, Variant};
use super::output::HeadOutput;
use super::weights::{WeightSampler, check_positive, check_shape, check_sizes, create_parameter};
use crate::error::Error;
use crate::features::Features;

const INITIAL_OFFSET_FACTOR: f32 = 0.1;

/// Configures a [`CssrHead`]. The defaults need no tuning; [`paper`](Self::paper) is the published head.
#[derive(Config, Debug, PartialEq)]
pub struct CssrHeadConfig {
    /// The number of channels that the backbone returns.
    pub channels: usize,
    /// The number of known classes.
    pub classes: usize,
    /// The width of each autoencoder's bottleneck. 32 suits hundreds of classes.
    #[config(default = 64)]
    pub latent: usize,
    /// CSSR or RCSSR.
    #[config(default = "Variant::Cssr")]
    pub variant: Variant,
    /// How errors are measured.
    #[config(default = "Distance::L1")]
    pub distance: Distance,
    /// How pixels are pooled.
    #[config(default = "Pooling::MeanThenSoftmax")]
    pub pooling: Pooling,
    /// γ, the factor from errors to logits.
    #[config(default = 0.1)]
    pub gamma: f64,
    /// `None` for the paper's head, as in a saved config that lacks this field.
    #[config(default = "Some(HybridConfig::new())")]
    pub hybrid: Option<HybridConfig>,
    /// Seeds the initial weights on every device. Without it, they follow `Device::seed`.
    pub seed: Option<u64>,
}

impl CssrHeadConfig {
    /// The paper's head, which needs the paper's long schedule of SGD, or a tuned γ.
    pub fn paper(channels: usize, classes: usize) -> Self {
        Self::new(channels, classes).with_pooling(Pooling::SoftmaxThenMean).with_hybrid(None)
    }

    /// Creates a head with random parameters.
    ///
    /// # Errors
    ///
    /// If a size is zero or too large, or a scale is not positive.
    pub fn init(&self, device: &Device) -> Result<CssrHead, Error> {
        self.validate()?;
        let Self { classes, channels, latent, .. } = *self;
        let mut sampler = WeightSampler::new(self.seed, device);
        let encoder = sampler.sample_uniform([classes, channels, latent], channels);
        let decoder = sampler.sample_uniform([classes, latent, channels], latent);
        // An offset only has to break the symmetry of the units without an anchor.
        let encoder = if self.hybrid.is_some() { encoder * INITIAL_OFFSET_FACTOR } else { encoder };
        let mut head = self.init_with(encoder, decoder)?;
        if let Some(hybrid) = &mut head.hybrid {
            hybrid.weight =
                Param::from_tensor(sampler.sample_uniform([channels, classes], channels));
        }
        Ok(head)
    }

    /// Creates a head from the parameters `encoder` `[classes, channels, latent]` and `decoder`
    /// `[classes, latent, channels]`. A linear term starts at zero.
    ///
    /// # Errors
    ///
    /// As [`init`](Self::init), or [`Error::WeightShapeMismatch`].
    pub fn init_with(&self, encoder: Tensor<3>, decoder: Tensor<3>) -> Result<CssrHead, Error> {
        self.validate()?;
        let Self { classes, channels, latent, .. } = *self;
        check_shape("encoder", &encoder, [classes, channels, latent])?;
        check_shape("decoder", &decoder, [classes, latent, channels])?;
        let create_zeros = |row_count| {
            create_parameter(Tensor::zeros(
                [row_count, classes],
                (&encoder.device(), encoder.dtype()),
            ))
        };
        Ok(CssrHead {
            hybrid: (self.hybrid)
                .map(|config| Hybrid::new(config, create_zeros(channels), create_zeros(1), latent)),
            encoder: create_parameter(encoder.flatten(0, 1)),
            decoder: create_parameter(decoder.flatten(0, 1)),
            config: self.clone(),
        })
    }

    fn validate(&self) -> Result<(), Error> {
        let Self { classes, channels, latent, .. } = *self;
        check_sizes(&[("classes", classes), ("channels", channels), ("latent", latent)])?;
        if let Some(hybrid) = self.hybrid {
            check_positive("reference_latent", hybrid.reference_latent)?;
            check_positive("offset_scale", hybrid.offset_scale)?;
        }
        check_positive("gamma", self.gamma)
    }
}

/// One autoencoder for each class, replacing a classifier's last layer.
///
/// Class `c` reconstructs a pixel `z` as `tanh(z · encoder[c]) · decoder[c]`, and its logit falls
/// with the error, or rises for RCSSR. Every parameter is a matrix, as Muon requires.
#[derive(Module, Debug)]
pub struct CssrHead {
    /// `[classes · channels, latent]`.
    pub encoder: Param<Tensor<2>>,
    /// `[classes · latent, channels]`.
    pub decoder: Param<Tensor<2>>,
    /// `None` for the paper's head.
    pub hybrid: Option<Hybrid>,
    #[module(skip)]
    pub(super) config: CssrHeadConfig,
}

impl CssrHead {
    /// Runs the head on maps, tokens or embeddings (see [`Features`]).
    ///
    /// # Panics
    ///
    /// If the features have the wrong number of channels, or no pixels.
    pub fn forward(&self, features: impl Into<Features>) -> HeadOutput {
        self.forward_with(self.compute_autoencoders(), features.into())
    }

    /// Each class's reconstruction error at each pixel, `[batch, classes, pixels]`.
    ///
    /// # Panics
    ///
    /// As [`forward`](Self::forward).
    pub fn errors(&self, features: impl Into<Features>) -> Tensor<3> {
        self.compute_errors(self.compute_autoencoders(), features.into())
    }

    /// The config that it was created from.
    pub fn config(&self) -> &CssrHeadConfig {
        &self.config
    }

    /// The encoder and the decoder parameters, in the shapes that
    /// [`init_with`](CssrHeadConfig::init_with) takes.
    pub fn parameters(&self) -> [Tensor<3>; 2] {
        let CssrHeadConfig { classes, channels, latent, .. } = self.config;
        [
            self.encoder.val().reshape([classes, channels, latent]),
            self.decoder.val().reshape([classes, latent, channels]),
        ]
    }

    /// The weights of the encoders and the decoders: the [parameters](Self::parameters), after any
    /// scaling and anchors.
    pub fn compute_autoencoders(&self) -> [Tensor<3>; 2] {
        match &self.hybrid {
            Some(hybrid) => hybrid.add_anchors(self.parameters(), self.config.variant),
            None => self.parameters(),
        }
    }

    pub(super) fn forward_with(
        &self,
        autoencoders: [Tensor<3>; 2],
        features: Features,
    ) -> HeadOutput {
        let CssrHeadConfig { variant, distance, pooling, gamma, .. } = self.config;
        let errors = self.compute_errors(autoencoders, features.clone());
        let hybrid = self.hybrid.as_ref();
        HeadOutput {
            unscaled_logits: features.pixels().with_values(errors),
            logit_scale: variant.logit_scale(gamma * hybrid.map_or(1.0, Hybrid::gamma_factor)),
            adjustment: hybrid.map(|hybrid| hybrid.compute_adjustment(features.pooled(), distance)),
            pooling,
        }
    }

    fn compute_errors(&self, autoencoders: [Tensor<3>; 2], features: Features) -> Tensor<3> {
        let values = features.expect_channels(self.config.channels).pixels().values.clone();
        let [encoder, decoder] = autoencoders.map(|weight| cast_if_needed(weight, values.dtype()));
        compute_errors(values, encoder, decoder, self.config.distance)
    }
}
