//! Forward and backward each take two passes: one reduces over the batch, and one writes.

use std::iter::repeat;
use std::ops::Range;

use burn::backend::{Flex, TensorMetadata, flex::FlexTensor};

use super::{EPSILON, MOMENTUM, NormEpilogue, NormKernels};
use crate::cpu::{self, Buffer, Contiguous, Kernel, Lanes, Simd, create_flex_tensor};

impl NormKernels for Flex {
    fn normalize(
        maps: FlexTensor,
        affine: FlexTensor,
        running: FlexTensor,
        epilogue: NormEpilogue,
        is_training: bool,
    ) -> (FlexTensor, FlexTensor, FlexTensor) {
        let output_shape = epilogue.output_shape(&maps.shape());
        let dims: [usize; 4] = maps.shape().dims();
        let channel_count = dims[3];
        let [maps, affine, running] = [maps, affine, running].map(Contiguous::new);
        let mut running = running.values::<f32>().to_vec();
        let mut layer = NormLayer::new(maps.values(), dims, affine.values(), &running, epilogue);
        let mut moments = running.clone();
        if is_training {
            // Shifting by the first pixel avoids cancellation in the variance if the mean is large.
            layer.means = layer.maps[..channel_count].to_vec();
            let sums = layer.reduce_batch(None);
            for channel in 0..channel_count {
                let shifted_mean = sums[channel_count + channel] / layer.pixel_count();
                moments[channel] = layer.means[channel] + shifted_mean;
                moments[channel_count + channel] =
                    (sums[channel] / layer.pixel_count() - shifted_mean * shifted_mean).max(0.0);
            }
            running
                .iter_mut()
                .zip(&moments)
                .for_each(|(running, moment)| *running += MOMENTUM * (moment - *running));
            layer = NormLayer::new(layer.maps, dims, affine.values(), &moments, epilogue);
        }
        let output = layer.map_images(output_shape.iter().product(), None);
        (
            output.into_tensor(output_shape),
            create_flex_tensor(moments, [2, channel_count]),
            create_flex_tensor(running, [2, channel_count]),
        )
    }

    fn normalize_backward(
        maps: FlexTensor,
        affine: FlexTensor,
        moments: FlexTensor,
        grad_output: FlexTensor,
        epilogue: NormEpilogue,
    ) -> (FlexTensor, FlexTensor) {
        let dims: [usize; 4] = maps.shape().dims();
        let [maps, affine, moments, grad_output] =
            [maps, affine, moments, grad_output].map(Contiguous::new);
        let layer =
            NormLayer::new(maps.values(), dims, affine.values(), moments.values(), epilogue);
        let mut grad_affine = layer.reduce_batch(Some(grad_output.values()));
        // Only the first row, the gradient of γ, is scaled by the inverse standard deviation.
        grad_affine
            .iter_mut()
            .zip(&layer.inverse_stds)
            .for_each(|(sum, inverse_std)| *sum *= inverse_std);
        let grad_terms: Vec<_> = grad_affine
            .iter()
            .zip(layer.inverse_stds.iter().chain(repeat(&1.0)))
            .map(|(gradient, scale)| gradient * scale / layer.pixel_count())
            .collect();
        let grad_input =
            layer.map_images(layer.maps.len(), Some((grad_output.values(), &grad_terms)));
        (grad_input.into_tensor(dims), grad_affine.into_tensor([2, dims[3]]))
    }
}

/// The input and the per-channel parameters. The pre-activation is `(x − mean) · scale + beta`.
struct NormLayer<'a> {
    maps: &'a [f32],
    /// `[batch_size, height, width, channel_count]`.
    dims: [usize; 4],
    epilogue: NormEpilogue,
    means: Vec<f32>,
    inverse_stds: Vec<f32>,
    scales: Vec<f32>,
    betas: &'a [f32],
}

impl<'a> NormLayer<'a> {
    fn new(
        maps: &'a [f32],
        dims: [usize; 4],
        affine: &'a [f32],
        moments: &[f32],
        epilogue: NormEpilogue,
    ) -> Self {
        let (means, variances) = moments.split_at(dims[3]);
        let (gammas, betas) = affine.split_at(dims[3]);
        let inverse_stds: Vec<_> =
            variances.iter().map(|variance| (variance + EPSILON).sqrt().recip()).collect();
        let scales = gammas
            .iter()
            .zip(&inverse_stds)
            .map(|(gamma, inverse_std)| gamma * inverse_std)
            .collect();
        Self { maps, dims, epilogue, means: means.to_vec(), inverse_stds, scales, betas }
    }

    /// The number of pixels in the whole batch.
    fn pixel_count(&self) -> f32 {
        (self.maps.len() / self.dims[3]) as f32
    }

    fn thread_count(&self) -> usize {
        cpu::choose_thread_count(32 * self.maps.len())
    }

    /// Computes `[Σ v·(x − mean), Σ v]` per channel. With `grad_output`, `v` is the gradient of the
    /// pre-activation; without, it is `x − mean`.
    fn reduce_batch(&self, grad_output: Option<&[f32]>) -> Buffer {
        cpu::sum_over_ranges(self.thread_count(), self.dims[0], 2 * self.dims[3], |images, sums| {
            match grad_output {
                None => self.run_pass::<MOMENTS_PASS>(images, &[], &[], sums),
                Some(grad_output) => {
                    self.run_pass::<GRAD_SUMS_PASS>(images, grad_output, &[], sums)
                }
            }
        })
    }

    /// Computes the `len` elements of the output or, if `backward` is `(grad_output, grad_terms)`,
    /// of the input's gradient.
    fn map_images(&self, len: usize, backward: Option<(&[f32], &[f32])>) -> Buffer {
        let mut output = Buffer::scratch(len);
        let jobs = output.chunks_mut((len / self.dims[0]).max(1)).enumerate();
        cpu::for_each(
            self.thread_count(),
            jobs,
            || (),
            |(), (image, target)| match backward {
                None => self.run_pass::<OUTPUT_PASS>(image..image + 1, &[], &[], target),
                Some((grad_output, grad_terms)) => self.run_pass::<GRAD_INPUT_PASS>(
                    image..image + 1,
                    grad_output,
                    grad_terms,
                    target,
                ),
            },
        );
        output
    }

    fn run_pass<const PASS: u8>(
        &self,
        images: Range<usize>,
        grad_output: &[f32],
        grad_terms: &[f32],
        target: &mut [f32],
    ) {
        let layer = self;
        if self.epilogue.pool_size == 1 {
            cpu::dispatch(NormKernel::<PASS, 1> { layer, images, grad_output, grad_terms, target });
        } else {
            cpu::dispatch(NormKernel::<PASS, 2> { layer, images, grad_output, grad_terms, target });
        }
    }
}

const MOMENTS_PASS: u8 = 0;
const OUTPUT_PASS: u8 = 1;
const GRAD_SUMS_PASS: u8 = 2;
const GRAD_INPUT_PASS: u8 = 3;

struct NormKernel<'a, const PASS: u8, const POOL_SIZE: usize> {
    layer: &'a NormLayer<'a>,
    images: Range<usize>,
    /// Empty in the forward passes.
    grad_output: &'a [f32],
    /// `[2, channel_count]`: the terms that the batch variance and the batch mean subtract from
    /// each pixel's gradient. Empty except in [`GRAD_INPUT_PASS`].
    grad_terms: &'a [f32],
    target: &'a mut [f32],
}

impl<const PASS: u8, const POOL_SIZE: usize> Kernel for NormKernel<'_, PASS, POOL_SIZE> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd, const ROWS: usize>(mut self, simd: S) {
        let [_, height, _, channel_count] = self.layer.dims;
        for image in self.images.clone() {
            for top in (0..height).step_by(POOL_SIZE) {
                for first_channel in (0..channel_count).step_by(Lanes::<S>::COUNT) {
                    let end_channel = channel_count.min(first_channel + Lanes::<S>::COUNT);
                    self.process_window_row(simd, image, top, first_channel..end_channel);
                }
            }
        }
    }
}

impl<const PASS: u8, const POOL_SIZE: usize> NormKernel<'_, PASS, POOL_SIZE> {
    /// Processes one row of pooling windows, for one vector of `channels`. A window that the image
    /// border truncates has no output.
    #[inline(always)]
    fn process_window_row<S: Simd>(
        &mut self,
        simd: S,
        image: usize,
        top: usize,
        channels: Range<usize>,
    ) {
        let layer = self.layer;
        let [_, height, width, channel_count] = layer.dims;
        let zero = Lanes::splat(simd, 0.0);
        // The elements of `channels` in one row of a matrix with `channel_count` columns.
        let get_range =
            |row: usize| row * channel_count + channels.start..row * channel_count + channels.end;
        let mean = Lanes::load_partial(simd, &layer.means[get_range(0)]);
        let scale = Lanes::load_partial(simd, &layer.scales[get_range(0)]);
        let beta = Lanes::load_partial(simd, &layer.betas[get_range(0)]);
        let grad_variance_term =
            Lanes::load_partial(simd, self.grad_terms.get(get_range(0)).unwrap_or_default());
        let grad_mean_term =
            Lanes::load_partial(simd, self.grad_terms.get(get_range(1)).unwrap_or_default());
        let mut sums = [zero; 2];
        for left in (0..width).step_by(POOL_SIZE) {
            let is_complete = top + POOL_SIZE <= height && left + POOL_SIZE <= width;
            let window_index = top / POOL_SIZE * (width / POOL_SIZE) + left / POOL_SIZE;
            let mut centered = [[zero; POOL_SIZE]; POOL_SIZE];
            let mut window_max = zero + f32::NEG_INFINITY;
            for (y, row) in (top..height).zip(&mut centered) {
                for (x, value) in (left..width).zip(row) {
                    let pixel = (image * height + y) * width + x;
                    *value = Lanes::load_partial(simd, &layer.maps[get_range(pixel)]) - mean;
                    window_max = window_max.max(value.mul_add(scale, beta));
                }
            }
            let slope =
                window_max.select_greater(zero, zero + 1.0, zero + layer.epilogue.negative_slope);
            let mut grad_window = zero;
            if is_complete && PASS == OUTPUT_PASS {
                (window_max * slope).store_partial(&mut self.target[get_range(window_index)]);
            } else if is_complete && PASS != MOMENTS_PASS {
                let pixel = image * (height / POOL_SIZE) * (width / POOL_SIZE) + window_index;
                grad_window =
                    slope * Lanes::load_partial(simd, &self.grad_output[get_range(pixel)]);
            }
            for (y, row) in (top..height).zip(centered) {
                for (x, value) in (left..width).zip(row) {
                    // The first maximum of a window receives its whole gradient.
                    let grad_pixel =
                        window_max.select_greater(value.mul_add(scale, beta), zero, grad_window);
                    grad_window = grad_window - grad_pixel;
                    let summand = if PASS == MOMENTS_PASS { value } else { grad_pixel };
                    sums = [summand.mul_add(value, sums[0]), sums[1] + summand];
                    if PASS == GRAD_INPUT_PASS {
                        ((grad_pixel - value.mul_add(grad_variance_term, grad_mean_term)) * scale)
                            .store_partial(&mut self.target[get_range(y * width + x)]);
                    }
                }
            }
        }
        if PASS == MOMENTS_PASS || PASS == GRAD_SUMS_PASS {
            for (row, sum) in sums.into_iter().enumerate() {
                (sum + Lanes::load_partial(simd, &self.target[get_range(row)]))
                    .store_partial(&mut self.target[get_range(row)]);
            }
        }
    }
}
