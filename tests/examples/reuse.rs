//! When a model or a checkpoint is reused, and that results are only compared like for like.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use cssr_benchmarks::data::Images;
use cssr_benchmarks::protocol::{Protocol, SplitFamily};
use cssr_benchmarks::{HeadKind, Network, Preset, Recipe, Training};
use cssr_vision::BackboneConfig;
use cssr_workspace::get_test_device;
use image::{Rgb, RgbImage};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde_json::Value;
use tempfile::tempdir;

use crate::commands::{assert_fails, capture_json, capture_stdout, create_benchmark_command};
use crate::layouts::{Palette, generate_image, save_image, write_cifar10, write_imagenet};

const KNOWN_CLASS_COUNT: usize = 4;
const IMAGES_PER_CLASS: usize = 16;
const IMAGE_SIZE: u32 = 24;

/// Writes the known classes and one unknown class in the ImageNet layout, from `(class, index)`.
fn write_dataset(directory: &Path, create_image: impl Fn(usize, usize) -> RgbImage) {
    for class in 0..=KNOWN_CLASS_COUNT {
        for index in 0..2 * IMAGES_PER_CLASS {
            let subset = if index < IMAGES_PER_CLASS { "train" } else { "val" };
            let path = directory.join(format!("{subset}/{class}/{index}.png"));
            save_image(&path, create_image(class, index));
        }
    }
}

fn create_imagenet_command(data_directory: &Path, arguments: &str) -> Command {
    let arguments = format!("--known {KNOWN_CLASS_COUNT} --side {IMAGE_SIZE} {arguments}");
    create_benchmark_command("imagenet", data_directory, &arguments)
}

/// Runs `command`, and returns whether it evaluated an existing model instead of training one.
fn is_model_reused(command: Command) -> bool {
    capture_json(command)["splits"][0]["seconds"].is_null()
}

#[test]
fn changed_label_or_pixel_retrains_the_model() {
    /// A label byte and the pixels.
    const RECORD_SIZE: usize = 1 + 3 * 32 * 32;
    let root = tempdir().unwrap();
    let batch_path = write_cifar10(root.path(), 10, Palette::Distinct).join("data_batch_1.bin");
    let create_command =
        || create_benchmark_command("cifar10", root.path(), "--split 3 --epochs 40");
    assert!(!is_model_reused(create_command()));

    // Record `i` is of class `i`, and the classes 1 and 4 are known in split 3.
    let mut records = fs::read(&batch_path).unwrap();
    fs::write(&batch_path, &records).unwrap();
    assert!(is_model_reused(create_command()), "the same content, written again");
    records.swap(RECORD_SIZE, 4 * RECORD_SIZE);
    fs::write(&batch_path, &records).unwrap();
    assert!(!is_model_reused(create_command()), "two swapped labels");
    records[RECORD_SIZE + 1] ^= 1;
    fs::write(&batch_path, &records).unwrap();
    assert!(!is_model_reused(create_command()), "one changed pixel");
}

#[test]
fn replaced_training_file_retrains_the_model() {
    let root = tempdir().unwrap();
    let palette = Palette::Separable { known_ids: &[0, 1, 2, 3] };
    let directory =
        write_imagenet(root.path(), KNOWN_CLASS_COUNT + 1, IMAGES_PER_CLASS, IMAGE_SIZE, palette);
    let create_command = || create_imagenet_command(&directory, "--epochs 40");
    assert!(!is_model_reused(create_command()));

    let replacement = generate_image(0, 99, IMAGE_SIZE, palette);
    save_image(&directory.join("val/n000/0017.png"), replacement.clone());
    assert!(is_model_reused(create_command()), "a replaced test image");
    save_image(&directory.join("train/n000/0001.png"), replacement);
    assert!(!is_model_reused(create_command()), "a replaced training image");
}

#[test]
fn training_rejects_checkpoints_of_other_images_or_settings() {
    let root = tempdir().unwrap();
    write_cifar10(root.path(), 5, Palette::Distinct);
    let images = Protocol::Cifar10.load(Some(root.path()), SplitFamily::Cssr, 0).unwrap().train;
    let device = get_test_device();
    let recipe = Recipe {
        architecture: "speedrun-8-8-16".parse().unwrap(),
        epochs: 2,
        ..Preset::Small.create_recipe(&Protocol::Cifar10, HeadKind::Linear)
    };
    let train_network = |images: &Images, seed: u64| {
        let architecture = recipe.architecture.clone();
        let backbone =
            BackboneConfig { architecture, image_size: 32, has_projection: false }.init(0, &device);
        let head = recipe.head_config(backbone.channels(), 6, 0).init(&device).unwrap();
        let training = Training {
            recipe: recipe.clone(),
            seed,
            devices: vec![device.clone()],
            checkpoint_directory: root.path().join("checkpoints"),
            checkpoint_interval: Duration::ZERO,
            show_dashboard: false,
        };
        training.run(Network { backbone, head }, images)
    };
    train_network(&images, 0).unwrap();

    let relabeled = images.keep_classes(&[1, 0, 2, 3, 4, 5]);
    let message = train_network(&relabeled, 0).unwrap_err().to_string();
    assert!(message.contains("`images_md5` mismatch"), "{message}");
    let message = train_network(&images, 1).unwrap_err().to_string();
    assert!(message.contains("`seed` mismatch: expected 0, got 1"), "{message}");
}

/// The unknown images are known ones with 60 times the noise. The max logit, the first-order score
/// and the Gram score grow with the features, so without the check they rank these highest.
#[test]
fn activation_range_check_applies_to_every_head_and_score() {
    const COLOR_OFFSETS: [[i32; 3]; KNOWN_CLASS_COUNT] =
        [[6, 6, 6], [6, -6, -6], [-6, 6, -6], [-6, -6, 6]];
    let root = tempdir().unwrap();
    write_dataset(root.path(), |class, index| {
        let is_known = class < KNOWN_CLASS_COUNT;
        let offsets = COLOR_OFFSETS[if is_known { class } else { index % KNOWN_CLASS_COUNT }];
        let noise = if is_known { 2 } else { 120 };
        let mut rng = Xoshiro256PlusPlus::seed_from_u64((100 * class + index) as u64);
        RgbImage::from_fn(IMAGE_SIZE, IMAGE_SIZE, |_, _| {
            Rgb(offsets.map(|offset| {
                (128 + offset + rng.random_range(-noise..=noise)).clamp(0, 255) as u8
            }))
        })
    });
    for head in ["linear", "cssr"] {
        let arguments = format!("--head {head} --epochs 60 --set gamma=0.1");
        let results = capture_json(create_imagenet_command(root.path(), &arguments));
        let split = &results["splits"][0];
        for metrics in split["alone"].as_object().unwrap().values().chain([split]) {
            assert!(metrics["auroc"].as_f64().unwrap() > 0.99, "{head} head: {split}");
        }
    }
}

#[test]
fn arpl_splits_show_no_published_auroc() {
    let root = tempdir().unwrap();
    write_cifar10(root.path(), 10, Palette::Distinct);
    let create_command =
        || create_benchmark_command("cifar10", root.path(), "--splits arpl --split 0 --epochs 40");
    assert_eq!(capture_json(create_command()).get("published_auroc"), Some(&Value::Null));
    let table = capture_stdout(&mut create_command());
    assert!(!table.contains("published"), "{table}");
}

/// All images are equal, so the accuracy is exactly that of chance.
#[test]
fn chance_accuracy_suggests_more_epochs() {
    let root = tempdir().unwrap();
    write_dataset(root.path(), |_, _| generate_image(0, 0, IMAGE_SIZE, Palette::Distinct));
    assert_fails(
        create_imagenet_command(root.path(), "--epochs 2"),
        "is 25.0%, and chance is 25.0%; train for more epochs",
    );
}
