//! The model file on a file system, which WebAssembly lacks.

use std::io::{self, Write};
use std::path::Path;

use atomic_write_file::AtomicWriteFile;
use burn::tensor::Device;
use cssr_core::{Error, FileErrorKind};

use crate::recognizer::Recognizer;

impl Recognizer {
    /// Writes one safetensors file. If that fails, an existing file at `path` is unchanged.
    ///
    /// # Errors
    ///
    /// [`Error::File`], also for a model that could not be loaded again, or if the device fails.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let path = path.as_ref();
        let bytes = self.to_bytes().map_err(|error| attach_path(error, path))?;
        replace_file(path, &bytes)
            .map_err(|cause| Error::File { path: path.into(), kind: FileErrorKind::Write(cause) })
    }

    /// Reads a file written by [`save`](Self::save), onto any device.
    ///
    /// # Errors
    ///
    /// [`Error::File`] if it is missing, truncated, corrupted or of a newer version.
    pub fn load(path: impl AsRef<Path>, device: &Device) -> Result<Self, Error> {
        let path = path.as_ref();
        let bytes = std::fs::read(path)
            .map_err(|cause| Error::File { path: path.into(), kind: FileErrorKind::Read(cause) })?;
        Self::from_bytes(&bytes, device).map_err(|error| attach_path(error, path))
    }
}

fn attach_path(error: Error, path: &Path) -> Error {
    match error {
        Error::Bytes { kind } => Error::File { path: path.into(), kind },
        error => error,
    }
}

/// Writes through a symlink, and never replaces a device or a pipe.
fn replace_file(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
    if path.exists() && !path.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut file = AtomicWriteFile::open(path)?;
    file.write_all(bytes)?;
    file.commit()
}
