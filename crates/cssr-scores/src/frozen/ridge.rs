//! Kernel ridge regression on one-hot classes, and its leave-fold-out outputs in closed form.
//!
//! With more samples than centres it uses the Nyström method: every sample contributes to the loss,
//! but only the centres get a weight.

use burn::tensor::{Device, Tensor};
use cssr_core::Error;
use cssr_kernels::ops::rows;
use cssr_kernels::tensor::read_to_host;
use faer::linalg::matmul::triangular::BlockStructure::{
    Rectangular, TriangularLower, TriangularUpper,
};
use faer::linalg::matmul::triangular::{BlockStructure, matmul};
use faer::linalg::solvers::Solve;
use faer::{Accum, Mat, MatRef, Side, get_global_parallelism};

use super::distances::RbfBank;
use super::hyperparameters::RIDGE;
use super::samples::Samples;
use crate::covariance::{add_outer_products, invert_cholesky_factor};

/// Exceeds the rounding error of the kernel matrix, which could make it indefinite.
const JITTER: f64 = 1e-3;
/// Folds are solved together until they have this many samples.
const CHUNK_SAMPLE_COUNT: usize = 2048;

/// Samples that are held out together.
#[derive(Debug, Clone)]
pub struct Fold {
    /// The indices of the samples, starting with those that are scored.
    pub samples: Vec<usize>,
    pub scored_count: usize,
}

pub struct RidgeRegression<'a> {
    samples: Samples<'a>,
    /// The first samples. A GPU may round matmul operands to TF32, so they are on the CPU.
    centers: RbfBank,
    /// The root of each class's sample weight.
    root_weights: Vec<f64>,
    /// The inverse of the Cholesky factor of the system.
    inverse_factor: Mat<f64>,
    /// `[centres, classes]`.
    pub weights: Mat<f64>,
}

impl<'a> RidgeRegression<'a> {
    pub fn fit(
        samples: Samples<'a>,
        centers: RbfBank,
        report_progress: &dyn Fn(f64),
    ) -> Result<Self, Error> {
        let center_count = centers.len();
        let is_exact = center_count == samples.len();
        let mean_class_size = samples.len() as f64 / samples.class_count as f64;
        // Half-way to balanced classes, so that large classes do not dominate a rare one.
        let root_weights: Vec<_> = samples
            .count_by_class()
            .iter()
            .map(|&size| (mean_class_size / size as f64).powf(0.25))
            .collect();

        let mut system = Mat::<f64>::zeros(center_count, center_count);
        let mut targets = Mat::<f64>::zeros(center_count, samples.class_count);
        let mut index = 0;
        for batch in samples.batches() {
            let mut kernel = compute_kernel(&centers, batch.to_tensor(&Device::flex()))?;
            for (mut column, &label) in kernel.col_iter_mut().zip(batch.labels) {
                let root_weight = root_weights[label as usize];
                if is_exact {
                    // (K + RIDGE · W⁻¹) · α = Y
                    system.col_mut(index).copy_from(&column);
                    system[(index, index)] += RIDGE / root_weight.powi(2);
                    targets[(index, label as usize)] = 1.0;
                } else {
                    // (Φ · W · Φᵀ + RIDGE · K) · α = Φ · W · Y
                    if index < center_count {
                        faer::zip!(system.col_mut(index), &column)
                            .for_each(|faer::unzip!(sum, value)| *sum += RIDGE * *value);
                        system[(index, index)] += RIDGE * JITTER;
                    }
                    column *= root_weight;
                    faer::zip!(targets.col_mut(label as usize), &column)
                        .for_each(|faer::unzip!(sum, value)| *sum += root_weight * *value);
                }
                index += 1;
            }
            if !is_exact {
                add_outer_products(&mut system, kernel.as_ref(), 1.0);
            }
            report_progress(index as f64 / samples.len() as f64);
        }
        let inverse_factor = invert_cholesky_factor(system).ok_or(Error::ZeroVariance)?;
        let whitened =
            multiply_triangular(inverse_factor.as_ref(), TriangularLower, targets.as_ref());
        let weights =
            multiply_triangular(inverse_factor.transpose(), TriangularUpper, whitened.as_ref());
        Ok(Self { samples, centers, root_weights, inverse_factor, weights })
    }

    /// The row-major outputs `[scored samples, classes]` of regressions that each omit one of `folds`.
    pub fn predict_held_out(&self, mut folds: &[Fold]) -> Result<Vec<f32>, Error> {
        let is_exact = self.centers.len() == self.samples.len();
        let mut outputs = Vec::new();
        while !folds.is_empty() {
            let mut indices = Vec::new();
            let mut fold_count = 0;
            while fold_count < folds.len() && indices.len() < CHUNK_SAMPLE_COUNT {
                indices.extend(&folds[fold_count].samples);
                fold_count += 1;
            }
            let nystrom = (!is_exact).then(|| self.compute_nystrom(&indices)).transpose()?;
            let mut first = 0;
            for fold in folds.split_off(..fold_count).expect("the count is within the slice") {
                let size = fold.samples.len();
                let errors = match &nystrom {
                    None => self.solve_exact_fold(fold),
                    Some((columns, residuals)) => self.solve_nystrom_fold(
                        fold,
                        columns.subcols(first, size),
                        residuals.subrows(first, size),
                    ),
                };
                for (errors, &index) in errors.row_iter().zip(&fold.samples[..fold.scored_count]) {
                    let label = self.samples.labels[index] as usize;
                    let scale = if is_exact { 1.0 } else { self.root_weights[label].recip() };
                    outputs.extend(
                        errors.iter().enumerate().map(|(class, error)| {
                            (f64::from(class == label) - scale * error) as f32
                        }),
                    );
                }
                first += size;
            }
        }
        Ok(outputs)
    }

    /// The held-out residuals of `fold`, from its block of the inverse system matrix.
    fn solve_exact_fold(&self, fold: &Fold) -> Mat<f64> {
        let (columns, weights) = self.gather_centers(&fold.samples);
        let mut block = Mat::zeros(fold.samples.len(), fold.samples.len());
        add_outer_products(&mut block, columns.transpose(), 1.0);
        block.lblt(Side::Lower).solve(weights)
    }

    /// The same, times the root weights, in the first rows. The fold's centres are constrained to
    /// weight 0: a new sample has no centre of its own, and so has lower outputs than a centre.
    fn solve_nystrom_fold(
        &self,
        fold: &Fold,
        columns: MatRef<f64>,
        residuals: MatRef<f64>,
    ) -> Mat<f64> {
        let centers: Vec<_> =
            fold.samples.iter().copied().filter(|&index| index < self.centers.len()).collect();
        let (center_columns, weights) = self.gather_centers(&centers);
        let columns = faer::concat![[columns, center_columns]];
        let mut block = Mat::zeros(columns.ncols(), columns.ncols());
        (0..fold.samples.len()).for_each(|index| block[(index, index)] = 1.0);
        add_outer_products(&mut block, columns.transpose(), -1.0);
        block.lblt(Side::Lower).solve(faer::concat![[residuals], [-weights]])
    }

    /// The columns of the inverse factor and the rows of the weights at `indices`.
    fn gather_centers(&self, indices: &[usize]) -> (Mat<f64>, Mat<f64>) {
        let mut columns = Mat::zeros(self.centers.len(), indices.len());
        columns
            .col_iter_mut()
            .zip(indices)
            .for_each(|(mut column, &index)| column.copy_from(self.inverse_factor.col(index)));
        (
            columns,
            Mat::from_fn(indices.len(), self.weights.ncols(), |row, class| {
                self.weights[(indices[row], class)]
            }),
        )
    }

    /// The whitened kernel columns and the residuals at `indices`, each times its root weight.
    fn compute_nystrom(&self, indices: &[usize]) -> Result<(Mat<f64>, Mat<f64>), Error> {
        let mut kernel =
            compute_kernel(&self.centers, self.samples.gather(indices, &Device::flex()).0)?;
        let labels = || indices.iter().map(|&index| self.samples.labels[index] as usize);
        kernel
            .col_iter_mut()
            .zip(labels())
            .for_each(|(mut column, label)| column *= self.root_weights[label]);
        let mut residuals = -(kernel.transpose() * &self.weights);
        labels()
            .enumerate()
            .for_each(|(row, label)| residuals[(row, label)] += self.root_weights[label]);
        Ok((
            multiply_triangular(self.inverse_factor.as_ref(), TriangularLower, kernel.as_ref()),
            residuals,
        ))
    }
}

/// `[centres, samples]`.
fn compute_kernel(centers: &RbfBank, embeddings: Tensor<2>) -> Result<Mat<f64>, Error> {
    let values = read_to_host(rows::clamped_exp(centers.compute_log_kernel(embeddings)))?;
    let values =
        MatRef::from_column_major_slice(&values, centers.len(), values.len() / centers.len());
    Ok(faer::zip!(values).map(|faer::unzip!(value)| f64::from(*value)))
}

fn multiply_triangular(lhs: MatRef<f64>, structure: BlockStructure, rhs: MatRef<f64>) -> Mat<f64> {
    let mut product = Mat::zeros(rhs.nrows(), rhs.ncols());
    matmul(
        &mut product,
        Rectangular,
        Accum::Replace,
        lhs,
        structure,
        rhs,
        Rectangular,
        1.0,
        get_global_parallelism(),
    );
    product
}

#[cfg(test)]
mod tests {
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};

    use super::super::distances::DistanceMetric;
    use super::*;

    /// Solves the weighted regression on the samples outside `fold` with dense matrices.
    fn refit_without(regression: &RidgeRegression, kernel: &Mat<f64>, fold: &Fold) -> Vec<f64> {
        let labels = regression.samples.labels;
        let kept: Vec<_> =
            (0..labels.len()).filter(|index| !fold.samples.contains(index)).collect();
        let get_weight = |index: usize| regression.root_weights[labels[index] as usize].powi(2);
        let targets =
            Mat::from_fn(kept.len(), 3, |row, class| f64::from(labels[kept[row]] == class as i64));
        let scored = &fold.samples[..fold.scored_count];
        let outputs = if kernel.nrows() == labels.len() {
            let system = Mat::from_fn(kept.len(), kept.len(), |row, column| {
                kernel[(kept[row], kept[column])]
                    + f64::from(row == column) * RIDGE / get_weight(kept[row])
            });
            Mat::from_fn(scored.len(), kept.len(), |row, column| {
                kernel[(scored[row], kept[column])]
            }) * system.partial_piv_lu().solve(targets)
        } else {
            // The remaining centres are the first `size` of `kept`.
            let size = kept.partition_point(|&index| index < kernel.nrows());
            let design =
                Mat::from_fn(size, kept.len(), |row, column| kernel[(kept[row], kept[column])]);
            let weighted = Mat::from_fn(size, kept.len(), |row, column| {
                design[(row, column)] * get_weight(kept[column])
            });
            let penalty = Mat::from_fn(size, size, |row, column| {
                RIDGE * (design[(row, column)] + JITTER * f64::from(row == column))
            });
            let weights = (&weighted * design.transpose() + penalty)
                .partial_piv_lu()
                .solve(weighted * targets);
            Mat::from_fn(scored.len(), size, |row, column| kernel[(kept[column], scored[row])])
                * weights
        };
        outputs.row_iter().flat_map(|row| row.iter().copied()).collect()
    }

    #[test]
    fn held_out_outputs_match_refitting() {
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(0);
        let values: Vec<f32> = (0..60 * 5).map(|_| rng.random_range(-1.0..1.0)).collect();
        let labels: Vec<_> = (0..60).map(|index| [0, 0, 0, 1, 1, 2][index % 6]).collect();
        let samples = Samples { values: &values, labels: &labels, class_count: 3 };
        let embeddings = samples.to_tensor(&Device::flex());
        let bank = DistanceMetric::fit(embeddings.clone()).unwrap().create_bank(embeddings.clone());
        let folds = [(vec![7], 1), (vec![5, 3, 41, 59], 2), ((10..40).collect(), 30)]
            .map(|(samples, scored_count)| Fold { samples, scored_count });
        for center_count in [60, 25] {
            let centers = bank.truncate(center_count, &Device::flex());
            let kernel = compute_kernel(&centers, embeddings.clone()).unwrap();
            let regression = RidgeRegression::fit(samples, centers, &|_| {}).unwrap();
            let expected: Vec<_> =
                folds.iter().flat_map(|fold| refit_without(&regression, &kernel, fold)).collect();
            let actual = regression.predict_held_out(&folds).unwrap();
            assert_eq!(actual.len(), expected.len());
            for (&actual, expected) in actual.iter().zip(expected) {
                assert!(
                    (f64::from(actual) - expected).abs() < 1e-4,
                    "{actual} != {expected} with {center_count} centres"
                );
            }
        }
    }
}
