//! The reconstruction error of every class at every pixel.

mod chunks;
mod cpu;
#[cfg(feature = "gpu")]
mod gpu;
mod portable;

use burn::backend::autodiff::checkpoint::strategy::CheckpointStrategy;
use burn::backend::tensor::{FloatTensor, IntTensor};
use burn::backend::{Autodiff, Backend, Dispatch, backend_extension};
use burn::tensor::Tensor;

use chunks::{BufferCost, map_chunks};

use super::autodiff::register_backward;
use crate::tensor::narrow_range;
use crate::{Distance, KernelBackend, probes};

/// The error of `tanh(z · encoder[c]) · decoder[c]` for each class `c` and pixel `z`.
///
/// # Shapes
///
/// - `features`: `[batch, channels, pixels]`
/// - `encoder`: `[classes, channels, latent]`
/// - `decoder`: `[classes, latent, channels]`
/// - output: `[batch, classes, pixels]`
pub fn compute_errors(
    features: Tensor<3>,
    encoder: Tensor<3>,
    decoder: Tensor<3>,
    distance: Distance,
) -> Tensor<3> {
    let [class_count, channels, latent] = encoder.dims();
    let backend =
        KernelBackend::for_tensor(&features).verify(probes::RECONSTRUCTION, &features).record_run();
    let cost = match backend {
        #[cfg(feature = "gpu")]
        KernelBackend::Gpu(_) => {
            let mut cost = gpu::estimate_buffer_cost(channels, latent);
            // Burn differentiates the squared distance, and broadcasts the features over classes.
            if distance == Distance::SquaredL2 && features.is_tracked() {
                cost.per_pair = cost.per_pair.max(channels);
            }
            cost
        }
        _ => BufferCost::for_portable(channels, latent),
    };
    map_chunks(features, class_count, cost, backend, |features, classes| {
        let encoder = narrow_range(&encoder, 0, &classes);
        let decoder = narrow_range(&decoder, 0, &classes);
        match backend {
            KernelBackend::Portable => {
                portable::compute_errors(features, encoder, decoder, distance)
            }
            #[cfg(feature = "gpu")]
            KernelBackend::Gpu(_) if distance == Distance::SquaredL2 => {
                gpu::compute_squared_errors(features, encoder, decoder, backend)
            }
            _ => run_fused(features, encoder, decoder, distance, backend),
        }
    })
}

/// The distance `[batch, classes, pixels]` from each pixel to `points` `[classes, channels]`.
pub fn compute_point_errors(
    features: Tensor<3>,
    points: Tensor<2>,
    distance: Distance,
) -> Tensor<3> {
    let [class_count, channels] = points.dims();
    let cost = BufferCost::for_portable(channels, 1);
    map_chunks(features, class_count, cost, KernelBackend::Portable, |features, classes| {
        portable::compute_point_errors(features, narrow_range(&points, 0, &classes), distance)
    })
}

fn run_fused(
    features: Tensor<3>,
    encoder: Tensor<3>,
    decoder: Tensor<3>,
    distance: Distance,
    backend: KernelBackend,
) -> Tensor<3> {
    let options = Options {
        distance,
        use_tensor_cores: backend.uses_tensor_cores(),
        save_for_backward: false,
        needs_grad_features: false,
    };
    let [features, encoder, decoder] = [features, encoder, decoder].map(Tensor::into_dispatch);
    Tensor::from_dispatch(Dispatch::reconstruction_forward(features, encoder, decoder, options).0)
}

#[derive(Debug, Clone, Copy)]
struct Options {
    distance: Distance,
    #[cfg_attr(not(feature = "gpu"), expect(dead_code))]
    use_tensor_cores: bool,
    /// Whether to save the latent values and the signs of the residuals.
    save_for_backward: bool,
    /// If unset, the backward pass may return any tensor of the features' shape as their gradient.
    needs_grad_features: bool,
}

#[backend_extension(Autodiff, Flex, Cube: cfg(feature = "gpu"), Fusion: cfg(feature = "gpu"))]
trait ReconstructionKernels: Backend {
    /// The errors, then the latent values and the residuals' signs in the backend's own layout.
    #[fusion(meta = gpu::describe_forward_outputs)]
    fn reconstruction_forward(
        features: FloatTensor<Self>,
        encoder: FloatTensor<Self>,
        decoder: FloatTensor<Self>,
        options: Options,
    ) -> (FloatTensor<Self>, FloatTensor<Self>, IntTensor<Self>);

    /// The gradients of `features`, `encoder` and `decoder`.
    #[fusion(meta = |features, encoder, decoder, _, _, _, _| {
        (features.clone(), encoder.clone(), decoder.clone())
    })]
    fn reconstruction_backward(
        features: FloatTensor<Self>,
        encoder: FloatTensor<Self>,
        decoder: FloatTensor<Self>,
        latent: FloatTensor<Self>,
        signs: IntTensor<Self>,
        grad_errors: FloatTensor<Self>,
        options: Options,
    ) -> (FloatTensor<Self>, FloatTensor<Self>, FloatTensor<Self>);
}

impl<B: ReconstructionKernels, C: CheckpointStrategy> ReconstructionKernels for Autodiff<B, C> {
    fn reconstruction_forward(
        features: FloatTensor<Self>,
        encoder: FloatTensor<Self>,
        decoder: FloatTensor<Self>,
        options: Options,
    ) -> (FloatTensor<Self>, FloatTensor<Self>, IntTensor<Self>) {
        let options = Options {
            save_for_backward: [&features, &encoder, &decoder].iter().any(|x| x.is_tracked()),
            needs_grad_features: features.is_tracked(),
            ..options
        };
        let (features, features_node) = features.into_parts();
        let (encoder, encoder_node) = encoder.into_parts();
        let (decoder, decoder_node) = decoder.into_parts();
        let (errors, latent, signs) =
            B::reconstruction_forward(features.clone(), encoder.clone(), decoder.clone(), options);
        let saved = (features, encoder, decoder, latent.clone(), signs.clone());
        let nodes = [features_node, encoder_node, decoder_node];
        let errors = register_backward::<B, C, 3>(nodes, errors, move |grad_errors| {
            let (features, encoder, decoder, latent, signs) = saved.clone();
            B::reconstruction_backward(
                features,
                encoder,
                decoder,
                latent,
                signs,
                grad_errors,
                options,
            )
            .into()
        });
        (errors, FloatTensor::<Self>::new(latent), signs)
    }

    fn reconstruction_backward(
        _: FloatTensor<Self>,
        _: FloatTensor<Self>,
        _: FloatTensor<Self>,
        _: FloatTensor<Self>,
        _: IntTensor<Self>,
        _: FloatTensor<Self>,
        _: Options,
    ) -> (FloatTensor<Self>, FloatTensor<Self>, FloatTensor<Self>) {
        unreachable!("the backward pass runs on the inner backend")
    }
}
