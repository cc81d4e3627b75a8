//! The definition.

use burn::tensor::{FloatDType, Int, Tensor};

use crate::{PixelLogits, PixelMap};

pub fn summarize(
    features: &PixelMap,
    logits: &PixelLogits,
    errors: Tensor<3>,
    class_means: Option<Tensor<2>>,
    norm_floor: Option<f32>,
) -> (Tensor<1, Int>, Tensor<2>) {
    let [batch_size, class_count, pixel_count] = errors.dims();
    let pool_mean = |values| features.with_values(values).pool_mean().squeeze_dim::<2>(2);
    // The clamp keeps the argmax of a NaN row in range on every backend.
    let classes = logits.log_probs().argmax(1).squeeze_dim::<1>(1).clamp(0, class_count as i64 - 1);
    let index = classes.clone().reshape([batch_size, 1, 1]).expand([batch_size, 1, pixel_count]);
    let magnitudes = features.values.clone().abs();
    let norms = magnitudes.clone().sum_dim(1);

    let mut errors = errors.gather(1, index);
    if let Some(floor) = norm_floor {
        let norms = norms.clone().clamp_min(floor);
        errors = errors / norms.clone() / norms;
    }
    let activations = pool_mean(norms);
    let first_order = match class_means {
        Some(means) => (pool_mean(magnitudes) * means.select(0, classes.clone())).sum_dim(1),
        None => activations.zeros_like(),
    };
    let class_column = classes.clone().cast(FloatDType::F32).unsqueeze_dim(1);
    (classes, Tensor::cat(vec![class_column, pool_mean(errors), first_order, activations], 1))
}
