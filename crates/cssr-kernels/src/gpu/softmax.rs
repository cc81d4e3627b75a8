//! The softmax over the classes at each pixel, with one cube per sample.

use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use super::buffers::{Strides, get_strides};
use super::reduce::Reducer;

/// The number of threads in a softmax cube.
pub const SOFTMAX_THREADS: usize = 256;

/// The cube's threads as a 2D grid: pixels vary fastest, then classes or channels.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct SoftmaxLayout {
    /// The number of threads along the pixel axis.
    pub pixel_threads: usize,
    /// The number of threads along the class or channel axis.
    pub threads_per_pixel: usize,
    /// See [`Reducer`].
    pub use_shuffles: bool,
    /// If unset, all pixels have the same weight.
    pub has_pixel_weights: bool,
}

impl SoftmaxLayout {
    /// Rounds `pixel_count` to one of three layouts, since each layout compiles its own kernel.
    pub fn new(pixel_count: usize, use_shuffles: bool, has_pixel_weights: bool) -> Self {
        let pixel_threads = match pixel_count {
            1 => 1,
            2..=16 => 16,
            _ => 64,
        };
        Self {
            pixel_threads,
            threads_per_pixel: SOFTMAX_THREADS / pixel_threads,
            use_shuffles,
            has_pixel_weights: has_pixel_weights && pixel_count > 1,
        }
    }
}

/// Describes the logits `scale · values`, where `values` is `[batch, classes, pixels]`.
#[derive(CubeType, CubeLaunch)]
pub struct Softmax {
    pub value_strides: Strides,
    /// The strides of the `[batch, pixels]` pixel weights.
    pub weight_strides: Strides,
    pub batch_size: usize,
    pub class_count: usize,
    pub pixel_count: usize,
    pub scale: f32,
}

impl Softmax {
    pub fn create_arg(
        values: &CubeTensor,
        pixel_weights: &CubeTensor,
        scale: f32,
    ) -> SoftmaxLaunch {
        let [batch_size, class_count, pixel_count] = values.meta.shape().dims();
        SoftmaxLaunch::new(
            get_strides(values),
            get_strides(pixel_weights),
            batch_size,
            class_count,
            pixel_count,
            scale,
        )
    }
}

#[cube]
impl Softmax {
    /// Writes each pixel's maximum logit (over `|scale|`) and the log of its sum of exponentials to
    /// `normalizers[sample][pixel]`. Adding the two would round the second away if the first is
    /// large.
    pub fn compute_normalizers(
        &self,
        values: &[f32],
        normalizers: &mut [f32],
        reducer: &mut Reducer,
        #[comptime] layout: SoftmaxLayout,
    ) {
        let first_class = UNIT_POS as usize / layout.pixel_threads;
        for first_pixel in range_stepped(0, self.pixel_count, layout.pixel_threads) {
            let pixel =
                min(first_pixel + UNIT_POS as usize % layout.pixel_threads, self.pixel_count - 1);
            let mut max_logit = f32::min_value();
            for class in range_stepped(first_class, self.class_count, layout.threads_per_pixel) {
                max_logit = max(max_logit, self.load_signed_value(values, class, pixel));
            }
            let max_logit = reducer.max(max_logit, layout.pixel_threads, layout.threads_per_pixel);
            let mut exp_sum = 0.0f32;
            for class in range_stepped(first_class, self.class_count, layout.threads_per_pixel) {
                exp_sum += ((self.load_signed_value(values, class, pixel) - max_logit)
                    * self.scale.abs())
                .exp();
            }
            let exp_sum = reducer.sum(exp_sum, layout.pixel_threads, layout.threads_per_pixel);
            if first_class == 0 {
                normalizers[2 * (CUBE_POS * self.pixel_count + pixel)] = max_logit;
                normalizers[2 * (CUBE_POS * self.pixel_count + pixel) + 1] = exp_sum.ln();
            }
        }
        sync_storage();
        sync_cube();
    }

    /// The log-probability of `class` at `pixel`. Requires
    /// [`compute_normalizers`](Self::compute_normalizers) to have run.
    pub fn log_prob(&self, values: &[f32], normalizers: &[f32], class: usize, pixel: usize) -> f32 {
        let index = 2 * (CUBE_POS * self.pixel_count + pixel);
        (self.load_signed_value(values, class, pixel) - normalizers[index]) * self.scale.abs()
            - normalizers[index + 1]
    }

    /// The weight of `pixel` in this cube's sample: `1 / pixel_count` without pixel weights.
    pub fn load_weight(
        &self,
        pixel_weights: &[f32],
        pixel: usize,
        pixel_count: usize,
        #[comptime] layout: SoftmaxLayout,
    ) -> f32 {
        if comptime!(layout.has_pixel_weights) {
            pixel_weights[self.weight_strides.index_of(CUBE_POS, pixel, 0)]
        } else {
            1.0 / pixel_count as f32
        }
    }

    /// A logit divided by `|scale|`, so that the maximum cancels exactly before any rounding.
    fn load_signed_value(&self, values: &[f32], class: usize, pixel: usize) -> f32 {
        select(self.scale < 0.0, -1.0f32, 1.0f32)
            * values[self.value_strides.index_of(CUBE_POS, class, pixel)]
    }
}
