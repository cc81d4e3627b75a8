//! `cssr metrics`.

use std::fmt::Write;
use std::fs;

use serde_json::{Map, Value};

use crate::test_directory::TestDirectory;

#[test]
fn metrics_match_scikit_learn() {
    let vectors = fs::read("../../tests/vectors/metrics.json").unwrap();
    let cases: Map<String, Value> = serde_json::from_slice(&vectors).unwrap();
    assert!(!cases.is_empty());
    let directory = TestDirectory::new();
    for case in cases.values() {
        let mut csv = "score,label,predicted\n".to_owned();
        for index in 0..case["scores"].as_array().unwrap().len() {
            let [score, label, predicted] =
                ["scores", "labels", "predicted"].map(|key| &case[key][index]);
            writeln!(csv, "{score},{label},{predicted}").unwrap();
        }
        directory.write_file("scores.csv", csv);
        let actual = directory.run_json("metrics scores.csv");
        for (key, expected) in case["expected"].as_object().unwrap() {
            let difference = actual[key].as_f64().unwrap() - expected.as_f64().unwrap();
            assert!(difference.abs() < 1e-9, "{key}: {actual}");
        }
    }
}

#[test]
fn table_shows_percentages_and_invalid_input_is_reported() {
    let directory = TestDirectory::new();
    directory.write_file(
        "a.csv",
        "label;predicted;score\ncat;cat;0,9\ndog;cat;0,2\nUnknown;dog;0,5\n-1;dog;0,1\n",
    );
    let stdout = directory.run_command("metrics a.csv");
    assert!(stdout.lines().nth(1).unwrap().starts_with("score   75.0"), "{stdout}");
    directory.write_file("b.csv", "label,predicted,score\ncat,cat,0.9\n");
    directory.assert_fails("metrics b.csv", 1, &["unknown"]);
    directory.assert_fails("metrics c.csv", 1, &["c.csv"]);
    directory.assert_fails("metrics", 2, &["SCORES.csv"]);
}
