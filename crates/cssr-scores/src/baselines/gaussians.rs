//! Mahalanobis distances: to each class's mean under the pooled within-class covariance, and to
//! the global mean under the total covariance.

use burn::tensor::{Device, Tensor};
use cssr_core::{Error, FileErrorKind};
use cssr_kernels::ops::linear::{Activation, FrozenLinear};
use cssr_kernels::ops::rows;

use crate::covariance::{CovarianceSums, compute_whitening, upload_matrix};
use crate::record::{RecordReader, RecordWriter};

/// The fraction of its mean eigenvalue that is added to a covariance's diagonal.
const SHRINKAGE: f64 = 0.01;

const MEAN_KEY: &str = "gaussians.centre";
const WITHIN_CLASS_KEY: &str = "gaussians.within";
const GLOBAL_KEY: &str = "gaussians.overall";
const CLASS_MEANS_KEY: &str = "gaussians.means";

#[derive(Debug, Clone)]
pub struct Gaussians {
    /// `[1, channels]`.
    mean: Tensor<2>,
    within_class_whitening: FrozenLinear,
    global_whitening: FrozenLinear,
    /// From a whitened sample y to `y·mean − ‖mean‖² / 2` for each class.
    discriminants: FrozenLinear,
}

impl Gaussians {
    /// From `[1, D]`, `[D, D]`, `[D, D]` and the whitened class means `[classes, D]`.
    fn new([mean, within_class, global, class_means]: [Tensor<2>; 4]) -> Self {
        let bias = rows::squared_norms(class_means.clone()) * -0.5;
        Self {
            mean,
            within_class_whitening: FrozenLinear::without_bias(within_class),
            global_whitening: FrozenLinear::without_bias(global),
            discriminants: FrozenLinear::new(class_means.transpose(), bias),
        }
    }

    /// `sums` must hold a sample. A class without samples has no mean.
    pub fn fit(sums: &CovarianceSums, device: &Device) -> Result<Self, Error> {
        let mean = sums.compute_mean();
        let within_class = compute_whitening(sums.compute_within_class_covariance(), SHRINKAGE)?;
        let global = compute_whitening(sums.compute_covariance(&mean), SHRINKAGE)?;
        let class_means =
            &within_class * sums.map_class_sums(|row, sum, count| sum / count - mean[(row, 0)]);
        Ok(Self::new(
            [mean, within_class, global, class_means]
                .map(|matrix| upload_matrix(matrix.transpose(), device)),
        ))
    }

    /// The squared distance to the nearest class.
    pub fn compute_class_distance(&self, embeddings: &Tensor<2>) -> Tensor<1> {
        let whitened = self.whiten(&self.within_class_whitening, embeddings);
        let max_discriminant =
            self.discriminants.forward(whitened.clone(), Activation::Identity).max_dim(1);
        rows::squared_norms(whitened) - max_discriminant.squeeze_dim(1) * 2.0
    }

    /// The squared distance to the mean of all samples.
    pub fn compute_global_distance(&self, embeddings: &Tensor<2>) -> Tensor<1> {
        rows::squared_norms(self.whiten(&self.global_whitening, embeddings))
    }

    fn whiten(&self, whitening: &FrozenLinear, embeddings: &Tensor<2>) -> Tensor<2> {
        whitening.forward(embeddings.clone() - self.mean.clone(), Activation::Identity)
    }

    pub fn write(&self, writer: &mut RecordWriter) -> Result<(), Error> {
        writer.write_matrix(MEAN_KEY, self.mean.clone())?;
        writer.write_matrix(WITHIN_CLASS_KEY, self.within_class_whitening.weights().clone())?;
        writer.write_matrix(GLOBAL_KEY, self.global_whitening.weights().clone())?;
        writer.write_matrix(CLASS_MEANS_KEY, self.discriminants.weights().clone().transpose())
    }

    pub fn read(reader: &mut RecordReader) -> Result<Self, FileErrorKind> {
        let channels = reader.channels;
        Ok(Self::new([
            reader.read_matrix(MEAN_KEY, Some(1), channels)?,
            reader.read_matrix(WITHIN_CLASS_KEY, Some(channels), channels)?,
            reader.read_matrix(GLOBAL_KEY, Some(channels), channels)?,
            reader.read_matrix(CLASS_MEANS_KEY, None, channels)?,
        ]))
    }
}
