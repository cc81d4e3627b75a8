//! The first launch: rescaled powers, mean magnitudes, and a sort of the samples by class.

use burn::backend::cubecl::dtype_to_storage_type;
use burn::tensor::DType;
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use super::plan::{GramConfig, GramMode, Plan, Sizes};
use crate::gpu::{Reducer, Strides, allocate_scratch, as_buffer_arg, create_grid, get_strides};

const THREAD_COUNT: usize = 256;
/// The number of elements in an entry of [`Powers::order`].
pub const ENTRY_LEN: usize = 3;

pub struct Powers {
    /// `[sample][channel][pixel]`, padded.
    pub values: CubeTensor,
    /// `[sample][2][channel]`: the scale that each channel was divided by, then its mean magnitude.
    pub channel_stats: CubeTensor,
    /// One entry per rank in the sort by class: the sample index, `class − first_class` (or
    /// `class_count` if that is out of range), and the length of the segment that starts there (or
    /// 0).
    pub order: CubeTensor,
}

pub fn launch_powers(
    plan: &Plan,
    features: &CubeTensor,
    pixel_weights: &CubeTensor,
    classes: &CubeTensor,
    max_segment_len: usize,
) -> Powers {
    let padded_channels = plan.padded_channels();
    let tiling = plan.config.tiling;
    let dtype = tiling.operand_dtype(DType::BF16);
    let len = if plan.config.needs_matmul() {
        plan.batch_size * padded_channels * plan.padded_pixels()
    } else {
        tiling.vector_size()
    };
    let [values, channel_stats, order] = allocate_scratch(
        features,
        [
            (len, dtype),
            (plan.batch_size * 2 * padded_channels, DType::F32),
            (plan.batch_size * ENTRY_LEN, DType::U32),
        ],
    );
    let powers = Powers { values, channel_stats, order };
    let threads_per_channel = if plan.pixel_count == 1 { 1 } else { 8 };
    compute_powers::launch(
        &features.client,
        create_grid(
            plan.batch_size * (padded_channels * threads_per_channel).div_ceil(THREAD_COUNT),
        ),
        CubeDim::new_1d(THREAD_COUNT as u32),
        tiling.vector_size(),
        as_buffer_arg(features),
        as_buffer_arg(pixel_weights),
        as_buffer_arg(classes),
        as_buffer_arg(&powers.values),
        as_buffer_arg(&powers.channel_stats),
        as_buffer_arg(&powers.order),
        get_strides(features),
        get_strides(pixel_weights),
        get_strides(classes),
        plan.sizes(),
        max_segment_len,
        plan.config,
        threads_per_channel,
        plan.options.has_pixel_weights && pixel_weights.meta.shape().len() == 2,
        dtype_to_storage_type(dtype),
    );
    powers
}

/// Each cube processes one block of channels of one sample.
#[cube(launch)]
fn compute_powers<E: Numeric, N: Size>(
    features: &[f32],
    pixel_weights: &[f32],
    classes: &[i32],
    powers: &mut [Vector<E, N>],
    channel_stats: &mut [f32],
    order: &mut [u32],
    feature_strides: Strides,
    weight_strides: Strides,
    class_strides: Strides,
    sizes: Sizes,
    max_segment_len: usize,
    #[comptime] config: GramConfig,
    #[comptime] threads_per_channel: usize,
    #[comptime] has_pixel_weights: bool,
    #[define(E)] _dtype: ElemType,
) {
    let block = CUBE_POS / sizes.batch_size;
    let sample = CUBE_POS % sizes.batch_size;
    let first_channel = block * comptime!(THREAD_COUNT / threads_per_channel);
    if first_channel >= sizes.padded_channels {
        terminate!();
    }
    let vector_size = comptime!(config.tiling.vector_size());
    let channel = first_channel + UNIT_POS as usize / threads_per_channel;
    let first_pixel = UNIT_POS as usize % threads_per_channel * vector_size;
    let mut reducer = Reducer::new(THREAD_COUNT, config.tiling.use_tensor_cores);

    let mut max_magnitude = 0.0f32;
    let mut mean = 0.0f32;
    for pixel in range_stepped(
        UNIT_POS as usize % threads_per_channel,
        sizes.pixel_count,
        threads_per_channel,
    ) {
        let magnitude = load_magnitude(features, &feature_strides, &sizes, sample, channel, pixel);
        max_magnitude = max(max_magnitude, magnitude);
        mean += if comptime!(has_pixel_weights) {
            magnitude * pixel_weights[weight_strides.index_of(sample, pixel, 0)]
        } else {
            magnitude
        };
    }
    let mean = reducer.sum(mean, 1usize, threads_per_channel)
        / select(has_pixel_weights, 1.0, sizes.pixel_count as f32);
    let max_magnitude = reducer.max(max_magnitude, 1usize, threads_per_channel);
    // `max` can drop a NaN, so it is propagated through the mean.
    let scale = if comptime!(config.needs_matmul()) {
        select(mean <= f32::max_value(), max_magnitude / sizes.channel_max, mean)
    } else {
        mean
    };
    if first_pixel == 0 && channel < sizes.padded_channels {
        channel_stats[2 * sample * sizes.padded_channels + channel] = scale;
        channel_stats[(2 * sample + 1) * sizes.padded_channels + channel] = mean;
    }

    if comptime!(config.needs_matmul()) {
        let factor = 1.0 / max(scale, 1e-37);
        for pixel in range_stepped(
            first_pixel,
            sizes.padded_pixels,
            comptime!(threads_per_channel * vector_size),
        ) {
            let mut values = Vector::<f32, N>::empty();
            #[unroll]
            for lane in 0..vector_size {
                let scaled = factor
                    * load_magnitude(
                        features,
                        &feature_strides,
                        &sizes,
                        sample,
                        channel,
                        pixel + lane,
                    );
                if comptime!(config.mode == GramMode::EighthPower) {
                    let square = scaled * scaled;
                    values.insert(lane, (square * square) * (square * square));
                } else {
                    values.insert(lane, pow_non_negative(scaled, sizes.power));
                }
            }
            powers[((sample * sizes.padded_channels + channel) * sizes.padded_pixels + pixel)
                / vector_size] = Vector::cast_from(values);
        }
    }
    if block == 0 {
        write_order_entry(
            classes,
            &class_strides,
            order,
            &sizes,
            sample,
            max_segment_len,
            &mut reducer,
        );
    }
}

/// `value^exponent` for `value ≥ 0`.
#[cube]
pub fn pow_non_negative(value: f32, exponent: f32) -> f32 {
    select(value > 0.0, (value.ln() * exponent).exp(), 0.0)
}

/// Returns zero in the padding.
#[cube]
fn load_magnitude(
    features: &[f32],
    strides: &Strides,
    sizes: &Sizes,
    sample: usize,
    channel: usize,
    pixel: usize,
) -> f32 {
    let is_in_bounds = channel < sizes.channels && pixel < sizes.pixel_count;
    select(
        is_in_bounds,
        features[select(is_in_bounds, strides.index_of(sample, channel, pixel), 0)].abs(),
        0.0,
    )
}

/// A stable rank sort: the rank of `sample` is the number of samples that precede it.
#[cube]
fn write_order_entry(
    classes: &[i32],
    strides: &Strides,
    order: &mut [u32],
    sizes: &Sizes,
    sample: usize,
    max_segment_len: usize,
    reducer: &mut Reducer,
) {
    let class = classes[strides.index_of(sample, 0, 0)];
    let mut lower_class_count = 0.0f32;
    let mut preceding_count = 0.0f32;
    let mut following_count = 0.0f32;
    for other in range_stepped(UNIT_POS as usize, sizes.batch_size, THREAD_COUNT) {
        let other_class = classes[strides.index_of(other, 0, 0)];
        lower_class_count += f32::cast_from(other_class < class);
        preceding_count += f32::cast_from(other_class == class && other < sample);
        following_count += f32::cast_from(other_class == class && other > sample);
    }
    let lower_class_count = reducer.sum(lower_class_count, 1usize, THREAD_COUNT) as usize;
    let preceding_count = reducer.sum(preceding_count, 1usize, THREAD_COUNT) as usize;
    let following_count = reducer.sum(following_count, 1usize, THREAD_COUNT) as usize;
    if UNIT_POS == 0 {
        let entry = (lower_class_count + preceding_count) * ENTRY_LEN;
        let class_index = select(
            class >= sizes.first_class as i32,
            class as usize - sizes.first_class,
            sizes.class_count,
        );
        order[entry] = sample as u32;
        order[entry + 1] = min(class_index, sizes.class_count) as u32;
        order[entry + 2] = select(
            preceding_count % max_segment_len == 0,
            min(following_count + 1, max_segment_len),
            0,
        ) as u32;
    }
}
