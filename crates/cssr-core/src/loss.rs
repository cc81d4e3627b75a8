use burn::config::Config;
use burn::module::Module;
use burn::tensor::{Int, Tensor};
use cssr_kernels::ExecutionError;
use cssr_kernels::ops::loss::compute_mean_loss;

use crate::error::Error;
use crate::head::HeadOutput;

/// Configures a [`CssrLoss`].
#[derive(Config, Debug)]
pub struct CssrLossConfig {}

impl CssrLossConfig {
    /// Creates the loss.
    pub fn init(&self) -> CssrLoss {
        CssrLoss {}
    }
}

/// The mean over the batch of `−log p(label | features)`, for the output of any head.
///
/// The head carries the variant, γ and the pooling order, so training and prediction agree.
#[derive(Module, Debug)]
pub struct CssrLoss {}

impl CssrLoss {
    /// The loss, of shape `[1]`, from labels of shape `[batch]`.
    ///
    /// It does not synchronise with the device, so it cannot report a label out of range: the loss is then
    /// NaN. [`try_forward`](Self::try_forward) names the label.
    ///
    /// # Panics
    ///
    /// If there is not one label for each sample.
    pub fn forward(&self, output: HeadOutput, labels: Tensor<1, Int>) -> Tensor<1> {
        let [sample_count, _] = output.dims();
        let [label_count] = labels.dims();
        assert!(
            label_count == sample_count,
            "{}",
            Error::LabelCountMismatch { label_count, sample_count }
        );
        compute_mean_loss(output.pixel_logits(), labels)
    }

    /// Like [`forward`](Self::forward), but first reads the labels back and checks them.
    ///
    /// # Errors
    ///
    /// [`Error::LabelCountMismatch`] or [`Error::LabelOutOfRange`].
    pub fn try_forward(
        &self,
        output: HeadOutput,
        labels: Tensor<1, Int>,
    ) -> Result<Tensor<1>, Error> {
        check_labels(&labels.try_to_vec_as().map_err(ExecutionError::new)?, output.dims())?;
        Ok(self.forward(output, labels))
    }
}

/// Checks that `labels` holds one class index per sample, for an output of shape `[batch, classes]`.
///
/// # Errors
///
/// [`Error::LabelCountMismatch`] or [`Error::LabelOutOfRange`].
pub fn check_labels(labels: &[i64], [sample_count, class_count]: [usize; 2]) -> Result<(), Error> {
    if labels.len() != sample_count {
        return Err(Error::LabelCountMismatch { label_count: labels.len(), sample_count });
    }
    match labels.iter().position(|label| !(0..class_count as i64).contains(label)) {
        Some(index) => Err(Error::LabelOutOfRange { index, label: labels[index], class_count }),
        None => Ok(()),
    }
}
