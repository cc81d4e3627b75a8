//! Parquet, one row at a time.

use std::fs::File;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use parquet::file::reader::SerializedFileReader;
use parquet::record::Field;
use parquet::record::reader::RowIter;

use super::records::{Cell, Record, RecordTable};
use crate::files::error::{FileError, FileErrorKind};

pub(in crate::files) fn open_parquet(path: &Path) -> Result<RecordTable, FileError> {
    let file = File::open(path).map_err(|error| FileErrorKind::from(error).with_path(path))?;
    let mut rows =
        RowIter::from_file_into(Box::new(call_decoder(path, || SerializedFileReader::new(file))?));
    let owned_path = path.to_owned();
    let records = (1..).map_while(move |number| {
        let row = call_decoder(&owned_path, || rows.next().transpose()).transpose()?;
        Some(row.map(|row| {
            let cells =
                row.into_columns().into_iter().map(|(name, field)| (name, convert_field(&field)));
            Record { number, cells: cells.collect() }
        }))
    });
    RecordTable::new(path, Box::new(records), false)
}

/// The decoder panics on some corrupt files.
fn call_decoder<T>(
    path: &Path,
    decode: impl FnOnce() -> parquet::errors::Result<T>,
) -> Result<T, FileError> {
    match catch_unwind(AssertUnwindSafe(decode)) {
        Ok(result) => result.map_err(FileErrorKind::malformed),
        Err(_) => Err(FileErrorKind::malformed("the Parquet decoder panicked")),
    }
    .map_err(|kind| kind.with_path(path))
}

fn convert_field(field: &Field) -> Cell {
    match *field {
        Field::Null => Cell::Missing,
        Field::Bool(value) => Cell::from_bool(value),
        Field::Byte(value) => Cell::Integer(value.into()),
        Field::Short(value) => Cell::Integer(value.into()),
        Field::Int(value) => Cell::Integer(value.into()),
        Field::Long(value) => Cell::Integer(value.into()),
        Field::UByte(value) => Cell::Integer(value.into()),
        Field::UShort(value) => Cell::Integer(value.into()),
        Field::UInt(value) => Cell::Integer(value.into()),
        Field::ULong(value) => Cell::Integer(value.into()),
        Field::Float16(value) => Cell::Float(value.into()),
        Field::Float(value) => Cell::Float(value.into()),
        Field::Double(value) => Cell::Float(value),
        Field::Str(ref text) => Cell::Text(text.clone()),
        Field::Bytes(ref bytes) => {
            bytes.as_utf8().map_or(Cell::Other, |text| Cell::Text(text.into()))
        }
        Field::Date(_)
        | Field::TimestampMillis(_)
        | Field::TimestampMicros(_)
        | Field::Decimal(_) => Cell::Text(field.to_string()),
        Field::ListInternal(ref list) => {
            Cell::from_elements(list.elements().iter().map(convert_field))
        }
        _ => Cell::Other,
    }
}
