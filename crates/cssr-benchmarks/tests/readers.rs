//! The dataset readers, on valid and malformed files.

mod layouts;

use std::path::Path;
use std::{assert_matches, fs};

use cssr_benchmarks::data::{
    DatasetError, Subset, read_cifar10, read_cifar100, read_svhn, read_tiny_imagenet,
};
use cssr_vision::data::DataError;
use layouts::Palette::Distinct;
use layouts::{
    CIFAR100_ID_OFFSET, MatClass, SVHN_ID_OFFSET, encode_mat_variable, generate_image,
    write_mat_file,
};
use tempfile::tempdir;

fn modify_file(path: &Path, modify: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = fs::read(path).unwrap();
    modify(&mut bytes);
    fs::write(path, bytes).unwrap();
}

#[test]
fn cifar10_root_is_its_directory_or_the_parent() {
    let root = tempdir().unwrap();
    let directory = layouts::write_cifar10(root.path(), 2, Distinct);
    let train = read_cifar10(root.path(), Subset::Train).unwrap();
    assert_eq!((train.len(), train.image_size(), train.label(13)), (20, 32, 3));
    assert_eq!(train.class_names()[3], "cat");
    assert_eq!(train.image(13).unwrap(), generate_image(3, 1, 32, Distinct));
    let test = read_cifar10(&directory, Subset::Test).unwrap();
    assert_eq!(test.image(4).unwrap(), generate_image(4, 2, 32, Distinct));
}

#[test]
fn cifar100_has_fine_labels_and_reads_only_the_requested_subset() {
    let root = tempdir().unwrap();
    let train_file = layouts::write_cifar100(root.path(), 1, Distinct).join("train.bin");
    fs::remove_file(&train_file).unwrap();
    let test = read_cifar100(root.path(), Subset::Test).unwrap();
    assert!(test.labels().eq(0..100));
    assert_eq!(test.image(57).unwrap(), generate_image(CIFAR100_ID_OFFSET + 57, 1, 32, Distinct));
    assert_matches!(
        read_cifar100(root.path(), Subset::Train),
        Err(DatasetError::Data(DataError::Missing { path })) if path == train_file
    );
}

#[test]
fn invalid_or_truncated_cifar_file_reports_its_path() {
    let root = tempdir().unwrap();
    let file = layouts::write_cifar10(root.path(), 1, Distinct).join("data_batch_3.bin");

    modify_file(&file, |bytes| bytes[3073] = 10);
    assert_matches!(
        read_cifar10(root.path(), Subset::Train),
        Err(DatasetError::InvalidLabel { path, index: 1, label, .. }) if path == file && label == "10"
    );
    for length in [4000, 0] {
        modify_file(&file, |bytes| bytes.truncate(length));
        let error = read_cifar10(root.path(), Subset::Train).unwrap_err();
        assert!(error.to_string().contains(&format!("got {length} bytes")), "{error}");
        assert_matches!(error, DatasetError::Malformed { path, .. } if path == file);
    }
}

#[test]
fn svhn_is_column_major_and_label_ten_is_digit_zero() {
    let root = tempdir().unwrap();
    layouts::write_svhn(root.path(), 1, Distinct);
    let test = read_svhn(root.path(), Subset::Test).unwrap();
    assert!(test.labels().eq(0..10));
    assert_eq!(test.class_names()[0], "0");
    assert_eq!(test.image(6).unwrap(), generate_image(SVHN_ID_OFFSET + 6, 1, 32, Distinct));
}

#[test]
fn malformed_svhn_file_reports_the_cause() {
    let root = tempdir().unwrap();
    let file = root.path().join("test_32x32.mat");
    let encode_images =
        |name: &str| encode_mat_variable(name, MatClass::Uint8, &[32, 32, 3, 1], &[0; 3072]);
    let encode_labels =
        |values: &[u8]| encode_mat_variable("y", MatClass::Uint8, &[values.len(), 1], values);
    for (variables, expected) in [
        ([encode_images("data"), encode_labels(&[1])], r#"variable "X", got ["data", "y"]"#),
        ([encode_images("X"), encode_labels(&[1, 2])], "expected [32, 32, 3, 2]"),
        ([encode_images("X"), encode_labels(&[0])], "expected 1 to 10, got 0"),
    ] {
        write_mat_file(&file, &variables);
        let message = read_svhn(root.path(), Subset::Test).unwrap_err().to_string();
        assert!(message.contains(expected) && message.contains("test_32x32.mat"), "{message}");
    }
}

#[test]
fn svhn_file_truncated_at_any_offset_reports_its_path() {
    let root = tempdir().unwrap();
    let file = layouts::write_svhn(root.path(), 1, Distinct).join("test_32x32.mat");
    let full_length = fs::metadata(&file).unwrap().len() as usize;
    for length in [full_length - 9, full_length / 2, 130, 50, 0] {
        modify_file(&file, |bytes| bytes.truncate(length));
        assert_matches!(
            read_svhn(root.path(), Subset::Test),
            Err(DatasetError::Malformed { path, .. }) if path == file,
            "truncated to {length} bytes"
        );
    }
}

#[test]
fn tiny_imagenet_sorts_class_ids_and_reads_annotations() {
    let root = tempdir().unwrap();
    let directory = layouts::write_tiny_imagenet(root.path(), 1, Distinct);
    for subset in [Subset::Train, Subset::Test] {
        let streamed = read_tiny_imagenet(root.path(), subset).unwrap();
        assert!(streamed.labels().eq(0..200));
        let images = streamed.keep_classes(&[7, 150]).decode_all().unwrap();
        assert_eq!(images.class_names(), ["n007", "n150"]);
        assert!(images.name(1).ends_with(".JPEG"));
        let gray_image = images.image(0).unwrap();
        assert!(gray_image.pixels().all(|pixel| pixel.0 == [pixel.0[0]; 3]));
        let color_image = images.image(1).unwrap();
        let mean_red =
            color_image.pixels().map(|pixel| u32::from(pixel.0[0])).sum::<u32>() / (64 * 64);
        assert!(mean_red.abs_diff(u32::from(Distinct.get_color(150)[0])) < 5);
    }
    let annotation = "val_0.JPEG\tn999\t0\t0\t1\t1\n";
    layouts::write_file(&directory.join("val/val_annotations.txt"), annotation);
    assert_matches!(
        read_tiny_imagenet(&directory, Subset::Test),
        Err(DatasetError::InvalidLabel { label, .. }) if label == "n999"
    );
}
