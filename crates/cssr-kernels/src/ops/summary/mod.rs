//! Each sample's class, and the scores that need no Gram matrix, in one pass.

mod cpu;
#[cfg(feature = "gpu")]
mod gpu;
mod portable;

use burn::backend::tensor::{FloatTensor, IntTensor};
use burn::backend::{Backend, Dispatch, backend_extension};
use burn::tensor::{Int, Tensor};

use crate::tensor::unwrap_or_placeholder;
use crate::{KernelBackend, PixelLogits, PixelMap, probes};

/// The width of the summary table. Its columns are the predicted class, that class's mean error,
/// the first-order score, and the activation: the mean of `‖z‖₁` over the pixels.
pub const COLUMNS: usize = 4;

/// Returns the predicted classes `[batch]` and the summary table `[batch, COLUMNS]`.
///
/// `errors` is `[batch, classes, pixels]`, or has one pixel per sample. With `norm_floor`, each
/// pixel's error is divided by `max(‖z‖₁, norm_floor)²`. Without `class_means`, which is
/// `[classes, channels]`, the first-order score is zero.
pub fn summarize(
    features: &PixelMap,
    logits: PixelLogits,
    errors: Tensor<3>,
    class_means: Option<Tensor<2>>,
    norm_floor: Option<f32>,
) -> (Tensor<1, Int>, Tensor<2>) {
    let backend = KernelBackend::for_tensor(&features.values)
        .verify(probes::SUMMARY, &features.values)
        .record_run();
    if backend == KernelBackend::Portable {
        return portable::summarize(features, &logits, errors, class_means, norm_floor);
    }
    let options = Options {
        has_pixel_weights: features.weights.is_some(),
        has_class_means: class_means.is_some(),
        norm_floor,
        logit_scale: logits.scale,
        use_tensor_cores: backend.uses_tensor_cores(),
    };
    let (classes, table) = Dispatch::summarize(
        features.values.clone().into_dispatch(),
        unwrap_or_placeholder(features.weights.clone(), &features.values),
        logits.unscaled.values.into_dispatch(),
        errors.into_dispatch(),
        unwrap_or_placeholder(class_means, &features.values),
        options,
    );
    (Tensor::from_dispatch(classes), Tensor::from_dispatch(table))
}

#[derive(Debug, Clone, Copy)]
struct Options {
    has_pixel_weights: bool,
    has_class_means: bool,
    norm_floor: Option<f32>,
    logit_scale: f32,
    #[cfg_attr(not(feature = "gpu"), expect(dead_code))]
    use_tensor_cores: bool,
}

#[backend_extension(Flex, Cube: cfg(feature = "gpu"), Fusion: cfg(feature = "gpu"))]
trait SummaryKernels: Backend {
    /// `unscaled_logits` and `errors` have the pixels of `features`, or one per sample.
    #[fusion(meta = |features, _, _, _, _, _| gpu::describe_outputs(features))]
    fn summarize(
        features: FloatTensor<Self>,
        pixel_weights: FloatTensor<Self>,
        unscaled_logits: FloatTensor<Self>,
        errors: FloatTensor<Self>,
        class_means: FloatTensor<Self>,
        options: Options,
    ) -> (IntTensor<Self>, FloatTensor<Self>);
}
