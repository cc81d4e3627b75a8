//! Decoding an image file to upright 8-bit sRGB.

mod color;
mod heif;
mod jpeg;
mod png;
mod raw;
mod tiff;

use std::fs;
use std::io::Cursor;
use std::panic::catch_unwind;
use std::path::Path;

use image::{ImageFormat, ImageReader, RgbImage};

use raw::{DecodeError, RawImage};

use super::error::DataError;
use super::limits::MAX_FILE_BYTES;

/// Image formats without a decoder. Most camera raw files would decode as a TIFF of their thumbnail.
pub const UNSUPPORTED_EXTENSIONS: &[&str] = &[
    "3fr", "arw", "cr2", "cr3", "crw", "dcm", "dng", "iiq", "j2c", "j2k", "jp2", "jpf", "jpx",
    "jxl", "jxr", "nef", "nrw", "orf", "pef", "psd", "raf", "raw", "rw2", "rwl", "sr2", "srw",
    "x3f",
];

/// The parts of decoding that a model records.
#[derive(Clone, Copy)]
pub struct DecodeOptions {
    /// A JPEG may be reduced for as long as its shorter edge has this many pixels.
    pub min_size: Option<u32>,
    /// Whether to apply an ICC profile, and to stretch a narrow 16-bit range.
    pub normalizes_colors: bool,
}

/// Decodes a JPEG, PNG, HEIC, AVIF, WebP, GIF, BMP, TIFF or Netpbm file, detecting the format from
/// the content. For an animation, returns the first frame.
///
/// The orientation and any ICC profile are applied, and transparent pixels are composited over
/// white. Samples of more than 8 bits that fill a small part of their range, as those of thermal
/// cameras do, are stretched to the full range.
///
/// # Errors
///
/// If the file is missing, truncated or in another format, or exceeds
/// [`MAX_PIXELS`](super::MAX_PIXELS) or 1 GiB.
pub fn open_image(path: &Path) -> Result<RgbImage, DataError> {
    decode_image(
        &read_image_file(path)?,
        path,
        DecodeOptions { min_size: None, normalizes_colors: true },
    )
}

pub fn read_image_file(path: &Path) -> Result<Vec<u8>, DataError> {
    let file_size = fs::metadata(path).map_err(DataError::from_io(path))?.len();
    if has_extension(path, UNSUPPORTED_EXTENSIONS) {
        return Err(DataError::Undecodable {
            path: path.into(),
            cause: "its format is not supported".into(),
        });
    }
    if file_size > MAX_FILE_BYTES {
        return Err(DataError::FileSize { path: path.into(), bytes: file_size });
    }
    fs::read(path).map_err(DataError::from_io(path))
}

pub fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension()
        .is_some_and(|actual| extensions.iter().any(|name| actual.eq_ignore_ascii_case(name)))
}

/// `path` is used in error messages only.
pub fn decode_image(
    bytes: &[u8],
    path: &Path,
    options: DecodeOptions,
) -> Result<RgbImage, DataError> {
    let decode = || {
        let RawImage { mut pixels, orientation, icc_profile } = decode_raw(bytes, options)?;
        pixels.apply_orientation(orientation);
        Ok(color::convert_to_srgb(pixels, icc_profile.as_deref(), options.normalizes_colors))
    };
    // One corrupt file must not end a run over many.
    let result = catch_unwind(decode).unwrap_or_else(|_| Err("the decoder panicked".into()));
    result.map_err(|error| match error {
        DecodeError::Size { width, height } => {
            DataError::ImageSize { path: path.into(), width, height }
        }
        DecodeError::Other(cause) => DataError::Undecodable { path: path.into(), cause },
    })
}

fn decode_raw(bytes: &[u8], options: DecodeOptions) -> Result<RawImage, DecodeError> {
    if bytes.get(4..8) == Some(b"ftyp") {
        return heif::decode_heif(bytes);
    }
    let reader = ImageReader::new(Cursor::new(bytes)).with_guessed_format()?;
    match reader.format() {
        Some(ImageFormat::Jpeg) => jpeg::decode_jpeg(bytes, options.min_size),
        Some(ImageFormat::Tiff) => tiff::decode_tiff(bytes),
        Some(ImageFormat::Png) => png::decode_png(bytes),
        _ => RawImage::from_decoder(reader.into_decoder()?),
    }
}
