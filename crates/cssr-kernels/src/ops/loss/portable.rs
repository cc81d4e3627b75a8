//! The definition.

use burn::tensor::{Int, Tensor};

use crate::PixelLogits;

pub fn compute_mean_loss(logits: &PixelLogits, labels: Tensor<1, Int>) -> Tensor<1> {
    let [batch_size, class_count, pixel_count] = logits.unscaled.values.dims();
    let clamped_labels = labels.clone().clamp(0, class_count as i64 - 1);
    let is_out_of_range = labels.not_equal(clamped_labels.clone());
    let index = clamped_labels.reshape([batch_size, 1, 1]).expand([batch_size, 1, pixel_count]);
    let log_probs = logits.pool_log_probs(logits.pixel_log_probs().gather(1, index));
    -log_probs.reshape([batch_size]).mask_fill(is_out_of_range, f32::NAN).mean()
}
