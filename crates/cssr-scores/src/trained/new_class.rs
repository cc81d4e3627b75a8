//! Learns one more class of a trained head, from features.

use burn::lr_scheduler::cosine::CosineAnnealingLrSchedulerConfig;
use burn::module::Module;
use burn::optim::{AdamConfig, GradientsParams, ModuleOptimizer};
use burn::tensor::Tensor;
use cssr_core::{CssrHead, CssrHeadConfig, Error, LabeledBatch, check_labels};
use cssr_kernels::ExecutionError;
use cssr_kernels::ops::loss::compute_mean_loss;

use super::layout::check_inference_mode;
use super::templates::prepare_batch;

const STEP_COUNT: usize = 300;
const MAX_LEARNING_RATE: f64 = 0.02;

/// Returns `head` with one more class, whose label is the present class count. Only that class's
/// autoencoder is trained, so the logits of the others do not change.
///
/// `batches` are `(features, labels)` of the new class and of all others, shuffled together; a few
/// hundred samples of each suffice. They are kept in memory. Fit a recognizer on the result.
///
/// # Errors
///
/// If the features or labels do not match the head or come from a model in training mode, or
/// [`Error::MissingClassSamples`].
pub fn learn_new_class(
    head: &CssrHead,
    batches: impl IntoIterator<Item = impl LabeledBatch>,
) -> Result<CssrHead, Error> {
    let head = head.valid();
    let config = head.config().clone();
    let device = head.encoder.lazy_device();
    let mut inputs = Vec::new();
    let mut counts = [0; 2];
    for batch in batches {
        let (features, labels) = batch.try_into_parts()?;
        check_inference_mode(&features)?;
        let (features, labels) = prepare_batch(features, labels, config.channels, &device)?;
        let indices: Vec<i64> = labels.try_to_vec_as().map_err(ExecutionError::new)?;
        check_labels(&indices, [features.dims()[0], config.classes + 1])?;
        indices
            .iter()
            .for_each(|&label| counts[usize::from(label as usize == config.classes)] += 1);
        if !indices.is_empty() {
            let fixed_logits = head.forward(features.clone()).pixel_logits().unscaled.values;
            inputs.push((features.into_autodiff(), fixed_logits.autodiff(), labels));
        }
    }
    let [old_count, new_count] = counts;
    if old_count == 0 || new_count == 0 {
        return Err(Error::MissingClassSamples { label: config.classes, new_count, old_count });
    }

    let mut added =
        CssrHeadConfig { classes: 1, seed: Some(config.classes as u64), ..config.clone() }
            .init(&device)?
            .train();
    let mut optimizer = ModuleOptimizer::from(AdamConfig::new().build());
    let schedule = CosineAnnealingLrSchedulerConfig::new(MAX_LEARNING_RATE, STEP_COUNT);
    let mut scheduler = schedule.init().expect("the learning rate is below 1");
    for (features, fixed_logits, labels) in
        inputs.iter().cycle().take(STEP_COUNT.max(inputs.len())).cloned()
    {
        let mut logits = added.forward(features).pixel_logits();
        logits.unscaled.values = Tensor::cat(vec![fixed_logits, logits.unscaled.values], 1);
        let gradients =
            GradientsParams::from_grads(compute_mean_loss(logits, labels).backward(), &added);
        added = optimizer.step(scheduler.step(), added, gradients);
    }
    head.append_classes(&added.valid())
}
