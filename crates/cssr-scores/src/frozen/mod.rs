//! The models for the embeddings of a frozen backbone.

mod distances;
pub(crate) mod hyperparameters;
mod kernel_ridge;
mod model;
mod negatives;
mod outliers;
mod probe;
mod reconstruction;
mod ridge;
mod samples;
mod scoring;
mod stored;
mod training;
mod transform;

pub(crate) use distances::DistanceMetric;
pub(crate) use kernel_ridge::{
    ClassCalibration, KernelRidgeModel, compute_local_distance, get_local_scale,
};
pub(crate) use model::{FrozenModel, StoredBank};
pub(crate) use negatives::Negatives;
pub(crate) use outliers::{fit_channel_scales, rescale_channels};
pub(crate) use probe::LinearProbe;
pub(crate) use ridge::{Fold, RidgeRegression};
pub(crate) use samples::Samples;
pub use scoring::FrozenScoring;
pub use stored::Neighbor;
pub(crate) use stored::StoredSamples;
