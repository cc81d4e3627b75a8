//! JPEG, at a reduced size if that suffices, and never with missing pixels filled in.

use std::ops::Range;

use image::metadata::Orientation;
use image::{GrayImage, RgbImage};
use zune_jpeg::JpegDecoder;
use zune_jpeg::zune_core::bytestream::ZCursor;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::{DecoderOptions, JpegScale};

use super::raw::{DecodeError, RawImage, check_size, parse_orientation};

const START_OF_SCAN: u8 = 0xda;
const END_OF_IMAGE: [u8; 2] = [0xff, 0xd9];
const TRUNCATION_MESSAGE: &str = "the file is truncated: its data ends before its last pixel";
const SCALES: [(u32, JpegScale); 3] =
    [(8, JpegScale::Eighth), (4, JpegScale::Quarter), (2, JpegScale::Half)];

/// The shorter edge of the result has at least `min_size` pixels, if the file's has.
pub fn decode_jpeg(bytes: &[u8], min_size: Option<u32>) -> Result<RawImage, DecodeError> {
    match decode_with_mode(bytes, min_size, true) {
        Err(DecodeError::Other(_)) => {}
        result => return result,
    }
    // Strict mode also rejects harmless defects, and lenient mode invents any missing pixels. None
    // are missing exactly if bytes that are appended to the scan data have no effect.
    let data = &bytes[..find_scans(bytes).end];
    let image = decode_with_mode(&[data, &END_OF_IMAGE].concat(), min_size, false)?;
    let padded = decode_with_mode(&[data, &[0x5a; 256], &END_OF_IMAGE].concat(), min_size, false);
    if padded.is_ok_and(|padded| padded.pixels == image.pixels) {
        Ok(image)
    } else {
        Err(TRUNCATION_MESSAGE.into())
    }
}

fn decode_with_mode(
    bytes: &[u8],
    min_size: Option<u32>,
    is_strict: bool,
) -> Result<RawImage, DecodeError> {
    let options = DecoderOptions::default()
        .set_strict_mode(is_strict)
        .set_max_width(usize::MAX)
        .set_max_height(usize::MAX);
    let mut decoder = JpegDecoder::new_with_options(ZCursor::new(bytes), options);
    decoder.decode_headers()?;
    let info = decoder.info().ok_or("it has no frame header")?;
    check_size(info.width.into(), info.height.into())?;
    if info.sof.is_progressive()
        && count_final_coefficients(bytes) < 64 * usize::from(info.components)
    {
        return Err(TRUNCATION_MESSAGE.into());
    }
    let shorter_edge = u32::from(info.width.min(info.height));
    let is_sufficient = |divisor: u32| {
        !info.sof.is_lossless() && min_size.is_some_and(|size| shorter_edge / divisor >= size)
    };
    let scale =
        SCALES.into_iter().find(|&(divisor, _)| is_sufficient(divisor)).map(|(_, scale)| scale);
    let is_gray = decoder.input_colorspace() == Some(ColorSpace::Luma);
    let color_space = if is_gray { ColorSpace::Luma } else { ColorSpace::RGB };
    decoder.set_options(options.jpeg_set_out_colorspace(color_space).jpeg_set_scale(scale));

    let samples = decoder.decode()?;
    let (width, height) = decoder.output_dimensions().ok_or("it has no frame header")?;
    let pixels = if is_gray {
        GrayImage::from_raw(width as u32, height as u32, samples).map(Into::into)
    } else {
        RgbImage::from_raw(width as u32, height as u32, samples).map(Into::into)
    };
    Ok(RawImage {
        pixels: pixels.ok_or("its colour space is not supported")?,
        orientation: decoder
            .exif()
            .and_then(|exif| parse_orientation(exif))
            .unwrap_or(Orientation::NoTransforms),
        icc_profile: decoder.icc_profile(),
    })
}

/// How many coefficients of a block, over all components, some scan gives its lowest bit.
fn count_final_coefficients(bytes: &[u8]) -> usize {
    let scans = &bytes[find_scans(bytes)];
    let count_at = |offset: usize| {
        let [0xff, START_OF_SCAN, _, _, component_count, ref rest @ ..] = scans[offset..] else {
            return None;
        };
        let component_count = usize::from(component_count);
        let &[first, last, bit_range] = rest.get(2 * component_count..)?.first_chunk()?;
        (bit_range & 0xf == 0).then(|| component_count * (first..=last).len())
    };
    (0..scans.len()).filter_map(count_at).sum()
}

/// From the first scan to the end-of-image marker, or else to the end. The header segments are
/// skipped, because an embedded thumbnail has its own markers.
fn find_scans(bytes: &[u8]) -> Range<usize> {
    let mut remaining = bytes.get(2..).unwrap_or_default();
    while let [0xff, marker, length_high, length_low, ..] = *remaining
        && marker != START_OF_SCAN
    {
        let segment_length = usize::from(u16::from_be_bytes([length_high, length_low]));
        // A marker may be padded with additional 0xff bytes.
        let offset = if marker == 0xff { 1 } else { 2 + segment_length };
        remaining = remaining.get(offset..).unwrap_or_default();
    }
    let marker_offset = remaining.array_windows().position(|&pair| pair == END_OF_IMAGE);
    // Half of a marker is not scan data.
    let data_len = bytes.strip_suffix(&END_OF_IMAGE[..1]).unwrap_or(bytes).len();
    let start = bytes.len() - remaining.len();
    start.min(data_len)..marker_offset.map_or(data_len, |offset| start + offset)
}
