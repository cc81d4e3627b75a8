//! Changes the threshold of a recognizer.

use cssr_core::{Error, LabeledBatch};
use cssr_scores::{Temperature, Threshold};

use crate::recognizer::Recognizer;

impl Recognizer {
    /// Moves the threshold to accept `accept_rate` of known samples, without new data.
    ///
    /// # Errors
    ///
    /// If the rate is not between 0 and 1, or too high for the number of held-out scores.
    pub fn set_accept_rate(&mut self, accept_rate: f64) -> Result<(), Error> {
        self.threshold = self.threshold.with_accept_rate(accept_rate)?;
        self.fit_summary = None;
        Ok(())
    }

    /// Calibrates the threshold and the [probabilities](Self::predict_top_k) on `(features, labels)`
    /// of known samples that the model was not fitted on. The labels are those of
    /// [`evaluate`](Self::evaluate), and samples labelled [`UNKNOWN`](crate::UNKNOWN) are skipped.
    ///
    /// # Errors
    ///
    /// As [`evaluate`](Self::evaluate) and [`set_accept_rate`](Self::set_accept_rate), or
    /// [`Error::CalibrationOnTrainingData`]. The recognizer is then unchanged.
    pub fn recalibrate(
        &mut self,
        batches: impl IntoIterator<Item = impl LabeledBatch>,
        accept_rate: f64,
    ) -> Result<(), Error> {
        Threshold::min_sample_count(accept_rate)?;
        let is_frozen = self.scorer().head().is_none();
        let mut activation_range = self.activation_range;
        let mut training_count = 0;
        let mut held_out = Vec::new();
        let mut known_logits = Vec::new();
        let mut known_classes = Vec::new();
        for batch in batches {
            let (features, labels) = batch.try_into_parts()?;
            let (scores, logits) = self.scorer().score_with_logits(features.clone())?;
            training_count += self.scorer().count_training_samples(&features)?;
            let fused = self.fusion().fuse(&scores.columns)?;
            for (index, class) in self.convert_labels(labels, fused.len())?.into_iter().enumerate()
            {
                let Some(class) = class else { continue };
                // A frozen model's activation only marks blank input, which must stay out of range.
                if !is_frozen {
                    activation_range.include(&scores.activations[index..=index]);
                }
                held_out.push(fused[index]);
                known_classes.push(class);
                known_logits.extend(
                    &logits[index * self.class_names().len()..][..self.class_names().len()],
                );
            }
        }
        // New data may repeat a few training samples, which hardly moves a low quantile.
        if 2 * training_count > held_out.len() {
            return Err(Error::CalibrationOnTrainingData {
                training_count,
                sample_count: held_out.len(),
            });
        }
        let threshold = Threshold::calibrate(held_out, accept_rate)?;
        if is_frozen && !self.has_calibration_set {
            self.has_calibration_set = true;
            self.cross_validated_quantile = Some(self.threshold.low_quantile());
        }
        self.threshold = threshold;
        self.activation_range = activation_range;
        self.temperature = Some(Temperature::fit(&known_logits, &known_classes));
        self.fit_summary = None;
        Ok(())
    }
}
