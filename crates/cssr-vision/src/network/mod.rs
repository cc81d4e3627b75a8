//! Trainable convolutional backbones that return feature maps.

mod architecture;
mod backbone;
mod builder;
pub(crate) mod folding;
pub(crate) mod layer;
mod whitening;

pub use architecture::Architecture;
pub use backbone::{Backbone, BackboneConfig};
