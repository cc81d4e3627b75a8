//! The files of one model, in a directory or on the Hub.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;

use crate::error::Error;
use crate::hub::{Hub, is_model_name};

/// The location of a model's files.
#[derive(Debug, Clone)]
pub enum ModelSource {
    /// A local directory.
    Directory(PathBuf),
    /// A Hugging Face model. The first read pins its commit, so that all files have one revision.
    Hub {
        /// `OWNER/NAME`.
        name: String,
        /// `None` for the main branch.
        commit: Option<String>,
    },
}

impl ModelSource {
    /// An existing directory, or else a Hugging Face name or one of the short names in
    /// `known_names`, each paired with its full name. Returns `None` if `source` is none of these.
    pub fn resolve(
        source: &Path,
        commit: Option<&str>,
        known_names: &[(&str, &str)],
    ) -> Option<Self> {
        if source.is_dir() {
            return Some(Self::Directory(source.canonicalize().ok()?));
        }
        let source = source.to_str()?;
        let alias = known_names.iter().find(|(short_name, _)| source == *short_name);
        let name = alias.map_or(source, |(_, name)| name);
        (is_model_name(name) && !Path::new(name).exists())
            .then(|| Self::Hub { name: name.into(), commit: commit.map(String::from) })
    }

    /// The model's name and commit, or the directory's absolute path.
    pub fn into_parts(self) -> (String, Option<String>) {
        match self {
            Self::Directory(directory) => (directory.to_string_lossy().into_owned(), None),
            Self::Hub { name, commit } => (name, commit),
        }
    }

    /// Returns the content and the path of a file.
    ///
    /// # Errors
    ///
    /// As [`Hub::fetch`], or [`Error::FileNotFound`].
    pub fn read_file(&mut self, file_name: &str) -> Result<(Vec<u8>, PathBuf), Error> {
        let path = match self {
            Self::Directory(directory) => directory.join(file_name),
            Self::Hub { name, commit } => {
                let path = Hub::from_env()?.fetch(name, commit.as_deref(), file_name)?;
                let snapshot_name = path.iter().nth_back(file_name.split('/').count());
                *commit = snapshot_name.map(|name| name.to_string_lossy().into_owned());
                path
            }
        };
        match fs::read(&path) {
            Ok(bytes) => Ok((bytes, path)),
            Err(cause) if cause.kind() == ErrorKind::NotFound => Err(Error::FileNotFound {
                model: self.clone().into_parts().0,
                file_name: file_name.into(),
            }),
            Err(cause) => Err(Error::Io { path, cause }),
        }
    }

    /// Parses a JSON file.
    ///
    /// # Errors
    ///
    /// As [`read_file`](Self::read_file), or [`Error::InvalidConfig`].
    pub fn read_json<T: DeserializeOwned>(&mut self, file_name: &str) -> Result<T, Error> {
        let (bytes, path) = self.read_file(file_name)?;
        serde_json::from_slice(&bytes)
            .map_err(|cause| Error::InvalidConfig { path, cause: cause.to_string() })
    }

    /// Like [`read_json`](Self::read_json), but returns `None` if the model has no such file.
    ///
    /// # Errors
    ///
    /// As [`read_json`](Self::read_json).
    pub fn read_optional_json<T: DeserializeOwned>(
        &mut self,
        file_name: &str,
    ) -> Result<Option<T>, Error> {
        match self.read_json(file_name) {
            Err(Error::FileNotFound { .. }) => Ok(None),
            result => result.map(Some),
        }
    }
}
