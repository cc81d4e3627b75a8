//! Plain text from a file or from stdin, with one sample per line.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use super::cursor::Table;
use super::header::TEXT_COLUMNS;
use super::rows::create_text_decoder;
use crate::files::error::{FileError, FileErrorKind, Location};
use crate::files::format::STDIN_PATH;
use crate::files::limits::MAX_LINE_BYTES;
use crate::files::text::trim_text;

/// A table of one column. A blank line is a row, so that output rows match input lines.
pub(in crate::files) struct TextLines {
    path: PathBuf,
    reader: BufReader<Box<dyn Read>>,
    /// The rest of a line that contains carriage returns.
    pending_lines: VecDeque<String>,
    line_number: u64,
    current_line: String,
    column_names: [String; 1],
}

impl TextLines {
    pub(in crate::files) fn open(path: &Path) -> Result<Self, FileError> {
        let source: Box<dyn Read> = if path == Path::new(STDIN_PATH) {
            Box::new(create_text_decoder(io::stdin()))
        } else {
            let file =
                File::open(path).map_err(|error| FileErrorKind::from(error).with_path(path))?;
            Box::new(create_text_decoder(file))
        };
        Ok(Self {
            path: path.into(),
            reader: BufReader::with_capacity(1 << 16, source),
            pending_lines: VecDeque::new(),
            line_number: 0,
            current_line: String::new(),
            column_names: [TEXT_COLUMNS[0].into()],
        })
    }

    /// The number of the line that was read last.
    pub(super) fn line_number(&self) -> u64 {
        self.line_number
    }

    pub(super) fn read_line(&mut self) -> Result<Option<String>, FileError> {
        self.line_number += 1;
        if self.pending_lines.is_empty() {
            self.fill_pending_lines().map_err(|kind| self.locate_error(0, kind))?;
        }
        Ok(self.pending_lines.pop_front())
    }

    fn fill_pending_lines(&mut self) -> Result<(), FileErrorKind> {
        let mut bytes = Vec::new();
        if self.reader.by_ref().take(MAX_LINE_BYTES as u64 + 1).read_until(b'\n', &mut bytes)?
            > MAX_LINE_BYTES
        {
            return Err(FileErrorKind::LineTooLong);
        }
        // UTF-16 without a byte-order mark decodes as UTF-8 with NUL characters.
        let text = String::from_utf8(bytes)
            .ok()
            .filter(|text| !text.contains('\0'))
            .ok_or(FileErrorKind::NotUtf8)?;
        if !text.is_empty() {
            self.pending_lines
                .extend(text.trim_end_matches(['\r', '\n']).split('\r').map(String::from));
        }
        Ok(())
    }
}

impl Table for TextLines {
    fn path(&self) -> &Path {
        &self.path
    }

    fn column_names(&self) -> &[String] {
        &self.column_names
    }

    fn advance_row(&mut self) -> Result<bool, FileError> {
        let Some(line) = self.read_line()? else { return Ok(false) };
        self.current_line = line;
        Ok(true)
    }

    fn would_block(&self) -> bool {
        self.path == Path::new(STDIN_PATH)
            && self.pending_lines.is_empty()
            && self.reader.buffer().is_empty()
    }

    fn get_text(&self, _: usize) -> Result<Cow<'_, str>, FileError> {
        Ok(trim_text(&self.current_line).into())
    }

    fn append_numbers(&mut self, column: usize, _: &mut Vec<f64>) -> Result<(), FileError> {
        Err(self.locate_error(column, FileErrorKind::UnsupportedFormat))
    }

    fn locate_error(&self, _: usize, kind: FileErrorKind) -> FileError {
        kind.at(&self.path, Location::Line(self.line_number))
    }
}
