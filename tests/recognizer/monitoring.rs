//! Drift in a stream, and new classes among its rejected samples.

use burn::tensor::Tensor;
use cssr::scores::Threshold;
use cssr::{DriftMonitor, Error, cluster_embeddings};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::clusters::*;
use crate::support::*;

fn calibrate_uniform(sample_count: usize, rng: &mut SmallRng) -> Threshold {
    Threshold::calibrate((0..sample_count).map(|_| rng.random()).collect::<Vec<_>>(), 0.95).unwrap()
}

#[test]
fn false_alarms_stay_within_their_probability_for_any_calibration_size() {
    let mut rng = SmallRng::seed_from_u64(0);
    for calibration_size in [19, 100, 1000] {
        let mut run_stream = || {
            let threshold = calibrate_uniform(calibration_size, &mut rng);
            let mut monitor = DriftMonitor::new(&threshold, 0.05).unwrap();
            (0..3000).any(|_| monitor.observe(threshold.p_value(rng.random())))
        };
        let alarm_count = (0..200).filter(|_| run_stream()).count();
        assert!(alarm_count <= 10, "{calibration_size}: {alarm_count}");
    }
}

#[test]
fn unknowns_raise_an_alarm_that_a_restored_monitor_repeats() {
    let mut rng = SmallRng::seed_from_u64(0);
    let threshold = calibrate_uniform(500, &mut rng);
    let mut monitor = DriftMonitor::new(&threshold, 0.005).unwrap();
    (0..2000).for_each(|_| assert!(!monitor.observe(threshold.p_value(rng.random()))));
    assert!((monitor.rejected_rate() - 0.05).abs() < 0.025);
    let mut restored: DriftMonitor =
        serde_json::from_str(&serde_json::to_string(&monitor).unwrap()).unwrap();
    for index in 0..300 {
        let score = rng.random::<f64>() * if index % 5 == 0 { 0.05 } else { 1.0 };
        assert_eq!(
            monitor.observe(threshold.p_value(score)),
            restored.observe(threshold.p_value(score))
        );
    }
    assert!(monitor == restored && monitor.first_alarm_index() > Some(2000));
    restored.check_threshold(&threshold).unwrap();
    let other = calibrate_uniform(500, &mut rng);
    assert_error!(restored.check_threshold(&other), Error::MonitorMismatch, "monitor");
    assert_error!(DriftMonitor::new(&other, 1.0), Error::InvalidProbability { .. }, "1");
}

#[test]
fn clusters_are_found_without_their_count() {
    for axes in [&[0, 1][..], &[0, 0, 0, 1, 2], &[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11]] {
        let (embeddings, labels) = sample_clusters(axes, 360, 0);
        let clusters = cluster_embeddings(embeddings).unwrap();
        assert_eq!(clusters.len(), axes[axes.len() - 1] + 1);
        assert!(clusters.is_sorted_by(|a, b| a.members.len() >= b.members.len()));
        for cluster in clusters {
            let typical_label = labels[cluster.members[0]];
            let matches = cluster.members.iter().map(|&row| labels[row] == typical_label);
            assert!(compute_mean(matches.map(f64::from)) > 0.9);
        }
    }
}

#[test]
fn degenerate_input_is_clustered_or_rejected() {
    assert!(cluster_embeddings(sample_queries(&[0], 4, 0)).unwrap().is_empty());
    let copies = sample_queries(&[0, 1], 2, 0).repeat_dim(0, 30);
    let clusters = cluster_embeddings(copies.clone()).unwrap();
    assert_eq!(clusters.iter().map(|cluster| cluster.members.len()).collect::<Vec<_>>(), [30, 30]);
    let invalid = Tensor::cat(vec![copies.clone(), copies * f32::NAN], 0);
    assert_error!(cluster_embeddings(invalid), Error::NonFiniteFeatures { index: 60 }, "60");
}

#[test]
fn stream_of_only_unknowns_raises_an_alarm_after_a_small_calibration() {
    for effective_count in [20.0, 67.0, 199.0] {
        let threshold = calibrate_uniform(199, &mut SmallRng::seed_from_u64(0))
            .with_effective_count(effective_count);
        let mut monitor = DriftMonitor::new(&threshold, 0.005).unwrap();
        assert!((0..60).any(|_| monitor.observe(threshold.p_value(-1.0))), "{effective_count}");
    }
}
