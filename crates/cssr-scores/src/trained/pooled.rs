//! The scores that model a sample of the training set's mean pixels.

use burn::tensor::{Device, Tensor};
use cssr_core::{Error, Features, FileErrorKind};
use cssr_kernels::ops::interaction::compute_interaction;

use super::guard::Guard;

use super::neighbors::NeighborModel;
use super::reservoir::ClassReservoir;
use crate::config::{Score, ScoringConfig};
use crate::record::{RecordReader, RecordWriter};

/// The state of each of these scores that a config uses.
#[derive(Debug, Clone, Default)]
pub struct PooledModels {
    pub neighbors: Option<NeighborModel>,
    pub guard: Option<Guard>,
}

impl PooledModels {
    pub fn write(&self, writer: &mut RecordWriter) -> Result<(), Error> {
        self.neighbors.iter().try_for_each(|model| model.write(writer))?;
        self.guard.iter().try_for_each(|guard| guard.write(writer))
    }

    pub fn read(config: &ScoringConfig, reader: &mut RecordReader) -> Result<Self, FileErrorKind> {
        Ok(Self {
            neighbors: config
                .needs_neighbor_model()
                .then(|| NeighborModel::read(reader))
                .transpose()?,
            guard: config.uses(Score::Guard).then(|| Guard::read(reader)).transpose()?,
        })
    }
}

#[derive(Debug, Clone)]
pub struct PooledFitter {
    reservoir: ClassReservoir,
    /// The map size of each batch, without repeats; `None` for features that have no interaction.
    map_sizes: Vec<Option<[usize; 2]>>,
    /// Row-major mean pixels.
    pub negatives: Vec<f32>,
}

impl PooledFitter {
    /// `None` if `config` has none of these scores.
    pub fn new(config: &ScoringConfig, class_count: usize, channels: usize) -> Option<Self> {
        config.needs_pooled_models().then(|| Self {
            reservoir: ClassReservoir::new(class_count, channels),
            map_sizes: Vec::new(),
            negatives: Vec::new(),
        })
    }

    /// What [`add`](Self::add) takes of each sample, `[batch, channels + 1]`: its mean pixel and
    /// its interaction.
    pub fn compute_sample_statistics(features: &Features) -> Tensor<2> {
        let pooled = features.pooled();
        let interaction = match get_map_size(features) {
            Some(size) => {
                compute_interaction(features.pixels().values.clone(), size).unsqueeze_dim(1)
            }
            None => pooled.clone().narrow(1, 0, 1).zeros_like(),
        };
        Tensor::cat(vec![pooled, interaction], 1)
    }

    pub fn add(&mut self, features: &Features, sample_statistics: &[f32], labels: &[i64]) {
        self.record_map_size(get_map_size(features));
        for (row, &label) in sample_statistics.chunks(features.dims()[1] + 1).zip(labels) {
            let (&interaction, mean_pixel) = row.split_last().expect("a chunk is not empty");
            self.reservoir.add(label as usize, mean_pixel, interaction);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.reservoir.merge(&other.reservoir);
        self.negatives.extend(&other.negatives);
        other.map_sizes.iter().for_each(|&size| self.record_map_size(size));
    }

    fn record_map_size(&mut self, size: Option<[usize; 2]>) {
        if !self.map_sizes.contains(&size) {
            self.map_sizes.push(size);
        }
    }

    /// At least one sample must have been added.
    pub fn finish(self, config: &ScoringConfig, device: &Device) -> Result<PooledModels, Error> {
        let sample = self.reservoir.finish();
        let samples = sample.as_samples();
        // Interactions of different map sizes are not comparable.
        let map_size = if let [size] = self.map_sizes[..] { size } else { None };
        let fit_guard = || Guard::fit(&sample, map_size, self.negatives, device);
        Ok(PooledModels {
            neighbors: config
                .needs_neighbor_model()
                .then(|| NeighborModel::fit(samples, device))
                .transpose()?,
            guard: config.uses(Score::Guard).then(fit_guard).transpose()?,
        })
    }
}

fn get_map_size(features: &Features) -> Option<[usize; 2]> {
    features.map_size().filter(|&[height, width]| height > 1 && width > 1)
}
