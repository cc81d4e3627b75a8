//! What the file layouts of the published datasets have in common.

use std::fs;
use std::path::{Path, PathBuf};

use cssr_vision::data::DataError;

use super::error::DatasetError;

/// The width and height of a CIFAR or SVHN image.
pub(super) const PLANAR_IMAGE_SIZE: usize = 32;
const PLANE_BYTES: usize = PLANAR_IMAGE_SIZE * PLANAR_IMAGE_SIZE;
/// The byte count of a CIFAR or SVHN image: a red, a green and a blue plane.
pub(super) const PLANAR_IMAGE_BYTES: usize = 3 * PLANE_BYTES;

/// One of the two published subsets of a dataset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subset {
    /// The training images.
    Train,
    /// The test images, or the validation images where the test labels are not published.
    Test,
}

/// Returns the subdirectory `name` of `root` if it exists, and otherwise `root`.
pub(super) fn resolve_dataset_directory(root: &Path, name: &str) -> PathBuf {
    let subdirectory = root.join(name);
    if subdirectory.is_dir() { subdirectory } else { root.into() }
}

/// Reads the non-blank lines of a text file, trimmed.
pub(super) fn read_lines(path: &Path) -> Result<Vec<String>, DatasetError> {
    let text = fs::read_to_string(path).map_err(DataError::from_io(path))?;
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim);
    Ok(lines.filter(|line| !line.is_empty()).map(String::from).collect())
}

/// Reads a file of exactly `class_count` class names, one per line.
pub(super) fn read_class_names(
    path: &Path,
    class_count: usize,
) -> Result<Vec<String>, DatasetError> {
    let names = read_lines(path)?;
    if names.len() != class_count {
        let cause = format!("expected {class_count} class names, got {}", names.len());
        return Err(DatasetError::malformed(path, cause));
    }
    Ok(names)
}

/// Converts a planar image to RGB pixels in row-major order. `plane_offset(row, column)` is the
/// offset of a pixel within a plane.
pub(super) fn interleave_planes(
    planes: &[u8],
    plane_offset: impl Fn(usize, usize) -> usize,
) -> impl Iterator<Item = [u8; 3]> {
    (0..PLANE_BYTES).map(move |index| {
        let offset = plane_offset(index / PLANAR_IMAGE_SIZE, index % PLANAR_IMAGE_SIZE);
        [planes[offset], planes[PLANE_BYTES + offset], planes[2 * PLANE_BYTES + offset]]
    })
}
