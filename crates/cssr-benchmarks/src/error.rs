//! The error type of training and evaluation.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use crate::data::DatasetError;

/// Any failure in training or evaluating on images.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message names its fields")]
pub enum Error {
    /// A dataset or an image could not be read.
    #[error(transparent)]
    Dataset(#[from] DatasetError),
    /// The head, the recognizer or the device failed.
    #[error(transparent)]
    Recognizer(#[from] cssr::Error),
    /// The metrics could not be computed.
    #[error(transparent)]
    Metrics(#[from] cssr::metrics::Error),
    /// The HTML report could not be rendered.
    #[error(transparent)]
    Report(#[from] cssr_report::Error),
    /// A setting has an invalid value.
    #[error("`{setting}` is {value}; {remedy}")]
    InvalidSetting { setting: String, value: String, remedy: String },
    /// The image size is not the model's.
    #[error(
        "image size mismatch: expected {expected} pixels, got {actual}; \
         read the images at the model's image size"
    )]
    ImageSizeMismatch { expected: usize, actual: usize },
    /// A run directory or a model could not be read or written.
    #[error("{}: {cause}; {remedy}", path.display())]
    File { path: PathBuf, cause: String, remedy: &'static str },
    /// A tensor could not be read from the device.
    #[error("the device failed: {cause}; try a smaller batch or another device")]
    TensorRead { cause: String },
    /// The estimated training time on the CPU is above the limit that needs no confirmation.
    #[error(
        "training would take about {hours:.0} hours on the CPU; use a GPU or a smaller recipe, \
         or pass --epochs to confirm it"
    )]
    UnconfirmedLongRun { hours: f64 },
    /// The trained network does not classify its own training images.
    #[error(
        "after {epochs} epochs the accuracy on the training images is {:.1}%, and chance is \
         {:.1}%; train for more epochs with --epochs, or check the labels and the learning rate",
        100.0 * accuracy, 100.0 * chance
    )]
    ChanceAccuracy { epochs: usize, accuracy: f64, chance: f64 },
    /// The training loop stopped before the last epoch.
    #[error("training stopped: {cause}; run the same command again to resume it")]
    TrainingStopped { cause: String },
}

impl Error {
    pub(crate) fn invalid_setting(
        setting: &str,
        value: impl Display,
        remedy: impl Into<String>,
    ) -> Self {
        Self::InvalidSetting {
            setting: setting.to_owned(),
            value: value.to_string(),
            remedy: remedy.into(),
        }
    }

    /// For `map_err`: wraps a failure to write `path`.
    pub(crate) fn from_write<E: ToString>(path: &Path) -> impl FnOnce(E) -> Self {
        Self::from_file(path, "check the directory, its permissions and its free space")
    }

    /// For `map_err`: wraps a failure on `path`, with its `remedy`.
    pub(crate) fn from_file<E: ToString>(
        path: &Path,
        remedy: &'static str,
    ) -> impl FnOnce(E) -> Self {
        move |cause| Self::File { path: path.to_owned(), cause: cause.to_string(), remedy }
    }
}
