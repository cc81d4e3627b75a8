//! Streaming of embeddings or texts with their labels, groups and ids, in batches.

use std::path::Path;

use super::array::{ArrayReader, ArrayRole};
use super::batch::Batch;
use super::error::{FileError, FileErrorKind};
use super::format::{ArrayFormat, Format, TableFormat};
use super::label_reader::LabelReader;
use super::label_role::LabelRole;
use super::options::{ColumnOptions, GroupSource};
use super::table::{ColumnNames, SampleTable};

/// The source of the labels of a [`SampleFile`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LabelSource<'a> {
    /// No labels are read. Any in the file are skipped, even empty ones.
    Ignored,
    /// The file's label column or `labels` array.
    SameFile,
    /// A table's label column, if it has one.
    Optional,
    /// Another file: an array, or text with one label per line and an optional `label` header.
    SeparateFile(&'a Path),
}

/// A streaming reader of embeddings or of texts. Its memory use does not depend on the row count.
pub struct SampleFile {
    content_reader: ContentReader,
    label_reader: Option<LabelReader>,
    group_reader: Option<LabelReader>,
    id_reader: Option<ArrayReader>,
    rows_read: usize,
    is_exhausted: bool,
}

enum ContentReader {
    Array(ArrayReader),
    Table(Box<SampleTable>),
}

impl SampleFile {
    /// Opens a file of a [supported format](super::is_sample_file), or stdin for `-`, and reads its header.
    ///
    /// # Errors
    ///
    /// If the file is unreadable, corrupt or empty, lacks the features or the labels, or exceeds a
    /// limit such as [`cssr::scores::MAX_EMBEDDING_CHANNELS`].
    pub fn open(path: &Path, label_source: LabelSource<'_>) -> Result<Self, FileError> {
        Self::open_with_options(path, label_source, ColumnOptions::default())
    }

    /// Like [`open`](Self::open), and selects the columns and the groups according to `options`.
    ///
    /// # Errors
    ///
    /// As [`open`](Self::open), or if a named column or the source of the groups is missing or invalid.
    pub fn open_with_options(
        path: &Path,
        label_source: LabelSource<'_>,
        options: ColumnOptions<'_>,
    ) -> Result<Self, FileError> {
        let format = Format::from_path(path)
            .ok_or_else(|| FileErrorKind::UnsupportedFormat.with_path(path))?;
        let requires_labels = label_source == LabelSource::SameFile;
        if requires_labels
            && matches!(
                format,
                Format::Array(ArrayFormat::Npy) | Format::Table(TableFormat::TextLines)
            )
        {
            path.metadata().map_err(|error| FileErrorKind::from(error).with_path(path))?;
            return Err(FileErrorKind::LabelFileRequired.with_path(path));
        }
        let content_reader = match format {
            Format::Array(format) => {
                ContentReader::Array(ArrayReader::open(path, format, ArrayRole::Features)?)
            }
            Format::Table(format) => {
                let has_labels = requires_labels || label_source == LabelSource::Optional;
                let table = SampleTable::open(path, format, has_labels, options)?;
                if requires_labels && table.describe_columns().label.is_none() {
                    return Err(table.create_missing_label_error());
                }
                ContentReader::Table(Box::new(table))
            }
        };
        let mut file = Self {
            content_reader,
            label_reader: None,
            group_reader: None,
            id_reader: None,
            rows_read: 0,
            is_exhausted: false,
        };
        let row_count = file.row_count();
        let open_reader =
            |path: &Path, role: LabelRole| LabelReader::open(path, role, row_count).map(Some);
        let archive_format = match format {
            Format::Array(format @ (ArrayFormat::Npz | ArrayFormat::Safetensors)) => Some(format),
            _ => None,
        };
        file.label_reader = match label_source {
            LabelSource::SameFile if archive_format.is_some() => {
                open_reader(path, LabelRole::Class)?
            }
            LabelSource::SeparateFile(label_path) => open_reader(label_path, LabelRole::Class)?,
            _ => None,
        };
        file.group_reader = match options.group_source {
            GroupSource::SameFile if archive_format.is_some() => {
                match open_reader(path, LabelRole::Group) {
                    Err(FileError { kind: FileErrorKind::MissingArray { .. }, .. }) => None,
                    result => result?,
                }
            }
            GroupSource::ColumnOrFile(group_path) if file.describe_columns().group.is_none() => {
                open_reader(group_path, LabelRole::Group)?
            }
            _ => None,
        };
        // An array of this name that is not one id per sample is something else.
        let id_reader =
            archive_format.and_then(|format| ArrayReader::open(path, format, ArrayRole::Ids).ok());
        file.id_reader = id_reader.filter(|reader| Some(reader.row_count()) == row_count);
        Ok(file)
    }

    /// The embedding dimension; `None` for text.
    pub fn channels(&self) -> Option<usize> {
        match &self.content_reader {
            ContentReader::Array(array) => Some(array.column_count()),
            ContentReader::Table(table) => table.channels(),
        }
    }

    /// The sample count, if the header declares it.
    pub fn row_count(&self) -> Option<usize> {
        match &self.content_reader {
            ContentReader::Array(array) => Some(array.row_count()),
            ContentReader::Table(_) => None,
        }
    }

    /// Whether it is a table, as opposed to an array.
    pub fn is_table(&self) -> bool {
        matches!(self.content_reader, ContentReader::Table(_))
    }

    /// The names of the columns that are read.
    pub fn describe_columns(&self) -> ColumnNames {
        match &self.content_reader {
            ContentReader::Array(_) => ColumnNames::default(),
            ContentReader::Table(table) => table.describe_columns(),
        }
    }

    /// Reads 1 to `max_rows.max(1)` samples, or returns `None` at the end of the file.
    ///
    /// # Errors
    ///
    /// If a row, value, label or group id is invalid. A checksum mismatch, a count mismatch and an
    /// ambiguous decimal separator may be detected only at the end, so read until `None`.
    pub fn read_batch(&mut self, max_rows: usize) -> Result<Option<Batch>, FileError> {
        let first_row = self.rows_read;
        let mut batch = self.read_content(max_rows.max(1))?;
        let batch_size = self.rows_read - first_row;
        if let Some(reader) = &mut self.id_reader {
            batch.ids = reader.read_ids(batch_size)?;
        }
        batch.ids.resize(batch_size, String::new());
        for (row, id) in (first_row..).zip(&mut batch.ids).filter(|(_, id)| id.is_empty()) {
            *id = row.to_string();
        }
        // Requesting one extra label with the last batch detects surplus labels.
        let label_count = batch_size + usize::from(self.is_exhausted);
        let mut mismatched_reader = None;
        for (reader, labels) in [
            (&mut self.label_reader, &mut batch.labels),
            (&mut self.group_reader, &mut batch.groups),
        ] {
            let Some(open_reader) = reader else { continue };
            *labels = open_reader.read_labels(label_count)?;
            if labels.len() != batch_size {
                mismatched_reader = reader.take().map(|reader| (reader, first_row + labels.len()));
                break;
            }
        }
        if let Some((mut reader, mut label_count)) = mismatched_reader {
            while let count @ 1.. = reader.read_labels(1024)?.len() {
                label_count += count;
            }
            while !self.is_exhausted {
                self.read_content(1024)?;
            }
            return Err(reader.create_count_error(label_count, self.rows_read));
        }
        Ok((batch_size > 0).then_some(batch))
    }

    fn read_content(&mut self, max_rows: usize) -> Result<Batch, FileError> {
        let batch = match &mut self.content_reader {
            _ if self.is_exhausted => Batch::default(),
            ContentReader::Array(array) => {
                self.is_exhausted = max_rows >= array.row_count() - self.rows_read;
                Batch { values: array.read_features(max_rows)?, ..Batch::default() }
            }
            ContentReader::Table(table) => {
                let (batch, is_exhausted) = table.read_batch(max_rows)?;
                self.is_exhausted = is_exhausted;
                batch
            }
        };
        self.rows_read +=
            self.channels().map_or(batch.texts.len(), |channels| batch.values.len() / channels);
        Ok(batch)
    }
}
