use serde::{Deserialize, Serialize};

/// Whether the predicted class has the smallest error or the largest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Variant {
    /// A class reconstructs its own samples: `logit = −γ·error`. Prototypes, for a point head.
    #[default]
    Cssr,
    /// A class reconstructs all other samples: `logit = +γ·error`. Reciprocal points, for a point
    /// head.
    Rcssr,
}

impl Variant {
    pub(crate) fn logit_scale(self, gamma: f64) -> f32 {
        match self {
            Self::Cssr => -gamma as f32,
            Self::Rcssr => gamma as f32,
        }
    }
}

/// How the pixels' logits become one distribution over the classes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pooling {
    /// The mean of each pixel's softmax.
    #[default]
    SoftmaxThenMean,
    /// The softmax of the mean logits.
    MeanThenSoftmax,
}
