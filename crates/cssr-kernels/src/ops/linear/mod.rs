//! A linear layer with frozen weights, without gradients. GPUs use Burn's matmul.

mod cpu;
mod epilogue;

use std::fmt;
use std::sync::{Arc, OnceLock};

use burn::tensor::activation::{gelu, relu};
use burn::tensor::{Device, Tensor};

use cpu::PackedLinear;
pub use epilogue::Activation;
#[cfg(feature = "backbone")]
pub(crate) use epilogue::{Epilogue, OutputTile};

use crate::KernelBackend;

/// Computes `input · weights + bias`, in `f32` unless it allows quantisation.
#[derive(Clone)]
pub struct FrozenLinear {
    weights: Tensor<2>,
    bias: Tensor<1>,
    allows_quantization: bool,
    /// In `f32`, and quantised. Each is initialised on first use, and shared among clones.
    packed: Arc<[OnceLock<PackedLinear>; 2]>,
}

impl FrozenLinear {
    /// Creates a layer from `weights` `[d_input, d_output]` and `bias` `[d_output]`.
    pub fn new(weights: Tensor<2>, bias: Tensor<1>) -> Self {
        Self { weights, bias, allows_quantization: false, packed: Arc::default() }
    }

    /// Lets the layer round its operands to 16-bit integers where the backend
    /// [uses them](KernelBackend::uses_quantization). The output's relative error is about 2·10⁻⁴,
    /// for rows whose squared norm is a normal `f32`.
    #[must_use]
    pub fn allow_quantization(self) -> Self {
        Self { allows_quantization: true, ..self }
    }

    pub(crate) fn is_quantized(&self) -> bool {
        self.allows_quantization && KernelBackend::Cpu.uses_quantization()
    }

    /// Creates a layer with a zero bias.
    pub fn without_bias(weights: Tensor<2>) -> Self {
        let bias = Tensor::zeros([weights.dims()[1]], (&weights.device(), weights.dtype()));
        Self::new(weights, bias)
    }

    /// The same layer on `device`.
    #[must_use]
    pub fn to_device(&self, device: &Device) -> Self {
        let layer =
            Self::new(self.weights.clone().to_device(device), self.bias.clone().to_device(device));
        Self { allows_quantization: self.allows_quantization, ..layer }
    }

    /// The weights, `[d_input, d_output]`.
    pub fn weights(&self) -> &Tensor<2> {
        &self.weights
    }

    /// The bias, `[d_output]`.
    pub fn bias(&self) -> &Tensor<1> {
        &self.bias
    }

    /// Computes `activation(input · weights + bias)`.
    ///
    /// # Shapes
    ///
    /// - `input`: `[row_count, d_input]`
    /// - output: `[row_count, d_output]`
    pub fn forward(&self, input: Tensor<2>, activation: Activation) -> Tensor<2> {
        self.forward_with_residual(input, None, activation)
    }

    /// Computes `activation(input · weights + bias + residual)`.
    ///
    /// # Shapes
    ///
    /// - `input`: `[row_count, d_input]`
    /// - `residual` and output: `[row_count, d_output]`
    pub fn forward_with_residual(
        &self,
        input: Tensor<2>,
        residual: Option<Tensor<2>>,
        activation: Activation,
    ) -> Tensor<2> {
        if KernelBackend::runs_on_cpu(&input) {
            let is_quantized = self.is_quantized();
            let packed = self.packed[usize::from(is_quantized)].get_or_init(|| {
                PackedLinear::new(self.weights.clone(), self.bias.clone(), is_quantized)
            });
            return packed.forward(input, residual, activation);
        }
        let mut output = input.matmul(self.weights.clone()) + self.bias.clone().unsqueeze();
        if let Some(residual) = residual {
            output = output + residual;
        }
        match activation {
            Activation::Identity => output,
            Activation::Relu => relu(output),
            Activation::Gelu => gelu(output),
        }
    }
}

impl fmt::Debug for FrozenLinear {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "FrozenLinear{:?}", self.weights.dims())
    }
}
