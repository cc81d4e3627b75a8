//! The hyperparameters of training.

use std::ops::Range;

use cssr::{
    CssrHeadConfig, HeadConfig, HybridConfig, LinearHeadConfig, PointHeadConfig, Pooling, Score,
    ScoringConfig, Variant,
};
use cssr_vision::Architecture;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::augment::Augmentation;
use crate::error::Error;
use crate::protocol::Protocol;
use crate::rotation::ROTATION_COUNT;

const COUNT_RANGE: Range<f64> = 1.0..1e6;
const COEFFICIENT_RANGE: Range<f64> = 0.0..1e3;
const FRACTION_RANGE: Range<f64> = 0.0..1.0;

/// The named recipes. For the ImageNet protocol, each uses ResNet-18.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Preset {
    /// The paper's recipe: WRN-40-4 or ResNet-18, for 200 epochs or more
    Paper,
    /// For a GPU: a wide, shallow network, trained with Muon
    Fast,
    /// For a CPU: the network of small for 64 epochs, with rotations as auxiliary classes
    Medium,
    /// For a CPU: six convolutions, for 8 epochs
    Small,
}

/// The CSSR heads and the paper's baselines.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum HeadKind {
    /// Each class's autoencoder reconstructs the samples of that class
    Cssr,
    /// Each class's autoencoder reconstructs the samples of all other classes
    Rcssr,
    /// A linear layer, scored by its max logit
    Linear,
    /// One prototype point per class, near its samples
    Prototype,
    /// One reciprocal point per class, far from its samples
    Reciprocal,
}

/// The learning rate schedule, as a factor on the peak learning rate.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Schedule {
    /// Linear warm-up over this fraction of the steps, then linear decay to zero.
    Triangle(f64),
    /// Step decay: a division by 10 at each of these fractions of the steps.
    Steps(Vec<f64>),
}

impl Schedule {
    /// Computes the factor at `progress`, the fraction of the steps that are done.
    pub(crate) fn compute_factor(&self, progress: f64) -> f64 {
        match self {
            Self::Triangle(warmup) => {
                (progress / warmup).min((1.0 - progress) / (1.0 - warmup)).max(0.0)
            }
            Self::Steps(milestones) => {
                milestones.iter().filter(|&&milestone| progress >= milestone).map(|_| 0.1).product()
            }
        }
    }
}

/// The hyperparameters of the Muon optimizer, which updates the convolution kernels.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Muon {
    /// The peak learning rate, on the scale of AdamW's. Its setting name is `muon.rate`.
    #[serde(rename = "rate")]
    pub learning_rate: f64,
    /// The weight decay, decoupled from the gradient.
    pub weight_decay: f64,
}

/// The hyperparameters of a training run.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Recipe {
    /// The architecture of the backbone.
    pub architecture: Architecture,
    /// The kind of head.
    pub head: HeadKind,
    /// Whether the autoencoders have the default [hybrid](cssr::HybridConfig) form, or the paper's.
    pub hybrid: bool,
    /// The logit scale γ. The linear head ignores it.
    pub gamma: f64,
    /// The spatial pooling. The linear head ignores it.
    pub pooling: Pooling,
    /// The latent dimension of the autoencoders.
    pub latent: usize,
    /// The fusion weights of s1, s2 and s3; `None` for the library's default scores. The linear head
    /// ignores them.
    pub score_weights: Option<[f64; 3]>,
    /// The number of passes over the training images.
    pub epochs: usize,
    /// The number of images per step, over all devices. Its setting name is `batch`.
    #[serde(rename = "batch")]
    pub batch_size: usize,
    /// The peak learning rate of SGD. Its setting name is `rate`.
    #[serde(rename = "rate")]
    pub learning_rate: f64,
    /// The Nesterov momentum of SGD and Muon.
    pub momentum: f64,
    /// The weight decay of SGD.
    pub weight_decay: f64,
    /// If `None`, SGD updates the convolution kernels too.
    pub muon: Option<Muon>,
    /// The learning rate schedule of SGD and Muon.
    pub schedule: Schedule,
    /// The augmentation for training and for score normalisation.
    pub augmentation: Augmentation,
    /// The probability that a training image is rotated by a multiple of 90°, into an auxiliary class.
    /// Its setting name is `rotation`.
    #[serde(rename = "rotation")]
    pub rotation_probability: f64,
}

impl Preset {
    /// Creates the preset's recipe for `protocol` and `head`.
    pub fn create_recipe(self, protocol: &Protocol, head: HeadKind) -> Recipe {
        let flip = protocol.allows_flip();
        let paper = Recipe {
            architecture: parse_architecture("wrn-40-4"),
            head,
            hybrid: false,
            rotation_probability: 0.0,
            gamma: 0.1,
            pooling: Pooling::SoftmaxThenMean,
            latent: 64,
            score_weights: Some([1.0; 3]),
            epochs: 200,
            batch_size: 128,
            learning_rate: 0.4,
            momentum: 0.0,
            weight_decay: 5e-4,
            muon: None,
            schedule: Schedule::Steps(vec![120.0 / 200.0, 190.0 / 200.0]),
            augmentation: Augmentation::Paper { flip },
        };
        // A rotated digit can be another digit.
        let rotation_probability = if flip { 0.5 } else { 0.0 };
        let small = Recipe {
            architecture: parse_architecture("small"),
            hybrid: true,
            // The points have no hybrid form, whose logits are normalised.
            gamma: if matches!(head, HeadKind::Prototype | HeadKind::Reciprocal) {
                0.01
            } else {
                0.1
            },
            pooling: Pooling::MeanThenSoftmax,
            score_weights: None,
            epochs: 8,
            learning_rate: if matches!(head, HeadKind::Cssr | HeadKind::Rcssr) { 0.1 } else { 0.3 },
            momentum: 0.9,
            muon: Some(Muon { learning_rate: 0.01, weight_decay: 0.3 }),
            schedule: Schedule::Triangle(0.2),
            augmentation: Augmentation::Light { shift: 3, flip, cutout: None },
            ..paper.clone()
        };
        let mut recipe = match (self, protocol) {
            (Self::Paper, Protocol::TinyImageNet) => Recipe {
                architecture: parse_architecture("resnet18"),
                epochs: 235,
                schedule: Schedule::Steps(vec![150.0 / 235.0, 225.0 / 235.0]),
                ..paper
            },
            (Self::Paper, Protocol::ImageNet { .. }) => {
                Recipe { schedule: Schedule::Steps(vec![0.5, 0.75]), ..paper }
            }
            (Self::Paper, _) => paper,
            (Self::Fast, _) => Recipe {
                architecture: parse_architecture("speedrun-128-256-512"),
                latent: 32,
                epochs: 40,
                batch_size: 512,
                learning_rate: 0.1,
                muon: Some(Muon { learning_rate: 0.02, weight_decay: 0.3 }),
                schedule: Schedule::Triangle(0.1),
                augmentation: Augmentation::Strong { flip, cutout: 12 },
                rotation_probability,
                ..small
            },
            (Self::Medium, _) => Recipe {
                epochs: 64,
                latent: 32,
                rotation_probability,
                augmentation: Augmentation::Strong { flip, cutout: 8 },
                ..small
            },
            (Self::Small, _) => small,
        };
        if let Protocol::ImageNet { known_class_count, unknown_directory, .. } = protocol {
            recipe.architecture = parse_architecture("resnet18");
            recipe.batch_size = 128;
            recipe.rotation_probability = 0.0;
            if *known_class_count >= 100 || unknown_directory.is_some() {
                recipe.latent = 32;
                recipe.score_weights = recipe.score_weights.and(Some([1.0, 0.0, 0.0]));
            }
        }
        recipe
    }
}

fn parse_architecture(name: &str) -> Architecture {
    name.parse().expect("the presets name valid architectures")
}

impl Recipe {
    /// Returns a copy with `assignment` applied. It has the form `name=value`, where the name may
    /// be a path such as `muon.rate`, and the value is JSON or an unquoted string.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidSetting`] if no setting has that name, or the value has the wrong type.
    pub fn with_override(&self, assignment: &str) -> Result<Self, Error> {
        let (name, value) = assignment.split_once('=').unwrap_or((assignment, ""));
        let mut settings = json!(self);
        let Some(setting) = settings.pointer_mut(&format!("/{}", name.replace('.', "/"))) else {
            let remedy = format!("name one of the settings in {}", json!(self));
            return Err(Error::invalid_setting("--set", assignment, remedy));
        };
        *setting = serde_json::from_str(value).unwrap_or_else(|_| Value::from(value));
        serde_json::from_value(settings).map_err(|cause| {
            Error::invalid_setting(name, format!("\"{value}\""), cause.to_string())
        })
    }

    /// Checks the ranges of the optimisation settings. The head and the scorer check their own.
    pub(crate) fn validate(&self) -> Result<(), Error> {
        check_range("epochs", self.epochs as f64, COUNT_RANGE)?;
        check_range("batch", self.batch_size as f64, COUNT_RANGE)?;
        check_range("rate", self.learning_rate, COEFFICIENT_RANGE)?;
        check_range("rotation", self.rotation_probability, FRACTION_RANGE)?;
        check_range("momentum", self.momentum, FRACTION_RANGE)?;
        check_range("weight_decay", self.weight_decay, COEFFICIENT_RANGE)?;
        if let Some(muon) = self.muon {
            check_range("muon.rate", muon.learning_rate, COEFFICIENT_RANGE)?;
            check_range("muon.weight_decay", muon.weight_decay, COEFFICIENT_RANGE)?;
        }
        let fractions = match &self.schedule {
            Schedule::Triangle(warmup) => std::slice::from_ref(warmup),
            Schedule::Steps(milestones) => milestones,
        };
        fractions.iter().try_for_each(|&fraction| check_range("schedule", fraction, FRACTION_RANGE))
    }

    /// The number of rotations that each class has, counting the upright one.
    pub fn count_rotations(&self) -> usize {
        if self.rotation_probability > 0.0 { ROTATION_COUNT } else { 1 }
    }

    /// The config of the head, for a backbone with `channels` output channels. It has
    /// [`count_rotations`](Self::count_rotations) times `class_count` classes.
    pub fn head_config(&self, channels: usize, class_count: usize, seed: u64) -> HeadConfig {
        let seed = Some(seed);
        let class_count = class_count * self.count_rotations();
        let cssr_config = CssrHeadConfig {
            gamma: self.gamma,
            pooling: self.pooling,
            seed,
            latent: self.latent,
            hybrid: self.hybrid.then(HybridConfig::new),
            ..CssrHeadConfig::new(channels, class_count)
        };
        let point_config = PointHeadConfig {
            gamma: self.gamma,
            pooling: self.pooling,
            seed,
            ..PointHeadConfig::new(channels, class_count)
        };
        match self.head {
            HeadKind::Cssr => HeadConfig::Cssr(cssr_config),
            HeadKind::Rcssr => HeadConfig::Cssr(cssr_config.with_variant(Variant::Rcssr)),
            HeadKind::Linear => {
                HeadConfig::Linear(LinearHeadConfig::new(channels, class_count).with_seed(seed))
            }
            HeadKind::Prototype => HeadConfig::Points(point_config),
            HeadKind::Reciprocal => HeadConfig::Points(point_config.with_variant(Variant::Rcssr)),
        }
    }

    /// The scores to fuse for `head`, with their weights.
    pub fn scoring_config(&self, head: &HeadConfig) -> ScoringConfig {
        let auxiliary_count = head.class_count() - head.class_count() / self.count_rotations();
        self.select_scores(head).with_auxiliary_classes(auxiliary_count)
    }

    fn select_scores(&self, head: &HeadConfig) -> ScoringConfig {
        let Some([reconstruction_weight, first_order_weight, gram_weight]) =
            self.score_weights.filter(|_| self.head != HeadKind::Linear)
        else {
            return ScoringConfig::for_head(head);
        };
        ScoringConfig::paper()
            .with_weight(Score::Reconstruction, reconstruction_weight)
            .with_weight(Score::FirstOrder, first_order_weight)
            .with_weight(Score::Gram, gram_weight)
    }
}

fn check_range(setting: &str, value: f64, range: Range<f64>) -> Result<(), Error> {
    if range.contains(&value) {
        return Ok(());
    }
    let remedy = format!("set it to at least {} and below {}", range.start, range.end);
    Err(Error::invalid_setting(setting, value, remedy))
}
