//! A few channels far larger than the rest, as some transformers have, would dominate every distance.

use burn::tensor::Tensor;
use cssr_kernels::ops::rows;

use super::hyperparameters::{OUTLIER_RATIO, SCALE_SAMPLE_COUNT};
use super::samples::Samples;

/// A factor for each channel that scales outliers down to the typical scale, if they are non-zero
/// in nearly every sample and together hold most of the squared norm.
pub fn fit_channel_scales(samples: Samples) -> Option<Vec<f32>> {
    let samples = samples.truncate(SCALE_SAMPLE_COUNT);
    let sample_count = samples.len() as f64;
    let is_dense = |channel: usize| {
        let values = samples.values[channel..].iter().step_by(samples.channels());
        values.filter(|&&value| value != 0.0).count() as f64 > 0.9 * sample_count
    };
    let (energies, typical_energy) = sum_channel_energies(samples, |_| true);
    let is_outlier: Vec<_> = (0..energies.len())
        .map(|channel| {
            energies[channel] > OUTLIER_RATIO.powi(2) * typical_energy && is_dense(channel)
        })
        .collect();
    let outlier_energy: f64 = (0..energies.len())
        .filter(|&channel| is_outlier[channel])
        .map(|channel| energies[channel])
        .sum();
    (typical_energy > 0.0 && outlier_energy > sample_count / 2.0).then(|| {
        // Measured again, since the outliers determined each sample's norm.
        let (energies, typical_energy) =
            sum_channel_energies(samples, |channel| !is_outlier[channel]);
        let scales = energies.iter().zip(&is_outlier).map(|(energy, &is_outlier)| {
            if is_outlier { (typical_energy / energy).sqrt().min(1.0) as f32 } else { 1.0 }
        });
        scales.collect()
    })
}

/// Multiplies `embeddings` by `scales` `[1, channels]` and L2-normalises them; without scales, a no-op.
pub fn rescale_channels(embeddings: Tensor<2>, scales: Option<&Tensor<2>>) -> Tensor<2> {
    match scales {
        Some(scales) => {
            rows::l2_normalize(embeddings.clone() * scales.clone().to_device(&embeddings.device()))
        }
        None => embeddings,
    }
}

/// Each channel's sum of squares, with each sample normalised over the channels that `is_in_norm`
/// selects, and the upper quartile of those sums.
fn sum_channel_energies(samples: Samples, is_in_norm: impl Fn(usize) -> bool) -> (Vec<f64>, f64) {
    let mut energies = vec![0.0; samples.channels()];
    for row in samples.values.chunks(samples.channels()) {
        let squares = row.iter().map(|&value| f64::from(value).powi(2));
        let squared_norm: f64 = squares
            .clone()
            .enumerate()
            .filter(|&(channel, _)| is_in_norm(channel))
            .map(|(_, square)| square)
            .sum();
        if squared_norm > 0.0 {
            energies
                .iter_mut()
                .zip(squares)
                .for_each(|(energy, square)| *energy += square / squared_norm);
        }
    }
    let mut sorted = energies.clone();
    sorted.sort_by(f64::total_cmp);
    let upper_quartile = sorted[(sorted.len() - 1) * 3 / 4];
    (energies, upper_quartile)
}
