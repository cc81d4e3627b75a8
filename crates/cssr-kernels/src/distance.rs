use burn::tensor::Tensor;
use serde::{Deserialize, Serialize};

/// How the reconstruction error of a pixel is measured.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Distance {
    /// `Σ |z − A(z)|`.
    #[default]
    L1,
    /// `Σ (z − A(z))²`.
    SquaredL2,
}

impl Distance {
    /// Reduces `residuals` of shape `[classes, pixels, channels]` over the channels.
    pub(crate) fn reduce_residuals(self, residuals: Tensor<3>) -> Tensor<2> {
        let terms = match self {
            Self::L1 => residuals.abs(),
            Self::SquaredL2 => residuals.square(),
        };
        terms.sum_dim(2).squeeze_dim(2)
    }
}
