//! Open-set metrics that are estimated from known classes alone.

use cssr_core::Error;
use cssr_metrics::Sample;
use cssr_scores::embeddings::ClassFold;

use crate::prediction::create_evaluation;

/// The result of [`FrozenConfig::estimate`](crate::FrozenConfig::estimate).
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Estimate {
    /// Together, the folds leave out each class once.
    pub folds: Vec<Fold>,
}

/// The metrics of a model on the classes that it was fitted without.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Fold {
    /// The names of those classes.
    pub left_out: Vec<String>,
    /// The AUROC of its calibration samples against their samples.
    pub auroc: f64,
    /// The fraction of their samples that its threshold rejected.
    pub unknown_rejected: f64,
    /// The p-values of their samples.
    p_values: Vec<f64>,
}

impl Estimate {
    /// The mean AUROC over the folds.
    pub fn auroc(&self) -> f64 {
        self.folds.iter().map(|fold| fold.auroc).sum::<f64>() / self.folds.len() as f64
    }

    /// The mean over the folds of the fraction of left-out samples that `accept_rate` would reject.
    pub fn compute_rejected_rate(&self, accept_rate: f64) -> f64 {
        let compute_rate = |fold: &Fold| {
            let rejected =
                fold.p_values.iter().filter(|&&p_value| p_value <= 1.0 - accept_rate + 1e-12);
            rejected.count() as f64 / fold.p_values.len() as f64
        };
        self.folds.iter().map(compute_rate).sum::<f64>() / self.folds.len() as f64
    }
}

impl Fold {
    pub(crate) fn evaluate(fold: ClassFold) -> Result<Self, Error> {
        // Neither metric depends on the class of a known sample.
        let to_sample = |label| move |&score| Sample { label, predicted: 0, score };
        let known = fold.threshold.held_out_scores().iter().map(to_sample(Some(0)));
        let evaluation =
            create_evaluation(known.chain(fold.unknown_scores.iter().map(to_sample(None))))?;
        Ok(Self {
            p_values: fold.threshold.p_values(&fold.unknown_scores),
            left_out: fold.left_out,
            auroc: evaluation.metrics().auroc,
            unknown_rejected: evaluation.at(fold.threshold.value()).unknown_rejected,
        })
    }
}
