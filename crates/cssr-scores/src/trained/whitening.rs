//! Centring and whitening, as one matmul.

use burn::tensor::{Device, Tensor};
use cssr_core::{Error, FileErrorKind};
use cssr_kernels::ops::linear::{Activation, FrozenLinear};
use faer::Mat;

use crate::covariance::{compute_whitening, upload_matrix};
use crate::record::{RecordReader, RecordWriter};

#[derive(Debug, Clone)]
pub struct Whitening(FrozenLinear);

impl Whitening {
    /// From `mean` `[channels, 1]` and the lower triangle of `covariance`, on the CPU.
    pub fn fit(mean: &Mat<f64>, covariance: Mat<f64>, shrinkage: f64) -> Result<Self, Error> {
        let matrix = compute_whitening(covariance, shrinkage)?;
        let bias = -(&matrix * mean);
        let [weights, bias] =
            [matrix, bias].map(|part| upload_matrix(part.transpose(), &Device::flex()));
        Ok(Self(FrozenLinear::new(weights, bias.squeeze_dim(0))))
    }

    pub fn to_device(&self, device: &Device) -> Self {
        Self(self.0.to_device(device))
    }

    pub fn forward(&self, embeddings: Tensor<2>) -> Tensor<2> {
        self.0.forward(embeddings, Activation::Identity)
    }

    pub fn write(&self, name: &str, writer: &mut RecordWriter) -> Result<(), Error> {
        writer.write_linear(name, &self.0)
    }

    pub fn read(name: &str, reader: &mut RecordReader) -> Result<Self, FileErrorKind> {
        reader.read_linear(name, reader.channels, Some(reader.channels)).map(Self)
    }
}
