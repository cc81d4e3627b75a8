//! Stages an operand's tiles: from global memory, through registers, into shared memory.
//!
//! Operands are loaded as 32-bit words, whatever their dtype. The compiler repacks 16-bit elements
//! directly after each load, which stalls on that load.

use cubecl::prelude::*;

use super::tiling::Tiling;

/// The memory layout of an operand. `mn` is m for the lhs and n for the rhs.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum OperandLayout {
    /// `[mn][k]`.
    KInner,
    /// `[k][mn]`.
    KOuter,
}

/// The memory layout of one operand tile, whose rows run along the contiguous (inner) axis.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct StageLayout {
    pub is_k_inner: bool,
    /// Whether the operand is packed by [`pack_signs`].
    pub has_packed_signs: bool,
    /// The number of elements in a vector.
    pub vector_size: usize,
    pub vectors_per_row: usize,
    pub row_count: usize,
    /// The number of rows that the cube covers with one load per thread.
    pub rows_per_load: usize,
}

impl StageLayout {
    fn new(tiling: Tiling, tile_mn: usize, layout: OperandLayout, has_packed_signs: bool) -> Self {
        let is_k_inner = layout == OperandLayout::KInner;
        let (row_count, row_len) =
            if is_k_inner { (tile_mn, tiling.tile_k) } else { (tiling.tile_k, tile_mn) };
        let vector_size = tiling.vector_size();
        let vectors_per_row = row_len / vector_size;
        let thread_count = tiling.thread_count();
        let rows_per_load = thread_count / vectors_per_row;
        assert!(
            rows_per_load * vectors_per_row == thread_count
                && row_count.is_multiple_of(rows_per_load),
            "{thread_count} threads do not evenly divide {row_count}×{vectors_per_row} vectors"
        );
        Self {
            is_k_inner,
            has_packed_signs,
            vector_size,
            vectors_per_row,
            row_count,
            rows_per_load,
        }
    }

    /// The number of vectors that each thread loads per tile.
    pub fn loads_per_thread(self) -> usize {
        self.row_count / self.rows_per_load
    }

    /// The row stride of shared memory in vectors, padded by one to avoid bank conflicts.
    fn row_pitch(self) -> usize {
        self.vectors_per_row + 1
    }

    /// The offset of element (`mn`, `k`) within a shared-memory buffer, in vectors.
    pub fn offset_of(self, mn: usize, k: usize) -> usize {
        let (outer, inner) = if self.is_k_inner { (mn, k) } else { (k, mn) };
        outer * self.row_pitch() + inner / self.vector_size
    }
}

/// One double-buffered matmul operand: the next tile loads while the current one is multiplied.
///
/// Operands are padded to whole tiles, so there are no bounds checks.
#[derive(CubeType)]
pub struct Stage<W: Size> {
    /// Two buffers of one tile each.
    pub(super) shared: Shared<[Vector<u32, W>]>,
    /// This thread's vectors of the next tile.
    registers: Array<Vector<u32, W>>,
    #[cube(comptime)]
    pub layout: StageLayout,
}

#[cube]
impl<W: Size> Stage<W> {
    /// With `has_packed_signs`, fill the stage with [`load_sign_tile`](Self::load_sign_tile).
    pub fn for_lhs(
        #[comptime] tiling: Tiling,
        #[comptime] layout: OperandLayout,
        #[comptime] has_packed_signs: bool,
    ) -> Self {
        Stage::<W>::new(comptime!(StageLayout::new(
            tiling,
            tiling.tile_m(),
            layout,
            has_packed_signs
        )))
    }

    pub fn for_rhs(#[comptime] tiling: Tiling, #[comptime] layout: OperandLayout) -> Self {
        Stage::<W>::new(comptime!(StageLayout::new(tiling, tiling.tile_n(), layout, false)))
    }

    fn new(#[comptime] layout: StageLayout) -> Self {
        Stage::<W> {
            shared: Shared::new_aligned_slice(
                comptime!(2 * layout.row_count * layout.row_pitch()),
                16usize,
            ),
            registers: Array::new(comptime!(layout.loads_per_thread())),
            layout,
        }
    }

    /// Issues the loads of the tile at (`outer`, `inner`) of `matrix`, whose row stride is `stride`
    /// elements.
    pub fn load_tile(
        &mut self,
        matrix: &[Vector<u32, W>],
        stride: usize,
        outer: usize,
        inner: usize,
    ) {
        let layout = comptime!(self.layout);
        let (row, vector) = self.thread_position();
        let stride = stride / layout.vector_size;
        let first_index = (outer + row) * stride + inner / layout.vector_size + vector;
        #[unroll]
        for load in 0..comptime!(layout.loads_per_thread()) {
            self.registers[load] =
                matrix[first_index + comptime!(load * layout.rows_per_load) * stride];
        }
    }

    /// Like `load_tile`, for packed signs, which unpack to −2, 0 or 2. A word holds 16 signs along
    /// the inner axis, and `words` is `[inner / 16][outer]` with a row stride of `stride`.
    pub fn load_sign_tile(
        &mut self,
        words: &[u32],
        stride: usize,
        outer: usize,
        inner_word: usize,
    ) {
        let layout = comptime!(self.layout);
        let (row, vector) = self.thread_position();
        let first_index = (inner_word + vector * layout.vector_size / 16) * stride + outer + row;
        #[unroll]
        for load in 0..comptime!(layout.loads_per_thread()) {
            self.registers[load] =
                Vector::new(words[first_index + comptime!(load * layout.rows_per_load)]);
        }
    }

    /// The (outer, inner) coordinates in the tile of the first element of this thread's `load`.
    #[cfg(feature = "backbone")]
    pub fn locate_load(&self, #[comptime] load: usize) -> (usize, usize) {
        let (row, vector) = self.thread_position();
        (
            row + comptime!(load * self.layout.rows_per_load),
            vector * comptime!(self.layout.vector_size),
        )
    }

    /// Issues one `load` from `vectors[index]`, or yields zeros unless `is_in_bounds`.
    #[cfg(feature = "backbone")]
    pub fn gather_vector(
        &mut self,
        vectors: &[Vector<u32, W>],
        #[comptime] load: usize,
        is_in_bounds: bool,
        index: usize,
    ) {
        self.registers[load] = Vector::new(0u32);
        if is_in_bounds {
            self.registers[load] = vectors[index];
        }
    }

    /// Writes the loaded tile to `buffer` (0 or 1) of shared memory.
    pub(super) fn store_to_shared(&mut self, buffer: usize) {
        let layout = comptime!(self.layout);
        let (row, vector) = self.thread_position();
        let first_index = self.buffer_start(buffer) + row * comptime!(layout.row_pitch()) + vector;
        #[unroll]
        for load in 0..comptime!(layout.loads_per_thread()) {
            let mut words = self.registers[load];
            if comptime!(layout.has_packed_signs) {
                let word = words.extract(0usize);
                let lane = vector * layout.vector_size % 16;
                if comptime!(layout.vector_size == 1) {
                    words = Vector::new(u32::reinterpret(unpack_sign(word, lane)));
                } else {
                    #[unroll]
                    for pair in 0..comptime!(layout.vector_size / 2) {
                        words.insert(
                            pair,
                            ((word << lane as u32) << comptime!(2 * pair as u32)) & 0xC000_C000u32,
                        );
                    }
                }
            }
            self.shared
                [first_index + comptime!(load * layout.rows_per_load * layout.row_pitch())] = words;
        }
    }

    /// The shared-memory index at which `buffer` starts.
    pub(super) fn buffer_start(&self, buffer: usize) -> usize {
        buffer * comptime!(self.layout.row_count * self.layout.row_pitch())
    }

    /// [`StageLayout::offset_of`] at run time.
    pub(super) fn offset_of(&self, mn: usize, k: usize) -> usize {
        let layout = comptime!(self.layout);
        if comptime!(layout.is_k_inner) {
            mn * comptime!(layout.row_pitch()) + k / layout.vector_size
        } else {
            k * comptime!(layout.row_pitch()) + mn / layout.vector_size
        }
    }

    /// This thread's first row, and the index of its vector within each of its rows.
    fn thread_position(&self) -> (usize, usize) {
        let vectors_per_row = comptime!(self.layout.vectors_per_row);
        (UNIT_POS as usize / vectors_per_row, UNIT_POS as usize % vectors_per_row)
    }
}

/// The signs of lanes `2·pair` and `2·pair + 1`, at their bit positions in a word of 16 signs.
///
/// A sign is the top two bits of a float, which alone decode as −2, 0 or 2 in every float format.
/// Even lanes occupy the low half of the word, so a shift and a mask yield two 16-bit operands.
#[cube]
pub fn pack_signs(even: f32, odd: f32, #[comptime] pair: usize) -> u32 {
    // The top exponent bit is set for magnitudes ≥ 2; the factor lifts all but a negligible
    // residual into that range.
    let even = u32::reinterpret(even * 1e18);
    let odd = u32::reinterpret(odd * 1e18);
    (((even >> 16) | (odd & 0xFFFF_0000u32)) & 0xC000_C000u32) >> comptime!(2 * pair as u32)
}

/// Twice the sign that `word` holds for `lane`.
#[cube]
pub fn unpack_sign(word: u32, lane: usize) -> f32 {
    f32::reinterpret((word << (lane + 16 - lane % 2 * 17) as u32) & 0xC000_0000u32)
}
