//! The fused GPU kernel, with one cube per sample.

use burn::backend::fusion::custom::TensorSpec;
use burn::tensor::{DType, Shape};
use burn_cubecl::CubeBackend;
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use super::{COLUMNS, Options, SummaryKernels};
use crate::gpu::{
    Reducer, SOFTMAX_THREADS, Softmax, SoftmaxLayout, Strides, allocate_tensors, as_buffer_arg,
    create_grid, get_strides,
};

pub fn describe_outputs(features: &TensorSpec) -> (TensorSpec, TensorSpec) {
    let batch_size = features.shape[0];
    (
        TensorSpec::new(Shape::new([batch_size]), DType::I32),
        TensorSpec::new(Shape::new([batch_size, COLUMNS]), DType::F32),
    )
}

impl SummaryKernels for CubeBackend {
    fn summarize(
        features: CubeTensor,
        pixel_weights: CubeTensor,
        unscaled_logits: CubeTensor,
        errors: CubeTensor,
        class_means: CubeTensor,
        options: Options,
    ) -> (CubeTensor, CubeTensor) {
        let [batch_size, channels, pixel_count] = features.meta.shape().dims();
        let logit_pixel_count = unscaled_logits.meta.shape()[2];
        let [normalizers, classes, table] = allocate_tensors(
            &features,
            [
                ([batch_size, logit_pixel_count, 2].into(), DType::F32),
                ([batch_size].into(), DType::I32),
                ([batch_size, COLUMNS].into(), DType::F32),
            ],
        );
        summarize_sample::launch(
            &features.client,
            create_grid(batch_size),
            CubeDim::new_1d(SOFTMAX_THREADS as u32),
            as_buffer_arg(&features),
            as_buffer_arg(&pixel_weights),
            as_buffer_arg(&unscaled_logits),
            as_buffer_arg(&errors),
            as_buffer_arg(&class_means),
            as_buffer_arg(&normalizers),
            as_buffer_arg(&classes),
            as_buffer_arg(&table),
            Softmax::create_arg(&unscaled_logits, &pixel_weights, options.logit_scale),
            SizesLaunch::new(
                get_strides(&features),
                get_strides(&errors),
                get_strides(&class_means),
                channels,
                pixel_count,
            ),
            options.norm_floor.unwrap_or(0.0),
            SoftmaxLayout::new(
                logit_pixel_count,
                options.use_tensor_cores,
                options.has_pixel_weights,
            ),
            SoftmaxLayout::new(pixel_count, options.use_tensor_cores, options.has_pixel_weights),
            options.has_class_means,
        );
        (classes, table)
    }
}

#[derive(CubeType, CubeLaunch)]
struct Sizes {
    feature_strides: Strides,
    error_strides: Strides,
    mean_strides: Strides,
    channels: usize,
    pixel_count: usize,
}

/// A `norm_floor` of 0 disables the normalisation of the errors. `layout` is that of the features.
#[cube(launch)]
fn summarize_sample(
    features: &[f32],
    pixel_weights: &[f32],
    unscaled_logits: &[f32],
    errors: &[f32],
    class_means: &[f32],
    normalizers: &mut [f32],
    classes: &mut [i32],
    table: &mut [f32],
    softmax: Softmax,
    sizes: Sizes,
    norm_floor: f32,
    #[comptime] logit_layout: SoftmaxLayout,
    #[comptime] layout: SoftmaxLayout,
    #[comptime] has_class_means: bool,
) {
    if CUBE_POS >= softmax.batch_size {
        terminate!();
    }
    let thread = UNIT_POS as usize;
    let mut reducer = Reducer::new(SOFTMAX_THREADS, logit_layout.use_shuffles);
    softmax.compute_normalizers(unscaled_logits, normalizers, &mut reducer, logit_layout);
    let class = predict_class(
        &softmax,
        unscaled_logits,
        pixel_weights,
        &*normalizers,
        &mut reducer,
        logit_layout,
    );

    let mut error = 0.0f32;
    let mut first_order = 0.0f32;
    let mut activation = 0.0f32;
    for first_pixel in range_stepped(0, sizes.pixel_count, layout.pixel_threads) {
        let pixel = min(first_pixel + thread % layout.pixel_threads, sizes.pixel_count - 1);
        let weight = select(
            pixel == first_pixel + thread % layout.pixel_threads,
            softmax.load_weight(pixel_weights, pixel, sizes.pixel_count, layout),
            0.0,
        );
        let mut norm = 0.0f32;
        let mut dot_product = 0.0f32;
        // Unrolling keeps several loads in flight, which hides their latency.
        let load_count = comptime!(layout.pixel_threads.clamp(2, 16));
        for first_channel in range_stepped(
            thread / layout.pixel_threads,
            sizes.channels,
            comptime!(load_count * layout.threads_per_pixel),
        ) {
            #[unroll]
            for load in 0..load_count {
                let unclamped_channel = first_channel + comptime!(load * layout.threads_per_pixel);
                let channel = min(unclamped_channel, sizes.channels - 1);
                let magnitude =
                    features[sizes.feature_strides.index_of(CUBE_POS, channel, pixel)].abs();
                let magnitude = select(channel == unclamped_channel, magnitude, 0.0);
                norm += magnitude;
                if comptime!(has_class_means) {
                    dot_product +=
                        magnitude * class_means[sizes.mean_strides.index_of(class, channel, 0)];
                }
            }
        }
        let norm = reducer.sum(norm, layout.pixel_threads, layout.threads_per_pixel);
        let divisor = select(norm_floor > 0.0, max(norm, norm_floor), 1.0);
        error += weight
            * (errors[sizes.error_strides.index_of(CUBE_POS, class, pixel)] / divisor / divisor);
        first_order += weight * dot_product;
        activation += weight * norm;
    }
    let error = reducer.sum(error, 1usize, layout.pixel_threads);
    let first_order = reducer.sum(first_order, 1usize, SOFTMAX_THREADS);
    let activation = reducer.sum(activation, 1usize, layout.pixel_threads);
    if thread == 0 {
        classes[CUBE_POS] = class as i32;
        table[CUBE_POS * COLUMNS] = class as f32;
        table[CUBE_POS * COLUMNS + 1] = error;
        table[CUBE_POS * COLUMNS + 2] = first_order;
        table[CUBE_POS * COLUMNS + 3] = activation;
    }
}

/// The argmax of the mean probability over the pixels. The lowest class index breaks ties.
#[cube]
fn predict_class(
    softmax: &Softmax,
    unscaled_logits: &[f32],
    pixel_weights: &[f32],
    normalizers: &[f32],
    reducer: &mut Reducer,
    #[comptime] layout: SoftmaxLayout,
) -> usize {
    let threads_per_class = comptime!(layout.pixel_threads.min(8));
    let thread = UNIT_POS as usize;
    let mut max_probability = f32::min_value();
    let mut best_class = 0usize;
    for first_class in
        range_stepped(0, softmax.class_count, comptime!(SOFTMAX_THREADS / threads_per_class))
    {
        let class = min(first_class + thread / threads_per_class, softmax.class_count - 1);
        let mut probability = 0.0f32;
        for pixel in
            range_stepped(thread % threads_per_class, softmax.pixel_count, threads_per_class)
        {
            probability += softmax.load_weight(pixel_weights, pixel, softmax.pixel_count, layout)
                * softmax.log_prob(unscaled_logits, normalizers, class, pixel).exp();
        }
        let probability = reducer.sum(probability, 1usize, threads_per_class);
        if probability > max_probability {
            max_probability = probability;
            best_class = class;
        }
    }
    let is_best = max_probability == reducer.max(max_probability, 1usize, SOFTMAX_THREADS);
    let candidate = select(is_best, best_class, softmax.class_count - 1);
    (-reducer.max(-(candidate as f32), 1usize, SOFTMAX_THREADS)) as usize
}
