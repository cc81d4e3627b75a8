//! Batch normalisation, a leaky ReLU and 2×2 max pooling, in one pass over the maps.

mod cpu;
#[cfg(feature = "gpu")]
mod gpu;
mod portable;

use burn::backend::autodiff::checkpoint::strategy::CheckpointStrategy;
use burn::backend::tensor::FloatTensor;
use burn::backend::{Autodiff, Backend, Dispatch, backend_extension};
use burn::tensor::{Shape, Tensor};

use super::autodiff::register_backward;
use super::precision::select_layer_backend;
use crate::{KernelBackend, probes};

/// Added to the variance before its root is taken.
pub const EPSILON: f32 = 1e-5;
/// The weight of a batch in the running statistics.
const MOMENTUM: f32 = 0.1;

/// The activation and pooling that follow the normalisation.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct NormEpilogue {
    /// The slope of the leaky ReLU below zero: 0 for a ReLU, 1 for the identity.
    pub negative_slope: f32,
    /// The size of the max-pooling window: 1 or 2.
    pub pool_size: usize,
}

impl NormEpilogue {
    fn output_shape(self, maps: &Shape) -> [usize; 4] {
        [maps[0], maps[1] / self.pool_size, maps[2] / self.pool_size, maps[3]]
    }
}

/// Returns the output and the running statistics, which are updated only under autodiff.
///
/// `maps` is channels-last. `affine` holds γ and β, and `running` the mean and variance: both are
/// `[2, channels]` in `f32`.
pub fn batch_norm(
    maps: Tensor<4>,
    affine: Tensor<2>,
    running: Tensor<2>,
    epilogue: NormEpilogue,
) -> (Tensor<4>, Tensor<2>) {
    let is_training = maps.is_autodiff();
    if select_layer_backend(&maps, probes::NORM) == KernelBackend::Portable {
        return portable::batch_norm(maps, affine, running, epilogue, is_training);
    }
    let (output, _, running) = Dispatch::normalize(
        maps.into_dispatch(),
        affine.into_dispatch(),
        running.into_dispatch(),
        epilogue,
        is_training,
    );
    (Tensor::from_dispatch(output), Tensor::from_dispatch(running))
}

#[backend_extension(Autodiff, Flex, Cube: cfg(feature = "gpu"), Fusion: cfg(feature = "gpu"))]
trait NormKernels: Backend {
    /// The output, the mean and variance that were used, and the new running ones.
    #[fusion(meta = |maps, affine, _, epilogue, _| {
        let shape = Shape::new(NormEpilogue::output_shape(*epilogue, &maps.shape));
        (burn::backend::fusion::custom::TensorSpec::new(shape, maps.dtype), affine.clone(), affine.clone())
    })]
    fn normalize(
        maps: FloatTensor<Self>,
        affine: FloatTensor<Self>,
        running: FloatTensor<Self>,
        epilogue: NormEpilogue,
        is_training: bool,
    ) -> (FloatTensor<Self>, FloatTensor<Self>, FloatTensor<Self>);

    /// The gradients of the maps and of `affine`, in training.
    #[fusion(meta = |maps, affine, _, _, _| (maps.clone(), affine.clone()))]
    fn normalize_backward(
        maps: FloatTensor<Self>,
        affine: FloatTensor<Self>,
        moments: FloatTensor<Self>,
        grad_output: FloatTensor<Self>,
        epilogue: NormEpilogue,
    ) -> (FloatTensor<Self>, FloatTensor<Self>);
}

impl<B: NormKernels, C: CheckpointStrategy> NormKernels for Autodiff<B, C> {
    fn normalize(
        maps: FloatTensor<Self>,
        affine: FloatTensor<Self>,
        running: FloatTensor<Self>,
        epilogue: NormEpilogue,
        _: bool,
    ) -> (FloatTensor<Self>, FloatTensor<Self>, FloatTensor<Self>) {
        let (maps, maps_node) = maps.into_parts();
        let (affine, affine_node) = affine.into_parts();
        let (output, moments, running) =
            B::normalize(maps.clone(), affine.clone(), running.into_primitive(), epilogue, true);
        let saved = (maps, affine, moments.clone());
        let output =
            register_backward::<B, C, 2>([maps_node, affine_node], output, move |grad_output| {
                let (maps, affine, moments) = saved.clone();
                B::normalize_backward(maps, affine, moments, grad_output, epilogue).into()
            });
        (output, FloatTensor::<Self>::new(moments), FloatTensor::<Self>::new(running))
    }

    fn normalize_backward(
        _: FloatTensor<Self>,
        _: FloatTensor<Self>,
        _: FloatTensor<Self>,
        _: FloatTensor<Self>,
        _: NormEpilogue,
    ) -> (FloatTensor<Self>, FloatTensor<Self>) {
        unreachable!("the backward pass runs on the inner backend")
    }
}
