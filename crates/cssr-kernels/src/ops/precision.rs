//! The dtype of a backbone's activations.

use burn::tensor::{DType, Device, Tensor};

use crate::KernelBackend;
use crate::verification::Probe;

/// The dtype of a backbone's activations on `device`: `bf16` with tensor cores, otherwise `f32`.
pub fn activation_dtype(device: &Device) -> DType {
    if KernelBackend::for_device(device).uses_tensor_cores() { DType::BF16 } else { DType::F32 }
}

/// Selects the backend of a layer. The fused kernels take [`activation_dtype`] only.
pub fn select_layer_backend(maps: &Tensor<4>, probe: Probe) -> KernelBackend {
    let device = maps.device();
    let backend = if maps.dtype() == activation_dtype(&device) {
        KernelBackend::for_device(&device)
    } else {
        KernelBackend::Portable
    };
    backend.verify(probe, maps).record_run()
}
