//! Validates an output path before the computation starts, and writes to it afterwards.

use std::fs::Metadata;
use std::io;
use std::path::Path;

use burn::tensor::Device;
use cssr::Recognizer;
use cssr_pretrained::write_atomically;

use crate::error::Error;

pub fn write_file(path: &Path, bytes: &[u8]) -> Result<(), Error> {
    write_atomically(path, bytes).map_err(|cause| Error::Write { path: path.into(), cause })
}

pub fn check_model_path(path: &Path) -> Result<(), Error> {
    check_output_path(path, "a model file", || {
        has_extension(path, &["cssr"]) || Recognizer::load(path, &Device::flex()).is_ok()
    })
}

/// Like [`check_output_path`], for a type that one of `extensions` identifies.
pub fn check_extension(
    path: &Path,
    expected_type: &'static str,
    extensions: &[&str],
) -> Result<(), Error> {
    check_output_path(path, expected_type, || has_extension(path, extensions))
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    extensions
        .iter()
        .any(|extension| path.extension().unwrap_or_default().eq_ignore_ascii_case(extension))
}

/// Checks that `path` is writable, and that a file already there is empty or `has_expected_type`.
pub fn check_output_path(
    path: &Path,
    expected_type: &'static str,
    has_expected_type: impl FnOnce() -> bool,
) -> Result<(), Error> {
    let existing_file = path.metadata().ok().filter(Metadata::is_file);
    if existing_file.as_ref().is_some_and(|file| file.len() > 0) && !has_expected_type() {
        return Err(Error::WouldOverwrite { path: path.into(), expected_type });
    }
    check_writable(path, existing_file).map_err(|cause| Error::Write { path: path.into(), cause })
}

fn check_writable(path: &Path, existing_file: Option<Metadata>) -> io::Result<()> {
    if path.is_dir() {
        return Err(io::ErrorKind::IsADirectory.into());
    }
    if existing_file.is_some_and(|file| file.permissions().readonly()) {
        return Err(io::ErrorKind::PermissionDenied.into());
    }
    let path = std::path::absolute(path)?;
    tempfile::tempfile_in(path.parent().unwrap_or(&path)).map(drop)
}
