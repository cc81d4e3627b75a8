//! The input transform of a head on frozen embeddings: optional whitening, centring and scaling.

use burn::tensor::{Device, Tensor};
use cssr_core::{Error, FileErrorKind};
use cssr_kernels::ops::linear::{Activation, FrozenLinear};
use cssr_kernels::ops::rows;
use cssr_kernels::tensor::create_f32_tensor;

use super::hyperparameters::HEAD_INPUT_RMS;
use super::samples::Samples;
use crate::covariance::MIN_VARIANCE;
use crate::record::{RecordReader, RecordWriter};

const WHITENING_KEY: &str = "space.whitening";
const MEAN_KEY: &str = "space.centre";
const SCALE_KEY: &str = "space.gain";

#[derive(Debug, Clone)]
pub struct FeatureTransform {
    /// In models of format version 2: applied first, and followed by L2 normalisation.
    whitening: Option<FrozenLinear>,
    /// `[1, channels]`.
    mean: Tensor<2>,
    /// `[1, 1]`.
    scale: Tensor<2>,
}

impl FeatureTransform {
    /// Fits on L2-normalised `samples`, and also returns their transformed values.
    pub fn fit(samples: Samples, device: &Device) -> (Self, Vec<f32>) {
        let channels = samples.channels();
        let mut values = samples.values.to_vec();
        let mut sums = vec![0.0; channels];
        let mut sum_of_squares = 0.0;
        for row in values.chunks(channels) {
            sums.iter_mut().zip(row).for_each(|(sum, &value)| *sum += f64::from(value));
            sum_of_squares += row.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>();
        }
        let sample_count = samples.len() as f64;
        let variance = sum_of_squares / sample_count
            - sums.iter().map(|sum| (sum / sample_count).powi(2)).sum::<f64>();
        let scale = (HEAD_INPUT_RMS * (channels as f64 / variance.max(MIN_VARIANCE)).sqrt()) as f32;
        let mean: Vec<_> = sums.iter().map(|sum| (sum / sample_count) as f32).collect();
        for row in values.chunks_mut(channels) {
            row.iter_mut().zip(&mean).for_each(|(value, mean)| *value = (*value - mean) * scale);
        }
        let mean = create_f32_tensor(mean, [1, channels], device);
        (
            Self { whitening: None, mean, scale: create_f32_tensor(vec![scale], [1, 1], device) },
            values,
        )
    }

    pub fn forward(&self, embeddings: Tensor<2>) -> Tensor<2> {
        let embeddings = match &self.whitening {
            Some(whitening) => {
                rows::l2_normalize(whitening.forward(embeddings, Activation::Identity))
            }
            None => embeddings,
        };
        (embeddings - self.mean.clone()) * self.scale.clone()
    }

    pub fn write(&self, writer: &mut RecordWriter) -> Result<(), Error> {
        if let Some(whitening) = &self.whitening {
            writer.write_matrix(WHITENING_KEY, whitening.weights().clone())?;
        }
        writer.write_matrix(MEAN_KEY, self.mean.clone())?;
        writer.write_matrix(SCALE_KEY, self.scale.clone())
    }

    pub fn is_stored_in(reader: &RecordReader) -> bool {
        reader.has_matrix(MEAN_KEY)
    }

    pub fn read(reader: &mut RecordReader) -> Result<Self, FileErrorKind> {
        let channels = reader.channels;
        Ok(Self {
            whitening: reader
                .read_optional_matrix(WHITENING_KEY, [channels; 2])?
                .map(FrozenLinear::without_bias),
            mean: reader.read_matrix(MEAN_KEY, Some(1), channels)?,
            scale: reader.read_matrix(SCALE_KEY, Some(1), 1)?,
        })
    }
}
