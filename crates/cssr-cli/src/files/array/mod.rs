//! Arrays in NumPy and safetensors files.

mod dtype;
mod npy;
mod npz;
mod raw;
mod reader;
mod safetensors_file;
mod writer;

pub(super) use reader::{ArrayReader, ArrayRole};
pub use writer::encode_npz;
