//! Sizes, padding and the tiling.

use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use crate::gpu::Tiling;
use crate::ops::gram::Options;

/// The m and n of a tile.
pub const TILE_SIZE: usize = 64;

/// How a tile of the Gram matrix is computed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum GramMode {
    /// For a single pixel: the outer product of the scales, which equal the magnitudes.
    OuterProduct,
    /// A matmul, specialised for a power of 8.
    EighthPower,
    /// A matmul, for any other power.
    GeneralPower,
    /// No Gram matrix is computed, only the mean magnitudes.
    MagnitudesOnly,
}

/// The compile-time parameters of the kernels.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct GramConfig {
    pub tiling: Tiling,
    pub mode: GramMode,
}

impl GramConfig {
    pub fn needs_matmul(self) -> bool {
        matches!(self.mode, GramMode::EighthPower | GramMode::GeneralPower)
    }
}

pub struct Plan {
    pub options: Options,
    pub config: GramConfig,
    pub batch_size: usize,
    pub channels: usize,
    pub pixel_count: usize,
    /// The number of classes in the templates or sums.
    pub class_count: usize,
    /// The number of tiles in the upper triangle, or in its first row if there is no Gram matrix.
    pub tile_count: usize,
}

impl Plan {
    pub fn new(features: &CubeTensor, class_count: usize, options: Options) -> Self {
        let [batch_size, channels, pixel_count] = features.meta.shape().dims();
        let mode = match (options.has_grams, pixel_count, options.power) {
            (false, ..) => GramMode::MagnitudesOnly,
            (_, 1, _) => GramMode::OuterProduct,
            (_, _, 8.0) => GramMode::EighthPower,
            _ => GramMode::GeneralPower,
        };
        let tiling = Tiling::new(options.use_tensor_cores, [2, 2], [TILE_SIZE / 2; 2]);
        let tiling = if pixel_count > 32 { tiling.with_large_k() } else { tiling };
        let tiles_per_row = channels.div_ceil(TILE_SIZE);
        let tile_count =
            if options.has_grams { tiles_per_row * (tiles_per_row + 1) / 2 } else { tiles_per_row };
        let config = GramConfig { tiling, mode };
        Self { options, config, batch_size, channels, pixel_count, class_count, tile_count }
    }

    pub fn padded_channels(&self) -> usize {
        self.channels.next_multiple_of(TILE_SIZE)
    }

    pub fn padded_pixels(&self) -> usize {
        self.pixel_count.next_multiple_of(self.config.tiling.tile_k)
    }

    pub fn sizes(&self) -> SizesLaunch {
        SizesLaunch::new(
            self.batch_size,
            self.channels,
            self.pixel_count,
            self.padded_channels(),
            self.padded_pixels(),
            self.options.first_class,
            self.class_count,
            self.tile_count,
            self.options.power,
            self.options.channel_max,
        )
    }
}

/// The sizes and options of a [`Plan`], as a kernel argument.
#[derive(CubeType, CubeLaunch)]
pub struct Sizes {
    pub batch_size: usize,
    pub channels: usize,
    pub pixel_count: usize,
    pub padded_channels: usize,
    pub padded_pixels: usize,
    pub first_class: usize,
    pub class_count: usize,
    pub tile_count: usize,
    pub power: f32,
    pub channel_max: f32,
}
