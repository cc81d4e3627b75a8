//! Retries, resumption, redirects and tokens, against scripted servers on the loopback interface.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::mpsc::{Receiver, channel};
use std::{env, fs};

use cssr_pretrained::{Error, Hub, Token};
use tempfile::{TempDir, tempdir};

const METADATA: &str = "200 OK\r\nX-Repo-Commit: 0123456789abcdef0123456789abcdef01234567\r\n\
    ETag: ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad\r\n\r\n";
const CONTENT: &str = "200 OK\r\nContent-Length: 3\r\n\r\nabc";
const INTERRUPTED_CONTENT: &str = "200 OK\r\nContent-Length: 3\r\n\r\na";
const REMAINING_CONTENT: &str = "206 Partial\r\nContent-Range: bytes 1-2/3\r\n\r\nbc";

/// Sends one of `responses` per connection. Returns the URL, and the requests in lower case.
fn start_server(responses: &[&str]) -> (String, Receiver<String>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let responses: Vec<_> = responses.iter().map(|text| format!("HTTP/1.0 {text}")).collect();
    let (sender, requests) = channel();
    std::thread::spawn(move || {
        for (response, mut stream) in responses.iter().zip(listener.incoming().flatten()) {
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            sender.send(request.join("\n").to_lowercase()).ok();
            stream.write_all(response.as_bytes()).ok();
        }
    });
    (url, requests)
}

fn create_hub(endpoint: String) -> (Hub, TempDir) {
    let cache = tempdir().unwrap();
    let token = Some(Token("secret".into()));
    (Hub { endpoint, cache: cache.path().into(), offline: false, token }, cache)
}

fn fetch_text(hub: &Hub) -> Result<String, Error> {
    Ok(fs::read_to_string(hub.fetch("owner/name", None, "config.json")?).unwrap())
}

#[test]
fn rate_limit_and_server_error_are_retried() {
    let responses = ["429 Slow\r\nRetry-After: 0\r\n\r\n", METADATA, "503 Busy\r\n\r\n", CONTENT];
    let (hub, _cache) = create_hub(start_server(&responses).0);
    assert_eq!(fetch_text(&hub).unwrap(), "abc");
    let (hub, _cache) = create_hub(start_server(&["429 Slow\r\nRetry-After: 9999\r\n\r\n"]).0);
    assert!(fetch_text(&hub).unwrap_err().to_string().contains("429"));
}

#[test]
fn interrupted_download_resumes_or_restarts() {
    for response in [REMAINING_CONTENT, CONTENT] {
        let (url, requests) = start_server(&[METADATA, INTERRUPTED_CONTENT, response]);
        let (hub, cache) = create_hub(url);
        assert_eq!(fetch_text(&hub).unwrap(), "abc");
        assert!(requests.try_iter().last().unwrap().contains("range: bytes=1-"));
        assert_eq!(cache.path().join("models--owner--name/blobs").read_dir().unwrap().count(), 1);
    }
}

#[test]
fn failed_download_resumes_in_the_next_call() {
    let responses =
        [METADATA, INTERRUPTED_CONTENT, "410 Gone\r\n\r\n", METADATA, REMAINING_CONTENT];
    let (hub, _cache) = create_hub(start_server(&responses).0);
    assert!(fetch_text(&hub).is_err());
    assert_eq!(fetch_text(&hub).unwrap(), "abc");
}

#[test]
fn token_does_not_follow_a_redirect_to_another_origin() {
    let (storage_url, storage_requests) = start_server(&[METADATA, CONTENT]);
    let redirect = format!("302 Found\r\nLocation: {storage_url}/file\r\n\r\n");
    let (url, requests) = start_server(&[&redirect, &redirect]);
    let (hub, _cache) = create_hub(url);
    assert_eq!(fetch_text(&hub).unwrap(), "abc");
    assert_eq!(requests.try_iter().filter(|text| text.contains("bearer secret")).count(), 2);
    assert_eq!(storage_requests.try_iter().filter(|text| !text.contains("secret")).count(), 2);
    assert!(!format!("{hub:?}").contains("secret"));
}

#[test]
fn mistyped_name_does_not_suggest_a_retry() {
    let (hub, _cache) = create_hub(start_server(&["401 Unauthorized\r\n\r\n"]).0);
    let message = fetch_text(&hub).unwrap_err().to_string();
    assert!(message.contains("check the name") && !message.contains("retry"), "{message}");
}

/// Reruns itself in a child process with other variables. The proxy is a mock, and the endpoint's
/// reserved name resolves nowhere.
#[test]
fn variables_set_the_cache_the_token_and_the_proxy() {
    if let Some(home) = env::var_os("CSSR_TEST_HOME") {
        let hub = Hub::from_env().unwrap();
        assert_eq!(hub.cache, std::path::Path::new(&home).join("hf/hub"));
        assert_eq!(hub.token, Some(Token("secret".into())));
        assert!(fetch_text(&hub).is_err());
        return;
    }
    let proxy = TcpListener::bind("127.0.0.1:0").unwrap();
    let proxy_url = format!("socks5h://{}", proxy.local_addr().unwrap());
    let (sender, greetings) = channel();
    std::thread::spawn(move || {
        for mut stream in proxy.incoming().flatten() {
            sender.send(BufReader::new(&stream).fill_buf().unwrap()[0]).ok();
            // Version 5, and no acceptable authentication method.
            stream.write_all(&[5, 0xff]).ok();
        }
    });
    let home = tempdir().unwrap();
    let output = Command::new(env::current_exe().unwrap())
        .arg("variables_set_the_cache")
        .env_clear()
        .envs([("HOME", home.path()), ("CSSR_TEST_HOME", home.path())])
        .envs([("HF_HOME", "~/hf"), ("HF_TOKEN", "secret\n"), ("ALL_PROXY", &proxy_url)])
        .env("HF_ENDPOINT", "http://hub.invalid")
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
    assert_eq!(greetings.try_recv(), Ok(5));
}
