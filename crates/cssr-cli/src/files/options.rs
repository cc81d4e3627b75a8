//! Which columns of a file of samples hold what, and where its group ids are.

use std::path::Path;

/// The source of the group ids of a file of embeddings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum GroupSource<'a> {
    /// No group ids are read. Any in the file are skipped, even empty ones.
    #[default]
    Ignored,
    /// The file's `groups` array, or its `group` or `groups` column, if it has one.
    SameFile,
    /// The CSV column with this name, or else the file at this path: an array, or text with one id
    /// per line and an optional `group` header.
    ColumnOrFile(&'a Path),
}

/// What the user and a model say about the columns. By default, they are found by their names.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ColumnOptions<'a> {
    /// The source of the group ids.
    pub group_source: GroupSource<'a>,
    /// The column that must hold the labels.
    pub label_column: Option<&'a str>,
    /// The column that must hold the texts.
    pub text_column: Option<&'a str>,
    /// A model's group column, which is skipped if the file has it.
    pub model_group_column: Option<&'a str>,
    /// A model's label column, which is preferred if the file has it.
    pub model_label_column: Option<&'a str>,
    /// For a model of text: its text column, likewise.
    pub model_text_column: Option<&'a str>,
    /// A model's feature columns. If the file has them all, no other column is a feature.
    pub feature_columns: &'a [String],
    /// A model's embedding dimension.
    pub channels: Option<usize>,
}

impl<'a> ColumnOptions<'a> {
    /// The names of columns that are not features, besides the reserved names.
    pub(super) fn list_non_feature_columns(&self) -> impl Iterator<Item = &'a str> {
        let group_column = match self.group_source {
            GroupSource::ColumnOrFile(name) => name.to_str(),
            GroupSource::Ignored | GroupSource::SameFile => None,
        };
        [group_column, self.model_group_column, self.label_column, self.model_label_column]
            .into_iter()
            .flatten()
    }
}
