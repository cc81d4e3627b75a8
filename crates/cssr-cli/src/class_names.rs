//! Matches the labels of data to the classes of a model.

use std::collections::HashMap;
use std::path::Path;

use cssr_cli::files::normalize_name;

use crate::error::Error;

pub struct ClassIndex {
    by_name: HashMap<String, usize>,
    /// `None` for a value that several classes have, such as those named 1 and 01.
    by_value: HashMap<u128, Option<usize>>,
}

impl ClassIndex {
    pub fn new(class_names: &[String]) -> Self {
        let mut by_value = HashMap::new();
        for (class, name) in class_names.iter().enumerate() {
            if let Ok(value) = name.parse() {
                by_value.entry(value).and_modify(|entry| *entry = None).or_insert(Some(class));
            }
        }
        Self {
            by_name: class_names.iter().map(|name| normalize_name(name)).zip(0..).collect(),
            by_value,
        }
    }

    /// The class with this name, or else the one with the same integer value, as 01 has that of 1.
    pub fn find_class(&self, label: &str) -> Option<usize> {
        let label = normalize_name(label);
        self.by_name.get(&label).copied().or_else(|| *self.by_value.get(&label.parse().ok()?)?)
    }

    /// Like [`find_class`](Self::find_class), for a label of the calibration set at `path`.
    pub fn require_class(&self, label: &str, path: &Path) -> Result<usize, Error> {
        self.find_class(label)
            .ok_or_else(|| Error::UnseenCalibrationClass { path: path.into(), name: label.into() })
    }
}
