//! Finds a column among the features that is evidently something else.

use std::path::Path;

use crate::error::Error;
use crate::schema::Schema;

/// With fewer columns, a table may well hold measurements of several kinds.
const MIN_EMBEDDING_CHANNELS: usize = 16;

/// `values` are row-major. Fails for a row index, and in a table for a column of integers among
/// columns of fractions, such as a count or a label.
pub fn check_feature_columns(
    values: &[f32],
    schema: &Schema,
    is_table: bool,
    path: &Path,
) -> Result<(), Error> {
    let channels = schema.channels;
    if values.len() < 3 * channels {
        return Ok(());
    }
    let get_column = |channel: usize| values[channel..].iter().step_by(channels);
    let describe_column = |channel: usize| match &schema.columns {
        Some(names) => format!("\"{}\"", names[channel]),
        None => (channel + 1).to_string(),
    };
    let is_row_index = |&channel: &usize| {
        get_column(channel)
            .zip(get_column(channel).skip(1))
            .all(|(previous, next)| next - previous == 1.0)
    };
    if let Some(channel) = (0..channels).find(is_row_index) {
        return Err(Error::RowIndexColumn { path: path.into(), column: describe_column(channel) });
    }
    if is_table && channels >= MIN_EMBEDDING_CHANNELS {
        let is_integer = |&channel: &usize| {
            get_column(channel).all(|value| value.fract() == 0.0)
                && get_column(channel).any(|&value| value != values[channel])
        };
        let integer_channels: Vec<_> = (0..channels).filter(is_integer).collect();
        if (1..=channels / 8).contains(&integer_channels.len()) {
            return Err(Error::IntegerColumn {
                path: path.into(),
                column: describe_column(integer_channels[0]),
            });
        }
    }
    Ok(())
}
