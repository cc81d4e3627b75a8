//! Detection of the header row, and the names of its columns.

use super::rows::Row;
use crate::files::decimal::is_numeric_cell;
use crate::files::label_role::{GROUP_COLUMNS, LABEL_ALIASES, LABEL_COLUMN, LabelRole};
use crate::files::text::normalize_name;

/// The names of columns that identify a sample, in order of priority.
pub(super) const ID_COLUMNS: [&str; 6] = ["id", "path", "file", "filename", "name", "image"];
/// [`ID_COLUMNS`], in order of priority as a source of paths.
pub(super) const PATH_COLUMNS: [&str; 6] = ["path", "file", "filename", "image", "id", "name"];

pub(super) const TEXT_COLUMNS: [&str; 4] = ["text", "sentence", "utterance", "query"];
/// The names of a column whose cells are whole embeddings, in order of priority.
pub(super) const LIST_COLUMNS: [&str; 7] =
    ["embedding", "embeddings", "features", "vector", "vectors", "emb", "x"];
/// A row of more numbers than this is unlikely to be 0, 1, 2 and so on by chance.
const MAX_AMBIGUOUS_RANGE_LEN: usize = 5;

/// The index of the first row of the table. Preceding rows are titles.
#[derive(Clone, Copy)]
pub(super) enum TableStart {
    Header(usize),
    Data(usize),
    /// The row could be either.
    Ambiguous(usize),
}

/// Strips the `#` that `numpy.savetxt` writes before a header.
fn parse_column_name(cell: &str) -> String {
    normalize_name(cell.trim_start_matches('#'))
}

pub(super) fn parse_column_names(header: &Row, data_rows: &[Row]) -> Vec<String> {
    let mut names: Vec<_> = header.cells().map(parse_column_name).collect();
    // A trailing empty header cell is a column only if an index is below it.
    let next_column = names.len();
    if header.record.len() > next_column
        && data_rows.iter().all(|row| row.cell(next_column).parse::<u64>().is_ok())
    {
        names.push(String::new());
    }
    names
}

/// Converts a column name to the form in which column names are compared.
pub(super) fn to_column_key(name: &str) -> String {
    parse_column_name(name).to_lowercase()
}

/// Whether the column with `key` contains labels, groups, ids or an index, rather than a feature.
pub(super) fn is_reserved_column(key: &str) -> bool {
    // pandas writes `level_0`, and readr writes `...1`.
    [LABEL_COLUMN, "index", "level_0", "...1"].contains(&key)
        || key.starts_with("unnamed: ")
        || key.starts_with("__index_level_")
        || key.ends_with("_id")
        || ID_COLUMNS.contains(&key)
        || GROUP_COLUMNS.contains(&key)
}

/// Returns the column with the first of `candidates` that is among `keys`, or else the first
/// column if it is unnamed.
pub(super) fn find_id_column(keys: &[String], candidates: &[&str]) -> Option<usize> {
    let named_column = candidates.iter().find_map(|&name| keys.iter().position(|key| key == name));
    let has_unnamed_index =
        keys.first().is_some_and(|key| matches!(key.as_str(), "" | "unnamed: 0"));
    named_column.or(has_unnamed_index.then_some(0))
}

/// Any string is a valid label, so the first row is a header only if it names the column.
pub(super) fn find_label_table_start(rows: &[Row], role: LabelRole) -> TableStart {
    if rows.first().is_some_and(|row| has_any_column(row, role.column_names())) {
        TableStart::Header(0)
    } else {
        TableStart::Data(0)
    }
}

/// The first row that names one of the columns `keys`. Any string is a valid text, so a row of one
/// cell is a header only at the top.
pub(super) fn find_text_header(rows: &[Row], keys: &[String]) -> Option<usize> {
    let keys: Vec<_> = keys.iter().map(String::as_str).collect();
    let has_numbers =
        |row: &Row| row.cells().any(|cell| cell.contains('.') && is_numeric_cell(cell));
    let mut candidates = rows.iter().take_while(|row| !has_numbers(row)).enumerate();
    candidates
        .position(|(index, row)| has_any_column(row, &keys) && (index == 0 || row.cell_count() > 1))
}

/// `custom_columns` are column names that mark a header, as the reserved names do.
pub(super) fn find_numeric_table_start(rows: &[Row], custom_columns: &[&str]) -> TableStart {
    let has_label_column = |row: &Row| has_any_column(row, &[LABEL_COLUMN]);
    let count_numeric = |row: &Row| row.cells().filter(|cell| is_numeric_cell(cell)).count();
    let count_non_empty = |row: &Row| row.cells().filter(|cell| !cell.is_empty()).count();
    // The search stops at a mostly numeric row, so that a later header cannot turn data into titles.
    let candidate = rows
        .iter()
        .position(|row| has_label_column(row) || 2 * count_numeric(row) > count_non_empty(row));
    if let Some(header_index) = candidate.filter(|&index| has_label_column(&rows[index])) {
        return TableStart::Header(header_index);
    }
    let Some(numeric_index) = rows.iter().position(|row| count_numeric(row) > 0) else {
        return TableStart::Header(0);
    };
    let numeric_row = &rows[numeric_index];
    let preceding_rows = &rows[..numeric_index];
    let full_header =
        preceding_rows.iter().position(|row| row.cell_count() >= numeric_row.cell_count());
    // A numeric name could equal a value in a data row.
    let has_custom_column = custom_columns.iter().chain(&LABEL_ALIASES).any(|name| {
        !is_numeric_cell(name) && has_any_column(numeric_row, &[to_column_key(name).as_str()])
    });
    let is_header = if has_custom_column {
        Some(true)
    } else {
        is_numeric_header(numeric_row, &rows[numeric_index + 1..])
    };
    if full_header.is_none() && is_header.is_none() {
        return TableStart::Ambiguous(numeric_index);
    }
    let numeric_header = (is_header == Some(true)).then_some(numeric_index);
    // Skipping a short header as a title would hide the cell count mismatch.
    let short_header = preceding_rows.iter().rposition(|row| count_non_empty(row) > 1);
    let header_index = full_header.or(numeric_header).or(short_header);
    header_index.map_or(TableStart::Data(numeric_index), TableStart::Header)
}

fn has_any_column(row: &Row, keys: &[&str]) -> bool {
    row.cells().any(|cell| keys.contains(&to_column_key(cell).as_str()))
}

/// Whether a numeric row contains column names, such as the 0, 1, 2 that pandas writes.
/// `None` if `later_rows` are so like it that it could be a sample too.
fn is_numeric_header(row: &Row, later_rows: &[Row]) -> Option<bool> {
    if row.cells().any(|cell| is_reserved_column(&to_column_key(cell))) {
        return Some(true);
    }
    let keys = row.cells().map(to_column_key).filter(|key| !key.is_empty());
    let mut indices: Vec<Option<usize>> = keys.map(|key| key.parse().ok()).collect();
    let is_range_from = |indices: &[_], start: usize| {
        indices.iter().copied().eq((start..).map(Some).take(indices.len()))
    };
    let is_range = is_range_from(&indices, 0);
    // A short row that is permuted, or that starts at 1, may be data.
    indices.sort_unstable();
    let is_permutation = indices.len() > MAX_AMBIGUOUS_RANGE_LEN
        && (is_range_from(&indices, 0) || is_range_from(&indices, 1));
    if !is_range && !is_permutation {
        return Some(false);
    }
    // pandas leaves the cell above its index empty, which no sample does.
    let is_integer = |cell: &str| cell.parse::<i64>().is_ok();
    let is_ambiguous = !row.cell(0).is_empty()
        && if is_permutation {
            !later_rows.is_empty() && later_rows.iter().all(|row| row.cells().all(is_integer))
        } else {
            later_rows.is_empty() || later_rows.iter().any(|row| row.cells().any(is_integer))
        };
    (!is_ambiguous).then_some(true)
}
