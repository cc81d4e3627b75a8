//! Datasets in the ImageNet layout, with one directory per class.

use std::path::Path;

use cssr_vision::data::Listing;

use super::error::DatasetError;
use super::images::Images;
use super::layout::Subset;

/// Lists `subset` of a dataset in the ImageNet layout, to be streamed at `image_size` pixels.
///
/// The class directories are in `root/train`, and in `root/val` or else `root/test`. ImageNet-30's
/// `one_class_train` and `one_class_test` are accepted too.
///
/// # Errors
///
/// As [`Listing::from_class_directories`] and [`Images::from_listing`].
pub fn read_image_directories(
    root: &Path,
    subset: Subset,
    image_size: usize,
) -> Result<Images, DatasetError> {
    let candidates: &[&str] = match subset {
        Subset::Train => &["train", "one_class_train"],
        Subset::Test => &["val", "test", "one_class_test"],
    };
    let name = candidates.iter().find(|name| root.join(name).is_dir()).unwrap_or(&candidates[0]);
    Images::from_listing(Listing::from_class_directories(&root.join(name))?, image_size)
}
