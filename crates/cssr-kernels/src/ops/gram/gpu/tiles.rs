//! The second launch: computes tiles of the Gram matrices, and scores or accumulates them.

use burn::backend::cubecl::dtype_to_storage_type;
use burn::tensor::DType;
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use super::plan::{GramConfig, GramMode, Plan, Sizes, TILE_SIZE};
use super::powers::{ENTRY_LEN, Powers, pow_non_negative};
use crate::gpu::{
    OperandLayout, PartialSums, Reducer, Stage, Strides, Tile, allocate_tensor, as_buffer_arg,
    create_grid, get_strides,
};

pub fn launch_score(plan: &Plan, powers: &Powers, templates: &CubeTensor, scores: &PartialSums) {
    score_tiles::launch(
        &templates.client,
        create_grid(plan.batch_size * plan.tile_count),
        plan.config.tiling.cube_dim(),
        plan.config.tiling.words_per_vector(),
        as_buffer_arg(&powers.values),
        as_buffer_arg(&powers.channel_stats),
        as_buffer_arg(&powers.order),
        as_buffer_arg(templates),
        scores.as_buffer_arg(),
        get_strides(templates),
        plan.sizes(),
        plan.config,
        dtype_to_storage_type(powers.values.dtype),
    );
}

pub fn launch_accumulate(
    plan: &Plan,
    powers: &Powers,
    magnitudes: &CubeTensor,
    grams: Option<&CubeTensor>,
) {
    let grams = grams.cloned().unwrap_or_else(|| allocate_tensor(magnitudes, [1], DType::F32));
    accumulate_tiles::launch(
        &magnitudes.client,
        create_grid(plan.batch_size * plan.tile_count),
        plan.config.tiling.cube_dim(),
        plan.config.tiling.words_per_vector(),
        as_buffer_arg(&powers.values),
        as_buffer_arg(&powers.channel_stats),
        as_buffer_arg(&powers.order),
        as_buffer_arg(magnitudes),
        as_buffer_arg(&grams),
        get_strides(magnitudes),
        get_strides(&grams),
        plan.sizes(),
        plan.config,
        dtype_to_storage_type(powers.values.dtype),
    );
}

/// The work of one cube: one tile, for the samples at ranks `start..end` of [`Powers::order`].
#[derive(CubeType)]
struct Segment<W: Size> {
    start: usize,
    end: usize,
    /// The index of the samples' class in the templates or sums.
    class_index: usize,
    first_row: usize,
    first_column: usize,
    tile: Tile,
    lhs: Stage<W>,
    rhs: Stage<W>,
    #[cube(comptime)]
    config: GramConfig,
}

#[cube]
impl<W: Size> Segment<W> {
    fn new(order: &[u32], sizes: &Sizes, #[comptime] config: GramConfig) -> Self {
        let start = CUBE_POS / sizes.tile_count;
        let entry = min(start, sizes.batch_size - 1) * ENTRY_LEN;
        let tiles_per_row = sizes.padded_channels / TILE_SIZE;
        let mut tile_row = 0usize;
        let mut diagonal_offset = CUBE_POS % sizes.tile_count;
        while diagonal_offset >= tiles_per_row - tile_row {
            diagonal_offset -= tiles_per_row - tile_row;
            tile_row += 1;
        }
        Segment::<W> {
            start,
            end: start + select(start < sizes.batch_size, order[entry + 2] as usize, 0),
            class_index: order[entry + 1] as usize,
            first_row: tile_row * TILE_SIZE,
            first_column: (tile_row + diagonal_offset) * TILE_SIZE,
            tile: Tile::new(config.tiling),
            lhs: Stage::<W>::for_lhs(config.tiling, OperandLayout::KInner, false),
            rhs: Stage::<W>::for_rhs(config.tiling, OperandLayout::KInner),
            config,
        }
    }

    fn load_operands(
        &mut self,
        powers: &[Vector<u32, W>],
        sizes: &Sizes,
        sample: usize,
        pixel: usize,
    ) {
        if comptime!(self.config.needs_matmul()) {
            let sample_row = sample * sizes.padded_channels;
            self.lhs.load_tile(powers, sizes.padded_pixels, sample_row + self.first_row, pixel);
            self.rhs.load_tile(powers, sizes.padded_pixels, sample_row + self.first_column, pixel);
        }
    }

    /// Computes the Gram tile of the sample at `rank` into `self.tile`. Requires the operands of
    /// its first step to be loaded, and loads those of the next sample.
    fn compute_tile<E: Numeric>(
        &mut self,
        powers: &[Vector<u32, W>],
        channel_stats: &[f32],
        order: &[u32],
        sizes: &Sizes,
        rank: usize,
    ) {
        let tiling = comptime!(self.config.tiling);
        let thread_m = comptime!(tiling.thread_m());
        let thread_n = comptime!(tiling.thread_n());
        let sample = order[rank * ENTRY_LEN] as usize;
        let next_sample = order[min(rank + 1, self.end - 1) * ENTRY_LEN] as usize;
        let mut row_scales = Array::<f32>::new(thread_m);
        let mut column_scales = Array::<f32>::new(thread_n);
        #[unroll]
        for row in 0..thread_m {
            row_scales[row] = channel_stats
                [2 * sample * sizes.padded_channels + self.first_row + self.tile.row_index(row)];
        }
        #[unroll]
        for column in 0..thread_n {
            column_scales[column] = channel_stats[2 * sample * sizes.padded_channels
                + self.first_column
                + self.tile.column_index(column)];
        }
        if comptime!(self.config.needs_matmul()) {
            self.tile.clear();
            for pixel in range_stepped(0, sizes.padded_pixels, tiling.tile_k) {
                self.tile.swap_buffers(&mut self.lhs, &mut self.rhs);
                let is_last = pixel + tiling.tile_k == sizes.padded_pixels;
                if !is_last || rank + 1 < self.end {
                    self.load_operands(
                        powers,
                        sizes,
                        select(is_last, next_sample, sample),
                        select(is_last, 0, pixel + tiling.tile_k),
                    );
                }
                self.tile.matmul::<E, W>(&self.lhs, &self.rhs);
            }
        }
        #[unroll]
        for row in 0..thread_m {
            #[unroll]
            for column in 0..thread_n {
                let root = compute_root(
                    self.tile.get(row, column),
                    sizes.power,
                    comptime!(self.config.mode),
                );
                self.tile.set(row, column, root * column_scales[column] * row_scales[row]);
            }
        }
    }
}

/// `sum^(1 / power)`, or 1 in a mode without a matmul.
#[cube]
fn compute_root(sum: f32, power: f32, #[comptime] mode: GramMode) -> f32 {
    if comptime!(mode == GramMode::EighthPower) {
        // An inverse square root is one instruction. The lower bound keeps it finite, and is below
        // any non-zero sum in practice.
        let fourth_root = max(sum, 1e-37).inverse_sqrt().inverse_sqrt();
        fourth_root * fourth_root.inverse_sqrt()
    } else if comptime!(mode == GramMode::GeneralPower) {
        pow_non_negative(sum, 1.0 / power)
    } else {
        1.0f32.runtime()
    }
}

/// Each warp writes its partial sum of a sample's score.
#[cube(launch)]
fn score_tiles<E: Numeric, W: Size>(
    powers: &[Vector<u32, W>],
    channel_stats: &[f32],
    order: &[u32],
    templates: &[f32],
    scores: &mut [f32],
    template_strides: Strides,
    sizes: Sizes,
    #[comptime] config: GramConfig,
    #[define(E)] _dtype: ElemType,
) {
    let mut segment = Segment::<W>::new(order, &sizes, config);
    let first_score_index = (CUBE_POS % sizes.tile_count
        * comptime!(config.tiling.thread_count() / 32)
        + UNIT_POS as usize / 32)
        * sizes.batch_size;
    if segment.class_index == sizes.class_count || segment.start == segment.end {
        for rank in segment.start..segment.end {
            scores[first_score_index + order[rank * ENTRY_LEN] as usize] = 0.0;
        }
        terminate!();
    }
    segment.load_operands(powers, &sizes, order[segment.start * ENTRY_LEN] as usize, 0);
    let thread_m = comptime!(config.tiling.thread_m());
    let thread_n = comptime!(config.tiling.thread_n());
    let mut template = Tile::new(config.tiling);
    #[unroll]
    for row in 0..thread_m {
        #[unroll]
        for column in 0..thread_n {
            // A padding channel has a scale of zero, so it may read any element.
            let i = min(segment.first_row + template.row_index(row), sizes.channels - 1);
            let j = min(segment.first_column + template.column_index(column), sizes.channels - 1);
            template.set(
                row,
                column,
                templates[template_strides.index_of(segment.class_index, i, j)],
            );
        }
    }
    let mut reducer =
        Reducer::new(comptime!(config.tiling.thread_count()), config.tiling.use_tensor_cores);
    for rank in segment.start..segment.end {
        segment.compute_tile::<E>(powers, channel_stats, order, &sizes, rank);
        let mut score = 0.0f32;
        #[unroll]
        for row in 0..thread_m {
            #[unroll]
            for column in 0..thread_n {
                score = fma(segment.tile.get(row, column), template.get(row, column), score);
            }
        }
        let score = reducer.sum(score, 1usize, 32usize);
        if UNIT_POS % 32 == 0 {
            scores[first_score_index + order[rank * ENTRY_LEN] as usize] = score;
        }
    }
}

/// Each segment must cover a whole class, so that no two cubes write the same element.
#[cube(launch)]
fn accumulate_tiles<E: Numeric, W: Size>(
    powers: &[Vector<u32, W>],
    channel_stats: &[f32],
    order: &[u32],
    magnitudes: &mut [f32],
    grams: &mut [f32],
    magnitude_strides: Strides,
    gram_strides: Strides,
    sizes: Sizes,
    #[comptime] config: GramConfig,
    #[define(E)] _dtype: ElemType,
) {
    let mut segment = Segment::<W>::new(order, &sizes, config);
    if segment.class_index == sizes.class_count || segment.start == segment.end {
        terminate!();
    }
    let writes_magnitudes = segment.first_row == 0 && (UNIT_POS as usize) < TILE_SIZE;
    let channel = segment.first_column + UNIT_POS as usize % TILE_SIZE;
    let mut mean_sum = 0.0f32;
    let thread_m = comptime!(config.tiling.thread_m());
    let thread_n = comptime!(config.tiling.thread_n());
    let mut total = Tile::new(config.tiling);
    segment.load_operands(powers, &sizes, order[segment.start * ENTRY_LEN] as usize, 0);
    if comptime!(config.mode != GramMode::MagnitudesOnly) {
        #[unroll]
        for row in 0..thread_m {
            #[unroll]
            for column in 0..thread_n {
                let i = min(segment.first_row + total.row_index(row), sizes.channels - 1);
                let j = min(segment.first_column + total.column_index(column), sizes.channels - 1);
                total.set(row, column, grams[gram_strides.index_of(segment.class_index, i, j)]);
            }
        }
    }
    for rank in segment.start..segment.end {
        mean_sum += channel_stats
            [(2 * order[rank * ENTRY_LEN] as usize + 1) * sizes.padded_channels + channel];
        if comptime!(config.mode != GramMode::MagnitudesOnly) {
            segment.compute_tile::<E>(powers, channel_stats, order, &sizes, rank);
            #[unroll]
            for row in 0..thread_m {
                #[unroll]
                for column in 0..thread_n {
                    total.set(row, column, total.get(row, column) + segment.tile.get(row, column));
                }
            }
        }
    }
    if comptime!(config.mode != GramMode::MagnitudesOnly) {
        #[unroll]
        for row in 0..thread_m {
            #[unroll]
            for column in 0..thread_n {
                let i = segment.first_row + total.row_index(row);
                let j = segment.first_column + total.column_index(column);
                if i < sizes.channels && j < sizes.channels {
                    grams[gram_strides.index_of(segment.class_index, i, j)] =
                        total.get(row, column);
                }
            }
        }
    }
    if writes_magnitudes && channel < sizes.channels {
        magnitudes[magnitude_strides.index_of(segment.class_index, channel, 0)] += mean_sum;
        if channel == 0 {
            magnitudes[magnitude_strides.index_of(segment.class_index, sizes.channels, 0)] +=
                (segment.end - segment.start) as f32;
        }
    }
}
