//! The CSSR head and the paper's baselines.

mod any;
mod classes;
mod cssr;
mod hybrid;
mod linear;
mod options;
mod output;
mod points;
mod prepared;
mod weights;

pub use any::{Head, HeadConfig};
pub use cssr::{CssrHead, CssrHeadConfig};
pub use hybrid::{Hybrid, HybridConfig};
pub use linear::{LinearHead, LinearHeadConfig};
pub use options::{Pooling, Variant};
pub use output::HeadOutput;
pub use points::{PointHead, PointHeadConfig};
pub use prepared::PreparedHead;
pub use weights::MAX_PARAMETERS;
