//! A cursor over the data rows of a CSV file.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use super::cursor::Table;
use super::header::{
    PATH_COLUMNS, TEXT_COLUMNS, TableStart, find_id_column, find_label_table_start,
    find_numeric_table_start, find_text_header, parse_column_names, to_column_key,
};
use super::rows::{LOOKAHEAD_ROWS, Row, RowReader};
use crate::files::decimal::{DecimalParser, is_numeric_cell};
use crate::files::error::{FileError, FileErrorKind, Location};
use crate::files::label_role::LabelRole;
use crate::files::options::ColumnOptions;
use crate::files::text::quote_text;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::files) enum TableLayout<'a> {
    /// Features or texts, with optional title rows.
    Samples(ColumnOptions<'a>),
    /// Scores, with optional title rows.
    Scores,
    /// Text columns, with a header in the first row.
    Text,
    /// One column of labels, or several columns of which one is named after the role.
    LabelColumn(LabelRole),
    /// One label per line, which may contain commas.
    LabelLines(LabelRole),
}

pub(in crate::files) struct TableReader {
    path: PathBuf,
    row_reader: RowReader,
    buffered_rows: VecDeque<Row>,
    /// One name per column. Empty if there is no header.
    column_names: Vec<String>,
    column_count: usize,
    has_text: bool,
    current_row: Row,
    /// The line of the most recent data row.
    last_data_line: Option<u64>,
    /// The line of the first row whose first cell is "Total".
    first_total_line: Option<u64>,
    decimal_parser: DecimalParser,
    /// Returned at the end of the file if the decimal separator is still ambiguous.
    deferred_error: Option<FileError>,
}

impl TableReader {
    pub(in crate::files) fn open(path: &Path, layout: TableLayout<'_>) -> Result<Self, FileError> {
        let is_delimited = !matches!(layout, TableLayout::LabelLines(_));
        let mut text_keys = Vec::new();
        if let TableLayout::Samples(options) = layout {
            let names = options
                .text_column
                .into_iter()
                .chain(options.model_text_column)
                .chain(TEXT_COLUMNS);
            text_keys.extend(names.map(to_column_key));
        }
        let mut row_reader =
            RowReader::open(path, is_delimited, |cell| text_keys.contains(&to_column_key(cell)))
                .map_err(|error| FileErrorKind::from(error).with_path(path))?;
        let mut rows = Vec::new();
        let mut row = Row::default();
        while rows.len() < LOOKAHEAD_ROWS && read_row(path, &mut row_reader, &mut row)? {
            rows.push(std::mem::take(&mut row));
        }
        let text_header = find_text_header(&rows, &text_keys);
        let start = match layout {
            TableLayout::Samples(options) => text_header.map_or_else(
                || {
                    find_numeric_table_start(
                        &rows,
                        &options.list_non_feature_columns().collect::<Vec<_>>(),
                    )
                },
                TableStart::Header,
            ),
            TableLayout::Scores => find_numeric_table_start(&rows, &[]),
            TableLayout::Text => TableStart::Header(0),
            TableLayout::LabelColumn(role) | TableLayout::LabelLines(role) => {
                find_label_table_start(&rows, role)
            }
        };
        let (header, data_index) = match start {
            TableStart::Header(index) => (rows.get(index), index + 1),
            TableStart::Data(index) => (None, index),
            TableStart::Ambiguous(index) => {
                return Err(
                    FileErrorKind::AmbiguousHeader.at(path, Location::Line(rows[index].line))
                );
            }
        };
        let first_row =
            rows.get(data_index).ok_or_else(|| FileErrorKind::NoRows.with_path(path))?;
        let column_names =
            header.map_or_else(Vec::new, |header| parse_column_names(header, &rows[data_index..]));
        let column_count =
            if column_names.is_empty() { first_row.cell_count() } else { column_names.len() };
        let decimal_parser = DecimalParser::new(row_reader.delimiter);
        Ok(Self {
            path: path.into(),
            row_reader,
            buffered_rows: rows.into_iter().skip(data_index).collect(),
            column_names,
            column_count,
            has_text: text_header.is_some(),
            current_row: row,
            last_data_line: None,
            first_total_line: None,
            decimal_parser,
            deferred_error: None,
        })
    }

    pub(in crate::files) fn find_path_column(&self) -> Option<usize> {
        find_id_column(&self.list_column_keys(), &PATH_COLUMNS)
    }

    fn is_repeated_header(&self) -> bool {
        let matches_name =
            |(column, name): (usize, &String)| self.cell(column).eq_ignore_ascii_case(name);
        self.column_names.iter().enumerate().all(matches_name)
            && self.current_row.cell_count() <= self.column_names.len()
    }

    fn validate_end(&mut self) -> Result<(), FileError> {
        let line =
            self.last_data_line.ok_or_else(|| FileErrorKind::NoRows.with_path(&self.path))?;
        if self.first_total_line == Some(line) {
            return Err(FileErrorKind::TotalRow.at(&self.path, Location::Line(line)));
        }
        match self.deferred_error.take() {
            Some(error) if self.decimal_parser.is_ambiguous() => Err(error),
            _ => Ok(()),
        }
    }

    pub(in crate::files) fn cell(&self, column: usize) -> &str {
        self.current_row.cell(column)
    }

    /// Parses the cell at `column`. The result may be NaN or infinite.
    pub(in crate::files) fn parse_number(&mut self, column: usize) -> Result<f64, FileError> {
        let result = self.decimal_parser.parse(self.current_row.cell(column));
        if self.decimal_parser.is_ambiguous() && self.deferred_error.is_none() {
            let kind = FileErrorKind::ThousandsSeparator { value: quote_text(self.cell(column)) };
            self.deferred_error = Some(self.locate_error(column, kind));
        }
        result.map_err(|kind| self.locate_error(column, kind))
    }
}

impl Table for TableReader {
    fn path(&self) -> &Path {
        &self.path
    }

    fn column_names(&self) -> &[String] {
        &self.column_names
    }

    fn column_count(&self) -> usize {
        self.column_count
    }

    fn get_list_len(&self, column: usize) -> Option<usize> {
        Some(parse_list(self.buffered_rows.front()?.cell(column))?.len())
    }

    fn advance_row(&mut self) -> Result<bool, FileError> {
        loop {
            if let Some(row) = self.buffered_rows.pop_front() {
                self.current_row = row;
            } else if !read_row(&self.path, &mut self.row_reader, &mut self.current_row)? {
                return self.validate_end().map(|()| false);
            }
            let row = &self.current_row;
            let location = Location::Line(row.line);
            // With one column of text, any row could be a sample.
            if (self.column_count > 1 || !self.has_text) && self.is_repeated_header() {
                if self.column_names.iter().all(|name| is_numeric_cell(name)) {
                    return Err(FileErrorKind::AmbiguousRow.at(&self.path, location));
                }
                continue;
            }
            let expected = self.column_count;
            let actual = row.record.len().min(row.cell_count().max(expected));
            if actual != expected {
                let kind = FileErrorKind::CellCountMismatch { expected, actual };
                return Err(kind.at(&self.path, location));
            }
            if self.column_count > 1 && !self.has_text && row.cell(0).eq_ignore_ascii_case("total")
            {
                self.first_total_line = self.first_total_line.or(Some(row.line));
            }
            self.last_data_line = Some(row.line);
            return Ok(true);
        }
    }

    fn get_text(&self, column: usize) -> Result<Cow<'_, str>, FileError> {
        Ok(self.cell(column).into())
    }

    fn append_numbers(&mut self, column: usize, values: &mut Vec<f64>) -> Result<(), FileError> {
        match parse_list(self.cell(column)) {
            Some(list) => values.extend(list),
            None => values.push(self.parse_number(column)?),
        }
        Ok(())
    }

    fn locate_error(&self, column: usize, kind: FileErrorKind) -> FileError {
        kind.at(
            &self.path,
            Location::Cell { line: self.current_row.line, column: self.describe_column(column) },
        )
    }
}

/// A list of numbers in one cell, as pandas writes it.
fn parse_list(cell: &str) -> Option<Vec<f64>> {
    // Python separates the elements with commas, and NumPy with whitespace.
    let elements = cell.strip_prefix('[')?.strip_suffix(']')?.split([',', ' ', '\r', '\n']);
    elements.filter(|element| !element.is_empty()).map(|element| element.parse().ok()).collect()
}

fn read_row(path: &Path, reader: &mut RowReader, row: &mut Row) -> Result<bool, FileError> {
    reader.read_row(row).map_err(|kind| kind.at(path, Location::Line(row.line)))
}
