//! Streaming of labels or group ids that are stored separately from the features.

use std::path::Path;

use super::array::{ArrayReader, ArrayRole};
use super::error::{FileError, FileErrorKind};
use super::format::{Format, TableFormat};
use super::label_role::LabelRole;
use super::table::{Table, TableLayout, TableReader};

pub(super) struct LabelReader {
    source: Source,
    role: LabelRole,
}

enum Source {
    Array(ArrayReader),
    Table { table: Box<TableReader>, column: usize },
}

impl Source {
    fn open(path: &Path, role: LabelRole) -> Result<Self, FileError> {
        let layout = match Format::from_path(path) {
            Some(Format::Array(format)) => {
                return ArrayReader::open(path, format, ArrayRole::Labels(role)).map(Self::Array);
            }
            Some(Format::Table(TableFormat::Csv)) => TableLayout::LabelColumn(role),
            _ => TableLayout::LabelLines(role),
        };
        let table = TableReader::open(path, layout)?;
        let column =
            if table.column_count() == 1 { 0 } else { table.find_column(role.column_names())? };
        Ok(Self::Table { table: Box::new(table), column })
    }

    fn read_labels(&mut self, max_count: usize) -> Result<Vec<String>, FileError> {
        match self {
            Self::Array(array) => array.read_labels(max_count),
            Self::Table { table, column } => {
                let mut labels = Vec::new();
                while labels.len() < max_count && table.advance_row()? {
                    labels.push(table.parse_label(*column)?);
                }
                Ok(labels)
            }
        }
    }
}

impl LabelReader {
    /// `row_count` is that of the features, if their header declares it.
    pub(super) fn open(
        path: &Path,
        role: LabelRole,
        row_count: Option<usize>,
    ) -> Result<Self, FileError> {
        let source = Source::open(path, role).map_err(|error| role.convert_error(error))?;
        let reader = Self { source, role };
        if let Source::Array(array) = &reader.source
            && let Some(row_count) = row_count
            && array.row_count() != row_count
        {
            return Err(reader.create_count_error(array.row_count(), row_count));
        }
        Ok(reader)
    }

    pub(super) fn read_labels(&mut self, max_count: usize) -> Result<Vec<String>, FileError> {
        self.source.read_labels(max_count).map_err(|error| self.role.convert_error(error))
    }

    pub(super) fn create_count_error(&self, label_count: usize, row_count: usize) -> FileError {
        let path = match &self.source {
            Source::Array(array) => array.path(),
            Source::Table { table, .. } => table.path(),
        };
        let kind = FileErrorKind::LabelCountMismatch { label_count, row_count };
        self.role.convert_error(kind.with_path(path))
    }
}
