//! Listing the image files in a directory tree.

use std::fs::{self, File};
use std::io::BufReader;
use std::path::{Path, PathBuf};

use image::{ImageFormat, ImageReader};

use super::decode::{UNSUPPORTED_EXTENSIONS, has_extension};
use super::error::DataError;

/// Directories of metadata, thumbnails and deleted files, from macOS, Windows, Linux and NAS systems.
const SYSTEM_DIRECTORIES: [&str; 10] = [
    "__MACOSX",
    "$RECYCLE.BIN",
    "System Volume Information",
    "lost+found",
    "@eaDir",
    "#recycle",
    "#snapshot",
    "@Recycle",
    "@Recently-Snapshot",
    "@__thumb",
];
const HEIF_EXTENSIONS: [&str; 3] = ["heic", "heif", "hif"];

/// Image files with their labels, in an order that does not depend on the file system.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listing {
    /// The names of the classes.
    pub class_names: Vec<String>,
    /// Each file, with its index into `class_names`.
    pub files: Vec<(PathBuf, usize)>,
}

impl Listing {
    /// Lists a directory with one subdirectory per class. Classes are sorted by name, and each is
    /// listed as by [`list_images`]. A subdirectory without images is not a class.
    ///
    /// # Errors
    ///
    /// If a directory is unreadable, there are no images, or an image is outside the class directories.
    pub fn from_class_directories(root: &Path) -> Result<Self, DataError> {
        let DirectoryEntries { subdirectories, images } = read_entries(root)?;
        if let Some(path) = images.into_iter().next() {
            return Err(if path.exists() {
                DataError::ImageOutsideClass { path }
            } else {
                DataError::Missing { path }
            });
        }
        let mut ancestors = vec![canonicalize_path(root)?];
        let mut listing = Self { class_names: Vec::new(), files: Vec::new() };
        for directory in subdirectories {
            if let Some(files) = walk_directory(&directory, &mut ancestors)?
                && !files.is_empty()
            {
                listing.add_class(&directory, files);
            }
        }
        listing.files = require_images(root, listing.files)?;
        Ok(listing)
    }

    /// Lists a directory whose images need no labels: by class if it has class directories, and
    /// otherwise as a single class named after `root`.
    ///
    /// # Errors
    ///
    /// If a directory is unreadable, or there are no images.
    pub fn from_unlabeled_directory(root: &Path) -> Result<Self, DataError> {
        match Self::from_class_directories(root) {
            Err(DataError::ImageOutsideClass { .. } | DataError::NoImages { .. }) => {
                let mut listing = Self { class_names: Vec::new(), files: Vec::new() };
                listing.add_class(root, list_images(root)?);
                Ok(listing)
            }
            result => result,
        }
    }

    fn add_class(&mut self, directory: &Path, files: Vec<PathBuf>) {
        let label = self.class_names.len();
        let name = directory.file_name().unwrap_or(directory.as_os_str());
        // A lossy conversion could map two non-UTF-8 names to the same class name.
        let escape_name = || name.as_encoded_bytes().escape_ascii().to_string();
        self.class_names.push(name.to_str().map_or_else(escape_name, String::from));
        self.files.extend(files.into_iter().map(|file| (file, label)));
    }
}

/// Lists the images in `directory` recursively, sorted by path.
///
/// Hidden entries (`.DS_Store`, `._*`), system directories (`__MACOSX`, `@eaDir`) and non-image files (`Thumbs.db`) are skipped.
/// Symlinks are followed, unless they form a cycle. Images in an unsupported format, such as camera raw,
/// and dangling symlinks to directories are listed, so that opening them reports an error and no
/// image is silently dropped.
///
/// # Errors
///
/// If a directory is unreadable, or there are no images.
pub fn list_images(directory: &Path) -> Result<Vec<PathBuf>, DataError> {
    require_images(directory, walk_directory(directory, &mut Vec::new())?.unwrap_or_default())
}

fn require_images<T>(directory: &Path, files: Vec<T>) -> Result<Vec<T>, DataError> {
    if files.is_empty() { Err(DataError::NoImages { path: directory.into() }) } else { Ok(files) }
}

/// Returns `None` for a symlink cycle: `directory` resolves to, or contains, one of `ancestors`.
fn walk_directory(
    directory: &Path,
    ancestors: &mut Vec<PathBuf>,
) -> Result<Option<Vec<PathBuf>>, DataError> {
    let canonical_path = canonicalize_path(directory)?;
    if ancestors.iter().any(|ancestor| ancestor.starts_with(&canonical_path)) {
        return Ok(None);
    }
    let DirectoryEntries { subdirectories, mut images } = read_entries(directory)?;
    ancestors.push(canonical_path);
    for subdirectory in subdirectories {
        images.extend(walk_directory(&subdirectory, ancestors)?.unwrap_or_default());
    }
    ancestors.pop();
    images.sort();
    Ok(Some(images))
}

fn canonicalize_path(path: &Path) -> Result<PathBuf, DataError> {
    path.canonicalize().map_err(DataError::from_io(path))
}

/// The direct children of a directory. Both lists are sorted.
#[derive(Default)]
pub(super) struct DirectoryEntries {
    pub subdirectories: Vec<PathBuf>,
    pub images: Vec<PathBuf>,
}

pub(super) fn read_entries(directory: &Path) -> Result<DirectoryEntries, DataError> {
    let mut entries = DirectoryEntries::default();
    for entry in fs::read_dir(directory).map_err(DataError::from_io(directory))? {
        let entry = entry.map_err(DataError::from_io(directory))?;
        let name = entry.file_name();
        if name.as_encoded_bytes().starts_with(b".")
            || SYSTEM_DIRECTORIES.iter().any(|system_name| name == *system_name)
        {
            continue;
        }
        let path = entry.path();
        let file_type = entry.file_type().map_err(DataError::from_io(&path))?;
        if file_type.is_dir() || (file_type.is_symlink() && path.is_dir()) {
            entries.subdirectories.push(path);
        } else if has_image_extension(&path)
            || (file_type.is_symlink() && path.extension().is_none() && !path.exists())
            || has_image_signature(&path)
        {
            entries.images.push(path);
        }
    }
    entries.subdirectories.sort();
    entries.images.sort();
    Ok(entries)
}

/// Includes unsupported formats, so that they are reported. Excludes ICO, the format of directory
/// icons.
fn has_image_extension(path: &Path) -> bool {
    ImageFormat::from_path(path).is_ok_and(|format| format != ImageFormat::Ico)
        || has_extension(path, &HEIF_EXTENSIONS)
        || has_extension(path, UNSUPPORTED_EXTENSIONS)
}

/// Accepts unambiguous signatures only: text can start like BMP or Netpbm, and camera raw files
/// start like TIFF.
fn has_image_signature(path: &Path) -> bool {
    let detect_format = || {
        let file = BufReader::new(File::open(path).ok()?);
        ImageReader::new(file).with_guessed_format().ok()?.format()
    };
    path.is_file()
        && matches!(
            detect_format(),
            Some(ImageFormat::Jpeg | ImageFormat::Png | ImageFormat::WebP | ImageFormat::Gif)
        )
}
