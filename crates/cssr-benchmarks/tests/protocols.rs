//! Every protocol, on synthetic files in the published layouts.

mod layouts;

use std::path::Path;
use std::{assert_matches, fs};

use cssr_benchmarks::data::DatasetError;
use cssr_benchmarks::protocol::SplitFamily::{Arpl, Cssr};
use cssr_benchmarks::protocol::{Outliers, Protocol, Task};
use layouts::Palette::Distinct;
use tempfile::{TempDir, tempdir};

fn write_cifar_and_svhn() -> TempDir {
    let root = tempdir().unwrap();
    layouts::write_cifar10(root.path(), 1, Distinct);
    layouts::write_cifar100(root.path(), 1, Distinct);
    layouts::write_svhn(root.path(), 1, Distinct);
    root
}

fn load_first_split(protocol: &Protocol, root: &Path) -> Result<Task, DatasetError> {
    protocol.load(Some(root), Cssr, 0)
}

fn create_imagenet_protocol(
    known_class_count: usize,
    unknown_directory: Option<&Path>,
) -> Protocol {
    let unknown_directory = unknown_directory.map(Path::to_owned);
    Protocol::ImageNet { known_class_count, image_size: 8, unknown_directory }
}

/// Returns the number of training, known and unknown images.
fn count_images(task: &Task) -> [usize; 3] {
    [task.train.len(), task.known.len(), task.unknown.len()]
}

#[test]
fn every_split_has_expected_sizes_and_disjoint_classes() {
    let root = write_cifar_and_svhn();
    let outlier_directory = layouts::write_unlabeled_directory(root.path(), 3, 40, Distinct);
    for (protocol, split_counts, known_count, unknown_count) in [
        (Protocol::Cifar10, [5, 5], 6, 4),
        (Protocol::Svhn, [5, 5], 6, 4),
        (Protocol::CifarPlus { unknown_class_count: 10 }, [5, 5], 4, 10),
        (Protocol::CifarPlus { unknown_class_count: 50 }, [1, 5], 4, 50),
        (Protocol::Ood { outliers: Outliers::Cifar100 }, [1, 1], 10, 96),
        (Protocol::Ood { outliers: Outliers::Svhn }, [1, 1], 10, 10),
        (Protocol::Ood { outliers: Outliers::Directory(outlier_directory) }, [1, 1], 10, 3),
        (Protocol::Openness, [1, 1], 15, 85),
    ] {
        for (family, split_count) in [Cssr, Arpl].into_iter().zip(split_counts) {
            assert_eq!(protocol.split_count(family), split_count);
            for split in 0..split_count {
                let task = protocol.load(Some(root.path()), family, split).unwrap();
                let expected = [known_count, known_count, unknown_count];
                assert_eq!(count_images(&task), expected, "{}", protocol.name());
                assert_eq!(task.unknown.image_size(), 32);
                let known_names = task.train.class_names();
                assert_eq!(task.known.class_names(), known_names);
                assert!(task.unknown.class_names().iter().all(|name| !known_names.contains(name)));
            }
            assert_matches!(
                protocol.load(Some(root.path()), family, split_count),
                Err(DatasetError::SplitOutOfRange { split, .. }) if split == split_count
            );
        }
    }
}

#[test]
fn labels_follow_the_class_order_of_the_split() {
    let root = write_cifar_and_svhn();
    let task = Protocol::Svhn.load(Some(root.path()), Arpl, 0).unwrap();
    assert_eq!(task.train.class_names(), ["5", "3", "7", "2", "8", "6"]);
    assert_eq!(task.unknown.class_names(), ["0", "1", "4", "9"]);
    assert_eq!(task.known.label(0), 3);
    let expected = layouts::generate_image(layouts::SVHN_ID_OFFSET + 2, 1, 32, Distinct);
    assert_eq!(task.known.image(0).unwrap(), expected);

    let task = load_first_split(&Protocol::Openness, root.path()).unwrap();
    assert_eq!(task.train.class_names()[..4], ["fine00", "fine37", "fine74", "fine11"]);
    assert_eq!(task.unknown.class_names()[..2], ["fine55", "fine92"]);
}

#[test]
fn tiny_imagenet_skips_training_images_of_unknown_classes() {
    let root = tempdir().unwrap();
    let directory = layouts::write_tiny_imagenet(root.path(), 1, Distinct);
    layouts::write_file(&directory.join("train/n001/images/n001_0.JPEG"), "corrupt");
    let task = load_first_split(&Protocol::TinyImageNet, root.path()).unwrap();
    assert_eq!(count_images(&task), [20, 20, 180]);
    assert_eq!(task.train.image_size(), 64);
    assert_eq!(task.train.class_names()[..3], ["n000", "n007", "n008"]);
}

#[test]
fn imagenet_matches_classes_by_name() {
    let root = tempdir().unwrap();
    let directory = layouts::write_imagenet(root.path(), 4, 2, 12, Distinct);
    fs::rename(directory.join("val/n003"), directory.join("val/first")).unwrap();
    let load_task = |known_class_count| {
        load_first_split(&create_imagenet_protocol(known_class_count, None), &directory)
    };

    let task = load_task(2).unwrap();
    assert_eq!(count_images(&task), [4, 4, 4]);
    assert_eq!(task.known.class_names(), ["n000", "n001"]);
    assert_eq!(task.unknown.class_names(), ["first", "n002"]);
    assert_matches!(load_task(4), Err(DatasetError::EmptyClass { class, .. }) if class == "n003");
    assert_matches!(load_task(5), Err(DatasetError::InvalidClassCount { class_count: 5, .. }));
}

#[test]
fn imagenet_with_every_class_known_requires_an_unknown_directory() {
    let root = tempdir().unwrap();
    let directory = layouts::write_imagenet(root.path(), 3, 1, 12, Distinct);
    let protocol = create_imagenet_protocol(3, None);
    assert_matches!(load_first_split(&protocol, &directory), Err(DatasetError::NoUnknownImages));

    let unknown_directory = layouts::write_unlabeled_directory(root.path(), 5, 20, Distinct);
    let protocol = create_imagenet_protocol(1, Some(&unknown_directory));
    assert_eq!(count_images(&load_first_split(&protocol, &directory).unwrap()), [3, 3, 5]);
}

#[test]
fn invalid_arguments_fail_before_any_file_is_read() {
    let root = tempdir().unwrap();
    assert_matches!(
        load_first_split(&Protocol::CifarPlus { unknown_class_count: 20 }, root.path()),
        Err(DatasetError::InvalidClassCount { class_count: 20, .. })
    );
    assert_matches!(
        Protocol::TinyImageNet.load(None, Cssr, 0),
        Err(DatasetError::RootDirectoryRequired { .. })
    );
}

#[test]
fn published_auroc_and_flip_depend_on_the_protocol() {
    assert_eq!(Protocol::Cifar10.published_auroc(false), Some(0.913));
    assert_eq!(Protocol::Cifar10.published_auroc(true), Some(0.915));
    assert_eq!(Protocol::Openness.published_auroc(false), None);
    assert!(Protocol::Cifar10.allows_flip());
    assert!(!Protocol::Svhn.allows_flip());
}
