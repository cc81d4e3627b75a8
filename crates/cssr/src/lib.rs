//! Open-set recognition for [Burn](https://burn.dev): a classifier head that can answer "unknown".
//!
//! A [`Recognizer`] gives each sample a class or rejects it. There are two ways to build one:
//!
//! | Your backbone | Do |
//! |---|---|
//! | Is frozen, and gives embeddings | Call [`Recognizer::from_embeddings`] |
//! | Is trained or fine-tuned | Put a [`CssrHead`] on it, train both with [`CssrLoss`], and call [`Recognizer::fit`] |
//!
//! # Example: from a head to predictions
//!
//! ```
//! use burn::tensor::{Device, Distribution, Tensor};
//! use cssr::{CssrHeadConfig, Recognizer};
//!
//! let device = Device::flex();
//! let head = CssrHeadConfig::new(32, 6).init(&device)?; // Train it first.
//! let sample_features = || Tensor::<4>::random([64, 32, 4, 4], Distribution::Default, &device);
//! let features = sample_features();
//! let labels = head.forward(features.clone()).predicted_classes(); // Your labels.
//!
//! let recognizer = Recognizer::fit(head, [(features, labels)])?
//!     .normalize([sample_features()])?
//!     .calibrate([sample_features()], 0.95)?;
//!
//! # let directory = tempfile::tempdir().unwrap();
//! # let path = directory.path().join("birds.cssr");
//! recognizer.save(&path)?;
//! for prediction in Recognizer::load(&path, &device)?.predict(sample_features() * 255.0)? {
//!     assert_eq!(prediction.class, None);
//! }
//! # Ok::<(), cssr::Error>(())
//! ```
//!
//! # Cargo features
//!
//! The CPU always works. `wgpu`, `vulkan`, `metal` and `cuda` enable Burn's backend of that name
//! and the fused GPU kernels.

mod calibration;
mod estimate;
mod explanation;
mod file;
mod frozen;
mod prediction;
mod recognizer;
mod stages;

pub use cssr_core::{
    CssrHead, CssrHeadConfig, CssrLoss, CssrLossConfig, DeviceChoice, Distance, Error,
    FeatureBatch, Features, FileErrorKind, Head, HeadConfig, HeadOutput, Hybrid, HybridConfig,
    LabeledBatch, LinearHead, LinearHeadConfig, PointHead, PointHeadConfig, Pooling, Variant,
};
pub use cssr_kernels::{Kernels, set_buffer_pool_limit, set_spin_duration};
pub use cssr_metrics as metrics;
pub use cssr_scores::embeddings::{
    ClassSummary, FitSummary, LabeledEmbeddings, Update, Validation,
};
pub use cssr_scores::{
    ClassProbability, Cluster, DriftMonitor, FrozenScoring, Neighbor, Score, ScoringConfig,
    cluster_embeddings, learn_new_class,
};
pub use estimate::{Estimate, Fold};
pub use explanation::ErrorMap;
pub use frozen::FrozenConfig;
pub use prediction::{Prediction, RankedPrediction, Rejection};
pub use recognizer::{Recognizer, UNKNOWN};
pub use stages::{Fitted, Normalized};

/// The components of a [`Recognizer`], for fitting on shards or fusing scores of your own.
pub mod scores {
    pub use cssr_scores::{
        Fusion, FusionFitter, MAX_EMBEDDING_CHANNELS, PendingScores, Scorer, ScorerFitter, Scores,
        Threshold,
    };
}
