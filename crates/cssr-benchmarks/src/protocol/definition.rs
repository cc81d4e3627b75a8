//! The protocols, their names and their published results.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// An open-set evaluation protocol.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Protocol {
    /// Six classes of CIFAR-10 are known, and four unknown.
    Cifar10,
    /// Six digits of SVHN are known, and four unknown.
    Svhn,
    /// Four classes of CIFAR-10 are known, and classes of CIFAR-100 unknown.
    CifarPlus {
        /// The number of CIFAR-100 classes: 10 or 50.
        #[serde(rename = "unknown_classes")]
        unknown_class_count: usize,
    },
    /// 20 classes of TinyImageNet are known, and 180 unknown.
    TinyImageNet,
    /// Out-of-distribution detection: all of CIFAR-10 is known, and another dataset unknown.
    Ood {
        /// The source of the unknown images.
        #[serde(rename = "against")]
        outliers: Outliers,
    },
    /// 15 classes of CIFAR-100 are known, and 85 unknown.
    ///
    /// The paper gives no class indices. Here class `i` is CIFAR-100's class `37 i mod 100`, which
    /// permutes the alphabetical order, and the first 15 are known. The unknown labels follow the
    /// same order, so the labels below `n` give the point of the curve with `n` unknown classes.
    Openness,
    /// Class directories of images, streamed by [`crate::data::read_image_directories`].
    /// Training and test classes are matched by name.
    ImageNet {
        /// The number of known classes, the first by name: 10 for ImageNet-30, 100 for ImageNet.
        #[serde(rename = "known")]
        known_class_count: usize,
        /// The width and height that the images are resized to.
        #[serde(rename = "side")]
        image_size: usize,
        /// A directory of unknown images. If set, every class is known and `known_class_count` is
        /// ignored.
        #[serde(rename = "unknown")]
        unknown_directory: Option<PathBuf>,
    },
}

/// The unknown images of [`Protocol::Ood`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outliers {
    /// CIFAR-100's test images without bus, pickup truck, streetcar and tractor, which overlap with
    /// CIFAR-10's automobile and truck. The paper does not say which classes it excludes.
    Cifar100,
    /// SVHN's test images.
    Svhn,
    /// A directory of images, each resized to CIFAR's image size.
    #[serde(rename = "folder")]
    Directory(PathBuf),
}

impl Protocol {
    /// The name for tables and messages, such as `CIFAR+10`.
    pub fn name(&self) -> String {
        match self {
            Self::Cifar10 => "CIFAR-10".into(),
            Self::Svhn => "SVHN".into(),
            Self::CifarPlus { unknown_class_count } => format!("CIFAR+{unknown_class_count}"),
            Self::TinyImageNet => "TinyImageNet".into(),
            Self::Ood { outliers: Outliers::Cifar100 } => "CIFAR-10 against CIFAR-100".into(),
            Self::Ood { outliers: Outliers::Svhn } => "CIFAR-10 against SVHN".into(),
            Self::Ood { outliers: Outliers::Directory(path) } => {
                format!("CIFAR-10 against {}", get_directory_name(path))
            }
            Self::Openness => "CIFAR-100 openness".into(),
            Self::ImageNet { unknown_directory: Some(path), .. } => {
                format!("ImageNet against {}", get_directory_name(path))
            }
            Self::ImageNet { known_class_count, .. } => {
                format!("ImageNet, {known_class_count} known")
            }
        }
    }

    /// Whether a horizontal flip preserves an image's class. It does not for digits.
    pub fn allows_flip(&self) -> bool {
        *self != Self::Svhn
    }

    /// The paper's AUROC as a fraction, for RCSSR if `is_reciprocal` and otherwise for CSSR.
    ///
    /// It was measured on the [`SplitFamily::Cssr`](super::SplitFamily::Cssr) splits. For
    /// [`Protocol::ImageNet`], 10 known classes denote ImageNet-30, and 100 denote ImageNet.
    pub fn published_auroc(&self, is_reciprocal: bool) -> Option<f64> {
        let (cssr, rcssr) = match self {
            Self::Cifar10 => (0.913, 0.915),
            Self::Svhn => (0.979, 0.978),
            Self::CifarPlus { unknown_class_count: 10 } => (0.963, 0.960),
            Self::CifarPlus { unknown_class_count: 50 } => (0.962, 0.963),
            Self::TinyImageNet => (0.823, 0.819),
            Self::Ood { outliers: Outliers::Cifar100 } => (0.921, 0.923),
            Self::Ood { outliers: Outliers::Svhn } => (0.991, 0.991),
            Self::ImageNet { known_class_count: 10, unknown_directory: None, .. } => (0.953, 0.950),
            Self::ImageNet { known_class_count: 100, unknown_directory: None, .. } => {
                (0.937, 0.931)
            }
            _ => return None,
        };
        Some(if is_reciprocal { rcssr } else { cssr })
    }

    /// The number of known and unknown test images behind [`published_auroc`](Self::published_auroc).
    pub(crate) fn published_test_image_count(&self) -> Option<usize> {
        match self {
            Self::Cifar10 | Self::TinyImageNet => Some(10_000),
            Self::Svhn => Some(26_032),
            Self::CifarPlus { unknown_class_count } => Some(4_000 + 100 * unknown_class_count),
            Self::Ood { outliers: Outliers::Cifar100 } => Some(10_000 + 9_600),
            Self::Ood { outliers: Outliers::Svhn } => Some(10_000 + 26_032),
            Self::ImageNet { known_class_count: 10, .. } => Some(3_000),
            Self::ImageNet { known_class_count: 100, .. } => Some(50_000),
            _ => None,
        }
    }
}

fn get_directory_name(path: &Path) -> String {
    path.file_name().unwrap_or(path.as_os_str()).display().to_string()
}
