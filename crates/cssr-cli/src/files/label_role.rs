//! Class labels and group ids share their formats and parsing, and differ in their names.

use super::error::{FileError, FileErrorKind, Location};
use super::text::quote_text;

pub(super) const LABEL_COLUMN: &str = "label";
/// Without a `label` column, the only one of these holds the labels.
pub(super) const LABEL_ALIASES: [&str; 6] =
    ["labels", "class", "target", "y", "category", "intent"];
pub(super) const GROUP_COLUMNS: [&str; 2] = ["group", "groups"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum LabelRole {
    Class,
    Group,
}

impl LabelRole {
    /// In order of priority.
    pub(super) fn array_names(self) -> &'static [&'static str] {
        match self {
            Self::Class => &["labels", "label", "y", "Y", "targets", "target"],
            Self::Group => &["groups"],
        }
    }

    pub(super) fn column_names(self) -> &'static [&'static str] {
        match self {
            Self::Class => &[LABEL_COLUMN],
            Self::Group => &GROUP_COLUMNS,
        }
    }

    /// Converts an error about labels to the equivalent error for this role.
    pub(super) fn convert_error(self, error: FileError) -> FileError {
        if self == Self::Class {
            return error;
        }
        let location = match error.location {
            Location::Label(row) => Location::Group(row),
            location => location,
        };
        let kind = match error.kind {
            FileErrorKind::EmptyLabel => FileErrorKind::MissingGroup { value: quote_text("") },
            FileErrorKind::MissingLabel { value } => FileErrorKind::MissingGroup { value },
            FileErrorKind::FractionalLabel { value } => FileErrorKind::FractionalGroup { value },
            FileErrorKind::LabelShape { shape } => FileErrorKind::GroupShape { shape },
            FileErrorKind::LabelCountMismatch { label_count, row_count } => {
                FileErrorKind::GroupCountMismatch { group_count: label_count, row_count }
            }
            kind => kind,
        };
        FileError { path: error.path, location, kind }
    }
}
