//! The error type of this crate.

use std::io;
use std::path::{Path, PathBuf};

/// A failure to download, store or load a file. Each message includes its cause, so no variant has
/// a `source`.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A file system operation failed.
    #[error("cannot access {}: {cause}", path.display())]
    Io {
        /// The file or directory.
        path: PathBuf,
        /// The error of the operating system.
        cause: io::Error,
    },
    /// A download failed or was truncated.
    #[error(
        "cannot download {url}: {cause}; retry, or download it manually and pass its directory"
    )]
    Download {
        /// The requested URL.
        url: String,
        /// The error of the connection, the server or the disk.
        cause: io::Error,
    },
    /// A download differs from the published file.
    #[error(
        "checksum mismatch for {url}: expected {expected}, got {found}; retry, or download it \
         manually and pass its directory"
    )]
    ChecksumMismatch {
        /// The requested URL.
        url: String,
        /// The published checksum, in hexadecimal.
        expected: String,
        /// The checksum of the received bytes, in hexadecimal.
        found: String,
    },
    /// Neither the environment nor the operating system defines a cache directory.
    #[error("the current user has no cache directory; set CSSR_CACHE and HF_HOME to directories")]
    NoCacheDirectory,
    /// A model name is malformed.
    #[error("invalid Hugging Face model name {name:?}: expected OWNER/NAME")]
    InvalidModelName {
        /// The requested name.
        name: String,
    },
    /// The Hub has no such model, or denies access to it.
    #[error(
        "the model {model} does not exist at {endpoint}, or is private or gated (HTTP status \
         {status}); check the name, or set HF_TOKEN to a token with access to it"
    )]
    ModelNotFound {
        /// The requested name.
        model: String,
        /// The base URL of the server.
        endpoint: String,
        /// 401, 403 or 404.
        status: u16,
    },
    /// A model lacks a file.
    #[error("{model} has no {file_name}; check the name, or use a model that has this file")]
    FileNotFound {
        /// The name or the directory of the model.
        model: String,
        /// The path of the file within the model.
        file_name: String,
    },
    /// A JSON file of a model is malformed, or describes an unsupported model.
    #[error("{}: {cause}; use the unmodified files of a supported model", path.display())]
    InvalidConfig {
        /// The file.
        path: PathBuf,
        /// The message of the parser.
        cause: String,
    },
    /// A commit hash is malformed.
    #[error("invalid commit {commit:?} of {model}: expected 40 or 64 hexadecimal digits")]
    InvalidCommit {
        /// The name of the model.
        model: String,
        /// The requested commit.
        commit: String,
    },
    /// A weights file cannot be parsed.
    #[error("{} is not a valid safetensors file: {cause}; download it again", path.display())]
    InvalidWeights {
        /// The file.
        path: PathBuf,
        /// The message of the parser.
        cause: String,
    },
    /// A tensor is absent from a weights file, or has the wrong shape or dtype.
    #[error(
        "{} lacks the tensor `{name}`: expected F32, F16 or BF16 {expected_shape:?}, got {found}; \
         use the weights that were published with the model's config.json",
        path.display()
    )]
    TensorMismatch {
        /// The file.
        path: PathBuf,
        /// The name of the tensor.
        name: String,
        /// The shape that the model's configuration implies.
        expected_shape: Vec<usize>,
        /// A description of what the file has under that name.
        found: String,
    },
}

impl Error {
    /// For `map_err`: attaches `path` to an I/O error.
    pub(crate) fn from_io(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Io { path: path.into(), cause }
    }
}
