//! The backbones, the trainer and the saved classifier, through the library API.

use std::time::Duration;

use burn::module::{Module, ModuleVisitor, Param};
use burn::tensor::{Device, Tensor};
use cssr_benchmarks::data::Images;
use cssr_benchmarks::protocol::{Protocol, SplitFamily};
use cssr_benchmarks::{Classifier, HeadKind, Network, Preset, Recipe, Training};
use cssr_vision::{Backbone, BackboneConfig};
use cssr_workspace::{RandomTensors, compute_max_error, get_test_device, read_f64};
use tempfile::tempdir;

use crate::layouts::{Palette, write_cifar10};

fn create_backbone(architecture: &str, image_size: usize) -> Backbone {
    BackboneConfig {
        architecture: architecture.parse().unwrap(),
        image_size,
        has_projection: false,
    }
    .init(0, &get_test_device())
}

fn create_tiny_backbone() -> Backbone {
    create_backbone("speedrun-8-8-16", 32)
}

fn create_recipe() -> Recipe {
    Recipe {
        batch_size: 20,
        epochs: 25,
        gamma: 0.1,
        latent: 4,
        ..Preset::Small.create_recipe(&Protocol::Cifar10, HeadKind::Cssr)
    }
}

/// Generates 120 images of 6 classes.
fn generate_training_images() -> Images {
    let root = tempdir().unwrap();
    write_cifar10(root.path(), 20, Palette::Distinct);
    Protocol::Cifar10.load(Some(root.path()), SplitFamily::Cssr, 0).unwrap().train
}

fn train_network(backbone: Backbone, images: &Images, device_count: usize) -> Network {
    let recipe = create_recipe();
    let head = recipe.head_config(backbone.channels(), 6, 0).init(&get_test_device()).unwrap();
    let checkpoint_directory = tempdir().unwrap();
    let training = Training {
        recipe,
        seed: 0,
        devices: vec![get_test_device(); device_count],
        checkpoint_directory: checkpoint_directory.path().into(),
        checkpoint_interval: Duration::MAX,
        show_dashboard: false,
    };
    training.run(Network { backbone, head }, images).unwrap()
}

fn train_classifier(images: &Images, device_count: usize) -> Classifier {
    let network = train_network(create_tiny_backbone(), images, device_count);
    Classifier::fit(network, &create_recipe(), images, images, 0).unwrap()
}

fn count_trainable_parameters(backbone: Backbone) -> usize {
    struct ParameterCounter(usize);

    impl ModuleVisitor for ParameterCounter {
        fn visit_float<const D: usize>(&mut self, param: &Param<Tensor<D>>) {
            if param.is_require_grad() {
                self.0 += param.val().shape().num_elements();
            }
        }
    }

    let mut counter = ParameterCounter(0);
    backbone.train().visit(&mut counter);
    counter.0
}

/// The expected counts are torchvision's without the last layer, and the WRN paper's 8.9 million.
#[test]
fn backbones_have_the_published_parameter_counts() {
    let small_parameter_count =
        9 * (3 * 32 + 32 * 64 + 64 * 64 + 64 * 128 + 128 * 128 + 128 * 256) + 2 * 672;
    for (architecture, image_size, expected_count, expected_shape) in [
        ("resnet18", 96, 11_176_512, [1, 512, 3, 3]),
        ("resnet34", 96, 21_284_672, [1, 512, 3, 3]),
        ("resnet50", 96, 23_508_032, [1, 2048, 3, 3]),
        ("resnet18", 64, 11_168_832, [1, 512, 8, 8]),
        ("wrn-40-4", 32, 8_946_640, [1, 256, 8, 8]),
        ("small", 32, small_parameter_count, [1, 256, 4, 4]),
    ] {
        let backbone = create_backbone(architecture, image_size);
        let images = Tensor::ones([1, 3, image_size, image_size], &get_test_device());
        assert_eq!(backbone.forward(images).dims(), expected_shape, "{architecture}");
        assert_eq!(count_trainable_parameters(backbone), expected_count, "{architecture}");
    }
}

#[test]
fn training_on_two_devices_converges() {
    let images = generate_training_images();
    let predictions = train_classifier(&images, 2).predict(&images).unwrap();
    let correct_count = predictions
        .iter()
        .zip(images.labels())
        .filter(|(prediction, label)| prediction.nearest == *label)
        .count();
    assert!(correct_count > 100, "{correct_count} of 120 predictions are correct");
}

#[test]
fn training_leaves_frozen_layers_unchanged() {
    let images = generate_training_images();
    let input = RandomTensors::new(0, &get_test_device()).sample_normal([2, 3, 32, 32]);
    // Replaces the trained projection with a fixed one, so that only the other layers can differ.
    let compute_output =
        |backbone: Backbone| read_f64(backbone.with_projection(1).forward(input.clone()));
    let initial_output = compute_output(create_tiny_backbone());
    for is_frozen in [true, false] {
        let backbone = create_tiny_backbone().with_projection(0).with_frozen_layers(is_frozen);
        let trained_backbone = train_network(backbone, &images, 1).backbone;
        assert_eq!(compute_output(trained_backbone) == initial_output, is_frozen);
    }
}

#[test]
fn saved_classifier_round_trips_and_detects_corruption() {
    let images = generate_training_images();
    let classifier = train_classifier(&images, 1);
    let root = tempdir().unwrap();
    let model_directory = root.path().join("model");
    classifier.save(&model_directory).unwrap();
    let loaded = Classifier::load(&model_directory, &get_test_device()).unwrap();
    assert_eq!(loaded.predict(&images).unwrap(), classifier.predict(&images).unwrap());
    let message = classifier.save(&model_directory).unwrap_err().to_string();
    assert!(message.contains("does not exist yet"), "{message}");

    let assert_load_fails = |expected_message: &str| {
        let message = Classifier::load(&model_directory, &Device::flex()).unwrap_err().to_string();
        assert!(message.contains(expected_message), "{message}");
    };
    let weights_path = model_directory.join("backbone.bpk");
    let mut weights = std::fs::read(&weights_path).unwrap();
    *weights.last_mut().unwrap() ^= 1;
    std::fs::write(&weights_path, weights).unwrap();
    assert_load_fails("checksum mismatch");
    std::fs::write(model_directory.join("backbone.json"), r#"{"format_version": 2}"#).unwrap();
    assert_load_fails("update cssr");
}

#[test]
fn format_version_1_model_reproduces_its_recorded_prediction() {
    let classifier = Classifier::load("tests/fixtures/model-v1", &Device::flex()).unwrap();
    assert_eq!(classifier.recognizer.class_names().len(), 6);
    let pixels = (0..3072).map(|index| (index / 13) as u8).collect();
    let images = Images::from_pixels(32, pixels, vec![0], vec!["ramp".into()]).unwrap();
    let prediction = &classifier.predict(&images).unwrap()[0];
    let error =
        compute_max_error(&[prediction.score, prediction.p_value], &[-3.126_998, 0.173_554]);
    assert!(error < 1e-3, "{prediction:?}");
}
