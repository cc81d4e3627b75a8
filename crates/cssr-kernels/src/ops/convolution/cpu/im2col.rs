//! Convolution with any window, as one matmul per block of output pixels and their input patches.

use std::ops::Range;

use super::geometry::Geometry;
use super::panels::{load_pixel, multiply_add_panel, multiply_panel, store_pixel};
use crate::cpu::{self, Buffer, Kernel, Lanes, Panels, Simd, Strided, copy_block, pack_panels};
use crate::ops::linear::{Epilogue, OutputTile};
use crate::tensor::split_range;

/// The maximum output pixels per matmul. One block holds a whole 7×7 map.
const MAX_BLOCK_PIXELS: usize = 72;

/// Packs `kernel` into the panels that [`forward`] takes.
pub fn pack_kernel(geometry: Geometry, kernel: &[f32]) -> Buffer {
    let shape = [geometry.patch_len(), geometry.out_channels];
    pack_panels(Strided::row_major(kernel, geometry.out_channels), shape)
}

pub fn forward(
    geometry: Geometry,
    maps: &[f32],
    panels: Panels,
    epilogue: Epilogue,
    output: &mut [f32],
) {
    let thread_count = geometry.thread_count();
    let tiles =
        epilogue.split_output(output, geometry.out_channels, MAX_BLOCK_PIXELS, thread_count);
    cpu::for_each(
        thread_count,
        tiles.into_iter(),
        || Buffer::scratch(MAX_BLOCK_PIXELS * geometry.patch_len()),
        |patches, tile| {
            cpu::dispatch_matmul(ForwardKernel { geometry, maps, panels, patches, tile })
        },
    );
}

pub fn compute_grad_input(
    geometry: Geometry,
    grad_output: &[f32],
    kernel: &[f32],
    grad_input: &mut [f32],
) {
    let transposed_kernel = Strided::column_major(kernel, geometry.out_channels);
    let panels = pack_panels(transposed_kernel, [geometry.out_channels, geometry.patch_len()]);
    let jobs = grad_output
        .chunks(geometry.output_image_len())
        .zip(grad_input.chunks_mut(geometry.input_image_len()));
    cpu::for_each(
        geometry.thread_count(),
        jobs,
        || Scratch::new(geometry),
        |scratch, (grad_output, grad_input)| {
            grad_input.fill(0.0);
            let pass = BackwardPass::GradInput { grad_output, panels: &panels, grad_input };
            cpu::dispatch(BackwardKernel { geometry, scratch, pass });
        },
    );
}

pub fn compute_grad_kernel(geometry: Geometry, maps: &[f32], grad_output: &[f32]) -> Buffer {
    let input_image_len = geometry.input_image_len();
    let output_image_len = geometry.output_image_len();
    let out_channels = geometry.out_channels;
    let patch_len = geometry.patch_len();
    let lane_count = cpu::lane_count();
    let grad_panels = cpu::sum_over_ranges(
        geometry.thread_count(),
        geometry.batch_size,
        patch_len * out_channels.next_multiple_of(lane_count),
        |images, grad_panels| {
            let scratch = &mut Scratch::new(geometry);
            for image in images {
                let maps = &maps[image * input_image_len..];
                let grad_output = &grad_output[image * output_image_len..];
                let pass = BackwardPass::GradKernel { maps, grad_output, grad_panels };
                cpu::dispatch(BackwardKernel { geometry, scratch, pass });
            }
        },
    );
    let mut grad_kernel = Buffer::scratch(patch_len * out_channels);
    let panels = grad_panels.chunks(patch_len * lane_count);
    for (columns, panel) in split_range(out_channels, lane_count).zip(panels) {
        copy_block(
            Strided::row_major(panel, lane_count),
            Strided::row_major(&mut grad_kernel[columns.start..], out_channels),
            [patch_len, columns.len()],
        );
    }
    grad_kernel
}

/// Calls `visit(patch_offset, input_range)` for each contiguous span of the input that occurs in
/// the patches of the output `pixels`, which are indexed across the whole batch.
#[inline(always)]
fn for_each_patch_span(
    geometry: Geometry,
    pixels: Range<usize>,
    mut visit: impl FnMut(usize, Range<usize>),
) {
    let Geometry { window, height, width, in_channels, .. } = geometry;
    let padding = window.size / 2;
    let output_height = geometry.output_height();
    let output_width = geometry.output_width();
    for output_row in pixels.start / output_width..pixels.end.div_ceil(output_width) {
        let image_first_row = output_row / output_height * height;
        let center_y = output_row % output_height * window.stride;
        let row_start = output_row * output_width;
        for pixel in pixels.start.max(row_start)..pixels.end.min((output_row + 1) * output_width) {
            let center_x = (pixel - row_start) * window.stride;
            let left = center_x.saturating_sub(padding);
            let right = width.min(center_x + padding + 1);
            for y in center_y.saturating_sub(padding)..height.min(center_y + padding + 1) {
                let patch_row = (pixel - pixels.start) * window.size + y + padding - center_y;
                let tap = patch_row * window.size + left + padding - center_x;
                let start = (image_first_row + y) * width;
                visit(
                    tap * in_channels,
                    (start + left) * in_channels..(start + right) * in_channels,
                );
            }
        }
    }
}

/// Copies the zero-padded patch of each output pixel in `pixels` into one row of `patches`.
#[inline(always)]
fn gather_patches(geometry: Geometry, maps: &[f32], pixels: Range<usize>, patches: &mut [f32]) {
    patches[..pixels.len() * geometry.patch_len()].fill(0.0);
    for_each_patch_span(geometry, pixels, |offset, span| {
        cpu::copy_short(&maps[span.clone()], &mut patches[offset..][..span.len()])
    });
}

struct ForwardKernel<'a> {
    geometry: Geometry,
    maps: &'a [f32],
    panels: Panels<'a>,
    patches: &'a mut [f32],
    tile: OutputTile<'a>,
}

impl Kernel for ForwardKernel<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd, const ROWS: usize>(self, simd: S) {
        let Self { geometry, maps, panels, patches, mut tile } = self;
        let k = geometry.patch_len();
        gather_patches(geometry, maps, tile.rows.clone(), patches);
        tile.compute_matmul::<S, ROWS>(simd, Strided::row_major(patches, k), k, panels);
    }
}

struct Scratch {
    /// `[pixel][patch_len]`.
    patches: Buffer,
    /// `[pixel][lane]`.
    panel: Buffer,
}

impl Scratch {
    fn new(geometry: Geometry) -> Self {
        Self {
            patches: Buffer::scratch(MAX_BLOCK_PIXELS * geometry.patch_len()),
            panel: Buffer::scratch(MAX_BLOCK_PIXELS * cpu::lane_count()),
        }
    }
}

/// The gradient to accumulate, with its operands.
enum BackwardPass<'a> {
    /// `panels` holds the transposed kernel.
    GradInput { grad_output: &'a [f32], panels: &'a [f32], grad_input: &'a mut [f32] },
    /// `grad_panels` is the kernel's gradient, in packed layout.
    GradKernel { maps: &'a [f32], grad_output: &'a [f32], grad_panels: &'a mut [f32] },
}

/// Runs a backward pass over one image.
struct BackwardKernel<'a> {
    geometry: Geometry,
    scratch: &'a mut Scratch,
    pass: BackwardPass<'a>,
}

impl Kernel for BackwardKernel<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd, const ROWS: usize>(mut self, simd: S) {
        let geometry = self.geometry;
        let lane_count = Lanes::<S>::COUNT;
        let patch_len = geometry.patch_len();
        let out_channels = geometry.out_channels;
        let pixel_count = geometry.output_height() * geometry.output_width();
        for pixels in split_range(pixel_count, MAX_BLOCK_PIXELS) {
            let patches = &mut self.scratch.patches[..];
            let panel = &mut self.scratch.panel[..pixels.len() * lane_count];
            match &mut self.pass {
                BackwardPass::GradKernel { maps, grad_output, grad_panels } => {
                    gather_patches(geometry, maps, pixels.clone(), patches);
                    let grad_panels = grad_panels.chunks_mut(patch_len * lane_count);
                    for (first_channel, grad_panel) in (0..).step_by(lane_count).zip(grad_panels) {
                        for (pixel, row) in pixels.clone().zip(panel.chunks_exact_mut(lane_count)) {
                            load_pixel(simd, grad_output, out_channels, pixel, first_channel)
                                .store(row);
                        }
                        multiply_add_panel::<S, ROWS>(
                            simd,
                            Strided::column_major(patches, patch_len),
                            panel,
                            grad_panel,
                        );
                    }
                }
                BackwardPass::GradInput { grad_output, panels, grad_input } => {
                    let rhs_panels = panels.chunks(out_channels * lane_count);
                    for (first_column, rhs) in (0..).step_by(lane_count).zip(rhs_panels) {
                        let lhs = &grad_output[pixels.start * out_channels..];
                        multiply_panel::<S, ROWS>(
                            simd,
                            Strided::row_major(lhs, out_channels),
                            rhs,
                            panel,
                        );
                        for (patch, row) in panel.chunks_exact(lane_count).enumerate() {
                            let lanes = Lanes::load(simd, row);
                            store_pixel(lanes, patches, patch_len, patch, first_column);
                        }
                    }
                    for_each_patch_span(geometry, pixels, |offset, span| {
                        grad_input[span]
                            .iter_mut()
                            .zip(&patches[offset..])
                            .for_each(|(sum, gradient)| *sum += gradient);
                    });
                }
            }
        }
    }
}
