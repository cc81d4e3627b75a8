//! The tile sizes of a matmul `[m, k] · [k, n]`.

use burn::tensor::DType;
use cubecl::prelude::*;

/// How a cube's threads cover an output tile. A *warp* here is any 32 consecutive threads.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Tiling {
    /// Whether to multiply 16-bit operands on tensor cores, instead of `f32` operands with FMAs.
    pub use_tensor_cores: bool,
    /// The number of warps along m and n.
    pub warp_counts: [usize; 2],
    /// The m and n of one warp, which are multiples of 16.
    pub warp_tile: [usize; 2],
    /// The k of one step.
    pub tile_k: usize,
}

impl Tiling {
    pub fn new(use_tensor_cores: bool, warp_counts: [usize; 2], warp_tile: [usize; 2]) -> Self {
        let tile_k = if use_tensor_cores { 32 } else { 16 };
        Self { use_tensor_cores, warp_counts, warp_tile, tile_k }
    }

    /// Doubles `tile_k` on tensor cores, which hides more of the load latency.
    #[must_use]
    pub fn with_large_k(self) -> Self {
        Self { tile_k: if self.use_tensor_cores { 64 } else { self.tile_k }, ..self }
    }

    /// The number of cubes that fit on a multiprocessor, at 128 registers per thread.
    pub fn resident_cubes(self) -> usize {
        512 / self.thread_count()
    }

    pub fn tile_m(self) -> usize {
        self.warp_counts[0] * self.warp_tile[0]
    }

    pub fn tile_n(self) -> usize {
        self.warp_counts[1] * self.warp_tile[1]
    }

    pub fn thread_count(self) -> usize {
        32 * self.warp_counts[0] * self.warp_counts[1]
    }

    pub fn cube_dim(self) -> CubeDim {
        CubeDim::new_1d(self.thread_count() as u32)
    }

    /// The number of output rows per thread.
    pub fn thread_m(self) -> usize {
        self.warp_tile[0] / 8
    }

    /// The number of output columns per thread.
    pub fn thread_n(self) -> usize {
        self.warp_tile[1] / 4
    }

    /// The number of elements in one load or store of an operand.
    pub fn vector_size(self) -> usize {
        if self.use_tensor_cores { 8 } else { 1 }
    }

    /// The number of 32-bit words in one load or store of an operand.
    pub fn words_per_vector(self) -> usize {
        self.vector_size().div_ceil(2)
    }

    /// The dtype of the operands: `half_dtype` on tensor cores, otherwise `f32`.
    pub fn operand_dtype(self, half_dtype: DType) -> DType {
        if self.use_tensor_cores { half_dtype } else { DType::F32 }
    }
}
