//! The cache directory, and the embedding cache.

use std::path::{Path, PathBuf};
use std::{fs, io};

use sha2::{Digest, Sha256};

use crate::error::Error;

/// The lengths, in bytes, of the SHA-256 prefixes that name an encoder and an input.
const ENCODER_KEY_LEN: usize = 8;
const CONTENT_KEY_LEN: usize = 16;
const CHECKSUM_LEN: usize = 32;

/// Returns `$CSSR_CACHE`, or else `cssr` in the user's cache directory.
///
/// # Errors
///
/// [`Error::NoCacheDirectory`] if the variable is unset and the user has no cache directory.
pub fn get_cache_directory() -> Result<PathBuf, Error> {
    match std::env::var_os("CSSR_CACHE") {
        Some(directory) if !directory.is_empty() => Ok(directory.to_str().map_or_else(
            || directory.clone().into(),
            |path| PathBuf::from(&*shellexpand::tilde(path)),
        )),
        _ => dirs::cache_dir().map(|cache| cache.join("cssr")).ok_or(Error::NoCacheDirectory),
    }
}

/// A content-addressed cache of the embeddings of one encoder, with one small file per input.
#[derive(Debug, Clone)]
pub struct EmbeddingCache {
    directory: PathBuf,
}

impl EmbeddingCache {
    /// Uses the subdirectory of `root` that is keyed by `encoder_description`, which must cover
    /// everything that affects an embedding apart from the input.
    pub fn new(root: &Path, encoder_description: &str) -> Self {
        let key = hex::encode(&Sha256::digest(encoder_description)[..ENCODER_KEY_LEN]);
        Self { directory: root.join(key) }
    }

    /// Returns the entry for the input with the bytes `content`, without accessing the disk.
    pub fn get_entry(&self, content: &[u8]) -> CacheEntry {
        let key = hex::encode(&Sha256::digest(content)[..CONTENT_KEY_LEN]);
        let (shard, file_name) = key.split_at(2);
        CacheEntry { path: self.directory.join(shard).join(file_name) }
    }
}

/// The file of one embedding: the SHA-256 of the payload, then the payload in little-endian `f32`.
#[derive(Debug, Clone)]
pub struct CacheEntry {
    path: PathBuf,
}

impl CacheEntry {
    /// The path of the file, which need not exist.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Reads the embedding. A missing, unreadable or corrupt file, or a non-finite value, is a
    /// cache miss.
    pub fn read(&self) -> Option<Vec<f32>> {
        let bytes = fs::read(&self.path).ok()?;
        let (checksum, payload) = bytes.split_at_checked(CHECKSUM_LEN)?;
        let embedding: Vec<f32> =
            payload.as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
        let is_valid = checksum == &Sha256::digest(payload)[..]
            && embedding.iter().all(|value| value.is_finite());
        is_valid.then_some(embedding)
    }

    /// Writes `embedding`, and creates the parent directories.
    ///
    /// # Errors
    ///
    /// If `embedding` is not finite, or a directory or the file cannot be written.
    pub fn write(&self, embedding: &[f32]) -> io::Result<()> {
        if let Some(value) = embedding.iter().find(|value| !value.is_finite()) {
            let message = format!("the embedding contains {value}; cache finite embeddings only");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, message));
        }
        let mut builder = fs::DirBuilder::new();
        // An embedding reveals much about its input, which may be private.
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(self.path.parent().unwrap_or(&self.path))?;
        let payload: Vec<u8> = embedding.iter().flat_map(|value| value.to_le_bytes()).collect();
        fs::write(&self.path, [&Sha256::digest(&payload)[..], &payload[..]].concat())
    }
}
