//! The items of a stream of batches: plain, or in the `Result` that Burn's `DataLoader` yields.

use std::fmt::Display;

use burn::tensor::{Int, Tensor};

use crate::error::Error;
use crate::features::Features;

/// Anything that converts into [`Features`], or a `Result` of that.
pub trait FeatureBatch {
    /// Unwraps the batch.
    ///
    /// # Errors
    ///
    /// [`Error::BatchLoad`] for an `Err`.
    fn try_into_features(self) -> Result<Features, Error>;
}

impl<F: Into<Features>> FeatureBatch for F {
    fn try_into_features(self) -> Result<Features, Error> {
        Ok(self.into())
    }
}

impl<F: Into<Features>, E: Display> FeatureBatch for Result<F, E> {
    fn try_into_features(self) -> Result<Features, Error> {
        self.map(Into::into).map_err(wrap_load_error)
    }
}

/// A pair `(features, labels)`, or a `Result` of one.
pub trait LabeledBatch {
    /// Unwraps the batch.
    ///
    /// # Errors
    ///
    /// [`Error::BatchLoad`] for an `Err`.
    fn try_into_parts(self) -> Result<(Features, Tensor<1, Int>), Error>;
}

impl<F: Into<Features>> LabeledBatch for (F, Tensor<1, Int>) {
    fn try_into_parts(self) -> Result<(Features, Tensor<1, Int>), Error> {
        Ok((self.0.into(), self.1))
    }
}

impl<B: LabeledBatch, E: Display> LabeledBatch for Result<B, E> {
    fn try_into_parts(self) -> Result<(Features, Tensor<1, Int>), Error> {
        self.map_err(wrap_load_error)?.try_into_parts()
    }
}

fn wrap_load_error(cause: impl Display) -> Error {
    Error::BatchLoad { cause: cause.to_string() }
}
