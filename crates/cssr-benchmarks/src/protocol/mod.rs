//! The paper's evaluation protocols, which define the known and the unknown classes.
//!
//! ```no_run
//! use cssr_benchmarks::protocol::{Protocol, SplitFamily};
//!
//! let task = Protocol::Cifar10.load(None, SplitFamily::Cssr, 0)?;
//! assert_eq!(task.train.class_names().len(), 6);
//! assert_eq!(task.unknown.class_names().len(), 4);
//! # Ok::<(), cssr_benchmarks::data::DatasetError>(())
//! ```

mod definition;
mod load;
mod splits;
mod task;

pub use definition::{Outliers, Protocol};
pub use splits::SplitFamily;
pub use task::Task;
