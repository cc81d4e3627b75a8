//! Each kind of head.

use burn::optim::{AdamConfig, GradientsParams};
use burn::tensor::Tensor;
use cssr::{
    CssrLossConfig, LinearHeadConfig, PointHeadConfig, Recognizer, Score, ScoringConfig, Variant,
};
use cssr_workspace::{RandomTensors, compute_max_error, get_test_device, read_f64};

use crate::support::*;

#[test]
fn every_head_learns_separable_classes() {
    let mut random = RandomTensors::new(0, &get_test_device());
    let labels = sample_labels(BATCH_SIZE);
    let embeddings = random.sample_normal([CLASS_COUNT, CHANNELS]).select(0, labels.clone()) * 2.0
        + random.sample_normal([BATCH_SIZE, CHANNELS]) * 0.3;
    for config in list_head_configs() {
        let mut head = config.init(&get_test_device().autodiff()).unwrap();
        let mut optimizer = AdamConfig::new().init();
        for _ in 0..50 {
            let output = head.forward(embeddings.clone());
            let loss = CssrLossConfig::new().init().forward(output, labels.clone());
            let gradients = GradientsParams::from_grads(loss.backward(), &head);
            head = optimizer.step(0.1, head, gradients);
        }
        let classes = head.forward(embeddings.clone()).predicted_classes();
        assert!(classes.equal(labels.clone()).all().into_scalar::<bool>(), "{config:?}");
    }
}

#[test]
fn auxiliary_class_is_never_predicted_and_lowers_the_margin() {
    let device = get_test_device();
    let head = LinearHeadConfig::new(3, 3)
        .init_with(Tensor::eye(3, &device), Tensor::zeros([3], &device))
        .unwrap();
    let features = Tensor::<2>::from_floats([[3.0, 0.0, 0.0], [1.0, 2.0, 9.0]], &device);
    let fit = |auxiliary_count| {
        let config =
            ScoringConfig::only(Score::LogitMargin).with_auxiliary_classes(auxiliary_count);
        Recognizer::fit_with(
            config,
            head.clone(),
            [(features.clone(), Tensor::arange(0..2, &device))],
        )
    };
    let recognizer = fit(1)
        .unwrap()
        .normalize([features.clone()])
        .unwrap()
        .calibrate([features.clone()], 0.5)
        .unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    recognizer.save(&file).unwrap();
    let loaded = Recognizer::load(&file, &device).unwrap();
    assert_eq!(loaded.class_names().len(), 2);
    let scores = loaded.scorer().score(features.clone()).unwrap();
    assert_eq!(scores.predicted_classes, [0, 1]);
    assert!(compute_max_error(&scores.columns[0], &[2.0, -2.0]) < 1e-5);
    assert_error!(fit(3), cssr::Error::NoKnownClasses { .. }, "at least one");
}

#[test]
fn point_head_logits_match_hand_computed_values() {
    let device = get_test_device();
    let points = Tensor::from_floats([[0.0, 0.0], [3.0, 1.0]], &device);
    let sample = Tensor::<2>::from_floats([[1.0, -1.0]], &device);
    for (variant, expected) in [(Variant::Cssr, [-0.2, -0.4]), (Variant::Rcssr, [0.2, 0.4])] {
        let head =
            PointHeadConfig::new(2, 2).with_variant(variant).init_with(points.clone()).unwrap();
        let logits = read_f64(head.forward(sample.clone()).mean_logits());
        assert!(compute_max_error(&logits, &expected) < 1e-6);
    }
}

#[test]
fn max_softmax_and_max_logit_match_hand_computed_values() {
    let device = get_test_device();
    let weight = Tensor::from_floats([[1.0, 0.0], [0.0, 2.0]], &device);
    let bias = Tensor::from_floats([0.0, 1.0], &device);
    let head = LinearHeadConfig::new(2, 2).init_with(weight, bias).unwrap();
    let tokens = Tensor::<3>::from_floats([[[0.0, 0.0], [2.0, 2.0]]], &device);
    let config = ScoringConfig::only(Score::MaxLogit).with_weight(Score::MaxSoftmax, 1.0);
    let batches = [(tokens.clone(), Tensor::ones([1], &device))];
    let fitted = Recognizer::fit_with(config, head, batches).unwrap();
    let scores = fitted.scorer().score(tokens).unwrap();
    assert_eq!(scores.predicted_classes, [1]);
    let expected = [1.0 / (1.0 + (-2.0_f64).exp()), 3.0];
    assert!(compute_max_error(&scores.columns.concat(), &expected) < 1e-6);
}

#[test]
fn existing_layer_needs_only_held_out_samples() {
    let layer = burn::nn::LinearConfig::new(CHANNELS, CLASS_COUNT).init(&get_test_device());
    let features = sample_normal(0, [199, CHANNELS]);
    let (max_logits, classes) = layer.forward(features.clone()).max_dim_with_indices(1);
    let held_out = [(features.clone(), classes.squeeze_dim::<1>(1))];
    let recognizer = cssr::Recognizer::from_classifier(&layer, held_out, 0.9).unwrap();
    let rows = recognizer.predict_top_k(features, 1).unwrap();
    let scores: Vec<_> = rows.iter().map(|row| row.prediction.parts()[0]).collect();
    assert!(compute_max_error(&scores, &read_f64(max_logits)) < 5e-3);
    assert_eq!(rows.iter().filter(|row| row.prediction.class.is_some()).count(), 180);
}
