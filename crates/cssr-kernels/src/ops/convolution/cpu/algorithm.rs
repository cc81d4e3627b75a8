//! The selection of a convolution algorithm, and the dispatch to it.

use burn::backend::flex::FlexTensor;

use super::geometry::Geometry;
use super::{im2col, winograd};
use crate::cpu::{self, Buffer, Contiguous, Panels};
use crate::ops::convolution::Window;
use crate::ops::linear::Epilogue;

/// With fewer input channels, Winograd's transforms cost more than they save.
const MIN_WINOGRAD_CHANNELS: usize = 16;
/// With fewer pixels per batch, loading the transformed kernel, which is four times as large, costs
/// more than it saves.
const MIN_WINOGRAD_PIXELS: usize = 96;

#[derive(Clone, Copy)]
pub enum Algorithm {
    Im2col,
    Winograd,
}

impl Algorithm {
    pub fn for_geometry(geometry: Geometry) -> Self {
        let use_winograd = geometry.window == Window { size: 3, stride: 1 }
            && geometry.in_channels >= MIN_WINOGRAD_CHANNELS
            && geometry.batch_size * geometry.height * geometry.width >= MIN_WINOGRAD_PIXELS;
        if use_winograd { Self::Winograd } else { Self::Im2col }
    }

    /// Packs `kernel` into the panels that [`forward`](Self::forward) takes.
    pub fn pack_kernel(self, geometry: Geometry, kernel: FlexTensor) -> Buffer {
        let kernel = Contiguous::new(kernel);
        match self {
            Self::Im2col => im2col::pack_kernel(geometry, kernel.values()),
            Self::Winograd => winograd::pack_kernel(geometry, kernel.values()),
        }
    }

    /// Quantises the result of [`pack_kernel`](Self::pack_kernel).
    pub fn quantize_panels(self, geometry: Geometry, panels: &[f32]) -> Buffer {
        match self {
            Self::Im2col => {
                let k = geometry.patch_len();
                cpu::quantize_panels(panels, k, k * cpu::lane_count())
            }
            Self::Winograd => winograd::quantize_panels(geometry, panels),
        }
    }

    pub fn forward(
        self,
        geometry: Geometry,
        maps: FlexTensor,
        panels: Panels,
        epilogue: Epilogue,
    ) -> FlexTensor {
        let mut output = Buffer::scratch(geometry.batch_size * geometry.output_image_len());
        let forward = match self {
            Self::Im2col => im2col::forward,
            Self::Winograd => winograd::forward,
        };
        forward(geometry, Contiguous::new(maps).values(), panels, epilogue, &mut output);
        output.into_tensor([
            geometry.batch_size,
            geometry.output_height(),
            geometry.output_width(),
            geometry.out_channels,
        ])
    }

    pub fn compute_grad_kernel(
        self,
        geometry: Geometry,
        maps: &[f32],
        grad_output: &[f32],
    ) -> Buffer {
        match self {
            Self::Im2col => im2col::compute_grad_kernel(geometry, maps, grad_output),
            Self::Winograd => winograd::compute_grad_kernel(geometry, maps, grad_output),
        }
    }

    /// Overwrites `grad_input`. `kernel` is not packed.
    pub fn compute_grad_input(
        self,
        geometry: Geometry,
        grad_output: &[f32],
        kernel: &[f32],
        grad_input: &mut [f32],
    ) {
        match self {
            Self::Im2col => im2col::compute_grad_input(geometry, grad_output, kernel, grad_input),
            Self::Winograd => {
                winograd::compute_grad_input(geometry, grad_output, kernel, grad_input)
            }
        }
    }
}
