//! The Hugging Face client, against a mock Hub on the loopback interface.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::mpsc::{Receiver, channel};
use std::{assert_matches, fs};

use cssr_pretrained::{Error, Hub};
use tempfile::{TempDir, tempdir};

const COMMIT: &str = "0123456789abcdef0123456789abcdef01234567";
/// The SHA-256 of "abc", from FIPS 180-2.
const ETAG: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

/// Serves `content` for the model `owner/name`. Returns a client, its cache and the request log.
fn start_mock_hub(commit: &'static str, content: &'static str) -> (Hub, TempDir, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    let (request_sender, requests) = channel();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let request = lines.take_while(|line| !line.is_empty()).collect::<Vec<_>>().remove(0);
            let (head, body) = match request.split(' ').nth(1).unwrap() {
                path if path.starts_with("/owner/old/") => {
                    (format!("307 Moved\r\nLocation: {}", path.replace("old", "name")), "")
                }
                path if path.starts_with("/owner/name/resolve/") => {
                    let headers = format!("X-Repo-Commit: {commit}\r\nX-Linked-Etag: \"{ETAG}\"");
                    (format!("302 Found\r\nLocation: /content\r\nETag: \"other\"\r\n{headers}"), "")
                }
                "/content" => ("200 OK".into(), content),
                _ => ("404 Not Found".into(), ""),
            };
            request_sender.send(request).ok();
            let length = body.len();
            write!(
                stream,
                "HTTP/1.1 {head}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{body}"
            )
            .ok();
        }
    });
    let cache = tempdir().unwrap();
    (Hub { endpoint, cache: cache.path().into(), offline: false, token: None }, cache, requests)
}

#[test]
fn fetch_uses_standard_cache_layout_and_downloads_once() {
    let (hub, cache, requests) = start_mock_hub(COMMIT, "abc");
    let path = hub.fetch("owner/name", None, "model.safetensors").unwrap();
    let model_directory = cache.path().join("models--owner--name");
    assert_eq!(path, model_directory.join("snapshots").join(COMMIT).join("model.safetensors"));
    assert_eq!(fs::read_to_string(&path).unwrap(), "abc");
    assert_eq!(fs::read_to_string(model_directory.join("refs/main")).unwrap(), COMMIT);
    assert_eq!(requests.try_iter().count(), 3);
    assert_eq!(hub.fetch("owner/name", None, "model.safetensors").unwrap(), path);
    fs::write(model_directory.join("refs/main"), COMMIT.replace('0', "f")).unwrap();
    assert_eq!(hub.fetch("owner/name", Some(COMMIT), "model.safetensors").unwrap(), path);
    assert_eq!(requests.try_iter().count(), 0);
    let renamed_path = hub.fetch("owner/old", None, "model.safetensors").unwrap();
    assert_eq!(fs::read_to_string(renamed_path).unwrap(), "abc");
}

#[test]
fn checksum_mismatch_fails_and_leaves_no_blob() {
    let (hub, cache, _) = start_mock_hub(COMMIT, "abd");
    assert_matches!(
        hub.fetch("owner/name", None, "model.safetensors"),
        Err(Error::ChecksumMismatch { .. })
    );
    assert_eq!(fs::read_dir(cache.path().join("models--owner--name/blobs")).unwrap().count(), 0);
}

#[test]
fn missing_model_invalid_name_and_invalid_commit_write_nothing() {
    let (hub, cache, requests) = start_mock_hub("../../elsewhere", "abc");
    let message = hub.fetch("owner/other", None, "config.json").unwrap_err().to_string();
    assert!(message.contains("owner/other") && message.contains("404"), "{message}");
    assert_matches!(
        hub.fetch("owner/name", None, "model.safetensors"),
        Err(Error::Download { .. })
    );
    assert_eq!(requests.try_iter().count(), 3);
    assert_matches!(
        hub.fetch("../name", None, "model.safetensors"),
        Err(Error::InvalidModelName { .. })
    );
    assert_matches!(
        hub.fetch("owner/name", Some("main"), "model.safetensors"),
        Err(Error::InvalidCommit { .. })
    );
    let offline_hub = Hub { offline: true, ..hub };
    let error = offline_hub.fetch("owner/name", None, "model.safetensors").unwrap_err();
    assert!(error.to_string().contains("HF_HUB_OFFLINE"), "{error}");
    assert_eq!(requests.try_iter().count(), 0);
    assert_eq!(fs::read_dir(cache.path()).unwrap().count(), 0);
}
