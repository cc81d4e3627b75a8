//! TIFF, with the colour models that `image` lacks: a palette, YCbCr, and grey with alpha or with
//! signed, 32-bit or floating-point samples.

use std::io::Cursor;

use image::codecs::tiff::TiffDecoder;
use image::metadata::Orientation;
use image::{DynamicImage, GrayAlphaImage, ImageBuffer, Rgb32FImage, RgbImage};
use tiff::ColorType;
use tiff::decoder::{Decoder, DecodingResult};
use tiff::tags::{ByteOrder, Tag};

use super::raw::{DecodeError, RawImage, check_size};

/// Values of the photometric interpretation.
const BLACK_IS_ZERO: u16 = 1;
const PALETTE: u16 = 3;

type Reader<'a> = Decoder<Cursor<&'a [u8]>>;

pub fn decode_tiff(bytes: &[u8]) -> Result<RawImage, DecodeError> {
    if let Ok(decoder) = TiffDecoder::new(Cursor::new(bytes)) {
        return RawImage::from_decoder(decoder);
    }
    let mut reader = Reader::new(Cursor::new(bytes))?;
    let (width, height) = reader.dimensions()?;
    check_size(width, height)?;
    if reader.find_tag_unsigned(Tag::PlanarConfiguration)? == Some(2_u16)
        && reader.find_tag_unsigned(Tag::SamplesPerPixel)? > Some(1_u16)
    {
        return Err("separate planes are not supported for its colour model".into());
    }
    let pixels = if reader.find_tag_unsigned(Tag::PhotometricInterpretation)? == Some(PALETTE) {
        read_palette_image(bytes, &mut reader)?
    } else {
        read_direct_image(&mut reader)?
    };
    let orientation = reader.find_tag_unsigned(Tag::Orientation).ok().flatten();
    Ok(RawImage {
        pixels: pixels.ok_or("its pixels do not match its size")?,
        orientation: orientation
            .and_then(Orientation::from_exif)
            .unwrap_or(Orientation::NoTransforms),
        icc_profile: reader.get_tag_u8_vec(Tag::IccProfile).ok(),
    })
}

fn read_direct_image(reader: &mut Reader) -> Result<Option<DynamicImage>, DecodeError> {
    let (width, height) = reader.dimensions()?;
    let color_type = reader.colortype()?;
    let is_gray_alpha =
        matches!(color_type, ColorType::GrayA(_) | ColorType::Multiband { num_samples: 2, .. });
    let convert_floats = |values: Vec<f32>| {
        let repeat_count = if matches!(color_type, ColorType::Gray(_)) { 3 } else { 1 };
        let samples = values.into_iter().flat_map(|value| std::iter::repeat_n(value, repeat_count));
        Rgb32FImage::from_raw(width, height, samples.collect()).map(Into::into)
    };
    Ok(match (color_type, reader.read_image()?) {
        (ColorType::YCbCr(8), DecodingResult::U8(mut samples)) => {
            samples.as_chunks_mut().0.iter_mut().for_each(convert_from_ycbcr);
            RgbImage::from_raw(width, height, samples).map(Into::into)
        }
        (_, DecodingResult::U8(samples)) if is_gray_alpha => {
            GrayAlphaImage::from_raw(width, height, samples).map(Into::into)
        }
        (_, DecodingResult::U16(samples)) if is_gray_alpha => {
            ImageBuffer::from_raw(width, height, samples).map(DynamicImage::ImageLumaA16)
        }
        (ColorType::Gray(_) | ColorType::RGB(_), samples) => convert_floats(match samples {
            DecodingResult::I16(samples) => samples.into_iter().map(f32::from).collect(),
            DecodingResult::I32(samples) => samples.into_iter().map(|value| value as f32).collect(),
            DecodingResult::U32(samples) => samples.into_iter().map(|value| value as f32).collect(),
            DecodingResult::F16(samples) => samples.into_iter().map(f32::from).collect(),
            DecodingResult::F32(samples) => samples,
            DecodingResult::F64(samples) => samples.into_iter().map(|value| value as f32).collect(),
            _ => return Err(create_color_error(color_type)),
        }),
        _ => return Err(create_color_error(color_type)),
    })
}

fn create_color_error(color_type: ColorType) -> DecodeError {
    format!("its colour model {color_type:?} is not supported").into()
}

/// BT.601 at full range, as in JPEG.
fn convert_from_ycbcr(pixel: &mut [u8; 3]) {
    let luma = f32::from(pixel[0]);
    let [blue, red] = [pixel[1], pixel[2]].map(|chroma| f32::from(chroma) - 128.0);
    *pixel = [1.402 * red, -0.344_136 * blue - 0.714_136 * red, 1.772 * blue]
        .map(|offset| (luma + offset + 0.5) as u8);
}

/// The `tiff` crate decodes no palette, so the indices are read from a copy that is marked as grey.
fn read_palette_image(
    bytes: &[u8],
    reader: &mut Reader,
) -> Result<Option<DynamicImage>, DecodeError> {
    let (width, height) = reader.dimensions()?;
    let palette = reader.get_tag_u16_vec(Tag::ColorMap)?;
    let gray_bytes = mark_as_gray(bytes, reader).ok_or("its directory is malformed")?;
    let mut gray_reader = Reader::new(Cursor::new(&gray_bytes))?;
    let color_type = gray_reader.colortype()?;
    let (ColorType::Gray(bit_depth @ (1 | 2 | 4 | 8)), DecodingResult::U8(indices)) =
        (color_type, gray_reader.read_image()?)
    else {
        return Err(create_color_error(color_type));
    };
    let bit_depth = usize::from(bit_depth);
    let row_len = (width as usize * bit_depth).div_ceil(8);
    let is_complete = palette.len() == 3 << bit_depth && indices.len() == row_len * height as usize;
    let get_pixel = |x: u32, y: u32| {
        let first_bit = x as usize * bit_depth;
        let byte = usize::from(indices[y as usize * row_len + first_bit / 8]);
        let index = (byte >> (8 - bit_depth - first_bit % 8)) & ((1 << bit_depth) - 1);
        [0, 1, 2].map(|channel| (palette[(channel << bit_depth) + index] >> 8) as u8).into()
    };
    Ok(is_complete.then(|| RgbImage::from_fn(width, height, get_pixel).into()))
}

fn mark_as_gray(bytes: &[u8], reader: &mut Reader) -> Option<Vec<u8>> {
    let is_big_endian = reader.byte_order() == ByteOrder::BigEndian;
    let encode_short =
        |value: u16| if is_big_endian { value.to_be_bytes() } else { value.to_le_bytes() };
    let is_big_tiff = bytes[2..4] == encode_short(43);
    let [count_len, entry_len, value_offset] = if is_big_tiff { [8, 20, 12] } else { [2, 12, 8] };
    let mut copy = bytes.to_vec();
    let entries = copy.get_mut(reader.ifd_pointer()?.0 as usize + count_len..)?;
    let tag = encode_short(Tag::PhotometricInterpretation.to_u16());
    let entry = entries.chunks_exact_mut(entry_len).find(|entry| entry.starts_with(&tag))?;
    entry[value_offset..][..2].copy_from_slice(&encode_short(BLACK_IS_ZERO));
    Some(copy)
}
