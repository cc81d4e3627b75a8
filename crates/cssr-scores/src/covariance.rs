//! Class means and covariances of embeddings, accumulated on the host.

use burn::tensor::{Device, Tensor};
use cssr_core::Error;
use cssr_kernels::parallel::{choose_thread_count, for_each, split_triangle_rows};
use cssr_kernels::tensor::create_f32_tensor;
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt::factor::{cholesky_in_place, cholesky_in_place_scratch};
use faer::linalg::matmul::triangular::{BlockStructure, matmul};
use faer::linalg::triangular_inverse::invert_lower_triangular;
use faer::prelude::default;
use faer::{Accum, Mat, MatRef, Par, get_global_parallelism};

/// A total variance of unit vectors below this is `f32` rounding error.
pub const MIN_VARIANCE: f64 = 1e-12;

/// First and second moments in `f64`, since a covariance is a small difference between them.
#[derive(Debug, Clone)]
pub struct CovarianceSums {
    class_counts: Vec<f64>,
    /// `[channels, classes]`.
    class_sums: Mat<f64>,
    /// The lower triangle of `Σ x·xᵀ`.
    outer_products: Mat<f64>,
}

impl CovarianceSums {
    pub fn new(class_count: usize, channels: usize) -> Self {
        Self {
            class_counts: vec![0.0; class_count],
            class_sums: Mat::zeros(channels, class_count),
            outer_products: Mat::zeros(channels, channels),
        }
    }

    /// Adds row-major `embeddings`, one per label.
    pub fn add(&mut self, embeddings: &[f32], labels: &[i64]) {
        let (channels, class_count) = self.class_sums.shape();
        // Per-thread sums avoid contention, but pay off only with many samples.
        let thread_count = choose_thread_count(embeddings.len() * channels);
        let chunk_size = labels.len().div_ceil(thread_count);
        if thread_count == 1 || chunk_size < 4 * (channels + class_count) {
            return self.add_blocks(embeddings, labels, thread_count);
        }
        let mut partial_sums = vec![Self::new(class_count, channels); thread_count];
        let chunks = embeddings.chunks(chunk_size * channels).zip(labels.chunks(chunk_size));
        for_each(
            thread_count,
            partial_sums.iter_mut().zip(chunks),
            || (),
            |(), (sums, (embeddings, labels))| sums.add_blocks(embeddings, labels, 1),
        );
        partial_sums.iter().for_each(|sums| self.merge(sums));
    }

    fn add_blocks(&mut self, embeddings: &[f32], labels: &[i64], thread_count: usize) {
        let channels = self.class_sums.nrows();
        let block_size = if thread_count == 1 { 256 } else { 1024 };
        let mut block = Vec::new();
        for (embeddings, labels) in
            embeddings.chunks(block_size * channels).zip(labels.chunks(block_size))
        {
            block.clear();
            block.extend(embeddings.iter().copied().map(f64::from));
            for (sample, &label) in block.chunks(channels).zip(labels) {
                self.class_counts[label as usize] += 1.0;
                let sums = self.class_sums.col_as_slice_mut(label as usize);
                sums.iter_mut().zip(sample).for_each(|(sum, value)| *sum += value);
            }
            let columns = MatRef::from_column_major_slice(&block, channels, labels.len());
            add_outer_products_with_threads(&mut self.outer_products, columns, 1.0, thread_count);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.class_counts
            .iter_mut()
            .zip(&other.class_counts)
            .for_each(|(count, other)| *count += other);
        self.class_sums += &other.class_sums;
        self.outer_products += &other.outer_products;
    }

    /// The mean of all samples, `[channels, 1]`.
    pub fn compute_mean(&self) -> Mat<f64> {
        let sample_count = self.count_samples();
        Mat::from_fn(self.class_sums.nrows(), 1, |row, _| {
            self.class_sums.row(row).sum() / sample_count
        })
    }

    /// A column for each class that has samples: `map(channel, class sum, class count)`.
    pub fn map_class_sums(&self, map: impl Fn(usize, f64, f64) -> f64) -> Mat<f64> {
        let classes: Vec<_> =
            (0..self.class_counts.len()).filter(|&class| self.class_counts[class] > 0.0).collect();
        Mat::from_fn(self.class_sums.nrows(), classes.len(), |row, column| {
            let class = classes[column];
            map(row, self.class_sums[(row, class)], self.class_counts[class])
        })
    }

    /// The lower triangle of the pooled within-class covariance.
    pub fn compute_within_class_covariance(&self) -> Mat<f64> {
        let sample_count = self.count_samples();
        self.compute_covariance(
            &self.map_class_sums(|_, sum, count| sum / (count * sample_count).sqrt()),
        )
    }

    /// The lower triangle of the second moment minus the outer products of the columns of `means`.
    pub fn compute_covariance(&self, means: &Mat<f64>) -> Mat<f64> {
        let mut covariance = &self.outer_products / self.count_samples();
        add_outer_products(&mut covariance, means.as_ref(), -1.0);
        covariance
    }

    fn count_samples(&self) -> f64 {
        self.class_counts.iter().sum()
    }
}

/// Adds `scale · columns · columnsᵀ` to the lower triangle of `target`.
pub fn add_outer_products(target: &mut Mat<f64>, columns: MatRef<f64>, scale: f64) {
    let thread_count = choose_thread_count(columns.nrows().pow(2) * columns.ncols());
    add_outer_products_with_threads(target, columns, scale, thread_count);
}

fn add_outer_products_with_threads(
    target: &mut Mat<f64>,
    columns: MatRef<f64>,
    scale: f64,
    thread_count: usize,
) {
    let band_count = if thread_count > 1 { 2 * thread_count } else { 1 };
    let mut remaining = target.as_mut();
    let mut jobs = Vec::new();
    for band in split_triangle_rows(columns.nrows(), band_count) {
        let (diagonal, _, below, corner) = remaining.split_at_mut(band.len(), band.len());
        jobs.push((band, diagonal, below));
        remaining = corner;
    }
    for_each(
        thread_count,
        jobs.into_iter(),
        || (),
        |(), (band, diagonal, below)| {
            use BlockStructure::{Rectangular, TriangularLower};
            let (band_rows, later_rows) = columns.get(band.start.., ..).split_at_row(band.len());
            let rhs = band_rows.transpose();
            for (target, structure, lhs) in
                [(diagonal, TriangularLower, band_rows), (below, Rectangular, later_rows)]
            {
                matmul(
                    target,
                    structure,
                    Accum::Add,
                    lhs,
                    Rectangular,
                    rhs,
                    Rectangular,
                    scale,
                    Par::Seq,
                );
            }
        },
    );
}

/// The inverse of the Cholesky factor of the lower triangle of `matrix`; `None` unless it is
/// positive definite.
pub fn invert_cholesky_factor(mut matrix: Mat<f64>) -> Option<Mat<f64>> {
    let size = matrix.nrows();
    // For small matrices, waking faer's threads costs more than it saves.
    let parallelism = if size < 1024 { Par::Seq } else { get_global_parallelism() };
    let mut scratch =
        MemBuffer::new(cholesky_in_place_scratch::<f64>(size, parallelism, default()));
    cholesky_in_place(
        matrix.as_mut(),
        default(),
        parallelism,
        MemStack::new(&mut scratch),
        default(),
    )
    .ok()?;
    let mut inverse = Mat::zeros(size, size);
    invert_lower_triangular(inverse.as_mut(), matrix.as_ref(), parallelism);
    Some(inverse)
}

/// The inverse of the Cholesky factor of `covariance`, after `shrinkage` times its mean eigenvalue
/// is added to its diagonal.
pub fn compute_whitening(mut covariance: Mat<f64>, shrinkage: f64) -> Result<Mat<f64>, Error> {
    let channels = covariance.nrows();
    let total_variance = covariance.diagonal().column_vector().sum().max(0.0);
    for index in 0..channels {
        covariance[(index, index)] += shrinkage * total_variance / channels as f64 + MIN_VARIANCE;
    }
    // The rounding error of constant, large values can exceed the shrinkage.
    invert_cholesky_factor(covariance).ok_or(Error::ZeroVariance)
}

/// Rounds `matrix` to `f32`, on `device`.
pub fn upload_matrix(matrix: MatRef<f64>, device: &Device) -> Tensor<2> {
    let values = matrix.row_iter().flat_map(|row| row.iter().map(|&value| value as f32));
    create_f32_tensor(values.collect(), matrix.shape().into(), device)
}
