//! A sentence encoder and a recognizer, as one model.

use std::fmt::Display;
use std::path::Path;

use burn::tensor::Device;
use cssr::{DeviceChoice, FrozenConfig, LabeledEmbeddings, Prediction, Recognizer};

use crate::encoder::SentenceEncoder;
use crate::error::Error;

/// The key of the recognizer's metadata that holds the encoder's [`Identity`](crate::Identity) as JSON.
pub const ENCODER_KEY: &str = "sentence_encoder";

/// Gives each text a class or "unknown". Its file is interchangeable with those of `cssr fit`.
#[derive(Debug, Clone)]
pub struct TextClassifier {
    encoder: SentenceEncoder,
    recognizer: Recognizer,
}

impl TextClassifier {
    /// Fits with the [default encoder](SentenceEncoder::DEFAULT) and [`FrozenConfig::for_text`], on
    /// the best device. The labels name the classes.
    ///
    /// # Errors
    ///
    /// As [`SentenceEncoder::load`] and [`fit_with`](Self::fit_with).
    pub fn fit(
        texts: &[impl AsRef<str> + Sync],
        labels: &[impl Ord + Display],
    ) -> Result<Self, Error> {
        let encoder = SentenceEncoder::load(SentenceEncoder::DEFAULT, &DeviceChoice::Auto.open()?)?;
        Self::fit_with(encoder, &FrozenConfig::for_text(), texts, labels)
    }

    /// Like [`fit`](Self::fit), with any encoder and config, on the encoder's device.
    ///
    /// # Errors
    ///
    /// As [`SentenceEncoder::embed`] and [`FrozenConfig::fit`], or [`Error::EmptyText`].
    pub fn fit_with(
        encoder: SentenceEncoder,
        config: &FrozenConfig,
        texts: &[impl AsRef<str> + Sync],
        labels: &[impl Ord + Display],
    ) -> Result<Self, Error> {
        if let Some(index) = texts.iter().position(|text| text.as_ref().trim().is_empty()) {
            return Err(Error::EmptyText { index });
        }
        config.check_labels(labels)?;
        let dataset = LabeledEmbeddings::new(encoder.embed(texts)?, labels)?
            .with_negatives(encoder.embed_blank_texts()?)?;
        let mut recognizer = config.fit_dataset(&dataset, encoder.device(), |_| {})?;
        let identity =
            serde_json::to_string(encoder.identity()).expect("an identity is serialisable as JSON");
        recognizer.metadata_mut().insert(ENCODER_KEY.into(), identity);
        Ok(Self { encoder, recognizer })
    }

    /// Predicts a class or "unknown" for each text. An empty text is unknown.
    ///
    /// # Errors
    ///
    /// As [`SentenceEncoder::embed`].
    pub fn predict(&self, texts: &[impl AsRef<str> + Sync]) -> Result<Vec<Prediction>, Error> {
        Ok(self.recognizer.predict(self.encoder.embed(texts)?)?)
    }

    /// Writes the recognizer, which records the encoder's name but not its weights.
    ///
    /// # Errors
    ///
    /// As [`Recognizer::save`].
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        Ok(self.recognizer.save(path)?)
    }

    /// Reads a model of text, and loads its encoder.
    ///
    /// # Errors
    ///
    /// As [`Recognizer::load`] and [`SentenceEncoder::load_recorded`], or [`Error::NotATextModel`].
    pub fn load(path: impl AsRef<Path>, device: &Device) -> Result<Self, Error> {
        let recognizer = Recognizer::load(path, device)?;
        let identity =
            recognizer.metadata().get(ENCODER_KEY).and_then(|json| serde_json::from_str(json).ok());
        let encoder =
            SentenceEncoder::load_recorded(&identity.ok_or(Error::NotATextModel)?, None, device)?;
        Ok(Self { encoder, recognizer })
    }

    /// The encoder, whose embeddings the recognizer takes.
    pub fn encoder(&self) -> &SentenceEncoder {
        &self.encoder
    }

    /// The recognizer: its class names, probabilities and threshold.
    pub fn recognizer(&self) -> &Recognizer {
        &self.recognizer
    }

    /// The recognizer, to recalibrate or update it.
    pub fn recognizer_mut(&mut self) -> &mut Recognizer {
        &mut self.recognizer
    }
}
