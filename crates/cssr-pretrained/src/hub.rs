//! A Hugging Face Hub client that shares its cache with the official Python client.

use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use sha2::Sha256;
use ureq::Body;
use ureq::http::{Method, Response};

use crate::atomic::write_atomically;
use crate::download::{install_resource, verify_checksum};
use crate::error::Error;
use crate::http::{Resource, create_status_error, get_header};

const SHA1_HEX_LEN: usize = 40;
const SHA256_HEX_LEN: usize = 64;
const DEFAULT_ENDPOINT: &str = "https://huggingface.co";

/// A client for the Hugging Face Hub or a mirror of it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Hub {
    /// The base URL of the server.
    pub endpoint: String,
    /// The directory that contains `models--OWNER--NAME`.
    pub cache: PathBuf,
    /// Whether network access is disabled.
    pub offline: bool,
    /// Sent to the origin of `endpoint` only.
    pub token: Option<Token>,
}

/// An access token, which `Debug` does not print.
#[derive(Clone, PartialEq, Eq)]
pub struct Token(pub String);

impl fmt::Debug for Token {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Token(..)")
    }
}

/// The version of a file. Both fields are validated by [`is_hash`].
struct FileMetadata {
    commit: String,
    /// The SHA-256 of the content, or the Git hash of a small file.
    etag: String,
}

impl Hub {
    /// Reads `HF_ENDPOINT`, `HF_HUB_CACHE`, `HF_HOME`, `XDG_CACHE_HOME`, `HF_HUB_OFFLINE` and
    /// `HF_TOKEN`, as the official client does. The token that its login stored is used only for
    /// huggingface.co, which issued it.
    ///
    /// # Errors
    ///
    /// [`Error::NoCacheDirectory`] if no variable sets a directory and the user has no home.
    pub fn from_env() -> Result<Self, Error> {
        let read_variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        let read_path =
            |name| read_variable(name).map(|path| PathBuf::from(&*shellexpand::tilde(&path)));
        let home = read_path("HF_HOME")
            .or_else(|| Some(read_path("XDG_CACHE_HOME")?.join("huggingface")))
            .or_else(|| Some(dirs::home_dir()?.join(".cache/huggingface")));
        let cache = read_path("HF_HUB_CACHE").or_else(|| Some(home.as_ref()?.join("hub")));
        let endpoint = read_variable("HF_ENDPOINT").unwrap_or(DEFAULT_ENDPOINT.into());
        let read_stored_token = || {
            let path = read_path("HF_TOKEN_PATH").or_else(|| Some(home.as_ref()?.join("token")))?;
            (endpoint.trim_end_matches('/') == DEFAULT_ENDPOINT)
                .then(|| fs::read_to_string(path).ok())?
        };
        let token = read_variable("HF_TOKEN").or_else(read_stored_token);
        let offline = read_variable("HF_HUB_OFFLINE").unwrap_or_default().to_lowercase();
        Ok(Self {
            token: token
                .map(|token| Token(token.trim().into()))
                .filter(|token| !token.0.is_empty()),
            endpoint,
            cache: cache.ok_or(Error::NoCacheDirectory)?,
            offline: ["1", "on", "yes", "true"].contains(&offline.as_str()),
        })
    }

    /// Returns the cached path of `file_name` of the model `OWNER/NAME`, at `commit` or else on the
    /// main branch. The parent directory is named after the commit. On a cache miss, the file is
    /// downloaded with a progress bar on stderr.
    ///
    /// # Errors
    ///
    /// If `model` or `commit` is malformed, the model or the file does not exist, the download fails or has the wrong checksum, or the
    /// cache cannot be written.
    pub fn fetch(
        &self,
        model: &str,
        commit: Option<&str>,
        file_name: &str,
    ) -> Result<PathBuf, Error> {
        if !is_model_name(model) {
            return Err(Error::InvalidModelName { name: model.into() });
        }
        if let Some(commit) = commit
            && !is_hash(commit)
        {
            return Err(Error::InvalidCommit { model: model.into(), commit: commit.into() });
        }
        let model_directory = self.cache.join(format!("models--{}", model.replace('/', "--")));
        let main_ref_path = model_directory.join("refs/main");
        let snapshots_directory = model_directory.join("snapshots");
        let known_commit = commit
            .map(String::from)
            .or_else(|| fs::read_to_string(&main_ref_path).ok().filter(|text| is_hash(text)));
        if let Some(commit) = known_commit {
            let path = snapshots_directory.join(&commit).join(file_name);
            if path.is_file() {
                return Ok(path);
            }
            if model_directory.join(".no_exist").join(commit).join(file_name).exists() {
                return Err(Error::FileNotFound {
                    model: model.into(),
                    file_name: file_name.into(),
                });
            }
        }

        let endpoint = self.endpoint.trim_end_matches('/');
        let format_url =
            |revision: &str| format!("{endpoint}/{model}/resolve/{revision}/{file_name}");
        let metadata_url = format_url(commit.unwrap_or("main"));
        let marker_path =
            commit.map(|commit| model_directory.join(".no_exist").join(commit).join(file_name));
        let FileMetadata { commit: resolved_commit, etag } =
            self.request_metadata(&metadata_url, model, file_name, marker_path.as_deref())?;
        let snapshot_directory = snapshots_directory.join(&resolved_commit);
        let path = snapshot_directory.join(file_name);
        let blob_path = model_directory.join("blobs").join(&etag);
        if !path.is_file() && !blob_path.is_file() {
            let url = format_url(&resolved_commit);
            install_resource(self.create_resource(&url), &blob_path, model, |download_path| {
                if etag.len() == SHA256_HEX_LEN {
                    verify_checksum::<Sha256>(download_path, &url, &etag)?;
                }
                Ok::<_, Error>(download_path.to_owned())
            })?;
        }

        let record_snapshot = || -> io::Result<()> {
            fs::create_dir_all(path.parent().unwrap_or(&snapshot_directory))?;
            fs::create_dir_all(model_directory.join("refs"))?;
            #[cfg(unix)]
            std::os::unix::fs::symlink(
                format!("{}blobs/{etag}", "../".repeat(1 + file_name.split('/').count())),
                &path,
            )
            .ok();
            // Not every file system supports symlinks.
            if !path.is_file() {
                write_atomically(&path, &fs::read(&blob_path)?)?;
            }
            if commit.is_none() {
                write_atomically(&main_ref_path, resolved_commit.as_bytes())?;
            }
            Ok(())
        };
        record_snapshot().map_err(Error::from_io(&model_directory))?;
        Ok(path)
    }

    fn create_resource<'a>(&'a self, url: &'a str) -> Resource<'a> {
        Resource { url, token: self.token.as_ref().map(|token| token.0.as_str()) }
    }

    /// Creates `marker_path` if the server confirms that the file does not exist.
    fn request_metadata(
        &self,
        url: &str,
        model: &str,
        file_name: &str,
        marker_path: Option<&Path>,
    ) -> Result<FileMetadata, Error> {
        let wrap_error = |cause| Error::Download { url: url.into(), cause };
        if self.offline {
            return Err(wrap_error(io::Error::other(
                "HF_HUB_OFFLINE is set, and the file is not cached",
            )));
        }
        // The metadata is in the response that redirects to the content. For a renamed model or a
        // mirror, other redirects precede it.
        let has_metadata = |response: &Response<Body>| parse_metadata(response).is_some();
        let response = self
            .create_resource(url)
            .request(&Method::HEAD, 0, has_metadata)
            .map_err(wrap_error)?;
        // A mirror may omit the error code. Every model has a config.json.
        let error_code = get_header(&response, "x-error-code");
        if let (Some("EntryNotFound"), Some(path)) = (error_code, marker_path) {
            // A failed write only repeats the request later.
            fs::create_dir_all(path.parent().unwrap_or(path))
                .and_then(|()| fs::write(path, ""))
                .ok();
        }
        let is_file_missing =
            error_code.map_or(file_name != "config.json", |code| code == "EntryNotFound");
        match response.status().as_u16() {
            404 if is_file_missing => {
                Err(Error::FileNotFound { model: model.into(), file_name: file_name.into() })
            }
            status @ (401 | 403 | 404) => Err(Error::ModelNotFound {
                model: model.into(),
                endpoint: self.endpoint.clone(),
                status,
            }),
            400.. => Err(wrap_error(create_status_error(&response))),
            _ => parse_metadata(&response).ok_or_else(|| {
                wrap_error(io::Error::other("the response has no valid commit hash and ETag"))
            }),
        }
    }
}

fn parse_metadata(response: &Response<Body>) -> Option<FileMetadata> {
    let get_hash = |name: &str| {
        let value = get_header(response, name)?.trim_start_matches("W/").trim_matches('"');
        is_hash(value).then(|| value.to_owned())
    };
    let etag = get_hash("x-linked-etag").or_else(|| get_hash("etag"))?;
    Some(FileMetadata { commit: get_hash("x-repo-commit")?, etag })
}

/// Whether `name` has the form `OWNER/NAME`, with only characters that are safe in a path.
pub(crate) fn is_model_name(name: &str) -> bool {
    let is_segment = |segment: &str| {
        segment.starts_with(|first: char| first.is_ascii_alphanumeric())
            && segment.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte))
    };
    name.split_once('/').is_some_and(|(owner, name)| is_segment(owner) && is_segment(name))
}

/// Commits and ETags become path components, so only hexadecimal digests are accepted.
fn is_hash(text: &str) -> bool {
    matches!(text.len(), SHA1_HEX_LEN | SHA256_HEX_LEN)
        && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}
