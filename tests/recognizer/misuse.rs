//! Mistakes with a trained head that would otherwise give wrong predictions.

use burn::tensor::{Int, Tensor};
use cssr::scores::ScorerFitter;
use cssr::{Error, Recognizer, ScoringConfig, Variant};
use cssr_workspace::get_test_device;

use crate::support::*;

#[test]
fn untrained_head_and_weights_of_the_other_variant_are_rejected() {
    let unrelated_labels = (1..20).map(|seed| (sample_features(seed), sample_labels(BATCH_SIZE)));
    assert_error!(
        Recognizer::fit(create_head(), unrelated_labels),
        Error::ChanceAccuracy { .. },
        "train it first"
    );
    let config = create_head_config().with_variant(Variant::Rcssr);
    let same_weights = config.init(&get_test_device()).unwrap();
    assert_error!(
        Recognizer::fit(same_weights, [sample_batch(0)]),
        Error::ChanceAccuracy { .. },
        "variant"
    );
}

#[test]
fn features_in_training_mode_are_rejected() {
    let (features, labels) = sample_batch(0);
    assert_error!(
        build_recognizer().predict(features.clone().autodiff()),
        Error::TrainingModeFeatures,
        "valid()"
    );
    assert_error!(
        Recognizer::fit(create_head(), [(features.autodiff(), labels)]),
        Error::TrainingModeFeatures,
        "valid()"
    );
}

#[test]
fn pooled_features_are_rejected_by_a_model_of_maps() {
    let pooled = sample_features(4).mean_dims(&[2, 3]).reshape([BATCH_SIZE, CHANNELS]);
    assert_error!(
        build_recognizer().predict(pooled),
        Error::FeatureLayoutMismatch { .. },
        "pooled"
    );
}

#[test]
fn constant_scores_are_rejected() {
    let fitted = Recognizer::fit(create_head(), [sample_batch(0)]).unwrap();
    let copies = sample_features(1).narrow(0, 0, 1).repeat_dim(0, 20);
    assert_error!(fitted.normalize([copies]), Error::ConstantScores { sample_count: 20 }, "varied");
}

#[test]
fn shards_of_different_weights_are_rejected() {
    let head = create_head_config().init(&get_test_device()).unwrap();
    let [encoder, decoder] = head.parameters();
    let other = create_head_config().init_with(encoder * 2.0, decoder).unwrap();
    let [mut first, second] =
        [head, other].map(|head| ScorerFitter::new(head, ScoringConfig::paper()).unwrap());
    assert_error!(first.merge(&second), Error::ShardMismatch { .. }, "weights");
}

#[test]
fn fallible_batches_are_accepted_and_their_errors_returned() {
    let load_batch = |seed: u64| Ok::<_, &str>(sample_batch(seed));
    let load_features = |seed: u64| Ok::<_, &str>(sample_features(seed));
    let recognizer = Recognizer::build(
        create_head(),
        [load_batch(1)],
        [load_features(2)],
        [load_features(3)],
        0.95,
    )
    .unwrap();
    let metrics = recognizer.evaluate([load_batch(4)]).unwrap().metrics();
    assert!(metrics.closed_accuracy > 0.5, "chance is a third");
    assert!(metrics.auroc.is_nan(), "there is no unknown");
    let failure: Result<(Tensor<4>, Tensor<1, Int>), _> = Err("disk unplugged");
    assert_error!(
        recognizer.evaluate([load_batch(4), failure]),
        Error::BatchLoad { .. },
        "disk unplugged"
    );
}

#[test]
fn debug_format_is_the_message() {
    let error = Error::InvalidAcceptRate { rate: 95.0 };
    assert_eq!(format!("{error:?}"), error.to_string());
}
