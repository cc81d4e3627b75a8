//! Builds the examples and runs them.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::LazyLock;

use serde_json::Value;

/// The root package's features, and whether each is enabled in this test binary.
const FEATURES: [(&str, bool); 5] = [
    ("wgpu", cfg!(feature = "wgpu")),
    ("vulkan", cfg!(feature = "vulkan")),
    ("metal", cfg!(feature = "metal")),
    ("cuda", cfg!(feature = "cuda")),
    ("tui", cfg!(feature = "tui")),
];

/// Options that make the network small enough for a test.
const TINY_NETWORK_OPTIONS: &str =
    "--recipe small --set architecture=speedrun-8-8-16 --set batch=16 --set latent=4";

/// The path of each example's executable, by example name.
static EXECUTABLES: LazyLock<HashMap<String, PathBuf>> = LazyLock::new(build_examples);

/// Builds the examples with the profile and features of this test binary. The paths come from
/// Cargo's messages, because the layout of the target directory is not stable.
fn build_examples() -> HashMap<String, PathBuf> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["build", "--examples", "--message-format=json", "--manifest-path"]);
    cargo.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("Cargo.toml"));
    if !cfg!(debug_assertions) {
        cargo.arg("--release");
    }
    for (feature, is_enabled) in FEATURES {
        if is_enabled {
            cargo.args(["--features", feature]);
        }
    }
    // The build script of `ring` watches these variables, so inheriting them would force a rebuild.
    for (name, _) in std::env::vars_os() {
        if name.to_str().is_some_and(is_cargo_test_variable) {
            cargo.env_remove(name);
        }
    }

    let output = cargo.output().expect("cannot start Cargo");
    let stdout = String::from_utf8_lossy(&output.stdout);
    let messages: Vec<Value> =
        stdout.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
    let diagnostics: String =
        messages.iter().filter_map(|message| message["message"]["rendered"].as_str()).collect();
    assert!(
        output.status.success(),
        "`cargo build --examples` failed:\n{diagnostics}{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let parse_executable = |message: &Value| {
        let name = message["target"]["name"].as_str()?;
        Some((name.to_owned(), PathBuf::from(message["executable"].as_str()?)))
    };
    messages.iter().filter_map(parse_executable).collect()
}

/// Whether Cargo sets the environment variable `name` for a test process, to describe its package.
fn is_cargo_test_variable(name: &str) -> bool {
    ["CARGO_PKG_", "CARGO_MANIFEST_", "CARGO_BIN_"].iter().any(|prefix| name.starts_with(prefix))
        || matches!(name, "CARGO_CRATE_NAME" | "CARGO_PRIMARY_PACKAGE" | "OUT_DIR")
}

/// Creates the command for the example `name`, on the device of `CSSR_DEVICE`.
pub fn create_example_command(name: &str) -> Command {
    let executable =
        EXECUTABLES.get(name).unwrap_or_else(|| panic!("Cargo built no example named {name:?}"));
    let mut command = Command::new(executable);
    command.args(["--device", &std::env::var("CSSR_DEVICE").unwrap_or("cpu".into())]);
    command
}

/// Creates the command for the benchmark `name`, with a tiny network and the whitespace-separated
/// `arguments`. Its output directory is `runs` in `data_directory`.
pub fn create_benchmark_command(name: &str, data_directory: &Path, arguments: &str) -> Command {
    let mut command = create_example_command(name);
    command.arg("--data").arg(data_directory).arg("--out").arg(data_directory.join("runs"));
    command.args(TINY_NETWORK_OPTIONS.split_whitespace()).args(arguments.split_whitespace());
    command
}

/// Runs `command`, asserts that it succeeds, and returns its stdout.
pub fn capture_stdout(command: &mut Command) -> String {
    let Output { status, stdout, stderr } = command.output().unwrap();
    assert!(status.success(), "{}", String::from_utf8_lossy(&stderr));
    String::from_utf8(stdout).unwrap()
}

/// Runs `command` with `--json`, asserts that it succeeds, and parses its stdout.
pub fn capture_json(mut command: Command) -> Value {
    serde_json::from_str(&capture_stdout(command.arg("--json"))).unwrap()
}

/// Asserts that `command` exits with code 1, an empty stdout and `expected_message` in its stderr.
#[track_caller]
pub fn assert_fails(mut command: Command, expected_message: &str) {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    assert!(output.stdout.is_empty(), "{output:?}");
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(stderr.contains(expected_message), "expected {expected_message:?} in {stderr:?}");
}
