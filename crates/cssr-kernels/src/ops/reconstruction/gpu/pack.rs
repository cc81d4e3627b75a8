//! Pads the features and both weights and casts them to the operand dtype, in one launch.

use burn::backend::cubecl::dtype_to_storage_type;
use burn::tensor::DType;
use burn_cubecl::tensor::CubeTensor;
use cubecl::prelude::*;

use super::plan::{Plan, Sizes, WARP_N};
use crate::gpu::{Reducer, Strides, as_buffer_arg, create_grid, get_strides, interleave_column};

const THREAD_COUNT: usize = 256;
/// The number of feature rows that one cube packs.
const ROWS_PER_CUBE: usize = 16;

/// The `f32` inputs of the operation, with any strides.
pub struct Inputs {
    pub features: CubeTensor,
    pub encoder: CubeTensor,
    pub decoder: CubeTensor,
}

pub struct PackedInputs {
    /// `[channel][row]`; divided by `scales` in the forward pass.
    pub features: CubeTensor,
    /// The maximum magnitude of each row.
    pub scales: CubeTensor,
    /// `[channel][unit]`.
    pub encoder: CubeTensor,
    /// `[unit][channel]`.
    pub decoder: CubeTensor,
}

/// Each weight is an rhs whose n axis is permuted by [`interleave_column`]. That is the inner axis
/// in the forward pass, and the outer axis in the backward pass.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct PackConfig {
    is_forward: bool,
    units_per_class: usize,
    /// The n of one warp in the matmul whose n runs over units.
    unit_warp_n: usize,
    vector_size: usize,
}

impl PackedInputs {
    /// The length and dtype of each field.
    pub fn describe_buffers(plan: &Plan, is_forward: bool) -> [(usize, DType); 4] {
        let dtype =
            plan.all_units_tiling.operand_dtype(if is_forward { DType::F16 } else { DType::BF16 });
        let weight = (plan.padded_channels * plan.padded_units, dtype);
        [
            (plan.padded_channels * plan.padded_rows, dtype),
            (plan.padded_rows, DType::F32),
            weight,
            weight,
        ]
    }
}

/// `buffers` are as [`PackedInputs::describe_buffers`] gives them.
pub fn pack_inputs(
    plan: &Plan,
    inputs: &Inputs,
    buffers: [CubeTensor; 4],
    is_forward: bool,
) -> PackedInputs {
    let [features, scales, encoder, decoder] = buffers;
    let packed = PackedInputs { features, scales, encoder, decoder };
    let Inputs { features, encoder, decoder } = inputs;
    let dtype = packed.features.dtype;
    let weight_len = plan.padded_channels * plan.padded_units;
    let unit_warp_n = if is_forward { WARP_N } else { plan.class_tiling.tile_n() };
    let config = PackConfig {
        is_forward,
        units_per_class: plan.units_per_class,
        unit_warp_n,
        vector_size: plan.all_units_tiling.vector_size(),
    };
    pack_operands::launch(
        &features.client,
        create_grid(
            plan.padded_rows / ROWS_PER_CUBE + weight_len / config.vector_size / THREAD_COUNT,
        ),
        CubeDim::new_1d(THREAD_COUNT as u32),
        config.vector_size,
        as_buffer_arg(features),
        as_buffer_arg(encoder),
        as_buffer_arg(decoder),
        as_buffer_arg(&packed.features),
        as_buffer_arg(&packed.scales),
        as_buffer_arg(&packed.encoder),
        as_buffer_arg(&packed.decoder),
        get_strides(features),
        get_strides(encoder),
        get_strides(decoder),
        plan.sizes(),
        config,
        dtype_to_storage_type(dtype),
    );
    packed
}

#[cube(launch)]
fn pack_operands<E: Numeric, N: Size>(
    features: &[f32],
    encoder: &[f32],
    decoder: &[f32],
    packed_features: &mut [E],
    scales: &mut [f32],
    packed_encoder: &mut [Vector<E, N>],
    packed_decoder: &mut [Vector<E, N>],
    feature_strides: Strides,
    encoder_strides: Strides,
    decoder_strides: Strides,
    sizes: Sizes,
    #[comptime] config: PackConfig,
    #[define(E)] _dtype: ElemType,
) {
    let feature_cubes = sizes.padded_rows / ROWS_PER_CUBE;
    if CUBE_POS < feature_cubes {
        pack_features(
            features,
            &feature_strides,
            packed_features,
            scales,
            &sizes,
            config.is_forward,
        );
    } else {
        let index = (CUBE_POS - feature_cubes) * THREAD_COUNT + UNIT_POS as usize;
        if index * config.vector_size < sizes.padded_channels * sizes.padded_units {
            packed_encoder[index] =
                pack_weight_vector::<E, N>(encoder, &encoder_strides, &sizes, index, true, config);
            packed_decoder[index] =
                pack_weight_vector::<E, N>(decoder, &decoder_strides, &sizes, index, false, config);
        }
    }
}

#[cube]
fn pack_features<E: Numeric>(
    features: &[f32],
    strides: &Strides,
    packed: &mut [E],
    scales: &mut [f32],
    sizes: &Sizes,
    #[comptime] divide_by_scale: bool,
) {
    let threads_per_row = comptime!(THREAD_COUNT / ROWS_PER_CUBE);
    let row = CUBE_POS * ROWS_PER_CUBE + UNIT_POS as usize % ROWS_PER_CUBE;
    let thread_channel = UNIT_POS as usize / ROWS_PER_CUBE;
    let (sample, pixel) = sizes.unravel_row(row);
    // The lower bound keeps the reciprocal finite. Eight loads in flight hide their latency.
    let mut scale = 1e-30f32;
    for first_channel in
        range_stepped(thread_channel, sizes.padded_channels, comptime!(8 * threads_per_row))
    {
        #[unroll]
        for load in 0..8usize {
            let channel =
                min(first_channel + comptime!(load * threads_per_row), sizes.channels - 1);
            scale = max(scale, features[strides.index_of(sample, channel, pixel)].abs());
        }
    }
    let mut reducer = Reducer::new(THREAD_COUNT, false);
    let scale = reducer.max(scale, ROWS_PER_CUBE, threads_per_row);
    if thread_channel == 0 {
        scales[row] = scale;
    }
    let factor = select(divide_by_scale, 1.0 / scale, 1.0);
    for first_channel in
        range_stepped(thread_channel, sizes.padded_channels, comptime!(8 * threads_per_row))
    {
        #[unroll]
        for load in 0..8usize {
            let channel = first_channel + comptime!(load * threads_per_row);
            let value = features[strides.index_of(sample, min(channel, sizes.channels - 1), pixel)]
                * factor;
            let is_in_bounds = row < sizes.row_count && channel < sizes.channels;
            packed[channel * sizes.padded_rows + row] =
                E::cast_from(select(is_in_bounds, value, 0.0));
        }
    }
}

/// Returns the vector at `index` of the packed form of `weight`.
#[cube]
fn pack_weight_vector<E: Numeric, N: Size>(
    weight: &[f32],
    strides: &Strides,
    sizes: &Sizes,
    index: usize,
    #[comptime] is_encoder: bool,
    #[comptime] config: PackConfig,
) -> Vector<E, N> {
    let vectors_per_row =
        select(is_encoder, sizes.padded_units, sizes.padded_channels) / config.vector_size;
    let outer = index / vectors_per_row;
    let inner = index % vectors_per_row * config.vector_size;
    let mut values = Vector::<f32, N>::empty();
    #[unroll]
    for lane in 0..config.vector_size {
        let mut channel = select(is_encoder, outer, inner + lane);
        let mut unit = select(is_encoder, inner + lane, outer);
        if comptime!(is_encoder == config.is_forward) {
            unit = interleave_column(unit, config.unit_warp_n);
        } else {
            channel = interleave_column(channel, WARP_N);
        }
        let class = unit / config.units_per_class;
        let class_unit = unit % config.units_per_class;
        let is_in_bounds =
            class < sizes.class_count && class_unit < sizes.latent_size && channel < sizes.channels;
        let source_index = if comptime!(is_encoder) {
            strides.index_of(class, channel, class_unit)
        } else {
            strides.index_of(class, class_unit, channel)
        };
        values
            .insert(lane, select(is_in_bounds, weight[select(is_in_bounds, source_index, 0)], 0.0));
    }
    Vector::cast_from(values)
}
