//! The definition.

use burn::tensor::{Bool, IndexingUpdateOp, Int, Tensor};

use super::{ClassSums, Options};
use crate::PixelMap;

pub fn compute_scores(
    features: Tensor<3>,
    classes: Tensor<1, Int>,
    templates: Tensor<3>,
    options: Options,
) -> Tensor<1> {
    let (rows, is_outside_shard) = find_rows(classes, templates.dims()[0], options);
    let products = compute_gram_matrices(features, options) * templates.select(0, rows);
    products.sum_dim(2).sum_dim(1).flatten(0, 2).mask_fill(is_outside_shard, 0.0)
}

pub fn accumulate(
    sums: ClassSums,
    features: PixelMap,
    classes: Tensor<1, Int>,
    options: Options,
) -> ClassSums {
    let (rows, is_outside_shard) = find_rows(classes, sums.magnitudes.dims()[0], options);
    let dtype = features.values.dtype();
    let mask = is_outside_shard.bool_not().float().cast(dtype).unsqueeze_dim::<2>(1);
    let magnitudes = features.with_values(features.values.clone().abs()).pool_mean().squeeze_dim(2);
    let magnitudes = Tensor::cat(vec![magnitudes * mask.clone(), mask.clone()], 1);
    ClassSums {
        first_class: sums.first_class,
        magnitudes: sums.magnitudes.select_assign(
            0,
            rows.clone(),
            magnitudes,
            IndexingUpdateOp::Add,
        ),
        grams: sums.grams.map(|(sums, power)| {
            let grams = compute_gram_matrices(features.values, options) * mask.unsqueeze_dim(2);
            (sums.select_assign(0, rows, grams, IndexingUpdateOp::Add), power)
        }),
    }
}

/// `(|Z|^p · (|Z|^p)ᵀ)^(1/p)`, with each channel rescaled so that the powers stay in range.
fn compute_gram_matrices(features: Tensor<3>, options: Options) -> Tensor<3> {
    let Options { power, channel_max, .. } = options;
    let magnitudes = features.abs();
    let scales = (magnitudes.clone().max_dim(2) / channel_max).clamp_min(f32::MIN_POSITIVE);
    let powers = raise_to_power(magnitudes / scales.clone(), power);
    // An outer product, since Burn's fusion misreads a tensor broadcast along two axes at once.
    raise_to_power(powers.clone().matmul(powers.transpose()), power.recip())
        * scales.clone().matmul(scales.transpose())
}

/// Some GPUs leave `pow(0, exponent)` undefined.
fn raise_to_power(values: Tensor<3>, exponent: f32) -> Tensor<3> {
    values.clone().powf_scalar(exponent).mask_fill(values.equal_elem(0.0), 0.0)
}

/// Each sample's row in a shard of `row_count` classes, and whether its class is outside the shard.
fn find_rows(
    classes: Tensor<1, Int>,
    row_count: usize,
    options: Options,
) -> (Tensor<1, Int>, Tensor<1, Bool>) {
    let rows = classes - options.first_class as i64;
    let clamped_rows = rows.clone().clamp(0, row_count as i64 - 1);
    (clamped_rows.clone(), rows.not_equal(clamped_rows))
}
