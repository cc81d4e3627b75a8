//! Matmuls on packed *panels*, `[panel][row][lane]`, and vector access to channels-last pixels.

use crate::cpu::{Lanes, Simd, Strided, for_each_row, multiply_quantized};

/// Computes `target = lhs · panel`, where `target` is also a panel.
#[inline(always)]
pub fn multiply_panel<S: Simd, const ROWS: usize>(
    simd: S,
    lhs: Strided<&[f32]>,
    panel: &[f32],
    target: &mut [f32],
) {
    for_each_row!(simd, ROWS, lhs, panel, target, |_row, sum, target| sum.store(target));
}

/// The equivalent of [`multiply_panel`] for quantised `rows` and a quantised `panel`.
#[inline(always)]
pub fn multiply_quantized_panel<S: Simd, const ROWS: usize>(
    simd: S,
    rows: &[f32],
    panel: &[f32],
    target: &mut [f32],
) {
    let lane_count = Lanes::<S>::COUNT;
    let row_len = panel.len() / lane_count;
    for (block, target) in target.chunks_mut(ROWS * lane_count).enumerate() {
        let row_count = target.len() / lane_count;
        let products =
            multiply_quantized::<S, ROWS>(simd, &rows[block * ROWS * row_len..], row_count, panel);
        for (row, product) in products.into_iter().enumerate() {
            if row < row_count {
                product.store(&mut target[row * lane_count..]);
            }
        }
    }
}

/// Computes `target += lhs · panel`.
#[inline(always)]
pub fn multiply_add_panel<S: Simd, const ROWS: usize>(
    simd: S,
    lhs: Strided<&[f32]>,
    panel: &[f32],
    target: &mut [f32],
) {
    for_each_row!(simd, ROWS, lhs, panel, target, |_row, sum, target| sum.add_to(target));
}

/// Loads one vector of the channels of `pixel`, starting at `first_channel`.
#[inline(always)]
pub fn load_pixel<S: Simd>(
    simd: S,
    maps: &[f32],
    channel_count: usize,
    pixel: usize,
    first_channel: usize,
) -> Lanes<S> {
    let range = pixel * channel_count + first_channel..(pixel + 1) * channel_count;
    Lanes::load_partial(simd, &maps[range])
}

/// The inverse of [`load_pixel`].
#[inline(always)]
pub fn store_pixel<S: Simd>(
    lanes: Lanes<S>,
    maps: &mut [f32],
    channel_count: usize,
    pixel: usize,
    first_channel: usize,
) {
    let range = pixel * channel_count + first_channel..(pixel + 1) * channel_count;
    lanes.store_partial(&mut maps[range]);
}
