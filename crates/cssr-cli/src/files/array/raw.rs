//! The format-independent result of parsing an array header.

use std::io::Read;

use super::dtype::Dtype;
use crate::files::error::FileErrorKind;

/// An array's metadata and undecoded data. Its size has been checked against the file size.
pub(super) struct RawArray {
    pub(super) dtype: Dtype,
    pub(super) shape: Vec<usize>,
    pub(super) is_fortran_order: bool,
    pub(super) data: Box<dyn Read + Send>,
    /// The file offset of `data`, or `None` for a member of an archive.
    pub(super) data_offset: Option<u64>,
}

/// Rejects trailing bytes too: they may be a second array, which would be dropped silently.
pub(super) fn check_data_size(expected: u64, actual: u64) -> Result<(), FileErrorKind> {
    if expected == actual { Ok(()) } else { Err(FileErrorKind::SizeMismatch { expected, actual }) }
}
