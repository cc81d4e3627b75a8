//! Loads the images of a protocol's split.

use std::path::Path;

use cssr_vision::data::Listing;

use super::definition::{Outliers, Protocol};
use super::splits::SplitFamily;
use super::task::{Task, exclude_classes};
use crate::data::{
    Dataset, DatasetError, Images, Subset, read_image_directories, read_tiny_imagenet,
};

/// The classes that overlap with CIFAR-10: bus, pickup truck, streetcar and tractor.
const CIFAR100_OVERLAPPING_CLASSES: [usize; 4] = [13, 58, 81, 89];
const OPENNESS_KNOWN_CLASS_COUNT: usize = 15;
const VALIDATION_FRACTION: f64 = 0.1;

impl Protocol {
    /// Loads the zero-based `split` of `family`.
    ///
    /// `root` is the dataset's directory or its parent; for a protocol with two datasets, the
    /// parent of both. If it is `None`, CIFAR and SVHN are downloaded on first use.
    ///
    /// # Errors
    ///
    /// If `split` is out of range, a file is missing or malformed, a download fails, a known class
    /// has no training or no test image, or no test image is unknown.
    pub fn load(
        &self,
        root: Option<&Path>,
        family: SplitFamily,
        split: usize,
    ) -> Result<Task, DatasetError> {
        let known_classes = self.get_known_classes(family, split)?;
        let task = match self {
            Self::Cifar10 => load_class_split(Dataset::Cifar10, root, known_classes)?,
            Self::Svhn => load_class_split(Dataset::Svhn, root, known_classes)?,
            Self::CifarPlus { unknown_class_count } => {
                let Some(splits) = self.get_splits(family) else {
                    return Err(DatasetError::InvalidClassCount {
                        kind: "unknown",
                        class_count: *unknown_class_count,
                        expected: "10 or 50".into(),
                    });
                };
                let cifar100 = Dataset::Cifar100.load(root, Subset::Test)?;
                let unknown = cifar100.keep_classes(&splits.unknown_cifar100[split]);
                Task { unknown, ..load_class_split(Dataset::Cifar10, root, known_classes)? }
            }
            Self::TinyImageNet => load_tiny_imagenet(root, known_classes)?,
            Self::Ood { outliers } => load_ood(root, outliers)?,
            Self::Openness => load_openness(root)?,
            Self::ImageNet { known_class_count, image_size, unknown_directory } => {
                load_imagenet(root, *known_class_count, *image_size, unknown_directory.as_deref())?
            }
        };
        task.validate()?;
        Ok(task)
    }

    /// Like [`load`](Self::load), for hyperparameter tuning: a fixed tenth of the training set
    /// replaces the test set.
    ///
    /// # Errors
    ///
    /// As [`load`](Self::load), or if the protocol is neither CIFAR-10 nor SVHN.
    pub fn load_validation(
        &self,
        root: Option<&Path>,
        family: SplitFamily,
        split: usize,
    ) -> Result<Task, DatasetError> {
        let dataset = match self {
            Self::Cifar10 => Dataset::Cifar10,
            Self::Svhn => Dataset::Svhn,
            _ => return Err(DatasetError::NoValidationSplit { protocol: self.name() }),
        };
        let known_classes = self.get_known_classes(family, split)?;
        let (train, validation) =
            dataset.load(root, Subset::Train)?.hold_out(VALIDATION_FRACTION, 0);
        let task = Task::from_known_classes(&train, &validation, known_classes);
        task.validate()?;
        Ok(task)
    }

    /// Returns an empty slice for a protocol whose classes are fixed.
    fn get_known_classes(
        &self,
        family: SplitFamily,
        split: usize,
    ) -> Result<&'static [usize], DatasetError> {
        let split_count = self.split_count(family);
        if split >= split_count {
            return Err(DatasetError::SplitOutOfRange {
                protocol: self.name(),
                split,
                split_count,
            });
        }
        Ok(self.get_splits(family).map_or(&[], |splits| &splits.known[split]))
    }
}

fn load_class_split(
    dataset: Dataset,
    root: Option<&Path>,
    known_classes: &[usize],
) -> Result<Task, DatasetError> {
    let train = dataset.load(root, Subset::Train)?;
    let test = dataset.load(root, Subset::Test)?;
    Ok(Task::from_known_classes(&train, &test, known_classes))
}

fn load_tiny_imagenet(root: Option<&Path>, known_classes: &[usize]) -> Result<Task, DatasetError> {
    let root = root.ok_or(DatasetError::RootDirectoryRequired { dataset: "TinyImageNet" })?;
    let train = read_tiny_imagenet(root, Subset::Train)?;
    let test = read_tiny_imagenet(root, Subset::Test)?;
    let streamed = Task::from_known_classes(&train, &test, known_classes);
    Ok(Task {
        train: streamed.train.decode_all()?,
        known: streamed.known.decode_all()?,
        unknown: streamed.unknown.decode_all()?,
    })
}

fn load_ood(root: Option<&Path>, outliers: &Outliers) -> Result<Task, DatasetError> {
    let train = Dataset::Cifar10.load(root, Subset::Train)?;
    let unknown = match outliers {
        Outliers::Cifar100 => {
            let cifar100 = Dataset::Cifar100.load(root, Subset::Test)?;
            exclude_classes(&cifar100, &CIFAR100_OVERLAPPING_CLASSES)
        }
        Outliers::Svhn => Dataset::Svhn.load(root, Subset::Test)?,
        Outliers::Directory(directory) => {
            let listing = Listing::from_unlabeled_directory(directory)?;
            // Decoded eagerly, so that a corrupt file is reported before the training.
            Images::from_listing(listing, train.image_size())?.decode_all()?
        }
    };
    Ok(Task { train, known: Dataset::Cifar10.load(root, Subset::Test)?, unknown })
}

fn load_openness(root: Option<&Path>) -> Result<Task, DatasetError> {
    let permutation: Vec<usize> = (0..100).map(|index| 37 * index % 100).collect();
    let train = Dataset::Cifar100.load(root, Subset::Train)?.keep_classes(&permutation);
    let test = Dataset::Cifar100.load(root, Subset::Test)?.keep_classes(&permutation);
    let known_classes: Vec<usize> = (0..OPENNESS_KNOWN_CLASS_COUNT).collect();
    Ok(Task::from_known_classes(&train, &test, &known_classes))
}

fn load_imagenet(
    root: Option<&Path>,
    known_class_count: usize,
    image_size: usize,
    unknown_directory: Option<&Path>,
) -> Result<Task, DatasetError> {
    let root = root.ok_or(DatasetError::RootDirectoryRequired { dataset: "ImageNet" })?;
    let train = read_image_directories(root, Subset::Train, image_size)?;
    let test = read_image_directories(root, Subset::Test, image_size)?;

    let max_class_count = train.class_names().len();
    let class_count = if unknown_directory.is_some() { max_class_count } else { known_class_count };
    if !(1..=max_class_count).contains(&class_count) {
        let expected = format!("1 to {max_class_count}");
        return Err(DatasetError::InvalidClassCount { kind: "known", class_count, expected });
    }
    let train = train.keep_classes(&(0..class_count).collect::<Vec<_>>());
    let find_test_label = |name: &String| {
        let label = test.class_names().iter().position(|test_name| test_name == name);
        label.ok_or_else(|| DatasetError::EmptyClass { class: name.clone(), subset: "test" })
    };
    let known_test_classes =
        train.class_names().iter().map(find_test_label).collect::<Result<Vec<_>, _>>()?;
    let unknown = match unknown_directory {
        Some(directory) => {
            Images::from_listing(Listing::from_unlabeled_directory(directory)?, image_size)?
        }
        None => exclude_classes(&test, &known_test_classes),
    };
    Ok(Task { train, known: test.keep_classes(&known_test_classes), unknown })
}
