//! The error type of this crate.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use cssr_kernels::ExecutionError;

use crate::data::DataError;
use crate::identity::Identity;

/// A failure to read images, or to load or run a backbone.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An image file or directory cannot be read.
    #[error(transparent)]
    Data(#[from] DataError),
    /// Pretrained weights cannot be downloaded or loaded.
    #[error(transparent)]
    Pretrained(#[from] cssr_pretrained::Error),
    /// The device failed.
    #[error(transparent)]
    Execution(#[from] ExecutionError),
    /// A backbone's output contains NaN or infinity.
    #[error(
        "the embedding of {image} contains {value}; check the backbone's weights, or run it on \
         another device"
    )]
    NonFiniteEmbedding {
        /// The path of the image file, or a description of a generated image.
        image: String,
        /// The first value that is not finite.
        value: f32,
    },
    /// A setting has an invalid value.
    #[error("`{setting}` is {value}; {remedy}")]
    InvalidSetting {
        /// The name of the setting.
        setting: String,
        /// The invalid value.
        value: String,
        /// The values that are valid.
        remedy: String,
    },
    /// A file of a backbone is unreadable or unsupported.
    #[error("{}: {cause}; {remedy}", path.display())]
    File {
        /// The file or directory.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
        /// How to fix it.
        remedy: &'static str,
    },
    /// A backbone differs from the one that a model was fitted on.
    #[error(
        "backbone mismatch: expected {} (SHA-256 {:.12}), got {} (SHA-256 {:.12}), which has other \
         weights; pass the backbone that the model was fitted on, or fit it again",
        recorded.source, recorded.sha256, found.source, found.sha256
    )]
    BackboneMismatch {
        /// The backbone that the model records.
        recorded: Box<Identity>,
        /// The backbone that was loaded.
        found: Box<Identity>,
    },
}

impl Error {
    pub(crate) fn invalid_setting(setting: &str, value: impl Display, remedy: &str) -> Self {
        Self::InvalidSetting {
            setting: setting.into(),
            value: value.to_string(),
            remedy: remedy.into(),
        }
    }

    pub(crate) fn invalid_file(path: &Path, cause: impl Display, remedy: &'static str) -> Self {
        Self::File { path: path.into(), cause: cause.to_string(), remedy }
    }
}
