//! Parsing of numbers with a decimal point or a decimal comma.

use super::error::FileErrorKind;
use super::text::quote_text;

pub(super) const UNICODE_MINUS: char = '\u{2212}';
pub(super) const DECIMAL_SEPARATORS: [char; 2] = ['.', ','];

/// Parses the numbers of one file, and checks that all use the same decimal separator.
pub(super) struct DecimalParser {
    /// The decimal separator that is conventional for the file's delimiter.
    default_separator: char,
    /// The first decimal separator in the file, and the quoted cell that contains it.
    first_separator: Option<(char, String)>,
    /// Whether `first_separator` is known not to be a thousands separator.
    is_confirmed: bool,
    buffer: String,
}

impl DecimalParser {
    pub(super) fn new(delimiter: u8) -> Self {
        Self {
            default_separator: if delimiter == b';' { ',' } else { '.' },
            first_separator: None,
            is_confirmed: false,
            buffer: String::new(),
        }
    }

    /// Whether every separator so far could also be a thousands separator, as in 1,234.
    pub(super) fn is_ambiguous(&self) -> bool {
        self.first_separator.is_some() && !self.is_confirmed
    }

    pub(super) fn parse(&mut self, cell: &str) -> Result<f64, FileErrorKind> {
        if self.is_confirmed
            && matches!(self.first_separator, Some(('.', _)))
            && let Ok(value) = cell.parse::<f64>()
        {
            return Ok(value);
        }
        let value =
            parse_decimal(cell, &mut self.buffer).ok_or_else(|| classify_parse_error(cell))?;
        if let Some(separator) = cell.chars().find(|c| DECIMAL_SEPARATORS.contains(c)) {
            let (first_separator, first_cell) =
                self.first_separator.get_or_insert_with(|| (separator, quote_text(cell)));
            if separator != *first_separator {
                return Err(FileErrorKind::MixedDecimalSeparators {
                    value: quote_text(cell),
                    previous: first_cell.clone(),
                });
            }
            self.is_confirmed = self.is_confirmed
                || separator == self.default_separator
                || !is_grouped_integer(cell);
        }
        Ok(value)
    }
}

/// Parses `text` with either decimal separator. Reusing `buffer` avoids an allocation per cell.
pub(super) fn parse_decimal(text: &str, buffer: &mut String) -> Option<f64> {
    buffer.clear();
    buffer.extend(text.chars().map(|c| match c {
        ',' => '.',
        UNICODE_MINUS => '-',
        c => c,
    }));
    buffer.parse().ok()
}

fn classify_parse_error(cell: &str) -> FileErrorKind {
    let integer_part = cell.rsplit_once(DECIMAL_SEPARATORS).map_or(cell, |(integer, _)| integer);
    if cell.is_empty() {
        FileErrorKind::EmptyCell
    } else if is_grouped_integer(cell) || is_grouped_integer(integer_part) {
        FileErrorKind::ThousandsSeparator { value: quote_text(cell) }
    } else {
        FileErrorKind::NotANumber { value: quote_text(cell) }
    }
}

fn is_digit_separator(c: char) -> bool {
    matches!(c, '.' | ',' | '\'' | ' ' | '\u{a0}' | '\u{202f}')
}

pub(super) fn strip_sign(text: &str) -> &str {
    text.strip_prefix(['-', '+', UNICODE_MINUS]).unwrap_or(text)
}

/// Whether `text` could be an integer with thousands separators.
pub(super) fn is_grouped_integer(text: &str) -> bool {
    let is_digits = |group: &str| group.bytes().all(|byte| byte.is_ascii_digit());
    strip_sign(text).split_once(is_digit_separator).is_some_and(|(first, rest)| {
        (1..=3).contains(&first.len())
            && !first.starts_with('0')
            && is_digits(first)
            && rest.split(is_digit_separator).all(|group| group.len() == 3 && is_digits(group))
    })
}

/// Whether `cell` is a number, even a malformed or missing one, rather than a name.
pub(super) fn is_numeric_cell(cell: &str) -> bool {
    let is_digit = |c: char| c.is_ascii_digit();
    let has_only_digits = strip_sign(cell).chars().all(|c| is_digit(c) || is_digit_separator(c));
    (has_only_digits && cell.ends_with(is_digit))
        || parse_decimal(cell, &mut String::new()).is_some()
        || matches!(cell, "NA" | "N/A" | "n/a" | "#N/A")
}
