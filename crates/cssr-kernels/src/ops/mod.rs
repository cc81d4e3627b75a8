//! The hot operations.
//!
//! In each directory, `portable` is the definition in plain tensor operations, `cpu` and `gpu` are
//! the fused kernels, and `mod.rs` dispatches among them. An operation that is fused on the CPU only
//! has its definition in `mod.rs`.

#[cfg(feature = "backbone")]
pub mod attention;
mod autodiff;
#[cfg(feature = "backbone")]
pub mod convolution;
pub mod gram;
pub mod interaction;
pub mod linear;
pub mod loss;
#[cfg(feature = "backbone")]
pub mod norm;
#[cfg(feature = "backbone")]
mod precision;
pub mod reconstruction;
pub mod rows;
pub mod summary;

#[cfg(feature = "backbone")]
pub use precision::activation_dtype;
