//! The CPU and GPU runtimes of `cssr`, and its fused [operations](ops).
//!
//! Applications depend on `cssr` instead. It re-exports [`Kernels`], [`Distance`] and the two limits.

mod backend;
mod cpu;
#[cfg(any(feature = "cuda", feature = "wgpu"))]
pub mod device;
mod distance;
#[cfg(feature = "gpu")]
mod gpu;
pub mod ops;
mod pixels;
mod probes;
mod selection;
pub mod tensor;
mod verification;

pub use backend::{KernelBackend, KernelRuns, count_kernel_runs};
pub use cpu::{set_buffer_pool_limit, set_spin_duration};
pub use distance::Distance;
#[cfg(feature = "gpu")]
pub use gpu::{Gpu, count_gpu_tasks};
pub use pixels::{PixelLogits, PixelMap};
pub use selection::Kernels;
pub use tensor::ExecutionError;

/// The worker pool of the CPU kernels, for host code that runs between them.
pub mod parallel {
    pub use crate::cpu::{choose_thread_count, for_each, map, split_triangle_rows};
}
