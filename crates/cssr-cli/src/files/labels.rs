//! Parsing of labels into class names that do not depend on the file format.

use super::decimal::{
    DECIMAL_SEPARATORS, UNICODE_MINUS, is_grouped_integer, parse_decimal, strip_sign,
};
use super::error::{FileErrorKind, check_limit};
use super::limits::MAX_LABEL_BYTES;
use super::text::normalize_name;

/// The missing-value markers of R, Python, NumPy, pandas, spreadsheets and databases.
const MISSING_VALUE_MARKERS: [&str; 8] =
    ["NA", "nan", "NaN", "None", "<NA>", "#N/A", "NULL", "\\N"];

/// Whether `label` marks an unknown sample: `-1`, or `unknown` ignoring case.
pub fn is_unknown_label(label: &str) -> bool {
    label == "-1" || label.eq_ignore_ascii_case("unknown")
}

/// Converts `text` to a class name. "3.0" becomes "3", so that it matches an integer array.
pub(super) fn parse_label(text: &str) -> Result<String, FileErrorKind> {
    check_limit("label size in bytes", text.len() as u64, MAX_LABEL_BYTES)?;
    let name = normalize_name(text);
    if name.is_empty() {
        return Err(FileErrorKind::EmptyLabel);
    }
    if MISSING_VALUE_MARKERS.contains(&name.as_str()) {
        return Err(FileErrorKind::MissingLabel { value: name });
    }
    Ok(parse_float_label(&name).and_then(format_integer).unwrap_or(name))
}

/// Parses a label that was serialised as a float. Returns `None` for names such as 007 and 12e3.
fn parse_float_label(name: &str) -> Option<f64> {
    let is_zero_padded = matches!(strip_sign(name).as_bytes(), [b'0', b'0'..=b'9', ..]);
    let may_be_grouped = name.contains(',') && is_grouped_integer(name);
    let has_float_syntax = name.contains(DECIMAL_SEPARATORS)
        || name.starts_with(UNICODE_MINUS)
        || ["e+", "E+"].into_iter().any(|exponent| name.contains(exponent));
    let is_float = has_float_syntax && !is_zero_padded && !may_be_grouped && !name.ends_with('.');
    if is_float { parse_decimal(name, &mut String::new()) } else { None }
}

/// Returns `None` if `value` is fractional, or outside the range in which `f64` integers are exact.
pub(super) fn format_integer(value: f64) -> Option<String> {
    let is_exact = value.abs() < (1u64 << f64::MANTISSA_DIGITS) as f64;
    (is_exact && value.fract() == 0.0).then(|| (value as i64).to_string())
}
