//! Streaming of an array's rows, in C or Fortran order.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};

use super::dtype::Dtype;
use super::raw::RawArray;
use super::{npy, npz, safetensors_file};
use crate::files::error::{FileError, FileErrorKind, Location, check_limit};
use crate::files::float::append_row;
use crate::files::format::ArrayFormat;
use crate::files::label_role::LabelRole;
use crate::files::limits::{MAX_CHANNELS, MAX_LABEL_BYTES};

#[derive(Clone, Copy)]
pub(in crate::files) enum ArrayRole {
    Features,
    Labels(LabelRole),
    Ids,
}

impl ArrayRole {
    /// In order of priority.
    fn array_names(self) -> &'static [&'static str] {
        match self {
            Self::Features => &["features", "embeddings", "embedding", "X", "x"],
            Self::Labels(role) => role.array_names(),
            Self::Ids => &["ids"],
        }
    }
}

enum DataSource {
    RowMajor(Box<dyn Read + Send>),
    ColumnMajor { file: File, offset: u64 },
}

pub(in crate::files) struct ArrayReader {
    path: PathBuf,
    dtype: Dtype,
    source: DataSource,
    row_count: usize,
    column_count: usize,
    next_row: usize,
}

impl ArrayReader {
    pub(in crate::files) fn open(
        path: &Path,
        format: ArrayFormat,
        role: ArrayRole,
    ) -> Result<Self, FileError> {
        let open_array = || -> Result<Self, FileErrorKind> {
            let file = File::open(path)?;
            let file_size = file.metadata()?.len();
            let names = role.array_names();
            let mut array = match format {
                ArrayFormat::Npy => npy::open_array(file, file_size, names[0]),
                ArrayFormat::Npz => npz::open_array(file, file_size, names),
                ArrayFormat::Safetensors => safetensors_file::open_array(file, file_size, names),
            }?;
            let (row_count, column_count) = validate_matrix(&array, role)?;
            let source = if !array.is_fortran_order || row_count == 1 || column_count == 1 {
                DataSource::RowMajor(array.data)
            } else if let Some(offset) = array.data_offset {
                DataSource::ColumnMajor { file: File::open(path)?, offset }
            } else {
                DataSource::ColumnMajor { file: copy_to_temp_file(&mut array.data)?, offset: 0 }
            };
            Ok(Self {
                path: path.into(),
                dtype: array.dtype,
                source,
                row_count,
                column_count,
                next_row: 0,
            })
        };
        open_array().map_err(|kind| kind.with_path(path))
    }

    pub(in crate::files) fn path(&self) -> &Path {
        &self.path
    }

    pub(in crate::files) fn row_count(&self) -> usize {
        self.row_count
    }

    pub(in crate::files) fn column_count(&self) -> usize {
        self.column_count
    }

    pub(in crate::files) fn read_features(
        &mut self,
        max_rows: usize,
    ) -> Result<Vec<f32>, FileError> {
        let dtype = self.dtype;
        let first_row = self.next_row;
        let byte_count = self.count_batch_bytes(max_rows);
        // `f32`, the common dtype, is read directly into the returned vector.
        let mut buffer = vec![0f32; byte_count.div_ceil(size_of::<f32>())];
        self.read_rows(&mut bytemuck::cast_slice_mut::<f32, u8>(&mut buffer)[..byte_count])?;
        // Unlike `all`, `count` has no early exit, so it is vectorised.
        if dtype.is_native_f32() && buffer.iter().filter(|value| !value.is_finite()).count() == 0 {
            return Ok(buffer);
        }

        let mut values = Vec::with_capacity(byte_count / dtype.size);
        let mut row_values = Vec::new();
        let bytes = &bytemuck::cast_slice::<f32, u8>(&buffer)[..byte_count];
        for (row, row_bytes) in (first_row..).zip(bytes.chunks_exact(self.row_size())) {
            let elements = row_bytes.chunks_exact(dtype.size);
            row_values.clear();
            row_values.extend(elements.map(|element| dtype.decode_number(element)));
            append_row(&mut values, &row_values)
                .map_err(|(column, kind)| kind.at(&self.path, Location::Feature { row, column }))?;
        }
        Ok(values)
    }

    pub(in crate::files) fn read_labels(
        &mut self,
        max_count: usize,
    ) -> Result<Vec<String>, FileError> {
        self.read_strings(max_count, Dtype::decode_label)
    }

    /// An id that cannot be decoded is empty.
    pub(in crate::files) fn read_ids(
        &mut self,
        max_count: usize,
    ) -> Result<Vec<String>, FileError> {
        self.read_strings(max_count, |dtype, bytes| {
            Ok(dtype.decode_text(bytes).unwrap_or_default())
        })
    }

    fn read_strings(
        &mut self,
        max_count: usize,
        decode: fn(Dtype, &[u8]) -> Result<String, FileErrorKind>,
    ) -> Result<Vec<String>, FileError> {
        let first_row = self.next_row;
        let mut bytes = vec![0u8; self.count_batch_bytes(max_count)];
        self.read_rows(&mut bytes)?;
        let decode_label = |(row, element): (usize, &[u8])| {
            let label = decode(self.dtype, element);
            label.map_err(|kind| kind.at(&self.path, Location::Label(row)))
        };
        (first_row..).zip(bytes.chunks_exact(self.dtype.size)).map(decode_label).collect()
    }

    /// The size of a row in bytes.
    fn row_size(&self) -> usize {
        self.column_count * self.dtype.size
    }

    fn count_batch_bytes(&self, max_rows: usize) -> usize {
        max_rows.min(self.row_count - self.next_row) * self.row_size()
    }

    /// Fills `bytes` with the next rows, in row-major and little-endian order.
    fn read_rows(&mut self, bytes: &mut [u8]) -> Result<(), FileError> {
        self.read_row_major(bytes)
            .map_err(|error| FileErrorKind::from(error).with_path(&self.path))?;
        self.dtype.convert_to_little_endian(bytes);
        self.next_row += bytes.len() / self.row_size();
        Ok(())
    }

    fn read_row_major(&mut self, bytes: &mut [u8]) -> io::Result<()> {
        let row_size = self.row_size();
        let element_size = self.dtype.size;
        let (file, offset) = match &mut self.source {
            DataSource::RowMajor(reader) => return reader.read_exact(bytes),
            DataSource::ColumnMajor { file, offset } => (file, *offset),
        };
        let mut column_bytes = vec![0u8; bytes.len() / self.column_count];
        for column in 0..self.column_count {
            let start = (column * self.row_count + self.next_row) * element_size;
            file.seek(SeekFrom::Start(offset + start as u64))?;
            file.read_exact(&mut column_bytes)?;
            let elements = column_bytes.chunks_exact(element_size);
            for (row, element) in bytes.chunks_exact_mut(row_size).zip(elements) {
                row[column * element_size..][..element_size].copy_from_slice(element);
            }
        }
        Ok(())
    }
}

/// Checks the shape and dtype of `array` for `role`. Returns its non-zero row and column counts.
fn validate_matrix(array: &RawArray, role: ArrayRole) -> Result<(usize, usize), FileErrorKind> {
    let are_all_one = |dims: &[usize]| dims.iter().all(|&dim| dim == 1);
    let (row_count, column_count) = match (role, array.shape.as_slice()) {
        (_, [0, ..]) => return Err(FileErrorKind::NoRows),
        (ArrayRole::Features, [column_count]) => (1, *column_count),
        (ArrayRole::Features, [row_count, column_count, rest @ ..])
            if *column_count > 0 && are_all_one(rest) =>
        {
            (*row_count, *column_count)
        }
        (ArrayRole::Features, shape) => {
            return Err(FileErrorKind::FeatureShape { shape: shape.to_vec() });
        }
        (_, []) => (1, 1),
        (_, [row_count, rest @ ..]) if are_all_one(rest) => (*row_count, 1),
        (_, shape) => {
            return Err(FileErrorKind::LabelShape { shape: shape.to_vec() });
        }
    };
    if let Some(length) = array.dtype.string_length() {
        if matches!(role, ArrayRole::Features) {
            let name = role.array_names()[0];
            return Err(FileErrorKind::UnsupportedDtype { name, dtype: "string".into() });
        }
        check_limit("label length in characters", length as u64, MAX_LABEL_BYTES)?;
    }
    check_limit("embedding dimension", column_count as u64, MAX_CHANNELS)?;
    Ok((row_count, column_count))
}

/// Copies `reader` to a seekable file, which is deleted when it is closed.
fn copy_to_temp_file(reader: &mut impl Read) -> Result<File, FileErrorKind> {
    let mut file = tempfile::tempfile().map_err(FileErrorKind::Extract)?;
    match io::copy(reader, &mut file) {
        Ok(_) => Ok(file),
        Err(error) if error.kind() == io::ErrorKind::StorageFull => {
            Err(FileErrorKind::Extract(error))
        }
        Err(error) => Err(error.into()),
    }
}
