//! Two scores from the distances to a bank of training samples: kernel ridge regression on the
//! classes, and a soft minimum of the locally scaled distances.

use burn::tensor::{Int, Tensor};
use cssr_core::{Error, FileErrorKind};
use cssr_kernels::ops::linear::{Activation, FrozenLinear};
use cssr_kernels::ops::rows;
use cssr_kernels::tensor::{create_f32_tensor, map_row_blocks};
use faer::Mat;

use super::distances::RbfBank;
use super::hyperparameters::{
    CLASS_RESPONSE_EXPONENT, LOCAL_NEIGHBOR_COUNT, LOCAL_TEMPERATURE, MIN_RADIUS, RBF_GAMMA,
    SCORE_RESPONSE_EXPONENT,
};
use super::scoring::FrozenScoring;
use crate::covariance::upload_matrix;
use crate::record::{RecordReader, RecordWriter};

const LOCAL_SCALES_KEY: &str = "kernel.closeness";
const REGRESSION_KEY: &str = "kernel.weights";
const CLASS_SCALES_KEY: &str = "kernel.class_scales";
const CLASS_OFFSETS_KEY: &str = "kernel.class_offsets";

/// What the out-of-fold scores say of one class.
#[derive(Debug, Clone, Copy)]
pub struct ClassCalibration {
    /// The mean output of the regression for this class on new samples of it.
    pub response: f64,
    /// Added to the score of a sample that is predicted as this class.
    pub offset: f64,
}

#[derive(Debug, Clone)]
pub struct KernelRidgeModel {
    pub bank: RbfBank,
    pub scoring: FrozenScoring,
    /// `[1, bank]`: see [`get_local_scale`].
    local_scales: Tensor<2>,
    /// From the kernel's values to each class's output.
    regression: FrozenLinear,
    /// `[1, classes]` each: the factors of the outputs in the argmax, and the score offsets.
    /// `None` in a model of format version 2.
    class_adjustments: Option<[Tensor<2>; 2]>,
}

pub struct KernelScores {
    pub classes: Tensor<1, Int>,
    /// `[samples, classes]`, whose argmax is the class.
    pub logits: Tensor<2>,
    pub kernel_ridge: Tensor<1>,
    pub local_distance: Tensor<1>,
    pub class_offset: Option<Tensor<1>>,
    /// `[samples, 1]`: the log kernel with the nearest stored sample.
    pub max_log_kernel: Tensor<2>,
}

impl KernelRidgeModel {
    /// `weights` has a row for each of the first samples of `bank`, and `radii` an entry for each.
    pub fn new(
        bank: RbfBank,
        radii: &[f32],
        mut weights: Mat<f64>,
        classes: &[ClassCalibration],
        scoring: FrozenScoring,
    ) -> Self {
        let device = bank.mean().device();
        let create_row = |values: Vec<f32>| {
            let shape = [1, values.len()];
            create_f32_tensor(values, shape, &device)
        };
        for (mut column, class) in weights.col_iter_mut().zip(classes) {
            column *= class.response.powf(SCORE_RESPONSE_EXPONENT);
        }
        weights.resize_with(bank.len(), classes.len(), |_, _| 0.0);
        let class_scales = classes.iter().map(|class| {
            class.response.powf(CLASS_RESPONSE_EXPONENT - SCORE_RESPONSE_EXPONENT) as f32
        });
        let class_offsets = classes.iter().map(|class| class.offset as f32);
        Self {
            local_scales: create_row(radii.iter().copied().map(get_local_scale).collect()),
            regression: FrozenLinear::without_bias(upload_matrix(weights.as_ref(), &device)),
            class_adjustments: Some([
                create_row(class_scales.collect()),
                create_row(class_offsets.collect()),
            ]),
            bank,
            scoring,
        }
    }

    pub fn class_count(&self) -> usize {
        self.regression.weights().dims()[1]
    }

    pub fn score(&self, embeddings: &Tensor<2>) -> KernelScores {
        // The local distance, the maximum log kernel, then each class's output.
        let table = map_row_blocks(embeddings, self.bank.len(), |block| {
            let log_kernel = self.bank.compute_log_kernel(block);
            let local_distance =
                compute_local_distance(log_kernel.clone(), Some(self.local_scales.clone()));
            let max_log_kernel = rows::top_k(log_kernel.clone(), None, 1);
            let outputs =
                self.regression.forward(rows::clamped_exp(log_kernel), Activation::Identity);
            Tensor::cat(vec![local_distance.unsqueeze_dim(1), max_log_kernel, outputs], 1)
        });
        let outputs = table.clone().narrow(1, 2, self.class_count());
        let class_outputs = match &self.class_adjustments {
            Some([scales, _]) => outputs.clone() * scales.clone(),
            None => outputs.clone(),
        };
        // The clamp keeps the argmax of a NaN row in range on every backend.
        let classes = class_outputs
            .clone()
            .argmax(1)
            .squeeze_dim::<1>(1)
            .clamp(0, self.class_count() as i64 - 1);
        KernelScores {
            class_offset: (self.class_adjustments.as_ref())
                .map(|[_, offsets]| offsets.clone().squeeze_dim::<1>(0).select(0, classes.clone())),
            classes,
            logits: class_outputs,
            kernel_ridge: match self.scoring {
                FrozenScoring::Norm => rows::squared_norms(outputs).sqrt(),
                FrozenScoring::Max => outputs.max_dim(1).squeeze_dim(1),
            },
            local_distance: table.clone().narrow(1, 0, 1).squeeze_dim(1),
            max_log_kernel: table.narrow(1, 1, 1),
        }
    }

    /// Writes everything but the bank.
    pub fn write(&self, writer: &mut RecordWriter) -> Result<(), Error> {
        if let Some([scales, offsets]) = &self.class_adjustments {
            writer.write_matrix(CLASS_SCALES_KEY, scales.clone())?;
            writer.write_matrix(CLASS_OFFSETS_KEY, offsets.clone())?;
        }
        writer.write_matrix(LOCAL_SCALES_KEY, self.local_scales.clone())?;
        writer.write_matrix(REGRESSION_KEY, self.regression.weights().clone())
    }

    pub fn read(
        bank: RbfBank,
        scoring: FrozenScoring,
        has_class_adjustments: bool,
        reader: &mut RecordReader,
    ) -> Result<Self, FileErrorKind> {
        let class_count = reader.class_count;
        let local_scales = reader.read_matrix(LOCAL_SCALES_KEY, Some(1), bank.len())?;
        let weights = reader.read_matrix(REGRESSION_KEY, Some(bank.len()), class_count)?;
        let mut read_row = |name| reader.read_matrix(name, Some(1), class_count);
        let class_adjustments = if has_class_adjustments {
            Some([read_row(CLASS_SCALES_KEY)?, read_row(CLASS_OFFSETS_KEY)?])
        } else {
            None
        };
        Ok(Self {
            bank,
            scoring,
            local_scales,
            regression: FrozenLinear::without_bias(weights),
            class_adjustments,
        })
    }
}

/// The factor from a log kernel to `−δ / (LOCAL_TEMPERATURE · √radius)`.
pub fn get_local_scale(radius: f32) -> f32 {
    (RBF_GAMMA * LOCAL_TEMPERATURE * radius.max(MIN_RADIUS).sqrt()).recip()
}

/// The local distance of each row of `log_kernel` `[samples, bank]` times `local_scales` `[1, bank]`.
pub fn compute_local_distance(log_kernel: Tensor<2>, local_scales: Option<Tensor<2>>) -> Tensor<1> {
    let k = LOCAL_NEIGHBOR_COUNT.min(log_kernel.dims()[1]);
    rows::log_sum_exp(rows::top_k(log_kernel, local_scales, k)) * LOCAL_TEMPERATURE
}
