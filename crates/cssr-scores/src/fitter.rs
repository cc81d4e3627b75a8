//! From a trained head and its training set to a [`Scorer`].

use std::hash::{DefaultHasher, Hasher};

use burn::module::{Module, ModuleVisitor, Param};
use burn::tensor::{Int, Tensor, Transaction};
use cssr_core::{Error, Features, Head, PreparedHead, check_labels};
use cssr_kernels::ops::rows;
use cssr_kernels::ops::summary::summarize;
use cssr_kernels::tensor::read_to_host;

use crate::baselines::BaselineFitter;
use crate::config::{Score, ScoringConfig};
use crate::range::ActivationRange;
use crate::scorer::{Model, Scorer};
use crate::scores::{as_f32_slice, check_activations, check_finite, execute_read, parse_summary};
use crate::trained::{
    AccuracyCounts, ClassStatistics, FeatureLayout, PooledFitter, PooledModels, StatisticsFitter,
    TrainedModel, check_inference_mode, prepare_batch,
};

/// Fits a [`Scorer`] batch by batch. Fitters of separate shards of the data can be merged.
#[derive(Debug, Clone)]
pub struct ScorerFitter {
    head: PreparedHead,
    weights_hash: u64,
    config: ScoringConfig,
    /// `None` without the paper's scores.
    statistics: Option<StatisticsFitter>,
    baselines: BaselineFitter,
    pooled: Option<PooledFitter>,
    activation_range: ActivationRange,
    activation_sum: f64,
    accuracy: AccuracyCounts,
    layout: Option<FeatureLayout>,
}

impl ScorerFitter {
    /// Starts fitting the scores of `config` for a trained head, on the head's device.
    ///
    /// # Errors
    ///
    /// If the config is out of range or does not suit the head, [`Error::NonFiniteWeights`], or
    /// [`Error::TemplatesTooLarge`].
    pub fn new(head: impl Into<Head>, config: ScoringConfig) -> Result<Self, Error> {
        let head = head.into().valid();
        config.validate_for_head(&head.config())?;
        if let Some(score) = config.find_frozen_score() {
            return Err(Error::FrozenOnlyScore { score: score.to_string() });
        }
        let weights_hash = hash_finite_weights(&head)?;
        let class_count = config.count_known_classes(&head.config());
        let channels = head.config().channels();
        let statistics = [Score::Reconstruction, Score::FirstOrder, Score::Gram]
            .into_iter()
            .any(|score| config.uses(score))
            .then(|| StatisticsFitter::new(&config, class_count, channels, &head.device()))
            .transpose()?;
        Ok(Self {
            baselines: BaselineFitter::new(&config, class_count, channels),
            pooled: PooledFitter::new(&config, class_count, channels),
            head: PreparedHead::new(&head),
            weights_hash,
            config,
            statistics,
            activation_range: ActivationRange::default(),
            activation_sum: 0.0,
            accuracy: AccuracyCounts::new(class_count),
            layout: None,
        })
    }

    /// Adds training samples, without augmentation. It reads from the device once.
    ///
    /// # Errors
    ///
    /// If the features or labels do not match the head, are not finite, or come from a model in
    /// training mode; no part of the batch is then added.
    pub fn add(
        &mut self,
        features: impl Into<Features>,
        labels: Tensor<1, Int>,
    ) -> Result<(), Error> {
        let head_config = self.head.head().config();
        let features = features.into();
        check_inference_mode(&features)?;
        let (features, labels) =
            prepare_batch(features, labels, head_config.channels(), &self.head.head().device())?;
        let [sample_count, ..] = features.dims();
        if sample_count == 0 {
            return Ok(());
        }
        // A linear head pools its input itself, so it takes either layout.
        let batch_layout = head_config.variant().and(FeatureLayout::detect(&features));
        let layout = FeatureLayout::unify(self.layout, batch_layout)?;
        let features = if self.pooled.is_some() { features.with_cached_mean() } else { features };
        let class_count = self.config.count_known_classes(&head_config);
        let output = self.head.forward(features.clone()).truncate_classes(class_count);
        let (predicted_classes, table) = summarize(
            features.pixels(),
            output.pixel_logits(),
            output.unscaled_logits(),
            None,
            None,
        );
        let mut transaction = Transaction::default().register(table).register(labels);
        if self.baselines.needs_embeddings() {
            transaction = transaction.register(rows::l2_normalize(features.pooled()));
        }
        if self.pooled.is_some() {
            transaction = transaction.register(PooledFitter::compute_sample_statistics(&features));
        }
        let mut data = execute_read(transaction)?;
        let labels: Vec<i64> = data[1].iter().collect();
        check_labels(&labels, [sample_count, class_count])?;
        let rows: Vec<_> = parse_summary(&data[0]).collect();
        let (activations, errors): (Vec<_>, Vec<_>) =
            rows.iter().map(|row| (row.activation, row.error)).unzip();
        check_activations(&activations)?;
        check_finite(&errors)?;

        if let Some(statistics) = &mut self.statistics {
            statistics.add(features.clone(), predicted_classes)?;
        }
        if let Some(pooled) = &mut self.pooled {
            pooled.add(&features, as_f32_slice(&data[data.len() - 1]), &labels);
        }
        if self.baselines.needs_embeddings() {
            self.baselines.add(data.remove(2), &labels);
        }
        self.activation_range.include(&activations);
        self.activation_sum += activations.iter().sum::<f64>();
        labels
            .iter()
            .zip(rows)
            .for_each(|(&label, row)| self.accuracy.add(label as usize, row.class));
        self.layout = layout;
        Ok(())
    }

    /// Adds the features of input without content, such as noise and flat colours. The
    /// [guard](Score::Guard) stores them, and penalises a sample that is near one.
    ///
    /// # Errors
    ///
    /// As [`add`](Self::add), or [`Error::NegativesWithoutGuard`].
    pub fn add_negatives(&mut self, features: impl Into<Features>) -> Result<(), Error> {
        let Some(pooled) = self.pooled.as_mut().filter(|_| self.config.uses(Score::Guard)) else {
            return Err(Error::NegativesWithoutGuard);
        };
        let features = features.into();
        let channels = self.head.head().config().channels();
        check_inference_mode(&features)?;
        features.check_shape(channels)?;
        if features.dims()[0] > 0 {
            let mean_pixels = read_to_host(features.pooled())?;
            if let Some(index) = mean_pixels.iter().position(|value| !value.is_finite()) {
                return Err(Error::NonFiniteFeatures { index: index / channels });
            }
            pooled.negatives.extend(mean_pixels);
        }
        Ok(())
    }

    /// Adds the samples of a fitter with the same head and config.
    ///
    /// # Errors
    ///
    /// [`Error::ShardMismatch`] or [`Error::FeatureLayoutMismatch`].
    pub fn merge(&mut self, other: &Self) -> Result<(), Error> {
        if self.head.head().config() != other.head.head().config() {
            return Err(Error::ShardMismatch { property: "head" });
        }
        if self.weights_hash != other.weights_hash {
            return Err(Error::ShardMismatch { property: "head weights" });
        }
        let layout = FeatureLayout::unify(self.layout, other.layout)?;
        if self.config != other.config {
            return Err(Error::ShardMismatch { property: "config" });
        }
        if let (Some(statistics), Some(other)) = (&mut self.statistics, &other.statistics) {
            statistics.merge(other)?;
        }
        self.baselines.merge(&other.baselines);
        if let (Some(pooled), Some(other)) = (&mut self.pooled, &other.pooled) {
            pooled.merge(other);
        }
        self.activation_range.merge(other.activation_range);
        self.activation_sum += other.activation_sum;
        self.accuracy.merge(&other.accuracy);
        self.layout = layout;
        Ok(())
    }

    /// Finishes fitting.
    ///
    /// # Errors
    ///
    /// [`Error::EmptyStream`], [`Error::ZeroVariance`], or [`Error::ChanceAccuracy`] if the head does not classify the samples.
    pub fn finish(self) -> Result<Scorer, Error> {
        let sample_count = self.accuracy.count_samples();
        if sample_count == 0 {
            return Err(Error::EmptyStream { step: "fitting" });
        }
        self.accuracy.check_above_chance()?;
        let statistics = match self.statistics {
            Some(fitter) => fitter.finish()?,
            None => ClassStatistics {
                class_means: None,
                templates: None,
                mean_activation: self.activation_sum / sample_count as f64,
            },
        };
        let device = self.head.head().device();
        let pooled = match self.pooled {
            Some(fitter) => fitter.finish(&self.config, &device)?,
            None => PooledModels::default(),
        };
        let model = TrainedModel {
            baselines: self.baselines.finish(&device)?,
            pooled,
            head: self.head,
            statistics,
            activation_range: self.activation_range,
            layout: self.layout,
        };
        Ok(Scorer { config: self.config, model: Model::Trained(model) })
    }
}

/// Checks that the weights are finite, and returns their hash.
fn hash_finite_weights(head: &Head) -> Result<u64, Error> {
    struct WeightHasher(Result<DefaultHasher, Error>);
    impl ModuleVisitor for WeightHasher {
        fn visit_float<const D: usize>(&mut self, weight: &Param<Tensor<D>>) {
            let Ok(hasher) = &mut self.0 else { return };
            // On the host, since a GPU's compiler may assume that there is no NaN.
            match read_to_host(weight.val()) {
                Ok(values)
                    if values
                        .iter()
                        .fold(true, |is_finite, value| is_finite & value.is_finite()) =>
                {
                    hasher.write(bytemuck::cast_slice(&values));
                }
                Ok(_) => self.0 = Err(Error::NonFiniteWeights),
                Err(error) => self.0 = Err(error.into()),
            }
        }
    }
    let mut hasher = WeightHasher(Ok(DefaultHasher::new()));
    head.visit(&mut hasher);
    Ok(hasher.0?.finish())
}
