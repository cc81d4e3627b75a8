use std::collections::{BTreeMap, HashSet};

use burn::tensor::{Int, Tensor};
use cssr_core::{Error, Features, LabeledBatch, check_labels};
use cssr_kernels::ExecutionError;
use cssr_metrics::Evaluation;
use cssr_scores::embeddings::FitSummary;
use cssr_scores::{ActivationRange, Fusion, Score, Scorer, Scores, Temperature, Threshold};
use smallvec::SmallVec;

use crate::prediction::{Prediction, RankedPrediction, create_evaluation};

/// The label of an unknown sample in [`Recognizer::evaluate`].
pub const UNKNOWN: i64 = -1;

/// A calibrated open-set classifier: it gives each sample a class or "unknown".
///
/// It is `Send + Sync`, and beyond rounding a sample's result does not depend on its batch.
#[derive(Debug, Clone)]
pub struct Recognizer {
    scorer: Scorer,
    fusion: Fusion,
    /// Observed in fitting, normalisation and calibration.
    pub(crate) activation_range: ActivationRange,
    pub(crate) threshold: Threshold,
    /// Whether the threshold of a frozen model is from separate samples.
    pub(crate) has_calibration_set: bool,
    /// In that case, the low quantile that cross-validation gave instead, if it had enough
    /// groups. An update moves the threshold as far as that moves.
    pub(crate) cross_validated_quantile: Option<f64>,
    /// `None` until it is calibrated on labelled samples.
    pub(crate) temperature: Option<Temperature>,
    class_names: Vec<String>,
    /// The label of each class in a fit on integer labels; `None` if labels are class indices.
    pub(crate) integer_labels: Option<Vec<i64>>,
    pub(crate) baselines: Option<Scorer>,
    pub(crate) fit_summary: Option<FitSummary>,
    metadata: BTreeMap<String, String>,
}

impl Recognizer {
    pub(crate) fn new(
        scorer: Scorer,
        fusion: Fusion,
        activation_range: ActivationRange,
        threshold: Threshold,
    ) -> Self {
        Self {
            class_names: (0..scorer.class_count()).map(|class| class.to_string()).collect(),
            scorer,
            fusion,
            activation_range,
            threshold,
            has_calibration_set: false,
            cross_validated_quantile: None,
            temperature: None,
            integer_labels: None,
            baselines: None,
            fit_summary: None,
            metadata: BTreeMap::new(),
        }
    }

    /// Predicts a class or "unknown" for each sample of a batch.
    ///
    /// # Errors
    ///
    /// If the features do not match the model, are not finite, or come from a model in training mode.
    pub fn predict(&self, features: impl Into<Features>) -> Result<Vec<Prediction>, Error> {
        Ok(self.create_predictions(self.scorer.score(features)?))
    }

    /// Like [`predict`](Self::predict), for row-major embeddings. [`Features::from_slice`] takes
    /// other shapes.
    ///
    /// # Errors
    ///
    /// As [`predict`](Self::predict), or [`Error::InvalidShape`].
    pub fn predict_slice(&self, embeddings: &[f32]) -> Result<Vec<Prediction>, Error> {
        let channels = self.scorer.channels();
        self.predict(Features::from_slice(
            embeddings,
            &[embeddings.len().div_ceil(channels), channels],
        )?)
    }

    /// Like [`predict`](Self::predict), with the calibrated probabilities of up to `count` classes.
    ///
    /// # Errors
    ///
    /// As [`predict`](Self::predict), or [`Error::UncalibratedProbabilities`] for a trained head
    /// that has not been [recalibrated](Self::recalibrate).
    pub fn predict_top_k(
        &self,
        features: impl Into<Features>,
        count: usize,
    ) -> Result<Vec<RankedPrediction>, Error> {
        let temperature = self.temperature.ok_or(Error::UncalibratedProbabilities)?;
        let (scores, logits) = self.scorer.score_with_logits(features)?;
        let rows =
            self.create_predictions(scores).into_iter().zip(logits.chunks(self.class_names.len()));
        Ok(rows
            .map(|(prediction, logits)| RankedPrediction {
                prediction,
                top_classes: temperature.rank_classes(logits, count),
            })
            .collect())
    }

    fn create_predictions(&self, scores: Scores) -> Vec<Prediction> {
        let Scores { predicted_classes, columns, activations } = scores;
        let rejected_score = self.threshold.held_out_scores()[0] - 1.0;
        let mut fused = self.fusion.fuse_unchecked(&columns);
        for (score, &activation) in fused.iter_mut().zip(&activations) {
            if !score.is_finite()
                || (!self.activation_range.is_plausible(activation) && *score > rejected_score)
            {
                *score = rejected_score;
            }
        }
        let p_values = self.threshold.p_values(&fused);
        let rows = predicted_classes.iter().zip(fused).zip(p_values).zip(activations);
        let predictions = rows.map(|(((&nearest, score), p_value), activation)| Prediction {
            class: self.threshold.accepts(score).then_some(nearest),
            nearest,
            score,
            p_value,
            is_in_range: self.activation_range.is_plausible(activation),
            parts: SmallVec::new(),
        });
        let mut predictions: Vec<_> = predictions.collect();
        if self.scorer.config().uses(Score::Guard) {
            // The guard is the last score.
            for (prediction, &penalty) in predictions.iter_mut().zip(&columns[columns.len() - 1]) {
                prediction.is_in_range &= penalty == 0.0 || prediction.class.is_some();
            }
        }
        for column in columns {
            predictions
                .iter_mut()
                .zip(column)
                .for_each(|(prediction, score)| prediction.parts.push(score));
        }
        predictions
    }

    /// Predicts `(features, labels)` of a test set, where an unknown has the label [`UNKNOWN`]. The
    /// other labels are those of the fit if they were integers, and otherwise class indices.
    ///
    /// The result has the [`metrics`](Evaluation::metrics) and curves, and the rates
    /// [`at`](Evaluation::at) this recognizer's [`threshold`](Self::threshold). Without unknown
    /// samples, those that need them are NaN.
    ///
    /// # Errors
    ///
    /// As [`predict`](Self::predict), if a label is not a class, or if there is no known sample.
    pub fn evaluate(
        &self,
        batches: impl IntoIterator<Item = impl LabeledBatch>,
    ) -> Result<Evaluation, Error> {
        let mut samples = Vec::new();
        for batch in batches {
            let (features, labels) = batch.try_into_parts()?;
            let predictions = self.predict(features)?;
            let classes = self.convert_labels(labels, predictions.len())?;
            samples.extend(
                predictions
                    .iter()
                    .zip(classes)
                    .map(|(prediction, class)| prediction.to_sample(class)),
            );
        }
        create_evaluation(samples)
    }

    /// The class index of each label; `None` for [`UNKNOWN`].
    pub(crate) fn convert_labels(
        &self,
        labels: Tensor<1, Int>,
        sample_count: usize,
    ) -> Result<Vec<Option<usize>>, Error> {
        let labels = labels.try_into_vec_as::<i64>().map_err(ExecutionError::new)?;
        let classes = labels.iter().enumerate().map(|(index, &label)| match &self.integer_labels {
            _ if label == UNKNOWN => Ok(0),
            Some(known) => known
                .binary_search(&label)
                .map(|class| class as i64)
                .map_err(|_| Error::UnseenLabel { index, label }),
            None => Ok(label),
        });
        let classes = classes.collect::<Result<Vec<_>, _>>()?;
        check_labels(&classes, [sample_count, self.class_names.len()])?;
        Ok(labels
            .into_iter()
            .zip(classes)
            .map(|(label, class)| (label != UNKNOWN).then_some(class as usize))
            .collect())
    }

    /// The label that [`evaluate`](Self::evaluate) and [`recalibrate`](Self::recalibrate) take for `class`.
    pub fn get_label(&self, class: usize) -> i64 {
        self.integer_labels
            .as_ref()
            .and_then(|labels| labels.get(class).copied())
            .unwrap_or(class as i64)
    }

    /// The class names as labels, if they are integers in ascending order.
    pub(crate) fn parse_integer_labels(&self) -> Option<Vec<i64>> {
        let labels: Vec<i64> =
            self.class_names.iter().map(|name| name.parse().ok()).collect::<Option<_>>()?;
        labels.is_sorted_by(|a, b| a < b).then_some(labels)
    }

    /// Names the classes. The names are saved with the model.
    ///
    /// # Errors
    ///
    /// [`Error::ClassNameCountMismatch`] or [`Error::DuplicateClassName`]; the names are then unchanged.
    pub fn set_class_names(
        &mut self,
        names: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<(), Error> {
        let names: Vec<String> = names.into_iter().map(Into::into).collect();
        let class_count = self.class_names.len();
        if names.len() != class_count {
            return Err(Error::ClassNameCountMismatch { name_count: names.len(), class_count });
        }
        let mut unique_names = HashSet::new();
        if let Some(name) = names.iter().find(|&name| !unique_names.insert(name)) {
            return Err(Error::DuplicateClassName { name: name.clone() });
        }
        self.class_names = names;
        Ok(())
    }

    /// The name of each class: its index, unless [set](Self::set_class_names).
    pub fn class_names(&self) -> &[String] {
        &self.class_names
    }

    /// Text that is saved with the model, such as the name of its backbone.
    pub fn metadata(&self) -> &BTreeMap<String, String> {
        &self.metadata
    }

    /// The [`metadata`](Self::metadata), for editing.
    pub fn metadata_mut(&mut self) -> &mut BTreeMap<String, String> {
        &mut self.metadata
    }

    /// A linear probe with the baseline scores, if [requested](crate::FrozenConfig::with_baselines).
    /// It does not affect predictions. [`Scorer::fit_baselines`] fits one later.
    pub fn baselines(&self) -> Option<&Scorer> {
        self.baselines.as_ref()
    }

    /// What a fit on frozen embeddings measured on held-out samples. It is not saved with the model.
    pub fn fit_summary(&self) -> Option<&FitSummary> {
        self.fit_summary.as_ref()
    }

    /// The model that computes the raw scores.
    pub fn scorer(&self) -> &Scorer {
        &self.scorer
    }

    /// The weight and scale of each score.
    pub fn fusion(&self) -> &Fusion {
        &self.fusion
    }

    /// The calibrated threshold.
    pub fn threshold(&self) -> &Threshold {
        &self.threshold
    }
}
