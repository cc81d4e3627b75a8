//! `fit`, `predict` and `eval` on directories of images.

use std::fmt::Write;
use std::fs;
use std::path::PathBuf;

use image::RgbImage;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::test_directory::{TestDirectory, parse_jsonl};
use crate::tiny_backbone::{CONFIG, write_backbone, write_backbone_with};

const BLANK_IMAGE_COUNT: usize = 34;

/// Writes `image_count` noisy images of `color`, in several formats.
fn write_images(directory: &TestDirectory, subdirectory: &str, color: [u8; 3], image_count: usize) {
    let mut rng = SmallRng::seed_from_u64(subdirectory.bytes().map(u64::from).sum());
    let extensions = ["png", "JPG", "webp", "bmp", "tiff"].into_iter().cycle();
    for (index, extension) in extensions.take(image_count).enumerate() {
        let base_color = color.map(|value| value + rng.random_range(0..20));
        let image = RgbImage::from_fn(30, 20, |_, _| {
            base_color.map(|value| value + rng.random_range(0..20)).into()
        });
        let path = directory.prepare_path(&format!("{subdirectory}/{index:02}.{extension}"));
        image.save(path).unwrap();
    }
}

/// Returns a directory with the backbone `net`, the images `train` and their `model.cssr`.
fn fit_model() -> TestDirectory {
    let directory = TestDirectory::new();
    write_backbone(&directory.prepare_path("net"), 0);
    write_images(&directory, "train/rouge foncé/nested", [200, 0, 0], 40);
    write_images(&directory, "train/green", [0, 200, 0], 40);
    for ignored_file in [".DS_Store", "green/._00.png", "green/Thumbs.db"] {
        directory.write_file(&format!("train/{ignored_file}"), "not an image");
    }
    assert!(directory.run_command("fit train -o model.cssr --backbone net").contains("80 samples"));
    directory
}

#[test]
fn image_directory_yields_predictions_and_report() {
    let directory = fit_model();
    write_images(&directory, "test/rouge foncé", [200, 0, 0], 20);
    write_images(&directory, "test/blue", [0, 0, 200], 20);
    write_images(&directory, "test/green", [0, 0, 200], 1);
    let rows = directory.run_jsonl("predict model.cssr test");
    assert_eq!(rows.len(), 41);
    assert!(rows[..20].iter().all(|row| row["class"].is_null()));
    assert!(rows[21..].iter().filter(|row| row["class"] == "rouge foncé").count() > 14);

    let metrics = directory.run_json("eval model.cssr test --report report.html");
    assert!(metrics["auroc"].as_f64().unwrap() > 0.9);
    let html = directory.read_text("report.html");
    assert!(html.contains("00.png") && html.contains("<figure><img"));
    assert!(!html.contains(directory.root().to_str().unwrap()));
    assert!(directory.run_command("inspect model.cssr").contains("whole image to 224"));
}

#[test]
fn unreadable_images_are_reported_and_predict_continues() {
    let directory = fit_model();
    directory.write_file("train/green/01x.jpg", &directory.read_file("train/green/01.JPG")[..700]);
    directory.write_file("train/green/empty.png", "");
    let [stdout, stderr] =
        directory.run_with_exit_code("predict model.cssr train/green absent.png --format jsonl", 3);
    let (error_rows, prediction_rows): (Vec<_>, Vec<_>) =
        parse_jsonl(&stdout).into_iter().partition(|row| row["error"].is_string());
    assert_eq!(error_rows.len(), 3);
    assert!(error_rows[0]["id"].as_str().unwrap().ends_with("01x.jpg"));
    assert_eq!(prediction_rows.len(), 40);
    assert!(prediction_rows.iter().all(|row| row["nearest"] == "green"));
    assert!(stderr.contains("01x.jpg") && stderr.contains("absent.png"));

    let [stdout, _] = directory.run_with_exit_code("predict model.cssr absent.png --format csv", 3);
    assert!(
        stdout.starts_with("id,class,nearest,score,p_value,error\nabsent.png,,,,,"),
        "{stdout}"
    );

    directory.assert_fails(
        "fit train -o m.cssr --backbone net",
        1,
        &["01x.jpg", "empty.png", "--skip-unreadable"],
    );
    let stdout = directory.run_command("fit train -o m.cssr --backbone net --skip-unreadable");
    assert!(stdout.contains("80 samples"));
}

#[test]
fn moved_backbone_is_accepted_and_mismatched_backbone_is_rejected() {
    let directory = fit_model();
    let expected = directory.run_jsonl("predict model.cssr train");
    fs::rename(directory.prepare_path("net"), directory.prepare_path("moved")).unwrap();
    directory.assert_fails("predict model.cssr train", 1, &["net", "--backbone"]);
    assert_eq!(directory.run_jsonl("predict model.cssr train --backbone moved"), expected);

    write_backbone(&directory.prepare_path("net"), 1);
    directory.assert_fails("predict model.cssr train", 1, &["other weights"]);
    directory.assert_fails("fit train -o m.cssr", 1, &["dinov2-small", "HF_HUB_OFFLINE"]);
    directory.assert_fails("fit train -o m.cssr --backbone vgg", 1, &["vgg", "resnet18"]);
    let fit_arguments = "fit train -o m.cssr --backbone net";
    directory.write_file("net/config.json", CONFIG.replace("dinov2", "dinov2_with_registers"));
    directory.assert_fails(fit_arguments, 1, &["config.json", "no network"]);
    directory.write_file("net/config.json", CONFIG.replace("32", "48"));
    directory.assert_fails(fit_arguments, 1, &["model.safetensors", "lacks"]);
}

/// The default backbone is unavailable, so any later check would report that instead.
#[test]
fn inputs_are_validated_before_the_backbone_is_loaded() {
    let directory = TestDirectory::new();
    write_images(&directory, "train/green", [0, 200, 0], 40);
    write_images(&directory, "few/green", [0, 200, 0], 2);
    write_images(&directory, "other/blue", [0, 0, 200], 1);
    write_images(&directory, "reserved/Unknown", [0, 0, 200], 1);
    directory.write_file("embeddings.csv", "label,a,b\ngreen,1,2\n");
    directory.write_file("partial.csv", "path,group\ngreen/01.JPG,a\n");
    directory.write_file("conflict.csv", "path,group\ngreen/00.png,a\ntrain/green/00.png,b\n");
    for (arguments, expected) in [
        ("few", "requires"),
        ("reserved", "\"Unknown\" is reserved"),
        ("train --calibration other", "the class \"blue\""),
        ("train --calibration few", "got 2"),
        ("train --calibration embeddings.csv", "expected images"),
        ("train --groups partial.csv", "00.png"),
        ("train --groups conflict.csv", "\"a\" and \"b\""),
    ] {
        directory.assert_fails(&format!("fit {arguments} -o m.cssr"), 1, &[expected]);
    }
}

#[test]
fn groups_are_matched_by_path_and_skip_unreadable_images() {
    let directory = fit_model();
    let rows = directory.run_jsonl("predict model.cssr train");
    let write_table = |prefix: &str| {
        let mut text = format!("id,group\n{prefix}green/00x.png,unreadable\nabsent.png,absent\n");
        for (index, row) in rows.iter().enumerate().rev() {
            let path = &row["id"].as_str().unwrap()["train/".len()..];
            writeln!(text, "{prefix}{path},{}", index / 2).unwrap();
        }
        directory.write_file("groups.csv", text);
    };
    let fit_with_groups = || {
        let arguments = "fit train -o m.cssr --backbone net --groups groups.csv --skip-unreadable";
        let stdout = directory.run_command(arguments);
        assert!(stdout.contains("40 stated groups"), "{stdout}");
        directory.read_file("m.cssr")
    };
    write_table("");
    let expected_model = fit_with_groups();

    directory.write_file("train/green/00x.png", "");
    let absolute_prefix = format!("{}/train/", directory.root().canonicalize().unwrap().display());
    for prefix in ["./", "train/", absolute_prefix.as_str()] {
        write_table(prefix);
        assert!(fit_with_groups() == expected_model, "{prefix}");
    }
}

#[test]
fn calibration_directory_sets_the_threshold() {
    let directory = fit_model();
    write_images(&directory, "calibration/green", [0, 200, 0], 25);
    let stdout =
        directory.run_command("fit train -o m.cssr --backbone net --calibration calibration");
    assert!(stdout.contains("calibration set of 25 samples"), "{stdout}");
}

#[test]
fn blank_images_are_rejected() {
    let directory = fit_model();
    for level in [0_u8, 128, 255] {
        let path = directory.prepare_path(&format!("blank/{level}.png"));
        RgbImage::from_pixel(40, 30, [level; 3].into()).save(path).unwrap();
    }
    let rows = directory.run_jsonl("predict model.cssr blank");
    assert!(rows.iter().all(|row| row["class"].is_null()), "{rows:?}");
}

#[test]
fn non_finite_embedding_is_reported_and_not_cached() {
    let directory = TestDirectory::new();
    write_images(&directory, "train/green", [0, 200, 0], 40);
    let mut rng = SmallRng::seed_from_u64(0);
    // The last normalisation overflows.
    write_backbone_with(&directory.prepare_path("net"), |name| {
        if name.starts_with("layernorm") { f32::MAX } else { rng.random_range(-0.5..0.5) }
    });
    let arguments = "fit train -o m.cssr --backbone net --skip-unreadable";
    directory.assert_fails(arguments, 1, &["the embedding of", "00.png contains"]);
    assert!(!directory.root().join("cache/embeddings").exists());
}

fn list_children(parents: &[PathBuf]) -> Vec<PathBuf> {
    let entries = parents.iter().flat_map(|parent| parent.read_dir().unwrap());
    entries.map(|entry| entry.unwrap().path()).collect()
}

#[test]
fn cache_is_keyed_by_content_and_tolerates_corruption() {
    let directory = fit_model();
    let backbone_directories = list_children(&[directory.prepare_path("cache/embeddings")]);
    let entry_paths = list_children(&list_children(&backbone_directories));
    assert_eq!(entry_paths.len(), 80 + BLANK_IMAGE_COUNT);
    let predict_score = |options: &str| {
        let rows = directory.run_jsonl(&format!("predict model.cssr image.png {options}"));
        rows[0]["score"].as_f64().unwrap()
    };
    let overwrite_entries = |content: &[u8]| {
        for path in &entry_paths {
            fs::write(path, content).unwrap();
        }
    };
    directory.write_file("image.png", directory.read_file("train/green/00.png"));
    let uncached_score = predict_score("--no-cache");
    assert!((predict_score("") - uncached_score).abs() < 1e-2);

    // If the cache is read, identical entries give all images the same nearest class.
    let first_entry = fs::read(&entry_paths[0]).unwrap();
    overwrite_entries(&first_entry);
    let rows = directory.run_jsonl("predict model.cssr train");
    assert!(rows.iter().all(|row| row["nearest"] == rows[0]["nearest"]));

    overwrite_entries(&first_entry[..first_entry.len() - 4]);
    assert!((predict_score("") - uncached_score).abs() < 1e-2);
    RgbImage::new(9, 9).save(directory.prepare_path("image.png")).unwrap();
    assert!(predict_score("") < uncached_score - 1.0);
}

#[test]
fn downloaded_layout_and_processor_config_are_used() {
    let directory = TestDirectory::new();
    write_backbone(&directory.prepare_path("net"), 0);
    directory.write_file("net/preprocessor_config.json", r#"{"image_mean": [0.25, 0.5, 0.75]}"#);
    for (path, color) in [("train/1", 0), ("train/2", 200), ("test/01", 0), ("test/02", 200)] {
        write_images(&directory, &format!("archive/set/{path}"), [color, 0, 200 - color], 25);
    }
    assert!(
        directory.run_command("fit archive -o model.cssr --backbone net").contains("50 samples")
    );
    assert_eq!(directory.run_json("eval model.cssr archive")["closed_accuracy"], 1.0);
    let model = directory.read_file("model.cssr");
    assert!(String::from_utf8_lossy(&model).contains("[0.25,0.5,0.75]"));
}
