//! Each protocol, head and recipe.
//!
//! The tests that assert an AUROC use [`Palette::Separable`], where every unknown image is far from
//! every known class. An inverted score gives 1 − AUROC, which is below both AUROC thresholds.

use std::path::{Path, PathBuf};

use cssr::metrics::Metric;
use cssr_benchmarks::Classifier;
use serde_json::Value;
use tempfile::tempdir;

use crate::commands::{
    capture_json, capture_stdout, create_benchmark_command, create_example_command,
};
use crate::layouts::{
    CIFAR100_ID_OFFSET, Palette, SVHN_ID_OFFSET, write_cifar10, write_cifar100, write_imagenet,
    write_svhn, write_tiny_imagenet, write_unlabeled_directory,
};

/// The minimum closed-set accuracy of a run that trains to convergence.
const MIN_CONVERGED_ACCURACY: f64 = 0.9;
/// The minimum AUROC of a run that trains to convergence.
const MIN_CONVERGED_AUROC: f64 = 0.85;
/// The minimum closed-set accuracy of a run of a few dozen steps, as a multiple of chance level.
const MIN_SHORT_RUN_ACCURACY_RATIO: f64 = 2.0;
/// The minimum AUROC of a run of a few dozen steps.
const MIN_SHORT_RUN_AUROC: f64 = 0.65;

/// Returns the known classes of a split of the `cssr` family, by its key in `splits.json`.
fn get_known_classes(protocol_key: &str, split: usize) -> Vec<usize> {
    let json = include_str!("../../crates/cssr-benchmarks/src/protocol/splits.json");
    let splits: Value = serde_json::from_str(json).unwrap();
    serde_json::from_value(splits["cssr"][protocol_key]["known"][split].clone()).unwrap()
}

fn get_run_directory(results: &Value) -> PathBuf {
    results["splits"][0]["folder"].as_str().unwrap().into()
}

/// Asserts that `results` has every metric and a report, and exceeds both minimums.
#[track_caller]
fn assert_metrics_exceed(results: &Value, min_accuracy: f64, min_auroc: f64) {
    let metric_keys = Metric::ALL.map(|metric| metric.key);
    for key in metric_keys.into_iter().chain(["threshold", "known_accepted"]) {
        assert!(results[key].is_f64(), "expected a float at {key:?} in {results}");
    }
    let accuracy = results[Metric::CLOSED_ACCURACY.key].as_f64().unwrap();
    let auroc = results[Metric::AUROC.key].as_f64().unwrap();
    assert!(
        accuracy > min_accuracy && auroc > min_auroc,
        "{}, {} head: expected accuracy > {min_accuracy:.3} and AUROC > {min_auroc:.3}, \
         got {accuracy:.3} and {auroc:.3}\n{results}",
        results["protocol"],
        results["recipe"]["head"]
    );
    let report = std::fs::read_to_string(get_run_directory(results).join("report.html")).unwrap();
    assert!(report.contains("AUROC"));
}

#[track_caller]
fn assert_above_chance(results: &Value, known_class_count: usize) {
    let min_accuracy = MIN_SHORT_RUN_ACCURACY_RATIO / known_class_count as f64;
    assert_metrics_exceed(results, min_accuracy, MIN_SHORT_RUN_AUROC);
}

/// Trains `head` for 160 steps, and asserts that it classifies known images and detects unknowns.
#[track_caller]
fn assert_head_converges(head: &str) {
    let root = tempdir().unwrap();
    let known_ids = get_known_classes("cifar10", 3);
    write_cifar10(root.path(), 40, Palette::Separable { known_ids: &known_ids });
    let arguments = format!("--head {head} --split 3 --epochs 20 --set gamma=0.1");
    let results = capture_json(create_benchmark_command("cifar10", root.path(), &arguments));
    assert_metrics_exceed(&results, MIN_CONVERGED_ACCURACY, MIN_CONVERGED_AUROC);
}

#[test]
fn cssr_head_detects_unknown_classes() {
    assert_head_converges("cssr");
}

#[test]
fn rcssr_head_detects_unknown_classes() {
    assert_head_converges("rcssr");
}

#[test]
fn linear_head_detects_unknown_classes() {
    assert_head_converges("linear");
}

#[test]
fn cifar10_trains_every_head() {
    let root = tempdir().unwrap();
    let known_ids = get_known_classes("cifar10", 3);
    write_cifar10(root.path(), 20, Palette::Separable { known_ids: &known_ids });
    for head in ["cssr", "rcssr", "linear", "prototype", "reciprocal"] {
        let arguments = format!("--head {head} --split 3 --epochs 12");
        let results = capture_json(create_benchmark_command("cifar10", root.path(), &arguments));
        assert_above_chance(&results, known_ids.len());
        assert_eq!(results["splits"][0]["alone"]["max_logit"].is_object(), head == "linear");
    }
}

#[test]
fn top_level_auroc_is_the_mean_over_splits() {
    let root = tempdir().unwrap();
    write_cifar10(root.path(), 10, Palette::Distinct);
    let create_command = || {
        create_benchmark_command(
            "cifar10",
            root.path(),
            "--splits arpl --split all --epochs 30 --set gamma=0.1",
        )
    };
    let results = capture_json(create_command());
    let splits = results["splits"].as_array().unwrap();
    assert_eq!(splits.len(), 5);
    let expected = splits.iter().map(|split| split["auroc"].as_f64().unwrap()).sum::<f64>() / 5.0;
    assert!((results["auroc"].as_f64().unwrap() - expected).abs() < 1e-12);
    let table = capture_stdout(&mut create_command());
    for expected in ["AUROC, logit margin", "AUROC, fused", "split 4", "±"] {
        assert!(table.contains(expected), "expected {expected:?} in {table}");
    }
    assert!(!table.contains("91.3"), "the paper's figure is for other splits: {table}");
}

#[test]
fn every_preset_trains_its_architecture() {
    let root = tempdir().unwrap();
    write_cifar10(root.path(), 8, Palette::Distinct);
    for (preset, architecture) in
        [("small", "small"), ("medium", "small"), ("fast", "speedrun"), ("paper", "wrn-40-4")]
    {
        let mut command = create_example_command("cifar10");
        command.current_dir(&root);
        command.args(["--data", ".", "--split", "0", "--epochs", "12", "--recipe", preset]);
        let results = capture_json(command);
        assert!(results["auroc"].is_f64(), "{results}");
        assert!(results["recipe"]["architecture"].as_str().unwrap().starts_with(architecture));
    }
}

#[test]
fn svhn_trains_without_flips() {
    let root = tempdir().unwrap();
    let known_ids: Vec<_> =
        get_known_classes("svhn", 0).into_iter().map(|digit| SVHN_ID_OFFSET + digit).collect();
    write_svhn(root.path(), 20, Palette::Separable { known_ids: &known_ids });
    let arguments = "--split 0 --epochs 12 --validation";
    let results = capture_json(create_benchmark_command("svhn", root.path(), arguments));
    assert_above_chance(&results, known_ids.len());
    assert!(results["recipe"]["augmentation"].to_string().contains("\"flip\":false"));
}

#[test]
fn cifar_plus_detects_cifar100_classes() {
    for unknown_class_count in [10, 50] {
        let root = tempdir().unwrap();
        let known_ids = get_known_classes(&format!("cifar+{unknown_class_count}"), 0);
        let palette = Palette::Separable { known_ids: &known_ids };
        write_cifar10(root.path(), 20, palette);
        write_cifar100(root.path(), 2, palette);
        let arguments = format!("--unknown {unknown_class_count} --split 0 --epochs 12");
        let results = capture_json(create_benchmark_command("cifar_plus", root.path(), &arguments));
        assert_above_chance(&results, known_ids.len());
    }
}

#[test]
fn ood_detects_every_source_of_outliers() {
    let root = tempdir().unwrap();
    let known_ids: Vec<_> = (0..10).collect();
    let palette = Palette::Separable { known_ids: &known_ids };
    write_cifar10(root.path(), 20, palette);
    write_cifar100(root.path(), 2, palette);
    write_svhn(root.path(), 2, palette);
    let outlier_directory = write_unlabeled_directory(root.path(), 9, 40, palette);
    for outliers in [Path::new("cifar100"), Path::new("svhn"), &outlier_directory] {
        let mut command = create_benchmark_command("ood", root.path(), "--epochs 8");
        command.arg("--against").arg(outliers);
        assert_above_chance(&capture_json(command), known_ids.len());
    }
}

#[test]
fn openness_reports_a_curve() {
    let root = tempdir().unwrap();
    let known_ids: Vec<_> = (0..15).map(|index| CIFAR100_ID_OFFSET + 37 * index % 100).collect();
    write_cifar100(root.path(), 10, Palette::Separable { known_ids: &known_ids });
    let results = capture_json(create_benchmark_command("openness", root.path(), "--epochs 12"));
    assert_above_chance(&results, known_ids.len());
    let curve = results["splits"][0]["openness_curve"].as_array().unwrap();
    let expected_openness = 1.0 - (30.0_f64 / 45.0).sqrt();
    assert!((curve[0][1].as_f64().unwrap() - expected_openness).abs() < 1e-12);
    assert_eq!(curve[7][0].as_u64(), Some(85));
    assert_eq!(curve[7][2]["auroc"], results["auroc"]);
    for point in curve {
        let auroc = point[2]["auroc"].as_f64().unwrap();
        assert!(
            auroc > MIN_SHORT_RUN_AUROC,
            "{} unknown classes: expected AUROC > {MIN_SHORT_RUN_AUROC}, got {auroc:.3}",
            point[0]
        );
    }
}

#[test]
fn tinyimagenet_detects_unknown_classes() {
    let root = tempdir().unwrap();
    // In split 0 the two greyscale classes are known, and the unknown images are grey too.
    let known_ids = get_known_classes("tinyimagenet", 1);
    write_tiny_imagenet(root.path(), 6, Palette::Separable { known_ids: &known_ids });
    let command = create_benchmark_command("tinyimagenet", root.path(), "--split 1 --epochs 16");
    assert_above_chance(&capture_json(command), known_ids.len());
}

#[test]
fn imagenet_trains_and_fine_tunes() {
    let root = tempdir().unwrap();
    let known_ids = [0, 1, 2, 3];
    let palette = Palette::Separable { known_ids: &known_ids };
    let data_directory = write_imagenet(root.path(), 6, 16, 40, palette);
    let create_command = |arguments: &str| {
        let arguments = format!("--known 4 --side 24 --epochs 20 {arguments}");
        create_benchmark_command("imagenet", &data_directory, &arguments)
    };
    let base_results = capture_json(create_command("--head linear"));
    assert_above_chance(&base_results, known_ids.len());
    for arguments in ["--frozen", ""] {
        let mut command = create_command(arguments);
        command.arg("--backbone").arg(get_run_directory(&base_results).join("model"));
        let results = capture_json(command);
        assert_metrics_exceed(&results, MIN_CONVERGED_ACCURACY, MIN_SHORT_RUN_AUROC);
        let model_directory = get_run_directory(&results).join("model");
        let classifier =
            Classifier::load(model_directory, &cssr_workspace::get_test_device()).unwrap();
        assert!(classifier.backbone.config().has_projection);
    }
}
