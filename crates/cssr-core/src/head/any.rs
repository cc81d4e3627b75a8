use burn::module::Module;
use burn::tensor::Device;
use serde::{Deserialize, Serialize};

use super::cssr::{CssrHead, CssrHeadConfig};
use super::linear::{LinearHead, LinearHeadConfig};
use super::options::Variant;
use super::output::HeadOutput;
use super::points::{PointHead, PointHeadConfig};
use crate::error::Error;
use crate::features::Features;

/// Any of the heads, for code that chooses one at run time.
#[derive(Module, Debug)]
#[allow(clippy::large_enum_variant, reason = "a model has one head")]
pub enum Head {
    /// Class-specific autoencoders.
    Cssr(CssrHead),
    /// Prototypes or reciprocal points.
    Points(PointHead),
    /// A linear layer.
    Linear(LinearHead),
}

/// The config of a [`Head`].
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HeadConfig {
    /// Class-specific autoencoders.
    Cssr(CssrHeadConfig),
    /// Prototypes or reciprocal points.
    Points(PointHeadConfig),
    /// A linear layer.
    Linear(LinearHeadConfig),
}

impl Head {
    /// Runs the head on maps, tokens or embeddings (see [`Features`]).
    ///
    /// # Panics
    ///
    /// If the features have the wrong number of channels, or no pixels.
    pub fn forward(&self, features: impl Into<Features>) -> HeadOutput {
        match self {
            Self::Cssr(head) => head.forward(features),
            Self::Points(head) => head.forward(features),
            Self::Linear(head) => head.forward(features),
        }
    }

    /// The config that it was created from.
    pub fn config(&self) -> HeadConfig {
        match self {
            Self::Cssr(head) => HeadConfig::Cssr(head.config.clone()),
            Self::Points(head) => HeadConfig::Points(head.config.clone()),
            Self::Linear(head) => HeadConfig::Linear(head.config.clone()),
        }
    }

    /// The device of its weights.
    pub fn device(&self) -> Device {
        match self {
            Self::Cssr(head) => head.encoder.lazy_device(),
            Self::Points(head) => head.points.lazy_device(),
            Self::Linear(head) => head.weight.lazy_device(),
        }
    }
}

impl HeadConfig {
    /// Creates the head.
    ///
    /// # Errors
    ///
    /// If a size is zero or too large, or γ is not positive.
    pub fn init(&self, device: &Device) -> Result<Head, Error> {
        match self {
            Self::Cssr(config) => config.init(device).map(Head::Cssr),
            Self::Points(config) => config.init(device).map(Head::Points),
            Self::Linear(config) => config.init(device).map(Head::Linear),
        }
    }

    /// The number of channels that the head takes.
    pub fn channels(&self) -> usize {
        match self {
            Self::Cssr(config) => config.channels,
            Self::Points(config) => config.channels,
            Self::Linear(config) => config.channels,
        }
    }

    /// The number of known classes.
    pub fn class_count(&self) -> usize {
        match self {
            Self::Cssr(config) => config.classes,
            Self::Points(config) => config.classes,
            Self::Linear(config) => config.classes,
        }
    }

    /// How errors become logits; `None` for a linear head, which has no errors.
    pub fn variant(&self) -> Option<Variant> {
        match self {
            Self::Cssr(config) => Some(config.variant),
            Self::Points(config) => Some(config.variant),
            Self::Linear(_) => None,
        }
    }
}

impl From<CssrHead> for Head {
    fn from(head: CssrHead) -> Self {
        Self::Cssr(head)
    }
}

impl From<PointHead> for Head {
    fn from(head: PointHead) -> Self {
        Self::Points(head)
    }
}

impl From<LinearHead> for Head {
    fn from(head: LinearHead) -> Self {
        Self::Linear(head)
    }
}
