//! Sizes, padding and tilings.
//!
//! A *row* is one pixel of one sample. A *unit* is a latent unit, not a CubeCL thread.

use burn::tensor::Shape;
use cubecl::prelude::*;

use crate::gpu::Tiling;
use crate::ops::reconstruction::Options;

/// Rows, channels and units are padded to a multiple of this, the largest tile size.
pub const PADDING: usize = 128;
/// The n of one warp: four threads with one word of 16 signs each.
pub const WARP_N: usize = 64;

pub struct Plan {
    pub options: Options,
    pub batch_size: usize,
    pub pixel_count: usize,
    pub channels: usize,
    pub class_count: usize,
    pub latent_size: usize,
    /// `batch_size · pixel_count`, padded.
    pub padded_rows: usize,
    pub padded_channels: usize,
    /// `latent_size`, padded.
    pub units_per_class: usize,
    /// `class_count · units_per_class`, padded.
    pub padded_units: usize,
    /// For matmuls whose n runs over the units of all classes.
    pub all_units_tiling: Tiling,
    /// For matmuls whose n runs over the channels, and whose k runs over the classes' units.
    pub channel_tiling: Tiling,
    /// For matmuls whose tiles each lie within the units of one class along n.
    pub class_tiling: Tiling,
}

impl Plan {
    pub fn new(features: &Shape, encoder: &Shape, options: Options) -> Self {
        let [batch_size, channels, pixel_count] = features.dims();
        let [class_count, _, latent_size] = encoder.dims();
        let units_per_class = latent_size.next_multiple_of(32);
        let use_tensor_cores = options.use_tensor_cores;
        let class_warp_n = if units_per_class.is_multiple_of(WARP_N) { WARP_N } else { 32 };
        Self {
            options,
            batch_size,
            pixel_count,
            channels,
            class_count,
            latent_size,
            padded_rows: (batch_size * pixel_count).next_multiple_of(PADDING),
            padded_channels: channels.next_multiple_of(PADDING),
            units_per_class,
            padded_units: (class_count * units_per_class).next_multiple_of(PADDING),
            all_units_tiling: Tiling::new(
                use_tensor_cores,
                [4, 1 + usize::from(use_tensor_cores)],
                [32, WARP_N],
            ),
            channel_tiling: Tiling::new(use_tensor_cores, [4, 1], [32, WARP_N]),
            class_tiling: Tiling::new(use_tensor_cores, [4, 1], [32, class_warp_n]),
        }
    }

    /// The length of the latent buffer, which is `[row][unit]`.
    pub fn latent_len(&self) -> usize {
        self.padded_rows * self.padded_units
    }

    /// The length of the sign buffer, which is `[class][channel / 16][row]`.
    pub fn sign_word_count(&self) -> usize {
        if self.options.save_for_backward {
            self.class_count * self.padded_channels / 16 * self.padded_rows
        } else {
            1
        }
    }

    pub fn sizes(&self) -> SizesLaunch {
        SizesLaunch::new(
            self.batch_size * self.pixel_count,
            self.pixel_count,
            self.channels,
            self.class_count,
            self.latent_size,
            self.padded_rows,
            self.padded_channels,
            self.padded_units,
        )
    }
}

/// The sizes of a [`Plan`], as a kernel argument.
#[derive(CubeType, CubeLaunch)]
pub struct Sizes {
    /// The number of rows before padding.
    pub row_count: usize,
    pub pixel_count: usize,
    pub channels: usize,
    pub class_count: usize,
    pub latent_size: usize,
    pub padded_rows: usize,
    pub padded_channels: usize,
    pub padded_units: usize,
}

#[cube]
impl Sizes {
    /// The sample and pixel of `row`. A padding row is clamped to the last valid row.
    pub fn unravel_row(&self, row: usize) -> (usize, usize) {
        let row = min(row, self.row_count - 1);
        (row / self.pixel_count, row % self.pixel_count)
    }

    /// The first row, channel and class of this cube, in a grid of tiles × class groups.
    pub fn locate_cube(
        &self,
        classes_per_group: usize,
        #[comptime] tiling: Tiling,
    ) -> (usize, usize, usize) {
        let tile_m = comptime!(tiling.tile_m());
        let tile_n = comptime!(tiling.tile_n());
        let row_tiles = self.padded_rows / tile_m;
        let channel_tiles = self.padded_channels / tile_n;
        (
            CUBE_POS / channel_tiles % row_tiles * tile_m,
            CUBE_POS % channel_tiles * tile_n,
            CUBE_POS / (channel_tiles * row_tiles) * classes_per_group,
        )
    }

    /// The outer index of the sign words of `class` that hold `channel` and the next 15 channels.
    pub fn sign_index(&self, class: usize, channel: usize) -> usize {
        (class * self.padded_channels + channel) / 16
    }
}
