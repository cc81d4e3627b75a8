//! Formatting of names and fractions for a terminal or a spreadsheet.

use std::borrow::Cow;
use std::path::Path;

/// The rates for which `fit --estimate` and `eval` show what would be rejected.
pub const COMPARED_ACCEPT_RATES: [f64; 5] = [0.99, 0.95, 0.9, 0.85, 0.8];
const MAX_TEXT_CHARS: usize = 100;

/// Escapes control characters, so that a name from the data cannot inject terminal sequences.
pub fn escape_control_chars(text: &str) -> Cow<'_, str> {
    if !text.contains(char::is_control) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() {
            escaped.extend(c.escape_default());
        } else {
            escaped.push(c);
        }
    }
    escaped.into()
}

/// Joins `names` with commas, and elides the middle of a list of more than 10.
pub fn format_names(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let names: Vec<_> = names.into_iter().map(|name| name.as_ref().to_owned()).collect();
    match names.len() {
        ..=10 => names.join(", "),
        count => format!(
            "{}, …, {} ({count} in total)",
            names[..6].join(", "),
            names[count - 3..].join(", ")
        ),
    }
}

/// Formats `fraction` as a percentage with one decimal, without the `%` sign.
pub fn format_percent(fraction: f64) -> String {
    if fraction.is_nan() { "n/a".into() } else { format!("{:.1}", 100.0 * fraction) }
}

pub fn format_path(path: &Path) -> String {
    escape_control_chars(&path.to_string_lossy()).into_owned()
}

/// Shortens `text` to about one line.
pub fn truncate_text(text: &str) -> Cow<'_, str> {
    match text.char_indices().nth(MAX_TEXT_CHARS) {
        Some((end, _)) => format!("{}…", &text[..end]).into(),
        None => text.into(),
    }
}

/// Prefixes `text` with `'` if a spreadsheet would evaluate it as a formula.
pub fn escape_csv_formula(text: &str) -> Cow<'_, str> {
    let is_formula =
        text.trim_start().starts_with(['=', '+', '-', '@']) && text.parse::<i64>().is_err();
    if is_formula { format!("'{text}").into() } else { text.into() }
}
