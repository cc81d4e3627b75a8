//! The negative log-likelihood of pooled pixel softmaxes, and its gradient, in one pass.

mod cpu;
#[cfg(feature = "gpu")]
mod gpu;
mod portable;

use burn::backend::autodiff::checkpoint::strategy::CheckpointStrategy;
use burn::backend::tensor::{FloatTensor, IntTensor};
use burn::backend::{Autodiff, Backend, Dispatch, backend_extension};
use burn::tensor::{Int, Shape, Tensor};

use super::autodiff::register_backward;
use crate::tensor::{cast_to_i32, unwrap_or_placeholder};
use crate::{KernelBackend, PixelLogits, PixelMap, probes};

/// The mean of `−log p(label)`, of shape `[1]`; NaN if a label is out of range.
pub fn compute_mean_loss(logits: PixelLogits, labels: Tensor<1, Int>) -> Tensor<1> {
    let values = &logits.unscaled.values;
    let backend = KernelBackend::for_tensor(values).verify(probes::LOSS, values).record_run();
    if backend == KernelBackend::Portable || labels.dims() == [0] {
        return portable::compute_mean_loss(&logits, labels);
    }
    let PixelMap { values, weights } = logits.unscaled;
    let options = Options {
        logit_scale: logits.scale,
        has_pixel_weights: weights.is_some(),
        use_tensor_cores: backend.uses_tensor_cores(),
    };
    let pixel_weights = unwrap_or_placeholder(weights, &values);
    let labels = cast_to_i32(labels).into_dispatch();
    let (loss, _) = Dispatch::mean_loss(values.into_dispatch(), pixel_weights, labels, options);
    Tensor::from_dispatch(loss)
}

#[derive(Debug, Clone, Copy)]
struct Options {
    logit_scale: f32,
    has_pixel_weights: bool,
    #[cfg_attr(not(feature = "gpu"), expect(dead_code))]
    use_tensor_cores: bool,
}

#[backend_extension(Autodiff, Flex, Cube: cfg(feature = "gpu"), Fusion: cfg(feature = "gpu"))]
trait LossKernel: Backend {
    /// The loss, and its gradient with respect to `values`.
    #[fusion(meta = |values, _, _, _| {
        (burn::backend::fusion::custom::TensorSpec::new([1].into(), values.dtype), values.clone())
    })]
    fn mean_loss(
        values: FloatTensor<Self>,
        pixel_weights: FloatTensor<Self>,
        labels: IntTensor<Self>,
        options: Options,
    ) -> (FloatTensor<Self>, FloatTensor<Self>);
}

impl<B: LossKernel, C: CheckpointStrategy> LossKernel for Autodiff<B, C> {
    fn mean_loss(
        values: FloatTensor<Self>,
        pixel_weights: FloatTensor<Self>,
        labels: IntTensor<Self>,
        options: Options,
    ) -> (FloatTensor<Self>, FloatTensor<Self>) {
        let (values, node) = values.into_parts();
        let (loss, grad_values) =
            B::mean_loss(values, pixel_weights.into_primitive(), labels, options);
        // The kernel has computed the gradient, so the backward pass only scales it.
        let saved = grad_values.clone();
        let loss = register_backward::<B, C, 1>([node], loss, move |grad_loss| {
            [B::float_mul(saved.clone(), B::float_reshape(grad_loss, Shape::new([1, 1, 1])))]
        });
        (loss, FloatTensor::<Self>::new(grad_values))
    }
}
