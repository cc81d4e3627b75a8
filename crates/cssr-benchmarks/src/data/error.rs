//! The error type of the datasets and the protocols.

use std::path::{Path, PathBuf};

use cssr_vision::data::DataError;

/// Why a dataset could not be loaded. Each message includes its cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message names its fields")]
pub enum DatasetError {
    /// A file, a directory or an image could not be read.
    #[error(transparent)]
    Data(#[from] DataError),
    /// A download failed, its checksum is not the published one, or the cache is unusable.
    #[error(transparent)]
    Download(#[from] cssr_pretrained::Error),
    /// A file is truncated, or is not in the dataset's format.
    #[error("{} is truncated or malformed: {cause}; replace it with a complete copy", .path.display())]
    Malformed { path: PathBuf, cause: String },
    /// The sample at the zero-based `index` of a file has a label that its dataset lacks.
    #[error(
        "invalid label for sample {index} of {}: expected {expected}, got {label}; \
         replace the file with the published one", .path.display()
    )]
    InvalidLabel { path: PathBuf, index: usize, label: String, expected: String },
    /// A known class has no image in `subset`, which is `"training"` or `"test"`.
    #[error("the known class {class:?} has no {subset} image; add at least 1")]
    EmptyClass { class: String, subset: &'static str },
    /// Every test image belongs to a known class.
    #[error("no test image is of an unknown class; add some, or make fewer classes known")]
    NoUnknownImages,
    /// A protocol has no validation split.
    #[error("{protocol} has no validation split; tune on CIFAR-10 or SVHN")]
    NoValidationSplit { protocol: String },
    /// The image size is 0 or above [`MAX_IMAGE_SIZE`](super::MAX_IMAGE_SIZE).
    #[error("the image size is {image_size} pixels; choose 1 to {limit}")]
    InvalidImageSize { image_size: usize, limit: usize },
    /// The pixels, labels and class names passed to [`Images`](super::Images) do not match.
    #[error("the pixels, labels and class names are inconsistent: {cause}")]
    Inconsistent { cause: String },
    /// The thread that decodes and augments the batches panicked.
    #[error("the image loader panicked: {message}; check the images, and report this as a bug")]
    LoaderPanic { message: String },
    /// A dataset that is never downloaded was requested without a root directory.
    #[error("{dataset} is not downloaded automatically; download it and pass its directory")]
    RootDirectoryRequired { dataset: &'static str },
    /// The zero-based `split` index is not below the protocol's split count.
    #[error("{protocol} has no split {split} in this family; choose an index below {split_count}")]
    SplitOutOfRange { protocol: String, split: usize, split_count: usize },
    /// A protocol does not support `class_count` classes of `kind`, `"known"` or `"unknown"`.
    #[error("the number of {kind} classes is {class_count}; choose {expected}")]
    InvalidClassCount { kind: &'static str, class_count: usize, expected: String },
}

impl DatasetError {
    pub(super) fn malformed(path: &Path, cause: impl Into<String>) -> Self {
        Self::Malformed { path: path.into(), cause: cause.into() }
    }
}
