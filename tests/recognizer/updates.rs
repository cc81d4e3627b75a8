//! Changes to a recognizer after its fit: its threshold, its samples and its classes.

use burn::tensor::{Int, Tensor};
use cssr::{
    CssrHeadConfig, Error, FrozenConfig, LabeledEmbeddings, Recognizer, Update, Validation,
    Variant, learn_new_class,
};
use cssr_workspace::{RandomTensors, compute_max_error, get_test_device, read_f64};

use crate::clusters::*;
use crate::support::*;

fn create_dataset(axes: &[usize], sample_count: usize, seed: u64) -> LabeledEmbeddings {
    let (embeddings, labels) = sample_clusters(axes, sample_count, seed);
    LabeledEmbeddings::new(embeddings, &labels).unwrap()
}

/// Goes through the file, as a deployed model does.
fn fit_stored_model(axes: &[usize]) -> Recognizer {
    let (embeddings, labels) = sample_clusters(axes, 200 * axes.len(), 0);
    let mut recognizer = Recognizer::from_embeddings(embeddings, &labels).unwrap();
    recognizer.metadata_mut().insert("owner".into(), "me".into());
    Recognizer::from_bytes(&recognizer.to_bytes().unwrap(), &get_test_device()).unwrap()
}

fn convert_to_tensor(labels: &[usize]) -> Tensor<1, Int> {
    let labels: Vec<_> = labels.iter().map(|&label| label as i32).collect();
    Tensor::from_data(&labels[..], &get_test_device())
}

#[test]
fn added_class_is_accepted_and_removed_class_is_rejected() {
    let mut recognizer = fit_stored_model(&[1, 2, 10]);
    assert!(measure_accept_rate(&recognizer, sample_queries(&[3], 500, 1)) < 0.05);
    let added = create_dataset(&[3], 200, 2);
    recognizer.update(Update { added_samples: Some(&added), removed_classes: &["2"] }).unwrap();
    assert_eq!(recognizer.class_names(), ["1", "3", "10"]);
    assert_eq!(recognizer.metadata()["owner"], "me");
    assert!(measure_accept_rate(&recognizer, sample_queries(&[2], 500, 3)) < 0.05);
    let (embeddings, labels) = sample_clusters(&[1, 3, 10], 3000, 4);
    let accept_rate = measure_accept_rate(&recognizer, embeddings.clone());
    assert!((accept_rate - 0.95).abs() < 0.025, "{accept_rate}");
    let evaluation = recognizer.evaluate([(embeddings, convert_to_tensor(&labels))]).unwrap();
    assert!(evaluation.metrics().closed_accuracy > 0.99);
}

#[test]
fn corrected_sample_replaces_the_stored_one() {
    let mut recognizer = fit_stored_model(&[0, 1]);
    let first = sample_queries(&[0, 1], 400, 0).narrow(0, 0, 1);
    let nearest = recognizer.find_neighbors(first.clone(), 2).unwrap().remove(0);
    assert_eq!((nearest[0].id.as_str(), nearest[0].class), ("0", 0));
    assert!(nearest[0].similarity > 0.9999 && nearest[1].similarity < 0.99);

    let added = LabeledEmbeddings::new(first.clone(), &[1]).unwrap().with_ids(&["fixed"]).unwrap();
    recognizer.update(Update { added_samples: Some(&added), ..Update::default() }).unwrap();
    assert_eq!(recognizer.scorer().count_stored_samples(), 400);
    let nearest = recognizer.find_neighbors(first, 1).unwrap().remove(0);
    assert_eq!((nearest[0].id.as_str(), nearest[0].class), ("fixed", 1));
}

#[test]
fn failed_update_changes_nothing() {
    let mut recognizer = fit_stored_model(&[0, 1]);
    let expected = recognizer.to_bytes().unwrap();
    let mut remove =
        |removed_classes| recognizer.update(Update { removed_classes, ..Update::default() });
    assert_error!(remove(&["7"]), Error::NoSuchClass { .. }, "7");
    assert_error!(remove(&["0", "1"]), Error::NoClassesLeft, "class");
    let narrow = LabeledEmbeddings::new(sample_normal(0, [30, 4]), &[2; 30]).unwrap();
    let update = Update { added_samples: Some(&narrow), ..Update::default() };
    assert_error!(recognizer.update(update), Error::ChannelMismatch { .. }, "20");
    assert_eq!(recognizer.to_bytes().unwrap(), expected);

    let old_model = Recognizer::load(MODEL_V2_PATH, &get_test_device()).unwrap();
    for mut recognizer in [old_model, build_recognizer()] {
        assert_error!(recognizer.update(update), Error::NoStoredSamples { .. }, "fit");
    }
}

#[test]
fn accept_rate_changes_without_data() {
    let mut recognizer = fit_stored_model(&[0, 1, 2]);
    recognizer.set_accept_rate(0.7).unwrap();
    let accept_rate = measure_accept_rate(&recognizer, sample_queries(&[0, 1, 2], 3000, 1));
    assert!((accept_rate - 0.7).abs() < 0.05, "{accept_rate}");
    assert!(recognizer.set_accept_rate(0.9999).is_err());
    assert_eq!(recognizer.threshold().accept_rate(), 0.7);
}

#[test]
fn recalibration_restores_the_accept_rate_and_outlasts_an_update() {
    let sample_shifted = |seed| {
        let (embeddings, labels) = sample_clusters(&[0, 1], 2000, seed);
        (embeddings + sample_normal(seed + 9, [2000, DIMENSION]) * 0.15, convert_to_tensor(&labels))
    };
    let mut recognizer = fit_stored_model(&[0, 1]);
    assert!(measure_accept_rate(&recognizer, sample_shifted(1).0) < 0.7);
    recognizer.recalibrate([sample_shifted(2)], 0.95).unwrap();
    assert_eq!(recognizer.metadata()["owner"], "me");
    assert!((measure_accept_rate(&recognizer, sample_shifted(1).0) - 0.95).abs() < 0.02);
    let added = create_dataset(&[0, 1], 20, 3);
    recognizer.update(Update { added_samples: Some(&added), ..Update::default() }).unwrap();
    assert!((measure_accept_rate(&recognizer, sample_shifted(1).0) - 0.95).abs() < 0.03);
}

#[test]
fn removing_and_appending_classes_keeps_the_other_logits() {
    for config in [create_default_config(), create_head_config()] {
        let head = config.init(&get_test_device()).unwrap();
        let logits = head.forward(sample_features(0)).mean_logits();
        let changed = head.remove_class(0).unwrap().append_classes(&head).unwrap();
        let expected = Tensor::cat(vec![logits.clone().narrow(1, 1, 2), logits], 1);
        let actual = changed.forward(sample_features(0)).mean_logits();
        assert!(compute_max_error(&read_f64(actual), &read_f64(expected)) < 5e-3);
        assert_error!(head.remove_class(3), Error::NoSuchClass { .. }, "3");
        let other = config.with_variant(Variant::Rcssr).init(&get_test_device()).unwrap();
        assert_error!(head.append_classes(&other), Error::HeadMismatch, "config");
    }
}

#[test]
fn head_learns_one_class_after_another() {
    let sample_batch = |axes: &[usize], seed| {
        let (embeddings, labels) = sample_clusters(axes, 120, seed);
        (embeddings.clamp_min(0.0), convert_to_tensor(&labels))
    };
    let config = CssrHeadConfig::new(DIMENSION, 1).with_seed(Some(0));
    let first = config.init(&get_test_device()).unwrap();
    assert_error!(
        learn_new_class(&first, [sample_batch(&[0], 0)]),
        Error::MissingClassSamples { .. },
        "1"
    );
    let second = learn_new_class(&first, [sample_batch(&[0, 1], 0)]).unwrap();
    let third = learn_new_class(&second, [sample_batch(&[0, 1, 2], 1)]).unwrap();
    let (features, labels) = sample_batch(&[0, 1, 2], 2);
    let correct = third.forward(features).predicted_classes().equal(labels);
    assert!(compute_mean(read_f64(correct.float())) > 0.95);
    let features = RandomTensors::new(0, &get_test_device()).sample_features([9, DIMENSION]);
    let [expected, actual] =
        [second, third].map(|head| head.forward(features.clone()).mean_logits().narrow(1, 0, 2));
    assert!(compute_max_error(&read_f64(actual), &read_f64(expected)) < 5e-3);
}

#[test]
fn update_keeps_the_order_and_the_labels_of_renamed_classes() {
    let mut recognizer = fit_stored_model(&[1, 2, 10]);
    recognizer.set_class_names(["wren", "owl", "kite"]).unwrap();
    let added = LabeledEmbeddings::new(sample_queries(&[3], 50, 1), &["emu"; 50]).unwrap();
    recognizer.update(Update { added_samples: Some(&added), removed_classes: &["owl"] }).unwrap();
    assert_eq!(recognizer.class_names(), ["wren", "kite", "emu"]);
    assert_eq!([0, 1, 2].map(|class| recognizer.get_label(class)), [1, 10, 11]);
    assert_eq!(predict_nearest(&recognizer, sample_queries(&[1, 10, 3], 3, 2)), [0, 1, 2]);
    let nearest = recognizer.find_neighbors(sample_queries(&[3], 50, 1), 1).unwrap();
    assert_eq!(nearest[0][0].id, "0+");
}

#[test]
fn update_keeps_similar_samples_and_joins_stated_groups() {
    let create_frames = |seed| {
        let (embeddings, labels) = sample_clusters(&[0, 1], 80, seed);
        let groups: Vec<_> = (0..80).map(|row| row % 40).collect();
        // With this offset, every cosine similarity is 1 to within rounding.
        LabeledEmbeddings::new(embeddings + 300.0, &labels).unwrap().with_groups(&groups).unwrap()
    };
    let recognizer = FrozenConfig::new().fit_dataset(&create_frames(0), &get_test_device(), |_| {});
    let mut recognizer = recognizer.unwrap();
    let added = create_frames(1);
    recognizer.update(Update { added_samples: Some(&added), ..Update::default() }).unwrap();
    assert_eq!(recognizer.scorer().count_stored_samples(), 160);
    assert_eq!(
        recognizer.fit_summary().unwrap().validation,
        Validation::StatedGroups { group_count: 40 }
    );
}
