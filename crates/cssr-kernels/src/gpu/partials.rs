//! Sums partial results in a fixed order, which is deterministic and needs no atomics.

use burn::tensor::{DType, Shape};
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use super::buffers::{allocate_tensor, as_buffer_arg, create_grid};
use super::reduce::Reducer;

const THREAD_COUNT: usize = 256;

/// The partial sums of a row-major `f32` result. A kernel must write every element of every part.
pub struct PartialSums {
    buffer: CubeTensor,
    total: CubeTensor,
    part_count: usize,
}

impl PartialSums {
    /// Allocates the result of `shape`, and `part_count` parts of it, on the device of `like`.
    pub fn new(like: &CubeTensor, part_count: usize, shape: impl Into<Shape>) -> Self {
        let total = allocate_tensor(like, shape, DType::F32);
        let (len, dtype) = Self::describe_scratch(part_count, total.meta.num_elements());
        let scratch =
            if part_count == 1 { total.clone() } else { allocate_tensor(like, [len], dtype) };
        Self::from_buffers(scratch, total, part_count)
    }

    /// The scratch buffer for a result of `len` elements. A single part is the result itself.
    pub fn describe_scratch(part_count: usize, len: usize) -> (usize, DType) {
        (if part_count == 1 { 1 } else { part_count * len }, DType::F32)
    }

    /// Like [`new`](Self::new), with buffers that were allocated together with others.
    pub fn from_buffers(scratch: CubeTensor, total: CubeTensor, part_count: usize) -> Self {
        Self { buffer: if part_count == 1 { total.clone() } else { scratch }, total, part_count }
    }

    /// The launch argument of the kernel that writes the parts.
    pub fn as_buffer_arg(&self) -> BufferArg {
        as_buffer_arg(&self.buffer)
    }

    /// Returns the element-wise sum of the parts.
    pub fn sum(self) -> CubeTensor {
        let Self { buffer, total, part_count } = self;
        if part_count == 1 {
            return total;
        }
        let len = total.meta.num_elements();
        // A short result with many parts needs several threads per element.
        let threads_per_element = match (len, part_count) {
            (..8, 64..) => THREAD_COUNT,
            (..32_768, 16..) => 16,
            _ => 1,
        };
        sum_parts::launch(
            &buffer.client,
            create_grid((len * threads_per_element).div_ceil(THREAD_COUNT)),
            CubeDim::new_1d(THREAD_COUNT as u32),
            as_buffer_arg(&buffer),
            as_buffer_arg(&total),
            len,
            part_count,
            threads_per_element,
        );
        total
    }
}

#[cube(launch)]
fn sum_parts(
    partials: &[f32],
    total: &mut [f32],
    len: usize,
    part_count: usize,
    #[comptime] threads_per_element: usize,
) {
    let elements_per_cube = comptime!(THREAD_COUNT / threads_per_element);
    let index = CUBE_POS * elements_per_cube + UNIT_POS as usize % elements_per_cube;
    let first_part = UNIT_POS as usize / elements_per_cube;
    let mut sum = 0.0f32;
    for part in range_stepped(first_part, part_count, threads_per_element) {
        sum += partials[part * len + min(index, len - 1)];
    }
    let mut reducer = Reducer::new(THREAD_COUNT, false);
    let sum = reducer.sum(sum, elements_per_cube, threads_per_element);
    if first_part == 0 && index < len {
        total[index] = sum;
    }
}
