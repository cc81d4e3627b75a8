//! The layout of the training data, to which other files are matched.

use std::path::Path;

use cssr_cli::files::ColumnOptions;
use serde::{Deserialize, Serialize};

use crate::error::Error;

/// Each field that is serialised is one entry of the model's metadata, under its name.
#[derive(Default, Serialize, Deserialize)]
pub struct Schema {
    #[serde(skip)]
    pub channels: usize,
    /// The names of the feature columns, for a table with a header.
    pub columns: Option<Vec<String>>,
    pub group_column: Option<String>,
    pub label_column: Option<String>,
    pub text_column: Option<String>,
}

impl Schema {
    pub const KEYS: [&str; 4] = ["columns", "group_column", "label_column", "text_column"];

    /// The options with which a file is read as the training data was.
    pub fn column_options(&self) -> ColumnOptions<'_> {
        ColumnOptions {
            model_group_column: self.group_column.as_deref(),
            model_label_column: self.label_column.as_deref(),
            model_text_column: self.text_column.as_deref(),
            feature_columns: self.columns.as_deref().unwrap_or_default(),
            channels: Some(self.channels),
            ..ColumnOptions::default()
        }
    }

    pub fn check_dimension(&self, path: &Path, actual: usize) -> Result<(), Error> {
        let expected = self.channels;
        if actual != expected {
            return Err(Error::DimensionMismatch { path: path.into(), expected, actual });
        }
        Ok(())
    }
}
