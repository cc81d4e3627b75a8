use cssr_core::Error;
use cssr_metrics::{Evaluation, MAX_CLASSES, Sample};
use cssr_scores::ClassProbability;
use smallvec::SmallVec;

/// A [`Recognizer`](crate::Recognizer)'s result for one sample.
#[derive(Debug, Clone, PartialEq)]
pub struct Prediction {
    /// The predicted class, or `None` for "unknown".
    pub class: Option<usize>,
    /// The most probable known class, even if the sample is rejected.
    pub nearest: usize,
    /// The fused score. For features far outside the observed range, it is below every held-out score.
    pub score: f64,
    /// An estimate of the fraction of known samples that score no higher.
    pub p_value: f64,
    /// False for a sample that is rejected and is far from the scale observed in fitting, is blank,
    /// or has a [guard](crate::Score::Guard) penalty.
    pub is_in_range: bool,
    pub(crate) parts: SmallVec<f64, 5>,
}

/// Why a sample is "unknown".
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rejection {
    /// Its score is below the threshold.
    LowScore,
    /// Its features are [out of range](Prediction::is_in_range): blank, noise, or wrongly scaled.
    OutOfRange,
}

/// A prediction with its most probable classes.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct RankedPrediction {
    /// As [`Recognizer::predict`](crate::Recognizer::predict) returns it.
    pub prediction: Prediction,
    /// Most probable first. The probabilities assume that the sample is of a known class.
    pub top_classes: Vec<ClassProbability>,
}

impl Prediction {
    /// Why the sample was rejected; `None` if it was accepted.
    pub fn rejection(&self) -> Option<Rejection> {
        self.class.is_none().then_some(if self.is_in_range {
            Rejection::LowScore
        } else {
            Rejection::OutOfRange
        })
    }

    /// The raw scores that were fused, in the order of [`ScoringConfig::scores`](crate::ScoringConfig::scores).
    pub fn parts(&self) -> &[f64] {
        &self.parts
    }

    /// The input of [`Evaluation::from_samples`] for a sample of class `label`; `None` for an unknown.
    pub fn to_sample(&self, label: Option<usize>) -> Sample {
        Sample { label, predicted: self.nearest, score: self.score }
    }
}

/// [`Evaluation::from_samples`], with this crate's error type.
pub(crate) fn create_evaluation(
    samples: impl IntoIterator<Item = Sample>,
) -> Result<Evaluation, Error> {
    use cssr_metrics::Error as MetricsError;
    Evaluation::from_samples(samples).map_err(|error| match error {
        MetricsError::NoKnownSamples { sample_count } => Error::NoKnownSamples { sample_count },

        MetricsError::NonFiniteScore { index, score } => Error::NonFiniteScore { index, score },
        MetricsError::ClassTooLarge { class, .. } => {
            Error::TooManyClasses { class_count: class + 1, limit: MAX_CLASSES }
        }
        error => unreachable!("`from_samples` cannot fail with: {error}"),
    })
}
