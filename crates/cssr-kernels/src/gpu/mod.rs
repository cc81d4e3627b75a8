//! Shared parts of the CubeCL kernels: a tiled matmul, reductions and launch helpers.
//!
//! Each kernel is written once. [`Tiling::use_tensor_cores`] selects how two staged tiles are
//! multiplied, and whether reductions use plane shuffles; all else is the same on every device.

mod buffers;
mod matmul;
mod partials;
mod reduce;
mod softmax;
mod stage;
mod tiling;

use burn_cubecl::CubeDevice;
use cubecl::ir::features::MmaConfig;
use cubecl::ir::{ElemType, FloatKind};

pub use buffers::{
    Strides, allocate_scratch, allocate_tensor, allocate_tensors, as_buffer_arg, count_gpu_tasks,
    create_grid, get_strides, into_mutable, split_loop,
};
pub use matmul::{Tile, interleave_column};
pub use partials::PartialSums;
pub use reduce::Reducer;
pub use softmax::{SOFTMAX_THREADS, Softmax, SoftmaxLayout};
pub use stage::{OperandLayout, Stage, pack_signs, unpack_sign};
pub use tiling::Tiling;

/// The bytes of shared memory that the largest kernel needs without tensor cores.
const MIN_SHARED_MEMORY: usize = 30 << 10;
/// The bytes of shared memory that the largest kernel needs with tensor cores.
const MIN_TENSOR_CORE_SHARED_MEMORY: usize = 44 << 10;

/// The capabilities of a GPU that the kernels depend on.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Gpu {
    /// Whether matmuls run on tensor cores.
    pub use_tensor_cores: bool,
    /// The maximum number of `f32` elements in one scratch buffer, with headroom for padding.
    pub buffer_limit: usize,
}

impl Gpu {
    /// Returns `None` if the kernels do not support `device`.
    pub(crate) fn new(device: &CubeDevice, allow_tensor_cores: bool) -> Option<Self> {
        let is_cuda = matches!(device, CubeDevice::Cuda(_));
        let client = device.client();
        let properties = client.properties();
        let hardware = &properties.hardware;
        let matmul = &properties.features.matmul;
        let supports_mma = |kind| {
            let operand = ElemType::Float(kind);
            let cd_type = ElemType::Float(FloatKind::F32);
            let shape = MmaConfig { a_type: operand, b_type: operand, cd_type, m: 16, n: 8, k: 16 };
            matmul.mma.contains(&shape) && matmul.ldmatrix.contains(&operand)
        };
        let is_supported = (is_cuda || matches!(device, CubeDevice::Wgpu(_)))
            && hardware.max_units_per_cube >= 256
            && hardware.max_bindings >= 10
            && hardware.max_shared_memory_size >= MIN_SHARED_MEMORY;
        is_supported.then(|| Self {
            // The kernels rely on the fragment layout of NVIDIA's MMA instruction.
            use_tensor_cores: allow_tensor_cores
                && is_cuda
                && hardware.max_shared_memory_size >= MIN_TENSOR_CORE_SHARED_MEMORY
                && supports_mma(FloatKind::F16)
                && supports_mma(FloatKind::BF16),
            buffer_limit: (properties.memory.max_page_size / 8).min(1 << 29) as usize,
        })
    }
}
