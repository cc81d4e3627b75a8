//! Decides what each column of a table of samples is, from its name.

use std::collections::{HashMap, HashSet};

use super::cursor::Table;
use super::header::{
    ID_COLUMNS, LIST_COLUMNS, TEXT_COLUMNS, find_id_column, is_reserved_column, to_column_key,
};
use crate::files::error::{FileError, FileErrorKind};
use crate::files::label_role::{GROUP_COLUMNS, LABEL_ALIASES, LABEL_COLUMN};
use crate::files::options::{ColumnOptions, GroupSource};
use crate::files::text::{quote_names, quote_text};

/// Columns that share a prefix before a number, such as `e0` to `e383`, are a series from this count on.
const MIN_SERIES_LEN: usize = 4;

pub(super) enum Content {
    Text(usize),
    /// A column whose cells are lists of `len` numbers.
    List {
        column: usize,
        len: usize,
    },
    /// The column of each channel.
    Features(Vec<usize>),
}

pub(super) struct Columns {
    pub content: Content,
    pub label: Option<usize>,
    pub group: Option<usize>,
    pub id: Option<usize>,
    /// Columns beside the features that could have been taken for features.
    pub metadata: Vec<usize>,
}

impl Columns {
    pub(super) fn select(
        table: &dyn Table,
        has_labels: bool,
        options: ColumnOptions<'_>,
    ) -> Result<Self, FileError> {
        let keys = table.list_column_keys();
        let label = if has_labels { find_label_column(table, options)? } else { None };
        let is_candidate = |column: &usize| {
            Some(*column) != label
                && keys.get(*column).is_none_or(|key| is_feature_key(key, options))
        };
        let candidates: Vec<_> = (0..table.column_count()).filter(is_candidate).collect();
        let content = select_content(table, &keys, &candidates, options)?;
        let mut metadata = Vec::new();
        if let Content::Features(features) = &content {
            let features: HashSet<_> = features.iter().collect();
            metadata.extend(candidates.iter().filter(|column| !features.contains(column)));
        }
        let id = find_id_column(&keys, &ID_COLUMNS);
        Ok(Self {
            content,
            label,
            group: find_group_column(table, options.group_source)?,
            id,
            metadata,
        })
    }
}

fn find_label_column(
    table: &dyn Table,
    options: ColumnOptions<'_>,
) -> Result<Option<usize>, FileError> {
    if let Some(name) = options.label_column {
        return table.find_column(&[name]).map(Some);
    }
    for name in options.model_label_column.into_iter().chain([LABEL_COLUMN]) {
        if let Some(column) = table.find_optional_column(&[name])? {
            return Ok(Some(column));
        }
    }
    // Beside `x`, `y` is a coordinate, unless `x` holds the embeddings.
    let has_coordinates = table
        .find_optional_column(&["x"])?
        .is_some_and(|column| table.get_list_len(column).is_none());
    let names: Vec<_> =
        LABEL_ALIASES.into_iter().filter(|&name| name != "y" || !has_coordinates).collect();
    table.find_optional_column(&names)
}

fn select_content(
    table: &dyn Table,
    keys: &[String],
    candidates: &[usize],
    options: ColumnOptions<'_>,
) -> Result<Content, FileError> {
    if let Some(name) = options.text_column {
        return table.find_column(&[name]).map(Content::Text);
    }
    if let Some(name) = options.model_text_column {
        let column = table.find_optional_column(&[name])?;
        if let Some(column) = column
            .map_or_else(|| table.find_optional_column(&TEXT_COLUMNS), |column| Ok(Some(column)))?
        {
            return Ok(Content::Text(column));
        }
    }
    if let Some(columns) = match_model_columns(table, keys, options.feature_columns)? {
        return Ok(Content::Features(columns));
    }
    let get_list =
        |&column: &usize| Some(Content::List { column, len: table.get_list_len(column)? });
    let find_named_list = |name: &str| {
        candidates
            .iter()
            .filter(|&&column| keys.get(column).is_some_and(|key| key == name))
            .find_map(get_list)
    };
    if let Some(list) = LIST_COLUMNS.into_iter().find_map(find_named_list) {
        return Ok(list);
    }
    let series = select_series(keys, candidates);
    let is_text = series.len() < 2 * MIN_SERIES_LEN;
    if is_text && let Some(column) = table.find_optional_column(&TEXT_COLUMNS)? {
        return Ok(Content::Text(column));
    }
    if let Ok([list]) =
        <[_; 1]>::try_from(candidates.iter().filter_map(get_list).collect::<Vec<_>>())
    {
        return Ok(list);
    }
    let is_label_like = |column: &usize| {
        keys.get(*column).is_some_and(|key| key != "y" && LABEL_ALIASES.contains(&key.as_str()))
    };
    let features = match options.channels {
        Some(channels) if channels == candidates.len() => candidates.to_vec(),
        _ if 2 * series.len() > candidates.len() => series,
        _ => candidates.iter().copied().filter(|column| !is_label_like(column)).collect(),
    };
    if options.model_text_column.is_some() && options.channels != Some(features.len()) {
        return table.find_column(&TEXT_COLUMNS).map(Content::Text);
    }
    Ok(Content::Features(features))
}

/// The columns with a model's `names`, in its order. `None` if none matches, so that the columns
/// are taken by position.
fn match_model_columns(
    table: &dyn Table,
    keys: &[String],
    names: &[String],
) -> Result<Option<Vec<usize>>, FileError> {
    let mut columns_by_key = HashMap::<_, Vec<usize>>::new();
    keys.iter()
        .enumerate()
        .rev()
        .for_each(|(column, key)| columns_by_key.entry(key).or_default().push(column));
    let mut columns = Vec::new();
    let mut missing_names = Vec::new();
    for name in names {
        match columns_by_key.get_mut(&to_column_key(name)).and_then(Vec::pop) {
            Some(column) => columns.push(column),
            None => missing_names.push(name.clone()),
        }
    }
    if !columns.is_empty() && !missing_names.is_empty() {
        return Err(FileErrorKind::MissingModelColumns { missing: quote_names(&missing_names) }
            .with_path(table.path()));
    }
    Ok((!columns.is_empty()).then_some(columns))
}

/// The `candidates` that are part of a numbered series.
fn select_series(keys: &[String], candidates: &[usize]) -> Vec<usize> {
    let get_pattern = |column: usize| {
        let key = keys.get(column)?;
        key.contains(|c: char| c.is_ascii_digit())
            .then(|| key.replace(|c: char| c.is_ascii_digit() || c == '.', ""))
    };
    let mut counts = HashMap::new();
    candidates
        .iter()
        .filter_map(|&column| get_pattern(column))
        .for_each(|pattern| *counts.entry(pattern).or_insert(0) += 1);
    candidates
        .iter()
        .copied()
        .filter(|&column| {
            get_pattern(column).is_some_and(|pattern| counts[&pattern] >= MIN_SERIES_LEN)
        })
        .collect()
}

fn is_feature_key(key: &str, options: ColumnOptions<'_>) -> bool {
    let is_named = options.list_non_feature_columns().any(|name| to_column_key(name) == key);
    !key.is_empty() && !is_named && !is_reserved_column(key)
}

/// Returns `None` if there are no groups to read, or they are in another file.
fn find_group_column(
    table: &dyn Table,
    source: GroupSource<'_>,
) -> Result<Option<usize>, FileError> {
    match source {
        GroupSource::Ignored => Ok(None),
        GroupSource::SameFile => table.find_optional_column(&GROUP_COLUMNS),
        GroupSource::ColumnOrFile(path) => {
            let name = path.to_string_lossy();
            let column = table.find_optional_column(&[&name])?;
            if column.is_none() && !path.exists() {
                let kind = FileErrorKind::GroupSourceNotFound {
                    name: quote_text(&name),
                    found: quote_names(table.column_names()),
                };
                return Err(kind.with_path(table.path()));
            }
            Ok(column)
        }
    }
}
