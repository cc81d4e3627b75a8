//! The names of the backbone architectures.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::Error;

/// The layers of a backbone, parsed from a name:
///
/// | Name | Network |
/// |---|---|
/// | `small` | Six convolutions of 32 to 256 channels |
/// | `speedrun-A-B-C` | Whitening, then three stages of three convolutions, with A, B and C channels |
/// | `wrn-D-W` | A wide ResNet of depth D = 6n + 4 and widening factor W, with leaky ReLUs |
/// | `resnet18`, `resnet34`, `resnet50` | ResNets |
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Architecture {
    name: String,
    pub(super) family: Family,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Family {
    Small,
    Speedrun { stage_channels: [usize; 3] },
    WideResNet { blocks_per_stage: usize, widening_factor: usize },
    ResNet { block_counts: [usize; 4], has_bottleneck: bool },
}

impl Architecture {
    /// The minimum image size for which every architecture outputs at least one pixel.
    pub const MIN_IMAGE_SIZE: usize = 8;

    pub(super) fn channels(&self) -> usize {
        match self.family {
            Family::Small => 256,
            Family::Speedrun { stage_channels } => stage_channels[2],
            Family::WideResNet { widening_factor, .. } => 64 * widening_factor,
            Family::ResNet { has_bottleneck, .. } => 512 * if has_bottleneck { 4 } else { 1 },
        }
    }
}

impl FromStr for Architecture {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let mut segments = name.split('-');
        let prefix = segments.next().unwrap_or_default();
        let parameters: Vec<usize> = segments.map(|segment| segment.parse().unwrap_or(0)).collect();
        let family = match (prefix, &parameters[..]) {
            ("small", []) => Family::Small,
            ("speedrun", &[first @ 1..=2048, second @ 1..=2048, third @ 1..=2048]) => {
                Family::Speedrun { stage_channels: [first, second, third] }
            }
            ("wrn", &[depth @ 10..=100, widening_factor @ 1..=20]) if depth % 6 == 4 => {
                Family::WideResNet { blocks_per_stage: depth / 6, widening_factor }
            }
            ("resnet18", []) => Family::ResNet { block_counts: [2; 4], has_bottleneck: false },
            ("resnet34", []) => {
                Family::ResNet { block_counts: [3, 4, 6, 3], has_bottleneck: false }
            }
            ("resnet50", []) => Family::ResNet { block_counts: [3, 4, 6, 3], has_bottleneck: true },
            _ => {
                let remedy = "choose small, resnet18, resnet34, resnet50, speedrun-A-B-C with \
                              widths up to 2048, or wrn-D-W with a depth of 10, 16, … 100 and a \
                              width up to 20";
                return Err(Error::invalid_setting("architecture", name, remedy));
            }
        };
        Ok(Self { name: name.to_owned(), family })
    }
}

impl TryFrom<String> for Architecture {
    type Error = Error;

    fn try_from(name: String) -> Result<Self, Error> {
        name.parse()
    }
}

impl From<Architecture> for String {
    fn from(architecture: Architecture) -> Self {
        architecture.name
    }
}

impl fmt::Display for Architecture {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&self.name)
    }
}
