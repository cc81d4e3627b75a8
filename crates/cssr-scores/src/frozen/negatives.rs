//! Examples of input without content, such as flat colours, which can lie close to a class.

use burn::tensor::{Bool, Device, Tensor};
use cssr_core::{Error, FileErrorKind};
use cssr_kernels::tensor::create_f32_tensor;

use super::distances::{DistanceMetric, RbfBank};
use super::hyperparameters::{MAX_NEGATIVE_REJECTION, MIN_DISTANCE};
use super::outliers::rescale_channels;
use crate::record::{RecordReader, RecordWriter};

const EMBEDDINGS_KEY: &str = "negatives.embeddings";
const RATIOS_KEY: &str = "negatives.ratios";

/// A sample matches a negative if its δ to that is below a ratio of its δ to the bank.
#[derive(Debug, Clone)]
pub struct Negatives {
    /// `[negatives, channels]`, L2-normalised, on the CPU.
    pub embeddings: Tensor<2>,
    bank: RbfBank,
    /// `[1, negatives]`.
    ratios: Tensor<2>,
}

impl Negatives {
    /// Sets each ratio to 1, or as far below as keeps the negative from matching training samples.
    /// Row i of `training` has the δ `nearest_distances[i]` to the nearest other group.
    pub fn fit(
        embeddings: Tensor<2>,
        channel_scales: Option<&Tensor<2>>,
        metric: &DistanceMetric,
        training: Tensor<2>,
        nearest_distances: &[f32],
        device: &Device,
    ) -> Result<Self, Error> {
        let bank = metric.create_bank(rescale_channels(embeddings.clone(), channel_scales));
        let count = bank.len();
        let distances = bank.compute_distances(training)?;
        let rank = (MAX_NEGATIVE_REJECTION * nearest_distances.len() as f64) as usize;
        let ratios = (0..count).map(|negative| {
            let column = distances[negative..].iter().step_by(count).zip(nearest_distances);
            let mut ratios: Vec<_> =
                column.map(|(distance, nearest)| distance / nearest.max(MIN_DISTANCE)).collect();
            ratios.select_nth_unstable_by(rank, f32::total_cmp).1.min(1.0)
        });
        let ratios = create_f32_tensor(ratios.collect(), [1, count], device);
        Ok(Self { embeddings, bank: bank.truncate(count, device), ratios })
    }

    /// `max_log_kernel` `[samples, 1]` is that of `embeddings` with the nearest training sample.
    pub fn find_matches(
        &self,
        embeddings: Tensor<2>,
        max_log_kernel: Tensor<2>,
    ) -> Tensor<1, Bool> {
        // Rounding must not make a copy of a training sample match.
        let limits = max_log_kernel.clamp_max(0.0) * self.ratios.clone();
        let margins = self.bank.compute_log_kernel(embeddings).clamp_max(0.0) - limits;
        margins.max_dim(1).squeeze_dim::<1>(1).greater_elem(MIN_DISTANCE)
    }

    pub fn write(&self, writer: &mut RecordWriter) -> Result<(), Error> {
        writer.write_matrix(EMBEDDINGS_KEY, self.embeddings.clone())?;
        writer.write_matrix(RATIOS_KEY, self.ratios.clone())
    }

    pub fn read(
        channel_scales: Option<&Tensor<2>>,
        metric: &DistanceMetric,
        reader: &mut RecordReader,
    ) -> Result<Option<Self>, FileErrorKind> {
        if !reader.has_matrix(EMBEDDINGS_KEY) {
            return Ok(None);
        }
        let embeddings = reader.read_host_matrix(EMBEDDINGS_KEY, None)?;
        let bank = metric.create_bank(rescale_channels(embeddings.clone(), channel_scales));
        let ratios = reader.read_matrix(RATIOS_KEY, Some(1), bank.len())?;
        Ok(Some(Self { embeddings, bank: bank.truncate(bank.len(), reader.device), ratios }))
    }
}
