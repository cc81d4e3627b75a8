//! The binary versions of CIFAR-10 and CIFAR-100.

use std::fs;
use std::path::Path;

use cssr_vision::data::DataError;

use super::error::DatasetError;
use super::images::Images;
use super::layout::{
    PLANAR_IMAGE_BYTES, PLANAR_IMAGE_SIZE, Subset, interleave_planes, read_class_names,
    resolve_dataset_directory,
};

pub(super) const CIFAR10_DIRECTORY: &str = "cifar-10-batches-bin";
pub(super) const CIFAR100_DIRECTORY: &str = "cifar-100-binary";

/// Reads `subset` of CIFAR-10. `root` is `cifar-10-batches-bin` or its parent.
///
/// # Errors
///
/// If a file of `subset` is missing, is not a whole number of records, or has a label above 9.
pub fn read_cifar10(root: &Path, subset: Subset) -> Result<Images, DatasetError> {
    let directory = resolve_dataset_directory(root, CIFAR10_DIRECTORY);
    let file_names: &[&str] = match subset {
        Subset::Train => &[
            "data_batch_1.bin",
            "data_batch_2.bin",
            "data_batch_3.bin",
            "data_batch_4.bin",
            "data_batch_5.bin",
        ],
        Subset::Test => &["test_batch.bin"],
    };
    let class_names = read_class_names(&directory.join("batches.meta.txt"), 10)?;
    read_records(&directory, file_names, 1, class_names)
}

/// Reads `subset` of CIFAR-100, with its fine labels. `root` is `cifar-100-binary` or its parent.
///
/// # Errors
///
/// If the file of `subset` is missing, is not a whole number of records, or has a label above 99.
pub fn read_cifar100(root: &Path, subset: Subset) -> Result<Images, DatasetError> {
    let directory = resolve_dataset_directory(root, CIFAR100_DIRECTORY);
    let file_name = match subset {
        Subset::Train => "train.bin",
        Subset::Test => "test.bin",
    };
    let class_names = read_class_names(&directory.join("fine_label_names.txt"), 100)?;
    read_records(&directory, &[file_name], 2, class_names)
}

/// A record is `label_bytes` one-byte labels, with the finest last, followed by a planar image.
fn read_records(
    directory: &Path,
    file_names: &[&str],
    label_bytes: usize,
    class_names: Vec<String>,
) -> Result<Images, DatasetError> {
    let record_bytes = label_bytes + PLANAR_IMAGE_BYTES;
    let mut pixels: Vec<[u8; 3]> = Vec::new();
    let mut labels = Vec::new();
    for file_name in file_names {
        let path = directory.join(file_name);
        let bytes = fs::read(&path).map_err(DataError::from_io(&path))?;
        if bytes.is_empty() || !bytes.len().is_multiple_of(record_bytes) {
            let cause = format!(
                "expected 1 or more records of {record_bytes} bytes, got {} bytes",
                bytes.len()
            );
            return Err(DatasetError::malformed(&path, cause));
        }
        for (index, record) in bytes.chunks_exact(record_bytes).enumerate() {
            let label = usize::from(record[label_bytes - 1]);
            if label >= class_names.len() {
                return Err(DatasetError::InvalidLabel {
                    path,
                    index,
                    label: label.to_string(),
                    expected: format!("0 to {}", class_names.len() - 1),
                });
            }
            labels.push(label);
            pixels.extend(interleave_planes(&record[label_bytes..], |row, column| {
                row * PLANAR_IMAGE_SIZE + column
            }));
        }
    }
    Images::from_pixels(PLANAR_IMAGE_SIZE, pixels.into_flattened(), labels, class_names)
}
