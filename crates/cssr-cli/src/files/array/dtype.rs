//! Element types, and the decoding of one element into a number or a label.

use half::{bf16, f16};

use crate::files::error::FileErrorKind;
use crate::files::labels::{format_integer, parse_label};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum DtypeKind {
    Bool,
    Signed,
    Unsigned,
    Float,
    BFloat16,
    Utf8,
    Utf32,
}

#[derive(Clone, Copy)]
pub(super) struct Dtype {
    pub(super) kind: DtypeKind,
    /// The element size in bytes: at least 1, and at most 8 for a numeric type.
    pub(super) size: usize,
    pub(super) is_big_endian: bool,
}

impl Dtype {
    /// Whether an element in little-endian order has the memory layout of an `f32`.
    pub(super) fn is_native_f32(self) -> bool {
        cfg!(target_endian = "little") && self.kind == DtypeKind::Float && self.size == 4
    }

    /// The capacity of a string type in code units, or `None` for a numeric type.
    pub(super) fn string_length(self) -> Option<usize> {
        match self.kind {
            DtypeKind::Utf8 => Some(self.size),
            DtypeKind::Utf32 => Some(self.size / 4),
            _ => None,
        }
    }

    pub(super) fn convert_to_little_endian(self, bytes: &mut [u8]) {
        if self.is_big_endian {
            let unit_size = self.size / self.string_length().unwrap_or(1);
            bytes.chunks_exact_mut(unit_size).for_each(<[u8]>::reverse);
        }
    }

    pub(super) fn decode_number(self, bytes: &[u8]) -> f64 {
        match (self.kind, bytes) {
            (DtypeKind::BFloat16, &[a, b]) => bf16::from_le_bytes([a, b]).to_f64(),
            (DtypeKind::Float, &[a, b]) => f16::from_le_bytes([a, b]).to_f64(),
            (DtypeKind::Float, &[a, b, c, d]) => f64::from(f32::from_le_bytes([a, b, c, d])),
            (DtypeKind::Float, &[a, b, c, d, e, f, g, h]) => {
                f64::from_le_bytes([a, b, c, d, e, f, g, h])
            }
            _ => self.decode_integer(bytes) as f64,
        }
    }

    fn decode_integer(self, bytes: &[u8]) -> i128 {
        let is_negative = self.kind == DtypeKind::Signed && matches!(bytes, [.., 0x80..=0xff]);
        let sign_extension = -i128::from(is_negative);
        bytes.iter().rev().fold(sign_extension, |value, &byte| (value << 8) | i128::from(byte))
    }

    pub(super) fn decode_label(self, bytes: &[u8]) -> Result<String, FileErrorKind> {
        parse_label(&self.decode_text(bytes)?)
    }

    pub(super) fn decode_text(self, bytes: &[u8]) -> Result<String, FileErrorKind> {
        let text: Option<String> = match self.kind {
            // The spelling that pandas uses in CSV.
            DtypeKind::Bool => {
                return Ok(if matches!(bytes, [0]) { "False" } else { "True" }.into());
            }
            DtypeKind::Signed | DtypeKind::Unsigned => {
                return Ok(self.decode_integer(bytes).to_string());
            }
            DtypeKind::Float | DtypeKind::BFloat16 => {
                let value = self.decode_number(bytes);
                if value.is_nan() {
                    return Err(FileErrorKind::MissingLabel { value: value.to_string() });
                }
                return format_integer(value).ok_or(FileErrorKind::FractionalLabel { value });
            }
            DtypeKind::Utf8 => String::from_utf8(bytes.to_vec()).ok(),
            DtypeKind::Utf32 => {
                let (code_units, _) = bytes.as_chunks::<4>();
                code_units.iter().map(|&unit| char::from_u32(u32::from_le_bytes(unit))).collect()
            }
        };
        Ok(text.ok_or(FileErrorKind::NotUtf8)?.trim_end_matches('\0').into())
    }
}
