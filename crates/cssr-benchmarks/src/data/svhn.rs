//! The cropped digits of SVHN, in MAT-files.

use std::fs::File;
use std::path::Path;

use cssr_vision::data::DataError;
use matfile::{Array, MatFile, NumericData};

use super::error::DatasetError;
use super::images::Images;
use super::layout::{
    PLANAR_IMAGE_BYTES, PLANAR_IMAGE_SIZE, Subset, interleave_planes, resolve_dataset_directory,
};

pub(super) const SVHN_DIRECTORY: &str = "svhn";

pub(super) fn get_svhn_file_name(subset: Subset) -> &'static str {
    match subset {
        Subset::Train => "train_32x32.mat",
        Subset::Test => "test_32x32.mat",
    }
}

/// Reads `subset` of SVHN. `root` contains the `.mat` files, or a directory `svhn` that does.
///
/// Class `d` is the digit `d`, although the files store the digit 0 as the label 10.
///
/// # Errors
///
/// If the file is missing or truncated, lacks the variables `X` and `y`, or has a label outside 1
/// to 10.
pub fn read_svhn(root: &Path, subset: Subset) -> Result<Images, DatasetError> {
    let path = resolve_dataset_directory(root, SVHN_DIRECTORY).join(get_svhn_file_name(subset));
    let file = File::open(&path).map_err(DataError::from_io(&path))?;
    // Corrupt dimensions overflow in the parser, which panics if overflow checks are enabled.
    let parse_result =
        std::panic::catch_unwind(|| MatFile::parse(file).map_err(|cause| cause.to_string()));
    let mat_file =
        parse_result.unwrap_or(Err("its dimensions overflow".into())).map_err(|cause| {
            DatasetError::malformed(
                &path,
                format!("cannot parse it as a level 5 MAT-file ({cause})"),
            )
        })?;
    // The parser reports no error for a truncated file, so truncation shows as a missing variable.
    let find_variable = |name: &str| {
        mat_file.find_by_name(name).ok_or_else(|| {
            let names: Vec<_> = mat_file.arrays().iter().map(Array::name).collect();
            DatasetError::malformed(&path, format!("expected the variable {name:?}, got {names:?}"))
        })
    };
    let images = find_variable("X")?;
    let labels = parse_labels(&path, find_variable("y")?)?;

    let NumericData::UInt8 { real: bytes, imag: None } = images.data() else {
        return Err(DatasetError::malformed(&path, "X is not an array of uint8"));
    };
    let shape = images.size();
    let image_count = labels.len();
    if !shape.starts_with(&[PLANAR_IMAGE_SIZE, PLANAR_IMAGE_SIZE, 3])
        || bytes.len() != image_count * PLANAR_IMAGE_BYTES
    {
        let cause =
            format!("shape mismatch in X: expected [32, 32, 3, {image_count}], got {shape:?}");
        return Err(DatasetError::malformed(&path, cause));
    }
    let mut pixels: Vec<[u8; 3]> = Vec::with_capacity(bytes.len() / 3);
    for planes in bytes.as_chunks::<PLANAR_IMAGE_BYTES>().0 {
        pixels.extend(interleave_planes(planes, |row, column| column * PLANAR_IMAGE_SIZE + row));
    }
    let class_names = (0..10).map(|digit: u8| digit.to_string()).collect();
    Images::from_pixels(PLANAR_IMAGE_SIZE, pixels.into_flattened(), labels, class_names)
}

/// Converts the stored labels 1 to 10 to the digits that they denote.
fn parse_labels(path: &Path, array: &Array) -> Result<Vec<usize>, DatasetError> {
    let labels: Vec<f64> = match array.data() {
        NumericData::Double { real, .. } => real.clone(),
        NumericData::UInt8 { real, .. } => real.iter().copied().map(f64::from).collect(),
        NumericData::Int64 { real, .. } => real.iter().map(|&label| label as f64).collect(),
        _ => {
            return Err(DatasetError::malformed(
                path,
                "y is not an array of double, uint8 or int64",
            ));
        }
    };
    let parse_label = |(index, label): (usize, f64)| {
        if (1.0..=10.0).contains(&label) && label.fract() == 0.0 {
            return Ok(label as usize % 10);
        }
        Err(DatasetError::InvalidLabel {
            path: path.into(),
            index,
            label: label.to_string(),
            expected: "1 to 10".into(),
        })
    };
    labels.into_iter().enumerate().map(parse_label).collect()
}
