//! Digests of image files that do not read their content.

use std::fs;
use std::path::Path;
use std::time::UNIX_EPOCH;

use cssr_vision::data::DataError;
use md5::{Digest, Md5};

/// Finds the deepest directory that contains all `files`; the empty path if there is none.
pub fn find_common_directory<'a>(mut files: impl Iterator<Item = &'a Path>) -> &'a Path {
    let get_parent = |path: &'a Path| path.parent().unwrap_or(Path::new(""));
    let mut directory = files.next().map_or(Path::new(""), get_parent);
    for file in files {
        while !file.starts_with(directory) {
            directory = get_parent(directory);
        }
    }
    directory
}

/// Hashes the size and the modification time of `file`, and its path relative to `root`.
pub fn hash_file_metadata(file: &Path, root: &Path) -> Result<[u8; 16], DataError> {
    let metadata = fs::metadata(file).map_err(DataError::from_io(file))?;
    let modified_time = metadata.modified().map_err(DataError::from_io(file))?;
    let modified_nanoseconds = match modified_time.duration_since(UNIX_EPOCH) {
        Ok(duration) => duration.as_nanos().cast_signed(),
        Err(before_epoch) => -before_epoch.duration().as_nanos().cast_signed(),
    };
    let hasher = Md5::new()
        .chain_update(metadata.len().to_le_bytes())
        .chain_update(modified_nanoseconds.to_le_bytes())
        .chain_update(file.strip_prefix(root).unwrap_or(file).as_os_str().as_encoded_bytes());
    Ok(hasher.finalize().into())
}
