//! Parsing of an `.npy` header.

use std::io::Read;

use npyz::{Endianness, NpyHeader, Order, TypeChar};

use super::dtype::{Dtype, DtypeKind};
use super::raw::{RawArray, check_data_size};
use crate::files::error::{FileErrorKind, check_limit};
use crate::files::limits::MAX_NPY_HEADER_BYTES;
use crate::files::text::quote_text;

/// Parses the header from `reader`, which yields `total_size` bytes, including the header.
pub(super) fn open_array(
    mut reader: impl Read + Send + 'static,
    total_size: u64,
    name: &'static str,
) -> Result<RawArray, FileErrorKind> {
    let header_bytes = read_header(&mut reader, name)?;
    let header = NpyHeader::from_reader(header_bytes.as_slice())?;
    let dtype = convert_dtype(&header.dtype(), name)?;
    let data_offset = header_bytes.len() as u64;
    let declared_size = header.len().saturating_mul(dtype.size as u64);
    check_data_size(declared_size, total_size.saturating_sub(data_offset))?;
    Ok(RawArray {
        dtype,
        shape: header.shape().iter().map(|&dim| dim as usize).collect(),
        is_fortran_order: header.order() == Order::Fortran,
        data: Box::new(reader),
        data_offset: Some(data_offset),
    })
}

/// Reads and validates the whole header, because `npyz` allocates any length that it declares.
fn read_header(reader: &mut impl Read, name: &'static str) -> Result<Vec<u8>, FileErrorKind> {
    let mut magic = [0u8; 8];
    reader.read_exact(&mut magic)?;
    let length_size = match magic {
        [0x93, b'N', b'U', b'M', b'P', b'Y', 1, 0] => 2,
        [0x93, b'N', b'U', b'M', b'P', b'Y', 2 | 3, 0] => 4,
        _ => return Err(FileErrorKind::malformed("invalid NumPy magic string or version")),
    };
    let mut length_bytes = [0u8; 8];
    reader.read_exact(&mut length_bytes[..length_size])?;
    let length = u64::from_le_bytes(length_bytes);
    let mut text = vec![0u8; check_limit("header size in bytes", length, MAX_NPY_HEADER_BYTES)?];
    reader.read_exact(&mut text)?;
    validate_header(&String::from_utf8_lossy(&text), name)?;
    Ok([&magic[..], &length_bytes[..length_size], &text[..]].concat())
}

/// `npyz` recurses on brackets, panics on some arithmetic expressions and multiplies the shape
/// unchecked. The header of a plain array has no expressions, one dictionary and one tuple.
fn validate_header(text: &str, name: &'static str) -> Result<(), FileErrorKind> {
    if text.contains('[') {
        let dtype = "structured or datetime".into();
        return Err(FileErrorKind::UnsupportedDtype { name, dtype });
    }
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || " \n{}(),:'\"<>|_".contains(c);
    let is_flat = ['{', '(', ')'].into_iter().all(|bracket| text.matches(bracket).count() == 1);
    let shape = text.split(['(', ')']).nth(1).unwrap_or_default();
    let mut dims = shape.split(',').map(str::trim).filter(|dim| !dim.is_empty());
    let element_count =
        dims.try_fold(1usize, |count, dim| count.checked_mul(dim.parse::<usize>().ok()?.max(1)));
    if !is_flat || !text.chars().all(is_allowed) {
        Err(FileErrorKind::malformed(format!("invalid header {}", quote_text(text))))
    } else if element_count.is_none() {
        Err(FileErrorKind::malformed(format!("invalid shape {}", quote_text(shape))))
    } else {
        Ok(())
    }
}

fn convert_dtype(dtype: &npyz::DType, name: &'static str) -> Result<Dtype, FileErrorKind> {
    let create_error = || FileErrorKind::UnsupportedDtype { name, dtype: dtype.descr() };
    let npyz::DType::Plain(plain) = dtype else { return Err(create_error()) };
    let size = plain.num_bytes().unwrap_or(0);
    let kind = match (plain.type_char(), size) {
        (TypeChar::Object, _) => return Err(FileErrorKind::Pickled { name }),
        (TypeChar::Bool, 1) => DtypeKind::Bool,
        (TypeChar::Int, 1..=8) => DtypeKind::Signed,
        (TypeChar::Uint, 1..=8) => DtypeKind::Unsigned,
        (TypeChar::Float, 2 | 4 | 8) => DtypeKind::Float,
        (TypeChar::ByteStr, 1..) => DtypeKind::Utf8,
        (TypeChar::UnicodeStr, 1..) => DtypeKind::Utf32,
        _ => return Err(create_error()),
    };
    Ok(Dtype { kind, size, is_big_endian: plain.endianness() == Endianness::Big })
}
