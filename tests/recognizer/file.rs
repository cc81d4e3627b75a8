//! Saving and loading.

use std::fs;

use burn::tensor::{Device, Tensor};
use cssr::{Error, FileErrorKind, Recognizer};
use cssr_workspace::{compute_max_error, get_test_device};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tempfile::{NamedTempFile, tempdir};

use crate::support::*;

fn save_to_bytes(recognizer: &Recognizer) -> Vec<u8> {
    let directory = tempdir().unwrap();
    let path = directory.path().join("model.cssr");
    recognizer.save(&path).unwrap();
    fs::read(path).unwrap()
}

fn load_from_bytes(bytes: &[u8], device: &Device) -> Result<Recognizer, Error> {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    Recognizer::load(&file, device)
}

#[test]
fn round_trip_preserves_predictions() {
    let device = get_test_device();
    let default_recognizers = list_head_configs().map(|config| build_default_recognizer(&config));
    for mut original in default_recognizers.into_iter().chain([build_recognizer()]) {
        original.set_class_names(["wren", "Grünfink", "\"owl\"\n"]).unwrap();
        let loaded = load_from_bytes(&save_to_bytes(&original), &device).unwrap();
        assert_eq!(
            loaded.predict(sample_features(4)).unwrap(),
            original.predict(sample_features(4)).unwrap()
        );
        assert_eq!(loaded.class_names(), original.class_names());
        assert_eq!(loaded.threshold(), original.threshold());
    }
}

#[test]
fn model_is_portable_between_the_test_device_and_the_cpu() {
    for (source_device, target_device) in
        [(get_test_device(), Device::flex()), (Device::flex(), get_test_device())]
    {
        let head = create_head_config().init(&source_device).unwrap();
        let original = build_recognizer_with(head, sample_features);
        let loaded = load_from_bytes(&save_to_bytes(&original), &target_device).unwrap();
        let error = compute_max_error(
            &predict_scores(&loaded, sample_features(4)),
            &predict_scores(&original, sample_features(4)),
        );
        println!("fused scores: relative error {error:.1e}");
        assert!(error < 5e-3);
    }
}

#[test]
fn truncated_files_are_rejected() {
    let bytes = save_to_bytes(&build_recognizer());
    for len in (0..bytes.len()).step_by(7).chain([bytes.len() - 1]) {
        assert_error!(
            load_from_bytes(&bytes[..len], &get_test_device()),
            Error::File { kind: FileErrorKind::Truncated { .. }, .. },
            "truncated"
        );
    }
}

#[test]
fn bit_flip_in_any_byte_is_rejected() {
    let device = get_test_device();
    let bytes = save_to_bytes(&build_recognizer());
    let mut rng = SmallRng::seed_from_u64(0);
    for index in 0..bytes.len() {
        let mut corrupted = bytes.clone();
        corrupted[index] ^= 1 << rng.random_range(0..8);
        // A semicolon precedes the remedy.
        assert_error!(load_from_bytes(&corrupted, &device), Error::File { .. }, "; ");
    }
    let mut corrupted = bytes;
    *corrupted.last_mut().unwrap() ^= 1;
    assert_error!(
        load_from_bytes(&corrupted, &device),
        Error::File { kind: FileErrorKind::ChecksumMismatch { .. }, .. },
        "checksum"
    );
}

#[test]
fn newer_unrelated_and_missing_files_are_rejected() {
    let device = get_test_device();
    let mut bytes = save_to_bytes(&build_recognizer());
    let key = b"\"cssr_format_version\":\"";
    let key_offset = bytes.windows(key.len()).position(|window| window == key).unwrap();
    bytes[key_offset + key.len()] = b'7';
    assert_error!(
        load_from_bytes(&bytes, &device),
        Error::File { kind: FileErrorKind::UnsupportedVersion { version: 7, .. }, .. },
        "update"
    );
    assert_error!(
        Recognizer::load("tests/vectors/cssr.safetensors", &device),
        Error::File { kind: FileErrorKind::NotARecognizer, .. },
        "cssr.safetensors"
    );
    assert_error!(
        Recognizer::load("missing.cssr", &device),
        Error::File { kind: FileErrorKind::Read(_), .. },
        "missing.cssr"
    );
}

#[test]
fn failed_save_leaves_no_files() {
    let directory = tempdir().unwrap();
    for path in [directory.path().to_owned(), directory.path().join("missing/model.cssr")] {
        assert_error!(
            build_recognizer().save(path),
            Error::File { kind: FileErrorKind::Write(_), .. },
            "cannot write"
        );
    }
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 0);
}

/// Reruns itself in a child process with a file size limit, so that the write fails part-way.
#[cfg(unix)]
#[test]
fn partial_write_preserves_the_existing_file() {
    if let Some(path) = std::env::var_os("CSSR_TEST_SAVE_TO") {
        assert_error!(
            build_recognizer().save(path),
            Error::File { kind: FileErrorKind::Write(_), .. },
            "free space"
        );
        return;
    }
    let directory = tempdir().unwrap();
    let path = directory.path().join("model.cssr");
    build_recognizer().save(&path).unwrap();
    let original_bytes = fs::read(&path).unwrap();
    let output = std::process::Command::new("sh")
        .arg("-c")
        .arg("trap '' XFSZ; ulimit -f 1; exec \"$0\" partial_write_preserves_the_existing_file")
        .arg(std::env::current_exe().unwrap())
        .env("CSSR_TEST_SAVE_TO", &path)
        .env("CSSR_DEVICE", "cpu")
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"), "{output:?}");
    assert_eq!(fs::read(&path).unwrap(), original_bytes);
    assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
}

#[test]
fn format_version_2_model_reproduces_its_recorded_predictions() {
    let device = get_test_device();
    let recognizer = Recognizer::load(MODEL_V2_PATH, &device).unwrap();
    let embeddings =
        Tensor::<2>::from_floats([[0.1, 1.0, 0.0, 0.1], [0.0, 0.0, 1.0, 0.0]], &device);
    let predictions = recognizer.predict(embeddings.clone()).unwrap();
    let classes: Vec<_> = predictions.iter().map(|prediction| prediction.class).collect();
    assert_eq!(classes, [Some(1), None]);
    assert_eq!(recognizer.class_names()[1], "wren");
    let scores = predict_scores(&recognizer, embeddings.clone());
    assert!(compute_max_error(&scores, &[1.0011, -13.3476]) < 1e-3);
    assert_eq!(recognizer.baselines().unwrap().score(embeddings).unwrap().predicted_classes[0], 1);
    assert_eq!(recognizer.metadata()["columns"], r#"["a","b","c","d"]"#);
}

#[test]
fn format_version_3_model_reproduces_its_recorded_predictions() {
    let device = get_test_device();
    let recognizer = Recognizer::load("tests/fixtures/model-v3.cssr", &device).unwrap();
    let embeddings =
        Tensor::<2>::from_floats([[0.1, 1.0, 0.0, 0.1], [0.0, 0.0, 1.0, 0.0]], &device);
    let predictions = recognizer.predict(embeddings.clone()).unwrap();
    let classes: Vec<_> = predictions.iter().map(|prediction| prediction.class).collect();
    assert_eq!(classes, [Some(1), None]);
    assert_eq!(recognizer.class_names(), ["3", "7"]);
    let scores = predict_scores(&recognizer, embeddings.clone());
    assert!(compute_max_error(&scores, &[1.1530, -10.4031]) < 1e-3);
    assert_eq!(recognizer.baselines().unwrap().score(embeddings).unwrap().predicted_classes[0], 1);
}

#[test]
fn format_version_4_model_reproduces_its_recorded_predictions() {
    let device = get_test_device();
    let recognizer = Recognizer::load("tests/fixtures/model-v4.cssr", &device).unwrap();
    let ramp = Tensor::arange(0..72, &device).float().reshape([1, CHANNELS, 2, 3]);
    let features =
        Tensor::cat(vec![(ramp.clone().square() * 2.0).sin().clamp_min(0.0) * 1.4, ramp / 72.0], 0);
    let predictions = recognizer.predict(features).unwrap();
    let classes: Vec<_> = predictions.iter().map(|prediction| prediction.class).collect();

    assert_eq!(classes, [Some(2), None]);
    assert!(
        compute_max_error(predictions[0].parts(), &[0.8265, -0.5443, 0.8317, -2.1812, 0.0]) < 5e-3,
        "{predictions:?}"
    );
    assert!((predictions[0].score - 0.4047).abs() < 5e-3);
    // The ramp has no interaction, so the guard rejects it.
    assert!(predictions[1].score < -10.0 && !predictions[1].is_in_range);
}

#[test]
fn format_version_2_model_is_unchanged_by_saving_it_again() {
    let device = get_test_device();
    let original = Recognizer::load(MODEL_V2_PATH, &device).unwrap();
    let loaded = load_from_bytes(&save_to_bytes(&original), &device).unwrap();
    let [expected, actual] =
        [original, loaded].map(|recognizer| recognizer.predict(sample_normal(0, [50, 4])).unwrap());
    assert_eq!(actual, expected);
}

#[test]
fn format_version_5_model_reproduces_its_recorded_predictions() {
    let device = get_test_device();
    let mut recognizer = Recognizer::load("tests/fixtures/model-v5.cssr", &device).unwrap();
    let embeddings =
        Tensor::<2>::from_floats([[0.1, 1.0, 0.0, 0.1], [0.0, 0.0, 1.0, 0.0]], &device);
    let rows = recognizer.predict_top_k(embeddings.clone(), 1).unwrap();
    assert_eq!([rows[0].prediction.class, rows[1].prediction.class], [Some(1), None]);
    let actual = rows.iter().flat_map(|row| [row.prediction.score, row.top_classes[0].probability]);
    assert!(
        compute_max_error(&actual.collect::<Vec<_>>(), &[1.1062, 0.9855, -5.3214, 0.5685]) < 1e-3
    );
    assert_eq!(recognizer.find_neighbors(embeddings, 1).unwrap()[0][0].id, "photo17");
    recognizer.update(cssr::Update { removed_classes: &["finch"], ..Default::default() }).unwrap();
    assert_eq!(recognizer.class_names(), ["wren"]);
}
