//! JSON Lines: one object per line.

use std::fmt;
use std::path::Path;

use serde::de::{Deserialize, Deserializer, MapAccess, Visitor};
use serde_json::Value;

use super::records::{Cell, Record, RecordTable};
use super::text_lines::TextLines;
use crate::files::error::{FileError, FileErrorKind, Location};
use crate::files::text::trim_text;

pub(in crate::files) fn open_jsonl(path: &Path) -> Result<RecordTable, FileError> {
    let mut lines = TextLines::open(path)?;
    let owned_path = path.to_owned();
    let mut read_record = move || {
        while let Some(line) = lines.read_line()? {
            let number = lines.line_number();
            if !trim_text(&line).is_empty() {
                let Object(cells) = serde_json::from_str(trim_text(&line)).map_err(|cause| {
                    FileErrorKind::InvalidJson { cause: cause.to_string().replace("line 1 ", "") }
                        .at(&owned_path, Location::Line(number))
                })?;
                return Ok(Some(Record { number, cells }));
            }
        }
        Ok(None)
    };
    RecordTable::new(path, Box::new(std::iter::from_fn(move || read_record().transpose())), true)
}

/// Unlike `serde_json::Map`, it keeps the order of the keys, which is that of the channels.
struct Object(Vec<(String, Cell)>);

impl<'de> Deserialize<'de> for Object {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Object {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((key, value)) = map.next_entry()? {
            self.0.push((key, convert_value(value)));
        }
        Ok(self)
    }
}

fn convert_value(value: Value) -> Cell {
    match value {
        Value::Null => Cell::Missing,
        Value::Bool(value) => Cell::from_bool(value),
        Value::Number(number) => {
            number.as_i128().map_or(Cell::Float(number.as_f64().unwrap_or(f64::NAN)), Cell::Integer)
        }
        Value::String(text) => Cell::Text(text),
        Value::Array(elements) => Cell::from_elements(elements.into_iter().map(convert_value)),
        Value::Object(_) => Cell::Other,
    }
}
