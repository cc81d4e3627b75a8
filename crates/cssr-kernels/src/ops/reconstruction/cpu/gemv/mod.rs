//! Matrix-vector kernels, for so few pixels that most lanes of a tile would be idle.
//!
//! They are vectorised along the rows of the weights. They load each weight once per pass, and are
//! bound by memory bandwidth.

mod backward;
mod forward;
mod plan;

pub use backward::compute_gradients;
pub use forward::compute_errors;
pub use plan::is_applicable;
