//! Passes tensors to kernels as raw buffers, which launch faster than tensors with metadata.

use std::sync::atomic::{AtomicUsize, Ordering};

use burn::tensor::{DType, Shape};
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;
use cubecl::server::MemoryLayoutDescriptor;

static LAUNCH_COUNT: AtomicUsize = AtomicUsize::new(0);
static ALLOCATION_COUNT: AtomicUsize = AtomicUsize::new(0);

/// The strides of a tensor's first three axes.
#[derive(CubeType, CubeLaunch)]
pub struct Strides {
    axis_0: usize,
    axis_1: usize,
    axis_2: usize,
}

#[cube]
impl Strides {
    /// The buffer index of element (`i`, `j`, `k`).
    pub fn index_of(&self, i: usize, j: usize, k: usize) -> usize {
        i * self.axis_0 + j * self.axis_1 + k * self.axis_2
    }
}

/// An axis that is missing or of size 1 gets a stride of 0, so that it broadcasts.
pub fn get_strides(tensor: &CubeTensor) -> StridesLaunch {
    let shape = tensor.meta.shape();
    let strides = tensor.meta.strides();
    let get_stride =
        |axis: usize| if shape.get(axis).is_some_and(|&size| size > 1) { strides[axis] } else { 0 };
    StridesLaunch::new(get_stride(0), get_stride(1), get_stride(2))
}

/// The whole buffer of `tensor`, as a launch argument.
#[allow(unsafe_code)]
pub fn as_buffer_arg(tensor: &CubeTensor) -> BufferArg {
    let len = tensor.handle.size_in_used() as usize / tensor.dtype.size();
    // SAFETY: `len` is the length of the allocation.
    unsafe { BufferArg::from_raw_parts(tensor.handle.clone(), len) }
}

/// Allocates an uninitialised row-major tensor on the device of `like`.
pub fn allocate_tensor(like: &CubeTensor, shape: impl Into<Shape>, dtype: DType) -> CubeTensor {
    let [tensor] = allocate_tensors(like, [(shape.into(), dtype)]);
    tensor
}

/// Allocates row-major tensors as slices of one allocation, which costs the host as much as a
/// single buffer does. All of it is freed with the last slice, so a lasting result gets its own.
pub fn allocate_tensors<const N: usize>(
    like: &CubeTensor,
    tensors: [(Shape, DType); N],
) -> [CubeTensor; N] {
    ALLOCATION_COUNT.fetch_add(1, Ordering::Relaxed);
    let descriptors = tensors.each_ref().map(|(shape, dtype)| {
        MemoryLayoutDescriptor::contiguous(Shape::new([shape.num_elements()]), dtype.size())
    });
    let mut layouts = like.client.empty_tensors(descriptors.into()).into_iter();
    tensors.map(|(shape, dtype)| {
        let handle = layouts.next().expect("each descriptor has a layout").memory;
        CubeTensor::new_contiguous(like.client.clone(), like.device.clone(), shape, handle, dtype)
    })
}

/// [`allocate_tensors`], for flat buffers of `(len, dtype)`.
pub fn allocate_scratch<const N: usize>(
    like: &CubeTensor,
    buffers: [(usize, DType); N],
) -> [CubeTensor; N] {
    allocate_tensors(like, buffers.map(|(len, dtype)| (Shape::new([len]), dtype)))
}

/// The launches and the allocations that the fused kernels of this process have made. Each costs the
/// host about 10 µs. Burn defers them until a result is read.
pub fn count_gpu_tasks() -> [usize; 2] {
    [&LAUNCH_COUNT, &ALLOCATION_COUNT].map(|count| count.load(Ordering::Relaxed))
}

/// Returns `tensor` if it can be written in place, and otherwise a copy.
pub fn into_mutable(tensor: CubeTensor) -> CubeTensor {
    if tensor.can_mut() && tensor.is_nonoverlapping() { tensor } else { tensor.copy() }
}

/// For one launch: a grid of at least `cube_count` cubes, within every device's limit per axis. A kernel must skip
/// the excess cubes.
pub fn create_grid(cube_count: usize) -> CubeCount {
    LAUNCH_COUNT.fetch_add(1, Ordering::Relaxed);
    let row_count = cube_count.div_ceil(65_535).max(1);
    CubeCount::Static(cube_count.div_ceil(row_count) as u32, row_count as u32, 1)
}

/// Splits a loop of `len` iterations into parts that each run on `cube_count` cubes, until they
/// fill the GPU of `like` with `resident_cubes` per multiprocessor. Returns the part count and the part
/// length, which is at least `min_part_len`.
pub fn split_loop(
    like: &CubeTensor,
    len: usize,
    cube_count: usize,
    resident_cubes: usize,
    min_part_len: usize,
) -> (usize, usize) {
    // WGPU does not report it; this is the count of a high-end desktop GPU.
    const DEFAULT_MULTIPROCESSOR_COUNT: u32 = 128;
    let hardware = &like.client.properties().hardware;
    let multiprocessor_count =
        hardware.num_streaming_multiprocessors.unwrap_or(DEFAULT_MULTIPROCESSOR_COUNT) as usize;
    let max_parts = (multiprocessor_count * resident_cubes / cube_count).max(1);
    let part_len = len.div_ceil(max_parts).max(min_part_len);
    (len.div_ceil(part_len), part_len)
}
