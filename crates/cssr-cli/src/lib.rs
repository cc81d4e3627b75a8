//! The file readers of the `cssr` command.
//!
//! [`files::SampleFile`] streams embeddings or texts, with their labels, from arrays and tables,
//! and [`files::read_scores`] reads the input of `cssr metrics`. To fit and run models from Rust,
//! use the `cssr` crate.
//!
//! # Example: count the samples in a file
//!
//! ```no_run
//! use cssr_cli::files::{SampleFile, LabelSource};
//!
//! let mut file = SampleFile::open("train.npz".as_ref(), LabelSource::SameFile)?;
//! let mut sample_count = 0;
//! while let Some(batch) = file.read_batch(1024)? {
//!     sample_count += batch.labels.len();
//! }
//! println!("{sample_count} samples of dimension {:?}", file.channels());
//! # Ok::<(), cssr_cli::files::FileError>(())
//! ```

pub mod files;
