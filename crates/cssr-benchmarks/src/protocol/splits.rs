//! The published class splits. `splits.json` credits their sources.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use super::definition::Protocol;

/// The source of the splits into known and unknown classes. Results differ between the two.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum SplitFamily {
    /// The splits of the CSSR authors; for CIFAR+, sampled by their rule
    #[default]
    Cssr,
    /// The splits of ARPL and of Vaze et al.
    Arpl,
}

/// The class indices of one protocol, indexed by split.
#[derive(Deserialize)]
pub(super) struct ProtocolSplits {
    pub known: Vec<Vec<usize>>,
    /// Empty if the unknown classes are the complement of `known`.
    #[serde(default)]
    pub unknown_cifar100: Vec<Vec<usize>>,
}

#[derive(Deserialize)]
struct FamilySplits {
    cifar10: ProtocolSplits,
    svhn: ProtocolSplits,
    tinyimagenet: ProtocolSplits,
    #[serde(rename = "cifar+10")]
    cifar_plus_10: ProtocolSplits,
    #[serde(rename = "cifar+50")]
    cifar_plus_50: ProtocolSplits,
}

#[derive(Deserialize)]
struct PublishedSplits {
    cssr: FamilySplits,
    arpl: FamilySplits,
}

static PUBLISHED_SPLITS: LazyLock<PublishedSplits> = LazyLock::new(|| {
    serde_json::from_str(include_str!("splits.json")).expect("the embedded splits.json is valid")
});

impl Protocol {
    /// The number of splits in `family`: five, or one if the classes are fixed.
    pub fn split_count(&self, family: SplitFamily) -> usize {
        self.get_splits(family).map_or(1, |splits| splits.known.len())
    }

    /// Whether the known and the unknown classes do not depend on the family or the split.
    pub(crate) fn has_fixed_classes(&self) -> bool {
        self.get_splits(SplitFamily::Cssr).is_none()
    }

    /// Returns `None` for a protocol that has no published splits.
    pub(super) fn get_splits(&self, family: SplitFamily) -> Option<&'static ProtocolSplits> {
        let splits = match family {
            SplitFamily::Cssr => &PUBLISHED_SPLITS.cssr,
            SplitFamily::Arpl => &PUBLISHED_SPLITS.arpl,
        };
        match self {
            Self::Cifar10 => Some(&splits.cifar10),
            Self::Svhn => Some(&splits.svhn),
            Self::TinyImageNet => Some(&splits.tinyimagenet),
            Self::CifarPlus { unknown_class_count: 10 } => Some(&splits.cifar_plus_10),
            Self::CifarPlus { unknown_class_count: 50 } => Some(&splits.cifar_plus_50),
            _ => None,
        }
    }
}
