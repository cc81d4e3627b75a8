//! Finds the class directories of a data set as it was downloaded.

use std::path::{Path, PathBuf};

use super::error::DataError;
use super::listing::{DirectoryEntries, read_entries};

const TRAIN_NAMES: [&str; 2] = ["train", "training"];
/// In order of priority.
const TEST_NAMES: [&str; 7] = ["test", "testing", "val", "valid", "validation", "dev", "eval"];
/// Bounds the descent through symlinks that form a cycle.
const MAX_DEPTH: usize = 8;

/// The part of a data set to use, if it has several.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Split {
    /// `train`.
    Train,
    /// `test`, or else the validation split.
    Test,
}

/// Returns the directory under `root` whose subdirectories are the classes. It descends into
/// `split` where there are splits, and into a sole subdirectory that has only subdirectories, unless
/// `is_class_name` holds for its name.
///
/// # Errors
///
/// If a directory is unreadable, or [`DataError::SplitDirectories`].
pub fn find_class_root(
    root: &Path,
    split: Split,
    is_class_name: impl Fn(&str) -> bool,
) -> Result<PathBuf, DataError> {
    let mut directory = root.to_owned();
    for _ in 0..MAX_DEPTH {
        let DirectoryEntries { subdirectories, images } = read_entries(&directory)?;
        if subdirectories.iter().any(|path| is_class_name(&get_name(path))) {
            break;
        }
        let find_split = |names: &[&str]| {
            names.iter().find_map(|name| subdirectories.iter().find(|path| is_split(path, name)))
        };
        directory = match (find_split(&TRAIN_NAMES), find_split(&TEST_NAMES), &subdirectories[..]) {
            (Some(train), Some(test), _) => {
                let selected = if split == Split::Train { train } else { test };
                if !has_only_subdirectories(selected)? {
                    let names: Vec<_> = subdirectories.iter().map(|path| get_name(path)).collect();
                    return Err(DataError::SplitDirectories {
                        path: directory,
                        names: names.join(", "),
                    });
                }
                selected.clone()
            }
            (.., [wrapper]) if images.is_empty() && has_only_subdirectories(wrapper)? => {
                wrapper.clone()
            }
            _ => break,
        };
    }
    Ok(directory)
}

fn get_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// Also matches names such as `seg_train`, `Test Data` and `train2017`.
fn is_split(path: &Path, split_name: &str) -> bool {
    const FILLER_WORDS: [&str; 8] = ["", "data", "dataset", "set", "images", "img", "seg", "split"];
    let name = get_name(path).to_lowercase();
    let words = name.split(|character: char| !character.is_alphabetic());
    words.filter(|word| !FILLER_WORDS.contains(word)).eq([split_name])
}

fn has_only_subdirectories(directory: &Path) -> Result<bool, DataError> {
    let entries = read_entries(directory)?;
    Ok(entries.images.is_empty() && !entries.subdirectories.is_empty())
}
