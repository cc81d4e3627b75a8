//! Fits and calibrates a scorer on the labelled embeddings of a frozen backbone.
//!
//! `groups` and `dependence` decide which samples are held out together, `folds` scores each sample
//! without them, and `calibration` turns those scores into class offsets and a threshold.

mod calibration;
mod classes;
mod dataset;
mod dependence;
mod duplicates;
mod estimate;
mod fit;
mod folds;
mod groups;
mod neighbors;
mod statistics;
mod summary;
mod update;

pub use classes::check_label_counts;
pub use dataset::LabeledEmbeddings;
pub use estimate::{ClassFold, check_label_counts_for_folds, leave_classes_out};
pub use fit::{CalibratedScorer, FitOptions, estimate_fit_memory, fit_calibrated};
pub use summary::{ClassSummary, FitSummary, Validation};
pub use update::{Update, update_calibrated};
