//! The fused CPU kernels.
//!
//! The kernels are vectorised over pixels, in tiles that are one [`Lanes`](crate::cpu::Lanes) wide.
//! The weights are broadcast without packing, and a reconstruction never leaves the registers.

mod backward;
mod forward;
mod gemv;
mod problem;

use burn::backend::{Flex, TensorMetadata, flex::FlexTensor};
use burn::tensor::DType;

use super::{Options, ReconstructionKernels};
use crate::cpu::{Contiguous, View};
use problem::{BackwardInputs, Problem};

impl ReconstructionKernels for Flex {
    fn reconstruction_forward(
        mut features: FlexTensor,
        mut encoder: FlexTensor,
        mut decoder: FlexTensor,
        options: Options,
    ) -> (FlexTensor, FlexTensor, FlexTensor) {
        let problem = Problem::new([&mut features, &mut encoder, &mut decoder], options);
        let [errors, latents, signs] = if gemv::is_applicable(&problem) {
            gemv::compute_errors(&problem)
        } else {
            forward::compute_errors(&problem)
        };
        let [batch_size, _, pixel_count] = problem.features.dims;
        let latents_len = latents.len();
        let signs_len = signs.len();
        (
            errors.into_tensor([batch_size, problem.class_count, pixel_count]),
            latents.into_tensor([latents_len]),
            signs.into_tensor_with_dtype(DType::I32, [signs_len]),
        )
    }

    fn reconstruction_backward(
        mut features: FlexTensor,
        mut encoder: FlexTensor,
        mut decoder: FlexTensor,
        latents: FlexTensor,
        signs: FlexTensor,
        mut grad_errors: FlexTensor,
        options: Options,
    ) -> (FlexTensor, FlexTensor, FlexTensor) {
        let problem = Problem::new([&mut features, &mut encoder, &mut decoder], options);
        let latents = Contiguous::new(latents);
        let signs = Contiguous::new(signs);
        let inputs = BackwardInputs {
            latents: latents.values(),
            signs: bytemuck::cast_slice(signs.values::<i32>()),
            grad_errors: View::new(&mut grad_errors),
        };
        let (grad_features, [grad_encoder, grad_decoder]) = if gemv::is_applicable(&problem) {
            gemv::compute_gradients(&problem, inputs)
        } else {
            backward::compute_gradients(&problem, inputs)
        };
        (
            grad_features.map_or(features.clone(), |grad| grad.into_tensor(features.shape())),
            grad_encoder.into_tensor(encoder.shape()),
            grad_decoder.into_tensor(decoder.shape()),
        )
    }
}
