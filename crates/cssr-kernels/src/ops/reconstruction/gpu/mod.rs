//! The fused GPU kernels.
//!
//! The encoders of all classes form one matrix. The latent values are the only intermediate that is
//! written per class and pixel: reconstructions stay in registers. Tensor cores take `f16` operands
//! in the forward pass, with each pixel scaled into range, and `bf16` operands in the backward
//! pass.

mod backward;
mod forward;
mod pack;
mod plan;

use burn::backend::fusion::custom::TensorSpec;
use burn::tensor::{DType, Tensor};
use burn_cubecl::CubeBackend;
use burn_cubecl::tensor::CubeTensor;

use super::{BufferCost, Options, ReconstructionKernels, portable, run_fused};
use crate::{Distance, KernelBackend};
use pack::Inputs;
use plan::{PADDING, Plan};

impl ReconstructionKernels for CubeBackend {
    fn reconstruction_forward(
        features: CubeTensor,
        encoder: CubeTensor,
        decoder: CubeTensor,
        options: Options,
    ) -> (CubeTensor, CubeTensor, CubeTensor) {
        let plan = Plan::new(features.meta.shape(), encoder.meta.shape(), options);
        forward::launch_forward(&plan, &Inputs { features, encoder, decoder })
    }

    fn reconstruction_backward(
        features: CubeTensor,
        encoder: CubeTensor,
        decoder: CubeTensor,
        latent: CubeTensor,
        signs: CubeTensor,
        grad_errors: CubeTensor,
        options: Options,
    ) -> (CubeTensor, CubeTensor, CubeTensor) {
        let plan = Plan::new(features.meta.shape(), encoder.meta.shape(), options);
        let inputs = Inputs { features, encoder, decoder };
        backward::launch_backward(&plan, &inputs, &latent, &signs, &grad_errors)
    }
}

pub fn describe_forward_outputs(
    features: &TensorSpec,
    encoder: &TensorSpec,
    _: &TensorSpec,
    options: &Options,
) -> (TensorSpec, TensorSpec, TensorSpec) {
    let plan = Plan::new(&features.shape, &encoder.shape, *options);
    (
        TensorSpec::new([plan.batch_size, plan.class_count, plan.pixel_count].into(), DType::F32),
        TensorSpec::new(
            [plan.latent_len()].into(),
            plan.all_units_tiling.operand_dtype(DType::F16),
        ),
        TensorSpec::new([plan.sign_word_count()].into(), DType::I32),
    )
}

pub fn estimate_buffer_cost(channels: usize, latent_size: usize) -> BufferCost {
    let padded_channels = channels.next_multiple_of(PADDING);
    let units_per_class = latent_size.next_multiple_of(32);
    BufferCost {
        per_pixel: padded_channels.max(PADDING + units_per_class),
        per_class: padded_channels * units_per_class,
        per_pair: units_per_class.max(padded_channels / 16),
    }
}

/// The squared distance has no signs to save. Burn differentiates its expansion
/// `‖z‖² − 2·h·(z·Wᵀ) + h·(W·Wᵀ)·h`, whose intermediates have the size of the latent values `h`.
pub fn compute_squared_errors(
    features: Tensor<3>,
    encoder: Tensor<3>,
    decoder: Tensor<3>,
    backend: KernelBackend,
) -> Tensor<3> {
    let detach = |input: &Tensor<3>| input.clone().detach().set_require_grad(false);
    let errors = run_fused(
        detach(&features),
        detach(&encoder),
        detach(&decoder),
        Distance::SquaredL2,
        backend,
    );
    if !features.is_autodiff() && !encoder.is_autodiff() {
        return errors;
    }
    let expanded = portable::map_pixels(features, |pixels| {
        let latent = pixels.clone().matmul(encoder).tanh();
        let decoder_gram = decoder.clone().matmul(decoder.clone().transpose());
        let coefficients =
            latent.clone().matmul(decoder_gram) - pixels.clone().matmul(decoder.transpose()) * 2.0;
        ((latent * coefficients).sum_dim(2) + pixels.square().sum_dim(2)).squeeze_dim(2)
    });
    errors + (expanded.clone() - expanded.detach())
}
