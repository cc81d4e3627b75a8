//! The baseline scores: three of the logits, and three of the L2-normalised mean pixel.

mod gaussians;
mod neighbors;

use std::cell::LazyCell;

use burn::tensor::{Device, Tensor, TensorData};
use cssr_core::{Error, FileErrorKind, HeadOutput};
use cssr_kernels::ops::rows;

use gaussians::Gaussians;
use neighbors::{NeighborBank, Reservoir};

use crate::config::{Score, ScoringConfig};
use crate::covariance::CovarianceSums;
use crate::record::{RecordReader, RecordWriter};
use crate::scores::as_f32_slice;

/// The state of the baselines that a config uses.
#[derive(Debug, Clone)]
pub struct BaselineStatistics {
    gaussians: Option<Gaussians>,
    neighbors: Option<NeighborBank>,
}

impl BaselineStatistics {
    /// The column of each baseline in `config`, in the order of [`Score`]. `normalize` returns the
    /// L2-normalised embeddings, and is called only if a score needs them.
    pub fn score(
        &self,
        config: &ScoringConfig,
        output: &HeadOutput,
        normalize: impl FnOnce() -> Tensor<2>,
    ) -> Vec<Tensor<1>> {
        let embeddings = LazyCell::new(normalize);
        let mut columns = Vec::new();
        if config.uses(Score::MaxSoftmax) {
            columns.push(output.log_probs().max_dim(1).exp().squeeze_dim(1));
        }
        if config.uses(Score::MaxLogit) {
            columns.push(output.mean_logits().max_dim(1).squeeze_dim(1));
        }
        if config.uses(Score::Energy) {
            columns.push(rows::log_sum_exp(output.mean_logits()));
        }
        if let Some(bank) = &self.neighbors {
            columns.push(-bank.compute_kth_distance(&embeddings, config.neighbors));
        }
        if let Some(gaussians) = &self.gaussians {
            let class_distance = gaussians.compute_class_distance(&embeddings);
            if config.uses(Score::Mahalanobis) {
                columns.push(-class_distance.clone());
            }
            if config.uses(Score::RelativeMahalanobis) {
                columns.push(gaussians.compute_global_distance(&embeddings) - class_distance);
            }
        }
        columns
    }

    pub fn write(&self, writer: &mut RecordWriter) -> Result<(), Error> {
        if let Some(gaussians) = &self.gaussians {
            gaussians.write(writer)?;
        }
        if let Some(bank) = &self.neighbors {
            bank.write(writer)?;
        }
        Ok(())
    }

    pub fn read(config: &ScoringConfig, reader: &mut RecordReader) -> Result<Self, FileErrorKind> {
        Ok(Self {
            gaussians: config.needs_gaussians().then(|| Gaussians::read(reader)).transpose()?,
            neighbors: config
                .uses(Score::NearestNeighbor)
                .then(|| NeighborBank::read(reader))
                .transpose()?,
        })
    }
}

/// Accumulates [`BaselineStatistics`] from a stream, on the host.
#[derive(Debug, Clone)]
pub struct BaselineFitter {
    sums: Option<CovarianceSums>,
    reservoir: Option<Reservoir>,
}

impl BaselineFitter {
    pub fn new(config: &ScoringConfig, class_count: usize, channels: usize) -> Self {
        Self {
            sums: config.needs_gaussians().then(|| CovarianceSums::new(class_count, channels)),
            reservoir: config
                .uses(Score::NearestNeighbor)
                .then(|| Reservoir::new(config.bank_limit, channels)),
        }
    }

    pub fn needs_embeddings(&self) -> bool {
        self.sums.is_some() || self.reservoir.is_some()
    }

    /// Adds L2-normalised `embeddings` of shape `[samples, channels]`.
    pub fn add(&mut self, embeddings: TensorData, labels: &[i64]) {
        self.add_to_gaussians(as_f32_slice(&embeddings), labels);
        if let Some(reservoir) = &mut self.reservoir {
            reservoir.add(embeddings);
        }
    }

    pub fn add_to_gaussians(&mut self, embeddings: &[f32], labels: &[i64]) {
        if let Some(sums) = &mut self.sums {
            sums.add(embeddings, labels);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        if let (Some(sums), Some(other)) = (&mut self.sums, &other.sums) {
            sums.merge(other);
        }
        if let (Some(reservoir), Some(other)) = (&mut self.reservoir, &other.reservoir) {
            reservoir.merge(other);
        }
    }

    /// At least one sample must have been added.
    pub fn finish(self, device: &Device) -> Result<BaselineStatistics, Error> {
        Ok(BaselineStatistics {
            gaussians: self.sums.map(|sums| Gaussians::fit(&sums, device)).transpose()?,
            neighbors: self.reservoir.map(|reservoir| reservoir.finish(device)),
        })
    }
}
