//! How far a feature map is from a sum of a row profile and a column profile, without gradients.
//!
//! A convolutional network turns a flat image into such a sum: only its padding varies the map.

use burn::backend::Flex;
use burn::tensor::Tensor;

use crate::KernelBackend;
use crate::cpu::{self, View};

/// More channels cost time and change the ratio little.
const MAX_CHANNELS: usize = 256;

/// The fraction of each map's sum of squares that its row and column means do not explain.
///
/// # Shapes
///
/// - `maps`: `[batch, channels, height · width]`, with both sizes at least 2
/// - output: `[batch]`
pub fn compute_interaction(maps: Tensor<3>, [height, width]: [usize; 2]) -> Tensor<1> {
    let [batch_size, channels, _] = maps.dims();
    let channels = channels.min(MAX_CHANNELS);
    if KernelBackend::runs_on_cpu(&maps) {
        let mut maps = cpu::into_flex(maps);
        let maps = View::new(&mut maps);
        let mut ratios = vec![0.0_f32; batch_size];
        cpu::for_each(
            cpu::choose_thread_count(32 * batch_size * channels * height * width),
            ratios.iter_mut().enumerate(),
            || vec![0.0; height * width * channels],
            |pixels, (sample, ratio)| {
                let source = maps.matrix_at([sample, 0, 0]).transposed();
                let target = cpu::Strided::row_major(&mut pixels[..], channels);
                cpu::copy_block(source, target, [height * width, channels]);
                *ratio = compute_ratio(pixels, [height, width], channels);
            },
        );
        return Tensor::from_primitive::<Flex>(cpu::create_flex_tensor(ratios, [batch_size]));
    }
    let maps = maps.narrow(1, 0, channels).reshape([batch_size, channels, height, width]);
    let centered = maps.clone() - maps.clone().mean_dim(3);
    let residuals = centered.clone() - centered.mean_dim(2);
    let sum_squares = |maps: Tensor<4>| maps.flatten::<2>(1, 3).square().sum_dim(1).squeeze_dim(1);
    sum_squares(residuals) / sum_squares(maps).clamp_min(f32::MIN_POSITIVE)
}

/// `pixels` is row-major `[height, width, channels]`, and is overwritten.
fn compute_ratio(pixels: &mut [f32], [height, width]: [usize; 2], channels: usize) -> f32 {
    let total = sum_squares(pixels);
    pixels.chunks_mut(width * channels).for_each(|row| center_rows(row, width));
    center_rows(pixels, height);
    sum_squares(pixels) / total.max(f32::MIN_POSITIVE)
}

/// Subtracts the mean row from each row of the row-major `matrix`.
fn center_rows(matrix: &mut [f32], row_count: usize) {
    let mut sums = vec![0.0_f32; matrix.len() / row_count];
    for row in matrix.chunks(sums.len()) {
        sums.iter_mut().zip(row).for_each(|(sum, value)| *sum += value);
    }
    let scale = (row_count as f32).recip();
    for row in matrix.chunks_mut(sums.len()) {
        row.iter_mut().zip(&sums).for_each(|(value, sum)| *value -= sum * scale);
    }
}

/// Has several partial sums, so that it vectorises.
fn sum_squares(values: &[f32]) -> f32 {
    let mut sums = [0.0_f32; 32];
    let (chunks, remainder) = values.as_chunks::<32>();
    for chunk in chunks {
        sums.iter_mut().zip(chunk).for_each(|(sum, value)| *sum += value * value);
    }
    sums.into_iter().chain(remainder.iter().map(|value| value * value)).sum()
}
