//! From features to a class and a column for each score.

use burn::tensor::{Device, Tensor};
use cssr_core::{Error, Features, FileErrorKind, Head, HeadConfig};
use cssr_kernels::ops::rows;
use cssr_kernels::tensor::read_to_host;
use serde::{Deserialize, Serialize};

use crate::config::{Score, ScoringConfig};
use crate::frozen::{FrozenModel, LinearProbe, Neighbor, Samples, StoredSamples};
use crate::range::ActivationRange;
use crate::record::{MatrixShapes, RecordReader, RecordWriter, TensorSink, TensorSource};
use crate::sample_table::SampleTable;
use crate::scores::{DeviceScores, PendingScores, Scores, check_activations};
use crate::trained::{ClassStatistics, FeatureLayout, TrainedModel, check_inference_mode};

/// A fitted model that gives each sample a class and raw scores.
#[derive(Debug, Clone)]
pub struct Scorer {
    pub(crate) config: ScoringConfig,
    pub(crate) model: Model,
}

#[derive(Debug, Clone)]
#[allow(clippy::large_enum_variant, reason = "a recognizer has at most two scorers")]
pub(crate) enum Model {
    /// A head that was trained together with its backbone.
    Trained(TrainedModel),
    /// The scores for frozen embeddings.
    Frozen(FrozenModel),
    /// The baseline scores for frozen embeddings.
    Probe(LinearProbe),
}

/// What a model file stores of a [`Scorer`] besides its tensors.
#[derive(Debug, Serialize, Deserialize)]
pub struct ScorerSettings {
    head: Option<HeadConfig>,
    /// `[classes, channels]`, for a model without a head.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    shape: Option<[usize; 2]>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    layout: Option<FeatureLayout>,
    scoring: ScoringConfig,
    mean_activation: f64,
    activation_range: ActivationRange,
    #[serde(default, rename = "matrices")]
    matrix_shapes: MatrixShapes,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    samples: Option<SampleTable>,
}

impl Scorer {
    /// The trained head. A model of frozen embeddings has none that takes the features as they are.
    pub fn head(&self) -> Option<&Head> {
        match &self.model {
            Model::Trained(model) => Some(model.head.head()),
            Model::Frozen(_) | Model::Probe(_) => None,
        }
    }

    /// The scores and their settings.
    pub fn config(&self) -> &ScoringConfig {
        &self.config
    }

    /// The number of known classes.
    pub fn class_count(&self) -> usize {
        self.shape()[0]
    }

    /// The number of channels that the features must have.
    pub fn channels(&self) -> usize {
        self.shape()[1]
    }

    fn shape(&self) -> [usize; 2] {
        match &self.model {
            Model::Trained(model) => {
                let head = model.head.head().config();
                [self.config.count_known_classes(&head), head.channels()]
            }
            Model::Probe(LinearProbe { head, .. }) => {
                [head.config().class_count(), head.config().channels()]
            }
            Model::Frozen(model) => model.shape(),
        }
    }

    /// The class statistics of a trained head; `None` for frozen embeddings.
    pub fn statistics(&self) -> Option<&ClassStatistics> {
        match &self.model {
            Model::Trained(model) => Some(&model.statistics),
            Model::Frozen(_) | Model::Probe(_) => None,
        }
    }

    /// The range of the [activations](Scores::activations) in fitting.
    pub fn activation_range(&self) -> ActivationRange {
        match &self.model {
            Model::Trained(model) => model.activation_range,
            Model::Frozen(_) | Model::Probe(_) => ActivationRange::UNIT,
        }
    }

    /// Scores a batch, with one read from the device.
    ///
    /// # Errors
    ///
    /// If the features do not match the model, or are not finite.
    pub fn score(&self, features: impl Into<Features>) -> Result<Scores, Error> {
        self.launch(features)?.read()
    }

    /// Starts scoring a batch on the device, without waiting for it.
    ///
    /// # Errors
    ///
    /// If the features do not match the model.
    pub fn launch(&self, features: impl Into<Features>) -> Result<PendingScores, Error> {
        Ok(self.launch_with_logits(features.into(), false)?.0)
    }

    /// Like [`score`](Self::score), and also returns the row-major logits `[batch, classes]`, whose
    /// argmax is the predicted class.
    ///
    /// # Errors
    ///
    /// As [`score`](Self::score).
    pub fn score_with_logits(
        &self,
        features: impl Into<Features>,
    ) -> Result<(Scores, Vec<f32>), Error> {
        let (scores, logits) = self.launch_with_logits(features.into(), true)?;
        Ok((scores.read()?, logits.map(read_to_host).transpose()?.unwrap_or_default()))
    }

    fn launch_with_logits(
        &self,
        features: Features,
        needs_logits: bool,
    ) -> Result<(PendingScores, Option<Tensor<2>>), Error> {
        features.check_shape(self.channels())?;
        if features.dims()[0] == 0 {
            let column_count = self.config.scores().len();
            return Ok((PendingScores(DeviceScores::Empty { column_count }), None));
        }
        let (scores, logits) = match &self.model {
            Model::Trained(model) => {
                check_inference_mode(&features)?;
                let features = features.into_inference(&model.head.head().device());
                let (scores, logits) = model.launch(features, &self.config, needs_logits)?;
                return Ok((PendingScores(scores), logits));
            }
            Model::Frozen(model) => model.launch(features.into_inference(&model.device()).pooled()),
            Model::Probe(model) => {
                model.launch(features.into_inference(&model.head.device()).pooled(), &self.config)
            }
        };
        Ok((PendingScores(scores), Some(logits)))
    }

    /// For each sample and pixel, in row-major order: the error of the class that fits the pixel
    /// best, minus the mean error of all classes, over the root of that mean. It is near 0 where no
    /// class reconstructs the pixel better than the others do, and lower where one does. A map's
    /// errors are first averaged over 3 × 3 pixels. Padding has NaN.
    ///
    /// # Errors
    ///
    /// As [`score`](Self::score), or [`Error::NoPixelScores`].
    pub fn explain_pixels(&self, features: impl Into<Features>) -> Result<Vec<f32>, Error> {
        let Model::Trained(model) = &self.model else { return Err(Error::NoPixelScores) };
        let features: Features = features.into();
        features.check_shape(self.channels())?;
        check_inference_mode(&features)?;
        let [batch_size, _, pixel_count] = features.dims();
        if batch_size == 0 {
            return Ok(Vec::new());
        }
        let features = features.into_inference(&model.head.head().device());
        let weights = features.pixels().weights.clone().map(read_to_host).transpose()?;
        let mut values = read_to_host(model.explain_pixels(features, &self.config)?)?;
        if let Some(index) = values.iter().position(|value| !value.is_finite()) {
            return Err(Error::NonFiniteFeatures { index: index / pixel_count });
        }
        let padding =
            values.iter_mut().zip(weights.unwrap_or_default()).filter(|(_, weight)| *weight == 0.0);
        padding.for_each(|(value, _)| *value = f32::NAN);
        Ok(values)
    }

    /// The `count` nearest stored training samples to each sample, nearest first.
    ///
    /// # Errors
    ///
    /// As [`score`](Self::score), or [`Error::NoStoredSamples`].
    pub fn find_neighbors(
        &self,
        features: impl Into<Features>,
        count: usize,
    ) -> Result<Vec<Vec<Neighbor>>, Error> {
        let (_, stored) = self.get_stored_samples("a search for neighbours")?;
        let features: Features = features.into();
        features.check_shape(self.channels())?;
        if features.dims()[0] == 0 {
            return Ok(Vec::new());
        }
        let queries = rows::l2_normalize(features.into_inference(&Device::flex()).pooled());
        let norms = read_to_host(rows::squared_norms(queries.clone()))?;
        check_activations(&norms.into_iter().map(f64::from).collect::<Vec<_>>())?;
        let describe_all = |nearest: Vec<_>| {
            nearest.into_iter().map(|entry| stored.describe_neighbor(entry)).collect()
        };
        Ok(stored.search(queries, count)?.into_iter().map(describe_all).collect())
    }

    /// Fits a linear probe with the baseline scores on the samples that a frozen model stores.
    ///
    /// # Errors
    ///
    /// [`Error::NoStoredSamples`], or if the device fails.
    pub fn fit_baselines(&self) -> Result<Self, Error> {
        let (model, stored) = self.get_stored_samples("fitting the baselines")?;
        let values = read_to_host(stored.embeddings.clone())?;
        let labels: Vec<_> = stored.table.classes.iter().map(|&class| class as i64).collect();
        Self::fit_probe(
            Samples { values: &values, labels: &labels, class_count: self.class_count() },
            0,
            &model.device(),
        )
    }

    pub(crate) fn fit_probe(samples: Samples, seed: u64, device: &Device) -> Result<Self, Error> {
        let config = ScoringConfig::with_equal_weights(&Score::BASELINES);
        let probe = LinearProbe::fit(samples, &config, seed, device)?;
        Ok(Self { config, model: Model::Probe(probe) })
    }

    /// The number of training samples that it stores with their classes and ids.
    pub fn count_stored_samples(&self) -> usize {
        self.get_stored_samples("counting").map_or(0, |(_, stored)| stored.table.ids.len())
    }

    pub(crate) fn get_stored_samples(
        &self,
        operation: &'static str,
    ) -> Result<(&FrozenModel, &StoredSamples), Error> {
        match &self.model {
            Model::Frozen(model @ FrozenModel { samples: Some(stored), .. }) => Ok((model, stored)),
            _ => Err(Error::NoStoredSamples { operation }),
        }
    }

    /// How many of the samples equal a stored training sample.
    ///
    /// # Errors
    ///
    /// If the features do not match the model, or the device fails.
    pub fn count_training_samples(&self, features: &Features) -> Result<usize, Error> {
        features.check_shape(self.channels())?;
        match self.get_stored_samples("counting") {
            Ok((_, stored)) if features.dims()[0] > 0 => {
                let queries =
                    rows::l2_normalize(features.clone().into_inference(&Device::flex()).pooled());
                Ok(stored.find_duplicates(queries)?.iter().filter(|rows| !rows.is_empty()).count())
            }
            _ => Ok(0),
        }
    }

    /// Passes each tensor to `sink`, and returns the settings to store beside them.
    /// `activation_range` is stored instead of the [range in fitting](Self::activation_range).
    ///
    /// # Errors
    ///
    /// If the device fails.
    pub fn write_record(
        &self,
        activation_range: ActivationRange,
        sink: TensorSink,
    ) -> Result<ScorerSettings, Error> {
        let mut writer = RecordWriter {
            sink,
            head: None,
            sample_table: None,
            matrix_shapes: MatrixShapes::new(),
        };
        match &self.model {
            Model::Trained(model) => model.write(&mut writer)?,
            Model::Frozen(model) => model.write(&mut writer)?,
            Model::Probe(model) => model.write(&mut writer)?,
        }
        Ok(ScorerSettings {
            shape: writer.head.is_none().then(|| self.shape()),
            head: writer.head,
            layout: match &self.model {
                Model::Trained(model) => model.layout,
                Model::Frozen(_) | Model::Probe(_) => None,
            },
            scoring: self.config.clone(),
            mean_activation: self
                .statistics()
                .map_or(ActivationRange::UNIT.max, |statistics| statistics.mean_activation),
            activation_range,
            matrix_shapes: writer.matrix_shapes,
            samples: writer.sample_table,
        })
    }

    /// The inverse of [`write_record`](Self::write_record), onto `device`.
    ///
    /// # Errors
    ///
    /// If `source` fails, or the settings and tensors do not match each other.
    pub fn read_record(
        settings: ScorerSettings,
        source: TensorSource,
        device: &Device,
    ) -> Result<Self, FileErrorKind> {
        let ScorerSettings {
            head,
            shape,
            layout,
            scoring: config,
            mean_activation,
            activation_range,
            matrix_shapes,
            samples,
        } = settings;
        let [class_count, channels] = (head
            .as_ref()
            .map(|head| [head.class_count(), head.channels()])
            .or(shape))
        .ok_or_else(|| FileErrorKind::inconsistent("there is neither a head nor a shape"))?;
        match &head {
            Some(head) => config.validate_for_head(head),
            None => config.validate(class_count, channels),
        }
        .map_err(FileErrorKind::inconsistent)?;
        let mut reader = RecordReader {
            source,
            matrix_shapes,
            sample_table: samples,
            device,
            class_count,
            channels,
        };
        let head = head.map(|config| reader.read_head(&config)).transpose()?;
        let model = match head {
            Some(head) if config.find_frozen_score().is_none() => {
                if config.uses_only(&Score::BASELINES) && LinearProbe::is_stored_in(&reader) {
                    Model::Probe(LinearProbe::read(head, &config, &mut reader)?)
                } else {
                    reader.class_count = config.count_known_classes(&head.config());
                    Model::Trained(TrainedModel::read(
                        head,
                        &config,
                        mean_activation,
                        activation_range,
                        layout,
                        &mut reader,
                    )?)
                }
            }
            head => Model::Frozen(FrozenModel::read(head, &config, &mut reader)?),
        };
        reader.finish()?;
        Ok(Self { config, model })
    }
}
