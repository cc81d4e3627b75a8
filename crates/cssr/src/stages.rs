//! From a trained head to a [`Recognizer`]: fitting, normalisation and calibration.

use burn::nn::Linear;
use cssr_core::{Error, FeatureBatch, Features, Head, LabeledBatch, LinearHead};

use cssr_scores::{
    ActivationRange, Fusion, FusionFitter, Scorer, ScorerFitter, ScoringConfig, Threshold,
};

use crate::recognizer::Recognizer;

impl Recognizer {
    /// Step 1 for a trained head: collects class statistics from
    /// `(features, labels)` of the training set, without augmentation, for
    /// [the head's default scores](ScoringConfig::for_head).
    ///
    /// # Errors
    ///
    /// If there are no samples, the features or labels do not match the head, the features are not
    /// finite, do not vary or come from a model in training mode.
    /// [`Error::ChanceAccuracy`] if the head is untrained, or has the weights of another config.
    pub fn fit(
        head: impl Into<Head>,
        batches: impl IntoIterator<Item = impl LabeledBatch>,
    ) -> Result<Fitted, Error> {
        let head = head.into();
        Self::fit_with(ScoringConfig::for_head(&head.config()), head, batches)
    }

    /// Like [`fit`](Self::fit), with the scores of `config`.
    ///
    /// # Errors
    ///
    /// As [`fit`](Self::fit), if the config is out of range or does not suit the head, or
    /// [`Error::TemplatesTooLarge`].
    pub fn fit_with(
        config: ScoringConfig,
        head: impl Into<Head>,
        batches: impl IntoIterator<Item = impl LabeledBatch>,
    ) -> Result<Fitted, Error> {
        Self::fit_with_negatives(config, head, batches, None::<Features>)
    }

    /// Like [`fit_with`](Self::fit_with), and also rejects features near those of `negatives`: input
    /// without content, such as noise and flat colours.
    ///
    /// Some backbones map such input among the known samples, where nothing else can tell it apart.
    ///
    /// # Errors
    ///
    /// As [`fit_with`](Self::fit_with), or [`Error::NegativesWithoutGuard`].
    pub fn fit_with_negatives(
        config: ScoringConfig,
        head: impl Into<Head>,
        batches: impl IntoIterator<Item = impl LabeledBatch>,
        negatives: impl IntoIterator<Item = impl FeatureBatch>,
    ) -> Result<Fitted, Error> {
        let mut fitter = ScorerFitter::new(head, config)?;
        for batch in negatives {
            fitter.add_negatives(batch.try_into_features()?)?;
        }
        for batch in batches {
            let (features, labels) = batch.try_into_parts()?;
            fitter.add(features, labels)?;
        }
        Ok(fitter.finish()?.into())
    }

    /// Adds "unknown" to an existing classifier without training: it thresholds the max logit of its
    /// last `layer`, and calibrates the [probabilities](Self::predict_top_k).
    ///
    /// `held_out` are the layer's inputs and the labels of known samples that it was not trained on.
    /// Predict on pooled features, as the layer does.
    ///
    /// # Errors
    ///
    /// As [`fit`](Self::fit) and [`recalibrate`](Self::recalibrate).
    pub fn from_classifier(
        layer: &Linear,
        held_out: impl IntoIterator<Item = impl LabeledBatch>,
        accept_rate: f64,
    ) -> Result<Self, Error> {
        let batches = held_out.into_iter().map(|batch| {
            let (features, labels) = batch.try_into_parts()?;
            Ok((features.pooled(), labels))
        });
        let batches = batches.collect::<Result<Vec<_>, Error>>()?;
        let list_features = || batches.iter().map(|(features, _)| features.clone());
        // The max logit has no fitted statistics, so one set of samples serves every step.
        let head = LinearHead::from_layer(layer)?;
        let mut recognizer =
            Self::build(head, batches.clone(), list_features(), list_features(), accept_rate)?;
        recognizer.recalibrate(batches, accept_rate)?;
        Ok(recognizer)
    }

    /// The paper's three steps in one call: [`fit`](Self::fit) on `train`,
    /// [`normalize`](Fitted::normalize) on `augmented`, [`calibrate`](Normalized::calibrate) on
    /// `held_out`.
    ///
    /// # Errors
    ///
    /// As those three.
    pub fn build(
        head: impl Into<Head>,
        train: impl IntoIterator<Item = impl LabeledBatch>,
        augmented: impl IntoIterator<Item = impl FeatureBatch>,
        held_out: impl IntoIterator<Item = impl FeatureBatch>,
        accept_rate: f64,
    ) -> Result<Self, Error> {
        Threshold::min_sample_count(accept_rate)?;
        Self::fit(head, train)?.normalize(augmented)?.calibrate(held_out, accept_rate)
    }
}

/// A head with class statistics. It gives raw scores, but no fused score and no prediction.
///
/// To fit batch by batch, or on shards, use a [`ScorerFitter`] and convert its [`Scorer`] into this.
#[derive(Debug, Clone)]
#[must_use = "call `normalize`, then `calibrate`"]
pub struct Fitted {
    scorer: Scorer,
}

impl From<Scorer> for Fitted {
    fn from(scorer: Scorer) -> Self {
        Self { scorer }
    }
}

impl Fitted {
    /// The head and its statistics.
    pub fn scorer(&self) -> &Scorer {
        &self.scorer
    }

    /// Step 2: measures each score's mean and standard deviation, on augmented training samples.
    ///
    /// # Errors
    ///
    /// If there are no samples, the features do not match the head or are not finite, or
    /// [`Error::ConstantScores`].
    pub fn normalize(
        self,
        batches: impl IntoIterator<Item = impl FeatureBatch>,
    ) -> Result<Normalized, Error> {
        let Self { scorer } = self;
        let mut fitter = FusionFitter::for_config(scorer.config())?;
        let mut activation_range = scorer.activation_range();
        for batch in batches {
            let scores = scorer.score(batch.try_into_features()?)?;
            fitter.add(&scores.columns)?;
            activation_range.include(&scores.activations);
        }
        Ok(Normalized { scorer, fusion: fitter.finish()?, activation_range })
    }
}

/// A head with class statistics and score scales. It has no threshold yet, so it cannot predict:
///
/// ```compile_fail,E0599
/// fn predict(model: cssr::Normalized, features: cssr::Features) {
///     model.predict(features);
/// }
/// ```
///
/// ```
/// fn predict(model: cssr::Normalized, features: cssr::Features) -> Result<(), cssr::Error> {
///     model.calibrate([features.clone()], 0.95)?.predict(features).map(drop)
/// }
/// ```
#[derive(Debug, Clone)]
#[must_use = "call `calibrate`"]
pub struct Normalized {
    scorer: Scorer,
    fusion: Fusion,
    activation_range: ActivationRange,
}

impl Normalized {
    /// Step 3: sets the threshold that accepts `accept_rate` of new known samples.
    ///
    /// `held_out` are known samples that were used neither in training nor in steps 1 and 2.
    ///
    /// # Errors
    ///
    /// If the rate is not between 0 and 1, there are too few samples for it (under 19 at 0.95), or
    /// the features do not match the head or are not finite.
    pub fn calibrate(
        mut self,
        held_out: impl IntoIterator<Item = impl FeatureBatch>,
        accept_rate: f64,
    ) -> Result<Recognizer, Error> {
        Threshold::min_sample_count(accept_rate)?;
        let mut fused = Vec::new();
        for batch in held_out {
            let scores = self.scorer.score(batch.try_into_features()?)?;
            fused.extend(self.fusion.fuse(&scores.columns)?);
            self.activation_range.include(&scores.activations);
        }
        let threshold = Threshold::calibrate(fused, accept_rate)?;
        Ok(Recognizer::new(self.scorer, self.fusion, self.activation_range, threshold))
    }
}
