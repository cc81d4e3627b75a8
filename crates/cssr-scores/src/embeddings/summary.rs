//! What a fit measured on samples that it had held out.

use super::statistics::compute_weighted_mean;
use crate::threshold::Threshold;

/// The result of validating a fit on frozen embeddings.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct FitSummary {
    /// Which samples were held out.
    pub validation: Validation,
    /// The fraction of them whose most probable class was correct.
    pub accuracy: f64,
    /// The fraction of them that the threshold accepts.
    pub acceptance: f64,
    /// A 95% Wilson interval for the acceptance of new known samples that are like those.
    pub acceptance_interval: [f64; 2],
    /// The same rates for each class, by class index.
    pub classes: Vec<ClassSummary>,
}

/// How a fit obtained scores of samples that the model had not been fitted on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Validation {
    /// Each sample was held out alone.
    LeaveOneOut,
    /// Each of the caller's groups was held out.
    StatedGroups {
        /// The number of groups.
        group_count: usize,
    },
    /// Similar samples were found to depend on each other, and were held out together.
    InferredGroups {
        /// The number of independent groups that the samples amount to.
        group_count: usize,
    },
    /// The caller passed a calibration set.
    CalibrationSet {
        /// Its size.
        sample_count: usize,
    },
}

/// The result of validation for one class. A rate is `None` if no sample of it could be held out.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct ClassSummary {
    /// The number of distinct training samples.
    pub sample_count: usize,
    /// The fraction of its held-out samples that were classified correctly.
    pub accuracy: Option<f64>,
    /// The fraction of its held-out samples that the threshold accepts.
    pub acceptance: Option<f64>,
}

/// A held-out sample's final result.
#[derive(Clone, Copy)]
pub struct ScoredSample {
    pub class: usize,
    pub predicted: usize,
    pub score: f64,
    /// The samples of one unit have a total weight of 1.
    pub weight: f64,
}

impl FitSummary {
    pub(super) fn new(
        validation: Validation,
        samples: &[ScoredSample],
        effective_count: f64,
        class_sizes: &[usize],
        threshold: &Threshold,
    ) -> Self {
        let compute_rates = |samples: &[ScoredSample]| {
            let accuracy = compute_weighted_mean(
                samples
                    .iter()
                    .map(|sample| (f64::from(sample.predicted == sample.class), sample.weight)),
            );
            let acceptance = compute_weighted_mean(
                samples
                    .iter()
                    .map(|sample| (f64::from(threshold.accepts(sample.score)), sample.weight)),
            );
            [accuracy, acceptance]
        };
        let mut samples_by_class = vec![Vec::new(); class_sizes.len()];
        samples.iter().for_each(|&sample| samples_by_class[sample.class].push(sample));
        let classes = samples_by_class.iter().zip(class_sizes).map(|(samples, &sample_count)| {
            let [accuracy, acceptance] =
                compute_rates(samples).map(|rate| (!samples.is_empty()).then_some(rate));
            ClassSummary { sample_count, accuracy, acceptance }
        });
        let [accuracy, acceptance] = compute_rates(samples);
        let acceptance_interval = compute_wilson_interval(acceptance, effective_count);
        Self { validation, accuracy, acceptance, acceptance_interval, classes: classes.collect() }
    }
}

fn compute_wilson_interval(rate: f64, sample_count: f64) -> [f64; 2] {
    const Z: f64 = 1.96;
    let prior = Z * Z / sample_count;
    let half_width = (prior * rate * (1.0 - rate) + prior * prior / 4.0).sqrt();
    [-half_width, half_width]
        .map(|offset| ((rate + prior / 2.0 + offset) / (1.0 + prior)).clamp(0.0, 1.0))
}
