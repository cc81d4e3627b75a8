//! Runs the binary in an isolated working directory.

use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::{env, fs};

use serde_json::Value;
use tempfile::TempDir;

/// A temporary working directory. Commands run in it with their own caches, and offline.
pub struct TestDirectory(TempDir);

impl TestDirectory {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub fn root(&self) -> &Path {
        self.0.path()
    }

    /// Returns the absolute path of `name`, and creates its parent directory.
    pub fn prepare_path(&self, name: &str) -> PathBuf {
        let path = self.root().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    pub fn write_file(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.prepare_path(name), content).unwrap();
    }

    pub fn read_file(&self, name: &str) -> Vec<u8> {
        fs::read(self.root().join(name)).unwrap()
    }

    pub fn read_text(&self, name: &str) -> String {
        String::from_utf8(self.read_file(name)).unwrap()
    }

    pub fn create_command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cssr"));
        command.current_dir(self.root()).args(arguments.split_whitespace());
        command.args(["--device", &env::var("CSSR_DEVICE").unwrap_or("cpu".into())]);
        command.envs([("CSSR_CACHE", "cache"), ("HF_HUB_CACHE", "hub"), ("HF_HUB_OFFLINE", "1")]);
        command
    }

    /// Asserts that the command exits with `exit_code`, and returns its stdout and stderr.
    pub fn run_with_exit_code(&self, arguments: &str, exit_code: i32) -> [String; 2] {
        let Output { status, stdout, stderr } = self.create_command(arguments).output().unwrap();
        let streams = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        assert_eq!(status.code(), Some(exit_code), "{arguments}: {streams:?}");
        streams
    }

    /// Asserts that the command succeeds, and returns its stdout.
    pub fn run_command(&self, arguments: &str) -> String {
        let [stdout, _] = self.run_with_exit_code(arguments, 0);
        stdout
    }

    pub fn run_json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.run_command(&format!("{arguments} --json"))).unwrap()
    }

    pub fn run_jsonl(&self, arguments: &str) -> Vec<Value> {
        parse_jsonl(&self.run_command(&format!("{arguments} --format jsonl")))
    }

    /// Asserts `exit_code`, that stdout is empty, and that stderr contains all `substrings`.
    pub fn assert_fails(&self, arguments: &str, exit_code: i32, substrings: &[&str]) {
        let [stdout, stderr] = self.run_with_exit_code(arguments, exit_code);
        assert!(stdout.is_empty(), "{arguments}: {stdout}");
        for substring in substrings {
            assert!(stderr.contains(substring), "{arguments}: expected {substring:?} in {stderr}");
        }
    }
}

pub fn parse_jsonl(text: &str) -> Vec<Value> {
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}
