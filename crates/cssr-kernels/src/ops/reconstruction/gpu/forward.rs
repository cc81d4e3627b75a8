//! The forward pass: one matmul encodes, and a second decodes and reduces the residuals.

use burn::backend::cubecl::dtype_to_storage_type;
use burn::tensor::DType;
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use super::pack::{Inputs, PackedInputs, pack_inputs};
use super::plan::{Plan, Sizes, WARP_N};
use crate::Distance;
use crate::gpu::{
    OperandLayout, PartialSums, Reducer, Stage, Strides, Tile, Tiling, allocate_scratch,
    allocate_tensor, as_buffer_arg, create_grid, get_strides, pack_signs, split_loop,
};

/// Returns the errors, the latent values and the packed signs of the residuals.
pub fn launch_forward(plan: &Plan, inputs: &Inputs) -> (CubeTensor, CubeTensor, CubeTensor) {
    let features = &inputs.features;
    let [features_buffer, scales, encoder, decoder] = PackedInputs::describe_buffers(plan, true);
    let (_, dtype) = features_buffer;
    let part_count = plan.padded_channels / WARP_N;
    let errors = allocate_tensor(
        features,
        [plan.batch_size, plan.class_count, plan.pixel_count],
        DType::F32,
    );
    let [packed @ .., latent, signs, partial_errors] = allocate_scratch(
        features,
        [
            features_buffer,
            scales,
            encoder,
            decoder,
            (plan.latent_len(), dtype),
            (plan.sign_word_count(), DType::I32),
            PartialSums::describe_scratch(part_count, errors.meta.num_elements()),
        ],
    );
    let errors = PartialSums::from_buffers(partial_errors, errors, part_count);
    let packed = pack_inputs(plan, inputs, packed, true);
    let tiling = plan.all_units_tiling;
    encode_features::launch(
        &features.client,
        create_grid(plan.padded_rows / tiling.tile_m() * (plan.padded_units / tiling.tile_n())),
        tiling.cube_dim(),
        tiling.words_per_vector(),
        tiling.vector_size(),
        as_buffer_arg(&packed.features),
        as_buffer_arg(&packed.scales),
        as_buffer_arg(&packed.encoder),
        as_buffer_arg(&latent),
        plan.sizes(),
        tiling,
        dtype_to_storage_type(dtype),
    );

    let tiling = plan.channel_tiling;
    let tile_count = plan.padded_rows / tiling.tile_m() * (plan.padded_channels / tiling.tile_n());
    // Class groups need no reduction, so large ones are split further to balance the load.
    let classes_per_group = split_loop(features, plan.class_count, tile_count, 3, 1).1.min(48);
    let group_count = plan.class_count.div_ceil(classes_per_group);
    decode_latent::launch(
        &features.client,
        create_grid(tile_count * group_count),
        tiling.cube_dim(),
        tiling.words_per_vector(),
        as_buffer_arg(features),
        as_buffer_arg(&packed.scales),
        as_buffer_arg(&latent),
        as_buffer_arg(&packed.decoder),
        errors.as_buffer_arg(),
        as_buffer_arg(&signs),
        get_strides(features),
        plan.sizes(),
        classes_per_group,
        tiling,
        plan.units_per_class,
        plan.options.distance == Distance::SquaredL2,
        plan.options.save_for_backward,
        dtype_to_storage_type(dtype),
    );
    (errors.sum(), latent, signs)
}

/// The divisor of a row's stored latent values, which keeps those of small features in `f16` range.
#[cube]
pub fn get_latent_scale(feature_scale: f32) -> f32 {
    min(feature_scale, 1.0)
}

/// `latent = tanh(features · encoder)`.
#[cube(launch)]
fn encode_features<E: Numeric, W: Size, N: Size>(
    features: &[Vector<u32, W>],
    scales: &[f32],
    encoder: &[Vector<u32, W>],
    latent: &mut [Vector<E, N>],
    sizes: Sizes,
    #[comptime] tiling: Tiling,
    #[define(E)] _dtype: ElemType,
) {
    let row_tiles = sizes.padded_rows / comptime!(tiling.tile_m());
    let first_row = CUBE_POS % row_tiles * comptime!(tiling.tile_m());
    let first_unit = CUBE_POS / row_tiles * comptime!(tiling.tile_n());
    if first_unit >= sizes.padded_units {
        terminate!();
    }
    let mut tile = Tile::new(tiling);
    let mut lhs = Stage::<W>::for_lhs(tiling, OperandLayout::KOuter, false);
    let mut rhs = Stage::<W>::for_rhs(tiling, OperandLayout::KOuter);
    lhs.load_tile(features, sizes.padded_rows, 0, first_row);
    rhs.load_tile(encoder, sizes.padded_units, 0, first_unit);
    for channel in range_stepped(0, sizes.padded_channels, tiling.tile_k) {
        tile.swap_buffers(&mut lhs, &mut rhs);
        if channel + tiling.tile_k < sizes.padded_channels {
            lhs.load_tile(features, sizes.padded_rows, channel + tiling.tile_k, first_row);
            rhs.load_tile(encoder, sizes.padded_units, channel + tiling.tile_k, first_unit);
        }
        tile.matmul::<E, W>(&lhs, &rhs);
    }

    let vector_size = comptime!(tiling.vector_size());
    #[unroll]
    for row in 0..comptime!(tiling.thread_m()) {
        let scale = scales[first_row + tile.row_index(row)];
        let factor = 1.0 / get_latent_scale(scale);
        let first_index = (first_row + tile.row_index(row)) * sizes.padded_units
            + first_unit
            + tile.first_interleaved_column();
        #[unroll]
        for vector in 0..comptime!(tiling.thread_n() / vector_size) {
            let mut values = Vector::<f32, N>::empty();
            #[unroll]
            for lane in 0..vector_size {
                values.insert(
                    lane,
                    tanh(scale * tile.get(row, comptime!(vector * vector_size + lane))) * factor,
                );
            }
            latent[first_index / vector_size + vector] = Vector::cast_from(values);
        }
    }
}

/// Branchless, and with full relative precision near zero, which some drivers' `tanh` lacks.
#[cube]
fn tanh(x: f32) -> f32 {
    let square = x * x;
    let series = fma(
        x * square,
        fma(square, fma(square, -17.0f32 / 315.0f32, 2.0f32 / 15.0f32), -1.0f32 / 3.0f32),
        x,
    );
    // Its square is 1 / (e^2x + 1): an inverse square root is one fast instruction.
    let inverse_root = f32::inverse_sqrt(f32::exp(2.0 * select(x > 15.0, 15.0f32, x)) + 1.0);
    select(square < 0.04, series, 1.0 - 2.0 * inverse_root * inverse_root)
}

/// Keeps a tile of the features in registers while it iterates over a group of classes. Each warp
/// writes the partial error of its channels.
#[cube(launch)]
fn decode_latent<E: Numeric, W: Size>(
    features: &[f32],
    scales: &[f32],
    latent: &[Vector<u32, W>],
    decoder: &[Vector<u32, W>],
    errors: &mut [f32],
    signs: &mut [u32],
    feature_strides: Strides,
    sizes: Sizes,
    classes_per_group: usize,
    #[comptime] tiling: Tiling,
    #[comptime] units_per_class: usize,
    #[comptime] is_squared: bool,
    #[comptime] save_signs: bool,
    #[define(E)] _dtype: ElemType,
) {
    let (first_row, first_channel, first_class) = sizes.locate_cube(classes_per_group, tiling);
    if first_class >= sizes.class_count {
        terminate!();
    }
    let end_class = min(first_class + classes_per_group, sizes.class_count);
    let mut lhs = Stage::<W>::for_lhs(tiling, OperandLayout::KInner, false);
    let mut rhs = Stage::<W>::for_rhs(tiling, OperandLayout::KOuter);
    lhs.load_tile(latent, sizes.padded_units, first_row, first_class * units_per_class);
    rhs.load_tile(decoder, sizes.padded_channels, first_class * units_per_class, first_channel);

    let thread_m = comptime!(tiling.thread_m());
    let thread_n = comptime!(tiling.thread_n());
    let mut negated_features = Tile::new(tiling);
    let thread_channel = first_channel + negated_features.first_interleaved_column();
    // Four threads hold the same rows, and each writes the errors of one row.
    let mut output_row = sizes.padded_rows;
    let mut error_scale = 0.0f32;
    #[unroll]
    for row in 0..thread_m {
        let global_row = first_row + negated_features.row_index(row);
        let (sample, pixel) = sizes.unravel_row(global_row);
        let scale = get_latent_scale(scales[global_row]);
        let factor = 1.0 / -scale;
        #[unroll]
        for column in 0..thread_n {
            let channel = min(thread_channel + column, sizes.channels - 1);
            let value = features[feature_strides.index_of(sample, channel, pixel)];
            negated_features.set(
                row,
                column,
                select(thread_channel + column < sizes.channels, value * factor, 0.0),
            );
        }
        if UNIT_POS as usize % 4 == row {
            output_row = global_row;
            error_scale = select(is_squared, scale * scale, scale);
        }
    }
    let (sample, pixel) = sizes.unravel_row(output_row);
    let first_error_index = (thread_channel / WARP_N * sizes.row_count
        + sample * sizes.pixel_count)
        * sizes.class_count
        + pixel;

    let mut tile = Tile::new(tiling);
    let mut reducer = Reducer::new(comptime!(tiling.thread_count()), tiling.use_tensor_cores);
    for class in first_class..end_class {
        tile.copy_from(&negated_features);
        #[unroll(units_per_class <= 4 * tiling.tile_k)]
        for step in 0..comptime!(units_per_class / tiling.tile_k) {
            tile.swap_buffers(&mut lhs, &mut rhs);
            let next_unit = class * units_per_class + (step + 1) * tiling.tile_k;
            if next_unit < end_class * units_per_class {
                lhs.load_tile(latent, sizes.padded_units, first_row, next_unit);
                rhs.load_tile(decoder, sizes.padded_channels, next_unit, first_channel);
            }
            tile.matmul::<E, W>(&lhs, &rhs);
        }
        let mut output_error = 0.0f32;
        #[unroll]
        for row in 0..thread_m {
            let mut error = 0.0f32;
            let mut sign_word = 0u32;
            #[unroll]
            for column in 0..thread_n {
                let residual = tile.get(row, column);
                error += select(is_squared, residual * residual, residual.abs());
                if comptime!(save_signs && column % 2 == 1) {
                    sign_word |= pack_signs(
                        tile.get(row, comptime!(column - 1)),
                        residual,
                        comptime!(column / 2),
                    );
                }
            }
            if comptime!(save_signs) {
                signs[sizes.sign_index(class, thread_channel) * sizes.padded_rows
                    + first_row
                    + tile.row_index(row)] = sign_word;
            }
            output_error = select(
                UNIT_POS as usize % 4 == row,
                reducer.sum(error, 1usize, 4usize),
                output_error,
            );
        }
        if output_row < sizes.row_count {
            errors[first_error_index + class * sizes.pixel_count] = output_error * error_scale;
        }
    }
}
