//! The datasets, augmentation, protocols, recipes and trainer of the open-set benchmarks.
//!
//! # Example: classify images with a model that a benchmark trained
//!
//! ```no_run
//! use cssr_benchmarks::Classifier;
//! use cssr_benchmarks::data::Images;
//! use cssr_vision::data::Listing;
//!
//! let device = cssr::DeviceChoice::Auto.open()?;
//! let classifier = Classifier::load("runs/cifar-10-cssr-small-cssr3-1f0c9a2e/model", &device)?;
//! let listing = Listing::from_unlabeled_directory("photos".as_ref())?;
//! let images = Images::from_listing(listing, classifier.image_size())?;
//! for (index, prediction) in classifier.predict(&images)?.iter().enumerate() {
//!     println!("{}: {:?}", images.name(index), prediction.class);
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

pub mod augment;
mod batches;
pub mod benchmark;
mod classifier;
pub mod data;
mod error;
mod network;
pub mod protocol;
mod recipe;
mod rotation;
mod train;

pub use classifier::Classifier;
pub use error::Error;
pub use network::Network;
pub use recipe::{HeadKind, Muon, Preset, Recipe, Schedule};
pub use train::Training;
