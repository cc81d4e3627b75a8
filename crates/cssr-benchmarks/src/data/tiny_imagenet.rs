//! TinyImageNet: 200 classes of 64 × 64 JPEG files.

use std::path::{Path, PathBuf};

use cssr_vision::data::{Listing, list_images};

use super::error::DatasetError;
use super::images::Images;
use super::layout::{Subset, read_class_names, read_lines, resolve_dataset_directory};

const IMAGE_SIZE: usize = 64;
const CLASS_COUNT: usize = 200;

/// Lists `subset` of TinyImageNet. `root` is `tiny-imagenet-200` or its parent.
///
/// The classes are the sorted WordNet ids, and [`Subset::Test`] is the `val` directory. No image
/// is decoded: select the classes, then call [`Images::decode_all`].
///
/// # Errors
///
/// If `wnids.txt`, a class directory or `val_annotations.txt` is missing or malformed.
pub fn read_tiny_imagenet(root: &Path, subset: Subset) -> Result<Images, DatasetError> {
    let directory = resolve_dataset_directory(root, "tiny-imagenet-200");
    let mut class_names = read_class_names(&directory.join("wnids.txt"), CLASS_COUNT)?;
    class_names.sort();
    let files = match subset {
        Subset::Train => list_training_files(&directory.join("train"), &class_names)?,
        Subset::Test => list_annotated_files(&directory.join("val"), &class_names)?,
    };
    Images::from_listing(Listing { class_names, files }, IMAGE_SIZE)
}

fn list_training_files(
    directory: &Path,
    class_ids: &[String],
) -> Result<Vec<(PathBuf, usize)>, DatasetError> {
    let mut files = Vec::new();
    for (label, class_id) in class_ids.iter().enumerate() {
        files.extend(list_images(&directory.join(class_id))?.into_iter().map(|file| (file, label)));
    }
    Ok(files)
}

/// Each line of `val_annotations.txt` has a file name, a class id and a bounding box.
fn list_annotated_files(
    directory: &Path,
    class_ids: &[String],
) -> Result<Vec<(PathBuf, usize)>, DatasetError> {
    let path = directory.join("val_annotations.txt");
    let mut files = Vec::new();
    for (index, line) in read_lines(&path)?.iter().enumerate() {
        let mut fields = line.split_whitespace();
        let (Some(file_name), Some(class_id)) = (fields.next(), fields.next()) else {
            let cause = format!("the line {line:?} has no class id");
            return Err(DatasetError::malformed(&path, cause));
        };
        let Some(label) = class_ids.iter().position(|id| id == class_id) else {
            let expected = "an id from wnids.txt".into();
            return Err(DatasetError::InvalidLabel {
                path,
                index,
                label: class_id.into(),
                expected,
            });
        };
        // A widely used script moves these images into class directories and keeps the annotations.
        let class_directory = directory.join(class_id);
        let file =
            [class_directory.join(file_name), class_directory.join("images").join(file_name)]
                .into_iter()
                .find(|file| file.is_file())
                .unwrap_or_else(|| directory.join("images").join(file_name));
        files.push((file, label));
    }
    Ok(files)
}
