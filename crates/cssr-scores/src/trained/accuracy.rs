//! Checks that a head classifies its own training set better than chance.

use cssr_core::Error;

/// The fraction of the way from chance to perfect accuracy that a head must reach, unless it
/// reaches twice the chance accuracy.
const MIN_KAPPA: f64 = 0.15;
/// Always enough: with one dominant class, the chance accuracy is close to 1.
const SUFFICIENT_ACCURACY: f64 = 0.9;

/// The diagonal and the marginals of a confusion matrix.
#[derive(Debug, Clone)]
pub struct AccuracyCounts {
    label_counts: Vec<u64>,
    prediction_counts: Vec<u64>,
    correct_count: u64,
}

impl AccuracyCounts {
    pub fn new(class_count: usize) -> Self {
        Self {
            label_counts: vec![0; class_count],
            prediction_counts: vec![0; class_count],
            correct_count: 0,
        }
    }

    pub fn add(&mut self, label: usize, prediction: usize) {
        self.label_counts[label] += 1;
        self.prediction_counts[prediction] += 1;
        self.correct_count += u64::from(label == prediction);
    }

    pub fn merge(&mut self, other: &Self) {
        for class in 0..self.label_counts.len() {
            self.label_counts[class] += other.label_counts[class];
            self.prediction_counts[class] += other.prediction_counts[class];
        }
        self.correct_count += other.correct_count;
    }

    pub fn count_samples(&self) -> u64 {
        self.label_counts.iter().sum()
    }

    /// At least one sample must have been added.
    pub fn check_above_chance(&self) -> Result<(), Error> {
        let sample_count = self.count_samples() as f64;
        let accuracy = self.correct_count as f64 / sample_count;
        // The accuracy of predictions that have these frequencies but are independent of the labels.
        let pairs = self.label_counts.iter().zip(&self.prediction_counts);
        let chance =
            pairs.map(|(&labels, &predictions)| labels as f64 * predictions as f64).sum::<f64>()
                / sample_count.powi(2);
        let required = chance + chance.min(MIN_KAPPA * (1.0 - chance));
        if accuracy > required || accuracy >= SUFFICIENT_ACCURACY {
            Ok(())
        } else {
            Err(Error::ChanceAccuracy { accuracy, chance })
        }
    }
}
