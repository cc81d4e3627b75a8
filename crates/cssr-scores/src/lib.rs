//! Open-set scores, their fusion and a conformal threshold.
//!
//! For every score, higher means more like a known class. Most users reach this crate
//! through the `Recognizer` of `cssr`; its parts also work alone.
//!
//! # Example: fuse and calibrate scores of your own
//!
//! ```
//! use cssr_scores::{FusionFitter, Threshold};
//!
//! let create_column = |scale: f64| (0..99).map(|i| scale * f64::from(i)).collect::<Vec<_>>();
//! let mut fitter = FusionFitter::new(&[1.0, 1.0])?;
//! fitter.add(&[create_column(1.0), create_column(1e6)])?;
//! let fusion = fitter.finish()?;
//!
//! let held_out = fusion.fuse(&[create_column(0.9), create_column(0.9e6)])?;
//! let threshold = Threshold::calibrate(held_out, 0.95)?;
//!
//! let fused = fusion.fuse(&[[50.0, -20.0], [50e6, 1e6]])?;
//! assert!(threshold.accepts(fused[0]) && !threshold.accepts(fused[1]));
//! # Ok::<(), cssr_core::Error>(())
//! ```

mod baselines;
mod clusters;
mod config;
mod covariance;
mod drift;
pub mod embeddings;
mod fitter;
mod frozen;
mod fusion;
mod nearest;
mod range;
mod record;
mod row_hash;
mod sample_table;
mod scorer;
mod scores;
mod temperature;
mod threshold;
mod trained;

pub use clusters::{Cluster, cluster_embeddings};
pub use config::{MAX_EMBEDDING_CHANNELS, Score, ScoringConfig};
pub use drift::DriftMonitor;
pub use fitter::ScorerFitter;
pub use frozen::{FrozenScoring, Neighbor};
pub use fusion::{Fusion, FusionFitter};
pub use range::ActivationRange;
pub use record::{TensorSink, TensorSource};
pub use scorer::{Scorer, ScorerSettings};
pub use scores::{PendingScores, Scores};
pub use temperature::{ClassProbability, Temperature};
pub use threshold::Threshold;
pub use trained::{ClassStatistics, GramTemplates, StatisticsFitter, learn_new_class};
