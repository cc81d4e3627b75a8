//! Normalisation of text from files, and its formatting in error messages.

use unicode_normalization::UnicodeNormalization;

const MAX_QUOTED_CHARS: usize = 40;
const MAX_LISTED_NAMES: usize = 8;

/// Trims a class or column name and converts it to Unicode NFC, the form in which names are
/// compared.
pub fn normalize_name(name: &str) -> String {
    trim_text(name).nfc().collect()
}

/// Trims Unicode whitespace, and the byte-order marks that concatenated files contain.
pub(super) fn trim_text(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}')
}

/// Truncates and quotes `text`, and escapes its control characters.
pub(super) fn quote_text(text: &str) -> String {
    match text.char_indices().nth(MAX_QUOTED_CHARS) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// Quotes and joins the first [`MAX_LISTED_NAMES`] of `names`.
pub(super) fn quote_names(names: &[String]) -> String {
    let quoted: Vec<_> = names.iter().take(MAX_LISTED_NAMES).map(|name| quote_text(name)).collect();
    match names.len() {
        0 => "no names".into(),
        1..=MAX_LISTED_NAMES => quoted.join(", "),
        count => format!("{} and {} more", quoted.join(", "), count - MAX_LISTED_NAMES),
    }
}
