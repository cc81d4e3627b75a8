//! Checked conversion of values to `f32`.

use super::error::FileErrorKind;

pub(super) fn check_finite(value: f64) -> Result<f64, FileErrorKind> {
    if value.is_finite() { Ok(value) } else { Err(FileErrorKind::NotFinite { value }) }
}

/// Appends `row` to `values` as `f32`. An error carries the index of the offending channel.
pub(super) fn append_row(values: &mut Vec<f32>, row: &[f64]) -> Result<(), (usize, FileErrorKind)> {
    let start = values.len();
    values.extend(row.iter().map(|&value| value as f32));
    let converted = &values[start..];
    if let Some(channel) = converted.iter().position(|value| !value.is_finite()) {
        let value = row[channel];
        let kind = check_finite(value).err().unwrap_or(FileErrorKind::Overflow { value });
        return Err((channel, kind));
    }
    if converted.iter().all(|&value| value == 0.0)
        && let Some(channel) = row.iter().position(|&value| value != 0.0)
    {
        return Err((channel, FileErrorKind::Underflow { value: row[channel] }));
    }
    Ok(())
}
