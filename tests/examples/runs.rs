//! Resuming a run, evaluating a completed run, and invalid options.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use serde_json::Value;
use tempfile::{TempDir, tempdir};

use crate::commands::{assert_fails, capture_json, create_benchmark_command};
use crate::layouts::{Palette, write_cifar10};

#[test]
fn killed_run_resumes_to_the_same_result() {
    let killed_root = tempdir().unwrap();
    let uninterrupted_root = tempdir().unwrap();
    write_cifar10(killed_root.path(), 20, Palette::Distinct);
    write_cifar10(uninterrupted_root.path(), 20, Palette::Distinct);
    let create_command = |root: &TempDir| {
        create_benchmark_command(
            "cifar10",
            root.path(),
            "--split 0 --epochs 60 --checkpoint-every 0",
        )
    };
    let mut child = create_command(&killed_root).stderr(Stdio::piped()).spawn().unwrap();
    let mut stderr_lines = BufReader::new(child.stderr.take().unwrap()).lines();
    assert!(stderr_lines.any(|line| line.unwrap().starts_with("epoch 10/")));
    child.kill().unwrap();
    child.wait().unwrap();

    let output = create_command(&killed_root).arg("--json").output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("Resuming after epoch"), "{output:?}");
    let resumed: Value = serde_json::from_slice(&output.stdout).unwrap();
    let expected = capture_json(create_command(&uninterrupted_root));
    assert_eq!(resumed["threshold"], expected["threshold"]);

    let reevaluated = capture_json(create_command(&killed_root));
    assert!(reevaluated["splits"][0]["seconds"].is_null(), "{reevaluated}");
    assert_eq!(reevaluated["threshold"], expected["threshold"]);
}

#[test]
fn invalid_options_and_data_fail_before_training() {
    let root = tempdir().unwrap();
    let create_command = |arguments| create_benchmark_command("cifar10", root.path(), arguments);
    assert_fails(create_command(""), "batches.meta.txt does not exist");
    let data_directory = write_cifar10(root.path(), 5, Palette::Distinct);
    assert_fails(create_command(""), "at least 19 held-out samples");
    write_cifar10(root.path(), 10, Palette::Distinct);
    for (arguments, expected_message) in [
        ("--split 5", "has no split 5"),
        ("--epochs 0", "`epochs` is 0"),
        ("--set gama=1", "name one of the settings"),
        ("--set gamma=-1", "`gamma` is -1"),
        ("--set architecture=wrn-41-4", "wrn-D-W"),
        ("--set score_weights=[0,0,0]", "not all 0"),
        ("--gpus 2", "`--gpus` is 2"),
    ] {
        assert_fails(create_command(arguments), expected_message);
    }
    std::fs::write(data_directory.join("test_batch.bin"), [0; 100]).unwrap();
    assert_fails(create_command(""), "test_batch.bin");
    assert!(!root.path().join("runs").exists());
}

#[test]
fn long_cpu_run_requires_epochs_flag() {
    let root = tempdir().unwrap();
    write_cifar10(root.path(), 10, Palette::Distinct);
    let arguments = "--set architecture=wrn-40-4 --set epochs=999999";
    let mut command = create_benchmark_command("cifar10", root.path(), arguments);
    command.env("RAYON_NUM_THREADS", "2");
    assert_fails(command, "pass --epochs to confirm");
}
