//! Readers for embeddings, texts, labels, groups and scores, in arrays and tables.

mod array;
mod batch;
mod decimal;

mod error;
mod float;
mod format;

mod group_table;
mod label_reader;
mod label_role;
mod labels;
mod limits;
mod options;
mod samples;
mod scores;
mod table;
mod text;

pub use array::encode_npz;
pub use batch::Batch;
pub use error::{FileError, FileErrorKind, Location};
pub use format::{STDIN_PATH, is_sample_file, is_text_file};
pub use group_table::{GroupRow, read_group_table};
pub use labels::is_unknown_label;
pub use limits::MAX_LINE_BYTES;
pub use options::{ColumnOptions, GroupSource};
pub use samples::{LabelSource, SampleFile};
pub use scores::{ScoreTable, read_scores};
pub use table::ColumnNames;
pub use text::normalize_name;
