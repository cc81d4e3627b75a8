//! [`Score::RelativeReconstruction`](crate::Score), which models of format version 2 contain.

use burn::tensor::Tensor;
use cssr_core::{Error, FileErrorKind, Head};
use cssr_kernels::ops::rows;

use super::hyperparameters::HEAD_INPUT_RMS;
use super::transform::FeatureTransform;
use crate::record::{RecordReader, RecordWriter};

/// The γ of those models' heads is this divided by the channel count.
const HEAD_GAMMA: f64 = 8.0;

#[derive(Debug, Clone)]
pub struct ReconstructionTerm {
    transform: FeatureTransform,
    head: Head,
}

impl ReconstructionTerm {
    pub fn score(&self, embeddings: Tensor<2>) -> Tensor<1> {
        let inputs = self.transform.forward(embeddings);
        let [_, channels] = inputs.dims();
        let mean_square = HEAD_INPUT_RMS.powi(2);
        let max_logit = self.head.forward(inputs.clone()).mean_logits().max_dim(1).squeeze_dim(1);
        let relative_norm = rows::squared_norms(inputs) / (mean_square * channels as f64);
        max_logit / (HEAD_GAMMA * mean_square) / relative_norm.clamp_min(1e-6).powf_scalar(0.75)
    }

    pub fn write(&self, writer: &mut RecordWriter) -> Result<(), Error> {
        writer.write_head(&self.head)?;
        self.transform.write(writer)
    }

    pub fn read(head: Head, reader: &mut RecordReader) -> Result<Self, FileErrorKind> {
        Ok(Self { transform: FeatureTransform::read(reader)?, head })
    }
}
