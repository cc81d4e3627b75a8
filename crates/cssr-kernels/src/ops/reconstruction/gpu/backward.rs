//! The backward pass. With H the latent values, S the residuals' signs and g = `grad_errors`:
//!
//! ```text
//! grad_hidden   = g · (S · decoderᵀ) ⊙ (1 − H²)
//! grad_features = grad_hidden · encoderᵀ − Σ g · S
//! grad_encoder  = featuresᵀ · grad_hidden
//! grad_decoder  = Sᵀ · (g · H)
//! ```

use burn::backend::cubecl::dtype_to_storage_type;
use burn::tensor::DType;
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use super::forward::get_latent_scale;
use super::pack::{Inputs, PackedInputs, pack_inputs};
use super::plan::{Plan, Sizes};
use crate::gpu::{
    OperandLayout, PartialSums, Stage, Strides, Tile, Tiling, allocate_scratch, allocate_tensors,
    as_buffer_arg, create_grid, get_strides, split_loop, unpack_sign,
};

/// The cubes of a matmul whose k loop is split into parts.
#[derive(Clone, Copy)]
struct LoopSplit {
    tiling: Tiling,
    tile_count: usize,
    part_count: usize,
    part_len: usize,
}

impl LoopSplit {
    fn new(
        like: &CubeTensor,
        tiling: Tiling,
        tile_count: usize,
        len: usize,
        resident_cubes: usize,
        min_part_len: usize,
    ) -> Self {
        let (part_count, part_len) =
            split_loop(like, len, tile_count, resident_cubes, min_part_len);
        Self { tiling, tile_count, part_count, part_len }
    }
}

/// Returns the gradients of the features, the encoder and the decoder.
pub fn launch_backward(
    plan: &Plan,
    inputs: &Inputs,
    latent: &CubeTensor,
    signs: &CubeTensor,
    grad_errors: &CubeTensor,
) -> (CubeTensor, CubeTensor, CubeTensor) {
    let client = &latent.client;
    let [encoder_split, decoder_split] = [plan.all_units_tiling, plan.class_tiling].map(|tiling| {
        let tile_count = plan.padded_channels / tiling.tile_m()
            * (plan.class_count * plan.units_per_class).div_ceil(tiling.tile_n());
        LoopSplit::new(
            latent,
            tiling,
            tile_count,
            plan.padded_rows / tiling.tile_k,
            tiling.resident_cubes(),
            4,
        )
    });
    let tiling = plan.channel_tiling;
    let tile_count = plan.padded_rows / tiling.tile_m() * (plan.padded_channels / tiling.tile_n());
    let features_split = LoopSplit::new(latent, tiling, tile_count, plan.class_count, 3, 2);

    let [encoder_shape, decoder_shape, features_shape] =
        [&inputs.encoder, &inputs.decoder, &inputs.features]
            .map(|input| input.meta.shape().clone());
    let features_shape = if plan.options.needs_grad_features { features_shape } else { [1].into() };
    let [grad_encoder, grad_decoder, grad_features] = allocate_tensors(
        latent,
        [encoder_shape, decoder_shape, features_shape].map(|shape| (shape, DType::F32)),
    );
    let describe_parts = |split: &LoopSplit, total: &CubeTensor| {
        PartialSums::describe_scratch(split.part_count, total.meta.num_elements())
    };
    let [features, scales, encoder, decoder] = PackedInputs::describe_buffers(plan, false);
    let (_, dtype) = features;
    let [
        packed @ ..,
        grad_hidden,
        weighted_latent,
        half_grads,
        encoder_parts,
        decoder_parts,
        features_parts,
    ] = allocate_scratch(
        latent,
        [
            features,
            scales,
            encoder,
            decoder,
            (plan.latent_len(), dtype),
            (plan.latent_len(), dtype),
            (plan.class_count * plan.padded_rows, DType::F32),
            describe_parts(&encoder_split, &grad_encoder),
            describe_parts(&decoder_split, &grad_decoder),
            describe_parts(&features_split, &grad_features),
        ],
    );
    let packed = pack_inputs(plan, inputs, packed, false);
    let tiling = plan.class_tiling;
    let unit_tiles = plan.class_count * plan.units_per_class / tiling.tile_n();
    compute_grad_hidden::launch(
        client,
        create_grid(plan.padded_rows / tiling.tile_m() * unit_tiles),
        tiling.cube_dim(),
        tiling.words_per_vector(),
        tiling.vector_size(),
        as_buffer_arg(signs),
        as_buffer_arg(&packed.decoder),
        as_buffer_arg(latent),
        as_buffer_arg(&packed.scales),
        as_buffer_arg(grad_errors),
        as_buffer_arg(&grad_hidden),
        as_buffer_arg(&weighted_latent),
        as_buffer_arg(&half_grads),
        get_strides(grad_errors),
        plan.sizes(),
        tiling,
        plan.units_per_class,
        dtype_to_storage_type(dtype),
        dtype_to_storage_type(latent.dtype),
    );

    let launch_grad_weight = |is_decoder: bool, rhs: &CubeTensor, parts, total| {
        let LoopSplit { tiling, tile_count, part_count, part_len } =
            if is_decoder { decoder_split } else { encoder_split };
        let grad_weight = PartialSums::from_buffers(parts, total, part_count);
        compute_grad_weight::launch(
            client,
            create_grid(tile_count * part_count),
            tiling.cube_dim(),
            tiling.words_per_vector(),
            as_buffer_arg(&packed.features),
            as_buffer_arg(signs),
            as_buffer_arg(rhs),
            grad_weight.as_buffer_arg(),
            plan.sizes(),
            tile_count,
            part_len * tiling.tile_k,
            tiling,
            plan.units_per_class,
            is_decoder,
            dtype_to_storage_type(dtype),
        );
        grad_weight.sum()
    };
    let grad_encoder = launch_grad_weight(false, &grad_hidden, encoder_parts, grad_encoder);
    let grad_decoder = launch_grad_weight(true, &weighted_latent, decoder_parts, grad_decoder);
    if !plan.options.needs_grad_features {
        return (inputs.features.clone(), grad_encoder, grad_decoder);
    }

    let LoopSplit { tiling, tile_count, part_count: group_count, part_len: classes_per_group } =
        features_split;
    let grad_features = PartialSums::from_buffers(features_parts, grad_features, group_count);
    compute_grad_features::launch(
        client,
        create_grid(tile_count * group_count),
        tiling.cube_dim(),
        tiling.words_per_vector(),
        as_buffer_arg(&grad_hidden),
        as_buffer_arg(&packed.encoder),
        as_buffer_arg(signs),
        as_buffer_arg(&half_grads),
        grad_features.as_buffer_arg(),
        plan.sizes(),
        classes_per_group,
        tiling,
        plan.units_per_class,
        dtype_to_storage_type(dtype),
    );
    (grad_features.sum(), grad_encoder, grad_decoder)
}

/// Also writes `g/2 · H` to `weighted_latent` and `g/2` to `half_grads`: halved, because the signs
/// unpack to ±2.
#[cube(launch)]
fn compute_grad_hidden<E: Numeric, L: Numeric, W: Size, N: Size>(
    signs: &[u32],
    decoder: &[Vector<u32, W>],
    latent: &[Vector<L, N>],
    scales: &[f32],
    grad_errors: &[f32],
    grad_hidden: &mut [Vector<E, N>],
    weighted_latent: &mut [Vector<E, N>],
    half_grads: &mut [f32],
    grad_strides: Strides,
    sizes: Sizes,
    #[comptime] tiling: Tiling,
    #[comptime] units_per_class: usize,
    #[define(E)] _dtype: ElemType,
    #[define(L)] _latent_dtype: ElemType,
) {
    let row_tiles = sizes.padded_rows / comptime!(tiling.tile_m());
    let first_row = CUBE_POS % row_tiles * comptime!(tiling.tile_m());
    let first_unit = CUBE_POS / row_tiles * comptime!(tiling.tile_n());
    let class = first_unit / units_per_class;
    if class >= sizes.class_count {
        terminate!();
    }
    let mut tile = Tile::new(tiling);
    let mut lhs = Stage::<W>::for_lhs(tiling, OperandLayout::KInner, true);
    let mut rhs = Stage::<W>::for_rhs(tiling, OperandLayout::KInner);
    lhs.load_sign_tile(signs, sizes.padded_rows, first_row, sizes.sign_index(class, 0));
    rhs.load_tile(decoder, sizes.padded_channels, first_unit, 0);
    for channel in range_stepped(0, sizes.padded_channels, tiling.tile_k) {
        tile.swap_buffers(&mut lhs, &mut rhs);
        if channel + tiling.tile_k < sizes.padded_channels {
            lhs.load_sign_tile(
                signs,
                sizes.padded_rows,
                first_row,
                sizes.sign_index(class, channel + tiling.tile_k),
            );
            rhs.load_tile(decoder, sizes.padded_channels, first_unit, channel + tiling.tile_k);
        }
        tile.matmul::<E, W>(&lhs, &rhs);
    }

    let vector_size = comptime!(tiling.vector_size());
    #[unroll]
    for row in 0..comptime!(tiling.thread_m()) {
        let global_row = first_row + tile.row_index(row);
        let (sample, pixel) = sizes.unravel_row(global_row);
        let half_grad = select(
            global_row < sizes.row_count,
            0.5 * grad_errors[grad_strides.index_of(sample, class, pixel)],
            0.0,
        );
        let thread_unit = first_unit + tile.first_interleaved_column();
        if thread_unit == class * units_per_class {
            half_grads[class * sizes.padded_rows + global_row] = half_grad;
        }
        #[unroll]
        for vector in 0..comptime!(tiling.thread_n() / vector_size) {
            let index = (global_row * sizes.padded_units + thread_unit) / vector_size + vector;
            let hidden = Vector::<f32, N>::cast_from(latent[index])
                * Vector::new(get_latent_scale(scales[global_row]));
            let grad_latent = tile.get_vector::<N>(row, vector) * Vector::new(half_grad);
            grad_hidden[index] = Vector::cast_from(grad_latent - grad_latent * hidden * hidden);
            weighted_latent[index] = Vector::cast_from(hidden * Vector::new(half_grad));
        }
    }
}

/// Split-k matmul for the gradient of one weight: each part sums `rows_per_part` rows. `rhs_matrix`
/// is `weighted_latent` for the decoder, and `grad_hidden` for the encoder.
#[cube(launch)]
fn compute_grad_weight<E: Numeric, W: Size>(
    features: &[Vector<u32, W>],
    signs: &[u32],
    rhs_matrix: &[Vector<u32, W>],
    grad_weight: &mut [f32],
    sizes: Sizes,
    tile_count: usize,
    rows_per_part: usize,
    #[comptime] tiling: Tiling,
    #[comptime] units_per_class: usize,
    #[comptime] is_decoder: bool,
    #[define(E)] _dtype: ElemType,
) {
    let channel_tiles = sizes.padded_channels / comptime!(tiling.tile_m());
    let first_channel = CUBE_POS % channel_tiles * comptime!(tiling.tile_m());
    let first_unit = CUBE_POS % tile_count / channel_tiles * comptime!(tiling.tile_n());
    let part = CUBE_POS / tile_count;
    if part * rows_per_part >= sizes.padded_rows {
        terminate!();
    }
    let end_row = min((part + 1) * rows_per_part, sizes.padded_rows);
    let sign_index = sizes.sign_index(first_unit / units_per_class, first_channel);
    let mut tile = Tile::new(tiling);
    let lhs_layout =
        comptime!(if is_decoder { OperandLayout::KOuter } else { OperandLayout::KInner });
    let mut lhs = Stage::<W>::for_lhs(tiling, lhs_layout, is_decoder);
    let mut rhs = Stage::<W>::for_rhs(tiling, OperandLayout::KOuter);
    // The first iteration only loads.
    for row in range_stepped(part * rows_per_part, end_row + tiling.tile_k, tiling.tile_k) {
        let has_loaded = row > part * rows_per_part;
        if has_loaded {
            tile.swap_buffers(&mut lhs, &mut rhs);
        }
        if row < end_row {
            if comptime!(is_decoder) {
                lhs.load_sign_tile(signs, sizes.padded_rows, row, sign_index);
            } else {
                lhs.load_tile(features, sizes.padded_rows, first_channel, row);
            }
            rhs.load_tile(rhs_matrix, sizes.padded_units, row, first_unit);
        }
        if has_loaded {
            tile.matmul::<E, W>(&lhs, &rhs);
        }
    }

    #[unroll]
    for column in 0..comptime!(tiling.thread_n()) {
        let class = (first_unit + tile.column_index(column)) / units_per_class;
        let unit = (first_unit + tile.column_index(column)) % units_per_class;
        let first_index = (part * sizes.class_count + class) * sizes.channels * sizes.latent_size;
        #[unroll]
        for row in 0..comptime!(tiling.thread_m()) {
            let channel = first_channel + tile.row_index(row);
            if class < sizes.class_count && unit < sizes.latent_size && channel < sizes.channels {
                let offset = select(
                    is_decoder,
                    unit * sizes.channels + channel,
                    channel * sizes.latent_size + unit,
                );
                grad_weight[first_index + offset] = tile.get(row, column);
            }
        }
    }
}

/// Split-k matmul for the gradient of the features: each part sums one group of classes.
#[cube(launch)]
fn compute_grad_features<E: Numeric, W: Size>(
    grad_hidden: &[Vector<u32, W>],
    encoder: &[Vector<u32, W>],
    signs: &[u32],
    half_grads: &[f32],
    grad_features: &mut [f32],
    sizes: Sizes,
    classes_per_group: usize,
    #[comptime] tiling: Tiling,
    #[comptime] units_per_class: usize,
    #[define(E)] _dtype: ElemType,
) {
    let (first_row, first_channel, first_class) = sizes.locate_cube(classes_per_group, tiling);
    if first_class >= sizes.class_count {
        terminate!();
    }
    let end_class = min(first_class + classes_per_group, sizes.class_count);
    let thread_m = comptime!(tiling.thread_m());
    let thread_n = comptime!(tiling.thread_n());
    let mut tile = Tile::new(tiling);
    let thread_channel = first_channel + tile.first_interleaved_column();
    let mut lhs = Stage::<W>::for_lhs(tiling, OperandLayout::KInner, false);
    let mut rhs = Stage::<W>::for_rhs(tiling, OperandLayout::KInner);
    lhs.load_tile(grad_hidden, sizes.padded_units, first_row, first_class * units_per_class);
    rhs.load_tile(encoder, sizes.padded_units, first_channel, first_class * units_per_class);
    let mut sign_words = Array::<u32>::new(thread_m);
    let mut row_grads = Array::<f32>::new(thread_m);
    for class in first_class..end_class {
        #[unroll]
        for row in 0..thread_m {
            sign_words[row] = signs[sizes.sign_index(class, thread_channel) * sizes.padded_rows
                + first_row
                + tile.row_index(row)];
            row_grads[row] =
                half_grads[class * sizes.padded_rows + first_row + tile.row_index(row)];
        }
        for unit in
            range_stepped(class * units_per_class, (class + 1) * units_per_class, tiling.tile_k)
        {
            tile.swap_buffers(&mut lhs, &mut rhs);
            if unit + tiling.tile_k < end_class * units_per_class {
                lhs.load_tile(grad_hidden, sizes.padded_units, first_row, unit + tiling.tile_k);
                rhs.load_tile(encoder, sizes.padded_units, first_channel, unit + tiling.tile_k);
            }
            tile.matmul::<E, W>(&lhs, &rhs);
        }
        #[unroll]
        for row in 0..thread_m {
            #[unroll]
            for column in 0..thread_n {
                tile.set(
                    row,
                    column,
                    fma(
                        -row_grads[row],
                        unpack_sign(sign_words[row], column),
                        tile.get(row, column),
                    ),
                );
            }
        }
    }

    #[unroll]
    for row in 0..thread_m {
        let (sample, pixel) = sizes.unravel_row(first_row + tile.row_index(row));
        let offset = sample * sizes.pixel_count * sizes.channels + pixel;
        let first_index =
            first_class / classes_per_group * sizes.row_count * sizes.channels + offset;
        #[unroll]
        for column in 0..thread_n {
            if first_row + tile.row_index(row) < sizes.row_count
                && thread_channel + column < sizes.channels
            {
                grad_features[first_index + (thread_channel + column) * sizes.pixel_count] =
                    tile.get(row, column);
            }
        }
    }
}
