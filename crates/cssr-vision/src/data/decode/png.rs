//! PNG, whose EXIF chunk may follow the pixels, where the decoder does not look for it.

use std::io::Cursor;

use image::codecs::png::PngDecoder;

use super::raw::{DecodeError, RawImage, parse_orientation};

const SIGNATURE_LEN: usize = 8;
const CHECKSUM_LEN: usize = 4;

pub fn decode_png(bytes: &[u8]) -> Result<RawImage, DecodeError> {
    let mut image = RawImage::from_decoder(PngDecoder::with_limits(
        Cursor::new(bytes),
        image::Limits::default(),
    )?)?;
    image.orientation =
        find_exif_chunk(bytes).and_then(parse_orientation).unwrap_or(image.orientation);
    Ok(image)
}

fn find_exif_chunk(bytes: &[u8]) -> Option<&[u8]> {
    let mut remaining = bytes.get(SIGNATURE_LEN..)?;
    loop {
        let (length, rest) = remaining.split_first_chunk()?;
        let (name, rest) = rest.split_first_chunk()?;
        let (content, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
        if name == b"eXIf" {
            return Some(content);
        }
        remaining = rest.get(CHECKSUM_LEN..)?;
    }
}
