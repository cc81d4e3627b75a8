//! The kernel ridge score, local distance and radius of a trained backbone's whitened mean pixel.

use burn::tensor::{Device, Tensor};
use cssr_core::{Error, FileErrorKind};
use cssr_kernels::ops::linear::{Activation, FrozenLinear};
use cssr_kernels::ops::rows;
use cssr_kernels::tensor::{create_f32_tensor, map_row_blocks, read_to_host};

use super::whitening::Whitening;
use crate::covariance::{CovarianceSums, upload_matrix};
use crate::frozen::hyperparameters::RADIUS_NEIGHBOR_COUNT;
use crate::frozen::{
    DistanceMetric, RidgeRegression, Samples, compute_local_distance, get_local_scale,
};
use crate::record::{RecordReader, RecordWriter};

/// The multiple of its mean eigenvalue that is added to the within-class covariance's diagonal.
const SHRINKAGE: f64 = 1.0;
/// The number of stored samples, unless [`MIN_CENTERS_PER_CLASS`] makes it larger.
const BANK_SIZE: usize = 2048;
const MIN_CENTERS_PER_CLASS: usize = 4;

const WHITENING_KEY: &str = "whitened.transform";
const LOG_KERNEL_KEY: &str = "whitened.bank";
const LOCAL_SCALES_KEY: &str = "whitened.local_scales";
const REGRESSION_KEY: &str = "whitened.regression";

#[derive(Debug, Clone)]
pub struct NeighborModel {
    whitening: Whitening,
    /// From a unit vector to the log of its kernel with each stored sample.
    log_kernel: FrozenLinear,
    /// `[1, bank]`: see [`get_local_scale`].
    local_scales: Tensor<2>,
    /// From the kernel's values to each class's output.
    regression: FrozenLinear,
}

#[derive(Clone)]
pub struct NeighborScores {
    /// `[batch, classes]`: the regression's estimate of the one-hot class.
    pub class_outputs: Tensor<2>,
    pub local_distance: Tensor<1>,
    /// The squared norm after whitening, which the other two discard.
    pub squared_radius: Tensor<1>,
}

impl NeighborModel {
    /// `samples` are mean pixels, of which every prefix is balanced by class.
    pub fn fit(samples: Samples, device: &Device) -> Result<Self, Error> {
        let normalized = rows::l2_normalize(samples.to_tensor(&Device::flex()));
        let mut sums = CovarianceSums::new(samples.class_count, samples.channels());
        sums.add(&read_to_host(normalized.clone())?, samples.labels);
        let whitening = Whitening::fit(
            &sums.compute_mean(),
            sums.compute_within_class_covariance(),
            SHRINKAGE,
        )?;
        let whitened = rows::l2_normalize(whitening.forward(normalized));

        let bank_size =
            BANK_SIZE.max(MIN_CENTERS_PER_CLASS * samples.class_count).min(samples.len());
        let bank = whitened.clone().narrow(0, 0, bank_size);
        let metric = DistanceMetric::fit(bank.clone())?;
        let values = read_to_host(whitened)?;
        let centers = metric.create_bank(bank.clone());
        let mut distances = centers.compute_distances(bank.clone())?;
        let regression =
            RidgeRegression::fit(Samples { values: &values, ..samples }, centers, &|_| {})?;
        let local_scales = distances.chunks_mut(bank_size).map(compute_radius).map(get_local_scale);
        Ok(Self {
            whitening: whitening.to_device(device),
            log_kernel: metric.create_unit_log_kernel(bank).to_device(device),
            local_scales: create_f32_tensor(local_scales.collect(), [1, bank_size], device),
            regression: FrozenLinear::without_bias(upload_matrix(
                regression.weights.as_ref(),
                device,
            )),
        })
    }

    pub fn score(&self, mean_pixels: Tensor<2>) -> NeighborScores {
        let whitened = self.whitening.forward(rows::l2_normalize(mean_pixels));
        let [bank_size, class_count] = self.regression.weights().dims();
        let table = map_row_blocks(&rows::l2_normalize(whitened.clone()), bank_size, |block| {
            let log_kernel = self.log_kernel.forward(block, Activation::Identity);
            let local_distance =
                compute_local_distance(log_kernel.clone(), Some(self.local_scales.clone()));
            let outputs =
                self.regression.forward(rows::clamped_exp(log_kernel), Activation::Identity);
            Tensor::cat(vec![outputs, local_distance.unsqueeze_dim(1)], 1)
        });
        NeighborScores {
            squared_radius: rows::squared_norms(whitened),
            class_outputs: table.clone().narrow(1, 0, class_count),
            local_distance: table.narrow(1, class_count, 1).squeeze_dim(1),
        }
    }

    pub fn write(&self, writer: &mut RecordWriter) -> Result<(), Error> {
        self.whitening.write(WHITENING_KEY, writer)?;
        writer.write_linear(LOG_KERNEL_KEY, &self.log_kernel)?;
        writer.write_matrix(LOCAL_SCALES_KEY, self.local_scales.clone())?;
        writer.write_matrix(REGRESSION_KEY, self.regression.weights().clone())
    }

    pub fn read(reader: &mut RecordReader) -> Result<Self, FileErrorKind> {
        let log_kernel = reader.read_linear(LOG_KERNEL_KEY, reader.channels, None)?;
        let [bank_size] = log_kernel.bias().dims();
        let regression = reader.read_matrix(REGRESSION_KEY, Some(bank_size), reader.class_count)?;
        Ok(Self {
            whitening: Whitening::read(WHITENING_KEY, reader)?,
            log_kernel,
            local_scales: reader.read_matrix(LOCAL_SCALES_KEY, Some(1), bank_size)?,
            regression: FrozenLinear::without_bias(regression),
        })
    }
}

/// The mean δ to the nearest other samples. `distances` includes the sample's own, which is the lowest.
fn compute_radius(distances: &mut [f32]) -> f32 {
    let neighbor_count = RADIUS_NEIGHBOR_COUNT.min(distances.len() - 1);
    distances.select_nth_unstable_by(neighbor_count, f32::total_cmp);
    distances[..=neighbor_count].iter().sum::<f32>() / neighbor_count as f32
}
