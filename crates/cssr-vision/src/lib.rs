//! Images for `cssr`: [decoding and listing](data), [pretrained backbones](pretrained) that
//! compute embeddings, and trainable convolutional [backbones](Backbone).

pub mod data;
mod error;
mod identity;
mod network;
mod preprocessing;
pub mod pretrained;

pub use error::Error;
pub use network::{Architecture, Backbone, BackboneConfig};
