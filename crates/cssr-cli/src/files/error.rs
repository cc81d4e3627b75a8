//! The error type of the readers.

use std::path::{Path, PathBuf};
use std::{fmt, io};

use super::limits::MAX_LINE_BYTES;

/// A file of embeddings, labels, groups or scores is unreadable or invalid. Match on its `kind`.
#[derive(Debug, thiserror::Error)]
#[error("{}{location}: {kind}", path.display())]
pub struct FileError {
    /// The path of the file.
    pub path: PathBuf,
    /// The location of the error in the file.
    pub location: Location,
    /// The cause.
    pub kind: FileErrorKind,
}

/// A location in a file. Line numbers are one-based; array indices are zero-based.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "the fields are the coordinates")]
pub enum Location {
    /// The whole file.
    File,
    /// A line of text.
    Line(u64),
    /// A table cell. `column` is the quoted column name, or else the one-based column number.
    Cell { line: u64, column: String },
    /// A cell of a binary table, with a one-based `row`.
    Field { row: u64, column: String },
    /// An element of the `labels` array.
    Label(usize),
    /// An element of the `groups` array.
    Group(usize),
    /// An element of the `features` array.
    Feature { row: usize, column: usize },
}

impl fmt::Display for Location {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File => Ok(()),
            Self::Line(line) => write!(formatter, ", line {line}"),
            Self::Cell { line, column } => write!(formatter, ", line {line}, column {column}"),
            Self::Field { row, column } => write!(formatter, ", row {row}, column {column}"),
            Self::Label(row) => write!(formatter, ", labels[{row}]"),
            Self::Group(row) => write!(formatter, ", groups[{row}]"),
            Self::Feature { row, column } => write!(formatter, ", features[{row}, {column}]"),
        }
    }
}

/// The cause of a [`FileError`]. Text from the file is quoted, and truncated if it is long.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each message names its fields")]
pub enum FileErrorKind {
    /// The file could not be read.
    #[error("cannot read the file: {0}; check the path and its permissions")]
    Read(io::Error),
    /// A Fortran-order array could not be extracted to a temporary file.
    #[error("cannot extract the array to the temporary directory: {0}; free some space there")]
    Extract(io::Error),
    /// The extension is not supported.
    #[error(
        "unsupported file extension; pass an .npy, .npz, .safetensors, .csv, .tsv, .jsonl, .parquet or .txt file"
    )]
    UnsupportedFormat,
    /// The content does not conform to the format.
    #[error("the file is corrupt or does not match its extension ({cause}); copy or save it again")]
    Malformed { cause: String },
    /// The data size differs from the size that a header declares.
    #[error(
        "data size mismatch: expected {expected} bytes from the header, got {actual}; copy or \
         save the file again"
    )]
    SizeMismatch { expected: u64, actual: u64 },
    /// A size exceeds its limit.
    #[error("the {quantity} is {actual}, above the limit of {limit}; reduce it")]
    LimitExceeded { quantity: &'static str, actual: u64, limit: usize },
    /// The file has no samples.
    #[error("the file has no data rows; pass a file with at least one")]
    NoRows,
    /// The label count is not the row count.
    #[error(
        "got {label_count} labels for {row_count} rows of features; give one label per row, with \
         no header other than `label`"
    )]
    LabelCountMismatch { label_count: usize, row_count: usize },
    /// The count of group ids is not the row count.
    #[error(
        "got {group_count} group ids for {row_count} rows of features; give one id per row, with \
         no header other than `group`"
    )]
    GroupCountMismatch { group_count: usize, row_count: usize },

    /// The file has no array with this name.
    #[error("missing array `{name}` (found {found}); save the {name} under that name")]
    MissingArray { name: &'static str, found: String },
    /// Labels are required, and the format cannot store them.
    #[error("this format contains no labels; pass them with --labels")]
    LabelFileRequired,
    /// The array contains Python objects.
    #[error(
        "the {name} are pickled Python objects, which are not supported; save labels and groups \
         with `.astype(str)`, and features with `.astype('float32')`"
    )]
    Pickled { name: &'static str },
    /// The dtype is neither numeric nor, for labels, a string type.
    #[error(
        "the {name} have the unsupported dtype {dtype}; save features as float32, and labels and \
         groups as integers or strings"
    )]
    UnsupportedDtype { name: &'static str, dtype: String },
    /// The features are not a matrix.
    #[error("the features have the shape {shape:?}; pool or reshape them to [samples, channels]")]
    FeatureShape { shape: Vec<usize> },
    /// The labels are not a vector.
    #[error(
        "the labels have the shape {shape:?}; give one per sample (if one-hot, use `.argmax(1)`)"
    )]
    LabelShape { shape: Vec<usize> },
    /// The group ids are not a vector.
    #[error("the groups have the shape {shape:?}; give one id per sample")]
    GroupShape { shape: Vec<usize> },

    /// The file is binary, or text in an unsupported encoding.
    #[error("the text is not valid UTF-8; save it as UTF-8 (in a spreadsheet, \"CSV UTF-8\")")]
    NotUtf8,
    /// A row is longer than [`MAX_LINE_BYTES`].
    #[error("the row exceeds {} bytes; shorten it, or close its quotes", MAX_LINE_BYTES)]
    LineTooLong,
    /// A quoted cell extends to the end of the file, or over other rows.
    #[error("unterminated quote; close or remove it")]
    UnterminatedQuote,
    /// The table has no column with this name.
    #[error("missing column `{name}` (found {found}); add that name to the header row")]
    MissingColumn { name: String, found: String },
    /// The table has no column with a conventional name for labels.
    #[error(
        "missing column `label` (found {found}); add that name to the header row, or pass --label-column"
    )]
    MissingLabelColumn { found: String },
    /// The table has only some of a model's feature columns.
    #[error(
        "the file has some of the model's columns, but not {missing}; use the column names of the training data"
    )]
    MissingModelColumns { missing: String },
    /// A line is not a JSON object.
    #[error("invalid JSON ({cause}); write one object per line, with finite numbers")]
    InvalidJson { cause: String },
    /// A label, a group id or a text is a list or an object.
    #[error("the value is a list or an object; give one string or number")]
    NotAScalar,
    /// The lists of a column differ in length.
    #[error(
        "list length mismatch: expected {expected}, got {actual}; give every row one embedding of the same dimension"
    )]
    ListLengthMismatch { expected: usize, actual: usize },
    /// The first row may be a sample or a header.
    #[error(
        "the row may be a sample or the numbers of the columns; add a header row such as f0,f1 in its place or above it"
    )]
    AmbiguousHeader,
    /// The source of the groups is neither a column nor a file.
    #[error(
        "{name} is neither a column (found {found}) nor a file; pass a column name or a file of \
         group ids with --groups"
    )]
    GroupSourceNotFound { name: String, found: String },
    /// Several columns have the name of a required column.
    #[error(
        "duplicate column `{name}`; remove or rename one, or choose with --label-column or --text-column"
    )]
    DuplicateColumn { name: String },
    /// The table has only label, group, id and index columns.
    #[error("no feature columns (found {found}); add one column per feature")]
    NoFeatures { found: String },
    /// The cell count of a row is not the column count.
    #[error(
        "cell count mismatch: expected {expected}, got {actual}; give every row one cell per \
         column, and quote cells that contain the delimiter"
    )]
    CellCountMismatch { expected: usize, actual: usize },
    /// A column between the features has values but no name.
    #[error("{value} is in an unnamed column; name the column or remove it")]
    UnnamedColumn { value: String },
    /// A row equals a numeric header.
    #[error("the row may be a sample or a repeated header; remove it, or name the columns f0, f1")]
    AmbiguousRow,
    /// The first cell of the last row is "Total".
    #[error("the last row appears to be a total; remove it, or move it up if it is a sample")]
    TotalRow,

    /// A numeric cell is empty.
    #[error("the cell is empty; enter a number or remove the row")]
    EmptyCell,
    /// A numeric cell contains text.
    #[error(
        "{value} is not a number; write one number per cell, delimited by commas, semicolons or \
         tabs, or remove the row or the column; if it is the text, pass --text-column"
    )]
    NotANumber { value: String },
    /// A number has, or may have, a thousands separator.
    #[error(
        "{value} may contain a thousands separator; save the file without them, with decimal \
         points and with commas as delimiters"
    )]
    ThousandsSeparator { value: String },
    /// The file has both decimal points and decimal commas.
    #[error(
        "{value} and the preceding {previous} have different decimal separators; use only one, \
         and no thousands separators"
    )]
    MixedDecimalSeparators { value: String, previous: String },
    /// A value is NaN or infinite.
    #[error("the value is {value}; give a finite number or remove the row")]
    NotFinite { value: f64 },
    /// A value overflows `f32`.
    #[error("{value:e} overflows a 32-bit float; scale the features down")]
    Overflow { value: f64 },
    /// A non-zero row underflows to all zeros in `f32`.
    #[error(
        "{value:e} and the rest of its row underflow to 0 as 32-bit floats; scale the features up"
    )]
    Underflow { value: f64 },
    /// A label is empty.
    #[error("the label is empty; enter a class or remove the row")]
    EmptyLabel,
    /// A label is a conventional marker for a missing value.
    #[error(
        "the label {value} marks a missing value; remove the row or, if it is a class, rename it"
    )]
    MissingLabel { value: String },
    /// A label in a float array is not an integer.
    #[error("the label {value} is not an integer; save labels as integers or strings")]
    FractionalLabel { value: f64 },
    /// A group id is empty, or a conventional marker for a missing value.
    #[error(
        "the group id is missing (got {value}); give every sample an id, and an independent \
         sample a unique one"
    )]
    MissingGroup { value: String },
    /// A group id in a float array is not an integer.
    #[error("the group id {value} is not an integer; save groups as integers or strings")]
    FractionalGroup { value: f64 },
    /// A prediction is not a known class.
    #[error(
        "{value} is not a known class; give the nearest known class, even for a rejected sample"
    )]
    PredictedUnknown { value: String },
}

impl FileErrorKind {
    pub(super) fn at(self, path: &Path, location: Location) -> FileError {
        FileError { path: path.into(), location, kind: self }
    }

    pub(super) fn with_path(self, path: &Path) -> FileError {
        self.at(path, Location::File)
    }

    pub(super) fn malformed(cause: impl fmt::Display) -> Self {
        Self::Malformed { cause: cause.to_string() }
    }
}

impl From<io::Error> for FileErrorKind {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{InvalidData, InvalidInput, UnexpectedEof};
        match error.kind() {
            InvalidData | InvalidInput | UnexpectedEof => Self::malformed(error),
            _ => Self::Read(error),
        }
    }
}

/// Converts `actual` to `usize`, or fails if it exceeds `limit`.
pub(super) fn check_limit(
    quantity: &'static str,
    actual: u64,
    limit: usize,
) -> Result<usize, FileErrorKind> {
    let value = usize::try_from(actual).ok().filter(|&value| value <= limit);
    value.ok_or(FileErrorKind::LimitExceeded { quantity, actual, limit })
}
