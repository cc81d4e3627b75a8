//! The metrics of a benchmark.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use cssr::metrics::{Evaluation, Metric, Metrics, OperatingPoint, Sample, openness};
use cssr::{Prediction, Recognizer, Score};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::plan::Plan;
use super::published::Experiment;
use crate::error::Error;
use crate::protocol::{Protocol, SplitFamily, Task};
use crate::recipe::{Preset, Recipe};

/// The name of the HTML report in a run directory.
pub const REPORT_FILE: &str = "report.html";
/// The number of unknown classes at each point of the openness curve.
const OPENNESS_UNKNOWN_CLASS_COUNTS: [usize; 8] = [15, 25, 35, 45, 55, 65, 75, 85];

/// The settings of a benchmark and the results of its splits. `Display` formats it as a table.
#[derive(Debug, Clone, Serialize)]
pub struct BenchmarkResults {
    /// The name of the protocol.
    pub protocol: String,
    /// The family of the splits.
    pub family: SplitFamily,
    /// The preset that `recipe` is based on.
    pub preset: Preset,
    /// The hyperparameters, with all overrides applied.
    pub recipe: Recipe,
    /// The random seed.
    pub seed: u64,
    /// Whether a validation split of the training set replaced the test set.
    pub validation: bool,
    /// The paper's AUROC for this protocol and head, with its own recipe. `None` unless all of the
    /// authors' splits ran on the complete test set, without fine-tuning.
    pub published_auroc: Option<f64>,
    /// The results of each split, in the order in which they ran.
    pub splits: Vec<SplitResults>,
}

/// The results of one split.
#[derive(Debug, Clone, Serialize)]
pub struct SplitResults {
    /// The zero-based index of the split.
    pub split: usize,
    /// The number of known and unknown images that were evaluated.
    pub test_image_count: usize,
    /// The metrics of the fused score, which for a linear head is its standardised max logit.
    #[serde(flatten)]
    pub metrics: Metrics,
    /// The operating point at the recognizer's calibrated threshold.
    pub calibrated: OperatingPoint,
    /// The metrics of each score before fusion, with the same activation range check.
    #[serde(rename = "alone")]
    pub metrics_by_score: BTreeMap<Score, Metrics>,
    /// For the openness protocol, `(unknown_class_count, openness, metrics)` at each point.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub openness_curve: Vec<(usize, f64, Metrics)>,
    /// The time from loading the data to writing the report; `None` if the model already existed.
    #[serde(rename = "seconds")]
    pub elapsed_seconds: Option<f64>,
    /// The directory that contains the model and the report.
    #[serde(rename = "folder", serialize_with = "serialize_path_lossy")]
    pub run_directory: PathBuf,
}

fn serialize_path_lossy<S: Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&path.display())
}

/// Pairs the label of each prediction with `get_score` of it. `predictions` are those of
/// `task.known` followed by those of `task.unknown`.
///
/// An image outside the recognizer's activation range ranks below all others. Every score of every
/// head goes through this function, so that the range check favours none of them.
pub fn create_samples(
    task: &Task,
    predictions: &[Prediction],
    get_score: impl Fn(&Prediction) -> f64,
) -> Vec<Sample> {
    let rejected_score = predictions.iter().map(&get_score).fold(f64::MAX, f64::min).next_down();
    let labels = task.known.labels().map(Some).chain(std::iter::repeat(None));
    let samples = predictions.iter().zip(labels).map(|(prediction, label)| {
        let score = if prediction.is_in_range { get_score(prediction) } else { rejected_score };
        Sample { score, ..prediction.to_sample(label) }
    });
    samples.collect()
}

impl SplitResults {
    /// `predictions` are ordered as for [`create_samples`].
    pub(super) fn new(
        protocol: &Protocol,
        split: usize,
        task: &Task,
        recognizer: &Recognizer,
        predictions: &[Prediction],
        run_directory: PathBuf,
    ) -> Result<Self, Error> {
        let samples = create_samples(task, predictions, |prediction| prediction.score);
        let fused = Evaluation::from_samples(samples.iter().copied())?;
        let mut metrics_by_score = BTreeMap::new();
        for (column, score) in recognizer.scorer().config().scores().into_iter().enumerate() {
            let score_samples =
                create_samples(task, predictions, |prediction| prediction.parts()[column]);
            metrics_by_score.insert(score, Evaluation::from_samples(score_samples)?.metrics());
        }
        let openness_curve = if *protocol == Protocol::Openness {
            compute_openness_curve(task, &samples)?
        } else {
            Vec::new()
        };
        Ok(Self {
            split,
            test_image_count: samples.len(),
            metrics: fused.metrics(),
            calibrated: fused.at(recognizer.threshold().value()),
            metrics_by_score,
            openness_curve,
            elapsed_seconds: None,
            run_directory,
        })
    }
}

fn compute_openness_curve(
    task: &Task,
    samples: &[Sample],
) -> Result<Vec<(usize, f64, Metrics)>, Error> {
    let known_class_count = task.train.class_names().len();
    let (known_samples, unknown_samples) = samples.split_at(task.known.len());
    let mut curve = Vec::new();
    for unknown_class_count in OPENNESS_UNKNOWN_CLASS_COUNTS {
        let selected_unknowns = unknown_samples
            .iter()
            .zip(task.unknown.labels())
            .filter_map(|(sample, label)| (label < unknown_class_count).then_some(sample));
        let evaluation =
            Evaluation::from_samples(known_samples.iter().chain(selected_unknowns).copied())?;
        evaluation.check_has_unknowns()?;
        let test_class_count = known_class_count + unknown_class_count;
        curve.push((
            unknown_class_count,
            openness(known_class_count, test_class_count, known_class_count)?,
            evaluation.metrics(),
        ));
    }
    Ok(curve)
}

impl BenchmarkResults {
    pub(super) fn new(plan: &Plan, splits: Vec<SplitResults>) -> Self {
        let test_image_counts: Vec<_> = splits.iter().map(|split| split.test_image_count).collect();
        let experiment = Experiment {
            protocol: plan.protocol,
            head: plan.recipe.head,
            family: plan.options.split_family,
            test_image_counts: &test_image_counts,
            is_validation: plan.options.validation,
            is_fine_tuned: plan.trained_backbone.is_some(),
        };
        Self {
            protocol: plan.protocol.name(),
            family: plan.options.split_family,
            preset: plan.preset,
            recipe: plan.recipe.clone(),
            seed: plan.options.seed,
            validation: plan.options.validation,
            published_auroc: experiment.find_published_auroc(),
            splits,
        }
    }

    /// Computes the mean and the population standard deviation of `get_value` over the splits.
    pub fn compute_mean_and_std(&self, get_value: impl Fn(&SplitResults) -> f64) -> (f64, f64) {
        let values: Vec<f64> = self.splits.iter().map(get_value).collect();
        let split_count = values.len() as f64;
        let mean = values.iter().sum::<f64>() / split_count;
        let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / split_count;
        (mean, variance.sqrt())
    }

    /// Serialises the fields, and adds each metric's mean at the top level and its standard
    /// deviation under `deviation`.
    pub fn to_json(&self) -> Value {
        let mut object = json!(self);
        let mut insert_summary = |key: &str, get_value: &dyn Fn(&SplitResults) -> f64| {
            let (mean, std_dev) = self.compute_mean_and_std(get_value);
            object[key] = mean.into();
            object["deviation"][key] = std_dev.into();
        };
        for metric in Metric::ALL {
            insert_summary(metric.key, &|split: &SplitResults| (metric.value)(&split.metrics));
        }
        insert_summary("threshold", &|split: &SplitResults| split.metrics.threshold);
        insert_summary("known_accepted", &|split: &SplitResults| split.calibrated.known_accepted);
        object
    }
}
