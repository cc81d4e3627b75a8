use std::fmt;

use cssr_core::{Error, HeadConfig};
use serde::{Deserialize, Serialize};

use crate::fusion::check_weights;

/// The maximum dimension for the scores that use a covariance, whose size is quadratic in it.
pub const MAX_EMBEDDING_CHANNELS: usize = 8192;

/// The maximum class count for a trained head's kernel ridge score and local distance, whose fit
/// is cubic in it.
const MAX_NEIGHBOR_CLASS_COUNT: usize = 1024;

/// A measure of how closely a sample matches its predicted class.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Score {
    /// s1: the mean of `−error / ‖z‖₁²` for CSSR, or of the error for RCSSR.
    Reconstruction,
    /// s2: the magnitudes of the features, weighted by how much each channel favours the class.
    FirstOrder,
    /// s3: the sample's Gram matrix, weighted by the class's mean Gram matrix.
    Gram,
    /// A baseline: the probability of the predicted class.
    MaxSoftmax,
    /// A baseline: the largest logit, after the mean over the pixels.
    MaxLogit,
    /// A baseline: the logarithm of the sum of the exponentials of those logits.
    Energy,
    /// A baseline: minus the distance to the [k](ScoringConfig::neighbors)-th nearest training
    /// sample. Like those below, it takes each sample's L2-normalised mean pixel.
    NearestNeighbor,
    /// A baseline: minus the squared Mahalanobis distance to the nearest class.
    Mahalanobis,
    /// A baseline: the squared Mahalanobis distance to the global mean, minus that to the nearest class.
    RelativeMahalanobis,
    /// The L2 norm of the outputs of a kernel ridge regression on the classes.
    KernelRidge,
    /// For frozen embeddings of text: the largest of those outputs.
    MaxOutput,
    /// Minus the distance to the nearest training samples, relative to how far those are from their
    /// own neighbours.
    LocalDistance,
    /// In frozen models of format version 2: minus the minimum reconstruction error, relative to
    /// the sample's norm.
    RelativeReconstruction,
    /// For frozen embeddings: a constant of the predicted class, which gives each class the accept rate.
    ClassOffset,
    /// The largest logit minus the mean logit, after the mean over the pixels.
    LogitMargin,
    /// Minus the logarithm of the squared distance from the mean pixel to the training mean, after the
    /// whitening of the kernel ridge score.
    Radius,
    /// Zero, or for features unlike nearly all training samples, such as those of noise or a flat
    /// colour, minus the number of standard deviations by which they are out of range, or too
    /// near a [negative](crate::ScorerFitter::add_negatives).
    Guard,
}

impl Score {
    /// The scores that need no particular head.
    pub const BASELINES: [Self; 6] = [
        Self::MaxSoftmax,
        Self::MaxLogit,
        Self::Energy,
        Self::NearestNeighbor,
        Self::Mahalanobis,
        Self::RelativeMahalanobis,
    ];
    const FROZEN_ONLY: [Self; 3] =
        [Self::MaxOutput, Self::RelativeReconstruction, Self::ClassOffset];

    /// Whether it is fused as it is. The others are standardised first, which would mislead for
    /// these: the normalisation samples are their training samples.
    pub(crate) fn is_dimensionless(self) -> bool {
        matches!(self, Self::KernelRidge | Self::LocalDistance | Self::Guard)
    }
}

impl fmt::Display for Score {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Reconstruction => "reconstruction",
            Self::FirstOrder => "first-order",
            Self::Gram => "Gram",
            Self::MaxSoftmax => "max softmax",
            Self::MaxLogit => "max logit",
            Self::Energy => "energy",
            Self::NearestNeighbor => "k-NN",
            Self::Mahalanobis => "Mahalanobis",
            Self::RelativeMahalanobis => "relative Mahalanobis",
            Self::KernelRidge => "kernel ridge",
            Self::MaxOutput => "max output",
            Self::LocalDistance => "local distance",
            Self::RelativeReconstruction => "relative reconstruction",
            Self::ClassOffset => "class offset",
            Self::LogitMargin => "logit margin",
            Self::Radius => "radius",
            Self::Guard => "guard",
        })
    }
}

/// Which scores are fused, and their settings.
///
/// # Example: omit the scores whose statistics grow with the classes
///
/// ```
/// use cssr_scores::{Score, ScoringConfig};
///
/// let config = ScoringConfig::paper().with_weight(Score::FirstOrder, 0.0).with_weight(Score::Gram, 0.0);
/// assert_eq!(config, ScoringConfig::only(Score::Reconstruction));
/// ```
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ScoringConfig {
    /// In the order of [`Score`], without zeros.
    weights: Vec<(Score, f64)>,
    /// p, the power of the Gram score; 8 by default.
    pub power: f64,
    /// The maximum size of the Gram templates in bytes; 4 GiB by default.
    pub template_limit: u64,
    /// k, for the k-NN score; 10 by default.
    #[serde(default = "default_neighbors")]
    pub neighbors: usize,
    /// The maximum number of samples that the k-NN score stores, sampled uniformly; 10,000 by default.
    #[serde(default = "default_bank_limit")]
    pub bank_limit: usize,
    /// The number of the head's last classes that exist for training only, such as rotated images
    /// or a background; 0 by default. They are never predicted, and only the logit margin reads them.
    #[serde(default)]
    pub auxiliary_classes: usize,
}

fn default_neighbors() -> usize {
    10
}

fn default_bank_limit() -> usize {
    10_000
}

impl ScoringConfig {
    /// The paper's fusion: s1, s2 and s3 with equal weights. It needs a backbone that was trained
    /// together with the head.
    pub fn paper() -> Self {
        Self::with_equal_weights(&[Score::Reconstruction, Score::FirstOrder, Score::Gram])
    }

    /// One score alone.
    pub fn only(score: Score) -> Self {
        Self {
            weights: vec![(score, 1.0)],
            power: 8.0,
            template_limit: 4 << 30,
            neighbors: default_neighbors(),
            bank_limit: default_bank_limit(),
            auxiliary_classes: 0,
        }
    }

    pub(crate) fn with_equal_weights(scores: &[Score]) -> Self {
        scores.iter().fold(Self::only(scores[0]), |config, &score| config.with_weight(score, 1.0))
    }

    /// The kernel ridge score, the local distance, the logit margin, the radius and the guard.
    /// They suit any head, and a backbone that was trained with it or not.
    pub fn recommended() -> Self {
        Self::only(Score::KernelRidge)
            .with_weight(Score::LocalDistance, 1.25)
            .with_weight(Score::LogitMargin, 0.25)
            .with_weight(Score::Radius, 0.15)
            .with_weight(Score::Guard, 5.0)
    }

    /// The [recommended](Self::recommended) scores that suit the head's size, or for a linear
    /// head, which is a baseline, the max logit.
    pub fn for_head(head: &HeadConfig) -> Self {
        if head.variant().is_none() {
            Self::only(Score::MaxLogit)
        } else if head.channels() > MAX_EMBEDDING_CHANNELS {
            Self::only(Score::LogitMargin)
        } else if head.class_count() > MAX_NEIGHBOR_CLASS_COUNT || head.channels() == 1 {
            Self::recommended()
                .with_weight(Score::KernelRidge, 0.0)
                .with_weight(Score::LocalDistance, 0.0)
                .with_weight(Score::Radius, 0.0)
        } else {
            Self::recommended()
        }
    }

    /// Sets a score's weight. A score with weight 0 is neither fitted nor stored.
    #[must_use]
    pub fn with_weight(mut self, score: Score, weight: f64) -> Self {
        self.weights.retain(|&(other, _)| other != score);
        if weight != 0.0 {
            self.weights.push((score, weight));
            self.weights.sort_by_key(|&(score, _)| score);
        }
        self
    }

    /// Sets [`power`](Self::power).
    #[must_use]
    pub fn with_power(self, power: f64) -> Self {
        Self { power, ..self }
    }

    /// Sets [`template_limit`](Self::template_limit).
    #[must_use]
    pub fn with_template_limit(self, template_limit: u64) -> Self {
        Self { template_limit, ..self }
    }

    /// Sets [`neighbors`](Self::neighbors).
    #[must_use]
    pub fn with_neighbors(self, neighbors: usize) -> Self {
        Self { neighbors, ..self }
    }

    /// Sets [`bank_limit`](Self::bank_limit).
    #[must_use]
    pub fn with_bank_limit(self, bank_limit: usize) -> Self {
        Self { bank_limit, ..self }
    }

    /// Sets [`auxiliary_classes`](Self::auxiliary_classes).
    #[must_use]
    pub fn with_auxiliary_classes(self, auxiliary_classes: usize) -> Self {
        Self { auxiliary_classes, ..self }
    }

    /// The number of classes of `head` that can be predicted.
    pub(crate) fn count_known_classes(&self, head: &HeadConfig) -> usize {
        head.class_count().saturating_sub(self.auxiliary_classes)
    }

    /// The scores in use, in the order of their columns.
    pub fn scores(&self) -> Vec<Score> {
        self.weights.iter().map(|&(score, _)| score).collect()
    }

    /// The weights of [`scores`](Self::scores).
    pub fn weights(&self) -> Vec<f64> {
        self.weights.iter().map(|&(_, weight)| weight).collect()
    }

    /// Whether `score` has a weight.
    pub fn uses(&self, score: Score) -> bool {
        self.weights.iter().any(|&(other, _)| other == score)
    }

    /// The first score in use that exists only for frozen embeddings.
    pub(crate) fn find_frozen_score(&self) -> Option<Score> {
        Score::FROZEN_ONLY.into_iter().find(|&score| self.uses(score))
    }

    pub(crate) fn uses_only(&self, scores: &[Score]) -> bool {
        self.weights.iter().all(|(score, _)| scores.contains(score))
    }

    pub(crate) fn needs_neighbor_model(&self) -> bool {
        [Score::KernelRidge, Score::LocalDistance, Score::Radius]
            .into_iter()
            .any(|score| self.uses(score))
    }

    pub(crate) fn needs_pooled_models(&self) -> bool {
        self.needs_neighbor_model() || self.uses(Score::Guard)
    }

    pub(crate) fn needs_gaussians(&self) -> bool {
        self.uses(Score::Mahalanobis) || self.uses(Score::RelativeMahalanobis)
    }

    /// Like [`validate`](Self::validate), and checks that `head` defines every score.
    pub(crate) fn validate_for_head(&self, head: &HeadConfig) -> Result<(), Error> {
        if self.uses(Score::Reconstruction) && head.variant().is_none() {
            return Err(Error::UnsupportedScore { score: Score::Reconstruction.to_string() });
        }
        let class_count = self.count_known_classes(head);
        if class_count == 0 && self.auxiliary_classes > 0 {
            return Err(Error::NoKnownClasses {
                auxiliary_count: self.auxiliary_classes,
                class_count: head.class_count(),
            });
        }
        if self.find_frozen_score().is_none()
            && self.needs_neighbor_model()
            && class_count > MAX_NEIGHBOR_CLASS_COUNT
        {
            return Err(Error::TooManyClasses { class_count, limit: MAX_NEIGHBOR_CLASS_COUNT });
        }
        self.validate(class_count, head.channels())
    }

    pub(crate) fn validate(&self, class_count: usize, channels: usize) -> Result<(), Error> {
        check_weights(&self.weights())?;
        // Only a deserialised config can be out of order.
        if let Some([_, (score, _)]) = self.weights.array_windows().find(|[a, b]| a.0 >= b.0) {
            return Err(Error::InvalidScoreOrder { score: score.to_string() });
        }
        let sizes = [
            ("classes", class_count),
            ("channels", channels),
            ("neighbors", self.neighbors),
            ("bank_limit", self.bank_limit),
        ];
        if let Some((setting, _)) = sizes.into_iter().find(|&(_, size)| size == 0) {
            return Err(Error::ZeroSize { setting });
        }
        if !(self.power > 0.0 && (self.power as f32).is_normal()) {
            return Err(Error::NotPositive { setting: "power", value: self.power });
        }
        let needs_covariance = self.needs_gaussians() || self.needs_pooled_models();
        if needs_covariance && channels > MAX_EMBEDDING_CHANNELS {
            let limit = MAX_EMBEDDING_CHANNELS;
            return Err(Error::UnsupportedDimension { dimension: channels, limit });
        }
        let byte_count = [class_count, channels, channels, size_of::<f32>()]
            .into_iter()
            .fold(1_u128, |product, size| product.saturating_mul(size as u128));
        let limit = self.template_limit;
        if self.uses(Score::Gram) && byte_count > limit.into() {
            return Err(Error::TemplatesTooLarge { class_count, channels, byte_count, limit });
        }
        Ok(())
    }
}
