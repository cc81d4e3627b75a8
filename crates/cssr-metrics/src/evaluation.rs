use crate::confusion::{ConfusionMatrix, OperatingPoint};
use crate::error::Error;
use crate::metrics::Metrics;
use crate::ranking::{AcceptedCounts, Ranking};
use crate::sample::{MAX_CLASSES, Sample};

/// A point of a curve.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct CurvePoint {
    /// The false-positive rate, or the recall.
    pub x: f64,
    /// The true-positive rate, the correct-classification rate, or the precision.
    pub y: f64,
    /// The threshold at which the curve reaches this point.
    pub threshold: f64,
}

/// The positive class of a precision-recall curve.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Positive {
    /// Known samples, retrieved by scores at or above the threshold.
    Known,
    /// Unknown samples, retrieved by scores at or below the threshold.
    Unknown,
}

/// A [`Sample`] in half the memory.
#[derive(Debug, Clone, Copy)]
struct PackedSample {
    label: u32,
    predicted: u32,
    score: f64,
}

impl PackedSample {
    const UNKNOWN_LABEL: u32 = u32::MAX;

    /// Requires class indices below [`MAX_CLASSES`].
    #[inline]
    fn new(sample: Sample) -> Self {
        let label = sample.label.map_or(Self::UNKNOWN_LABEL, |label| label as u32);
        Self { label, predicted: sample.predicted as u32, score: sample.score }
    }

    #[inline]
    fn to_sample(self) -> Sample {
        let label = (self.label != Self::UNKNOWN_LABEL).then_some(self.label as usize);
        Sample { label, predicted: self.predicted as usize, score: self.score }
    }
}

/// Test samples, validated and sorted once for all metrics and curves.
#[derive(Debug, Clone)]
pub struct Evaluation {
    samples: Vec<PackedSample>,
    class_count: usize,
    ranking: Ranking,
}

impl Evaluation {
    /// Takes each sample's true class (`None` if unknown), predicted class and score.
    ///
    /// # Errors
    ///
    /// If the lengths differ, and as [`from_samples`](Self::from_samples).
    pub fn new<S: Copy + Into<f64>>(
        labels: &[Option<usize>],
        predicted: &[usize],
        scores: &[S],
    ) -> Result<Self, Error> {
        if labels.len() != predicted.len() || labels.len() != scores.len() {
            return Err(Error::LengthMismatch {
                label_count: labels.len(),
                prediction_count: predicted.len(),
                score_count: scores.len(),
            });
        }
        let rows = labels.iter().zip(predicted).zip(scores);
        Self::from_samples(rows.map(|((&label, &predicted), &score)| Sample {
            label,
            predicted,
            score: score.into(),
        }))
    }

    /// Collects `samples`.
    ///
    /// # Errors
    ///
    /// If a score is not finite, a class index is not below [`MAX_CLASSES`], or there is no known
    /// sample.
    pub fn from_samples(samples: impl IntoIterator<Item = Sample>) -> Result<Self, Error> {
        let samples = samples.into_iter();
        let mut packed = Vec::with_capacity(samples.size_hint().0);
        let mut class_count = 0;
        for (index, sample) in samples.enumerate() {
            let class = sample.predicted.max(sample.label.unwrap_or(0));
            if !sample.score.is_finite() {
                return Err(Error::NonFiniteScore { index, score: sample.score });
            }
            if class >= MAX_CLASSES {
                return Err(Error::ClassTooLarge { index, class });
            }
            class_count = class_count.max(class + 1);
            packed.push(PackedSample::new(sample));
        }
        let sample_count = packed.len();
        let ranking = Ranking::new(packed.iter().map(|sample| sample.to_sample()));
        if ranking.total_counts().known == 0 {
            return Err(Error::NoKnownSamples { sample_count });
        }
        Ok(Self { samples: packed, class_count, ranking })
    }

    /// Checks that there is an unknown sample. Without one, the rates and curves that need
    /// unknowns are NaN.
    ///
    /// # Errors
    ///
    /// [`Error::NoUnknownSamples`].
    pub fn check_has_unknowns(&self) -> Result<(), Error> {
        if self.ranking.total_counts().unknown == 0 {
            return Err(Error::NoUnknownSamples { sample_count: self.samples.len() });
        }
        Ok(())
    }

    /// The samples, in input order.
    pub fn samples(&self) -> impl ExactSizeIterator<Item = Sample> + '_ {
        self.samples.iter().map(|sample| sample.to_sample())
    }

    /// Computes every metric. Without unknown samples, those that need them are NaN.
    pub fn metrics(&self) -> Metrics {
        let total = self.ranking.total_counts();
        let known_count = total.known as f64;
        let unknown_count = total.unknown as f64;
        let pair_count = known_count * unknown_count;
        let mut roc_area = 0_u128;
        let mut oscr_area = 0_u128;
        let mut auin_sum = 0.0;
        let mut auout_sum = 0.0;
        // The maximum of TPR − FPR, multiplied by `pair_count`.
        let mut max_margin = 0.0_f64;
        let mut tpr95_threshold = None;
        for (previous, current) in self.ranking.iter_thresholds() {
            let unknown_delta = current.unknown - previous.unknown;
            roc_area += unknown_delta as u128 * (previous.known + current.known) as u128;
            oscr_area += unknown_delta as u128 * (previous.correct + current.correct) as u128;
            auin_sum += (current.known - previous.known) as f64 * compute_known_precision(current);
            auout_sum += unknown_delta as f64 * compute_unknown_precision(previous, total);
            max_margin = max_margin
                .max(current.known as f64 * unknown_count - current.unknown as f64 * known_count);
            if tpr95_threshold.is_none() && 20 * current.known as u64 >= 19 * total.known as u64 {
                tpr95_threshold = Some(current.threshold);
            }
        }
        let point = self.at(tpr95_threshold.unwrap_or(total.threshold));
        Metrics {
            auroc: roc_area as f64 / (2.0 * pair_count),
            auin: if total.unknown > 0 { auin_sum / known_count } else { f64::NAN },
            auout: auout_sum / unknown_count,
            dtacc: 0.5 + 0.5 * max_margin / pair_count,
            tnr_at_tpr95: point.unknown_rejected,
            oscr: oscr_area as f64 / (2.0 * pair_count),
            closed_accuracy: total.correct as f64 / known_count,
            threshold: point.threshold,
            macro_f1: point.macro_f1,
            open_accuracy: point.open_accuracy,
        }
    }

    /// The metrics at `threshold`, such as the model's calibrated threshold.
    pub fn at(&self, threshold: f64) -> OperatingPoint {
        OperatingPoint::new(self.samples(), self.class_count, threshold)
    }

    /// The confusion matrix at `threshold`.
    pub fn confusion(&self, threshold: f64) -> ConfusionMatrix {
        ConfusionMatrix::new(self.samples(), self.class_count, threshold)
    }

    /// True-positive rate against false-positive rate, from (0, 0) to (1, 1).
    pub fn roc_curve(&self) -> Vec<CurvePoint> {
        self.build_fpr_curve(|counts| counts.known)
    }

    /// The fraction of known samples that are accepted and classified correctly, against the
    /// false-positive rate, from (0, 0) to (1, closed-set accuracy).
    pub fn oscr_curve(&self) -> Vec<CurvePoint> {
        self.build_fpr_curve(|counts| counts.correct)
    }

    /// Precision against recall, with one point per distinct score, in ascending order of recall.
    pub fn precision_recall_curve(&self, positive: Positive) -> Vec<CurvePoint> {
        let total = self.ranking.total_counts();
        let points = self.ranking.iter_thresholds().map(|(previous, current)| match positive {
            Positive::Known => CurvePoint {
                x: current.known as f64 / total.known as f64,
                y: compute_known_precision(current),
                threshold: current.threshold,
            },
            Positive::Unknown => CurvePoint {
                x: (total.unknown - previous.unknown) as f64 / total.unknown as f64,
                y: compute_unknown_precision(previous, total),
                threshold: current.threshold,
            },
        });
        let mut curve: Vec<_> = points.collect();
        if positive == Positive::Unknown {
            curve.reverse();
        }
        curve
    }

    /// `get_count` as a fraction of the known samples, against the false-positive rate.
    fn build_fpr_curve(&self, get_count: impl Fn(AcceptedCounts) -> usize) -> Vec<CurvePoint> {
        let total = self.ranking.total_counts();
        let origin = CurvePoint { x: 0.0, y: 0.0, threshold: f64::INFINITY };
        let points = self.ranking.iter_thresholds().map(|(_, current)| CurvePoint {
            x: current.unknown as f64 / total.unknown as f64,
            y: get_count(current) as f64 / total.known as f64,
            threshold: current.threshold,
        });
        std::iter::once(origin).chain(points).collect()
    }
}

/// The fraction of known samples among the `accepted` ones.
fn compute_known_precision(accepted: AcceptedCounts) -> f64 {
    accepted.known as f64 / (accepted.known + accepted.unknown) as f64
}

/// The fraction of unknown samples among those not in `accepted`.
fn compute_unknown_precision(accepted: AcceptedCounts, total: AcceptedCounts) -> f64 {
    let rejected_unknown = total.unknown - accepted.unknown;
    rejected_unknown as f64 / (rejected_unknown + total.known - accepted.known) as f64
}
