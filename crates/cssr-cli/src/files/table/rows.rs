//! Splitting of a CSV file into rows of cells, with detection of its encoding and delimiter.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read};
use std::path::Path;

use csv::{ReaderBuilder, StringRecord};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::lines::LineReader;
use crate::files::decimal::is_numeric_cell;
use crate::files::error::FileErrorKind;
use crate::files::limits::MAX_LINE_BYTES;
use crate::files::text::trim_text;

/// The number of leading rows from which the delimiter and the header are detected.
pub(super) const LOOKAHEAD_ROWS: usize = 32;
/// The candidates. A tie goes to the later one, because commas may be decimal separators.
const DELIMITERS: [u8; 4] = *b",|;\t";
/// The ASCII unit separator. It does not occur in text, so each line stays one cell.
const NO_DELIMITER: u8 = 0x1f;

#[derive(Default)]
pub(super) struct Row {
    /// The line on which the row starts.
    pub(super) line: u64,
    pub(super) record: StringRecord,
}

impl Row {
    /// The trimmed cell at `column`, or an empty string past the end of the row.
    pub(super) fn cell(&self, column: usize) -> &str {
        let field = self.record.get(column).unwrap_or_default();
        let cell = trim_text(field);
        // `csv` treats a quote after a space as literal text.
        if !field.starts_with('"')
            && let Some(inner) = cell.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'))
        {
            return trim_text(inner);
        }
        cell
    }

    /// The cell count, excluding trailing empty cells.
    pub(super) fn cell_count(&self) -> usize {
        let last_column = (0..self.record.len()).rfind(|&column| !self.cell(column).is_empty());
        last_column.map_or(0, |column| column + 1)
    }

    pub(super) fn cells(&self) -> impl Iterator<Item = &str> {
        (0..self.cell_count()).map(|column| self.cell(column))
    }
}

pub(super) struct RowReader {
    reader: csv::Reader<LineReader>,
    pub(super) delimiter: u8,
}

impl RowReader {
    /// A delimiter that yields a header cell for which `is_header_name` holds is preferred.
    pub(super) fn open(
        path: &Path,
        is_delimited: bool,
        is_header_name: impl Fn(&str) -> bool,
    ) -> io::Result<Self> {
        let mut decoder = create_text_decoder(File::open(path)?);
        let mut prefix = Vec::new();
        decoder.by_ref().take(MAX_LINE_BYTES as u64).read_to_end(&mut prefix)?;
        let delimiter = match prefix[..] {
            _ if !is_delimited => NO_DELIMITER,
            [b's', b'e', b'p', b'=', delimiter, b'\r' | b'\n', ..]
                if DELIMITERS.contains(&delimiter) =>
            {
                prefix.drain(.."sep=;".len());
                delimiter
            }
            _ => find_header_delimiter(&prefix, is_header_name).unwrap_or_else(|| {
                DELIMITERS
                    .into_iter()
                    .max_by_key(|&delimiter| score_delimiter(&prefix, delimiter))
                    .unwrap_or(b',')
            }),
        };
        let text = BufReader::with_capacity(1 << 16, Cursor::new(prefix).chain(decoder));
        Ok(Self { reader: create_csv_reader(LineReader::new(text), delimiter), delimiter })
    }

    /// Reads the next non-empty row, or returns `false` at the end. Sets `row.line` on an error too.
    pub(super) fn read_row(&mut self, row: &mut Row) -> Result<bool, FileErrorKind> {
        loop {
            self.reader.get_mut().start_row();
            let result = self.reader.read_record(&mut row.record);
            let lines = self.reader.get_ref();
            row.line = lines.row_start_line();
            let last_cell = row.record.iter().next_back().unwrap_or_default();
            return match result.map_err(csv::Error::into_kind) {
                Err(_) if lines.is_row_too_long() => Err(FileErrorKind::LineTooLong),
                Err(csv::ErrorKind::Io(error)) => Err(error.into()),
                Err(_) => Err(FileErrorKind::NotUtf8),
                Ok(false) => Ok(false),
                // UTF-16 without a byte-order mark decodes as UTF-8 with NUL characters.
                Ok(true) if row.record.as_slice().contains('\0') => Err(FileErrorKind::NotUtf8),
                Ok(true) if lines.is_eof() && last_cell.contains(['\r', '\n']) => {
                    Err(FileErrorKind::UnterminatedQuote)
                }
                // A text that starts with a quote includes the next rows, in an unquoted TSV file.
                Ok(true)
                    if self.delimiter == b'\t'
                        && row
                            .record
                            .iter()
                            .any(|cell| cell.contains('\n') && cell.contains('\t')) =>
                {
                    Err(FileErrorKind::UnterminatedQuote)
                }
                Ok(true) if row.cell_count() == 0 => continue,
                Ok(true) => Ok(true),
            };
        }
    }
}

pub(super) fn create_text_decoder<R: Read>(bytes: R) -> impl Read + use<R> {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes)
}

/// Texts contain every delimiter, so only a header shows which one separates them. A header of one
/// cell has none.
fn find_header_delimiter(prefix: &[u8], is_header_name: impl Fn(&str) -> bool) -> Option<u8> {
    let find_header = |delimiter: u8| {
        let records =
            create_csv_reader(prefix, delimiter).into_byte_records().take(LOOKAHEAD_ROWS).flatten();
        let has_name = |record: &csv::ByteRecord| {
            record.iter().any(|cell| {
                is_header_name(trim_text(&String::from_utf8_lossy(cell)).trim_matches('"'))
            })
        };
        let (index, record) = records
            .enumerate()
            .find(|(index, record)| has_name(record) && (*index == 0 || record.len() > 1))?;
        Some((
            index,
            std::cmp::Reverse(record.len()),
            if record.len() > 1 { delimiter } else { NO_DELIMITER },
        ))
    };
    DELIMITERS.into_iter().filter_map(find_header).min().map(|(.., delimiter)| delimiter)
}

fn create_csv_reader<R: Read>(text: R, delimiter: u8) -> csv::Reader<R> {
    ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(text)
}

/// Counts the numeric cells and the multi-cell rows that `delimiter` yields in the leading rows.
fn score_delimiter(prefix: &[u8], delimiter: u8) -> (usize, usize) {
    let is_numeric = |cell: &[u8]| is_numeric_cell(trim_text(&String::from_utf8_lossy(cell)));
    let mut numeric_cell_count = 0;
    let mut split_row_count = 0;
    let records = create_csv_reader(prefix, delimiter).into_byte_records();
    for record in records.take(LOOKAHEAD_ROWS).flatten() {
        numeric_cell_count += record.iter().filter(|&cell| is_numeric(cell)).count();
        split_row_count += usize::from(record.len() > 1);
    }
    (numeric_cell_count, split_row_count)
}
