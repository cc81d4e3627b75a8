//! The accept rate of each class in a frozen fit, calibration sets and negatives.

use burn::tensor::Tensor;
use cssr::{Error, FrozenConfig, LabeledEmbeddings, Recognizer, Validation};
use cssr_workspace::get_test_device;

use crate::clusters::*;
use crate::support::*;

fn fit_dataset(dataset: &LabeledEmbeddings) -> Recognizer {
    FrozenConfig::new().fit_dataset(dataset, &get_test_device(), |_| {}).unwrap()
}

#[test]
fn rare_classes_are_accepted_and_named() {
    let rare_axes = [1, 2, 3, 4, 5];
    for (rare_size, min_accept_rate) in [(10, 0.88), (1, 0.75)] {
        let axes = [vec![0; 500], vec![6; 20], rare_axes.repeat(rare_size)].concat();
        let (train, labels) = sample_clusters(&axes, axes.len(), 0);
        let recognizer = Recognizer::from_embeddings(train, &labels).unwrap();
        let (test, test_labels) = sample_clusters(&rare_axes, 1000, 1);
        let accept_rate = measure_accept_rate(&recognizer, test.clone());
        assert!(accept_rate > min_accept_rate, "{accept_rate} with {rare_size} samples per class");
        let pairs = predict_nearest(&recognizer, test).into_iter().zip(test_labels);
        assert!(compute_mean(pairs.map(|(class, label)| f64::from(class == label))) > 0.9);
        assert!(measure_accept_rate(&recognizer, sample_queries(&[18, 19], 200, 2)) < 0.2);
    }
}

#[test]
fn summary_predicts_the_rates_on_new_samples() {
    let (train, _) = sample_clusters(&[0, 1, 1], 600, 0);
    let labels = ["distinct", "overlapping 1", "overlapping 2"].repeat(200);
    let recognizer = Recognizer::from_embeddings(train, &labels).unwrap();
    let summary = recognizer.fit_summary().unwrap();
    assert_eq!(summary.validation, Validation::LeaveOneOut);
    assert_eq!(summary.classes[0].accuracy, Some(1.0));
    assert!((summary.accuracy - 2.0 / 3.0).abs() < 0.06, "{summary:?}");
    let [lower, upper] = summary.acceptance_interval;
    let accept_rate = measure_accept_rate(&recognizer, sample_queries(&[0, 1, 1], 3000, 1));
    assert!(
        (lower..upper).contains(&accept_rate) && upper - lower < 0.05,
        "{accept_rate}, {summary:?}"
    );
}

#[test]
fn calibration_set_restores_the_rate_on_embeddings_of_an_overfitted_model() {
    let (embeddings, labels) = sample_clusters(&[0, 1], 200, 0);
    // A model maps its own training samples closer to their class mean.
    let train = embeddings - sample_normal(0, [200, DIMENSION]) * 0.06;
    let create_dataset = || LabeledEmbeddings::new(train.clone(), &labels).unwrap();
    let test = sample_queries(&[0, 1], 2000, 2);
    assert!(measure_accept_rate(&fit_dataset(&create_dataset()), test.clone()) < 0.8);

    let (held_out, held_out_labels) = sample_clusters(&[0, 1], 400, 1);
    assert_error!(
        create_dataset().with_calibration(held_out.clone(), &[7; 400]),
        Error::UnseenClass { .. },
        "\"7\""
    );
    let recognizer =
        fit_dataset(&create_dataset().with_calibration(held_out, &held_out_labels).unwrap());
    assert_eq!(
        recognizer.fit_summary().unwrap().validation,
        Validation::CalibrationSet { sample_count: 400 }
    );
    assert!((measure_accept_rate(&recognizer, test) - 0.95).abs() < 0.03);
}

#[test]
fn blank_input_at_the_center_of_a_class_is_rejected() {
    let (train, labels) = sample_clusters(&[0, 1], 90, 0);
    // A negative that lies between the samples of a class, as a white image does among photos on white.
    let blank = sample_queries(&[0], 1, 5);
    let queries =
        Tensor::cat(vec![blank.clone(); 20], 0) + sample_normal(6, [20, DIMENSION]) * 0.01;
    let create_dataset = || LabeledEmbeddings::new(train.clone(), &labels).unwrap();
    assert_eq!(measure_accept_rate(&fit_dataset(&create_dataset()), queries.clone()), 1.0);
    let recognizer = fit_dataset(&create_dataset().with_negatives(blank).unwrap());
    assert_eq!(measure_accept_rate(&recognizer, queries), 0.0);
    assert!(measure_accept_rate(&recognizer, sample_queries(&[0, 1], 1000, 1)) > 0.88);
}
