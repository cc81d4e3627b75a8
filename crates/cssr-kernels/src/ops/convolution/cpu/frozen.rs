//! Inference-only layers. Their weights are frozen, so they are packed only once.

use std::fmt;
use std::sync::OnceLock;

use burn::backend::Flex;
use burn::tensor::Tensor;

use super::algorithm::Algorithm;
use super::geometry::Geometry;
use crate::cpu::{self, Buffer, Contiguous, Panels, into_flex};
use crate::ops::convolution::Window;
use crate::ops::linear::{Activation, Epilogue, FrozenLinear};

/// A convolution with a bias and frozen weights, for the CPU only.
pub struct FrozenConvolution {
    linear: FrozenLinear,
    window: Window,
    /// The algorithm depends on the input's size, so each one packs the kernel on first use, in
    /// `f32` or quantised.
    panels: [[OnceLock<Buffer>; 2]; 2],
}

impl FrozenConvolution {
    /// Creates a layer from the bias and the weights of `linear`, which have the kernel layout of
    /// [`convolve`](crate::ops::convolution::convolve).
    pub fn new(linear: FrozenLinear, window: Window) -> Self {
        Self { linear, window, panels: Default::default() }
    }

    /// Computes `activation(convolution + bias + residual)`.
    ///
    /// # Shapes
    ///
    /// - `maps`: `[batch_size, height, width, in_channels]`
    /// - `residual` and output: `[batch_size, output_height, output_width, out_channels]`
    pub fn forward(
        &self,
        maps: Tensor<4>,
        residual: Option<Tensor<4>>,
        activation: Activation,
    ) -> Tensor<4> {
        if self.window == (Window { size: 1, stride: 1 }) {
            let [batch_size, height, width, _] = maps.dims();
            let [out_channels] = self.linear.bias().dims();
            let residual = residual.map(|residual| residual.flatten(0, 2));
            let pixels =
                self.linear.forward_with_residual(maps.flatten(0, 2), residual, activation);
            return pixels.reshape([batch_size, height, width, out_channels]);
        }
        let maps = into_flex(maps);
        let kernel = into_flex(self.linear.weights().clone());
        let bias = Contiguous::new(into_flex(self.linear.bias().clone()));
        let residual = residual.map(into_flex).map(Contiguous::new);
        let epilogue = Epilogue {
            bias: bias.values(),
            residual: residual.as_ref().map_or(&[], Contiguous::values),
            activation,
        };
        let geometry = Geometry::new(&maps, &kernel, self.window);
        let algorithm = Algorithm::for_geometry(geometry);
        let is_quantized = self.linear.is_quantized();
        let values = self.panels[algorithm as usize][usize::from(is_quantized)].get_or_init(|| {
            let panels = algorithm.pack_kernel(geometry, kernel);
            if is_quantized { algorithm.quantize_panels(geometry, &panels) } else { panels }
        });
        let panels = Panels { values, is_quantized };
        Tensor::from_primitive::<Flex>(algorithm.forward(geometry, maps, panels, epilogue))
    }
}

impl fmt::Debug for FrozenConvolution {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("FrozenConvolution")
            .field("linear", &self.linear)
            .field("window", &self.window)
            .finish_non_exhaustive()
    }
}

/// ResNet's 3×3 max pooling at stride 2, on channels-last `maps`.
pub fn max_pool(maps: Tensor<4>) -> Tensor<4> {
    let [batch_size, height, width, channel_count] = maps.dims();
    let maps = Contiguous::new(into_flex(maps));
    let values = maps.values::<f32>();
    let output_height = height.div_ceil(2);
    let output_width = width.div_ceil(2);
    let get_window_range = |output_index: usize, input_size: usize| {
        (2 * output_index).saturating_sub(1)..input_size.min(2 * output_index + 2)
    };
    let mut output = Buffer::scratch(batch_size * output_height * output_width * channel_count);
    cpu::for_each(
        cpu::choose_thread_count(32 * values.len()),
        output.chunks_mut(output_width * channel_count).enumerate(),
        || (),
        |(), (row_index, output_row)| {
            output_row.fill(f32::NEG_INFINITY);
            let image = row_index / output_height;
            for y in get_window_range(row_index % output_height, height) {
                for (output_x, maxima) in output_row.chunks_exact_mut(channel_count).enumerate() {
                    for x in get_window_range(output_x, width) {
                        let pixel = &values[((image * height + y) * width + x) * channel_count..];
                        let select_max =
                            |max: f32, value: f32| if value > max { value } else { max };
                        maxima
                            .iter_mut()
                            .zip(pixel)
                            .for_each(|(max, &value)| *max = select_max(*max, value));
                    }
                }
            }
        },
    );
    let output_shape = [batch_size, output_height, output_width, channel_count];
    Tensor::from_primitive::<Flex>(output.into_tensor(output_shape))
}
