//! Decides whether the paper's AUROC is comparable with a benchmark's.

use crate::protocol::{Protocol, SplitFamily};
use crate::recipe::HeadKind;

/// What a benchmark evaluated, and on which images.
#[derive(Debug, Clone, Copy)]
pub struct Experiment<'a> {
    pub protocol: &'a Protocol,
    pub head: HeadKind,
    pub family: SplitFamily,
    /// The number of known and unknown test images of each split that ran.
    pub test_image_counts: &'a [usize],
    pub is_validation: bool,
    pub is_fine_tuned: bool,
}

impl Experiment<'_> {
    /// Returns the paper's AUROC only if it is that of the same head on the same test images: the
    /// mean over all of the authors' splits of the complete test set. The recipe may differ.
    pub fn find_published_auroc(&self) -> Option<f64> {
        let protocol = self.protocol;
        let expected_counts =
            vec![protocol.published_test_image_count()?; protocol.split_count(SplitFamily::Cssr)];
        let is_comparable = matches!(self.head, HeadKind::Cssr | HeadKind::Rcssr)
            && (self.family == SplitFamily::Cssr || protocol.has_fixed_classes())
            && self.test_image_counts == expected_counts
            && !self.is_validation
            && !self.is_fine_tuned;
        protocol.published_auroc(self.head == HeadKind::Rcssr).filter(|_| is_comparable)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::Outliers;

    const CIFAR10: Experiment<'static> = Experiment {
        protocol: &Protocol::Cifar10,
        head: HeadKind::Cssr,
        family: SplitFamily::Cssr,
        test_image_counts: &[10_000; 5],
        is_validation: false,
        is_fine_tuned: false,
    };

    #[test]
    fn same_head_and_test_images_have_the_published_auroc() {
        assert_eq!(CIFAR10.find_published_auroc(), Some(0.913));
        let rcssr = Experiment { head: HeadKind::Rcssr, ..CIFAR10 };
        assert_eq!(rcssr.find_published_auroc(), Some(0.915));
        let fixed_classes = Experiment {
            protocol: &Protocol::Ood { outliers: Outliers::Svhn },
            family: SplitFamily::Arpl,
            test_image_counts: &[36_032],
            ..CIFAR10
        };
        assert_eq!(fixed_classes.find_published_auroc(), Some(0.991));
    }

    #[test]
    fn other_experiments_have_no_published_auroc() {
        let imagenet =
            Protocol::ImageNet { known_class_count: 10, image_size: 224, unknown_directory: None };
        for experiment in [
            Experiment { family: SplitFamily::Arpl, ..CIFAR10 },
            Experiment { is_validation: true, ..CIFAR10 },
            Experiment { is_fine_tuned: true, ..CIFAR10 },
            Experiment { head: HeadKind::Linear, ..CIFAR10 },
            Experiment { test_image_counts: &[10_000], ..CIFAR10 },
            Experiment { test_image_counts: &[600; 5], ..CIFAR10 },
            Experiment { protocol: &imagenet, test_image_counts: &[50_000], ..CIFAR10 },
        ] {
            assert_eq!(experiment.find_published_auroc(), None, "{experiment:?}");
        }
    }
}
