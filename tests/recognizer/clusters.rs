//! Seeded embeddings of a frozen backbone.

use burn::tensor::{Int, Tensor};
use cssr::Recognizer;
use cssr_workspace::get_test_device;

use crate::support::*;

pub const DIMENSION: usize = 20;

/// Gaussian clusters. Sample `i` has the label `axes[i % axes.len()]`, and its mean is that unit vector.
pub fn sample_clusters(axes: &[usize], sample_count: usize, seed: u64) -> (Tensor<2>, Vec<usize>) {
    let labels: Vec<_> = axes.iter().copied().cycle().take(sample_count).collect();
    let indices: Vec<_> = labels.iter().map(|&label| label as i32).collect();
    let indices = Tensor::<1, Int>::from_data(&indices[..], &get_test_device());
    let means = indices.one_hot::<2>(DIMENSION).float();
    (means + sample_normal(seed, [sample_count, DIMENSION]) * 0.15, labels)
}

/// [`sample_clusters`] without the labels.
pub fn sample_queries(axes: &[usize], sample_count: usize, seed: u64) -> Tensor<2> {
    sample_clusters(axes, sample_count, seed).0
}

/// `group_size` near duplicates of each of `subject_count` subjects, in the classes 0 and 1.
pub fn sample_groups(
    subject_count: usize,
    group_size: usize,
    seed: u64,
) -> (Tensor<2>, Vec<usize>) {
    let (subjects, labels) = sample_clusters(&[0, 1], subject_count, seed);
    let jitter = sample_normal(seed + 50, [subject_count * group_size, DIMENSION]) * 0.03;
    (subjects.repeat_dim(0, group_size) + jitter, labels.repeat(group_size))
}

/// Appends an outlier channel that holds only noise.
pub fn add_noise_channel(embeddings: Tensor<2>, seed: u64) -> Tensor<2> {
    let noise = sample_normal(seed, [embeddings.dims()[0], 1]);
    Tensor::cat(vec![embeddings, noise * 500.0], 1)
}

pub fn measure_accept_rate(recognizer: &Recognizer, embeddings: Tensor<2>) -> f64 {
    let predictions = recognizer.predict(embeddings).unwrap();
    compute_mean(predictions.iter().map(|prediction| f64::from(prediction.class.is_some())))
}
