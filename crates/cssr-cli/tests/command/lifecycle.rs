//! `calibrate`, `update`, `monitor`, `discover` and the options of `predict`, on embeddings.

use serde_json::{Value, json};

use crate::synthetic::{BIRDS, generate_csv};
use crate::test_directory::{TestDirectory, parse_jsonl};

const NEW_BIRDS: [(&str, usize); 2] = [("emu", 5), ("kiwi", 6)];

fn fit_model() -> TestDirectory {
    let directory = TestDirectory::new();
    directory.write_file("train.csv", generate_csv(&BIRDS, 100, 0));
    directory.write_file("known.csv", generate_csv(&BIRDS, 200, 1));
    directory.write_file("new.csv", generate_csv(&NEW_BIRDS, 60, 2));
    directory.run_command("fit train.csv -o model.cssr");
    directory
}

fn measure_accept_rate(directory: &TestDirectory, arguments: &str) -> f64 {
    let rows = directory.run_jsonl(&format!("predict {arguments}"));
    rows.iter().filter(|row| !row["class"].is_null()).count() as f64 / rows.len() as f64
}

#[test]
fn predict_gives_probabilities_reasons_and_neighbors() {
    let directory = fit_model();
    let rows = directory.run_jsonl("predict model.cssr train.csv new.csv --top-k 2 --explain why");
    assert_eq!(rows[0]["top_k"].as_array().unwrap().len(), 2);
    assert_eq!(rows[0]["top_k"][0]["class"], "wren");
    assert!(rows[0]["top_k"][0]["probability"].as_f64().unwrap() > 0.9);
    assert_eq!((&rows[0]["reason"], &rows[300]["reason"]), (&Value::Null, &json!("low_score")));
    directory.assert_fails("predict model.cssr missing.csv --explain why", 1, &["missing.csv"]);
    let explanations = parse_jsonl(&directory.read_text("why/neighbors.jsonl"));
    assert_eq!(explanations.len(), rows.len());
    assert_eq!(explanations[7]["neighbors"][0]["id"], "7");
    assert!(directory.read_text("why/neighbors.html").contains("Grünfink"));
}

#[test]
fn accept_rate_changes_per_call_or_in_the_file() {
    let directory = fit_model();
    let expected = measure_accept_rate(&directory, "model.cssr known.csv --accept 0.6");
    assert!((expected - 0.6).abs() < 0.08, "{expected}");
    directory.run_command("calibrate model.cssr -o model.cssr --accept 0.6");
    assert_eq!(measure_accept_rate(&directory, "model.cssr known.csv"), expected);
    directory.run_command("calibrate model.cssr known.csv -o model.cssr");
    assert!((measure_accept_rate(&directory, "model.cssr known.csv") - 0.6).abs() < 0.005);
    directory.assert_fails("calibrate model.cssr new.csv -o model.cssr", 1, &["emu"]);
    directory.assert_fails("calibrate model.cssr train.csv -o model.cssr", 1, &["300 of the 300"]);
    directory.assert_fails("calibrate model.cssr -o model.cssr", 2, &["--accept"]);
}

#[test]
fn discovered_cluster_becomes_a_class() {
    let directory = fit_model();
    let rows = directory.run_jsonl("discover model.cssr new.csv -o found.npz --report found.html");
    assert_ne!(rows[0]["cluster"], rows[1]["cluster"]);
    assert!(rows.iter().zip(&rows[2..]).all(|(a, b)| a["cluster"] == b["cluster"]));
    assert!(directory.read_text("found.html").contains("Cluster 1"));
    directory.run_command("update model.cssr -o all.cssr --add found.npz");
    assert!(directory.run_command("inspect all.cssr").contains("cluster-1"));
    directory.assert_fails(
        "update model.cssr -o all.cssr --add found.npz --name 0=a --name 0=b",
        1,
        &["once"],
    );
    directory.assert_fails("discover model.cssr found.npz -o found.npz", 2, &["overwrite"]);
    directory.run_command("discover model.cssr train.csv -o found.npz");
    directory.run_command("discover model.cssr new.csv -o found.npz");
    let number = &rows[0]["cluster"];
    directory.run_command(&format!(
        "update model.cssr -o model.cssr --add found.npz --name {number}=emu --remove-class wren"
    ));
    let rows = directory.run_jsonl("predict model.cssr new.csv train.csv");
    assert_eq!([0, 1, 120].map(|row| rows[row]["class"].as_str()), [Some("emu"), None, None]);
    assert!(
        directory.run_command("discover model.cssr train.csv --accept 0.99").contains("Cluster 0")
    );
}

#[test]
fn failed_update_keeps_the_model() {
    let directory = fit_model();
    let expected = directory.read_file("model.cssr");
    directory.write_file("narrow.csv", "label,a,b\nemu,1.5,2\n");
    for (options, substring) in [
        ("--remove-class crow", "barn owl"),
        ("--add narrow.csv", "24"),
        ("--add new.csv --name moa=x", "moa"),
    ] {
        directory.assert_fails(
            &format!("update model.cssr -o model.cssr {options}"),
            1,
            &[substring],
        );
    }
    directory.assert_fails("update model.cssr -o new.csv --remove-class wren", 2, &["new.csv"]);
    assert_eq!(directory.read_file("model.cssr"), expected);
}

#[test]
fn monitor_continues_from_its_state() {
    let directory = fit_model();
    let result = directory.run_json("monitor model.cssr known.csv --state state.json");
    assert_eq!(
        (&result["drift_detected"], &result["first_alarm_index"]),
        (&json!(false), &Value::Null)
    );
    let result = directory.run_json("monitor model.cssr new.csv --state state.json");
    assert!((600..630).contains(&result["first_alarm_index"].as_u64().unwrap()), "{result}");
    assert_eq!(result, directory.run_json("monitor model.cssr known.csv new.csv"));
    directory.assert_fails("monitor model.cssr new.csv --state known.csv", 2, &["known.csv"]);
    directory.run_command("calibrate model.cssr known.csv -o model.cssr");
    directory.assert_fails("monitor model.cssr new.csv --state state.json", 1, &["monitor"]);
}
