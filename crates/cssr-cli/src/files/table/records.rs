//! Tables whose cells have types: JSON Lines and Parquet.

use std::borrow::Cow;
use std::path::{Path, PathBuf};

use super::cursor::Table;
use crate::files::error::{FileError, FileErrorKind, Location};
use crate::files::text::{normalize_name, quote_text};

#[derive(Clone)]
pub(super) enum Cell {
    Missing,
    Text(String),
    Integer(i128),
    Float(f64),
    List(Vec<f64>),
    /// Anything else, such as an object or an image.
    Other,
}

impl Cell {
    /// A list, if any of `elements` is a number. The others are then NaN, which is reported.
    pub(super) fn from_elements(elements: impl Iterator<Item = Self>) -> Self {
        let numbers = elements.map(|element| match element {
            Self::Integer(value) => value as f64,
            Self::Float(value) => value,
            Self::Text(text) => text.parse().unwrap_or(f64::NAN),
            _ => f64::NAN,
        });
        let numbers: Vec<_> = numbers.collect();
        if numbers.iter().all(|number| number.is_nan()) { Self::Other } else { Self::List(numbers) }
    }

    /// The spelling that pandas uses in CSV.
    pub(super) fn from_bool(value: bool) -> Self {
        Self::Text(if value { "True" } else { "False" }.into())
    }
}

/// The named cells of one row.
pub(super) struct Record {
    /// The line, or the one-based row of a binary file.
    pub number: u64,
    pub cells: Vec<(String, Cell)>,
}

pub(super) type Records = Box<dyn Iterator<Item = Result<Record, FileError>>>;

/// Its columns are those of the first record.
pub(in crate::files) struct RecordTable {
    path: PathBuf,
    records: Records,
    has_lines: bool,
    column_names: Vec<String>,
    current: Record,
    is_first_row_pending: bool,
}

impl RecordTable {
    pub(super) fn new(
        path: &Path,
        mut records: Records,
        has_lines: bool,
    ) -> Result<Self, FileError> {
        let current = records.next().ok_or_else(|| FileErrorKind::NoRows.with_path(path))??;
        let column_names = current.cells.iter().map(|(name, _)| normalize_name(name)).collect();
        Ok(Self {
            path: path.into(),
            records,
            has_lines,
            column_names,
            current,
            is_first_row_pending: true,
        })
    }

    fn get_cell(&self, column: usize) -> &Cell {
        let expected = &self.column_names[column];
        let cells = &self.current.cells;
        // The keys are nearly always in the order of the first record.
        let entry = cells.get(column).filter(|(name, _)| name == expected);
        let entry = entry.or_else(|| {
            cells.iter().find(|(name, _)| normalize_name(name).eq_ignore_ascii_case(expected))
        });
        entry.map_or(&Cell::Missing, |(_, cell)| cell)
    }
}

impl Table for RecordTable {
    fn path(&self) -> &Path {
        &self.path
    }

    fn column_names(&self) -> &[String] {
        &self.column_names
    }

    fn get_list_len(&self, column: usize) -> Option<usize> {
        if let Cell::List(values) = self.get_cell(column) { Some(values.len()) } else { None }
    }

    fn advance_row(&mut self) -> Result<bool, FileError> {
        if !std::mem::take(&mut self.is_first_row_pending) {
            let Some(record) = self.records.next() else { return Ok(false) };
            self.current = record?;
        }
        Ok(true)
    }

    fn get_text(&self, column: usize) -> Result<Cow<'_, str>, FileError> {
        match self.get_cell(column) {
            Cell::Missing => Ok("".into()),
            Cell::Text(text) => Ok(text.into()),
            Cell::Integer(value) => Ok(value.to_string().into()),
            Cell::Float(value) => Ok(value.to_string().into()),
            Cell::List(_) | Cell::Other => {
                Err(self.locate_error(column, FileErrorKind::NotAScalar))
            }
        }
    }

    fn append_numbers(&mut self, column: usize, values: &mut Vec<f64>) -> Result<(), FileError> {
        match self.get_cell(column) {
            Cell::Integer(value) => values.push(*value as f64),
            Cell::Float(value) => values.push(*value),
            Cell::List(list) => values.extend(list),
            Cell::Missing => return Err(self.locate_error(column, FileErrorKind::EmptyCell)),
            Cell::Text(text) => {
                return Err(self
                    .locate_error(column, FileErrorKind::NotANumber { value: quote_text(text) }));
            }
            Cell::Other => {
                return Err(self.locate_error(
                    column,
                    FileErrorKind::NotANumber { value: "the value".into() },
                ));
            }
        }
        Ok(())
    }

    fn locate_error(&self, column: usize, kind: FileErrorKind) -> FileError {
        let column = self.describe_column(column);
        let number = self.current.number;
        let location = if self.has_lines {
            Location::Cell { line: number, column }
        } else {
            Location::Field { row: number, column }
        };
        kind.at(&self.path, location)
    }
}
