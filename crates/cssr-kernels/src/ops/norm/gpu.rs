//! Forward and backward each take two passes: a reduction over the batch, then the output.

#![allow(clippy::collapsible_if, reason = "the outer conditions are evaluated at compile time")]

use burn::backend::cubecl::dtype_to_storage_type;
use burn::tensor::DType;
use burn_cubecl::CubeBackend;
use burn_cubecl::kernel::into_contiguous;
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use super::{EPSILON, MOMENTUM, NormEpilogue, NormKernels};
use crate::gpu::{
    PartialSums, Reducer, Strides, allocate_tensor, as_buffer_arg, create_grid, get_strides,
};

const THREAD_COUNT: usize = 256;
/// The number of threads along the channel axis.
const CHANNEL_THREADS: usize = 16;
/// The number of threads along the pooling windows.
const WINDOW_THREADS: usize = THREAD_COUNT / CHANNEL_THREADS;
/// About the number of cubes that saturates the memory bandwidth of a large GPU.
const TARGET_CUBE_COUNT: usize = 1024;

/// What one launch computes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Pass {
    /// The sums of the values and their squares, shifted by the first pixel so that a large mean
    /// does not cause cancellation in the variance.
    MomentSums,
    /// The output, from those sums.
    Training,
    /// The output, from the running statistics.
    Inference,
    /// The gradient of `affine`.
    GradAffine,
    /// The gradient of the maps.
    GradInput,
}

struct Layer {
    maps: CubeTensor,
    affine: CubeTensor,
    /// The running statistics in the forward pass, and the batch statistics in the backward pass.
    moments: CubeTensor,
    epilogue: NormEpilogue,
}

impl Layer {
    /// The number of cubes over which the windows of one channel group are split.
    fn part_count(&self) -> usize {
        let [batch_size, height, width, _] = self.maps.meta.shape().dims();
        let pool_size = self.epilogue.pool_size;
        (batch_size * height.div_ceil(pool_size) * width.div_ceil(pool_size))
            .div_ceil(4 * WINDOW_THREADS)
            .min(TARGET_CUBE_COUNT.div_ceil(self.group_count()))
    }

    fn vector_size(&self) -> usize {
        if self.maps.meta.shape()[3].is_multiple_of(4) { 4 } else { 1 }
    }

    /// The number of cubes along the channel axis.
    fn group_count(&self) -> usize {
        self.maps.meta.shape()[3].div_ceil(CHANNEL_THREADS * self.vector_size())
    }

    /// `stats` receives the partial sums, or the moments and the updated running statistics. A pass
    /// ignores the arguments that it does not need.
    fn launch_pass(
        &self,
        pass: Pass,
        sums: &CubeTensor,
        grad_output: &CubeTensor,
        output: &CubeTensor,
        stats: [BufferArg; 2],
    ) {
        let [batch_size, height, width, channels] = self.maps.meta.shape().dims();
        let [batch_stats, running_stats] = stats;
        let sizes = SizesLaunch::new(
            batch_size,
            height,
            width,
            channels,
            self.part_count(),
            self.epilogue.negative_slope,
            get_strides(&self.affine),
            get_strides(&self.moments),
        );
        run_pass::launch(
            &self.maps.client,
            create_grid(self.group_count() * self.part_count()),
            CubeDim::new_1d(THREAD_COUNT as u32),
            self.vector_size(),
            as_buffer_arg(&self.maps),
            as_buffer_arg(grad_output),
            as_buffer_arg(&self.affine),
            as_buffer_arg(&self.moments),
            as_buffer_arg(sums),
            as_buffer_arg(output),
            batch_stats,
            running_stats,
            sizes,
            pass,
            self.epilogue.pool_size,
            dtype_to_storage_type(self.maps.dtype),
        );
    }

    fn allocate_placeholder(&self) -> CubeTensor {
        allocate_tensor(&self.maps, [4], DType::F32)
    }

    fn compute_sums(&self, pass: Pass, grad_output: &CubeTensor) -> CubeTensor {
        let sums =
            PartialSums::new(&self.maps, self.part_count(), self.affine.meta.shape().clone());
        self.launch_pass(
            pass,
            &self.affine,
            grad_output,
            &self.allocate_placeholder(),
            [sums.as_buffer_arg(), as_buffer_arg(&self.allocate_placeholder())],
        );
        sums.sum()
    }
}

impl NormKernels for CubeBackend {
    fn normalize(
        maps: CubeTensor,
        affine: CubeTensor,
        running: CubeTensor,
        epilogue: NormEpilogue,
        is_training: bool,
    ) -> (CubeTensor, CubeTensor, CubeTensor) {
        let output = allocate_tensor(&maps, epilogue.output_shape(maps.meta.shape()), maps.dtype);
        let moments = allocate_tensor(&maps, affine.meta.shape().clone(), DType::F32);
        let updated_running = allocate_tensor(&maps, affine.meta.shape().clone(), DType::F32);
        let layer = Layer { maps: into_contiguous(maps), affine, moments: running, epilogue };
        let (pass, sums) = if is_training {
            (Pass::Training, layer.compute_sums(Pass::MomentSums, &layer.maps))
        } else {
            (Pass::Inference, layer.affine.clone())
        };
        layer.launch_pass(
            pass,
            &sums,
            &layer.maps,
            &output,
            [as_buffer_arg(&moments), as_buffer_arg(&updated_running)],
        );
        (output, moments, updated_running)
    }

    fn normalize_backward(
        maps: CubeTensor,
        affine: CubeTensor,
        moments: CubeTensor,
        grad_output: CubeTensor,
        epilogue: NormEpilogue,
    ) -> (CubeTensor, CubeTensor) {
        let grad_input = allocate_tensor(&maps, maps.meta.shape().clone(), maps.dtype);
        let grad_output = into_contiguous(grad_output);
        let layer = Layer { maps: into_contiguous(maps), affine, moments, epilogue };
        let grad_affine = layer.compute_sums(Pass::GradAffine, &grad_output);
        layer.launch_pass(
            Pass::GradInput,
            &grad_affine,
            &grad_output,
            &grad_input,
            [(); 2].map(|()| as_buffer_arg(&layer.allocate_placeholder())),
        );
        (grad_input, grad_affine)
    }
}

#[derive(CubeType, CubeLaunch)]
struct Sizes {
    batch_size: usize,
    height: usize,
    width: usize,
    channels: usize,
    part_count: usize,
    negative_slope: f32,
    affine_strides: Strides,
    moment_strides: Strides,
}

#[cube]
fn load_vector<N: Size>(values: &[f32], start: usize, stride: usize) -> Vector<f32, N> {
    let mut vector = Vector::empty();
    #[unroll]
    for lane in 0..N::value() {
        vector.insert(lane, values[start + lane * stride]);
    }
    vector
}

#[cube]
fn store_vector<N: Size>(values: &mut [f32], start: usize, vector: Vector<f32, N>) {
    #[unroll]
    for lane in 0..N::value() {
        values[start + lane] = vector.extract(lane);
    }
}

/// A pooling window that crosses the edge of the map has no output.
#[cube(launch)]
fn run_pass<E: Numeric, N: Size>(
    maps: &[Vector<E, N>],
    grad_output: &[Vector<E, N>],
    affine: &[f32],
    moments: &[f32],
    sums: &[f32],
    output: &mut [Vector<E, N>],
    batch_stats: &mut [f32],
    running_stats: &mut [f32],
    sizes: Sizes,
    #[comptime] pass: Pass,
    #[comptime] pool_size: usize,
    #[define(E)] _dtype: ElemType,
) {
    let vector_count = sizes.channels / N::value();
    let group_count = vector_count.div_ceil(CHANNEL_THREADS);
    let part = CUBE_POS / group_count;
    let window_thread = UNIT_POS as usize / CHANNEL_THREADS;
    if part >= sizes.part_count {
        terminate!();
    }
    // Threads beyond the channels are clamped to the last vector, and write identical values.
    let vector = min(
        CUBE_POS % group_count * CHANNEL_THREADS + UNIT_POS as usize % CHANNEL_THREADS,
        vector_count - 1,
    );
    let channel = vector * N::value();
    let zero = Vector::<f32, N>::new(0.0f32);
    let one = Vector::<f32, N>::new(1.0f32);
    let inverse_count =
        Vector::<f32, N>::new(1.0 / (sizes.batch_size * sizes.height * sizes.width) as f32);
    let stored_mean = load_vector::<N>(
        moments,
        sizes.moment_strides.index_of(0, channel, 0),
        sizes.moment_strides.index_of(0, 1, 0),
    );
    let stored_variance = load_vector::<N>(
        moments,
        sizes.moment_strides.index_of(1, channel, 0),
        sizes.moment_strides.index_of(0, 1, 0),
    );
    let mut mean = stored_mean;
    let mut variance = stored_variance;
    // In the forward pass, the second and first moments of the shifted values. In the backward
    // pass, the parts of the gradient that flow through the variance and the mean.
    let mut variance_term = zero;
    let mut mean_term = zero;
    if comptime!(pass == Pass::Training || pass == Pass::GradInput) {
        variance_term = load_vector::<N>(sums, channel, 1) * inverse_count;
        mean_term = load_vector::<N>(sums, sizes.channels + channel, 1) * inverse_count;
    }
    if comptime!(pass == Pass::MomentSums || pass == Pass::Training) {
        mean = Vector::<f32, N>::cast_from(maps[vector]) + mean_term;
        variance = max(variance_term - mean_term * mean_term, zero);
    }
    if comptime!(pass == Pass::Training || pass == Pass::Inference) {
        if part + window_thread == 0 {
            let momentum = Vector::<f32, N>::new(MOMENTUM);
            store_vector(batch_stats, channel, mean);
            store_vector(batch_stats, sizes.channels + channel, variance);
            store_vector(running_stats, channel, stored_mean + momentum * (mean - stored_mean));
            store_vector(
                running_stats,
                sizes.channels + channel,
                stored_variance + momentum * (variance - stored_variance),
            );
        }
    }
    let inverse_std = (variance + Vector::new(EPSILON)).inverse_sqrt();
    let scale = inverse_std
        * load_vector::<N>(
            affine,
            sizes.affine_strides.index_of(0, channel, 0),
            sizes.affine_strides.index_of(0, 1, 0),
        );
    let beta = load_vector::<N>(
        affine,
        sizes.affine_strides.index_of(1, channel, 0),
        sizes.affine_strides.index_of(0, 1, 0),
    );

    let window_rows = sizes.height.div_ceil(pool_size);
    let window_columns = sizes.width.div_ceil(pool_size);
    let mut variance_sum = zero;
    let mut mean_sum = zero;
    let mut centered = Array::<Vector<f32, N>>::new(comptime!(pool_size * pool_size));
    let mut normalized = Array::<Vector<f32, N>>::new(comptime!(pool_size * pool_size));
    for window in range_stepped(
        part * WINDOW_THREADS + window_thread,
        sizes.batch_size * window_rows * window_columns,
        sizes.part_count * WINDOW_THREADS,
    ) {
        let image = window / (window_rows * window_columns);
        let top = window / window_columns % window_rows * pool_size;
        let left = window % window_columns * pool_size;
        let first_pixel =
            select(pool_size == 1, window, (image * sizes.height + top) * sizes.width + left);
        let has_right = pool_size == 1 || left + 1 < sizes.width;
        let has_below = pool_size == 1 || top + 1 < sizes.height;
        let output_pixel = select(
            pool_size == 1,
            window,
            (image * (sizes.height / pool_size) + top / pool_size) * (sizes.width / pool_size)
                + left / pool_size,
        );
        let mut grad_window = zero;
        if comptime!(pass == Pass::GradAffine || pass == Pass::GradInput) {
            if has_right && has_below {
                grad_window = Vector::cast_from(grad_output[output_pixel * vector_count + vector]);
            }
        }
        let mut window_max = Vector::<f32, N>::new(f32::min_value());
        #[unroll]
        for tap in 0..comptime!(pool_size * pool_size) {
            let pixel = first_pixel
                + select(has_below, tap / 2 * sizes.width, 0)
                + select(has_right, tap % 2, 0);
            centered[tap] = Vector::<f32, N>::cast_from(maps[pixel * vector_count + vector]) - mean;
            normalized[tap] = fma(centered[tap], scale, beta);
            window_max =
                select_many(normalized[tap].less_than(&window_max), window_max, normalized[tap]);
        }
        let slope =
            select_many(window_max.greater_than(&zero), one, Vector::new(sizes.negative_slope));
        if comptime!(pass == Pass::Training || pass == Pass::Inference) {
            if has_right && has_below {
                output[output_pixel * vector_count + vector] =
                    Vector::cast_from(window_max * slope);
            }
        } else {
            grad_window *= slope;
            #[unroll]
            for tap in 0..comptime!(pool_size * pool_size) {
                if (tap / 2 == 0 || has_below) && (tap % 2 == 0 || has_right) {
                    // The first maximum of a window receives the window's whole gradient.
                    let grad_tap =
                        select_many(normalized[tap].less_than(&window_max), zero, grad_window);
                    grad_window -= grad_tap;
                    let term =
                        if comptime!(pass == Pass::MomentSums) { centered[tap] } else { grad_tap };
                    variance_sum += term * centered[tap];
                    mean_sum += term;
                    if comptime!(pass == Pass::GradInput) {
                        let correction = centered[tap] * inverse_std * variance_term + mean_term;
                        output[(first_pixel + tap / 2 * sizes.width + tap % 2) * vector_count
                            + vector] = Vector::cast_from((grad_tap - correction) * scale);
                    }
                }
            }
        }
    }

    if comptime!(pass == Pass::MomentSums || pass == Pass::GradAffine) {
        let mut reducer = Reducer::new(THREAD_COUNT, false);
        if comptime!(pass == Pass::GradAffine) {
            variance_sum *= inverse_std;
        }
        #[unroll]
        for lane in 0..N::value() {
            variance_sum.insert(
                lane,
                reducer.sum(variance_sum.extract(lane), CHANNEL_THREADS, WINDOW_THREADS),
            );
            mean_sum
                .insert(lane, reducer.sum(mean_sum.extract(lane), CHANNEL_THREADS, WINDOW_THREADS));
        }
        if window_thread == 0 {
            store_vector(batch_stats, 2 * part * sizes.channels + channel, variance_sum);
            store_vector(batch_stats, (2 * part + 1) * sizes.channels + channel, mean_sum);
        }
    }
}
