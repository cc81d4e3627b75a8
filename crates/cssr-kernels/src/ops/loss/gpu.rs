//! The fused GPU kernel, with one cube per sample.

use burn::tensor::{DType, Shape};
use burn_cubecl::CubeBackend;
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use super::{LossKernel, Options};
use crate::gpu::{
    PartialSums, Reducer, SOFTMAX_THREADS, Softmax, SoftmaxLayout, Strides, allocate_tensor,
    allocate_tensors, as_buffer_arg, create_grid, get_strides,
};

impl LossKernel for CubeBackend {
    fn mean_loss(
        values: CubeTensor,
        pixel_weights: CubeTensor,
        labels: CubeTensor,
        options: Options,
    ) -> (CubeTensor, CubeTensor) {
        let [batch_size, class_count, pixel_count] = values.meta.shape().dims();
        let shapes: [Shape; 3] = [
            [batch_size, pixel_count, 2].into(),
            [batch_size, class_count, pixel_count].into(),
            [batch_size].into(),
        ];
        let [normalizers, grad_values, sample_losses] =
            allocate_tensors(&values, shapes.map(|shape| (shape, DType::F32)));
        let losses = PartialSums::from_buffers(
            sample_losses,
            allocate_tensor(&values, [1], DType::F32),
            batch_size,
        );
        compute_sample_loss::launch(
            &values.client,
            create_grid(batch_size),
            CubeDim::new_1d(SOFTMAX_THREADS as u32),
            as_buffer_arg(&values),
            as_buffer_arg(&pixel_weights),
            as_buffer_arg(&labels),
            as_buffer_arg(&normalizers),
            losses.as_buffer_arg(),
            as_buffer_arg(&grad_values),
            Softmax::create_arg(&values, &pixel_weights, options.logit_scale),
            get_strides(&labels),
            f32::NAN.to_bits(),
            SoftmaxLayout::new(pixel_count, options.use_tensor_cores, options.has_pixel_weights),
        );
        (losses.sum(), grad_values)
    }
}

/// `nan_bits` is an argument because WGSL has no NaN constant.
#[cube(launch)]
fn compute_sample_loss(
    values: &[f32],
    pixel_weights: &[f32],
    labels: &[i32],
    normalizers: &mut [f32],
    losses: &mut [f32],
    grad_values: &mut [f32],
    softmax: Softmax,
    label_strides: Strides,
    nan_bits: u32,
    #[comptime] layout: SoftmaxLayout,
) {
    if CUBE_POS >= softmax.batch_size {
        terminate!();
    }
    let thread = UNIT_POS as usize;
    let pixel_count = softmax.pixel_count;
    let raw_label = labels[label_strides.index_of(CUBE_POS, 0, 0)];
    let label = min(max(raw_label, 0) as usize, softmax.class_count - 1);
    let mut reducer = Reducer::new(SOFTMAX_THREADS, layout.use_shuffles);
    softmax.compute_normalizers(values, normalizers, &mut reducer, layout);

    let mut max_log_prob = f32::min_value();
    for pixel in range_stepped(thread % layout.pixel_threads, pixel_count, layout.pixel_threads) {
        if softmax.load_weight(pixel_weights, pixel, pixel_count, layout) > 0.0 {
            max_log_prob = max(max_log_prob, softmax.log_prob(values, &*normalizers, label, pixel));
        }
    }
    let max_log_prob = reducer.max(max_log_prob, 1usize, layout.pixel_threads);
    let mut prob_sum = 0.0f32;
    for pixel in range_stepped(thread % layout.pixel_threads, pixel_count, layout.pixel_threads) {
        prob_sum += compute_weighted_prob(
            &softmax,
            values,
            pixel_weights,
            &*normalizers,
            label,
            pixel,
            max_log_prob,
            layout,
        );
    }
    let prob_sum = reducer.sum(prob_sum, 1usize, layout.pixel_threads);
    if thread == 0 {
        let loss = -(max_log_prob + prob_sum.ln()) / softmax.batch_size as f32;
        losses[CUBE_POS] = select(raw_label == label as i32, loss, f32::reinterpret(nan_bits));
    }

    let sample_factor = select(
        raw_label == label as i32,
        softmax.scale / (prob_sum * softmax.batch_size as f32),
        0.0,
    );
    for pixel in range_stepped(thread % layout.pixel_threads, pixel_count, layout.pixel_threads) {
        let pixel_factor = sample_factor
            * compute_weighted_prob(
                &softmax,
                values,
                pixel_weights,
                &*normalizers,
                label,
                pixel,
                max_log_prob,
                layout,
            );
        for class in range_stepped(
            thread / layout.pixel_threads,
            softmax.class_count,
            layout.threads_per_pixel,
        ) {
            let grad_logit = softmax.log_prob(values, &*normalizers, class, pixel).exp()
                - select(class == label, 1.0, 0.0);
            grad_values[(CUBE_POS * softmax.class_count + class) * pixel_count + pixel] =
                pixel_factor * grad_logit;
        }
    }
}

/// The weight of `pixel` times the probability of `label` there, divided by `exp(max_log_prob)`.
#[cube]
fn compute_weighted_prob(
    softmax: &Softmax,
    values: &[f32],
    pixel_weights: &[f32],
    normalizers: &[f32],
    label: usize,
    pixel: usize,
    max_log_prob: f32,
    #[comptime] layout: SoftmaxLayout,
) -> f32 {
    let weight = softmax.load_weight(pixel_weights, pixel, softmax.pixel_count, layout);
    select(
        weight > 0.0,
        weight * (softmax.log_prob(values, normalizers, label, pixel) - max_log_prob).exp(),
        0.0,
    )
}
