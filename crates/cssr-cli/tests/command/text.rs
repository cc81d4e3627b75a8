//! The subcommands on text, with a tiny random encoder.

use std::fs::File;

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::test_directory::{TestDirectory, parse_jsonl};

const ENCODER_PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../cssr-text/tests/fixtures/bert");

/// The texts of a class are random words of its letters.
fn generate_rows(label: &str, letters: &[u8], seed: u64) -> String {
    let mut rng = SmallRng::seed_from_u64(seed);
    let mut generate_row = || {
        let letters = (0..30).map(|_| char::from(letters[rng.random_range(0..letters.len())]));
        format!("{},{label}\n", letters.collect::<String>())
    };
    (0..60).map(|_| generate_row()).collect()
}

fn fit_model() -> TestDirectory {
    let directory = TestDirectory::new();
    let rows = generate_rows("early", b"ab", 0) + &generate_rows("late", b"yz", 1);
    directory.write_file("train.csv", format!("text,label\n{rows}"));
    let mut command = directory.create_command("fit train.csv -o model.cssr --same-subjects");
    let output = command.args(["--backbone", ENCODER_PATH]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    directory
}

#[test]
fn every_text_format_gives_the_same_predictions() {
    let directory = fit_model();
    let [first, second] = ["ab".repeat(15), "yz".repeat(15)];
    directory.write_file("a.txt", format!("\u{feff}{first}\r\n{second}\r\n"));
    directory.write_file("a.csv", format!("views;Text\n3;{first}\n4;\"{second}\"\n"));
    directory
        .write_file("a.jsonl", format!("{{\"query\": {first:?}}}\n\n{{\"query\": {second:?}}}"));
    let expected = directory.run_jsonl("predict model.cssr a.txt");
    assert_eq!([&expected[0]["nearest"], &expected[1]["nearest"]], ["early", "late"]);
    for name in ["a.csv", "a.jsonl"] {
        assert_eq!(directory.run_jsonl(&format!("predict model.cssr {name}")), expected, "{name}");
    }
    let mut command = directory.create_command("predict model.cssr --format jsonl");
    let output = command.stdin(File::open(directory.prepare_path("a.txt")).unwrap()).output();
    assert_eq!(parse_jsonl(str::from_utf8(&output.unwrap().stdout).unwrap()), expected);
}

#[test]
fn blank_text_is_unknown_and_long_text_is_truncated() {
    let directory = fit_model();
    let [long, longer] = [100, 100_000].map(|count| "abba ".repeat(count));
    directory.write_file("a.csv", format!("id,text\n1,\n2,🙂\n3,{long}\n4,{longer}\n"));
    let rows = directory.run_jsonl("predict model.cssr a.csv");
    assert!(rows[0]["class"].is_null() && rows[1]["class"].is_null());
    assert_eq!(rows[2]["score"], rows[3]["score"]);
}

#[test]
fn mistakes_are_shown_as_text() {
    let directory = fit_model();
    let mislabeled = format!("={}<b>,late\n", "ab".repeat(30));
    let rows = generate_rows("early", b"ab", 2) + &generate_rows("middle", b"mn", 3) + &mislabeled;
    directory.write_file("test.csv", format!("text,label\n{rows}"));
    let output = directory.run_command("eval model.cssr test.csv --report report.html");
    assert!(output.contains("=abab"), "{output}");
    let report = directory.read_text("report.html");
    assert!(report.contains("ab&lt;b&gt;") && !report.contains("ab<b>"));
    let csv = directory.run_command("predict model.cssr test.csv --format csv");
    assert!(!csv.contains(",=ab"), "{csv}");
}

#[test]
fn embed_writes_what_fit_reads() {
    let directory = fit_model();
    let mut command = directory.create_command("embed train.csv -o train.npz");
    assert!(command.args(["--backbone", ENCODER_PATH]).output().unwrap().status.success());
    assert_eq!(
        directory.run_json("eval model.cssr train.npz")["known_accepted"],
        directory.run_json("eval model.cssr train.csv")["known_accepted"]
    );
    assert!(
        directory
            .run_command("fit train.npz -o other.cssr --same-subjects")
            .contains("120 samples")
    );
    directory.assert_fails("embed train.npz -o again.npz", 1, &["train.npz"]);
    directory.assert_fails("predict other.cssr train.csv", 1, &["fitted on embeddings"]);
}
