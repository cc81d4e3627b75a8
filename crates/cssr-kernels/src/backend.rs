//! Selects between the fused kernels and the portable definitions.

use std::cell::Cell;

use burn::backend::DispatchDevice;
use burn::tensor::{DType, Device, Tensor};

use crate::selection::{Kernels, run_with_value};
use crate::verification::{Probe, verify_kernel};

/// How many operations ran on each backend inside [`count_kernel_runs`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub struct KernelRuns {
    /// Operations that ran as fused kernels.
    pub fused: usize,
    /// The fused operations that ran with tensor cores enabled.
    pub on_tensor_cores: usize,
    /// Operations that ran as plain tensor operations.
    pub portable: usize,
}

thread_local! {

    static KERNEL_RUNS: Cell<KernelRuns> = Cell::default();
}

/// Runs `work`, and counts the operations that it runs on the calling thread.
pub fn count_kernel_runs<T>(work: impl FnOnce() -> T) -> (T, KernelRuns) {
    run_with_value(&KERNEL_RUNS, KernelRuns::default(), || (work(), KERNEL_RUNS.get()))
}

/// The implementation that runs an operation.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum KernelBackend {
    /// Plain tensor operations.
    Portable,
    /// A fused kernel on Flex.
    Cpu,
    /// A fused CubeCL kernel.
    #[cfg(feature = "gpu")]
    Gpu(crate::gpu::Gpu),
}

impl KernelBackend {
    /// The fastest backend for `tensor` that the selected [`Kernels`] allow.
    pub fn for_tensor<const D: usize>(tensor: &Tensor<D>) -> Self {
        if tensor.dtype() == DType::F32 {
            Self::for_device(&tensor.device())
        } else {
            Self::Portable
        }
    }

    /// The fastest backend for `f32` tensors on `device` that the selected [`Kernels`] allow.
    pub fn for_device(device: &Device) -> Self {
        match (Kernels::current(), device.clone().without_autodiff().as_dispatch()) {
            (Kernels::Portable, _) => Self::Portable,
            (_, DispatchDevice::Flex(_)) => Self::Cpu,
            #[cfg(feature = "gpu")]
            (kernels, DispatchDevice::Cube(device)) => {
                crate::gpu::Gpu::new(device, kernels == Kernels::Fastest)
                    .map_or(Self::Portable, Self::Gpu)
            }
            _ => Self::Portable,
        }
    }

    /// For an operation that is fused on the CPU only: whether that kernel runs. Records the run.
    pub fn runs_on_cpu<const D: usize>(tensor: &Tensor<D>) -> bool {
        Self::for_tensor(tensor) == Self::Cpu && Self::Cpu.record_run() == Self::Cpu
    }

    /// Replaces a GPU backend whose kernel fails `probe` on the device of `tensor`.
    pub(crate) fn verify<const D: usize>(self, probe: Probe, tensor: &Tensor<D>) -> Self {
        let is_gpu = !matches!(self, Self::Portable | Self::Cpu);
        if is_gpu && !verify_kernel(probe, self, &tensor.device()) { Self::Portable } else { self }
    }

    /// Counts one operation on this backend, for [`count_kernel_runs`].
    pub(crate) fn record_run(self) -> Self {
        let mut runs = KERNEL_RUNS.get();
        runs.portable += usize::from(self == Self::Portable);
        runs.fused += usize::from(self != Self::Portable);
        runs.on_tensor_cores += usize::from(self.uses_tensor_cores());
        KERNEL_RUNS.set(runs);
        self
    }

    /// Whether layers that allow it multiply 16-bit integers.
    pub fn uses_quantization(self) -> bool {
        self == Self::Cpu
            && Kernels::current() == Kernels::Fastest
            && crate::cpu::supports_quantization()
    }

    /// Whether matmuls run on tensor cores.
    pub fn uses_tensor_cores(self) -> bool {
        match self {
            #[cfg(feature = "gpu")]
            Self::Gpu(gpu) => gpu.use_tensor_cores,
            _ => false,
        }
    }

    /// The maximum number of `f32` elements in one scratch buffer; larger work is chunked.
    pub(crate) fn buffer_limit(self) -> usize {
        match self {
            Self::Portable => crate::tensor::PORTABLE_BUFFER_LIMIT,
            Self::Cpu => usize::MAX,
            #[cfg(feature = "gpu")]
            Self::Gpu(gpu) => gpu.buffer_limit,
        }
    }
}
