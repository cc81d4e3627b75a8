//! Inputs for which a literal implementation of the method divides zero by zero.

use burn::tensor::s;
use cssr::scores::FusionFitter;
use cssr::{CssrLossConfig, ScoringConfig, Variant};
use cssr_scores::StatisticsFitter;
use cssr_workspace::{get_test_device, read_f64};

use crate::support::*;

#[test]
fn dead_channel_and_unpredicted_class_have_zero_statistics() {
    let sample_with_dead_channel = |seed| sample_features(seed).slice_fill(s![.., 4], 0.0);
    let config = ScoringConfig::paper();
    let mut fitter =
        StatisticsFitter::new(&config, CLASS_COUNT, CHANNELS, &get_test_device()).unwrap();
    fitter.add(sample_with_dead_channel(0), sample_labels(BATCH_SIZE).clamp_max(1)).unwrap();
    let statistics = fitter.finish().unwrap();
    let class_means = statistics.class_means.unwrap();
    assert_eq!(read_f64(class_means.clone().slice(s![.., 4])), [0.0; CLASS_COUNT]);
    assert_eq!(read_f64(class_means.slice(s![2])), [0.0; CHANNELS]);
    let unpredicted_classes = sample_labels(BATCH_SIZE).full_like(2);
    let gram_scores = statistics.templates.unwrap().score(sample_features(1), unpredicted_classes);
    assert_eq!(read_f64(gram_scores.unwrap()), [0.0; BATCH_SIZE]);

    let recognizer = build_recognizer_with(create_head(), sample_with_dead_channel);
    for prediction in recognizer.predict(sample_features(5)).unwrap() {
        assert!(prediction.parts().iter().all(|score| score.is_finite()));
    }
}

#[test]
fn all_zero_sample_is_lowest_in_every_score() {
    for variant in [Variant::Cssr, Variant::Rcssr] {
        let head = create_head_config().with_variant(variant).init(&get_test_device()).unwrap();
        let recognizer = build_recognizer_with(head, sample_features);
        let predictions = recognizer.predict(sample_features(5).slice_fill(s![0], 0.0)).unwrap();
        let (all_zero, others) = predictions.split_first().unwrap();
        assert_eq!(all_zero.class, None);
        for (index, &score) in all_zero.parts().iter().enumerate() {
            assert!(score.is_finite());
            assert!(others.iter().all(|other| score <= other.parts()[index]));
        }
        assert!(others.iter().all(|other| all_zero.parts()[0] < other.parts()[0]));
    }
}

#[test]
fn near_zero_pixel_does_not_dominate_the_reconstruction_score() {
    let recognizer = build_recognizer();
    let score_first_sample = |features| recognizer.predict(features).unwrap()[0].parts()[0];
    let original_score = score_first_sample(sample_features(5));
    for value in [0.0, 1e-20, 1e-6] {
        let score = score_first_sample(sample_features(5).slice_fill(s![.., .., 0, 0], value));
        assert!(
            (score / original_score - 1.0).abs() < 0.5,
            "expected about {original_score}, got {score}"
        );
    }
}

#[test]
fn constant_score_contributes_zero_at_any_scale() {
    for scale in [1e-14, 1.0, 1e14] {
        let mut fitter = FusionFitter::new(&[1.0, 1.0, 2.0]).unwrap();
        fitter.add(&[[0.0; 2], [0.1 * scale; 2], [scale, 3.0 * scale]]).unwrap();
        let fused = fitter.finish().unwrap().fuse(&[[5.0], [5.0], [4.0 * scale]]).unwrap();
        assert!((fused[0] - 4.0).abs() < 1e-9);
    }
}

#[test]
fn features_scaled_far_out_of_range_are_rejected() {
    for recognizer in list_recognizers() {
        for scale in [1e-30, 1e-3, 10.0, 255.0, 1e12, 1e30] {
            for prediction in recognizer.predict(sample_features(5) * scale).unwrap() {
                assert_eq!(
                    (prediction.class, prediction.p_value),
                    (None, 1.0 / 41.0),
                    "scale {scale}"
                );
                assert!(prediction.score.is_finite());
            }
        }
    }
}

#[test]
fn loss_and_gradient_are_finite_at_any_scale() {
    for config in [create_head_config(), create_default_config()] {
        let head = config.init(&get_test_device().autodiff()).unwrap();
        for scale in [0.0, 1e-30, 1e6, 1e30] {
            let features = (sample_features(0) * scale).autodiff().require_grad();
            let output = head.forward(features.clone());
            let loss = CssrLossConfig::new().init().forward(output, sample_labels(BATCH_SIZE));
            let gradient = read_f64(features.grad(&loss.backward()).unwrap());
            assert!(
                read_f64(loss).iter().chain(&gradient).all(|value| value.is_finite()),
                "scale {scale}"
            );
        }
    }
}
