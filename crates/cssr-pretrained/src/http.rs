//! HTTP requests with retries, and with redirects that never carry a token to another origin.

use std::io;
use std::time::Duration;

use ureq::http::{Method, Request, Response, Uri, header};
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body, Proxy};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(60);
/// Applies to each read, so the total duration of a slow download is unlimited.
const READ_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_REDIRECT_COUNT: usize = 10;
pub const MAX_RETRY_COUNT: u32 = 4;
const INITIAL_BACKOFF: Duration = Duration::from_millis(250);
/// A server that asks for a longer wait is reported instead.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);
const PROXY_VARIABLES: [&str; 6] =
    ["ALL_PROXY", "all_proxy", "HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"];

/// A URL, and the bearer token for its origin.
#[derive(Clone, Copy)]
pub struct Resource<'a> {
    pub url: &'a str,
    pub token: Option<&'a str>,
}

impl Resource<'_> {
    /// Follows redirects until a response is not one, or `is_final`. Its status may be an error.
    pub fn request(
        self,
        method: &Method,
        first_byte: u64,
        is_final: impl Fn(&Response<Body>) -> bool,
    ) -> io::Result<Response<Body>> {
        let mut url = self.url.to_owned();
        let mut token = self.token;
        for _ in 0..=MAX_REDIRECT_COUNT {
            let mut request = Request::builder()
                .method(method)
                .uri(&url)
                .header(header::ACCEPT_ENCODING, "identity");
            if first_byte > 0 {
                request = request.header(header::RANGE, format!("bytes={first_byte}-"));
            }
            if let Some(token) = token {
                request = request.header(header::AUTHORIZATION, format!("Bearer {token}"));
            }
            let response = send_with_retries(&request.body(()).map_err(io::Error::other)?)?;
            match get_header(&response, "location") {
                Some(location) if response.status().is_redirection() && !is_final(&response) => {
                    url = resolve_location(&url, location);
                    token = token.filter(|_| get_origin(&url) == get_origin(self.url));
                }
                _ => return Ok(response),
            }
        }
        Err(io::Error::other(format!("more than {MAX_REDIRECT_COUNT} redirects")))
    }
}

pub fn get_header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

pub fn create_status_error(response: &Response<Body>) -> io::Error {
    io::Error::other(format!("HTTP status {}", response.status()))
}

pub fn compute_backoff(retry_index: u32) -> Duration {
    INITIAL_BACKOFF * (1 << retry_index)
}

fn send_with_retries(request: &Request<()>) -> io::Result<Response<Body>> {
    let client = create_client(request.uri())?;
    for retry_index in 0..MAX_RETRY_COUNT {
        let result = client.run(request.clone()).map_err(ureq::Error::into_io);
        let delay = match &result {
            Ok(response) if matches!(response.status().as_u16(), 408 | 429 | 500 | 502..=504) => {
                let seconds =
                    get_header(response, "retry-after").and_then(|text| text.parse().ok());
                seconds.map_or(compute_backoff(retry_index), Duration::from_secs)
            }
            Err(error) if is_transient(error) => compute_backoff(retry_index),
            _ => return result,
        };
        if delay > MAX_RETRY_AFTER {
            return result;
        }
        std::thread::sleep(delay);
    }
    client.run(request.clone()).map_err(ureq::Error::into_io)
}

fn is_transient(error: &io::Error) -> bool {
    use io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset, UnexpectedEof};
    matches!(error.kind(), BrokenPipe | ConnectionAborted | ConnectionReset | UnexpectedEof)
}

/// Uses the system's certificate store and proxy, which corporate networks require.
fn create_client(uri: &Uri) -> io::Result<Agent> {
    let mut config = Agent::config_builder()
        .tls_config(TlsConfig::builder().root_certs(RootCerts::PlatformVerifier).build())
        .http_status_as_error(false)
        .max_redirects(0)
        .timeout_connect(Some(CONNECT_TIMEOUT))
        .timeout_per_read(Some(READ_TIMEOUT));
    // A proxy cannot reach a mirror on the loopback interface.
    if matches!(uri.host(), Some("localhost" | "127.0.0.1" | "[::1]")) {
        config = config.proxy(None);
    } else if let Some(name) = PROXY_VARIABLES.into_iter().find(|name| is_invalid_proxy(name)) {
        // The client would connect directly. The value is omitted, since it may hold a password.
        return Err(io::Error::other(format!("{name} is not an HTTP or SOCKS proxy URL")));
    }
    Ok(config.build().new_agent())
}

fn is_invalid_proxy(variable: &str) -> bool {
    std::env::var(variable).is_ok_and(|value| !value.is_empty() && Proxy::new(&value).is_err())
}

/// The scheme, host and port.
fn get_origin(url: &str) -> &str {
    url.match_indices('/').nth(2).map_or(url, |(end, _)| &url[..end])
}

fn resolve_location(base: &str, location: &str) -> String {
    let prefix = if location.starts_with("http://") || location.starts_with("https://") {
        ""
    } else if location.starts_with("//") {
        base.split('/').next().unwrap_or_default()
    } else if location.starts_with('/') {
        get_origin(base)
    } else {
        base.trim_end_matches(|character| character != '/')
    };
    format!("{prefix}{location}")
}
