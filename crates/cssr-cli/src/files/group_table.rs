//! The table that assigns images to groups.

use std::path::Path;

use super::error::{FileError, FileErrorKind};
use super::label_role::GROUP_COLUMNS;
use super::table::{Table, TableLayout, TableReader};
use super::text::quote_names;

/// One row of a group table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupRow {
    /// The cell in the path column.
    pub path: String,
    /// The group id.
    pub group: String,
}

/// Reads a path column and the `group` or `groups` column of a CSV file, and skips any others.
///
/// The path column is the first of `path`, `file`, `filename`, `image`, `id` and `name` that
/// exists, or else an unnamed first column.
///
/// # Errors
///
/// If the file is unreadable or empty, a column is missing, or a row or group id is invalid.
pub fn read_group_table(path: &Path) -> Result<Vec<GroupRow>, FileError> {
    let mut reader = TableReader::open(path, TableLayout::Text)?;
    let Some(path_column) = reader.find_path_column() else {
        let found = quote_names(reader.column_names());
        return Err(FileErrorKind::MissingColumn { name: "path".into(), found }.with_path(path));
    };
    let group_column = reader.find_column(&GROUP_COLUMNS)?;
    let mut rows = Vec::new();
    while reader.advance_row()? {
        let group = reader.parse_group(group_column)?;
        rows.push(GroupRow { path: reader.cell(path_column).to_owned(), group });
    }
    Ok(rows)
}
