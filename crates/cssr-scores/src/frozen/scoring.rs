//! The choice of scores for frozen embeddings.

use serde::{Deserialize, Serialize};

use super::hyperparameters::{LOCAL_DISTANCE_WEIGHT, TEXT_LOCAL_DISTANCE_WEIGHT};
use crate::config::{Score, ScoringConfig};

/// How the outputs of the kernel ridge regression become a score.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum FrozenScoring {
    /// Their norm, which accepts a sample that lies between two known classes. It suits images.
    #[default]
    Norm,
    /// Their maximum, which rejects such a sample. It suits many similar classes, as intents are.
    Max,
}

impl FrozenScoring {
    pub(crate) fn local_distance_weight(self) -> f64 {
        match self {
            Self::Norm => LOCAL_DISTANCE_WEIGHT,
            Self::Max => TEXT_LOCAL_DISTANCE_WEIGHT,
        }
    }

    /// The scores of a new model, and their weights.
    pub(crate) fn create_config(self) -> ScoringConfig {
        let first_score = match self {
            Self::Norm => Score::KernelRidge,
            Self::Max => Score::MaxOutput,
        };
        ScoringConfig::with_equal_weights(&[first_score, Score::ClassOffset])
            .with_weight(Score::LocalDistance, self.local_distance_weight())
    }
}
