//! The default, hybrid form of the head.

use burn::module::{Module, Param};
use burn::tensor::{Device, Tensor};
use cssr::{CssrHeadConfig, Distance, Variant};
use cssr_workspace::{
    compute_max_error, compute_residuals, get_test_device, multiply_vector_matrix, read_f64,
};

use crate::support::*;

#[test]
fn logits_match_their_formula() {
    for (variant, distance, power) in
        [(Variant::Cssr, Distance::L1, 1), (Variant::Rcssr, Distance::SquaredL2, 2)]
    {
        let config = create_default_config().with_variant(variant).with_distance(distance);
        let head = config.init(&get_test_device()).unwrap();
        let [encoder, decoder] = head.compute_autoencoders().map(read_f64);
        let weight = read_f64(head.hybrid.as_ref().unwrap().weight.val());
        // Six of the twelve channels are anchored.
        let scale = if variant == Variant::Cssr { -3.2 / 6.0 } else { 3.2 / 6.0 };
        let pixels = read_f64(sample_features(0).flatten::<3>(2, 3).swap_dims(1, 2));
        let mut expected = Vec::new();
        for sample in pixels.chunks(6 * CHANNELS) {
            let mean: Vec<_> = (0..CHANNELS)
                .map(|channel| compute_mean(sample[channel..].iter().step_by(CHANNELS).copied()))
                .collect();
            let rms = compute_mean(mean.iter().map(|value| value * value)).sqrt();
            let centered: Vec<_> =
                mean.iter().map(|value| value - compute_mean(mean.clone())).collect();
            for (class, linear) in
                multiply_vector_matrix(&centered, &weight).into_iter().enumerate()
            {
                let error = compute_mean(sample.chunks(CHANNELS).map(|pixel| {
                    let residuals =
                        &compute_residuals(pixel, &encoder, &decoder, CLASS_COUNT)[class];
                    residuals.iter().map(|residual| (residual.abs() / rms).powi(power)).sum::<f64>()
                }));
                expected.push((scale * error + linear / rms) * rms.sqrt());
            }
        }
        let actual = read_f64(head.forward(sample_features(0)).mean_logits());
        assert!(compute_max_error(&actual, &expected) < 5e-3, "{variant:?}");
    }
}

#[test]
fn zero_parameters_give_the_identity_on_disjoint_halves_of_the_channels() {
    let device = get_test_device();
    let config = CssrHeadConfig::new(8, 2).with_latent(5);
    let head =
        config.init_with(Tensor::zeros([2, 8, 5], &device), Tensor::zeros([2, 5, 8], &device));
    let [encoder, decoder] = head.unwrap().compute_autoencoders();
    let products = read_f64(encoder.matmul(decoder));
    let diagonals = [0, 64].map(|start| {
        (0..8).map(|channel| products[start + 9 * channel].round()).collect::<Vec<_>>()
    });
    // Saved weights are offsets from these anchors, so they must stay as they are.
    assert_eq!(diagonals[0], [0.0, 0.0, 0.0, 1.0, 1.0, 1.0, 0.0, 1.0]);
    assert!(diagonals[0].iter().zip(&diagonals[1]).all(|(first, second)| first + second == 1.0));
    assert!((products.iter().map(|value| value.abs()).sum::<f64>() - 8.0).abs() < 0.01);
}

#[test]
fn logits_grow_with_the_root_of_the_feature_scale() {
    let head = create_default_config().init(&get_test_device()).unwrap();
    let [small, ordinary] = [0.05_f32, 0.5].map(|scale| {
        read_f64(head.forward(sample_features(0) * scale).mean_logits() / scale.sqrt())
    });
    assert!(compute_max_error(&small, &ordinary) < 0.01);
}

#[test]
fn gradient_of_all_zero_features_is_bounded() {
    let head = create_default_config().init(&get_test_device().autodiff()).unwrap();
    let features = sample_features(0).zeros_like().autodiff().require_grad();
    let loss = cssr::CssrLossConfig::new()
        .init()
        .forward(head.forward(features.clone()), sample_labels(BATCH_SIZE));
    assert!(
        read_f64(features.grad(&loss.backward()).unwrap()).iter().all(|value| value.abs() < 1.0)
    );
}

#[test]
fn record_restores_a_head_of_another_seed() {
    let device = get_test_device();
    let original = create_default_config().init(&device).unwrap();
    let other = create_default_config().with_seed(Some(1)).init(&device).unwrap();
    let restored = other.try_load_record(original.clone().into_record()).unwrap();
    let [expected, actual] =
        [original, restored].map(|head| read_f64(head.forward(sample_features(0)).log_probs()));
    assert_eq!(actual, expected);
}

/// The upgrade step in the changelog.
#[test]
fn record_with_weights_of_rank_3_is_rejected_and_converts() {
    #[derive(Module, Debug)]
    struct OldHead {
        encoder: Param<Tensor<3>>,
        decoder: Param<Tensor<3>>,
    }
    let device = Device::flex();
    let original = create_head_config().init(&device).unwrap();
    let create_old_head = |weights: [Tensor<3>; 2]| {
        let [encoder, decoder] = weights.map(Param::from_tensor);
        OldHead { encoder, decoder }
    };
    let create_record = || create_old_head(original.parameters()).into_record();
    for config in [create_head_config(), create_default_config().with_latent(4)] {
        assert!(config.init(&device).unwrap().try_load_record(create_record()).is_err());
    }
    let old = create_old_head(original.parameters().map(|weight| weight.zeros_like()))
        .load_record(create_record());
    let converted = create_head_config().init_with(old.encoder.val(), old.decoder.val()).unwrap();
    let features = sample_features(0).to_device(&device);
    assert_eq!(
        read_f64(converted.forward(features.clone()).log_probs()),
        read_f64(original.forward(features).log_probs())
    );
}

#[test]
fn saved_config_without_the_hybrid_field_is_the_papers() {
    let mut saved = serde_json::json!(create_head_config());
    saved.as_object_mut().unwrap().remove("hybrid").unwrap();
    assert_eq!(serde_json::from_value::<CssrHeadConfig>(saved).unwrap(), create_head_config());
}
