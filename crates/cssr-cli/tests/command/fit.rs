//! The groups, the calibration set and the summary of `fit`, on files of embeddings.

use std::fmt::Write;

use burn::tensor::Device;
use cssr::Recognizer;
use rand::SeedableRng;
use rand::rngs::SmallRng;

use crate::synthetic::{
    BIRDS, CHANNELS, add_near_duplicates, generate_csv, generate_embedding, prepend_column,
    reverse_columns,
};
use crate::test_directory::TestDirectory;
use crate::tiny_backbone::encode_safetensors;

const SUBJECT_COUNT: usize = 90;

/// Four samples per subject. The subject of a row is its index modulo [`SUBJECT_COUNT`].
fn generate_subject_csv() -> String {
    add_near_duplicates(&generate_csv(&BIRDS, SUBJECT_COUNT / BIRDS.len(), 0), 4)
}

/// Fits `model.cssr` with `arguments`, and asserts that stdout contains `expected`.
fn assert_fit_prints(directory: &TestDirectory, arguments: &str, expected: &str) -> String {
    let stdout = directory.run_command(&format!("fit {arguments} -o model.cssr"));
    assert!(stdout.contains(expected), "{arguments}: expected {expected:?} in {stdout}");
    stdout
}

fn measure_acceptance(directory: &TestDirectory, data_name: &str) -> f64 {
    directory.run_json(&format!("eval model.cssr {data_name}"))["known_accepted"].as_f64().unwrap()
}

#[test]
fn summary_lists_weakest_and_unmeasured_classes() {
    let directory = TestDirectory::new();
    // The last two classes overlap.
    let classes = [("a", 2), ("b", 3), ("c", 4), ("d", 5), ("e", 6), ("twin1", 0), ("twin2", 0)];
    let text = generate_csv(&classes, 30, 0);
    directory.write_file("train.csv", format!("{text}\nrare{}", ",1".repeat(CHANNELS)));
    let stdout = assert_fit_prints(&directory, "train.csv --same-subjects", "leave-one-out");
    for expected in ["Cross-validated accuracy: ", "95% interval: ", "target: 95.0%"] {
        assert!(stdout.contains(expected), "{stdout}");
    }
    let table = stdout.lines().skip_while(|line| !line.starts_with("weakest classes")).skip(1);
    let rows: Vec<_> = table.take_while(|line| !line.is_empty()).collect();
    assert_eq!(rows.len(), 5, "{stdout}");
    assert!(rows[..2].iter().all(|row| row.starts_with("twin")), "{stdout}");
    assert!(stdout.ends_with("Not measured (no validation sample): rare\n"), "{stdout}");
}

#[test]
fn integer_classes_sort_by_value_and_inspect_shows_no_head() {
    let directory = TestDirectory::new();
    directory.write_file("train.csv", generate_csv(&[("10", 0), ("2", 1), ("-3", 2)], 30, 0));
    assert_fit_prints(&directory, "train.csv", "in the classes -3, 2, 10");
    let stdout = directory.run_command("inspect model.cssr");
    assert!(stdout.lines().all(|line| !line.starts_with("head")), "{stdout}");
}

#[test]
fn groups_are_inferred_unless_same_subjects_is_set() {
    let directory = TestDirectory::new();
    directory.write_file("train.csv", generate_subject_csv());
    directory.write_file("new.csv", generate_csv(&BIRDS, 40, 1));

    let stdout = assert_fit_prints(&directory, "train.csv", "inferred groups");
    assert!(stdout.contains("--same-subjects") && stdout.contains("--groups"), "{stdout}");
    let default_rate = measure_acceptance(&directory, "new.csv");
    assert!(default_rate > 0.8, "{default_rate}");

    assert_fit_prints(&directory, "train.csv --new-subjects", "inferred groups");
    assert_fit_prints(&directory, "train.csv --same-subjects", "leave-one-out");
    let same_subjects_rate = measure_acceptance(&directory, "new.csv");
    assert!(same_subjects_rate < default_rate - 0.2, "{same_subjects_rate}");
}

#[test]
fn ambiguous_subjects_error_names_the_options() {
    let directory = TestDirectory::new();
    // Each subject has its own axis, so it is as far from its class as from the others.
    let subjects: Vec<_> = (0..CHANNELS).map(|axis| (BIRDS[axis % 3].0, axis)).collect();
    directory.write_file("train.csv", add_near_duplicates(&generate_csv(&subjects, 1, 0), 12));
    let options = ["--same-subjects", "--new-subjects", "--groups"];
    directory.assert_fails("fit train.csv -o model.cssr", 1, &options);
    assert_fit_prints(&directory, "train.csv --same-subjects", "leave-one-out");
    assert_fit_prints(&directory, "train.csv --new-subjects", "inferred groups");
}

#[test]
fn all_group_sources_yield_the_same_predictions() {
    let directory = TestDirectory::new();
    let text = generate_subject_csv();
    let get_subject = |row_index: usize| row_index % SUBJECT_COUNT;
    directory.write_file("plain.csv", &text);
    directory.write_file("group.csv", prepend_column(&text, "group", get_subject));
    directory.write_file("subject.csv", prepend_column(&text, "subject", get_subject));
    let ids: Vec<_> = (0..4 * SUBJECT_COUNT).map(|index| get_subject(index).to_string()).collect();
    directory.write_file("groups.txt", ids.join("\n"));

    let [expected, from_column, from_named_column] =
        ["plain.csv --groups groups.txt", "group.csv", "subject.csv --groups subject"].map(
            |arguments| {
                assert_fit_prints(&directory, arguments, "90 stated groups");
                directory.run_jsonl("predict model.cssr plain.csv")
            },
        );
    assert_eq!(from_column, expected);
    assert_eq!(from_named_column, expected);
    for name in ["group.csv", "subject.csv"] {
        assert_eq!(directory.run_jsonl(&format!("predict model.cssr {name}")), expected);
        assert!(measure_acceptance(&directory, name) > 0.9);
    }
    let stdout = assert_fit_prints(&directory, "group.csv --same-subjects", "leave-one-out");
    assert!(stdout.contains("dimension 24"), "{stdout}");

    for option in ["--groups groups.txt", "--new-subjects"] {
        let arguments = format!("fit plain.csv -o model.cssr --same-subjects {option}");
        directory.assert_fails(&arguments, 2, &["cannot be used with"]);
    }
    directory.assert_fails("fit plain.csv -o model.cssr --groups video", 1, &["\"video\""]);
}

#[test]
fn groups_array_is_used() {
    let directory = TestDirectory::new();
    let mut rng = SmallRng::seed_from_u64(0);
    let features = (0..120).flat_map(|index| generate_embedding(index % 3, &mut rng)).collect();
    let create_ids = |count: u8| (0..120_u8).map(|index| f32::from(index % count)).collect();
    let arrays = vec![
        ("features".into(), vec![120, CHANNELS], features),
        ("labels".into(), vec![120], create_ids(3)),
        ("groups".into(), vec![120], create_ids(60)),
    ];
    directory.write_file("train.safetensors", encode_safetensors(arrays));
    assert_fit_prints(&directory, "train.safetensors", "60 stated groups");
}

#[test]
fn stored_feature_column_named_group_is_read() {
    let directory = TestDirectory::new();
    let text = generate_csv(&BIRDS, 30, 0);
    directory.write_file("train.csv", &text);
    directory.run_command("fit train.csv -o model.cssr");
    let expected = directory.run_jsonl("predict model.cssr train.csv");

    let path = directory.prepare_path("model.cssr");
    let mut recognizer = Recognizer::load(&path, &Device::flex()).unwrap();
    let columns = recognizer.metadata_mut().get_mut("columns").unwrap();
    *columns = columns.replace("f7", "group");
    recognizer.save(&path).unwrap();
    directory.write_file("renamed.csv", text.replace("f7", "group"));
    assert_eq!(directory.run_jsonl("predict model.cssr renamed.csv"), expected);
    assert!(measure_acceptance(&directory, "renamed.csv") > 0.9);
}

#[test]
fn calibration_set_is_matched_by_column_and_class_name() {
    let directory = TestDirectory::new();
    directory.write_file("train.csv", generate_subject_csv());
    let text = generate_csv(&[BIRDS[2], BIRDS[0]], 50, 1);
    directory.write_file("calibration.csv", &text);
    directory.write_file("reversed.csv", reverse_columns(&prepend_column(&text, "group", |_| 0)));
    let (_, rows) = text.split_once('\n').unwrap();
    let mut features = String::new();
    let mut labels = String::new();
    for (label, cells) in rows.lines().filter_map(|row| row.split_once(',')) {
        writeln!(features, "{cells}").unwrap();
        writeln!(labels, "{label}").unwrap();
    }
    directory.write_file("features.csv", features);
    directory.write_file("labels.txt", labels);

    let [expected, from_reversed, from_separate_labels] =
        ["calibration.csv", "reversed.csv", "features.csv --calibration-labels labels.txt"].map(
            |calibration| {
                let arguments = format!("train.csv --calibration {calibration}");
                assert_fit_prints(&directory, &arguments, "calibration set of 100 samples");
                directory.run_jsonl("predict model.cssr calibration.csv")
            },
        );
    assert_eq!(from_reversed, expected);
    assert_eq!(from_separate_labels, expected);
    assert!(measure_acceptance(&directory, "calibration.csv") > 0.9);
}

#[test]
fn invalid_calibration_set_is_reported() {
    let directory = TestDirectory::new();
    directory.write_file("train.csv", generate_csv(&BIRDS, 30, 0));
    directory.write_file("cat.csv", generate_csv(&[BIRDS[0], ("cat", 9)], 30, 1));
    directory.write_file("few.csv", generate_csv(&BIRDS, 2, 1));
    directory.write_file("short.csv", "label,a,b\nwren,1,2\n");
    directory.write_file("features.npy", include_bytes!("../fixtures/f32.npy"));
    directory.write_file("images/wren/0.png", "");
    for (name, expected) in [
        ("cat.csv", "cat.csv has the class \"cat\""),
        ("few.csv", "got 6"),
        ("short.csv", "expected 24, got 2"),
        ("features.npy", "--calibration-labels"),
        ("images", "expected embeddings"),
        ("absent", "absent does not exist"),
    ] {
        let arguments = format!("fit train.csv -o model.cssr --calibration {name}");
        directory.assert_fails(&arguments, 1, &[expected]);
    }
}
