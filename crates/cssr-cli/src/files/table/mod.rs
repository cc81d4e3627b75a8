//! Tables: CSV in the dialects of pandas, R and spreadsheets, JSON Lines, Parquet and plain text.

mod columns;
mod cursor;
mod header;
mod jsonl;
mod lines;
mod parquet_file;
mod reader;
mod records;
mod rows;
mod samples;
mod text_lines;

pub(super) use cursor::Table;
pub(super) use reader::{TableLayout, TableReader};
pub use samples::ColumnNames;
pub(super) use samples::SampleTable;
