//! The class-specific autoencoder head and the CSSR / RCSSR loss, as Burn modules.
//!
//! Most users depend on `cssr`, which re-exports this crate and adds the recognizer.
//!
//! # Example: one training step's loss
//!
//! ```
//! use burn::tensor::{Device, Distribution, Int, Tensor};
//! use cssr_core::{CssrHeadConfig, CssrLossConfig};
//!
//! let device = Device::flex().autodiff();
//! let head = CssrHeadConfig::new(32, 6).init(&device)?;
//! let features = Tensor::<4>::random([2, 32, 4, 4], Distribution::Default, &device);
//! let labels = Tensor::<1, Int>::from_data([0, 5], &device);
//!
//! let loss = CssrLossConfig::new().init().forward(head.forward(features), labels);
//! assert!(head.encoder.grad(&loss.backward()).is_some());
//! # Ok::<(), cssr_core::Error>(())
//! ```

mod batch;
mod device;
mod error;
mod features;
mod head;
mod loss;

pub use batch::{FeatureBatch, LabeledBatch};
pub use cssr_kernels::Distance;
pub use device::DeviceChoice;
pub use error::{Error, FileErrorKind};
pub use features::Features;
pub use head::{
    CssrHead, CssrHeadConfig, Head, HeadConfig, HeadOutput, Hybrid, HybridConfig, LinearHead,
    LinearHeadConfig, MAX_PARAMETERS, PointHead, PointHeadConfig, Pooling, PreparedHead, Variant,
};
pub use loss::{CssrLoss, CssrLossConfig, check_labels};
