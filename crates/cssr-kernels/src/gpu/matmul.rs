//! The tiled matmul of the reconstruction, Gram and convolution kernels.

use cubecl::cmma::{MatrixIdent, MmaDefinition};
use cubecl::prelude::*;

use super::stage::Stage;
use super::tiling::Tiling;

/// One thread's accumulators of an output tile, always in the MMA fragment layout.
///
/// Four consecutive threads hold the same rows, which lie 8 apart, and take column pairs
/// round-robin. The `row` and `column` parameters of the methods are thread-local indices.
#[derive(CubeType)]
pub struct Tile {
    accumulators: Array<f32>,
    /// The shared-memory buffer (0 or 1) that holds the operands of the current step.
    buffer: usize,
    #[cube(comptime)]
    tiling: Tiling,
}

#[cube]
impl Tile {
    /// A tile of zeros.
    pub fn new(#[comptime] tiling: Tiling) -> Self {
        let accumulators = Array::new(comptime!(tiling.thread_m() * tiling.thread_n()));
        let mut tile = Tile { accumulators, buffer: 0usize, tiling };
        tile.clear();
        tile
    }

    /// Sets the accumulators to zero.
    pub fn clear(&mut self) {
        #[unroll]
        for index in 0..comptime!(self.tiling.thread_m() * self.tiling.thread_n()) {
            self.accumulators[index] = 0.0;
        }
    }

    /// Sets the accumulators to those of `other`.
    pub fn copy_from(&mut self, other: &Tile) {
        #[unroll]
        for index in 0..comptime!(self.tiling.thread_m() * self.tiling.thread_n()) {
            self.accumulators[index] = other.accumulators[index];
        }
    }

    pub fn get(&self, #[comptime] row: usize, #[comptime] column: usize) -> f32 {
        self.accumulators[comptime!(row * self.tiling.thread_n() + column)]
    }

    /// The `N` accumulators of `row` that start at column `N · index`.
    pub fn get_vector<N: Size>(
        &self,
        #[comptime] row: usize,
        #[comptime] index: usize,
    ) -> Vector<f32, N> {
        let mut values = Vector::empty();
        #[unroll]
        for lane in 0..comptime!(self.tiling.vector_size()) {
            values.insert(lane, self.get(row, comptime!(index * self.tiling.vector_size() + lane)));
        }
        values
    }

    pub fn set(&mut self, #[comptime] row: usize, #[comptime] column: usize, value: f32) {
        self.accumulators[comptime!(row * self.tiling.thread_n() + column)] = value;
    }

    /// The index of this thread's `row` within the tile.
    pub fn row_index(&self, #[comptime] row: usize) -> usize {
        self.warp_first_row() + UNIT_POS as usize % 32 / 4 + comptime!(8 * row)
    }

    /// The index of this thread's `column` within the tile.
    pub fn column_index(&self, #[comptime] column: usize) -> usize {
        self.warp_first_column()
            + UNIT_POS as usize % 4 * 2
            + comptime!(column / 2 * 8 + column % 2)
    }

    /// This thread's first column if the rhs is permuted by [`interleave_column`], which makes a
    /// thread's columns consecutive.
    pub fn first_interleaved_column(&self) -> usize {
        self.warp_first_column() + UNIT_POS as usize % 4 * comptime!(self.tiling.thread_n())
    }

    /// Makes the loaded tiles the operands of the current step. The next tiles can then be loaded.
    pub fn swap_buffers<W: Size>(&mut self, lhs: &mut Stage<W>, rhs: &mut Stage<W>) {
        self.buffer = 1 - self.buffer;
        lhs.store_to_shared(self.buffer);
        rhs.store_to_shared(self.buffer);
        sync_cube();
    }

    /// Accumulates `lhs · rhs` for the current step. `E` is the element type of the operands.
    pub fn matmul<E: Numeric, W: Size>(&mut self, lhs: &Stage<W>, rhs: &Stage<W>) {
        if comptime!(self.tiling.use_tensor_cores) {
            #[unroll]
            for step in 0..comptime!(self.tiling.tile_k / 16) {
                self.accumulate_mma::<E, W>(lhs, rhs, comptime!(16 * step));
            }
        } else {
            for k in 0..comptime!(self.tiling.tile_k) {
                self.accumulate_fma(lhs, rhs, k);
            }
        }
    }

    fn accumulate_fma<W: Size>(&mut self, lhs: &Stage<W>, rhs: &Stage<W>, k: usize) {
        let thread_m = comptime!(self.tiling.thread_m());
        let mut lhs_values = Array::<f32>::new(thread_m);
        #[unroll]
        for row in 0..thread_m {
            lhs_values[row] = f32::reinterpret(
                lhs.shared[lhs.buffer_start(self.buffer) + lhs.offset_of(self.row_index(row), k)]
                    .extract(0usize),
            );
        }
        #[unroll]
        for column in 0..comptime!(self.tiling.thread_n()) {
            let rhs_value = f32::reinterpret(
                rhs.shared
                    [rhs.buffer_start(self.buffer) + rhs.offset_of(self.column_index(column), k)]
                .extract(0usize),
            );
            #[unroll]
            for row in 0..thread_m {
                self.set(row, column, fma(lhs_values[row], rhs_value, self.get(row, column)));
            }
        }
    }

    fn accumulate_mma<E: Numeric, W: Size>(
        &mut self,
        lhs: &Stage<W>,
        rhs: &Stage<W>,
        #[comptime] k: usize,
    ) {
        let instruction = MmaDefinition::<E, E, f32>::new(16usize, 8usize, 16usize);
        let m_block_count = comptime!(self.tiling.warp_tile[0] / 16);
        let mut lhs_fragments = Sequence::<Array<Vector<E, Const<2>>>>::new();
        #[unroll]
        for m_block in 0..m_block_count {
            lhs_fragments.push(load_block(
                &instruction,
                lhs,
                self.buffer,
                self.warp_first_row(),
                comptime!(16 * m_block),
                k,
                true,
            ));
        }
        #[unroll]
        for n_block in 0..comptime!(self.tiling.warp_tile[1] / 16) {
            let rhs_block = load_block(
                &instruction,
                rhs,
                self.buffer,
                self.warp_first_column(),
                comptime!(16 * n_block),
                k,
                false,
            );
            // The instruction's n is 8, so a block holds two rhs fragments.
            #[unroll]
            for fragment in 0..2usize {
                let mut rhs_fragment = Array::<Vector<E, Const<2>>>::new(2usize);
                rhs_fragment[0] = rhs_block[comptime!(2 * fragment)];
                rhs_fragment[1] = rhs_block[comptime!(2 * fragment + 1)];
                let column = comptime!(4 * n_block + 2 * fragment);
                #[unroll]
                for m_block in 0..m_block_count {
                    let mut sums = Array::<Vector<f32, Const<2>>>::new(2usize);
                    #[unroll]
                    for row in 0..2usize {
                        let mut pair = Vector::empty();
                        pair.insert(0usize, self.get(comptime!(2 * m_block + row), column));
                        pair.insert(
                            1usize,
                            self.get(comptime!(2 * m_block + row), comptime!(column + 1)),
                        );
                        sums[row] = pair;
                    }
                    let sums =
                        instruction.execute(lhs_fragments.index(m_block), &rhs_fragment, &sums);
                    #[unroll]
                    for row in 0..2usize {
                        self.set(comptime!(2 * m_block + row), column, sums[row].extract(0usize));
                        self.set(
                            comptime!(2 * m_block + row),
                            comptime!(column + 1),
                            sums[row].extract(1usize),
                        );
                    }
                }
            }
        }
    }

    fn warp_first_row(&self) -> usize {
        UNIT_POS as usize / comptime!(32 * self.tiling.warp_counts[1])
            * comptime!(self.tiling.warp_tile[0])
    }

    fn warp_first_column(&self) -> usize {
        UNIT_POS as usize / 32 % comptime!(self.tiling.warp_counts[1])
            * comptime!(self.tiling.warp_tile[1])
    }
}

/// Loads the 16×16 block at (`warp_mn + mn`, `k`) as four 8×8 quadrants, in the order that the MMA
/// instruction expects for that operand.
#[cube]
fn load_block<E: Numeric, W: Size>(
    instruction: &MmaDefinition<E, E, f32>,
    stage: &Stage<W>,
    buffer: usize,
    warp_mn: usize,
    #[comptime] mn: usize,
    #[comptime] k: usize,
    #[comptime] is_lhs: bool,
) -> Array<Vector<E, Const<2>>> {
    let lane = UNIT_POS as usize % 32;
    let minor_offset = lane / 8 % 2 * 8;
    let major_offset = lane / 16 * 8;
    let quadrant_mn = warp_mn + select(is_lhs, minor_offset, major_offset);
    let quadrant_k = select(is_lhs, major_offset, minor_offset);
    let is_transposed = comptime!(!stage.layout.is_k_inner);
    // Each thread supplies the address of one stored row of one quadrant.
    let row_offset = stage.offset_of(
        quadrant_mn + select(is_transposed, 0, lane % 8),
        quadrant_k + select(is_transposed, lane % 8, 0),
    );
    let index = stage.buffer_start(buffer) + row_offset + comptime!(stage.layout.offset_of(mn, k));
    let words = instruction.load_matrix::<_, Const<1>>(
        &stage.shared[index..index + 1],
        MatrixIdent::A,
        4usize,
        is_transposed,
    );
    let mut quadrants = Array::new(4usize);
    #[unroll]
    for quadrant in 0..4usize {
        quadrants[quadrant] = Vector::<E, Const<2>>::reinterpret(words[quadrant]);
    }
    quadrants
}

/// The source column to store at `position` of a packed rhs, for warps of `warp_n` columns.
#[cube]
pub fn interleave_column(position: usize, #[comptime] warp_n: usize) -> usize {
    let offset = position % warp_n;
    position - offset + offset % 8 / 2 * comptime!(warp_n / 4) + offset / 8 * 2 + offset % 2
}
