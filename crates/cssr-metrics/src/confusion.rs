//! The metrics and the confusion matrix at one threshold.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::sample::Sample;

/// The metrics at one threshold, as fractions.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct OperatingPoint {
    /// Samples with at least this score are accepted.
    pub threshold: f64,
    /// The fraction of known samples accepted (TPR).
    pub known_accepted: f64,
    /// The fraction of unknown samples rejected (TNR).
    pub unknown_rejected: f64,
    /// The mean F1 over the known classes and "unknown". A class with no true and no predicted
    /// sample is excluded.
    pub macro_f1: f64,
    /// The fraction of samples predicted correctly, with "unknown" as an additional class.
    pub open_accuracy: f64,
}

/// The sample counts of one class.
#[derive(Clone, Copy, Default)]
struct ClassCounts {
    labeled: usize,
    predicted: usize,
    correct: usize,
}

impl ClassCounts {
    fn f1_score(&self) -> f64 {
        2.0 * self.correct as f64 / (self.labeled + self.predicted) as f64
    }
}

impl OperatingPoint {
    pub(crate) fn new(
        samples: impl ExactSizeIterator<Item = Sample>,
        class_count: usize,
        threshold: f64,
    ) -> Self {
        let sample_count = samples.len();
        let unknown_index = class_count;
        let mut class_counts = vec![ClassCounts::default(); class_count + 1];
        for sample in samples {
            let label = sample.label.unwrap_or(unknown_index);
            let prediction = sample.class_at(threshold).unwrap_or(unknown_index);
            class_counts[label].labeled += 1;
            class_counts[label].correct += usize::from(label == prediction);
            class_counts[prediction].predicted += 1;
        }
        let unknown = class_counts[unknown_index];
        let known_count = sample_count - unknown.labeled;
        let rejected_known_count = unknown.predicted - unknown.correct;
        class_counts.retain(|counts| counts.labeled + counts.predicted > 0);
        let f1_sum: f64 = class_counts.iter().map(ClassCounts::f1_score).sum();
        let correct_count: usize = class_counts.iter().map(|counts| counts.correct).sum();
        Self {
            threshold,
            known_accepted: (known_count - rejected_known_count) as f64 / known_count as f64,
            unknown_rejected: unknown.correct as f64 / unknown.labeled as f64,
            macro_f1: f1_sum / class_counts.len() as f64,
            open_accuracy: correct_count as f64 / sample_count as f64,
        }
    }
}

/// Sample counts by label and prediction. `None` is the unknown row and the unknown column.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ConfusionMatrix {
    class_count: usize,
    counts: BTreeMap<(Option<usize>, Option<usize>), usize>,
}

impl ConfusionMatrix {
    pub(crate) fn new(
        samples: impl Iterator<Item = Sample>,
        class_count: usize,
        threshold: f64,
    ) -> Self {
        let mut counts = BTreeMap::new();
        for sample in samples {
            *counts.entry((sample.label, sample.class_at(threshold))).or_default() += 1;
        }
        Self { class_count, counts }
    }

    /// The maximum class index among the labels and predictions, plus one.
    pub fn class_count(&self) -> usize {
        self.class_count
    }

    /// The number of samples of class `label` that were predicted as `prediction`.
    pub fn count(&self, label: Option<usize>, prediction: Option<usize>) -> usize {
        self.counts.get(&(label, prediction)).copied().unwrap_or(0)
    }

    /// The non-zero cells, as `(label, prediction, count)`.
    pub fn cells(&self) -> impl Iterator<Item = (Option<usize>, Option<usize>, usize)> + '_ {
        self.counts.iter().map(|(&(label, prediction), &count)| (label, prediction, count))
    }
}
