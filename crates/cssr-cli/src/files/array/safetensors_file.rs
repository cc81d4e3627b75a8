//! Streaming of one tensor of a `.safetensors` file.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};

use safetensors::tensor::Metadata;

use super::dtype::{Dtype, DtypeKind};
use super::raw::{RawArray, check_data_size};
use crate::files::error::{FileErrorKind, check_limit};
use crate::files::limits::MAX_SAFETENSORS_HEADER_BYTES;
use crate::files::text::quote_names;

pub(super) fn open_array(
    mut file: File,
    file_size: u64,
    names: &[&'static str],
) -> Result<RawArray, FileErrorKind> {
    let mut length_bytes = [0u8; 8];
    file.read_exact(&mut length_bytes)?;
    let length = u64::from_le_bytes(length_bytes);
    if length > file_size {
        let cause = format!("the header size {length} exceeds the file size {file_size}");
        return Err(FileErrorKind::malformed(cause));
    }
    let header_size = check_limit("header size in bytes", length, MAX_SAFETENSORS_HEADER_BYTES)?;
    let mut header = vec![0u8; header_size];
    file.read_exact(&mut header)?;
    // Deserialisation checks each tensor's shape against its offsets.
    let metadata: Metadata = serde_json::from_slice(&header).map_err(FileErrorKind::malformed)?;
    let data_start = file.stream_position()?;
    check_data_size(metadata.data_len() as u64, file_size.saturating_sub(data_start))?;

    let name = names[0];
    let Some(info) = names.iter().find_map(|name| metadata.info(name)) else {
        let found = quote_names(&metadata.offset_keys());
        return Err(FileErrorKind::MissingArray { name, found });
    };
    let dtype = convert_dtype(info.dtype, name)?;
    let data_offset = file.seek(SeekFrom::Start(data_start + info.data_offsets.0 as u64))?;
    Ok(RawArray {
        dtype,
        shape: info.shape.clone(),
        is_fortran_order: false,
        data: Box::new(file),
        data_offset: Some(data_offset),
    })
}

fn convert_dtype(dtype: safetensors::Dtype, name: &'static str) -> Result<Dtype, FileErrorKind> {
    use safetensors::Dtype::{BF16, BOOL, F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64};
    let kind = match dtype {
        BOOL => DtypeKind::Bool,
        I8 | I16 | I32 | I64 => DtypeKind::Signed,
        U8 | U16 | U32 | U64 => DtypeKind::Unsigned,
        F16 | F32 | F64 => DtypeKind::Float,
        BF16 => DtypeKind::BFloat16,
        _ => return Err(FileErrorKind::UnsupportedDtype { name, dtype: format!("{dtype:?}") }),
    };
    Ok(Dtype { kind, size: dtype.bitsize() / 8, is_big_endian: false })
}
