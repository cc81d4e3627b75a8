//! A table of features or of texts, with optional label, group, id and index columns.

use std::path::Path;

use super::columns::{Columns, Content};
use super::cursor::Table;
use super::header::to_column_key;
use super::jsonl::open_jsonl;
use super::parquet_file::open_parquet;
use super::reader::{TableLayout, TableReader};
use super::text_lines::TextLines;
use crate::files::batch::Batch;
use crate::files::decimal::parse_decimal;
use crate::files::error::{FileError, FileErrorKind, check_limit};
use crate::files::float::append_row;
use crate::files::format::TableFormat;
use crate::files::label_role::LABEL_ALIASES;
use crate::files::limits::MAX_CHANNELS;
use crate::files::options::ColumnOptions;
use crate::files::text::{quote_names, quote_text};

pub(in crate::files) struct SampleTable {
    table: Box<dyn Table>,
    columns: Columns,
    /// Whether the label column has only a conventional name, so it may be a feature after all.
    is_label_inferred: bool,
    /// Unnamed columns, which must be empty. The first and last are exempt: they may be an index.
    unnamed_columns: Vec<usize>,
}

impl SampleTable {
    pub(in crate::files) fn open(
        path: &Path,
        format: TableFormat,
        has_labels: bool,
        options: ColumnOptions<'_>,
    ) -> Result<Self, FileError> {
        let table: Box<dyn Table> = match format {
            TableFormat::Csv => Box::new(TableReader::open(path, TableLayout::Samples(options))?),
            TableFormat::JsonLines => Box::new(open_jsonl(path)?),
            TableFormat::Parquet => Box::new(open_parquet(path)?),
            TableFormat::TextLines => Box::new(TextLines::open(path)?),
        };
        let options = if format == TableFormat::TextLines {
            ColumnOptions { text_column: None, ..options }
        } else {
            options
        };
        let columns = Columns::select(&*table, has_labels, options)?;
        let names = table.column_names();
        let has_alias =
            |column: usize| LABEL_ALIASES.contains(&to_column_key(&names[column]).as_str());
        let is_label_inferred =
            options.label_column.is_none() && columns.label.is_some_and(has_alias);
        let is_checked = matches!(columns.content, Content::Features(_));
        let unnamed_columns = (1..names.len().saturating_sub(1))
            .filter(|&column| is_checked && names[column].is_empty())
            .collect();
        let samples = Self { table, columns, is_label_inferred, unnamed_columns };
        if let Some(channels) = samples.channels() {
            if channels == 0 {
                return Err(FileErrorKind::NoFeatures {
                    found: quote_names(samples.table.column_names()),
                }
                .with_path(path));
            }
            check_limit("embedding dimension", channels as u64, MAX_CHANNELS)
                .map_err(|kind| kind.with_path(path))?;
        }
        Ok(samples)
    }

    /// `None` for text.
    pub(in crate::files) fn channels(&self) -> Option<usize> {
        match &self.columns.content {
            Content::Text(_) => None,
            Content::List { len, .. } => Some(*len),
            Content::Features(columns) => Some(columns.len()),
        }
    }

    pub(in crate::files) fn describe_columns(&self) -> ColumnNames {
        let get_name = |column: &usize| self.table.column_names().get(*column).cloned();
        let Columns { content, label, group, metadata, .. } = &self.columns;
        ColumnNames {
            features: if let Content::Features(columns) = content {
                columns.iter().map(get_name).collect()
            } else {
                None
            },
            text: if let Content::Text(column) = content { get_name(column) } else { None },
            label: label.as_ref().and_then(get_name),
            group: group.as_ref().and_then(get_name),
            metadata: metadata.iter().filter_map(get_name).collect(),
        }
    }

    pub(in crate::files) fn create_missing_label_error(&self) -> FileError {
        FileErrorKind::MissingLabelColumn { found: quote_names(self.table.column_names()) }
            .with_path(self.table.path())
    }

    /// The `ids` of the batch are empty if the table has no id column. Also returns whether the
    /// table has ended.
    pub(in crate::files) fn read_batch(
        &mut self,
        max_rows: usize,
    ) -> Result<(Batch, bool), FileError> {
        let mut batch = Batch::default();
        let mut row_values = Vec::new();
        for row in 0..max_rows {
            if row > 0 && self.table.would_block() {
                break;
            }
            if !self.table.advance_row()? {
                return Ok((batch, true));
            }
            self.read_content(&mut batch, &mut row_values)?;
            let table = &self.table;
            if let Some(column) = self.columns.label {
                let label = table.parse_label(column)?;
                if self.is_label_inferred
                    && let Some(value) = parse_decimal(&label, &mut String::new())
                        .filter(|value| value.fract().abs() > 0.0)
                {
                    return Err(
                        table.locate_error(column, FileErrorKind::FractionalLabel { value })
                    );
                }
                batch.labels.push(label);
            }
            if let Some(column) = self.columns.group {
                batch.groups.push(table.parse_group(column)?);
            }
            // A column of this name may hold something else, such as an image.
            if let Some(column) = self.columns.id {
                batch.ids.push(table.get_text(column).unwrap_or_default().into_owned());
            }
        }
        Ok((batch, false))
    }

    fn read_content(
        &mut self,
        batch: &mut Batch,
        row_values: &mut Vec<f64>,
    ) -> Result<(), FileError> {
        let table = &mut self.table;
        for &column in &self.unnamed_columns {
            let cell = table.get_text(column)?;
            if !cell.is_empty() {
                return Err(table.locate_error(
                    column,
                    FileErrorKind::UnnamedColumn { value: quote_text(&cell) },
                ));
            }
        }
        let (columns, cell_len) = match &self.columns.content {
            Content::Text(column) => {
                batch.texts.push(table.get_text(*column)?.trim().into());
                return Ok(());
            }
            Content::List { column, len } => (std::slice::from_ref(column), *len),
            Content::Features(columns) => (&columns[..], 1),
        };
        row_values.clear();
        for (index, &column) in columns.iter().enumerate() {
            table.append_numbers(column, row_values)?;
            let actual = row_values.len() - index * cell_len;
            if actual != cell_len {
                return Err(table.locate_error(
                    column,
                    FileErrorKind::ListLengthMismatch { expected: cell_len, actual },
                ));
            }
        }
        append_row(&mut batch.values, row_values)
            .map_err(|(channel, kind)| table.locate_error(columns[channel / cell_len], kind))
    }
}

/// The names of the columns that a table was read from. An array has none.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ColumnNames {
    /// One per channel, for a header with one column per feature.
    pub features: Option<Vec<String>>,
    /// The column of the texts.
    pub text: Option<String>,
    /// The column of the labels.
    pub label: Option<String>,
    /// The column of the groups.
    pub group: Option<String>,
    /// Columns beside the features that were skipped, although their names are not reserved.
    pub metadata: Vec<String>,
}
