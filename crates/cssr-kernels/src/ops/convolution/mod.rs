//! A square convolution without bias, padded by half its size.

mod cpu;
#[cfg(feature = "gpu")]
mod gpu;
mod portable;

use burn::backend::autodiff::checkpoint::strategy::CheckpointStrategy;
use burn::backend::tensor::FloatTensor;
use burn::backend::{Autodiff, Backend, Dispatch, backend_extension};
#[cfg(feature = "gpu")]
use burn::tensor::Shape;
use burn::tensor::Tensor;

pub use cpu::frozen::FrozenConvolution;

use super::autodiff::register_backward;
use super::precision::select_layer_backend;
use crate::{KernelBackend, probes};

/// The geometry of a square convolution.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Window {
    /// The kernel's width and height, which must be odd.
    pub size: usize,
    /// The stride along both axes.
    pub stride: usize,
}

impl Window {
    /// The output's width or height for that of the input.
    pub fn output_size(self, input_size: usize) -> usize {
        input_size.div_ceil(self.stride)
    }

    #[cfg(feature = "gpu")]
    fn output_shape(self, maps: &Shape, kernel: &Shape) -> [usize; 4] {
        [maps[0], self.output_size(maps[1]), self.output_size(maps[2]), kernel[1]]
    }
}

/// Convolves channels-last `maps` with `kernel`, which is `[size · size · inputs, outputs]` in
/// `f32`, with the input channel varying fastest.
pub fn convolve(maps: Tensor<4>, kernel: Tensor<2>, window: Window) -> Tensor<4> {
    match select_layer_backend(&maps, probes::CONVOLUTION) {
        KernelBackend::Portable => portable::convolve(maps, kernel, window),
        KernelBackend::Cpu => run_fused(maps, kernel, window),
        #[cfg(feature = "gpu")]
        KernelBackend::Gpu(_) => gpu::convolve_padded(maps, kernel, window),
    }
}

/// ResNet's 3×3 max pooling at stride 2, on channels-last `maps`.
pub fn max_pool(maps: Tensor<4>) -> Tensor<4> {
    if !maps.is_autodiff() && KernelBackend::runs_on_cpu(&maps) {
        cpu::frozen::max_pool(maps)
    } else {
        portable::max_pool(maps)
    }
}

fn run_fused(maps: Tensor<4>, kernel: Tensor<2>, window: Window) -> Tensor<4> {
    Tensor::from_dispatch(Dispatch::convolve(maps.into_dispatch(), kernel.into_dispatch(), window))
}

#[backend_extension(Autodiff, Flex, Cube: cfg(feature = "gpu"), Fusion: cfg(feature = "gpu"))]
trait ConvolutionKernels: Backend {
    #[fusion(dtype = maps, shape = Shape::new(window.output_shape(maps, kernel)))]
    fn convolve(
        maps: FloatTensor<Self>,
        kernel: FloatTensor<Self>,
        window: Window,
    ) -> FloatTensor<Self>;

    /// The gradients of `maps` and `kernel`. Without `needs_grad_input`, the first is `maps` itself.
    #[fusion(meta = |maps, kernel, _, _, _| (maps.clone(), kernel.clone()))]
    fn convolve_backward(
        maps: FloatTensor<Self>,
        kernel: FloatTensor<Self>,
        grad_output: FloatTensor<Self>,
        window: Window,
        needs_grad_input: bool,
    ) -> (FloatTensor<Self>, FloatTensor<Self>);
}

impl<B: ConvolutionKernels, C: CheckpointStrategy> ConvolutionKernels for Autodiff<B, C> {
    fn convolve(
        maps: FloatTensor<Self>,
        kernel: FloatTensor<Self>,
        window: Window,
    ) -> FloatTensor<Self> {
        let needs_grad_input = maps.is_tracked();
        let (maps, maps_node) = maps.into_parts();
        let (kernel, kernel_node) = kernel.into_parts();
        let output = B::convolve(maps.clone(), kernel.clone(), window);
        register_backward::<B, C, 2>([maps_node, kernel_node], output, move |grad_output| {
            B::convolve_backward(
                maps.clone(),
                kernel.clone(),
                grad_output,
                window,
                needs_grad_input,
            )
            .into()
        })
    }

    fn convolve_backward(
        _: FloatTensor<Self>,
        _: FloatTensor<Self>,
        _: FloatTensor<Self>,
        _: Window,
        _: bool,
    ) -> (FloatTensor<Self>, FloatTensor<Self>) {
        unreachable!("the backward pass runs on the inner backend")
    }
}
