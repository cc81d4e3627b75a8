//! Matches the rows of a group table to the images of a directory.

use std::collections::HashMap;
use std::path::{self, Component, Path, PathBuf};

use cssr_cli::files::{normalize_name, read_group_table};

use crate::display::format_names;
use crate::error::Error;
use crate::input::Input;

/// Sets the groups of a directory of images from the table at `table_path`. A file has its own.
pub fn assign_image_groups(input: &mut Input, table_path: Option<&Path>) -> Result<(), Error> {
    if let (Input::Images(images), Some(table_path)) = (input, table_path) {
        images.groups = read_image_groups(table_path, &images.root, &images.paths)?;
    }
    Ok(())
}

/// Returns the group id of each of `image_paths`, which start with `root`.
///
/// A path in the table is relative to `root`, or as `predict` prints it: absolute, or relative to
/// the working directory. Rows for other files are ignored.
fn read_image_groups(
    table_path: &Path,
    root: &Path,
    image_paths: &[PathBuf],
) -> Result<Vec<String>, Error> {
    let relative_paths = image_paths.iter().map(|path| path.strip_prefix(root).unwrap_or(path));
    let image_indices: HashMap<PathBuf, usize> = relative_paths.map(to_path_key).zip(0..).collect();
    let absolute_roots: Vec<PathBuf> =
        [path::absolute(root), root.canonicalize()].into_iter().flatten().collect();
    let get_index = |path: &Path| image_indices.get(&to_path_key(path)).copied();
    let find_image = |cell: &str| {
        get_index(Path::new(cell)).or_else(|| {
            let path = path::absolute(cell).ok()?;
            absolute_roots.iter().find_map(|root| get_index(path.strip_prefix(root).ok()?))
        })
    };

    let mut groups: Vec<Option<String>> = vec![None; image_paths.len()];
    for row in read_group_table(table_path)? {
        // In CSV, `predict` escapes a path that resembles a formula with a leading apostrophe.
        let index = find_image(&row.path).or_else(|| find_image(row.path.strip_prefix('\'')?));
        let Some(index) = index else { continue };
        let first = groups[index].get_or_insert_with(|| row.group.clone());
        if *first != row.group {
            return Err(Error::ConflictingGroups {
                path: table_path.into(),
                image: row.path,
                first: first.clone(),
                second: row.group,
            });
        }
    }

    let missing_paths: Vec<_> = (image_paths.iter().zip(&groups))
        .filter(|(_, group)| group.is_none())
        .map(|(path, _)| path.to_string_lossy())
        .collect();
    if !missing_paths.is_empty() {
        let images = format_names(missing_paths);
        return Err(Error::UngroupedImages { path: table_path.into(), root: root.into(), images });
    }
    Ok(groups.into_iter().flatten().collect())
}

/// Converts `path` to the form in which paths are compared.
fn to_path_key(path: &Path) -> PathBuf {
    let components = path.components().filter(|&component| component != Component::CurDir);
    components.map(|component| normalize_name(&component.as_os_str().to_string_lossy())).collect()
}
