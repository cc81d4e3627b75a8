//! Convolution as an implicit GEMM: a tiled matmul whose lhs is gathered from the feature maps.

#![allow(clippy::manual_is_multiple_of, reason = "CubeCL integers have no `is_multiple_of`")]

use burn::backend::cubecl::dtype_to_storage_type;
use burn::tensor::{DType, Tensor};
use burn_cubecl::CubeBackend;
use burn_cubecl::kernel::into_contiguous;
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use super::{ConvolutionKernels, Window, run_fused};
use crate::gpu::{
    OperandLayout, PartialSums, Stage, Strides, Tile, Tiling, allocate_tensor, as_buffer_arg,
    create_grid, get_strides, interleave_column, split_loop,
};

/// The kernels require channel counts that are multiples of this.
const CHANNEL_ALIGNMENT: usize = 32;

/// Convolves after zero-padding the input and output channels to [`CHANNEL_ALIGNMENT`].
pub fn convolve_padded(maps: Tensor<4>, kernel: Tensor<2>, window: Window) -> Tensor<4> {
    fn pad_axis<const D: usize>(tensor: Tensor<D>, axis: usize) -> Tensor<D> {
        let mut shape = tensor.dims();
        shape[axis] = shape[axis].next_multiple_of(CHANNEL_ALIGNMENT) - shape[axis];
        if shape[axis] == 0 {
            return tensor;
        }
        let zeros = Tensor::zeros(shape, (&tensor.device(), tensor.dtype()));
        Tensor::cat(vec![tensor, zeros], axis)
    }
    let [.., input_channels] = maps.dims();
    let [_, output_channels] = kernel.dims();
    if input_channels.is_multiple_of(CHANNEL_ALIGNMENT)
        && output_channels.is_multiple_of(CHANNEL_ALIGNMENT)
    {
        return run_fused(maps, kernel, window);
    }
    let kernel = kernel.reshape([window.size.pow(2), input_channels, output_channels]);
    let kernel = pad_axis(pad_axis(kernel, 1), 2);
    let output = run_fused(pad_axis(maps, 3), kernel.flatten(0, 1), window);
    if output.dims()[3] == output_channels { output } else { output.narrow(3, 0, output_channels) }
}

/// The compile-time parameters of the kernels.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct ConvolutionConfig {
    tiling: Tiling,
    window: Window,
    /// The height and width of the pixels along m, or along k for the kernel's gradient.
    output_size: [usize; 2],
    /// The height and width of the maps that the lhs is gathered from.
    source_size: [usize; 2],
    /// Whether the convolution is transposed, from the output's gradient to the input's.
    is_transposed: bool,
}

impl ConvolutionConfig {
    fn new(
        source: &CubeTensor,
        [_, height, width, n]: [usize; 4],
        window: Window,
        is_transposed: bool,
    ) -> Self {
        let use_tensor_cores = source.dtype == DType::BF16;
        let n_warp_count = if use_tensor_cores && n.is_multiple_of(128) { 2 } else { 1 };
        let tiling = Tiling::new(
            use_tensor_cores,
            [4, n_warp_count],
            [32, if n.is_multiple_of(64) { 64 } else { 32 }],
        );
        let source_size = [source.meta.shape()[1], source.meta.shape()[2]];
        Self { tiling, window, output_size: [height, width], source_size, is_transposed }
    }
}

impl ConvolutionKernels for CubeBackend {
    fn convolve(maps: CubeTensor, kernel: CubeTensor, window: Window) -> CubeTensor {
        let shape = window.output_shape(maps.meta.shape(), kernel.meta.shape());
        launch_convolution(&into_contiguous(maps), &kernel, shape, window, false)
    }

    fn convolve_backward(
        maps: CubeTensor,
        kernel: CubeTensor,
        grad_output: CubeTensor,
        window: Window,
        needs_grad_input: bool,
    ) -> (CubeTensor, CubeTensor) {
        let maps = into_contiguous(maps);
        let grad_output = into_contiguous(grad_output);
        let shape @ [batch_size, height, width, n] = grad_output.meta.shape().dims();
        let [m, _] = kernel.meta.shape().dims();
        let config = ConvolutionConfig::new(&maps, shape, window, false);
        let tiling = config.tiling;
        let pixel_count = batch_size * height * width;
        let tile_count = m.div_ceil(tiling.tile_m()) * (n / tiling.tile_n());
        let (part_count, steps_per_part) = split_loop(
            &maps,
            pixel_count.div_ceil(tiling.tile_k),
            tile_count,
            tiling.resident_cubes(),
            16,
        );
        let grad_kernel = PartialSums::new(&maps, part_count, [m, n]);
        compute_grad_kernel::launch(
            &maps.client,
            create_grid(tile_count * part_count),
            tiling.cube_dim(),
            tiling.words_per_vector(),
            as_buffer_arg(&maps),
            as_buffer_arg(&grad_output),
            grad_kernel.as_buffer_arg(),
            SizesLaunch::new(pixel_count, maps.meta.shape()[3], n),
            steps_per_part * tiling.tile_k,
            config,
            dtype_to_storage_type(maps.dtype),
        );
        let input_shape = maps.meta.shape().dims();
        let grad_input = if needs_grad_input {
            launch_convolution(&grad_output, &kernel, input_shape, window, true)
        } else {
            maps
        };
        (grad_input, grad_kernel.sum())
    }
}

/// Convolves contiguous `source` with `kernel`, into a new tensor of `shape`.
fn launch_convolution(
    source: &CubeTensor,
    kernel: &CubeTensor,
    shape: [usize; 4],
    window: Window,
    is_transposed: bool,
) -> CubeTensor {
    let config = ConvolutionConfig::new(source, shape, window, is_transposed);
    let dtype = dtype_to_storage_type(source.dtype);
    let tiling = config.tiling;
    let pixel_count = shape[0] * shape[1] * shape[2];
    let kernel_len = kernel.meta.shape().num_elements();
    let create_sizes = || SizesLaunch::new(pixel_count, source.meta.shape()[3], shape[3]);
    let packed = allocate_tensor(source, [kernel_len], source.dtype);
    let output = allocate_tensor(source, shape, source.dtype);
    pack_kernel::launch(
        &source.client,
        create_grid(kernel_len.div_ceil(256)),
        CubeDim::new_1d(256),
        as_buffer_arg(kernel),
        as_buffer_arg(&packed),
        get_strides(kernel),
        create_sizes(),
        kernel_len,
        tiling.warp_tile[1],
        is_transposed,
        dtype,
    );
    convolve_tiles::launch(
        &source.client,
        create_grid(pixel_count.div_ceil(tiling.tile_m()) * (shape[3] / tiling.tile_n())),
        tiling.cube_dim(),
        tiling.words_per_vector(),
        tiling.vector_size(),
        as_buffer_arg(source),
        as_buffer_arg(&packed),
        as_buffer_arg(&output),
        create_sizes(),
        config,
        dtype,
    );
    output
}

#[derive(CubeType, CubeLaunch)]
struct Sizes {
    /// The number of output pixels in the whole batch.
    pixel_count: usize,
    /// The channel count of the maps that the lhs is gathered from.
    channels: usize,
    /// The column count of the matmul.
    n: usize,
}

/// Writes `[tap][channel][column]` in the operand dtype, permuted by [`interleave_column`].
#[cube(launch)]
fn pack_kernel<E: Numeric>(
    kernel: &[f32],
    packed: &mut [E],
    strides: Strides,
    sizes: Sizes,
    len: usize,
    #[comptime] warp_n: usize,
    #[comptime] is_transposed: bool,
    #[define(E)] _dtype: ElemType,
) {
    let index = CUBE_POS * 256 + UNIT_POS as usize;
    if index < len {
        let row = index / sizes.n;
        let column = interleave_column(index % sizes.n, warp_n);
        let transposed_index =
            strides.index_of(row / sizes.channels * sizes.n + column, row % sizes.channels, 0);
        packed[index] = E::cast_from(
            kernel[select(is_transposed, transposed_index, strides.index_of(row, column, 0))],
        );
    }
}

/// Returns whether `tap` of output `pixel` lies inside the source, and its source pixel index.
#[cube]
fn find_source_pixel(
    pixel: usize,
    tap: usize,
    #[comptime] config: ConvolutionConfig,
) -> (bool, usize) {
    let height = comptime!(config.output_size[0]);
    let width = comptime!(config.output_size[1]);
    let window_size = comptime!(config.window.size);
    let (has_row, y) = find_source_coordinate(
        pixel / width % height,
        tap / window_size,
        comptime!(config.source_size[0]),
        config,
    );
    let (has_column, x) = find_source_coordinate(
        pixel % width,
        tap % window_size,
        comptime!(config.source_size[1]),
        config,
    );
    (
        has_row && has_column,
        (pixel / comptime!(height * width) * comptime!(config.source_size[0]) + y)
            * comptime!(config.source_size[1])
            + x,
    )
}

/// [`find_source_pixel`] along one axis.
#[cube]
fn find_source_coordinate(
    coordinate: usize,
    tap: usize,
    #[comptime] source_len: usize,
    #[comptime] config: ConvolutionConfig,
) -> (bool, usize) {
    let stride = comptime!(config.window.stride);
    let padding = comptime!(config.window.size / 2);
    // A negative coordinate wraps around, and so fails the upper bound check.
    let scaled = select(
        config.is_transposed,
        coordinate + padding - tap,
        coordinate * stride + tap - padding,
    );
    let divisor = comptime!(if config.is_transposed { config.window.stride } else { 1 });
    (scaled / divisor < source_len && scaled % divisor == 0, scaled / divisor)
}

#[cube(launch)]
fn convolve_tiles<E: Numeric, W: Size, N: Size>(
    source: &[Vector<u32, W>],
    kernel: &[Vector<u32, W>],
    output: &mut [Vector<E, N>],
    sizes: Sizes,
    #[comptime] config: ConvolutionConfig,
    #[define(E)] _dtype: ElemType,
) {
    let tiling = comptime!(config.tiling);
    let tap_count = comptime!(config.window.size.pow(2));
    let column_tiles = sizes.n / comptime!(tiling.tile_n());
    let vector_size = comptime!(tiling.vector_size());
    let first_pixel = CUBE_POS / column_tiles * comptime!(tiling.tile_m());
    let first_column = CUBE_POS % column_tiles * comptime!(tiling.tile_n());
    if first_pixel >= sizes.pixel_count {
        terminate!();
    }
    let mut tile = Tile::new(tiling);
    let mut lhs = Stage::<W>::for_lhs(tiling, OperandLayout::KInner, false);
    let mut rhs = Stage::<W>::for_rhs(tiling, OperandLayout::KOuter);
    let loads_per_thread = comptime!(lhs.layout.loads_per_thread());
    let mut load_offsets = Array::<usize>::new(loads_per_thread);
    let mut load_masks = Array::<bool>::new(loads_per_thread);
    // Each step multiplies the tiles that the previous step loaded.
    for tap in 0..tap_count {
        #[unroll]
        for load in 0..loads_per_thread {
            let (row, column) = lhs.locate_load(load);
            let (is_inside, pixel) = find_source_pixel(first_pixel + row, tap, config);
            load_masks[load] = is_inside && first_pixel + row < sizes.pixel_count;
            load_offsets[load] = pixel * (sizes.channels / vector_size) + column / vector_size;
        }
        for channel in range_stepped(0, sizes.channels, tiling.tile_k) {
            let has_loaded = tap + channel > 0;
            if has_loaded {
                tile.swap_buffers(&mut lhs, &mut rhs);
            }
            #[unroll]
            for load in 0..loads_per_thread {
                lhs.gather_vector(
                    source,
                    load,
                    load_masks[load],
                    load_offsets[load] + channel / vector_size,
                );
            }
            rhs.load_tile(kernel, sizes.n, tap * sizes.channels + channel, first_column);
            if has_loaded {
                tile.matmul::<E, W>(&lhs, &rhs);
            }
        }
    }
    tile.swap_buffers(&mut lhs, &mut rhs);
    tile.matmul::<E, W>(&lhs, &rhs);

    #[unroll]
    for row in 0..comptime!(tiling.thread_m()) {
        let pixel = first_pixel + tile.row_index(row);
        if pixel < sizes.pixel_count {
            #[unroll]
            for vector in 0..comptime!(tiling.thread_n() / vector_size) {
                let index = (pixel * sizes.n + first_column + tile.first_interleaved_column())
                    / vector_size
                    + vector;
                output[index] = Vector::cast_from(tile.get_vector::<N>(row, vector));
            }
        }
    }
}

/// Split-k matmul for the gradient `[tap · channel, column]`, with `pixels_per_part` along k.
#[cube(launch)]
fn compute_grad_kernel<E: Numeric, W: Size>(
    maps: &[Vector<u32, W>],
    grad_output: &[Vector<u32, W>],
    grad_kernel: &mut [f32],
    sizes: Sizes,
    pixels_per_part: usize,
    #[comptime] config: ConvolutionConfig,
    #[define(E)] _dtype: ElemType,
) {
    let tiling = comptime!(config.tiling);
    let vector_size = comptime!(config.tiling.vector_size());
    let m = comptime!(config.window.size.pow(2)) * sizes.channels;
    let row_tiles = m.div_ceil(comptime!(tiling.tile_m()));
    let column_tiles = sizes.n / comptime!(tiling.tile_n());
    let first_row = CUBE_POS % row_tiles * comptime!(tiling.tile_m());
    let first_column = CUBE_POS / row_tiles % column_tiles * comptime!(tiling.tile_n());
    let part = CUBE_POS / (row_tiles * column_tiles);
    let start = part * pixels_per_part;
    let end = min((part + 1) * pixels_per_part, sizes.pixel_count);
    if start >= end {
        terminate!();
    }
    let mut tile = Tile::new(tiling);
    let mut lhs = Stage::<W>::for_lhs(tiling, OperandLayout::KOuter, false);
    let mut rhs = Stage::<W>::for_rhs(tiling, OperandLayout::KOuter);
    let (_, thread_row) = lhs.locate_load(0usize);
    let tap = (first_row + thread_row) / sizes.channels;
    let channel = (first_row + thread_row) % sizes.channels;
    for first_pixel in range_stepped(start, end + tiling.tile_k, tiling.tile_k) {
        if first_pixel > start {
            tile.swap_buffers(&mut lhs, &mut rhs);
        }
        #[unroll]
        for load in 0..comptime!(lhs.layout.loads_per_thread()) {
            let (offset, _) = lhs.locate_load(load);
            let (is_inside, pixel) = find_source_pixel(first_pixel + offset, tap, config);
            lhs.gather_vector(
                maps,
                load,
                is_inside && first_pixel + offset < end && first_row + thread_row < m,
                pixel * (sizes.channels / vector_size) + channel / vector_size,
            );
        }
        #[unroll]
        for load in 0..comptime!(rhs.layout.loads_per_thread()) {
            let (offset, column) = rhs.locate_load(load);
            rhs.gather_vector(
                grad_output,
                load,
                first_pixel + offset < end,
                (first_pixel + offset) * (sizes.n / vector_size)
                    + (first_column + column) / vector_size,
            );
        }
        if first_pixel > start {
            tile.matmul::<E, W>(&lhs, &rhs);
        }
    }

    #[unroll]
    for row in 0..comptime!(tiling.thread_m()) {
        if first_row + tile.row_index(row) < m {
            #[unroll]
            for column in 0..comptime!(tiling.thread_n()) {
                grad_kernel[(part * m + first_row + tile.row_index(row)) * sizes.n
                    + first_column
                    + tile.column_index(column)] = tile.get(row, column);
            }
        }
    }
}
