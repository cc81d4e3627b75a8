//! The images of one split of a protocol.

use crate::data::{DatasetError, Images};

/// The training and test images of one split.
#[derive(Clone, Debug)]
pub struct Task {
    /// The training images of the known classes, labelled from 0 in the split's order.
    pub train: Images,
    /// The test images of the known classes, with the labels of `train`.
    pub known: Images,
    /// The test images of the unknown classes, with their own labels and class names.
    pub unknown: Images,
}

impl Task {
    /// Makes `known_classes` of a dataset known, and all its other classes unknown.
    pub(super) fn from_known_classes(
        train: &Images,
        test: &Images,
        known_classes: &[usize],
    ) -> Self {
        Self {
            train: train.keep_classes(known_classes),
            known: test.keep_classes(known_classes),
            unknown: exclude_classes(test, known_classes),
        }
    }

    /// Rejects a task whose evaluation would fail only after the training.
    pub(super) fn validate(&self) -> Result<(), DatasetError> {
        for (images, subset) in [(&self.train, "training"), (&self.known, "test")] {
            let mut has_image = vec![false; images.class_names().len()];
            for label in images.labels() {
                has_image[label] = true;
            }
            if let Some(label) = has_image.iter().position(|&has_image| !has_image) {
                let class = images.class_names()[label].clone();
                return Err(DatasetError::EmptyClass { class, subset });
            }
        }
        if self.unknown.is_empty() {
            return Err(DatasetError::NoUnknownImages);
        }
        Ok(())
    }
}

pub(super) fn exclude_classes(images: &Images, classes: &[usize]) -> Images {
    let remaining_classes: Vec<usize> =
        (0..images.class_names().len()).filter(|class| !classes.contains(class)).collect();
    images.keep_classes(&remaining_classes)
}
