//! Atomic, checksummed downloads of published files into the cache.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use cssr_pretrained::download::{download_and_install, verify_checksum};
use cssr_vision::data::DataError;
use flate2::read::GzDecoder;
use md5::Md5;

use super::error::DatasetError;

/// A published file, and its path in the cache.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Download {
    /// The URL of the file. If it ends in `.tar.gz`, the archive is extracted.
    pub url: String,
    /// The MD5 checksum of the file, in hexadecimal.
    pub md5: String,
    /// The path, relative to the cache directory, of the file or of the directory in the archive.
    pub cache_entry: PathBuf,
}

impl Download {
    /// Returns the path of the entry in `cache_directory`. A missing entry is downloaded, with a
    /// progress bar on stderr, then verified, extracted and installed by an atomic rename.
    ///
    /// # Errors
    ///
    /// If the download fails, its checksum is not `md5`, or the cache cannot be written.
    pub fn fetch(&self, cache_directory: &Path) -> Result<PathBuf, DatasetError> {
        let target = cache_directory.join(&self.cache_entry);
        if target.exists() {
            return Ok(target);
        }
        let prepare = |downloaded_file: &Path| -> Result<PathBuf, DatasetError> {
            verify_checksum::<Md5>(downloaded_file, &self.url, &self.md5)?;
            if !self.url.ends_with(".tar.gz") {
                return Ok(downloaded_file.into());
            }
            let output_directory = downloaded_file.with_extension("extracted");
            extract_archive(downloaded_file, &output_directory)
                .map_err(DataError::from_io(&target))?;
            Ok(output_directory.join(&self.cache_entry))
        };
        download_and_install(&self.url, &target, &self.cache_entry.to_string_lossy(), prepare)?;
        Ok(target)
    }
}

fn extract_archive(archive: &Path, output_directory: &Path) -> io::Result<()> {
    tar::Archive::new(GzDecoder::new(File::open(archive)?)).unpack(output_directory)
}
