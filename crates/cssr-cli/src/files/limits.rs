//! Size limits on input files.

/// The maximum embedding dimension.
pub(super) const MAX_CHANNELS: usize = cssr::scores::MAX_EMBEDDING_CHANNELS;
/// The maximum size of a label, in bytes of UTF-8.
pub(super) const MAX_LABEL_BYTES: usize = 1024;
/// The maximum size of a CSV row, in bytes.
pub const MAX_LINE_BYTES: usize = 1 << 20;
/// The maximum size of an `.npy` header, in bytes. NumPy has the same limit.
pub(super) const MAX_NPY_HEADER_BYTES: usize = 10_000;
/// The maximum size of a `.safetensors` header, in bytes.
pub(super) const MAX_SAFETENSORS_HEADER_BYTES: usize = 16 << 20;
