//! Calibration on embeddings that depend on each other.

use std::assert_matches;

use burn::tensor::Tensor;
use cssr::{Error, FrozenConfig, LabeledEmbeddings, Recognizer, Validation};
use cssr_workspace::get_test_device;

use crate::clusters::*;
use crate::support::*;

fn has_inferred_groups(recognizer: &Recognizer) -> bool {
    matches!(recognizer.fit_summary().unwrap().validation, Validation::InferredGroups { .. })
}

#[track_caller]
fn assert_rates_on_new_subjects(recognizer: &Recognizer, axes: &[usize]) {
    let accept_rate = measure_accept_rate(recognizer, sample_queries(axes, 1000, 99));
    assert!(accept_rate > 0.85, "accept rate {accept_rate}");
    assert!(measure_accept_rate(recognizer, sample_queries(&[18, 19], 200, 98)) < 0.1);
}

#[test]
fn accept_rate_holds_with_duplicates() {
    let mean_rate = compute_mean((0..12).map(|seed| {
        let (train, labels) = sample_clusters(&[0, 1], 390, seed);
        let train = Tensor::cat(vec![train.clone(), train * 3.7], 0);
        let config = FrozenConfig::new().with_accept_rate(0.8).with_seed(seed);
        let recognizer = config.fit(train, &labels.repeat(2), &get_test_device()).unwrap();
        assert_eq!(recognizer.fit_summary().unwrap().classes[0].sample_count, 195);
        measure_accept_rate(&recognizer, sample_queries(&[0, 1], 1000, 99))
    }));
    assert!((mean_rate - 0.8).abs() < 0.05, "mean accept rate {mean_rate}");
}

#[test]
fn accept_rate_holds_with_near_duplicates() {
    for (subject_count, group_size, accept_rate) in [(300, 2, 0.8), (100, 6, 0.8), (32, 3, 0.95)] {
        let mean_rate = compute_mean((0..12).map(|seed| {
            let (train, labels) = sample_groups(subject_count, group_size, seed);
            let config = FrozenConfig::new().with_accept_rate(accept_rate).with_seed(seed);
            let recognizer = config.fit(train, &labels, &get_test_device()).unwrap();
            assert!(has_inferred_groups(&recognizer));
            assert!(measure_accept_rate(&recognizer, sample_queries(&[9], 100, 2)) < 0.05);
            measure_accept_rate(&recognizer, sample_queries(&[0, 1], 1000, 99))
        }));
        assert!(
            (-0.04..0.1).contains(&(mean_rate - accept_rate)),
            "mean accept rate {mean_rate} for {subject_count} groups of {group_size}"
        );
    }
}

#[test]
fn near_duplicates_are_detected_despite_an_outlier_channel() {
    let (train, labels) = sample_groups(100, 6, 0);
    let recognizer = Recognizer::from_embeddings(add_noise_channel(train, 7), &labels).unwrap();
    let known = add_noise_channel(sample_queries(&[0, 1], 1000, 99), 8);
    assert!(measure_accept_rate(&recognizer, known) > 0.85);
}

#[test]
fn few_subjects_require_the_same_subjects_option() {
    let (embeddings, labels) = sample_groups(4, 120, 0);
    let [train, test] = [0, 240].map(|start| embeddings.clone().narrow(0, start, 240));
    let fit_config =
        |config: FrozenConfig| config.fit(train.clone(), &labels[..240], &get_test_device());
    assert_matches!(
        fit_config(FrozenConfig::new()),
        Err(Error::TooFewSubjects { group_count: 4, .. })
    );

    let recognizer = fit_config(FrozenConfig::new().with_same_subjects(true)).unwrap();
    assert!(!has_inferred_groups(&recognizer));
    assert!(measure_accept_rate(&recognizer, test) > 0.85);
    assert!(measure_accept_rate(&recognizer, sample_queries(&[0, 1], 100, 99)) < 0.05);
}

#[test]
fn random_distance_gaps_in_low_dimensions_barely_move_the_threshold() {
    for dimension in [2, 3, 4, 6] {
        let mean_rate = compute_mean((0..4).map(|seed| {
            let (train, labels) = sample_clusters(&[0, 1], 120, seed);
            let config = FrozenConfig::new().with_accept_rate(0.8);
            let recognizer =
                config.fit(train.narrow(1, 0, dimension), &labels, &get_test_device()).unwrap();
            measure_accept_rate(
                &recognizer,
                sample_queries(&[0, 1], 1000, 99).narrow(1, 0, dimension),
            )
        }));
        assert!((0.74..0.9).contains(&mean_rate), "{mean_rate} in dimension {dimension}");
    }
}

#[test]
fn near_duplicates_preserve_the_scale_of_the_local_distance() {
    let [expected, actual] = [1, 5].map(|group_size| {
        let (train, labels) = sample_groups(100, group_size, 0);
        let recognizer = Recognizer::from_embeddings(train, &labels).unwrap();
        let predictions = recognizer.predict(sample_queries(&[0, 1], 200, 1)).unwrap();
        compute_mean(predictions.iter().map(|prediction| prediction.parts()[1]))
    });
    assert!((actual - expected).abs() < 0.25, "expected about {expected}, got {actual}");
}

#[test]
fn new_subjects_are_accepted_at_any_group_size() {
    for group_size in [1, 3, 33, 60] {
        let (train, labels) = sample_groups(30, group_size, 0);
        assert_rates_on_new_subjects(
            &Recognizer::from_embeddings(train, &labels).unwrap(),
            &[0, 1],
        );
    }
}

#[test]
fn three_subjects_per_class_are_enough() {
    let axes: Vec<_> = (0..12).collect();
    let (subjects, labels) = sample_clusters(&axes, 36, 0);
    let train = subjects.repeat_dim(0, 12) + sample_normal(1, [36 * 12, DIMENSION]) * 0.03;
    assert_rates_on_new_subjects(
        &Recognizer::from_embeddings(train, &labels.repeat(12)).unwrap(),
        &axes,
    );
}

#[test]
fn samples_filed_under_two_classes_are_held_out_together() {
    let (train, mut labels) = sample_groups(100, 4, 0);
    let mislabeled: Vec<_> = labels[..40].iter().map(|label| 1 - label).collect();
    labels.extend(mislabeled);
    let train = Tensor::cat(vec![train.clone(), train.narrow(0, 0, 40)], 0);
    assert_rates_on_new_subjects(&Recognizer::from_embeddings(train, &labels).unwrap(), &[0, 1]);
}

#[test]
fn unrelated_subtypes_require_a_choice() {
    let axes: Vec<_> = (0..18).collect();
    let sample_subtypes = |axes: &[usize], seed: u64| {
        let (embeddings, subtypes) = sample_clusters(axes, 360, seed);
        let noise = sample_normal(seed, [360, DIMENSION]);
        (embeddings - noise * 0.12, subtypes)
    };
    let (train, subtypes) = sample_subtypes(&axes, 0);
    let labels: Vec<_> = subtypes.iter().map(|subtype| subtype % 3).collect();
    let fit_config = |config: FrozenConfig| config.fit(train.clone(), &labels, &get_test_device());
    assert_error!(
        fit_config(FrozenConfig::new()),
        Error::AmbiguousSubjects { group_count: 18 },
        "same_subjects"
    );
    assert!(has_inferred_groups(&fit_config(FrozenConfig::new().with_new_subjects(true)).unwrap()));
    let recognizer = fit_config(FrozenConfig::new().with_same_subjects(true)).unwrap();
    assert!(measure_accept_rate(&recognizer, sample_subtypes(&axes, 1).0) > 0.85);
    assert_eq!(measure_accept_rate(&recognizer, sample_subtypes(&[18, 19], 2).0), 0.0);
}

#[test]
fn stated_groups_are_held_out() {
    let (train, labels) = sample_groups(60, 5, 0);
    let create_dataset = || LabeledEmbeddings::new(train.clone(), &labels).unwrap();
    let groups: Vec<_> = (0..300).map(|index| index % 60).collect();
    assert_error!(
        create_dataset().with_groups(&groups[1..]),
        Error::GroupCountMismatch { .. },
        "299"
    );
    let dataset = create_dataset().with_groups(&groups).unwrap();
    let recognizer = FrozenConfig::new().fit_dataset(&dataset, &get_test_device(), |_| {}).unwrap();
    assert_eq!(
        recognizer.fit_summary().unwrap().validation,
        Validation::StatedGroups { group_count: 60 }
    );
    assert_rates_on_new_subjects(&recognizer, &[0, 1]);
}
