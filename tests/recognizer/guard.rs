//! The guard against input that the other scores take for a known class.

use burn::tensor::{Int, Tensor};
use cssr::{Error, Features, Head, Recognizer, Score, ScoringConfig};
use cssr_workspace::{RandomTensors, get_test_device};

use crate::support::*;

const SAMPLE_COUNT: usize = 600;

fn create_default_head() -> Head {
    create_default_config().init(&get_test_device()).unwrap().into()
}

/// Maps of 3 × 3 pixels, whose mean pixel varies between samples.
fn sample_maps(seed: u64) -> Tensor<4> {
    let mut random = RandomTensors::new(seed, &get_test_device());
    let means = (random.sample_normal([SAMPLE_COUNT, CHANNELS, 1, 1]) * 0.3).exp();
    means + random.sample_normal([SAMPLE_COUNT, CHANNELS, 3, 3]) * 0.2
}

fn sample_train_batch() -> (Tensor<4>, Tensor<1, Int>) {
    label_features(&create_default_head(), sample_maps(1))
}

fn build_guarded_recognizer(config: ScoringConfig, negatives: Option<Tensor<4>>) -> Recognizer {
    let fitted = Recognizer::fit_with_negatives(
        config,
        create_default_head(),
        [sample_train_batch()],
        negatives,
    );
    fitted.unwrap().normalize([sample_maps(1)]).unwrap().calibrate([sample_maps(2)], 0.95).unwrap()
}

fn measure_acceptance(recognizer: &Recognizer, features: impl Into<Features>) -> f64 {
    let predictions = recognizer.predict(features).unwrap();
    assert!(
        predictions.iter().all(|prediction| prediction.is_in_range || prediction.class.is_none())
    );
    compute_mean(predictions.iter().map(|prediction| f64::from(prediction.class.is_some())))
}

#[test]
fn flat_and_far_maps_are_rejected_only_with_the_guard() {
    let guarded = build_guarded_recognizer(ScoringConfig::recommended(), None);
    let unguarded =
        build_guarded_recognizer(ScoringConfig::recommended().with_weight(Score::Guard, 0.0), None);
    let known_acceptance = measure_acceptance(&guarded, sample_maps(3));
    assert!((0.92..0.98).contains(&known_acceptance), "{known_acceptance}");

    // Both have the directions of known samples, and activations within the range check.
    let row_profile =
        Tensor::<1>::from_floats([0.8, 1.2, 1.0], &get_test_device()).reshape([1, 1, 3, 1]);
    let flat = (sample_maps(3).mean_dims(&[2, 3]) * row_profile).repeat_dim(3, 3);
    for features in [flat, sample_maps(3) * 2.4] {
        assert!(measure_acceptance(&unguarded, features.clone()) > 0.7);
        assert!(measure_acceptance(&guarded, features.clone()) < 0.02);
        let predictions = guarded.predict(features).unwrap();
        assert!(
            predictions.iter().filter(|prediction| prediction.is_in_range).count()
                < SAMPLE_COUNT / 50
        );
    }
}

#[test]
fn maps_of_another_size_skip_the_spatial_test() {
    let recognizer = build_guarded_recognizer(ScoringConfig::recommended(), None);
    assert!(
        measure_acceptance(&recognizer, sample_maps(3).reshape([SAMPLE_COUNT, CHANNELS, 1, 9]))
            > 0.92
    );
}

#[test]
fn negative_among_the_known_samples_is_rejected() {
    let negative = sample_maps(1).narrow(0, 0, 1);
    let copies = negative.clone()
        + RandomTensors::new(5, &get_test_device()).sample_normal([50, CHANNELS, 3, 3]) * 0.05;
    let plain = build_guarded_recognizer(ScoringConfig::recommended(), None);
    let guarded = build_guarded_recognizer(ScoringConfig::recommended(), Some(negative));
    assert_eq!(measure_acceptance(&plain, copies.clone()), 1.0);
    assert_eq!(measure_acceptance(&guarded, copies), 0.0);
    assert!(measure_acceptance(&guarded, sample_maps(3)) > 0.92);
}

#[test]
fn unusable_negatives_are_rejected() {
    let fit = |config, negatives| {
        Recognizer::fit_with_negatives(
            config,
            create_default_head(),
            [sample_train_batch()],
            [negatives],
        )
    };
    assert_error!(
        fit(ScoringConfig::paper(), sample_maps(2)),
        Error::NegativesWithoutGuard,
        "Score::Guard"
    );
    assert_error!(
        fit(ScoringConfig::recommended(), sample_maps(2) * f32::NAN),
        Error::NonFiniteFeatures { .. },
        "NaN"
    );
    assert_error!(
        fit(ScoringConfig::recommended(), sample_maps(2).narrow(1, 0, 5)),
        Error::ChannelMismatch { .. },
        "got 5"
    );
}
