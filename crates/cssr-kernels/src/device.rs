//! Opens a GPU, and checks that it runs a kernel.

use std::panic::{AssertUnwindSafe, catch_unwind};

use burn::tensor::{Device, DeviceType, Tensor};

/// Why a GPU cannot be used.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum OpenError {
    /// The runtime lists no device.
    #[error("none was found")]
    NotFound,
    /// The runtime panicked, as it does when a shared library is missing.
    #[error("its runtime failed to start")]
    RuntimePanic,
    /// The probe kernel failed with this message.
    #[error("{0}")]
    Execution(String),
    /// The probe kernel returned this value instead of 1.
    #[error("it computed exp(0) = {0}")]
    WrongResult(f32),
}

/// Opens the first NVIDIA GPU.
///
/// # Errors
///
/// If there is none, or it cannot run a kernel.
#[cfg(feature = "cuda")]
pub fn open_cuda() -> Result<Device, OpenError> {
    probe_device(Device::enumerate(DeviceType::Cuda).into_vec().into_iter().next())
}

/// Opens the fastest hardware adapter, or else a software one if `allow_software` is set.
///
/// # Errors
///
/// If there is none, or it cannot run a kernel.
#[cfg(feature = "wgpu")]
pub fn open_wgpu(allow_software: bool) -> Result<Device, OpenError> {
    use burn::tensor::DeviceKind;

    let available = Device::enumerate(DeviceType::Wgpu);
    let hardware =
        [DeviceKind::DiscreteGpu(0), DeviceKind::IntegratedGpu(0), DeviceKind::VirtualGpu(0)];
    let mut candidates =
        hardware.into_iter().chain(allow_software.then_some(DeviceKind::Cpu)).map(Device::wgpu);
    probe_device(candidates.find(|device| available.contains(device)))
}

fn probe_device(device: Option<Device>) -> Result<Device, OpenError> {
    let device = device.ok_or(OpenError::NotFound)?;
    // `exp` makes CUDA load libdevice, which plain arithmetic does not need.
    let probe = || Tensor::<1>::from_floats([0.0], &device).exp().try_into_scalar::<f32>();
    match catch_unwind(AssertUnwindSafe(probe)) {
        Ok(Ok(value)) if (value - 1.0).abs() < 1e-3 => Ok(device),
        Ok(Ok(value)) => Err(OpenError::WrongResult(value)),
        Ok(Err(error)) => Err(OpenError::Execution(error.to_string())),
        Err(_) => Err(OpenError::RuntimePanic),
    }
}
