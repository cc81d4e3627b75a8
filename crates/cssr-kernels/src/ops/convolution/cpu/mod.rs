//! Convolution as matmuls: Winograd's algorithm for 3×3 at stride 1, and im2col otherwise.

mod algorithm;
pub mod frozen;
mod geometry;
mod im2col;
mod panels;
mod transform;
mod winograd;

use burn::backend::{Flex, TensorMetadata, flex::FlexTensor};

use algorithm::Algorithm;
use geometry::Geometry;

use super::{ConvolutionKernels, Window};
use crate::cpu::{Buffer, Contiguous, Panels};
use crate::ops::linear::Epilogue;

impl ConvolutionKernels for Flex {
    fn convolve(maps: FlexTensor, kernel: FlexTensor, window: Window) -> FlexTensor {
        let geometry = Geometry::new(&maps, &kernel, window);
        let algorithm = Algorithm::for_geometry(geometry);
        let panels = algorithm.pack_kernel(geometry, kernel);
        let panels = Panels { values: &panels, is_quantized: false };
        algorithm.forward(geometry, maps, panels, Epilogue::NONE)
    }

    fn convolve_backward(
        maps: FlexTensor,
        kernel: FlexTensor,
        grad_output: FlexTensor,
        window: Window,
        needs_grad_input: bool,
    ) -> (FlexTensor, FlexTensor) {
        let geometry = Geometry::new(&maps, &kernel, window);
        let algorithm = Algorithm::for_geometry(geometry);
        let maps_shape = maps.shape();
        let kernel_shape = kernel.shape();
        let [maps, kernel, grad_output] = [maps, kernel, grad_output].map(Contiguous::new);
        let grad_kernel = algorithm
            .compute_grad_kernel(geometry, maps.values(), grad_output.values())
            .into_tensor(kernel_shape);
        if !needs_grad_input {
            return (maps.into_tensor(), grad_kernel);
        }
        let mut grad_input = Buffer::scratch(maps_shape.num_elements());
        algorithm.compute_grad_input(
            geometry,
            grad_output.values(),
            kernel.values(),
            &mut grad_input,
        );
        (grad_input.into_tensor(maps_shape), grad_kernel)
    }
}
