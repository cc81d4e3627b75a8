//! The per-class statistics of the training set.

use burn::tensor::{DType, Device, Int, Tensor};
use cssr_core::{Error, Features};
use cssr_kernels::ops::gram::{ClassSums, max_classes_per_shard};
use cssr_kernels::tensor::{create_f32_tensor, read_to_host, split_range};

use super::templates::{GramTemplates, prepare_batch};
use crate::config::{Score, ScoringConfig};

/// Counts are accumulated in `f32`, which is exact up to this value.
const MAX_SAMPLES_PER_CLASS: u64 = 1 << 24;

/// The statistics of the samples predicted as each class.
#[derive(Debug, Clone)]
pub struct ClassStatistics {
    /// μ̃, `[classes, channels]`: each class's fraction of a channel's mean magnitude. It is zero for
    /// a dead channel and for a class never predicted, and `None` without the first-order score.
    pub class_means: Option<Tensor<2>>,
    /// `None` without the Gram score.
    pub templates: Option<GramTemplates>,
    /// The mean of `‖z‖₁` over all samples.
    pub mean_activation: f64,
}

/// Accumulates [`ClassStatistics`] on the device, without synchronising with it.
#[derive(Debug, Clone)]
pub struct StatisticsFitter {
    shards: Vec<ClassSums>,
    config: ScoringConfig,
    class_count: usize,
    channels: usize,
    sample_count: u64,
    device: Device,
}

impl StatisticsFitter {
    /// Allocates the sums that `config` needs.
    ///
    /// # Errors
    ///
    /// If a setting is out of range, or [`Error::TemplatesTooLarge`].
    pub fn new(
        config: &ScoringConfig,
        class_count: usize,
        channels: usize,
        device: &Device,
    ) -> Result<Self, Error> {
        config.validate(class_count, channels)?;
        let device = device.clone().without_autodiff();
        let options = (&device, DType::F32);
        let has_grams = config.uses(Score::Gram);
        let shard_size =
            if has_grams { max_classes_per_shard(channels, &device) } else { class_count };
        let shards = split_range(class_count, shard_size).map(|classes| ClassSums {
            first_class: classes.start,
            magnitudes: Tensor::zeros([classes.len(), channels + 1], options),
            grams: has_grams.then(|| {
                (Tensor::zeros([classes.len(), channels, channels], options), config.power)
            }),
        });
        Ok(Self {
            shards: shards.collect(),
            config: config.clone(),
            class_count,
            channels,
            sample_count: 0,
            device,
        })
    }

    /// Adds each sample of a batch to the statistics of its entry in `classes`.
    ///
    /// # Errors
    ///
    /// If the channel count is wrong, or there is not one class per sample. The values are checked
    /// by [`finish`](Self::finish).
    pub fn add(
        &mut self,
        features: impl Into<Features>,
        classes: Tensor<1, Int>,
    ) -> Result<(), Error> {
        let (features, classes) =
            prepare_batch(features.into(), classes, self.channels, &self.device)?;
        let shards = std::mem::take(&mut self.shards).into_iter();
        self.shards =
            shards.map(|sums| sums.accumulate(features.pixels(), classes.clone())).collect();
        self.sample_count += features.dims()[0] as u64;
        Ok(())
    }

    /// Adds the sums of another fitter, on this device or another of the same kind.
    ///
    /// # Errors
    ///
    /// [`Error::ShardMismatch`].
    pub fn merge(&mut self, other: &Self) -> Result<(), Error> {
        if (&self.config, self.class_count, self.channels)
            != (&other.config, other.class_count, other.channels)
        {
            return Err(Error::ShardMismatch { property: "config" });
        }
        if self.shards[0].magnitudes.dims() != other.shards[0].magnitudes.dims() {
            return Err(Error::ShardMismatch { property: "kind of device" });
        }
        for (shard, other) in self.shards.iter_mut().zip(other.shards.clone()) {
            shard.magnitudes.inplace(|sum| sum + other.magnitudes.to_device(&self.device));
            if let (Some((grams, _)), Some((other_grams, _))) = (&mut shard.grams, other.grams) {
                grams.inplace(|sum| sum + other_grams.to_device(&self.device));
            }
        }
        self.sample_count += other.sample_count;
        Ok(())
    }

    /// Divides the sums by the counts.
    ///
    /// # Errors
    ///
    /// [`Error::EmptyStream`], [`Error::NonFiniteStatistics`], [`Error::ClassOutOfRange`] or
    /// [`Error::TooManySamples`].
    pub fn finish(self) -> Result<ClassStatistics, Error> {
        let Self { class_count, channels, sample_count, .. } = self;
        if sample_count == 0 {
            return Err(Error::EmptyStream { step: "fitting" });
        }
        let mut sums = Vec::new();
        for shard in &self.shards {
            sums.extend(read_to_host(shard.magnitudes.clone())?);
        }
        let rows = || sums.chunks_exact(channels + 1).map(|row| (&row[..channels], row[channels]));
        if let Some(class) = rows().position(|(row, _)| !row.iter().all(|sum| sum.is_finite())) {
            return Err(Error::NonFiniteStatistics { class });
        }
        if let Some(class) = rows().position(|(_, count)| count as u64 >= MAX_SAMPLES_PER_CLASS) {
            return Err(Error::TooManySamples { class, limit: MAX_SAMPLES_PER_CLASS });
        }
        let counted: u64 = rows().map(|(_, count)| count as u64).sum();
        if counted != sample_count {
            let sample_count = sample_count.abs_diff(counted);
            return Err(Error::ClassOutOfRange { sample_count, class_count });
        }

        let inverse_counts: Vec<_> = rows().map(|(_, count)| count.max(1.0).recip()).collect();
        let class_means = self.config.uses(Score::FirstOrder).then(|| {
            let means = rows()
                .zip(&inverse_counts)
                .flat_map(|((row, _), scale)| row.iter().map(move |sum| sum * scale));
            let means = normalize_columns(means.collect(), channels);
            create_f32_tensor(means, [class_count, channels], &self.device)
        });
        let grams: Option<Vec<_>> =
            self.shards.into_iter().map(|shard| Some(shard.grams?.0)).collect();
        let total: f64 = rows().flat_map(|(row, _)| row).map(|&sum| f64::from(sum)).sum();
        Ok(ClassStatistics {
            class_means,
            templates: grams
                .map(|sums| GramTemplates::from_sums(sums, &inverse_counts, self.config.power)),
            mean_activation: total / sample_count as f64,
        })
    }
}

/// Scales each column of a row-major matrix to sum to 1. A column of zeros stays zero.
fn normalize_columns(mut values: Vec<f32>, column_count: usize) -> Vec<f32> {
    let mut totals = vec![0.0; column_count];
    for row in values.chunks_exact(column_count) {
        totals.iter_mut().zip(row).for_each(|(total, &value)| *total += f64::from(value));
    }
    for (value, &total) in values.iter_mut().zip(totals.iter().cycle()) {
        *value = if total > 0.0 { (f64::from(*value) / total) as f32 } else { 0.0 };
    }
    values
}
