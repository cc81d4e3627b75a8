//! Errors about image files and directories.

use std::io;
use std::path::{Path, PathBuf};

use super::limits::{MAX_FILE_BYTES, MAX_PIXELS};

/// A failure to list or decode images. Each message includes its cause, so no variant has a
/// `source`.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DataError {
    /// A file or directory does not exist.
    #[error(
        "{} does not exist; check the path, and that the data set is fully extracted",
        path.display()
    )]
    Missing {
        /// The missing path.
        path: PathBuf,
    },
    /// A file system operation failed.
    #[error("cannot access {}: {cause}", path.display())]
    Io {
        /// The file or directory.
        path: PathBuf,
        /// The error of the operating system.
        cause: io::Error,
    },
    /// An image is truncated, corrupt or in an unsupported format.
    #[error(
        "cannot decode {}: {cause}; replace or remove it, or convert it to JPEG or PNG",
        path.display()
    )]
    Undecodable {
        /// The file.
        path: PathBuf,
        /// The error of the decoder.
        cause: Box<dyn std::error::Error + Send + Sync>,
    },
    /// An image has no pixels, or more than [`MAX_PIXELS`].
    #[error(
        "unsupported image size in {}: expected 1 to {max} pixels, got {width} × {height}; resize \
         or remove it",
        path.display(), max = MAX_PIXELS
    )]
    ImageSize {
        /// The file.
        path: PathBuf,
        /// The width in its header.
        width: u32,
        /// The height in its header.
        height: u32,
    },
    /// A data set is divided into splits, but not as a class directory within each.
    #[error(
        "{} has the splits {names}, not classes; pass the directory whose subdirectories are the classes",
        path.display()
    )]
    SplitDirectories {
        /// The root of the data set.
        path: PathBuf,
        /// The names of its subdirectories.
        names: String,
    },
    /// A file exceeds the size limit of an image.
    #[error(
        "{} is too large: expected at most {max} bytes, got {bytes}; resize or remove it",
        path.display(), max = MAX_FILE_BYTES
    )]
    FileSize {
        /// The file.
        path: PathBuf,
        /// Its size in bytes.
        bytes: u64,
    },
    /// A directory contains no images.
    #[error(
        "{} contains no images; add JPEG, PNG, HEIC, AVIF, WebP, GIF, BMP, TIFF or Netpbm files, or omit the \
         directory",
        path.display()
    )]
    NoImages {
        /// The directory.
        path: PathBuf,
    },
    /// An image is next to the class directories, not inside one.
    #[error(
        "{} is not in a class directory; move each image into a subdirectory named after its class",
        path.display()
    )]
    ImageOutsideClass {
        /// The image file.
        path: PathBuf,
    },
}

impl DataError {
    /// For `map_err`: attaches `path` to an I/O error, as [`Missing`](Self::Missing) or
    /// [`Io`](Self::Io).
    pub fn from_io(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| match cause.kind() {
            io::ErrorKind::NotFound => Self::Missing { path: path.into() },
            _ => Self::Io { path: path.into(), cause },
        }
    }
}
