//! Size limits of an image file.

/// The maximum pixel count of an image. It is checked against the header, before decoding.
pub const MAX_PIXELS: u64 = 128_000_000;

/// Enough for [`MAX_PIXELS`] uncompressed pixels with four 16-bit channels.
pub const MAX_FILE_BYTES: u64 = 1 << 30;
