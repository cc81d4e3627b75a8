use std::fmt;
use std::str::FromStr;

use burn::tensor::Device;

use crate::error::Error;

/// A device by name: `auto`, `cpu`, `wgpu` or `cuda`. It parses from a command-line argument.
///
/// Unlike `Device::default()`, it never returns a device that fails on first use.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum DeviceChoice {
    /// The first working device among CUDA, a hardware WGPU adapter and the CPU.
    #[default]
    Auto,
    /// Burn's Flex backend.
    Cpu,
    /// The fastest WGPU adapter, even a software one.
    Wgpu,
    /// The first NVIDIA GPU.
    Cuda,
}

impl DeviceChoice {
    const ALL: [Self; 4] = [Self::Auto, Self::Cpu, Self::Wgpu, Self::Cuda];

    /// Opens the device, and checks that a GPU runs a kernel.
    ///
    /// # Errors
    ///
    /// [`Error::DeviceNotCompiled`] or [`Error::DeviceUnavailable`]; never for `Auto` or `Cpu`.
    pub fn open(self) -> Result<Device, Error> {
        Ok(self.open_with_diagnostics()?.0)
    }

    /// Like [`open`](Self::open), and also returns why `Auto` skipped each kind of GPU that is
    /// compiled in.
    ///
    /// # Errors
    ///
    /// As [`open`](Self::open).
    pub fn open_with_diagnostics(self) -> Result<(Device, Vec<Error>), Error> {
        let mut errors = Vec::new();
        let mut record_error = |error| {
            if !matches!(error, Error::DeviceNotCompiled { .. }) {
                errors.push(error);
            }
        };
        let device = match self {
            // A software adapter is far slower than Flex.
            Self::Auto => open_cuda()
                .map_err(&mut record_error)
                .or_else(|()| open_wgpu(false).map_err(&mut record_error))
                .unwrap_or(Device::flex()),
            Self::Cpu => Device::flex(),
            Self::Wgpu => open_wgpu(true)?,
            Self::Cuda => open_cuda()?,
        };
        Ok((device, errors))
    }

    fn name(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Cpu => "cpu",
            Self::Wgpu => "wgpu",
            Self::Cuda => "cuda",
        }
    }
}

fn open_cuda() -> Result<Device, Error> {
    cfg_select! {
        feature = "cuda" => cssr_kernels::device::open_cuda().map_err(|cause| {
            let requirement = "an NVIDIA driver and the CUDA toolkit";
            Error::DeviceUnavailable { device: "cuda", cause: cause.to_string(), requirement }
        }),
        _ => Err(Error::DeviceNotCompiled { device: "cuda" }),
    }
}

#[cfg_attr(not(feature = "wgpu"), expect(unused_variables))]
fn open_wgpu(allow_software: bool) -> Result<Device, Error> {
    cfg_select! {
        feature = "wgpu" => cssr_kernels::device::open_wgpu(allow_software).map_err(|cause| {
            let requirement = "a Vulkan, Metal or DirectX 12 driver";
            Error::DeviceUnavailable { device: "wgpu", cause: cause.to_string(), requirement }
        }),
        _ => Err(Error::DeviceNotCompiled { device: "wgpu" }),
    }
}

impl FromStr for DeviceChoice {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let choice = Self::ALL.into_iter().find(|choice| choice.name().eq_ignore_ascii_case(name));
        choice.ok_or_else(|| Error::UnknownDevice { name: name.to_owned() })
    }
}

impl fmt::Display for DeviceChoice {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}
