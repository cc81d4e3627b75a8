//! Labelled images, and readers for the published formats of the datasets.
//!
//! Every reader returns [`Images`], or a [`DatasetError`] that names the missing, truncated or
//! malformed file. A reader's `root` is the dataset's directory or its parent.
//!
//! ```no_run
//! use cssr_benchmarks::data::{Dataset, Subset};
//!
//! // Without a root directory, the dataset is downloaded on first use.
//! let images = Dataset::Cifar10.load(None, Subset::Train)?;
//! let (train, validation) = images.keep_classes(&[0, 1, 8, 9]).hold_out(0.1, 0);
//! # Ok::<(), cssr_benchmarks::data::DatasetError>(())
//! ```

mod cifar;
mod dataset;
mod digest;
mod download;
mod error;
mod image_directories;
mod images;
mod layout;
mod svhn;
mod tiny_imagenet;

pub use cifar::{read_cifar10, read_cifar100};
pub use dataset::Dataset;
pub use download::Download;
pub use error::DatasetError;
pub use image_directories::read_image_directories;
pub use images::{Images, MAX_IMAGE_SIZE};
pub use layout::Subset;
pub use svhn::read_svhn;
pub use tiny_imagenet::read_tiny_imagenet;
