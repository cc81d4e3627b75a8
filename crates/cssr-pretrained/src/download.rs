//! Atomic downloads with checksum verification.

use std::fs::{self, File};
use std::io::{self, Seek};
use std::path::{Path, PathBuf};

use digest_io::HashWriter;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use sha2::Digest;
use ureq::http::{Method, StatusCode};

use crate::error::Error;
use crate::http::{MAX_RETRY_COUNT, Resource, compute_backoff, create_status_error, get_header};

/// Downloads `url` into a staging directory next to `target`, with a progress bar on stderr that
/// is labelled `name`.
///
/// `prepare` receives the path of the download, verifies or unpacks it, and returns the path that
/// is then renamed to `target`. The staging directory is always removed. An interrupted
/// download is kept as a hidden `.incomplete` file, from which the next call resumes.
///
/// # Errors
///
/// If the download or `prepare` fails, or `target` cannot be written.
pub fn download_and_install<E: From<Error>>(
    url: &str,
    target: &Path,
    name: &str,
    prepare: impl FnOnce(&Path) -> Result<PathBuf, E>,
) -> Result<(), E> {
    install_resource(Resource { url, token: None }, target, name, prepare)
}

pub(crate) fn install_resource<E: From<Error>>(
    resource: Resource,
    target: &Path,
    name: &str,
    prepare: impl FnOnce(&Path) -> Result<PathBuf, E>,
) -> Result<(), E> {
    let parent = target.parent().unwrap_or(target);
    fs::create_dir_all(parent).map_err(Error::from_io(parent))?;
    let partial_path =
        parent.join(format!(".{}.incomplete", target.file_name().unwrap_or_default().display()));
    let open_result = File::options().write(true).create(true).truncate(false).open(&partial_path);
    let mut file = open_result.map_err(Error::from_io(&partial_path))?;
    // On a file system without locks, the checksum detects a concurrent writer.
    file.lock().ok();
    let result = if target.exists() { Ok(()) } else { download_file(resource, &mut file, name) };
    if target.exists()
        || file.metadata().is_ok_and(|metadata| metadata.len() == 0 && result.is_err())
    {
        fs::remove_file(&partial_path).ok();
    }
    if target.exists() {
        return Ok(());
    }
    result.map_err(|cause| Error::Download { url: resource.url.into(), cause })?;
    let staging_directory = tempfile::Builder::new()
        .prefix(".partial-")
        .tempdir_in(parent)
        .map_err(Error::from_io(parent))?;
    let download_path = staging_directory.path().join("download");
    fs::rename(&partial_path, &download_path).map_err(Error::from_io(&partial_path))?;
    let staged_path = prepare(&download_path)?;
    // If the rename fails but the target exists, another process installed it first.
    if let Err(cause) = fs::rename(&staged_path, target)
        && !target.exists()
    {
        return Err(Error::Io { path: staged_path, cause }.into());
    }
    Ok(())
}

/// Checks that the file at `path`, downloaded from `url`, has the hexadecimal checksum `expected`.
///
/// # Errors
///
/// [`Error::ChecksumMismatch`], or [`Error::Io`] if the file cannot be read.
pub fn verify_checksum<Hasher: Digest>(
    path: &Path,
    url: &str,
    expected: &str,
) -> Result<(), Error> {
    let mut hasher = HashWriter::<Hasher, _>::new(io::sink());
    File::open(path)
        .and_then(|mut file| io::copy(&mut file, &mut hasher))
        .map_err(Error::from_io(path))?;
    let found = hex::encode(&hasher.finalize()[..]);
    if found.eq_ignore_ascii_case(expected) {
        return Ok(());
    }
    Err(Error::ChecksumMismatch { url: url.into(), expected: expected.into(), found })
}

/// Appends the rest of `resource` to `file`. A transfer that is interrupted is resumed, for as long as
/// it makes progress.
fn download_file(resource: Resource, file: &mut File, name: &str) -> io::Result<()> {
    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}, {eta} left")
        .expect("the progress bar template is valid");
    let progress_bar = ProgressBar::no_length()
        .with_style(style)
        .with_message(format!("Downloading {name}"))
        .with_finish(ProgressFinish::AndClear);
    let mut max_size = 0;
    let mut retry_index = 0;
    loop {
        let mut size = file.seek(io::SeekFrom::End(0))?;
        let response = resource.request(&Method::GET, size, |_| false)?;
        let is_resumed = get_header(&response, "content-range")
            .is_some_and(|range| range.starts_with(&format!("bytes {size}-")));
        match response.status() {
            StatusCode::PARTIAL_CONTENT if is_resumed => {}
            StatusCode::OK => {
                size = 0;
                file.set_len(0)?;
                file.rewind()?;
            }
            StatusCode::PARTIAL_CONTENT | StatusCode::RANGE_NOT_SATISFIABLE
                if size > 0 && retry_index < MAX_RETRY_COUNT =>
            {
                retry_index += 1;
                file.set_len(0)?;
                continue;
            }
            _ => return Err(create_status_error(&response)),
        }
        let body = response.into_body();
        progress_bar.set_position(size);
        if let Some(length) = body.content_length() {
            progress_bar.set_length(size.saturating_add(length));
        }
        let Err(error) = io::copy(&mut progress_bar.wrap_read(body.into_reader()), file) else {
            return file.sync_all();
        };
        if progress_bar.position() > max_size {
            max_size = progress_bar.position();
            retry_index = 0;
        }
        if retry_index >= MAX_RETRY_COUNT || error.kind() == io::ErrorKind::StorageFull {
            return Err(error);
        }
        std::thread::sleep(compute_backoff(retry_index));
        retry_index += 1;
    }
}
