//! Accumulates the predictions of a model and its baselines on labelled samples.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

use cssr::metrics::{self, Evaluation, Metrics, Sample};
use cssr::scores::{Scorer, Scores, Threshold};

use crate::class_names::ClassIndex;
use crate::display::{COMPARED_ACCEPT_RATES, format_names};
use crate::error::Error;
use crate::model::Model;
use crate::stderr::print_diagnostic;

/// The prediction counts of one class, or their sum over several classes.
#[derive(Debug, Clone, Copy, Default)]
pub struct ClassCounts {
    /// The model's index of the class; `None` for an unknown class and for a sum.
    pub class_index: Option<usize>,
    pub sample_count: usize,
    accepted_count: usize,
    /// The number of samples whose nearest class is their true class.
    correct_count: usize,
}

impl ClassCounts {
    pub fn accept_rate(&self) -> f64 {
        self.accepted_count as f64 / self.sample_count as f64
    }

    pub fn accuracy(&self) -> f64 {
        self.correct_count as f64 / self.sample_count as f64
    }
}

pub struct Evaluator<'a> {
    /// The counts of the data's classes, by name.
    pub class_counts: BTreeMap<String, ClassCounts>,
    model: &'a Model,
    classes: ClassIndex,
    baselines: Option<Cow<'a, Scorer>>,
    samples: Vec<Sample>,
    baseline_batches: Vec<Scores>,
}

impl<'a> Evaluator<'a> {
    pub fn new(model: &'a Model) -> Self {
        Self {
            class_counts: BTreeMap::new(),
            model,
            classes: ClassIndex::new(model.recognizer.class_names()),
            baselines: None,
            samples: Vec::new(),
            baseline_batches: Vec::new(),
        }
    }

    /// Uses the model's baselines, or else fits them on the samples that it stores.
    pub fn enable_baselines(&mut self) -> Result<(), Error> {
        let recognizer = &self.model.recognizer;
        self.baselines = match recognizer.baselines() {
            None if recognizer.scorer().count_stored_samples() > 0 => {
                Some(Cow::Owned(recognizer.scorer().fit_baselines()?))
            }
            stored => stored.map(Cow::Borrowed),
        };
        Ok(())
    }

    pub fn class_names(&self) -> &[String] {
        self.model.recognizer.class_names()
    }

    /// The model's threshold at each compared accept rate that its held-out scores allow.
    pub fn list_alternative_thresholds(&self) -> Vec<Threshold> {
        let threshold = self.model.recognizer.threshold();
        COMPARED_ACCEPT_RATES
            .into_iter()
            .filter_map(|rate| threshold.with_accept_rate(rate).ok())
            .collect()
    }

    /// Scores the row-major embeddings in `values`, which have one of `labels` each.
    pub fn add_batch<'l>(
        &mut self,
        values: Vec<f32>,
        labels: impl IntoIterator<Item = &'l String>,
    ) -> Result<(), Error> {
        let recognizer = &self.model.recognizer;
        let embeddings = self.model.create_tensor(values);
        for (label, prediction) in labels.into_iter().zip(recognizer.predict(embeddings.clone())?) {
            let class_index = self.classes.find_class(label);
            let counts = self.class_counts.entry(label.clone()).or_default();
            counts.class_index = class_index;
            counts.sample_count += 1;
            counts.accepted_count += usize::from(prediction.class.is_some());
            counts.correct_count += usize::from(class_index == Some(prediction.nearest));
            self.samples.push(prediction.to_sample(class_index));
        }
        if let Some(baselines) = &self.baselines {
            self.baseline_batches.push(baselines.score(embeddings)?);
        }
        Ok(())
    }

    /// Fails if none of `names` is a known class, and prints a note for each name that differs from
    /// a known class only in letter case.
    pub fn check_class_names<'n>(
        &self,
        names: impl Iterator<Item = &'n String> + Clone,
    ) -> Result<(), Error> {
        let is_known = |name: &String| self.classes.find_class(name).is_some();
        if !names.clone().any(is_known) {
            return Err(Error::NoKnownClass {
                expected: format_names(self.model.recognizer.class_names()),
                actual: format_names(names),
            });
        }
        let known_by_lowercase: HashMap<_, _> =
            self.class_names().iter().map(|name| (name.to_lowercase(), name)).collect();
        for name in names.filter(|name| !is_known(name)) {
            if let Some(known_name) = known_by_lowercase.get(&name.to_lowercase()) {
                let message = format!(
                    "\"{name}\" counts as unknown; the model's class is spelled \"{known_name}\""
                );
                print_diagnostic("note", &message);
            }
        }
        Ok(())
    }

    pub fn threshold(&self) -> f64 {
        self.model.recognizer.threshold().value()
    }

    pub fn sum_known_counts(&self) -> ClassCounts {
        sum_counts(self.class_counts.values().filter(|counts| counts.class_index.is_some()))
    }

    pub fn sum_unknown_counts(&self) -> ClassCounts {
        sum_counts(self.class_counts.values().filter(|counts| counts.class_index.is_none()))
    }

    pub fn evaluate_model(&self) -> Result<Evaluation, metrics::Error> {
        Evaluation::from_samples(self.samples.iter().copied())
    }

    /// Returns the name and metrics of each baseline score. All use the linear probe's classes.
    pub fn evaluate_baselines(&self) -> Result<Vec<(String, Metrics)>, metrics::Error> {
        let Some(baselines) = &self.baselines else { return Ok(Vec::new()) };
        let batches = &self.baseline_batches;
        let labels: Vec<_> = self.samples.iter().map(|sample| sample.label).collect();
        let predicted: Vec<_> =
            batches.iter().flat_map(|batch| &batch.predicted_classes).copied().collect();
        let mut named_metrics = Vec::new();
        for (column, score) in baselines.config().scores().into_iter().enumerate() {
            let values: Vec<_> =
                batches.iter().flat_map(|batch| &batch.columns[column]).copied().collect();
            let evaluation = Evaluation::new(&labels, &predicted, &values)?;
            named_metrics.push((score.to_string(), evaluation.metrics()));
        }
        Ok(named_metrics)
    }
}

fn sum_counts<'a>(class_counts: impl Iterator<Item = &'a ClassCounts>) -> ClassCounts {
    let mut total = ClassCounts::default();
    for counts in class_counts {
        total.sample_count += counts.sample_count;
        total.accepted_count += counts.accepted_count;
        total.correct_count += counts.correct_count;
    }
    total
}
