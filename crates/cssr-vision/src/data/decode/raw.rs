//! What the decoder of each format returns.

use std::error::Error;

use image::metadata::Orientation;
use image::{DynamicImage, ImageDecoder};

use crate::data::limits::MAX_PIXELS;

/// The pixels as they are stored, and how to display them.
pub struct RawImage {
    pub pixels: DynamicImage,
    pub orientation: Orientation,
    pub icc_profile: Option<Vec<u8>>,
}

pub enum DecodeError {
    Size { width: u32, height: u32 },
    Other(Box<dyn Error + Send + Sync>),
}

impl<E: Into<Box<dyn Error + Send + Sync>>> From<E> for DecodeError {
    fn from(cause: E) -> Self {
        Self::Other(cause.into())
    }
}

impl RawImage {
    /// Ignores corrupt metadata, since the pixels may still be valid.
    pub fn from_decoder(mut decoder: impl ImageDecoder) -> Result<Self, DecodeError> {
        let (width, height) = decoder.dimensions();
        check_size(width, height)?;
        let exif = decoder.exif_metadata().ok().flatten();
        let orientation =
            exif.as_deref().and_then(parse_orientation).or(decoder.orientation().ok());
        Ok(Self {
            orientation: orientation.unwrap_or(Orientation::NoTransforms),
            icc_profile: decoder.icc_profile().ok().flatten(),
            pixels: DynamicImage::from_decoder(decoder)?,
        })
    }
}

/// Checks the size in a header, before any pixel is decoded.
pub fn check_size(width: u32, height: u32) -> Result<(), DecodeError> {
    let is_supported = (1..=MAX_PIXELS).contains(&(u64::from(width) * u64::from(height)));
    is_supported.then_some(()).ok_or(DecodeError::Size { width, height })
}

pub fn parse_orientation(exif: &[u8]) -> Option<Orientation> {
    // Some encoders keep the prefix that EXIF data has in a JPEG.
    Orientation::from_exif_chunk(exif.strip_prefix(b"Exif\0\0").unwrap_or(exif))
}
