use std::assert_matches;

use cssr_report::{Error, Report};

use crate::support::*;

fn get_activations_error(activations: &[Vec<f32>]) -> Error {
    Report::new("Test", &create_class_names(2), &create_small_evaluation(), THRESHOLD)
        .with_activations(activations)
        .render()
        .unwrap_err()
}

#[test]
fn missing_class_name_is_rejected() {
    let error = Report::new("Test", &create_class_names(1), &create_small_evaluation(), THRESHOLD)
        .render()
        .unwrap_err();
    assert_matches!(error, Error::TooFewClassNames { name_count: 1, class_count: 2 });
}

#[test]
fn nan_threshold_is_rejected() {
    let error = Report::new("Test", &create_class_names(2), &create_small_evaluation(), f64::NAN)
        .render()
        .unwrap_err();
    assert_matches!(error, Error::NanThreshold);
}

#[test]
fn invalid_activation_shapes_are_rejected() {
    assert_matches!(
        get_activations_error(&[]),
        Error::ActivationRowCount { row_count: 0, class_count: 2 }
    );
    assert_matches!(get_activations_error(&[vec![], vec![]]), Error::NoChannels);
    let error = get_activations_error(&[vec![1.0, 2.0], vec![1.0]]);
    assert_matches!(error, Error::RaggedActivations { class: 1, channel_count: 1, expected: 2 });
}

#[test]
fn non_finite_activation_error_names_class_and_channel() {
    for value in [f32::NAN, f32::NEG_INFINITY] {
        let error = get_activations_error(&[vec![1.0, 2.0], vec![value, 1.0]]);
        assert_matches!(error, Error::NonFiniteActivation { class: 1, channel: 0, .. });
        assert!(error.to_string().contains(&value.to_string()), "{error}");
    }
}

#[test]
fn evaluation_without_unknowns_is_rejected() {
    let evaluation = create_evaluation([(Some(0), 0, 0.9), (Some(1), 1, 0.2)]);
    let error =
        Report::new("Test", &create_class_names(2), &evaluation, THRESHOLD).render().unwrap_err();
    assert_matches!(
        error,
        Error::Metrics(cssr_metrics::Error::NoUnknownSamples { sample_count: 2 })
    );
}
