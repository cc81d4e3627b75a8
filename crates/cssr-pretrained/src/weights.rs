//! Loading pretrained weights from a safetensors file.
//!
//! Tensors are read onto the CPU, so that rearranging them compiles no GPU kernel, and are then
//! transferred with [`copy_to_device`].

use std::path::Path;

use burn::tensor::{DType, Device, Tensor, TensorData};
use cssr_kernels::ops::linear::FrozenLinear;
use safetensors::{Dtype, SafeTensors};

use crate::error::Error;

/// A parsed safetensors file.
pub struct Weights<'a> {
    tensors: SafeTensors<'a>,
    path: &'a Path,
}

impl<'a> Weights<'a> {
    /// Parses `bytes`. `path` is used in error messages only.
    ///
    /// # Errors
    ///
    /// [`Error::InvalidWeights`].
    pub fn new(bytes: &'a [u8], path: &'a Path) -> Result<Self, Error> {
        let tensors = SafeTensors::deserialize(bytes).map_err(|cause| Error::InvalidWeights {
            path: path.into(),
            cause: cause.to_string(),
        })?;
        Ok(Self { tensors, path })
    }

    /// Whether the file has a tensor called `name`.
    pub fn contains(&self, name: &str) -> bool {
        self.tensors.tensor(name).is_ok()
    }

    /// Reads the tensor `name` as `f32` on the CPU.
    ///
    /// # Errors
    ///
    /// [`Error::TensorMismatch`] unless the tensor exists, has `shape`, and is F32, F16 or BF16.
    pub fn read_tensor<const D: usize>(
        &self,
        name: &str,
        shape: [usize; D],
    ) -> Result<Tensor<D>, Error> {
        let create_error = |found: String| Error::TensorMismatch {
            path: self.path.into(),
            name: name.into(),
            expected_shape: shape.to_vec(),
            found,
        };
        let view =
            self.tensors.tensor(name).map_err(|_| create_error("no tensor of that name".into()))?;
        let dtype = match view.dtype() {
            Dtype::F32 => Some(DType::F32),
            Dtype::F16 => Some(DType::F16),
            Dtype::BF16 => Some(DType::BF16),
            _ => None,
        };
        let Some(dtype) = dtype.filter(|_| view.shape() == shape) else {
            return Err(create_error(format!("{:?} {:?}", view.dtype(), view.shape())));
        };
        let data = TensorData::from_bytes_vec(view.data().to_vec(), shape, dtype);
        Ok(Tensor::from_data(data, (&Device::flex(), DType::F32)))
    }

    /// Reads `{prefix}.weight`, whose `shape` is `[outputs, inputs]`, and `{prefix}.bias`.
    ///
    /// # Errors
    ///
    /// As [`read_tensor`](Self::read_tensor).
    pub fn read_linear(&self, prefix: &str, shape: [usize; 2]) -> Result<LinearWeights, Error> {
        Ok(LinearWeights {
            weight: self.read_tensor(&format!("{prefix}.weight"), shape)?,
            bias: self.read_tensor(&format!("{prefix}.bias"), [shape[0]])?,
        })
    }
}

/// The parameters of a linear layer, in PyTorch's layout.
#[derive(Debug, Clone)]
pub struct LinearWeights {
    /// `[outputs, inputs]`.
    pub weight: Tensor<2>,
    /// `[outputs]`.
    pub bias: Tensor<1>,
}

impl LinearWeights {
    /// Multiplies each output by the corresponding element of `gamma`, as a LayerScale does.
    #[must_use]
    pub fn scale_outputs(self, gamma: Tensor<1>) -> Self {
        Self { weight: self.weight * gamma.clone().unsqueeze_dim::<2>(1), bias: self.bias * gamma }
    }

    /// Creates the inference layer on `device`, which may quantise its operands.
    pub fn into_layer(self, device: &Device) -> FrozenLinear {
        let weight = copy_to_device(self.weight, device).transpose();
        FrozenLinear::new(weight, copy_to_device(self.bias, device)).allow_quantization()
    }
}

/// Copies `tensor` to `device`, as `f32` in row-major order.
pub fn copy_to_device<const D: usize>(tensor: Tensor<D>, device: &Device) -> Tensor<D> {
    Tensor::from_data(tensor.into_data(), (device, DType::F32))
}
