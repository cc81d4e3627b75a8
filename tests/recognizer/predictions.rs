//! Predictions, and their invariance to batching, layout, sharding and device.

use burn::tensor::{Bool, Device, Tensor, s};
use cssr::scores::{FusionFitter, ScorerFitter};
use cssr::{Features, Fitted, Recognizer, Score, ScoringConfig, UNKNOWN};
use cssr_workspace::{compute_max_error, get_test_device, read_f64};

use crate::support::*;

#[test]
fn predicted_class_follows_from_the_p_value() {
    let predictions = build_recognizer().predict(sample_features(4) * 0.8).unwrap();
    assert!(predictions.iter().any(|prediction| prediction.class.is_some()));
    assert!(predictions.iter().any(|prediction| prediction.class.is_none()));
    for prediction in predictions {
        assert_eq!(prediction.class, (prediction.p_value > 0.05).then_some(prediction.nearest));
    }
}

#[test]
fn scores_are_independent_of_batch_and_thread() {
    for recognizer in list_recognizers() {
        let features = sample_features(4);
        let batches = features.clone().split_with_sizes(vec![1, 1, 1, 1, 3, 3, 10, 20], 0);
        let actual: Vec<_> = std::thread::scope(|scope| {
            let spawn_prediction = |batch| scope.spawn(|| predict_scores(&recognizer, batch));
            let threads: Vec<_> = batches.into_iter().map(spawn_prediction).collect();
            threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
        });
        assert!(compute_max_error(&actual, &predict_scores(&recognizer, features)) < 1e-4);
    }
}

#[test]
fn empty_batch_has_no_predictions() {
    let features = Tensor::<4>::zeros([0, CHANNELS, 2, 3], &get_test_device());
    assert_eq!(build_recognizer().predict(features).unwrap(), []);
}

#[test]
fn tokens_and_padded_tokens_match_maps() {
    let device = get_test_device();
    let maps = sample_features(4);
    let tokens = maps.clone().flatten::<3>(2, 3).swap_dims(1, 2);
    let padding_values =
        Tensor::<3>::from_floats([[[f32::NAN], [1e9]]], &device).expand([BATCH_SIZE, 2, CHANNELS]);
    let padding_mask = Tensor::<2, Bool>::from_data(
        [[true, true, false, false, false, false, false, false]],
        &device,
    );
    let padded_tokens = Features::padded(
        Tensor::cat(vec![padding_values, tokens.clone()], 1),
        padding_mask.expand([BATCH_SIZE, 8]),
    );
    let head = create_head();
    let recognizer = build_recognizer();
    let expected_log_probs = read_f64(head.forward(maps.clone()).log_probs());
    let expected_scores = predict_scores(&recognizer, maps);
    for features in [tokens.into(), padded_tokens.unwrap()] {
        let log_probs = read_f64(head.forward(features.clone()).log_probs());
        assert!(compute_max_error(&log_probs, &expected_log_probs) < 1e-4);
        assert!(compute_max_error(&predict_scores(&recognizer, features), &expected_scores) < 1e-4);
    }
}

#[test]
fn merged_scorer_shards_match_a_single_stream() {
    let fit_shard = |seeds: &[u64]| {
        let mut fitter = ScorerFitter::new(create_head(), ScoringConfig::paper()).unwrap();
        for &seed in seeds {
            let (features, labels) =
                label_features(&create_head(), sample_features(seed) * seed as f32);
            fitter.add(features, labels).unwrap();
        }
        fitter
    };
    let mut merged = fit_shard(&[1]);
    merged.merge(&fit_shard(&[2, 3])).unwrap();
    merged.merge(&fit_shard(&[])).unwrap();
    let [merged, unsharded] =
        [merged, fit_shard(&[1, 2, 3])].map(|fitter| Fitted::from(fitter.finish().unwrap()));
    assert_eq!(merged.scorer().activation_range(), unsharded.scorer().activation_range());
    let [actual_columns, expected_columns] = [merged, unsharded]
        .map(|fitted| fitted.scorer().score(sample_features(4)).unwrap().columns);
    for (actual, expected) in actual_columns.iter().zip(&expected_columns) {
        assert!(compute_max_error(actual, expected) < 1e-5);
    }
}

#[test]
fn merged_fusion_shards_have_the_moments_of_all_scores() {
    let mut first_shard = FusionFitter::new(&[1.0]).unwrap();
    let mut second_shard = first_shard.clone();
    first_shard.add(&[[1.0, 2.0, 6.0]]).unwrap();
    second_shard.add(&[[11.0]]).unwrap();
    first_shard.merge(&second_shard).unwrap();
    let fusion = first_shard.finish().unwrap();
    let moments = [fusion.means()[0], fusion.std_devs()[0]];
    assert!(compute_max_error(&moments, &[5.0, 15.5_f64.sqrt()]) < 1e-12);
}

#[test]
fn score_with_zero_weight_is_not_fitted() {
    let config = ScoringConfig::only(Score::Reconstruction);
    let fitted = Recognizer::fit_with(config, create_head(), [sample_batch(1)]).unwrap();
    let statistics = fitted.scorer().statistics().unwrap();
    assert!(statistics.class_means.is_none() && statistics.templates.is_none());
    let columns = fitted.scorer().score(sample_features(4)).unwrap().columns;
    let all_columns = build_recognizer().scorer().score(sample_features(4)).unwrap().columns;
    assert_eq!(columns, all_columns[..1]);
}

#[test]
fn evaluation_matches_the_predictions() {
    let recognizer = build_recognizer();
    let unknown_batch = (sample_features(5) * 0.1, sample_labels(BATCH_SIZE).full_like(UNKNOWN));
    let evaluation = recognizer.evaluate([sample_batch(4), unknown_batch]).unwrap();
    let predictions = recognizer.predict(sample_features(4)).unwrap();
    let accepted_count = predictions.iter().filter(|prediction| prediction.class.is_some()).count();
    let operating_point = evaluation.at(recognizer.threshold().value());
    assert_eq!(operating_point.known_accepted, accepted_count as f64 / BATCH_SIZE as f64);
    assert_eq!(operating_point.unknown_rejected, 1.0);
    assert!(evaluation.metrics().auroc > 0.95);
}

#[test]
fn head_on_an_autodiff_device_and_features_on_another_device_are_supported() {
    let head = create_head_config().init(&get_test_device().autodiff()).unwrap();
    let recognizer = build_recognizer_with(head, sample_features);
    let features = sample_features(4).slice(s![..5]);
    assert_eq!(
        predict_scores(&recognizer, features.clone().to_device(&Device::flex())),
        predict_scores(&build_recognizer(), features)
    );
}
