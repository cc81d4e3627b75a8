//! The scores of L2-normalised embeddings, and the guard against blank input.

use burn::tensor::{Device, Tensor};
use cssr_core::{Error, FileErrorKind, Head};
use cssr_kernels::ops::rows;

use super::distances::{DistanceMetric, RbfBank};

use super::kernel_ridge::KernelRidgeModel;
use super::negatives::Negatives;
use super::outliers::rescale_channels;
use super::reconstruction::ReconstructionTerm;
use super::scoring::FrozenScoring;
use super::stored::StoredSamples;
use crate::config::{Score, ScoringConfig};
use crate::record::{RecordReader, RecordWriter};
use crate::scores::DeviceScores;

const CHANNEL_SCALES_KEY: &str = "scales";
const EMBEDDINGS_KEY: &str = "kernel.embeddings";

#[derive(Debug, Clone)]
pub struct FrozenModel {
    /// `[1, channels]`, for embeddings with outlier channels.
    pub channel_scales: Option<Tensor<2>>,
    pub kernel_ridge: KernelRidgeModel,
    pub bank: StoredBank,
    /// `None` before format version 5.
    pub samples: Option<StoredSamples>,
}

/// How the bank is stored, and the terms that come with that format.
#[derive(Debug, Clone)]
#[allow(clippy::large_enum_variant, reason = "a model has one")]
pub enum StoredBank {
    /// As L2-normalised embeddings on the CPU, which the k-NN baseline stores too.
    Embeddings { embeddings: Tensor<2>, negatives: Option<Negatives> },
    /// As the operands of a matmul, in format version 2.
    Operands(ReconstructionTerm),
}

impl FrozenModel {
    /// The embeddings of the negatives, if it has any.
    pub fn get_negatives(&self) -> Option<Tensor<2>> {
        let StoredBank::Embeddings { negatives, .. } = &self.bank else { return None };
        Some(negatives.as_ref()?.embeddings.clone())
    }

    /// `[classes, channels]`.
    pub fn shape(&self) -> [usize; 2] {
        [self.kernel_ridge.class_count(), self.kernel_ridge.bank.mean().dims()[1]]
    }

    pub fn device(&self) -> Device {
        self.kernel_ridge.bank.mean().device()
    }

    /// The scores, and the class logits.
    pub fn launch(&self, embeddings: Tensor<2>) -> (DeviceScores, Tensor<2>) {
        let embeddings = match &self.channel_scales {
            Some(scales) => rescale_channels(embeddings, Some(scales)),
            None => rows::l2_normalize(embeddings),
        };
        let scores = self.kernel_ridge.score(&embeddings);
        let mut activations = rows::squared_norms(embeddings.clone());
        let mut columns = vec![scores.kernel_ridge, scores.local_distance];
        columns.extend(scores.class_offset);
        match &self.bank {
            StoredBank::Embeddings { negatives: Some(negatives), .. } => {
                // A product keeps the NaN that reports non-finite features.
                let is_kept = negatives.find_matches(embeddings, scores.max_log_kernel).bool_not();
                activations = activations.clone() * is_kept.float().cast(activations.dtype());
            }
            StoredBank::Embeddings { negatives: None, .. } => {}
            StoredBank::Operands(reconstruction) => columns.push(reconstruction.score(embeddings)),
        }
        (DeviceScores::Columns { classes: scores.classes, activations, columns }, scores.logits)
    }

    pub fn write(&self, writer: &mut RecordWriter) -> Result<(), Error> {
        if let Some(scales) = &self.channel_scales {
            writer.write_matrix(CHANNEL_SCALES_KEY, scales.clone())?;
        }
        self.kernel_ridge.write(writer)?;
        self.samples.iter().try_for_each(|samples| samples.write(writer))?;
        match &self.bank {
            StoredBank::Embeddings { embeddings, negatives } => {
                writer.write_matrix(EMBEDDINGS_KEY, embeddings.clone())?;
                negatives.as_ref().map_or(Ok(()), |negatives| negatives.write(writer))
            }
            StoredBank::Operands(reconstruction) => {
                self.kernel_ridge.bank.write(writer)?;
                reconstruction.write(writer)
            }
        }
    }

    pub fn read(
        head: Option<Head>,
        config: &ScoringConfig,
        reader: &mut RecordReader,
    ) -> Result<Self, FileErrorKind> {
        let last_score =
            if head.is_some() { Score::RelativeReconstruction } else { Score::ClassOffset };
        let scoring = match config.scores()[..] {
            [Score::KernelRidge, Score::LocalDistance, last] if last == last_score => {
                FrozenScoring::Norm
            }
            [Score::MaxOutput, Score::LocalDistance, last] if last == last_score => {
                FrozenScoring::Max
            }
            _ => {
                return Err(FileErrorKind::inconsistent(
                    "the scores are not those of a frozen model",
                ));
            }
        };
        let channel_scales =
            reader.read_optional_matrix(CHANNEL_SCALES_KEY, [1, reader.channels])?;
        if let Some(head) = head {
            let kernel_ridge =
                KernelRidgeModel::read(RbfBank::read(reader)?, scoring, false, reader)?;
            let bank = StoredBank::Operands(ReconstructionTerm::read(head, reader)?);
            return Ok(Self { channel_scales, kernel_ridge, bank, samples: None });
        }
        // The operands are derived on the CPU, as in fitting, so they are the same on every device.
        let embeddings = reader.read_host_matrix(EMBEDDINGS_KEY, None)?;
        let rescaled = rescale_channels(embeddings.clone(), channel_scales.as_ref());
        let metric = DistanceMetric::fit(rescaled.clone()).map_err(FileErrorKind::inconsistent)?;
        let bank = metric.create_bank(rescaled);
        let kernel_ridge = KernelRidgeModel::read(
            bank.truncate(bank.len(), reader.device),
            scoring,
            true,
            reader,
        )?;
        let negatives = Negatives::read(channel_scales.as_ref(), &metric, reader)?;
        Ok(Self {
            samples: StoredSamples::read(channel_scales.as_ref(), reader)?,
            channel_scales,
            kernel_ridge,
            bank: StoredBank::Embeddings { embeddings, negatives },
        })
    }
}
