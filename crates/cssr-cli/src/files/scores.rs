//! The score table that `cssr metrics` evaluates.

use std::collections::HashMap;
use std::path::Path;

use super::error::{FileError, FileErrorKind};
use super::float::check_finite;
use super::label_role::LABEL_COLUMN;
use super::labels::is_unknown_label;
use super::table::{Table, TableLayout, TableReader};
use super::text::quote_text;

/// Each sample's true class, predicted class and score.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ScoreTable {
    /// The true class as an index into `class_names`, or `None` for an unknown sample.
    pub labels: Vec<Option<usize>>,
    /// The predicted class as an index into `class_names`.
    pub predicted: Vec<usize>,
    /// The scores. All are finite.
    pub scores: Vec<f64>,
    /// The known classes, in order of first occurrence.
    pub class_names: Vec<String>,
}

/// Reads the CSV columns `label`, `predicted` and `score`, and skips any others.
///
/// Classes are matched by name. An unknown sample has the label `-1` or `unknown`, ignoring case.
///
/// # Errors
///
/// If the file is unreadable or empty, a column is missing or duplicated, a row or cell is invalid,
/// or a prediction is not a known class.
pub fn read_scores(path: &Path) -> Result<ScoreTable, FileError> {
    let mut reader = TableReader::open(path, TableLayout::Scores)?;
    let label_column = reader.find_column(&[LABEL_COLUMN])?;
    let predicted_column = reader.find_column(&["predicted"])?;
    let score_column = reader.find_column(&["score"])?;

    let mut table = ScoreTable::default();
    let mut class_indices: HashMap<String, usize> = HashMap::new();
    let mut intern_class = |name: String| {
        (!is_unknown_label(&name)).then(|| {
            *class_indices.entry(name).or_insert_with_key(|name| {
                table.class_names.push(name.clone());
                table.class_names.len() - 1
            })
        })
    };
    while reader.advance_row()? {
        table.labels.push(intern_class(reader.parse_label(label_column)?));

        let cell = reader.cell(predicted_column);
        let predicted = if cell.is_empty() {
            None
        } else {
            intern_class(reader.parse_label(predicted_column)?)
        };
        let Some(predicted) = predicted else {
            let kind = FileErrorKind::PredictedUnknown { value: quote_text(cell) };
            return Err(reader.locate_error(predicted_column, kind));
        };
        table.predicted.push(predicted);

        let score = check_finite(reader.parse_number(score_column)?)
            .map_err(|kind| reader.locate_error(score_column, kind))?;
        table.scores.push(score);
    }
    Ok(table)
}
