//! 3×3 convolution at stride 1, as 36 matmuls per block of 4×4 output tiles.

use std::ops::Range;

use super::geometry::Geometry;
use super::panels::{
    load_pixel, multiply_add_panel, multiply_panel, multiply_quantized_panel, store_pixel,
};
use super::transform::{InputTransform, OutputTransform, Transform, WeightTransform};
use crate::cpu::{self, Buffer, Kernel, Lanes, Panels, Simd, Strided, copy_block};
use crate::ops::linear::{Epilogue, OutputTile};
use crate::tensor::split_range;

/// The width and height of an output tile.
const TILE_SIZE: usize = 4;
/// The maximum tiles per matmul.
const MAX_BLOCK_TILES: usize = 48;
/// The elements of a transformed 6×6 tile.
const POINT_COUNT: usize = 36;

/// Transforms `kernel` and packs it into the panels that [`forward`] takes.
pub fn pack_kernel(geometry: Geometry, kernel: &[f32]) -> Buffer {
    let panel_len = get_panel_len(geometry);
    let lane_count = cpu::lane_count();
    let mut panels = Buffer::scratch(panel_len * geometry.out_channels.div_ceil(lane_count));
    cpu::for_each(
        geometry.thread_count(),
        panels.chunks_mut(panel_len).enumerate(),
        || (),
        |(), (index, panel)| {
            let first_channel = index * lane_count;
            cpu::dispatch(WeightTransformKernel { geometry, kernel, first_channel, panel });
        },
    );
    panels
}

/// Quantises the result of [`pack_kernel`], with one step for each point and output channel.
pub fn quantize_panels(geometry: Geometry, panels: &[f32]) -> Buffer {
    cpu::quantize_panels(panels, geometry.in_channels, get_panel_len(geometry) / POINT_COUNT)
}

pub fn forward(
    geometry: Geometry,
    maps: &[f32],
    panels: Panels,
    epilogue: Epilogue,
    output: &mut [f32],
) {
    let Geometry { batch_size, height, width, out_channels, .. } = geometry;
    let thread_count = geometry.thread_count();
    let tiles_y = height.div_ceil(TILE_SIZE);
    let tiles_x = width.div_ceil(TILE_SIZE);
    // Splitting by output channel repeats the input transform, so rows of tiles are split first.
    let tile_row_count = batch_size * tiles_y;
    let min_job_count = (tile_row_count * tiles_x / MAX_BLOCK_TILES).clamp(1, thread_count);
    let images_per_job = (MAX_BLOCK_TILES / (tiles_y * tiles_x)).max(1);
    let tile_rows_per_job = (images_per_job * tiles_y).min(tile_row_count.div_ceil(min_job_count));
    let get_first_pixel =
        |tile_row: usize| (tile_row / tiles_y * height + tile_row % tiles_y * TILE_SIZE) * width;
    let pixel_blocks = split_range(tile_row_count, tile_rows_per_job)
        .map(|tile_rows| get_first_pixel(tile_rows.start)..get_first_pixel(tile_rows.end));
    let column_group_count = thread_count.div_ceil(pixel_blocks.len().max(1));
    let jobs =
        epilogue.split_output_by_blocks(output, out_channels, pixel_blocks, column_group_count);
    cpu::for_each(
        thread_count,
        jobs.into_iter(),
        || Scratch::new(geometry),
        |scratch, output| {
            cpu::dispatch_matmul(ForwardKernel { geometry, scratch, maps, panels, output })
        },
    );
}

/// Convolves `grad_output` with the kernel rotated by 180° and with its channel axes transposed.
pub fn compute_grad_input(
    geometry: Geometry,
    grad_output: &[f32],
    kernel: &[f32],
    grad_input: &mut [f32],
) {
    let Geometry { in_channels, out_channels, .. } = geometry;
    let tap_len = in_channels * out_channels;
    let mut rotated = Buffer::scratch(kernel.len());
    for (tap, target) in kernel.chunks(tap_len).rev().zip(rotated.chunks_mut(tap_len)) {
        copy_block(
            Strided::row_major(tap, out_channels),
            Strided::column_major(target, in_channels),
            [in_channels, out_channels],
        );
    }
    let geometry = Geometry { in_channels: out_channels, out_channels: in_channels, ..geometry };
    let panels = Panels { values: &pack_kernel(geometry, &rotated), is_quantized: false };
    forward(geometry, grad_output, panels, Epilogue::NONE, grad_input);
}

pub fn compute_grad_kernel(geometry: Geometry, maps: &[f32], grad_output: &[f32]) -> Buffer {
    let input_image_len = geometry.input_image_len();
    let output_image_len = geometry.output_image_len();
    cpu::sum_over_ranges(
        geometry.thread_count(),
        geometry.batch_size,
        geometry.patch_len() * geometry.out_channels,
        |images, grad_kernel| {
            let maps = &maps[images.start * input_image_len..images.end * input_image_len];
            let grad_output = &grad_output[images.start * output_image_len..];
            cpu::dispatch(WeightGradientKernel { geometry, maps, grad_output, grad_kernel });
        },
    )
}

#[inline(always)]
fn count_tiles_per_image(geometry: Geometry) -> usize {
    geometry.height.div_ceil(TILE_SIZE) * geometry.width.div_ceil(TILE_SIZE)
}

/// The length of the transformed kernel for one vector of output channels, which is
/// `[point][in_channel][lane]`.
fn get_panel_len(geometry: Geometry) -> usize {
    POINT_COUNT * get_plane_len(geometry.in_channels, cpu::lane_count())
}

/// The padded length of one point's matrix. An extra cache line keeps the 36 planes from mapping
/// to the same cache set.
#[inline(always)]
fn get_plane_len(row_count: usize, column_count: usize) -> usize {
    row_count * column_count + 16
}

/// Splits the tiles of `pixels`, which must be whole rows of tiles, into blocks of similar size.
fn split_tile_blocks(
    geometry: Geometry,
    pixels: Range<usize>,
) -> impl Iterator<Item = Range<usize>> {
    let Geometry { height, width, .. } = geometry;
    let [first_tile, end_tile] = [pixels.start, pixels.end].map(|pixel| {
        let row = pixel / width;
        row / height * count_tiles_per_image(geometry)
            + row % height / TILE_SIZE * width.div_ceil(TILE_SIZE)
    });
    let tile_count = end_tile - first_tile;
    let block_count = tile_count.div_ceil(MAX_BLOCK_TILES);
    split_range(tile_count, tile_count.div_ceil(block_count).next_multiple_of(8))
        .map(move |block| first_tile + block.start..first_tile + block.end)
}

/// The position of a tile's top-left pixel.
#[derive(Clone, Copy)]
struct TileOrigin {
    /// The index in the batch of the first pixel of the tile's image.
    image_offset: usize,
    top: usize,
    left: usize,
}

impl TileOrigin {
    #[inline(always)]
    fn new(geometry: Geometry, tile: usize) -> Self {
        let tiles_x = geometry.width.div_ceil(TILE_SIZE);
        let tiles_per_image = count_tiles_per_image(geometry);
        let index_in_image = tile % tiles_per_image;
        Self {
            image_offset: tile / tiles_per_image * geometry.height * geometry.width,
            top: index_in_image / tiles_x * TILE_SIZE,
            left: index_in_image % tiles_x * TILE_SIZE,
        }
    }
}

/// Loads a tile (`SIZE` 4), or a tile with a halo of one pixel (`SIZE` 6), zero-padded outside the
/// image.
#[inline(always)]
fn load_patch<S: Simd, const SIZE: usize>(
    simd: S,
    geometry: Geometry,
    maps: &[f32],
    channel_count: usize,
    origin: TileOrigin,
    first_channel: usize,
) -> [[Lanes<S>; SIZE]; SIZE] {
    let halo = (SIZE - TILE_SIZE) / 2;
    let mut patch = [[Lanes::splat(simd, 0.0); SIZE]; SIZE];
    for (row, values) in patch.iter_mut().enumerate() {
        for (column, value) in values.iter_mut().enumerate() {
            let y = (origin.top + row).wrapping_sub(halo);
            let x = (origin.left + column).wrapping_sub(halo);
            if y < geometry.height && x < geometry.width {
                let pixel = origin.image_offset + y * geometry.width + x;
                *value = load_pixel(simd, maps, channel_count, pixel, first_channel);
            }
        }
    }
    patch
}

/// Stores each of `points` at `offset` in its own plane.
#[inline(always)]
fn scatter_points<S: Simd>(points: &[[Lanes<S>; 6]; 6], planes: &mut [f32], offset: usize) {
    let plane_len = planes.len() / POINT_COUNT;
    for (point, lanes) in points.as_flattened().iter().enumerate() {
        lanes.store(&mut planes[point * plane_len + offset..]);
    }
}

/// The inverse of [`scatter_points`].
#[inline(always)]
fn gather_points<S: Simd>(simd: S, planes: &[f32], offset: usize) -> [[Lanes<S>; 6]; 6] {
    let plane_len = planes.len() / POINT_COUNT;
    let mut points = [[Lanes::splat(simd, 0.0); 6]; 6];
    for (point, lanes) in points.as_flattened_mut().iter_mut().enumerate() {
        *lanes = Lanes::load(simd, &planes[point * plane_len + offset..]);
    }
    points
}

/// One block of tiles in the transformed domain.
struct Scratch {
    /// `[point][tile][in_channel]`, with tiles `input_stride` apart.
    inputs: Buffer,
    input_stride: usize,
    /// `[point][tile][lane]`.
    outputs: Buffer,
}

impl Scratch {
    fn new(geometry: Geometry) -> Self {
        let lane_count = cpu::lane_count();
        let input_stride = geometry.in_channels.next_multiple_of(lane_count);
        let [inputs, outputs] = [input_stride, lane_count].map(|column_count| {
            Buffer::scratch(POINT_COUNT * get_plane_len(MAX_BLOCK_TILES, column_count))
        });
        Self { inputs, input_stride, outputs }
    }

    #[inline(always)]
    fn transform_inputs<S: Simd>(
        &mut self,
        simd: S,
        geometry: Geometry,
        maps: &[f32],
        tiles: Range<usize>,
    ) {
        let in_channels = geometry.in_channels;
        for (row, tile) in tiles.enumerate() {
            let origin = TileOrigin::new(geometry, tile);
            for first_channel in (0..in_channels).step_by(Lanes::<S>::COUNT) {
                let patch =
                    load_patch::<S, 6>(simd, geometry, maps, in_channels, origin, first_channel);
                let points = InputTransform::transform_2d(&patch);
                scatter_points(&points, &mut self.inputs, row * self.input_stride + first_channel);
            }
        }
    }
}

/// Transforms the weights of one vector of output channels into `panel`.
struct WeightTransformKernel<'a> {
    geometry: Geometry,
    kernel: &'a [f32],
    first_channel: usize,
    panel: &'a mut [f32],
}

impl Kernel for WeightTransformKernel<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd, const ROWS: usize>(self, simd: S) {
        let Geometry { in_channels, out_channels, .. } = self.geometry;
        for in_channel in 0..in_channels {
            let mut taps = [[Lanes::splat(simd, 0.0); 3]; 3];
            for (tap, lanes) in taps.as_flattened_mut().iter_mut().enumerate() {
                let row = tap * in_channels + in_channel;
                *lanes = load_pixel(simd, self.kernel, out_channels, row, self.first_channel);
            }
            let points = <WeightTransform as Transform<3, 6>>::transform_2d(&taps);
            scatter_points(&points, self.panel, in_channel * Lanes::<S>::COUNT);
        }
    }
}

struct ForwardKernel<'a> {
    geometry: Geometry,
    scratch: &'a mut Scratch,
    maps: &'a [f32],
    panels: Panels<'a>,
    output: OutputTile<'a>,
}

impl Kernel for ForwardKernel<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd, const ROWS: usize>(self, simd: S) {
        let Self { geometry, scratch, maps, panels, mut output } = self;
        let Geometry { height, width, in_channels, .. } = geometry;
        let lane_count = Lanes::<S>::COUNT;
        let input_plane_len = get_plane_len(MAX_BLOCK_TILES, scratch.input_stride);
        let weight_plane_len = get_plane_len(in_channels, lane_count);
        let output_plane_len = get_plane_len(MAX_BLOCK_TILES, lane_count);
        let row_len = cpu::get_quantized_len(in_channels, lane_count);
        let quantized_plane_len = MAX_BLOCK_TILES * row_len * usize::from(panels.is_quantized);
        let mut quantized = Buffer::scratch(POINT_COUNT * quantized_plane_len);
        for tiles in split_tile_blocks(geometry, output.rows.clone()) {
            scratch.transform_inputs(simd, geometry, maps, tiles.clone());
            for point in 0..POINT_COUNT * usize::from(panels.is_quantized) {
                cpu::quantize_rows(
                    simd,
                    Strided::row_major(
                        &scratch.inputs[point * input_plane_len..],
                        scratch.input_stride,
                    ),
                    [tiles.len(), in_channels],
                    &mut quantized[point * quantized_plane_len..],
                );
            }
            for first_channel in output.columns.clone().step_by(lane_count) {
                for point in 0..POINT_COUNT {
                    let plane = first_channel / lane_count * POINT_COUNT + point;
                    let target = &mut scratch.outputs[point * output_plane_len..]
                        [..tiles.len() * lane_count];
                    if panels.is_quantized {
                        let panel =
                            &panels.values[plane * row_len * lane_count..][..row_len * lane_count];
                        let rows = &quantized[point * quantized_plane_len..];
                        multiply_quantized_panel::<S, ROWS>(simd, rows, panel, target);
                    } else {
                        let inputs = &scratch.inputs[point * input_plane_len..];
                        let panel =
                            &panels.values[plane * weight_plane_len..][..in_channels * lane_count];
                        multiply_panel::<S, ROWS>(
                            simd,
                            Strided::row_major(inputs, scratch.input_stride),
                            panel,
                            target,
                        );
                    }
                }
                for (row, tile) in tiles.clone().enumerate() {
                    let TileOrigin { image_offset, top, left } = TileOrigin::new(geometry, tile);
                    let points = gather_points(simd, &scratch.outputs, row * lane_count);
                    let pixels = <OutputTransform as Transform<6, 4>>::transform_2d(&points);
                    for (y, values) in (top..height).zip(pixels) {
                        for (x, lanes) in (left..width).zip(values) {
                            let pixel = image_offset + y * width + x;
                            output.store_accumulator(simd, lanes, [pixel, first_channel]);
                        }
                    }
                }
            }
        }
    }
}

/// Computes the kernel's gradient over the images in `maps`.
struct WeightGradientKernel<'a> {
    geometry: Geometry,
    maps: &'a [f32],
    grad_output: &'a [f32],
    grad_kernel: &'a mut [f32],
}

impl Kernel for WeightGradientKernel<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd, const ROWS: usize>(self, simd: S) {
        let Self { geometry, maps, grad_output, grad_kernel } = self;
        let Geometry { in_channels, out_channels, .. } = geometry;
        let lane_count = Lanes::<S>::COUNT;
        let panel_len = get_panel_len(geometry);
        let mut scratch = Scratch::new(geometry);
        let input_plane_len = get_plane_len(MAX_BLOCK_TILES, scratch.input_stride);
        let weight_plane_len = get_plane_len(in_channels, lane_count);
        let output_plane_len = get_plane_len(MAX_BLOCK_TILES, lane_count);
        let mut grad_panels = Buffer::zeros(panel_len * out_channels.div_ceil(lane_count));
        for tiles in split_tile_blocks(geometry, 0..maps.len() / in_channels) {
            scratch.transform_inputs(simd, geometry, maps, tiles.clone());
            let panels = grad_panels.chunks_mut(panel_len);
            for (first_channel, panel) in (0..).step_by(lane_count).zip(panels) {
                for (row, tile) in tiles.clone().enumerate() {
                    let patch = load_patch::<S, TILE_SIZE>(
                        simd,
                        geometry,
                        grad_output,
                        out_channels,
                        TileOrigin::new(geometry, tile),
                        first_channel,
                    );
                    let points = <OutputTransform as Transform<4, 6>>::transform_2d(&patch);
                    scatter_points(&points, &mut scratch.outputs, row * lane_count);
                }
                for point in 0..POINT_COUNT {
                    let inputs = &scratch.inputs[point * input_plane_len..];
                    multiply_add_panel::<S, ROWS>(
                        simd,
                        Strided::column_major(inputs, scratch.input_stride),
                        &scratch.outputs[point * output_plane_len..][..tiles.len() * lane_count],
                        &mut panel[point * weight_plane_len..][..in_channels * lane_count],
                    );
                }
            }
        }
        for (first_channel, panel) in (0..).step_by(lane_count).zip(grad_panels.chunks(panel_len)) {
            for in_channel in 0..in_channels {
                let points = gather_points(simd, panel, in_channel * lane_count);
                let taps = <WeightTransform as Transform<6, 3>>::transform_2d(&points);
                for (tap, &lanes) in taps.as_flattened().iter().enumerate() {
                    let row = tap * in_channels + in_channel;
                    store_pixel(lanes, grad_kernel, out_channels, row, first_channel);
                }
            }
        }
    }
}
