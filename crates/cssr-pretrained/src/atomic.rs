//! Atomic file replacement.

use std::io::{self, Write};
use std::path::Path;

use atomic_write_file::AtomicWriteFile;

/// Writes `bytes` to a temporary file and renames it to `path`, so that no reader sees a partial
/// file. A symlink is followed, and on Unix an existing file keeps its permissions.
///
/// # Errors
///
/// If `path` exists and is not a regular file, or the write fails.
pub fn write_atomically(path: &Path, bytes: &[u8]) -> io::Result<()> {
    // `AtomicWriteFile` would replace a symlink or a device node with a regular file.
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return Err(io::Error::other("it is not a regular file"));
    }
    let mut file = AtomicWriteFile::open(&path)?;
    file.write_all(bytes)?;
    file.commit()
}
