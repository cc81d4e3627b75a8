//! Leave-classes-out cross-validation: known classes take the role of unknowns.

use std::fmt::Display;

use cssr_core::Error;

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;

use super::classes::{Class, check_class_sizes, group_by_label};
use super::dataset::{LabeledEmbeddings, list_samples};
use super::fit::{FitOptions, fit_classes, score_rows};
use crate::threshold::Threshold;

const MAX_FOLD_COUNT: usize = 10;
/// The maximum number of left-out samples that are scored in a fold.
const MAX_UNKNOWN_COUNT: usize = 10_000;

/// The scores of a model that was fitted without some classes.
#[derive(Debug, Clone)]
pub struct ClassFold {
    /// The names of those classes.
    pub left_out: Vec<String>,
    /// Calibrated on the out-of-fold scores of the other classes.
    pub threshold: Threshold,
    /// The fused scores of the left-out classes' samples.
    pub unknown_scores: Vec<f64>,
}

struct ClassPartition {
    known: Vec<Class>,
    left_out: Vec<Class>,
}

/// Fits with each class left out in turn; past ten classes, a tenth of them at a time.
///
/// # Errors
///
/// As [`fit_calibrated`](super::fit_calibrated), [`Error::TooFewClasses`] or [`Error::EstimateFold`].
pub fn leave_classes_out(
    embeddings: &LabeledEmbeddings,
    options: FitOptions,
    report_progress: &dyn Fn(f64),
) -> Result<Vec<ClassFold>, Error> {
    let partitions = partition_classes(&embeddings.classes, options.accept_rate)?;
    let fit_fold = |(index, partition): (usize, &ClassPartition)| {
        let options = FitOptions { baselines: false, ..options };
        let report_fold_progress =
            |fraction| report_progress((index as f64 + fraction) / partitions.len() as f64);
        let fit = fit_classes(embeddings, &partition.known, None, options, &report_fold_progress)
            .map_err(|cause| partition.wrap_error(cause))?;
        let mut unknowns = list_samples(&partition.left_out, None);
        unknowns.shuffle(&mut Xoshiro256PlusPlus::seed_from_u64(options.seed));
        unknowns.truncate(MAX_UNKNOWN_COUNT);
        let (results, _) =
            score_rows(&fit.scorer, &fit.fusion, &embeddings.normalized.gather_rows(&unknowns))?;
        Ok(ClassFold {
            left_out: partition.list_left_out_names(),
            threshold: fit.threshold,
            unknown_scores: results.into_iter().map(|(score, _)| score).collect(),
        })
    };
    partitions.iter().enumerate().map(fit_fold).collect()
}

/// Checks that `labels` has enough classes and samples for [`leave_classes_out`].
///
/// # Errors
///
/// As [`check_label_counts`](super::check_label_counts), [`Error::TooFewClasses`] or [`Error::EstimateFold`].
pub fn check_label_counts_for_folds(
    labels: &[impl Ord + Display],
    accept_rate: f64,
) -> Result<(), Error> {
    partition_classes(&group_by_label(labels)?, accept_rate).map(drop)
}

fn partition_classes(classes: &[Class], accept_rate: f64) -> Result<Vec<ClassPartition>, Error> {
    let required = Threshold::min_sample_count(accept_rate)?;
    check_class_sizes(classes, required, accept_rate)?;
    if classes.len() < 3 {
        return Err(Error::TooFewClasses { class_count: classes.len() });
    }
    let fold_count = classes.len().min(MAX_FOLD_COUNT);
    let create_partition = |fold: usize| {
        let mut partition = ClassPartition { known: Vec::new(), left_out: Vec::new() };
        for (index, class) in classes.iter().enumerate() {
            let target = if index % fold_count == fold {
                &mut partition.left_out
            } else {
                &mut partition.known
            };
            target.push(class.clone());
        }
        check_class_sizes(&partition.known, required, accept_rate)
            .map_err(|cause| partition.wrap_error(cause))?;
        Ok(partition)
    };
    (0..fold_count).map(create_partition).collect()
}

impl ClassPartition {
    fn list_left_out_names(&self) -> Vec<String> {
        self.left_out.iter().map(|class| class.name.clone()).collect()
    }

    fn wrap_error(&self, cause: Error) -> Error {
        Error::EstimateFold { left_out: self.list_left_out_names(), cause: cause.into() }
    }
}
