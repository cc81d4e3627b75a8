//! A linear probe with every baseline score.

use burn::tensor::{DType, Device, Tensor};
use cssr_core::{Error, FileErrorKind, Head, LinearHeadConfig};
use cssr_kernels::ops::rows;

use super::hyperparameters::{HEAD_INPUT_RMS, PROBE_C};
use super::samples::Samples;
use super::training::TrainingConfig;
use super::transform::FeatureTransform;
use crate::baselines::{BaselineFitter, BaselineStatistics};
use crate::config::ScoringConfig;
use crate::record::{RecordReader, RecordWriter};
use crate::scores::DeviceScores;

#[derive(Debug, Clone)]
pub struct LinearProbe {
    transform: FeatureTransform,
    pub head: Head,
    baselines: BaselineStatistics,
}

impl LinearProbe {
    /// Fits the baselines of `config` on L2-normalised `samples`.
    pub fn fit(
        samples: Samples,
        config: &ScoringConfig,
        seed: u64,
        device: &Device,
    ) -> Result<Self, Error> {
        let class_count = samples.class_count;
        let channels = samples.channels();
        let squared_norm = HEAD_INPUT_RMS.powi(2) * channels as f64;
        let training = TrainingConfig {
            step_count: 300,
            batch_size: class_count.max(256),
            max_learning_rate: 0.2 / squared_norm.sqrt(),

            l2_penalty: (squared_norm / (PROBE_C * samples.len() as f64)) as f32,
            seed,
        };
        let head_config = LinearHeadConfig::new(channels, class_count);
        let options = (device, DType::F32);
        let head = head_config.init_with(
            Tensor::zeros([channels, class_count], options),
            Tensor::zeros([class_count], options),
        )?;
        let (transform, inputs) = FeatureTransform::fit(samples, device);
        let head = training.train(head, Samples { values: &inputs, ..samples });
        // A term common to all logits does not affect the loss and is zero at the optimum, but drifts under Adam.
        let weight = head.weight.val();
        let bias = head.bias.val();
        let head = head_config
            .init_with(weight.clone() - weight.mean_dim(1), bias.clone() - bias.mean())?;

        let mut fitter = BaselineFitter::new(config, class_count, channels);
        // The samples are in random order, so the first ones are as uniform a draw as the reservoir's.
        let stored = samples.truncate(config.bank_limit);
        fitter.add(stored.to_data(), stored.labels);
        fitter.add_to_gaussians(
            &samples.values[stored.values.len()..],
            &samples.labels[stored.len()..],
        );
        Ok(Self { transform, head: head.into(), baselines: fitter.finish(device)? })
    }

    /// The scores, and the class logits.
    pub fn launch(
        &self,
        embeddings: Tensor<2>,
        config: &ScoringConfig,
    ) -> (DeviceScores, Tensor<2>) {
        let embeddings = rows::l2_normalize(embeddings);
        let output = self.head.forward(self.transform.forward(embeddings.clone()));
        let scores = DeviceScores::Columns {
            classes: output.predicted_classes(),
            activations: rows::squared_norms(embeddings.clone()),
            columns: self.baselines.score(config, &output, || embeddings),
        };
        (scores, output.mean_logits())
    }

    pub fn write(&self, writer: &mut RecordWriter) -> Result<(), Error> {
        writer.write_head(&self.head)?;
        self.transform.write(writer)?;
        self.baselines.write(writer)
    }

    pub fn is_stored_in(reader: &RecordReader) -> bool {
        FeatureTransform::is_stored_in(reader)
    }

    pub fn read(
        head: Head,
        config: &ScoringConfig,
        reader: &mut RecordReader,
    ) -> Result<Self, FileErrorKind> {
        let transform = FeatureTransform::read(reader)?;
        Ok(Self { transform, head, baselines: BaselineStatistics::read(config, reader)? })
    }
}
