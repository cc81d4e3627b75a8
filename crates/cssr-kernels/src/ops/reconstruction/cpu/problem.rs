//! The inputs of the kernels, the tiling of the pixels, and the layout of each tile's outputs.

use std::slice::Chunks;

use burn::backend::flex::FlexTensor;

use crate::cpu::{View, lane_count, prefetch};
use crate::ops::reconstruction::Options;

/// The sign bit of an `f32`.
pub const SIGN_MASK: f32 = -0.0;

/// The maximum number of tiles that reuse one class's weights while they are in the cache.
pub const MAX_TILES_PER_BLOCK: usize = 64;

/// The inputs and dimensions of one call.
pub struct Problem<'a> {
    pub features: View<'a>,
    pub encoder: View<'a>,
    pub decoder: View<'a>,
    pub options: Options,
    pub class_count: usize,
    pub channels: usize,
    pub latent_dim: usize,
    /// The number of pixels in a tile.
    pub width: usize,
    pub tile_count: usize,
    /// The number of tiles that the forward pass packs at a time.
    pub tiles_per_block: usize,
    /// The number of rows of `width` words that hold the sign bits of one class on one tile. A word
    /// covers 30 or 32 channels. The last row holds the minimum magnitude of the residuals, since a
    /// sign bit cannot represent zero.
    pub sign_row_count: usize,
}

impl<'a> Problem<'a> {
    pub fn new(inputs: [&'a mut FlexTensor; 3], options: Options) -> Self {
        let [features, encoder, decoder] = inputs.map(View::new);
        let [batch_size, channels, pixel_count] = features.dims;
        let [class_count, _, latent_dim] = encoder.dims;
        let width = lane_count();
        let tile_count = (batch_size * pixel_count).div_ceil(width);
        let block_count = tile_count.div_ceil(class_count.min(MAX_TILES_PER_BLOCK));
        Self {
            features,
            encoder,
            decoder,
            options,
            class_count,
            channels,
            latent_dim,
            width,
            tile_count,
            tiles_per_block: tile_count.div_ceil(block_count),
            sign_row_count: channels.div_ceil(30) + 1,
        }
    }

    /// The multiply-adds of one matmul over all classes and pixels.
    pub fn count_multiply_adds(&self) -> usize {
        self.tile_count * self.width * self.class_count * self.channels * self.latent_dim
    }

    /// A prefetcher for the weights of `class + 1`, to be advanced once per `channels_per_step`
    /// channels of `class`.
    #[inline(always)]
    pub fn create_prefetcher(&self, class: usize, channels_per_step: usize) -> Prefetcher<'a> {
        let weight_len = self.channels * self.latent_dim;
        let get_next_class = |weights: View<'a>| {
            let stride = weights.strides[0];
            let data = weights.matrix_at([class, 0, 0]).data;
            data.get(stride..stride + weight_len).unwrap_or_default()
        };
        let chunk_len = (channels_per_step * self.latent_dim)
            .div_ceil(self.tiles_per_block.min(4))
            .next_multiple_of(16);
        Prefetcher([
            get_next_class(self.encoder).chunks(chunk_len),
            get_next_class(self.decoder).chunks(chunk_len),
        ])
    }

    /// The index of (`class`, `tile`) in the outputs of the forward pass: `[block][class][tile]`.
    #[inline(always)]
    pub fn get_slot_index(&self, class: usize, tile: usize) -> usize {
        let first_tile = tile - tile % self.tiles_per_block;
        let block_len = self.tiles_per_block.min(self.tile_count - first_tile);
        first_tile * self.class_count + class * block_len + tile - first_tile
    }
}

/// The tensors that the forward pass saved, and the gradient of its output.
#[derive(Clone, Copy)]
pub struct BackwardInputs<'a> {
    pub latents: &'a [f32],
    /// The sign bits of the residuals, or for the GEMV kernels the residuals themselves.
    pub signs: &'a [f32],
    pub grad_errors: View<'a>,
}

/// Prefetches an encoder and a decoder in chunks, overlapped with computation. With few tiles, the
/// cache misses on the weights would take longer than the matmuls.
pub struct Prefetcher<'a>([Chunks<'a, f32>; 2]);

impl Prefetcher<'_> {
    #[inline(always)]
    pub fn prefetch_next_chunk(&mut self) {
        self.0.iter_mut().for_each(|chunks| prefetch(chunks.next().unwrap_or_default()));
    }
}
