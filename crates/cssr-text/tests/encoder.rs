//! The encoders against sentence-transformers. The first run downloads 570 MB of weights.
//! `scripts/write_text_fixtures.py` writes the expected embeddings and the tiny encoders.

use std::path::{Path, PathBuf};
use std::{assert_matches, fs};

use burn::tensor::{Device, Tensor};
use cssr::{DeviceChoice, FrozenConfig, Kernels};
use cssr_text::{Error, SentenceEncoder, TextClassifier};
use safetensors::SafeTensors;

fn open_device() -> Device {
    let choice = std::env::var("CSSR_DEVICE").map_or(Ok(DeviceChoice::Cpu), |name| name.parse());
    choice.and_then(DeviceChoice::open).unwrap()
}

fn get_fixture_path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

fn assert_matches_reference(name: &str, source: &Path) {
    let texts: Vec<String> = serde_json::from_str(include_str!("fixtures/texts.json")).unwrap();
    let file = SafeTensors::deserialize(include_bytes!("fixtures/embeddings.safetensors")).unwrap();
    let view = file.tensor(name).unwrap();
    let expected: Vec<f32> =
        view.data().as_chunks().0.iter().copied().map(f32::from_le_bytes).collect();
    let encoder = SentenceEncoder::load(source, &open_device()).unwrap();
    for (kernels, tolerance) in
        [(Kernels::Float32, 1e-3), (Kernels::Portable, 1e-3), (Kernels::Fastest, 1e-2)]
    {
        let batched = kernels.scope(|| encoder.embed(&texts).unwrap());
        let single = texts.iter().map(|text| kernels.scope(|| encoder.embed(&[text]).unwrap()));
        for embeddings in [batched, Tensor::cat(single.collect(), 0)] {
            let actual = embeddings.try_into_vec_as::<f32>().unwrap();
            assert_eq!(actual.len(), expected.len());
            let errors = actual.iter().zip(&expected).map(|(a, b)| (a - b).abs()).enumerate();
            let (index, error) = errors.max_by(|a, b| a.1.total_cmp(&b.1)).unwrap();
            println!("{name}, {kernels:?}: {error:e}");
            let text_index = index / encoder.channels();
            assert!(error < tolerance, "{name}, {kernels:?}, text {text_index}: {error}");
        }
    }
}

#[test]
fn published_encoders_match_sentence_transformers() {
    for name in ["all-MiniLM-L6-v2", "paraphrase-multilingual-MiniLM-L12-v2"] {
        assert_matches_reference(name, name.as_ref());
    }
}

#[test]
fn each_architecture_and_pooling_matches_sentence_transformers() {
    for name in ["bert", "distilbert", "roberta", "mpnet"] {
        assert_matches_reference(name, &get_fixture_path(name));
    }
}

#[test]
fn other_weights_and_unsupported_modules_are_rejected() {
    let device = open_device();
    let encoder = SentenceEncoder::load(get_fixture_path("bert"), &device).unwrap();
    assert_eq!(encoder.embed(&[""; 0]).unwrap().dims(), [0, 8]);
    assert_matches!(
        SentenceEncoder::load_recorded(
            encoder.identity(),
            Some(&get_fixture_path("roberta")),
            &device
        ),
        Err(Error::EncoderMismatch { .. })
    );
    let directory = tempfile::tempdir().unwrap();
    fs::copy(get_fixture_path("bert/config.json"), directory.path().join("config.json")).unwrap();
    let modules = r#"[{"path": "2_Dense", "type": "sentence_transformers.models.Dense"}]"#;
    fs::write(directory.path().join("modules.json"), modules).unwrap();
    let error = SentenceEncoder::load(directory.path(), &device).unwrap_err();
    assert!(error.to_string().contains("2_Dense"), "{error}");
}

#[test]
fn published_encoder_classifies_rejects_and_survives_a_round_trip() {
    let mut texts = Vec::new();
    let mut labels = Vec::new();
    for (label, subjects) in [
        ("card", ["my card", "the new card", "my credit card", "a replacement card"]),
        ("parcel", ["my parcel", "the package", "my delivery", "the shipment"]),
    ] {
        for subject in subjects {
            for question in ["where is", "help with", "I lost", "cancel", "what about", "find"] {
                texts.push(format!("{question} {subject}"));
                labels.push(label);
            }
        }
    }
    let device = open_device();
    let encoder = SentenceEncoder::load(SentenceEncoder::DEFAULT, &device).unwrap();
    let config = FrozenConfig::for_text();
    assert_matches!(
        TextClassifier::fit_with(encoder.clone(), &config, &["a", " "], &["x", "y"]),
        Err(Error::EmptyText { index: 1 })
    );
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("bot.cssr");
    TextClassifier::fit_with(encoder, &config, &texts, &labels).unwrap().save(&path).unwrap();
    let queries =
        ["find my parcel please", "I lost my cards", "how do stars form", "", "🙂🙂", "猫"];
    let predictions = TextClassifier::load(&path, &device).unwrap().predict(&queries).unwrap();
    let classes: Vec<_> = predictions.iter().map(|prediction| prediction.class).collect();
    assert_eq!(classes, [Some(1), Some(0), None, None, None, None]);
}
