//! Builds recognizers on a trained model, and measures them in percent.

use burn::tensor::{Int, Tensor};
use cssr::metrics::{Evaluation, Sample};
use cssr::{Features, Fitted, Head, Recognizer, Score, ScoringConfig, UNKNOWN};

use crate::Result;
use crate::data::{Dataset, INFERENCE_BATCH_SIZE, Samples};
use crate::models::Backbone;

const ACCEPT_RATE: f64 = 0.95;

#[derive(Debug)]
pub struct Measurement {
    pub row_name: String,
    pub linear: LinearResults,
    pub cssr: CssrResults,
}

#[derive(Debug)]
pub struct LinearResults {
    pub accuracy: f64,
    /// In the order of [`Score::BASELINES`].
    pub baseline_aurocs: Vec<f64>,
    pub recommended_auroc: f64,
}

#[derive(Debug)]
pub struct CssrResults {
    /// Of the head's own logits.
    pub head_accuracy: f64,
    pub accuracy: f64,
    pub auroc: f64,
    pub known_accepted: f64,
    /// Of each kind of blank input. Empty for text, as are the next two.
    pub blank_accepted: Vec<f64>,
    pub blank_accepted_with_negatives: Vec<f64>,
    pub auroc_with_negatives: Option<f64>,
}

type Batches = Vec<(Features, Tensor<1, Int>)>;

struct DatasetFeatures {
    train: Batches,
    held_out: Batches,
    test: Batches,
}

impl DatasetFeatures {
    fn new(backbone: &impl Backbone, dataset: &Dataset) -> Self {
        let extract = |samples: &Samples| {
            let inputs = samples.inputs.clone().split(INFERENCE_BATCH_SIZE, 0).into_iter();
            let features = inputs.map(|inputs| backbone.extract_features(inputs));
            features.zip(samples.labels.clone().split(INFERENCE_BATCH_SIZE, 0)).collect()
        };
        Self {
            train: extract(&dataset.train),
            held_out: extract(&dataset.held_out),
            test: extract(&dataset.test),
        }
    }

    fn calibrate(&self, fitted: Fitted) -> Result<Recognizer> {
        let drop_labels =
            |batches: &Batches| batches.clone().into_iter().map(|(features, _)| features);
        Ok(fitted
            .normalize(drop_labels(&self.train))?
            .calibrate(drop_labels(&self.held_out), ACCEPT_RATE)?)
    }

    fn measure_auroc(&self, recognizer: &Recognizer) -> Result<f64> {
        Ok(100.0 * recognizer.evaluate(self.test.clone())?.metrics().auroc)
    }

    fn measure_head_accuracy(&self, head: &Head) -> Result<f64> {
        let mut samples = Vec::new();
        for (features, labels) in &self.test {
            let classes = head.forward(features.clone()).predicted_classes().into_data();
            samples.extend(classes.iter::<i64>().zip(labels.to_data().iter::<i64>()).map(
                |(class, label)| Sample {
                    label: (label != UNKNOWN).then_some(label as usize),
                    predicted: class as usize,
                    score: 0.0,
                },
            ));
        }
        Ok(100.0 * Evaluation::from_samples(samples)?.metrics().closed_accuracy)
    }
}

pub fn measure_linear(
    (backbone, head): &(impl Backbone, Head),
    dataset: &Dataset,
) -> Result<LinearResults> {
    let features = DatasetFeatures::new(backbone, dataset);
    let measure_auroc = |config| {
        let fitted = Recognizer::fit_with(config, head.clone(), features.train.clone())?;
        features.measure_auroc(&features.calibrate(fitted)?)
    };
    let baselines = Score::BASELINES.into_iter().map(ScoringConfig::only);
    Ok(LinearResults {
        accuracy: features.measure_head_accuracy(head)?,
        baseline_aurocs: baselines.map(measure_auroc).collect::<Result<_>>()?,
        recommended_auroc: measure_auroc(ScoringConfig::recommended())?,
    })
}

pub fn measure_cssr(
    (backbone, head): &(impl Backbone, Head),
    dataset: &Dataset,
) -> Result<CssrResults> {
    let features = DatasetFeatures::new(backbone, dataset);
    let recognizer = features.calibrate(Recognizer::fit(head.clone(), features.train.clone())?)?;
    let evaluation = recognizer.evaluate(features.test.clone())?;
    let mut results = CssrResults {
        head_accuracy: features.measure_head_accuracy(head)?,
        accuracy: 100.0 * evaluation.metrics().closed_accuracy,
        auroc: 100.0 * evaluation.metrics().auroc,
        known_accepted: 100.0 * evaluation.at(recognizer.threshold().value()).known_accepted,
        blank_accepted: Vec::new(),
        blank_accepted_with_negatives: Vec::new(),
        auroc_with_negatives: None,
    };
    let blank_features: Vec<_> = dataset
        .blank_inputs
        .iter()
        .map(|inputs| backbone.extract_features(inputs.clone()))
        .collect();
    if let Some((negatives, blank_features)) = blank_features.split_last() {
        let measure_acceptance = |recognizer: &Recognizer| -> Result<Vec<f64>> {
            let mut rates = Vec::new();
            for batch in blank_features {
                let predictions = recognizer.predict(batch.clone())?;
                let accepted = predictions.iter().filter(|prediction| prediction.class.is_some());
                rates.push(100.0 * accepted.count() as f64 / predictions.len() as f64);
            }
            Ok(rates)
        };
        let config = ScoringConfig::recommended();
        let fitted = Recognizer::fit_with_negatives(
            config,
            head.clone(),
            features.train.clone(),
            [negatives.clone()],
        )?;
        let guarded = features.calibrate(fitted)?;
        results.blank_accepted = measure_acceptance(&recognizer)?;
        results.blank_accepted_with_negatives = measure_acceptance(&guarded)?;
        results.auroc_with_negatives = Some(features.measure_auroc(&guarded)?);
    }
    Ok(results)
}
