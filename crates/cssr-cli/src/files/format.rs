//! File format detection by extension.

use std::path::Path;

/// The path that stands for stdin, which is read as one text per line.
pub const STDIN_PATH: &str = "-";

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Format {
    Array(ArrayFormat),
    Table(TableFormat),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ArrayFormat {
    Npy,
    Npz,
    Safetensors,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TableFormat {
    Csv,
    JsonLines,
    Parquet,
    TextLines,
}

impl Format {
    pub(super) fn from_path(path: &Path) -> Option<Self> {
        if path == Path::new(STDIN_PATH) {
            return Some(Self::Table(TableFormat::TextLines));
        }
        match path.extension()?.to_str()?.to_ascii_lowercase().as_str() {
            "npy" => Some(Self::Array(ArrayFormat::Npy)),
            "npz" => Some(Self::Array(ArrayFormat::Npz)),
            "safetensors" => Some(Self::Array(ArrayFormat::Safetensors)),
            "csv" | "tsv" => Some(Self::Table(TableFormat::Csv)),
            "jsonl" | "ndjson" | "json" => Some(Self::Table(TableFormat::JsonLines)),
            "parquet" | "pq" => Some(Self::Table(TableFormat::Parquet)),
            "txt" => Some(Self::Table(TableFormat::TextLines)),
            _ => None,
        }
    }
}

/// Whether `path` is `-`, or has the extension of NumPy, safetensors, CSV, TSV, JSON Lines, Parquet
/// or plain text, ignoring case.
pub fn is_sample_file(path: &Path) -> bool {
    Format::from_path(path).is_some()
}

/// Whether `path` is `-` or a `.txt` file.
pub fn is_text_file(path: &Path) -> bool {
    Format::from_path(path) == Some(Format::Table(TableFormat::TextLines))
}
