//! What the readers of CSV, JSON Lines, Parquet and plain text have in common.

use std::borrow::Cow;
use std::path::Path;

use super::header::to_column_key;
use crate::files::error::{FileError, FileErrorKind};
use crate::files::label_role::LabelRole;
use crate::files::labels::parse_label;
use crate::files::text::{quote_names, quote_text};

/// A cursor over the data rows of a table.
pub(in crate::files) trait Table {
    fn path(&self) -> &Path;

    /// One name per column. Empty if there is no header.
    fn column_names(&self) -> &[String];

    fn column_count(&self) -> usize {
        self.column_names().len()
    }

    /// Before the first row is read: the length of its list of numbers in `column`, if that is one.
    fn get_list_len(&self, _column: usize) -> Option<usize> {
        None
    }

    /// Moves to the next data row, or returns `false` at the end of the file.
    fn advance_row(&mut self) -> Result<bool, FileError>;

    /// Whether the next row may have to wait for another program.
    fn would_block(&self) -> bool {
        false
    }

    /// The cell as text; empty if it is missing.
    fn get_text(&self, column: usize) -> Result<Cow<'_, str>, FileError>;

    /// Appends the number, or the list of numbers, in `column`. They may be NaN or infinite.
    fn append_numbers(&mut self, column: usize, values: &mut Vec<f64>) -> Result<(), FileError>;

    /// Creates an error at `column` of the current row.
    fn locate_error(&self, column: usize, kind: FileErrorKind) -> FileError;

    fn list_column_keys(&self) -> Vec<String> {
        self.column_names().iter().map(|name| to_column_key(name)).collect()
    }

    /// How an error message names `column`.
    fn describe_column(&self, column: usize) -> String {
        let name = self.column_names().get(column).filter(|name| !name.is_empty());
        name.map_or_else(|| (column + 1).to_string(), |name| quote_text(name))
    }

    /// Returns the index of the only column with one of `names`, ignoring case.
    fn find_column(&self, names: &[&str]) -> Result<usize, FileError> {
        self.find_optional_column(names)?.ok_or_else(|| {
            let found = quote_names(self.column_names());
            FileErrorKind::MissingColumn { name: names[0].into(), found }.with_path(self.path())
        })
    }

    /// Like [`find_column`](Self::find_column), but a missing column is not an error.
    fn find_optional_column(&self, names: &[&str]) -> Result<Option<usize>, FileError> {
        let keys = self.list_column_keys();
        let expected: Vec<_> = names.iter().map(|name| to_column_key(name)).collect();
        let columns: Vec<_> =
            (0..keys.len()).filter(|&column| expected.contains(&keys[column])).collect();
        if columns.len() > 1 {
            let mut found: Vec<_> = columns.iter().map(|&column| keys[column].as_str()).collect();
            found.dedup();
            return Err(FileErrorKind::DuplicateColumn { name: found.join("` or `") }
                .with_path(self.path()));
        }
        Ok(columns.first().copied())
    }

    fn parse_label(&self, column: usize) -> Result<String, FileError> {
        parse_label(&self.get_text(column)?).map_err(|kind| self.locate_error(column, kind))
    }

    fn parse_group(&self, column: usize) -> Result<String, FileError> {
        self.parse_label(column).map_err(|error| LabelRole::Group.convert_error(error))
    }
}
