//! Fixtures and assertions shared by the reader tests.

use std::fs;
use std::path::{Path, PathBuf};

use cssr_cli::files::{Batch, ColumnOptions, FileError, LabelSource, SampleFile};

/// The data that `fixtures/write.py` saves.
pub const FEATURE_VALUES: [f32; 12] =
    [0.5, -1.0, 2.0, 0.25, 3.0, 4.5, -6.0, 7.0, 8.0, 0.0, -0.125, 11.0];
pub const INTEGER_LABELS: [&str; 3] = ["3", "-1", "70"];
pub const STRING_LABELS: [&str; 3] = ["cat", "caf\u{e9}", "sea lion"];

/// Asserts that `$result` is an error of the `FileErrorKind` variant `$variant`, whose message
/// starts with the path and contains each `$substring`.
macro_rules! assert_error {
    (
        $result:expr,
        $variant:ident $({ $($fields:tt)* })? $(( $($items:tt)* ))?
        $(, $substring:expr)*
    ) => {{
        let error = $result.expect_err("the file should be rejected");
        let message = error.to_string();
        std::assert_matches!(
            &error.kind,
            cssr_cli::files::FileErrorKind::$variant $({ $($fields)* })? $(( $($items)* ))?,
            "{message}"
        );
        assert!(message.starts_with(&error.path.display().to_string()), "{message}");
        $(assert!(message.contains($substring), "{message}");)*
    }};
}
pub(crate) use assert_error;

pub fn get_fixture_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

/// Writes `content` to a temporary file called `name`, and calls `callback` with its path.
pub fn with_temp_file<T>(
    name: &str,
    content: impl AsRef<[u8]>,
    callback: impl FnOnce(&Path) -> T,
) -> T {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join(name);
    fs::write(&path, content).unwrap();
    callback(&path)
}

/// Reads the whole file in batches of two rows, and asserts that each has a consistent shape.
pub fn read_all(path: &Path, label_source: LabelSource<'_>) -> Result<Batch, FileError> {
    read_all_with_groups(path, label_source, ColumnOptions::default())
}

pub fn read_all_with_groups(
    path: &Path,
    label_source: LabelSource<'_>,
    group_options: ColumnOptions<'_>,
) -> Result<Batch, FileError> {
    let mut file = SampleFile::open_with_options(path, label_source, group_options)?;
    let mut combined = Batch::default();
    while let Some(batch) = file.read_batch(2)? {
        let row_count = batch.ids.len();
        let expected_label_count = if label_source == LabelSource::Ignored { 0 } else { row_count };
        assert!((1..=2).contains(&row_count));
        assert_eq!(batch.values.len(), row_count * file.channels().unwrap_or(0));
        assert_eq!(batch.labels.len(), expected_label_count);
        assert!(batch.values.iter().all(|value| value.is_finite()));
        combined.values.extend(batch.values);
        combined.texts.extend(batch.texts);
        combined.labels.extend(batch.labels);
        combined.groups.extend(batch.groups);
        combined.ids.extend(batch.ids);
    }
    assert!(!combined.ids.is_empty());
    assert!(file.row_count().is_none_or(|row_count| row_count == combined.ids.len()));
    Ok(combined)
}

/// Builds an `.npy` file without validating `descr`, `shape` or `data`.
pub fn encode_npy(descr: &str, shape: &str, data: &[u8]) -> Vec<u8> {
    let header = format!("{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}, }}\n");
    let length = u16::try_from(header.len()).unwrap().to_le_bytes();
    [&b"\x93NUMPY\x01\x00"[..], &length[..], header.as_bytes(), data].concat()
}
