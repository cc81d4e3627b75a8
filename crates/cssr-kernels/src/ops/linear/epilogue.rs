//! The epilogue of a layer, and the partitioning of its output among CPU jobs.

use std::ops::Range;

use crate::cpu::{self, Buffer, Lanes, Panels, Simd, Strided, matmul};
use crate::tensor::split_range;

/// The activation function of a layer. The CPU applies it while the result is in registers.
#[derive(Debug, Clone, Copy)]
pub enum Activation {
    /// `x`.
    Identity,
    /// `max(x, 0)`.
    Relu,
    /// The exact GELU.
    Gelu,
}

/// Maps a matmul's accumulators to `activation(accumulator + bias + residual)`.
#[derive(Clone, Copy)]
pub(crate) struct Epilogue<'a> {
    /// One element per column. If it is empty, the whole epilogue is skipped.
    pub bias: &'a [f32],
    /// In the layout of the output, or empty.
    pub residual: &'a [f32],
    pub activation: Activation,
}

impl<'a> Epilogue<'a> {
    /// Stores the accumulators unchanged.
    #[cfg(feature = "backbone")]
    pub const NONE: Self = Self { bias: &[], residual: &[], activation: Activation::Identity };

    /// Splits `output` into blocks of up to `max_block_rows` rows, and also by columns if there
    /// are too few blocks to balance the load over `thread_count` threads.
    pub fn split_output(
        self,
        output: &'a mut [f32],
        column_count: usize,
        max_block_rows: usize,
        thread_count: usize,
    ) -> Vec<OutputTile<'a>> {
        let row_count = output.len() / column_count;
        let block_count = row_count.div_ceil(max_block_rows).max(1);
        let column_group_count = if block_count < 8 * thread_count { thread_count } else { 1 };
        // 24 is a multiple of both register tile heights, 6 and 8.
        let block_rows = row_count.div_ceil(block_count).next_multiple_of(24).min(max_block_rows);
        let row_blocks = split_range(row_count, block_rows);
        self.split_output_by_blocks(output, column_count, row_blocks, column_group_count)
    }

    /// Splits `output` into `row_blocks`, and each block into up to `column_group_count` groups of
    /// whole panels.
    pub fn split_output_by_blocks(
        self,
        mut output: &'a mut [f32],
        column_count: usize,
        row_blocks: impl Iterator<Item = Range<usize>>,
        column_group_count: usize,
    ) -> Vec<OutputTile<'a>> {
        let group_width =
            column_count.div_ceil(column_group_count).next_multiple_of(cpu::lane_count());
        let mut tiles = Vec::new();
        for rows in row_blocks {
            let block = cpu::split_off_front(&mut output, rows.len() * column_count);
            let first_tile = tiles.len();
            tiles.extend(split_range(column_count, group_width).map(|columns| OutputTile {
                rows: rows.clone(),
                columns,
                row_stride: column_count,
                slices: Vec::new(),
                epilogue: self,
            }));
            match &mut tiles[first_tile..] {
                [tile] => tile.slices.push(block),
                block_tiles => {
                    for row in block.chunks_mut(column_count) {
                        block_tiles
                            .iter_mut()
                            .zip(row.chunks_mut(group_width))
                            .for_each(|(tile, slice)| tile.slices.push(slice));
                    }
                }
            }
        }
        tiles
    }
}

/// The rectangle of a layer's output that one job writes.
pub(crate) struct OutputTile<'a> {
    pub rows: Range<usize>,
    /// Starts on a panel boundary.
    pub columns: Range<usize>,
    /// The column count of the whole output.
    row_stride: usize,
    /// One slice per row, or a single slice if the rows are contiguous.
    slices: Vec<&'a mut [f32]>,
    epilogue: Epilogue<'a>,
}

impl OutputTile<'_> {
    /// Fills the tile with `lhs · panels`. `lhs` has `k` contiguous columns and starts at the tile's first
    /// row; `panels` holds all of the layer's weights.
    #[inline(always)]
    pub fn compute_matmul<S: Simd, const ROWS: usize>(
        &mut self,
        simd: S,
        lhs: Strided<&[f32]>,
        k: usize,
        panels: Panels,
    ) {
        if !panels.is_quantized {
            return self.multiply_panels::<S, ROWS, false>(simd, lhs, k, panels.values);
        }
        let row_len = cpu::get_quantized_len(k, Lanes::<S>::COUNT);
        let mut quantized = Buffer::scratch(self.rows.len() * row_len);
        cpu::quantize_rows(simd, lhs, [self.rows.len(), k], &mut quantized);
        let lhs = Strided::row_major(&*quantized, row_len);
        self.multiply_panels::<S, ROWS, true>(simd, lhs, row_len, panels.values);
    }

    #[inline(always)]
    fn multiply_panels<S: Simd, const ROWS: usize, const IS_QUANTIZED: bool>(
        &mut self,
        simd: S,
        lhs: Strided<&[f32]>,
        k: usize,
        panels: &[f32],
    ) {
        let lane_count = Lanes::<S>::COUNT;
        let rows = self.rows.clone();
        for first_column in self.columns.clone().step_by(lane_count) {
            let panel = &panels[first_column * k..][..lane_count * k];
            for first_row in rows.clone().step_by(ROWS) {
                let lhs = lhs.skip_rows(first_row - rows.start);
                let row_count = rows.end - first_row;
                let accumulators = if IS_QUANTIZED {
                    cpu::multiply_quantized::<S, ROWS>(simd, lhs.data, row_count, panel)
                } else {
                    matmul::<S, ROWS>(simd, lhs, [row_count, k], panel, lane_count)
                };
                for (row, accumulator) in (first_row..rows.end).zip(accumulators) {
                    self.store_accumulator(simd, accumulator, [row, first_column]);
                }
            }
        }
    }

    /// Applies the epilogue to `accumulator`, and stores it at `[row, first_column]` of the whole
    /// output.
    #[inline(always)]
    pub fn store_accumulator<S: Simd>(
        &mut self,
        simd: S,
        mut accumulator: Lanes<S>,
        [row, first_column]: [usize; 2],
    ) {
        let Epilogue { bias, residual, activation } = self.epilogue;
        if !bias.is_empty() {
            accumulator = accumulator + Lanes::load_partial(simd, &bias[first_column..]);
            if !residual.is_empty() {
                let offset = row * self.row_stride + first_column;
                accumulator = accumulator + Lanes::load_partial(simd, &residual[offset..]);
            }
            accumulator = match activation {
                Activation::Identity => accumulator,
                Activation::Relu => accumulator.splat_like(0.0).max(accumulator),
                Activation::Gelu => accumulator.gelu(),
            };
        }
        let tile_row = row - self.rows.start;
        let tile_width = self.columns.len();
        let target = match &mut self.slices[..] {
            [block] => &mut block[tile_row * tile_width..][..tile_width],
            slices => &mut *slices[tile_row],
        };
        accumulator.store_partial(&mut target[first_column - self.columns.start..]);
    }
}
