//! Squared distances to a bank of samples, as one matmul.

use burn::tensor::{Device, Tensor};
use cssr_core::{Error, FileErrorKind};
use cssr_kernels::ops::linear::{Activation, FrozenLinear};
use cssr_kernels::ops::rows;
use cssr_kernels::tensor::{create_f32_tensor, read_to_host};

use super::hyperparameters::RBF_GAMMA;
use crate::covariance::MIN_VARIANCE;
use crate::record::{RecordReader, RecordWriter};

const MEAN_KEY: &str = "kernel.centre";
const WEIGHTS_KEY: &str = "kernel.bank";
const BIAS_KEY: &str = "kernel.bias";

/// Defines δ: a squared distance divided by its mean among reference samples.
#[derive(Debug, Clone)]
pub struct DistanceMetric {
    /// `[1, channels]`. Distances are computed around it, so that a common offset costs no precision.
    mean: Tensor<2>,
    /// From a squared distance to `RBF_GAMMA · δ`.
    scale: f32,
}

impl DistanceMetric {
    /// From L2-normalised reference embeddings `[samples, channels]`.
    pub fn fit(embeddings: Tensor<2>) -> Result<Self, Error> {
        let mean = embeddings.clone().mean_dim(0);
        let variance = read_to_host(rows::squared_norms(embeddings - mean.clone()).mean())?[0];
        if f64::from(variance) < MIN_VARIANCE {
            return Err(Error::ZeroVariance);
        }
        // The mean squared distance between two samples is twice their variance.
        Ok(Self { mean, scale: RBF_GAMMA / (2.0 * variance) })
    }

    pub fn create_bank(&self, embeddings: Tensor<2>) -> RbfBank {
        let [sample_count, _] = embeddings.dims();
        let centered = embeddings - self.mean.clone();
        let bias = rows::squared_norms(centered.clone()) * -self.scale;
        let norm_weights = create_f32_tensor(
            vec![-self.scale; sample_count],
            [sample_count, 1],
            &self.mean.device(),
        );
        let weights = Tensor::cat(vec![centered * (2.0 * self.scale), norm_weights], 1).transpose();
        RbfBank { mean: self.mean.clone(), log_kernel: FrozenLinear::new(weights, bias) }
    }

    /// From a unit vector to the log of its kernel with each of the unit vectors `embeddings`.
    pub fn create_unit_log_kernel(&self, embeddings: Tensor<2>) -> FrozenLinear {
        let [sample_count, _] = embeddings.dims();
        let bias = create_f32_tensor(
            vec![-2.0 * self.scale; sample_count],
            [sample_count],
            &embeddings.device(),
        );
        FrozenLinear::new((embeddings * (2.0 * self.scale)).transpose(), bias)
    }

    /// The row-major matrix of δ between all pairs of `embeddings`.
    pub fn compute_pairwise(&self, embeddings: Tensor<2>) -> Result<Vec<f32>, Error> {
        self.create_bank(embeddings.clone()).compute_distances(embeddings)
    }
}

#[derive(Debug, Clone)]
pub struct RbfBank {
    mean: Tensor<2>,
    /// From `[x, ‖x‖²]` to the log of the kernel with each stored sample.
    log_kernel: FrozenLinear,
}

impl RbfBank {
    /// The first `sample_count` stored samples, on `device`.
    pub fn truncate(&self, sample_count: usize, device: &Device) -> Self {
        let weights = self
            .log_kernel
            .weights()
            .clone()
            .transpose()
            .narrow(0, 0, sample_count)
            .to_device(device);
        let bias = self.log_kernel.bias().clone().narrow(0, 0, sample_count).to_device(device);
        Self {
            mean: self.mean.clone().to_device(device),
            log_kernel: FrozenLinear::new(weights.transpose(), bias),
        }
    }

    pub fn len(&self) -> usize {
        self.log_kernel.bias().dims()[0]
    }

    /// `[1, channels]`, on the bank's device.
    pub fn mean(&self) -> &Tensor<2> {
        &self.mean
    }

    /// `−RBF_GAMMA · δ`, `[samples, bank]`.
    pub fn compute_log_kernel(&self, embeddings: Tensor<2>) -> Tensor<2> {
        let centered = embeddings - self.mean.clone();
        let squared_norms = rows::squared_norms(centered.clone()).unsqueeze_dim(1);
        self.log_kernel.forward(Tensor::cat(vec![centered, squared_norms], 1), Activation::Identity)
    }

    /// δ `[samples, bank]`, row-major on the host.
    pub fn compute_distances(&self, embeddings: Tensor<2>) -> Result<Vec<f32>, Error> {
        let mut distances = read_to_host(self.compute_log_kernel(embeddings))?;
        distances.iter_mut().for_each(|value| *value = (*value * -RBF_GAMMA.recip()).max(0.0));
        Ok(distances)
    }

    /// Writes the layout of format version 2, which stored the matmul's operands.
    pub fn write(&self, writer: &mut RecordWriter) -> Result<(), Error> {
        writer.write_matrix(MEAN_KEY, self.mean.clone())?;
        writer.write_matrix(WEIGHTS_KEY, self.log_kernel.weights().clone().transpose())?;
        writer.write_matrix(BIAS_KEY, self.log_kernel.bias().clone().unsqueeze())
    }

    pub fn read(reader: &mut RecordReader) -> Result<Self, FileErrorKind> {
        let weights = reader.read_matrix(WEIGHTS_KEY, None, reader.channels + 1)?;
        let bias = reader.read_matrix(BIAS_KEY, Some(1), weights.dims()[0])?;
        Ok(Self {
            mean: reader.read_matrix(MEAN_KEY, Some(1), reader.channels)?,
            log_kernel: FrozenLinear::new(weights.transpose(), bias.squeeze_dim(0)),
        })
    }
}
