//! `fit`, `predict` and `eval` on files of embeddings.

use std::collections::BTreeSet;
use std::io::Read;
use std::process::Stdio;

use rand::SeedableRng;
use rand::rngs::SmallRng;
use serde_json::Value;

use crate::synthetic::{
    BIRDS, CHANNELS, generate_csv, generate_embedding, prepend_column, reverse_columns,
};
use crate::test_directory::TestDirectory;
use crate::tiny_backbone::encode_safetensors;

/// Returns a directory with `train.csv` and its `model.cssr`.
fn fit_model(classes: &[(&str, usize)]) -> TestDirectory {
    let directory = TestDirectory::new();
    directory.write_file("train.csv", generate_csv(classes, 60, 0));
    directory.run_command("fit train.csv -o model.cssr");
    directory
}

fn collect_keys(object: &Value) -> BTreeSet<String> {
    object.as_object().unwrap().keys().cloned().collect()
}

#[test]
fn eval_matches_classes_by_name_and_shows_baselines() {
    let directory = fit_model(&BIRDS);
    // The order differs, and the umlaut is decomposed (NFD), as on macOS.
    let test_classes = [("cat", 9), ("barn owl", 2), ("Gru\u{308}nfink", 1)];
    directory.write_file("test.csv", generate_csv(&test_classes, 100, 1));
    let metrics = directory.run_json("eval model.cssr test.csv --report report.html");
    assert_eq!(metrics["auroc"], 1.0);
    assert_eq!(metrics["closed_accuracy"], 1.0);
    assert!((0.8..=1.0).contains(&metrics["known_accepted"].as_f64().unwrap()));
    assert_eq!(metrics["classes"]["cat"]["accepted"], 0.0);
    assert_eq!(metrics["classes"]["Grünfink"]["known"], true);
    let stdout = directory.run_command("eval model.cssr test.csv");
    let html = directory.read_text("report.html");
    for baseline in ["max logit", "energy", "k-NN", "Mahalanobis", "relative Mahalanobis"] {
        assert!(metrics["baselines"][baseline]["auroc"].as_f64().unwrap() > 0.9, "{metrics}");
        assert!(stdout.contains(baseline) && html.contains(baseline));
    }

    directory.write_file("known.csv", generate_csv(&BIRDS, 10, 2));
    directory.write_file("old.HTML", "an existing report");
    let metrics = directory.run_json("eval model.cssr test.csv --report old.HTML");
    let known_only_metrics = directory.run_json("eval model.cssr known.csv");
    assert_eq!(collect_keys(&known_only_metrics), collect_keys(&metrics));
    for key in ["auroc", "auin", "macro_f1", "unknown_rejected", "at_model_threshold"] {
        assert!(known_only_metrics[key].is_null(), "{key}: {known_only_metrics}");
    }
    assert!(known_only_metrics["known_accepted"].as_f64().unwrap() > 0.7);
    assert!(collect_keys(&known_only_metrics["baselines"]).is_empty());
    assert_eq!(known_only_metrics["closed_accuracy"], 1.0);
    let [stdout, stderr] =
        directory.run_with_exit_code("eval model.cssr known.csv --report known.html", 1);
    assert!(stdout.contains("30 known samples") && !stdout.contains("NaN"), "{stdout}");
    assert!(stderr.contains("known.html was not written"), "{stderr}");

    directory.write_file("other.csv", generate_csv(&[("0", 0), ("1", 1)], 10, 2));
    directory.assert_fails("eval model.cssr other.csv", 1, &["0, 1", "barn owl", "by name"]);
}

#[test]
fn output_formats_agree_and_escape_class_names() {
    let classes = [("=cmd|x", 0), ("<b>\"\u{1b}[2J", 1), ("-7", 2)];
    let directory = fit_model(&classes);
    directory.write_file("new.csv", generate_csv(&[&classes[..], &[("?", 9)]].concat(), 1, 3));
    let json_rows = directory.run_jsonl("predict model.cssr new.csv");
    let nearest: Vec<_> =
        json_rows[..3].iter().map(|row| row["nearest"].as_str().unwrap()).collect();
    assert_eq!(nearest, classes.map(|(name, _)| name));
    assert!(json_rows[3]["class"].is_null());
    assert_eq!(json_rows[3]["id"], "3");

    let stdout = directory.run_command("predict model.cssr new.csv --format csv");
    assert!(stdout.starts_with("id,class,nearest,score,p_value\n"));
    let csv_rows: Vec<_> =
        csv::Reader::from_reader(stdout.as_bytes()).into_records().flatten().collect();
    assert_eq!(
        [&csv_rows[0][2], &csv_rows[1][2], &csv_rows[2][2], &csv_rows[3][1]],
        ["'=cmd|x", classes[1].0, "-7", "unknown"]
    );
    assert_eq!(json_rows[3]["score"], csv_rows[3][3].parse::<f64>().unwrap());

    for arguments in [
        "predict model.cssr new.csv",
        "inspect model.cssr",
        "eval model.cssr new.csv --report report.html",
    ] {
        assert!(!directory.run_command(arguments).contains('\u{1b}'), "{arguments}");
    }
    assert!(!directory.read_text("report.html").contains("<b>\""));
}

#[test]
fn columns_are_matched_by_name_and_arrays_by_position() {
    let directory = fit_model(&BIRDS);
    let text = generate_csv(&BIRDS, 1, 4);
    directory.write_file("new.csv", &text);
    directory.write_file("reversed.csv", reverse_columns(&text));
    let mut rng = SmallRng::seed_from_u64(4);
    let values = (0..3).flat_map(|axis| generate_embedding(axis, &mut rng)).collect();
    directory.write_file(
        "new.safetensors",
        encode_safetensors(vec![("features".into(), vec![3, CHANNELS], values)]),
    );

    let expected = directory.run_jsonl("predict model.cssr new.csv");
    assert_eq!(directory.run_jsonl("predict model.cssr reversed.csv"), expected);
    assert_eq!(directory.run_jsonl("predict model.cssr new.safetensors"), expected);
    let rows = directory.run_jsonl("predict model.cssr new.csv new.safetensors");
    assert_eq!(rows[4]["id"], "new.safetensors:1");
}

#[test]
fn fit_is_deterministic_per_seed_and_estimate_leaves_out_each_class() {
    let directory = fit_model(&BIRDS);
    let stdout = directory.run_command("fit train.csv -o same_seed.cssr --estimate");
    assert!(stdout.contains("Estimated AUROC: 100.0"), "{stdout}");
    let (_, folds) = stdout.split_once("left out").unwrap();
    assert!(BIRDS.iter().all(|&(name, _)| folds.matches(name).count() == 1), "{stdout}");

    directory.run_command("fit train.csv -o other_seed.cssr --seed 1 --accept 0.8");
    let [original, same_seed, other_seed] = ["model", "same_seed", "other_seed"]
        .map(|name| directory.run_jsonl(&format!("predict {name}.cssr train.csv")));
    assert_eq!(original, same_seed);
    assert_ne!(original, other_seed);
    assert_eq!(directory.read_file("model.cssr"), directory.read_file("same_seed.cssr"));
    assert!(directory.run_command("inspect other_seed.cssr").contains("80.0%"));
}

#[test]
fn invalid_input_is_reported_and_no_file_is_overwritten() {
    let directory = fit_model(&BIRDS);
    let original_data = directory.read_file("train.csv");
    let original_model = directory.read_file("model.cssr");
    let text = generate_csv(&BIRDS, 30, 0);

    directory.write_file("few.csv", generate_csv(&BIRDS, 2, 0));
    directory.assert_fails("fit few.csv -o model.cssr", 1, &["6 ", "samples", "requires"]);
    directory.write_file("mixed.csv", generate_csv(&[("a", 0), ("unknown", 1)], 30, 0));
    directory.assert_fails("fit mixed.csv -o model.cssr", 1, &["\"unknown\""]);

    directory.assert_fails("fit train.csv -o ./train.csv", 2, &["refusing to overwrite"]);
    directory.assert_fails(
        "eval model.cssr train.csv --report model.cssr",
        2,
        &["refusing to overwrite"],
    );
    directory.assert_fails("fit train.csv -o absent/model.cssr", 1, &["absent"]);
    directory.assert_fails("fit train.csv -o model.cssr --accept 95", 2, &["0.95"]);
    directory.assert_fails("fit train.csv -o model.cssr --backbone resnet18", 2, &["--backbone"]);
    directory.assert_fails("fit absent -o model.cssr", 1, &["absent does not exist"]);
    directory.write_file("notes.txt", "unrelated text");
    directory.assert_fails("fit train.csv -o notes.txt", 2, &["not a model"]);

    directory.write_file("indexed.csv", prepend_column(&text, "f99", |row_index| row_index + 1));
    directory.assert_fails("fit indexed.csv -o model.cssr", 1, &["\"f99\"", "row index"]);
    directory.write_file("counts.csv", prepend_column(&text, "f99", |row_index| row_index % 7));
    directory.assert_fails("fit counts.csv -o model.cssr", 1, &["\"f99\"", "integers"]);
    directory.write_file("renamed.csv", text.replace("f7", "g7"));
    directory.assert_fails("predict model.cssr renamed.csv", 1, &["\"f7\""]);
    directory.write_file("short.csv", "a,b\n1,2\n");
    directory.assert_fails("predict model.cssr short.csv", 1, &["dimension", "expected 24, got 2"]);
    directory.assert_fails("predict model.cssr image.jpg", 1, &["fitted on embeddings"]);
    directory.assert_fails("predict train.csv model.cssr", 1, &["train.csv", "not a model"]);

    assert_eq!(directory.read_file("train.csv"), original_data);
    assert_eq!(directory.read_file("model.cssr"), original_model);
}

#[test]
fn broken_pipe_exits_successfully_and_full_disk_fails() {
    let directory = fit_model(&BIRDS);
    directory.write_file("many.csv", generate_csv(&BIRDS, 2000, 1));
    for format in ["table", "csv", "jsonl"] {
        let mut command =
            directory.create_command(&format!("predict model.cssr many.csv --format {format}"));
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdout.take().unwrap().read_exact(&mut [0; 10]).unwrap();
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
        #[cfg(target_os = "linux")]
        {
            let full_device = std::fs::File::create("/dev/full").unwrap();
            let output = command.stdout(full_device).output().unwrap();
            assert_eq!(output.status.code(), Some(1), "{output:?}");
            assert!(output.stderr.starts_with(b"error: cannot write"), "{output:?}");
        }
    }
}
