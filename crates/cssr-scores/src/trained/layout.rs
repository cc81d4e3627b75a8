//! Checks that features were computed as those in fitting were.

use cssr_core::{Error, Features};
use serde::{Deserialize, Serialize};

/// Whether features have been averaged over their pixels, which changes every reconstruction error.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FeatureLayout {
    Pooled,
    Unpooled,
}

impl FeatureLayout {
    /// `None` for sequences of one token, which may occur in either layout.
    pub fn detect(features: &Features) -> Option<Self> {
        if features.is_pooled() {
            Some(Self::Pooled)
        } else {
            (features.dims()[2] > 1).then_some(Self::Unpooled)
        }
    }

    /// The layout of both, or an error if they differ.
    pub fn unify(expected: Option<Self>, actual: Option<Self>) -> Result<Option<Self>, Error> {
        match (expected, actual) {
            (Some(expected), Some(actual)) if expected != actual => {
                Err(Error::FeatureLayoutMismatch {
                    expected: expected.describe(),
                    actual: actual.describe(),
                })
            }
            _ => Ok(expected.or(actual)),
        }
    }

    fn describe(self) -> &'static str {
        match self {
            Self::Pooled => "pooled embeddings",
            Self::Unpooled => "feature maps or tokens",
        }
    }
}

/// Burn's batch normalisation and dropout are in training mode exactly on an autodiff device.
pub fn check_inference_mode(features: &Features) -> Result<(), Error> {
    if features.pixels().values.is_autodiff() { Err(Error::TrainingModeFeatures) } else { Ok(()) }
}
