//! The Gram score, and the sums from which its templates and the class means are fitted.
//!
//! A sample's Gram matrix is symmetric, so the kernels compute only its upper triangle. Sums are
//! valid on and above the diagonal only, and templates are passed *folded*: doubled above the
//! diagonal and zero below it.

mod cpu;
#[cfg(feature = "gpu")]
mod gpu;
mod portable;

use burn::backend::tensor::{FloatTensor, IntTensor};
use burn::backend::{Backend, Dispatch, backend_extension};
use burn::tensor::{Device, Int, Tensor};

use crate::tensor::{cast_to_i32, concat_chunks, narrow_range, split_range, unwrap_or_placeholder};
use crate::{KernelBackend, PixelMap, probes};

/// The number of `[channels, channels]` matrices that one tensor on `device` may hold.
pub fn max_classes_per_shard(channels: usize, device: &Device) -> usize {
    let limit = match KernelBackend::for_device(device) {
        // Small shards bound the copies that folding and saving make.
        KernelBackend::Cpu | KernelBackend::Portable => 1 << 25,
        #[cfg(feature = "gpu")]
        backend => backend.buffer_limit(),
    };
    (limit / (channels * channels)).max(1)
}

/// `Σ G ⊙ templates[class − first_class]` for each sample, or 0 if that index is out of range.
pub fn compute_scores(
    features: &PixelMap,
    classes: Tensor<1, Int>,
    templates: &Tensor<3>,
    first_class: usize,
    power: f64,
) -> Tensor<1> {
    let backend = select_backend(features);
    let options = Options::new(features, first_class, Some(power), backend);
    let chunks = split_batch(features, cast_to_i32(classes), backend).map(|(features, classes)| {
        if backend == KernelBackend::Portable {
            return portable::compute_scores(features.values, classes, templates.clone(), options);
        }
        Tensor::from_dispatch(Dispatch::gram_score(
            features.values.into_dispatch(),
            classes.into_dispatch(),
            templates.clone().into_dispatch(),
            options,
        ))
    });
    concat_chunks(chunks, 0)
}

/// Running sums over the samples of consecutive classes.
#[derive(Debug, Clone)]
pub struct ClassSums {
    /// The class of row 0.
    pub first_class: usize,
    /// `[classes, channels + 1]`: the sums of each channel's mean magnitude, then the sample count.
    pub magnitudes: Tensor<2>,
    /// The sums of Gram matrices `[classes, channels, channels]`, and their power.
    pub grams: Option<(Tensor<3>, f64)>,
}

impl ClassSums {
    /// Adds the samples whose class has a row here, in place unless the tensors are shared.
    #[must_use]
    pub fn accumulate(self, features: &PixelMap, classes: Tensor<1, Int>) -> Self {
        let backend = select_backend(features);
        let power = self.grams.as_ref().map(|&(_, power)| power);
        let options = Options::new(features, self.first_class, power, backend);
        let chunks = split_batch(features, cast_to_i32(classes), backend);
        chunks.fold(self, |sums, (features, classes)| {
            if backend == KernelBackend::Portable {
                return portable::accumulate(sums, features, classes, options);
            }
            let (magnitudes, grams) = Dispatch::gram_add(
                features.values.clone().into_dispatch(),
                unwrap_or_placeholder(features.weights, &features.values),
                classes.into_dispatch(),
                sums.magnitudes.into_dispatch(),
                unwrap_or_placeholder(sums.grams.map(|(grams, _)| grams), &features.values),
                options,
            );
            Self {
                first_class: sums.first_class,
                magnitudes: Tensor::from_dispatch(magnitudes),
                grams: power.map(|power| (Tensor::from_dispatch(grams), power)),
            }
        })
    }
}

fn select_backend(features: &PixelMap) -> KernelBackend {
    KernelBackend::for_tensor(&features.values).verify(probes::GRAM, &features.values).record_run()
}

/// Splits a batch until the backend's scratch buffers fit.
fn split_batch(
    features: &PixelMap,
    classes: Tensor<1, Int>,
    backend: KernelBackend,
) -> impl Iterator<Item = (PixelMap, Tensor<1, Int>)> {
    let [batch_size, channels, pixel_count] = features.values.dims();
    let limit = backend.buffer_limit();
    let chunk_size = match backend {
        #[cfg(feature = "gpu")]
        KernelBackend::Gpu(_) => gpu::max_chunk_samples(channels, pixel_count, limit),
        _ => limit / (channels * channels.max(pixel_count)),
    };
    split_range(batch_size, chunk_size).map(move |samples| {
        (features.narrow_samples(&samples), narrow_range(&classes, 0, &samples))
    })
}

#[derive(Debug, Clone, Copy)]
struct Options {
    first_class: usize,
    has_pixel_weights: bool,
    has_grams: bool,
    /// 1 for a single pixel, where the power and the root cancel.
    power: f32,
    /// The maximum magnitude to which each channel is scaled before the power is taken. Above 1, it
    /// moves the products of powers to the top of the `f32` range.
    channel_max: f32,
    #[cfg_attr(not(feature = "gpu"), expect(dead_code))]
    use_tensor_cores: bool,
}

impl Options {
    fn new(
        features: &PixelMap,
        first_class: usize,
        power: Option<f64>,
        backend: KernelBackend,
    ) -> Self {
        let has_one_pixel = features.values.dims()[2] == 1;
        let exponent = power.filter(|_| !has_one_pixel).unwrap_or(1.0) as f32;
        Self {
            first_class,
            has_pixel_weights: features.weights.is_some(),
            has_grams: power.is_some(),
            power: exponent,
            channel_max: (52.0 / exponent.max(8.0)).exp2(),
            use_tensor_cores: backend.uses_tensor_cores(),
        }
    }
}

#[backend_extension(Flex, Cube: cfg(feature = "gpu"), Fusion: cfg(feature = "gpu"))]
trait GramKernels: Backend {
    #[fusion(dtype = features, shape = classes)]
    fn gram_score(
        features: FloatTensor<Self>,
        classes: IntTensor<Self>,
        templates: FloatTensor<Self>,
        options: Options,
    ) -> FloatTensor<Self>;

    #[fusion(meta = |_, _, _, magnitudes, grams, _| (magnitudes.clone(), grams.clone()))]
    fn gram_add(
        features: FloatTensor<Self>,
        pixel_weights: FloatTensor<Self>,
        classes: IntTensor<Self>,
        magnitudes: FloatTensor<Self>,
        grams: FloatTensor<Self>,
        options: Options,
    ) -> (FloatTensor<Self>, FloatTensor<Self>);
}
