use serde::{Deserialize, Serialize};

/// The factor by which an activation may lie outside the observed range.
const MARGIN: f64 = 2.0;

/// The range of activations (a sample's mean `‖z‖₁`) observed in fitting and calibration.
///
/// The first-order and Gram scores grow with the features, so wrongly scaled input would score
/// as known without this check.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct ActivationRange {
    /// The minimum observed.
    #[serde(rename = "lowest")]
    pub min: f64,
    /// The maximum observed.
    #[serde(rename = "highest")]
    pub max: f64,
}

impl Default for ActivationRange {
    /// The empty range.
    fn default() -> Self {
        Self { min: f64::MAX, max: 0.0 }
    }
}

impl ActivationRange {
    /// The range of L2-normalised embeddings, whose activation is their squared norm.
    pub(crate) const UNIT: Self = Self { min: 1.0, max: 1.0 };

    /// Widens the range to include `activations`.
    pub fn include(&mut self, activations: &[f64]) {
        for &activation in activations {
            self.merge(Self { min: activation, max: activation });
        }
    }

    pub(crate) fn merge(&mut self, other: Self) {
        self.min = self.min.min(other.min);
        self.max = self.max.max(other.max);
    }

    /// Whether `activation` is above half the minimum and at most twice the maximum. Zero never is.
    pub fn is_plausible(&self, activation: f64) -> bool {
        activation > self.min / MARGIN && activation <= self.max * MARGIN
    }
}
