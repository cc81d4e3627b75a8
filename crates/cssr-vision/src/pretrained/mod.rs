//! Pretrained backbones, which compute embeddings of images.
//!
//! # Example: embed a directory of images
//!
//! ```no_run
//! use cssr_vision::data::list_images;
//! use cssr_vision::pretrained::{Embedder, Pretrained};
//!
//! let backbone = Pretrained::load(Pretrained::DEFAULT, &cssr::DeviceChoice::Auto.open()?)?;
//! let paths = list_images("photos".as_ref())?;
//! for (path, embedding) in paths.iter().zip(Embedder::new(backbone).embed(&paths)) {
//!     println!("{}: {} dimensions", path.display(), embedding?.len());
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod config;
mod dinov2;
mod embedder;
mod model;
mod resnet;

pub use embedder::Embedder;
pub use model::Pretrained;

pub use crate::identity::Identity;
pub use crate::preprocessing::Preprocessing;
