//! Line counting and the row size limit, below the CSV parser.

use std::io::{self, BufRead, Read};

use crate::files::limits::MAX_LINE_BYTES;

/// Yields at most one line per `read`. The `csv` crate has no row size limit, and its line numbers
/// are wrong after a blank line or a carriage return.
pub(super) struct LineReader {
    inner: Box<dyn BufRead + Send>,
    last_byte: u8,
    line_number: u64,
    row_start_line: u64,
    /// The bytes read since `start_row`, excluding leading blank lines.
    row_size: usize,
    is_eof: bool,
}

impl LineReader {
    pub(super) fn new(inner: impl BufRead + Send + 'static) -> Self {
        Self {
            inner: Box::new(inner),
            last_byte: b'\n',
            line_number: 0,
            row_start_line: 0,
            row_size: 0,
            is_eof: false,
        }
    }

    pub(super) fn start_row(&mut self) {
        self.row_size = 0;
    }

    pub(super) fn row_start_line(&self) -> u64 {
        self.row_start_line
    }

    pub(super) fn is_row_too_long(&self) -> bool {
        self.row_size > MAX_LINE_BYTES
    }

    pub(super) fn is_eof(&self) -> bool {
        self.is_eof
    }
}

impl Read for LineReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let available = self.inner.fill_buf()?;
        self.is_eof = available.is_empty();
        let available = &available[..available.len().min(buffer.len())];
        let Some(&first_byte) = available.first() else { return Ok(0) };
        let byte_count =
            memchr::memchr2(b'\r', b'\n', available).map_or(available.len(), |end| end + 1);
        buffer[..byte_count].copy_from_slice(&available[..byte_count]);
        self.inner.consume(byte_count);

        if self.last_byte == b'\n' || (self.last_byte == b'\r' && first_byte != b'\n') {
            self.line_number += 1;
        }
        self.last_byte = buffer[byte_count - 1];
        if self.row_size == 0 {
            self.row_start_line = self.line_number;
        }
        if self.row_size > 0 || !matches!(first_byte, b'\r' | b'\n') {
            self.row_size += byte_count;
        }
        if self.is_row_too_long() {
            return Err(io::ErrorKind::InvalidData.into());
        }
        Ok(byte_count)
    }
}
