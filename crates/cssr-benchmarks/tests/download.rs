//! Downloads from a mock server on the loopback interface.

mod layouts;

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::{assert_matches, fs, thread};

use cssr_benchmarks::data::{Dataset, DatasetError, Download, Subset};
use flate2::Compression;
use flate2::write::GzEncoder;
use layouts::{Palette, write_cifar10, write_cifar100, write_svhn};
use md5::{Digest, Md5};
use tempfile::tempdir;

/// Starts a server for the test subset of `dataset`, and returns its download. The response has the
/// `Content-Length` of `body`, but only its first `sent_byte_count` bytes. The server accepts one
/// connection, so a second request fails.
fn serve_once(dataset: Dataset, status: &str, body: &[u8], sent_byte_count: usize) -> Download {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let published = dataset.get_download(Subset::Test);
    let file_name = published.url.rsplit('/').next().unwrap();
    let url = format!("http://{}/{file_name}", listener.local_addr().unwrap());
    let header = format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\n\r\n", body.len());
    let response = [header.as_bytes(), &body[..sent_byte_count]].concat();
    thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        drop(listener);
        BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty).unwrap();
        stream.write_all(&response).unwrap();
    });
    Download { url, md5: hex::encode(Md5::digest(body)), cache_entry: published.cache_entry }
}

/// Asserts that an SVHN `download` fails, names its URL and leaves only a resumable file, and returns the error.
fn assert_fetch_fails(download: &Download) -> DatasetError {
    let cache = tempdir().unwrap();
    let error = download.fetch(cache.path()).unwrap_err();
    for entry in fs::read_dir(cache.path().join("svhn")).unwrap() {
        assert_eq!(entry.unwrap().file_name(), ".test_32x32.mat.incomplete");
    }
    assert!(error.to_string().contains(&download.url), "{error}");
    error
}

fn create_archive(directory: &Path) -> Vec<u8> {
    let mut builder = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    builder.append_dir_all(directory.file_name().unwrap(), directory).unwrap();
    builder.into_inner().unwrap().finish().unwrap()
}

#[test]
fn download_is_cached_at_the_path_that_its_reader_expects() {
    let source = tempdir().unwrap();
    let cache = tempdir().unwrap();
    let cifar10_directory = write_cifar10(source.path(), 1, Palette::Distinct);
    let cifar100_directory = write_cifar100(source.path(), 1, Palette::Distinct);
    let svhn_file = write_svhn(source.path(), 1, Palette::Distinct).join("test_32x32.mat");
    for (dataset, body, image_count) in [
        (Dataset::Cifar10, create_archive(&cifar10_directory), 10),
        (Dataset::Cifar100, create_archive(&cifar100_directory), 100),
        (Dataset::Svhn, fs::read(svhn_file).unwrap(), 10),
    ] {
        let download = serve_once(dataset, "200 OK", &body, body.len());
        let path = download.fetch(cache.path()).unwrap();
        assert_eq!(download.fetch(cache.path()).unwrap(), path);
        assert_eq!(dataset.load(Some(cache.path()), Subset::Test).unwrap().len(), image_count);
    }
    assert_eq!(fs::read_dir(cache.path()).unwrap().count(), 3);
}

#[test]
fn checksum_mismatch_is_an_error() {
    /// The MD5 of "abc", from RFC 1321.
    const ABC_MD5: &str = "900150983cd24fb0d6963f7d28e17f72";
    let download =
        Download { md5: "0".repeat(32), ..serve_once(Dataset::Svhn, "200 OK", b"abc", 3) };
    let error = assert_fetch_fails(&download);
    assert!(error.to_string().contains(ABC_MD5), "{error}");
    assert_matches!(error, DatasetError::Download(cssr_pretrained::Error::ChecksumMismatch { .. }));
}

#[test]
fn truncated_body_is_an_error() {
    let error = assert_fetch_fails(&serve_once(Dataset::Svhn, "200 OK", &[7; 1000], 400));
    assert_matches!(error, DatasetError::Download(cssr_pretrained::Error::Download { .. }));
}

#[test]
fn http_error_reports_the_status_code() {
    let error = assert_fetch_fails(&serve_once(Dataset::Svhn, "404 Not Found", b"", 0));
    assert!(error.to_string().contains("status 404"), "{error}");
}
