//! The rescaled powers of a sample's features, and the tiles of their Gram matrix.

use crate::cpu::{self, Buffer, Lanes, Simd, Strided, View, copy_block, matmul};
use crate::ops::gram::Options;

/// Smaller powers are flushed to zero, so that no product of two is subnormal, which is slow.
const MIN_POWER_VALUE: f32 = 1.1e-19;

/// `(|z| / scale)^power` for each pixel `z`, with one scale per channel.
pub struct ScaledPowers {
    /// `[pixel][channel]`, with rows that are zero-padded to `row_stride`.
    values: Buffer,
    row_stride: usize,
    pixel_count: usize,
    /// The divisor of each channel.
    pub scales: Buffer,
    /// Each channel's sum of magnitudes over the pixels.
    pub magnitude_sums: Buffer,
    options: Options,
}

impl ScaledPowers {
    /// Allocates space for `pixel_count` pixels.
    pub fn new(channels: usize, pixel_count: usize, options: Options) -> Self {
        let padded_channels = channels.next_multiple_of(cpu::lane_count());
        // One cache line of padding avoids conflict misses between the rows.
        let row_stride = padded_channels + 16;
        Self {
            scales: Buffer::zeros(padded_channels),
            magnitude_sums: Buffer::zeros(padded_channels),
            values: Buffer::zeros(pixel_count * row_stride),
            row_stride,
            pixel_count,
            options,
        }
    }

    /// Loads the pixels of the samples at `batch_indices`. With a power of 1, the Gram matrix of
    /// several samples' pixels is the sum of the samples' Gram matrices.
    #[inline(always)]
    pub fn load_samples<S: Simd>(
        &mut self,
        simd: S,
        features: &View,
        batch_indices: impl Iterator<Item = usize>,
    ) {
        let [_, channels, pixels_per_sample] = features.dims;
        let values = &mut self.values[..];
        let row_stride = self.row_stride;
        self.pixel_count = 0;
        for batch_index in batch_indices {
            let target =
                Strided::column_major(&mut values[self.pixel_count * row_stride..], row_stride);
            let source = features.matrix_at([batch_index, 0, 0]);
            copy_block(source, target, [channels, pixels_per_sample]);
            self.pixel_count += pixels_per_sample;
        }
        let values = &mut values[..self.pixel_count * row_stride];
        let Options { power, channel_max, has_grams, .. } = self.options;
        let zero = Lanes::splat(simd, 0.0);
        let flush_threshold = zero + MIN_POWER_VALUE.powf(power.recip());
        for channel in (0..channels).step_by(Lanes::<S>::COUNT) {
            let mut max_magnitude = zero;
            let mut magnitude_sum = zero;
            for row in values.chunks_exact(row_stride) {
                let magnitude = Lanes::load(simd, &row[channel..]).abs();
                max_magnitude = max_magnitude.max(magnitude);
                magnitude_sum = magnitude_sum + magnitude;
            }
            magnitude_sum.store(&mut self.magnitude_sums[channel..]);
            if !has_grams {
                continue;
            }
            // `max` can drop a NaN, so the sum propagates it.
            let scale = max_magnitude / channel_max + magnitude_sum * 0.0;
            scale.store(&mut self.scales[channel..]);
            let inverse_scale = (zero + 1.0) / scale.max(zero + f32::MIN_POSITIVE);
            for row in values.chunks_exact_mut(row_stride) {
                let base = Lanes::load(simd, &row[channel..]).abs() * inverse_scale;
                let base = base.select_greater(flush_threshold, base, zero);
                let value = match power {
                    1.0 => base,
                    8.0 => {
                        let square = base * base;
                        (square * square) * (square * square)
                    }
                    _ => base.pow(power),
                };
                value.store(&mut row[channel..]);
            }
        }
    }

    /// Computes `row_count` rows of the Gram matrix, starting at (`first_row`, `first_column`).
    /// The caller must multiply each row by its scale.
    #[inline(always)]
    pub fn compute_gram_tile<S: Simd, const ROWS: usize>(
        &self,
        simd: S,
        first_row: usize,
        row_count: usize,
        first_column: usize,
    ) -> [Lanes<S>; ROWS] {
        let lhs = Strided::column_major(&self.values[first_row..], self.row_stride);
        let rhs = &self.values[first_column..];
        let mut tile =
            matmul::<S, ROWS>(simd, lhs, [row_count, self.pixel_count], rhs, self.row_stride);
        let column_scales = Lanes::load(simd, &self.scales[first_column..]);
        match self.options.power {
            1.0 => {}
            8.0 => {
                for row in &mut tile {
                    *row = row.sqrt().sqrt().sqrt();
                }
            }
            power => {
                for row in &mut tile {
                    *row = row.pow(power.recip());
                }
            }
        }
        for row in &mut tile {
            *row = *row * column_scales;
        }
        tile
    }
}
