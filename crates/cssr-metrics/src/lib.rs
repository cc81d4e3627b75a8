//! Open-set recognition metrics and curves over plain slices.
//!
//! Known is the positive class, and a higher score means more like a known class. A sample is
//! accepted when its score is at least the threshold, so tied samples are accepted together.
//!
//! # Example: evaluate a classifier's predictions
//!
//! ```
//! use cssr_metrics::Evaluation;
//!
//! let labels = [Some(0), Some(1), Some(1), None];
//! let predicted = [0, 1, 0, 1];
//! let scores = [0.9, 0.8, 0.4, 0.1];
//!
//! let evaluation = Evaluation::new(&labels, &predicted, &scores)?;
//! assert_eq!(evaluation.metrics().auroc, 1.0);
//! assert_eq!(evaluation.at(0.5).open_accuracy, 0.75);
//! # Ok::<(), cssr_metrics::Error>(())
//! ```

mod confusion;
mod error;
mod evaluation;
mod metrics;
mod ranking;
mod sample;

pub use confusion::{ConfusionMatrix, OperatingPoint};
pub use error::Error;
pub use evaluation::{CurvePoint, Evaluation, Positive};
pub use metrics::{Metric, Metrics};
pub use sample::{MAX_CLASSES, Sample};

/// The openness of a protocol, from its class counts: `1 − √(2·train / (test + target))`.
///
/// `test` counts the known and unknown test classes; `target` counts the classes to recognise.
///
/// # Errors
///
/// [`Error::Openness`] unless `1 ≤ train` and `2·train ≤ test + target`.
pub fn openness(train: usize, test: usize, target: usize) -> Result<f64, Error> {
    let ratio = 2.0 * train as f64 / (test as f64 + target as f64);
    if ratio > 0.0 && ratio <= 1.0 {
        Ok(1.0 - ratio.sqrt())
    } else {
        Err(Error::Openness { train, test, target })
    }
}
