//! Fitting a recognizer on the embeddings of a frozen backbone.

use burn::tensor::{Device, Int, Tensor};
use cssr::{Error, FrozenConfig, Recognizer, Score, ScoringConfig};
use cssr_workspace::{compute_max_error, get_test_device};
use tempfile::NamedTempFile;

use crate::clusters::*;
use crate::support::*;

#[test]
fn named_classes_are_learned_at_any_scale_and_offset() {
    let (train, train_labels) = sample_clusters(&[10, 2, 7], 300, 0);
    let (test, test_labels) = sample_clusters(&[10, 2, 7], 90, 1);
    let unknown = sample_queries(&[0, 1], 100, 2);
    let reference = Recognizer::from_embeddings(train.clone(), &train_labels).unwrap();
    let reference_scores = predict_scores(&reference, test.clone());
    for (scale, offset) in [(1e-25, 0.0), (1e25, 0.0), (1.0, 300.0)] {
        let apply_affine = |embeddings: &Tensor<2>| embeddings.clone() * scale + offset;
        let recognizer = Recognizer::from_embeddings(apply_affine(&train), &train_labels).unwrap();
        assert_eq!(recognizer.class_names(), ["2", "7", "10"]);
        let classes = predict_nearest(&recognizer, apply_affine(&test));
        for (class, label) in classes.into_iter().zip(&test_labels) {
            assert_eq!(recognizer.class_names()[class], label.to_string());
        }
        assert!(measure_accept_rate(&recognizer, apply_affine(&test)) > 0.8);
        assert!(measure_accept_rate(&recognizer, apply_affine(&unknown)) < 0.05);
        assert_eq!(measure_accept_rate(&recognizer, test.zeros_like()), 0.0);
        if offset == 0.0 {
            let scores = predict_scores(&recognizer, apply_affine(&test));
            assert!(compute_max_error(&scores, &reference_scores) < 1e-2);
        }
    }
}

#[test]
fn samples_with_tied_distances_are_classified_correctly() {
    let (noisy, labels) = sample_clusters(&[0, 1, 2], 300, 0);
    let one_hot = noisy.clone().argmax(1).squeeze_dim::<1>(1).one_hot::<2>(DIMENSION).float();
    let embeddings = one_hot + noisy * 1e-30;
    let recognizer = Recognizer::from_embeddings(embeddings.clone(), &labels).unwrap();
    assert_eq!(predict_nearest(&recognizer, embeddings), labels);
}

#[test]
fn single_class_and_rare_class_above_the_bank_size_are_learned() {
    let imbalanced_axes = [vec![0; 500], vec![1; 490], vec![2]].concat();
    for (axes, sample_count) in [(vec![4], 38), (imbalanced_axes, 5000)] {
        let (train, labels) = sample_clusters(&axes, sample_count, 0);
        let recognizer = Recognizer::from_embeddings(train, &labels).unwrap();
        let last_class = recognizer.class_names().len() - 1;
        let classes = predict_nearest(&recognizer, sample_queries(&axes[axes.len() - 1..], 500, 1));
        let correct_count = classes.iter().filter(|&&class| class == last_class).count();
        // An exact regression in `f64` has a recall of 99% on a class with four training samples.
        assert!(correct_count > 475, "{correct_count} of 500 are correct");
        assert!(measure_accept_rate(&recognizer, sample_queries(&[9], 100, 2)) < 0.05);
    }
}

#[test]
fn round_trip_preserves_baselines_and_metadata() {
    let device = get_test_device();
    let (train, train_labels) = sample_clusters(&[0, 1, 2], 90, 0);
    let (test, test_labels) = sample_clusters(&[0, 1, 2], 30, 1);
    let mut original =
        FrozenConfig::new().with_baselines(true).fit(train, &train_labels, &device).unwrap();
    original.metadata_mut().insert("made by".into(), "a \"test\"".into());
    let file = NamedTempFile::new().unwrap();
    original.save(&file).unwrap();
    let loaded = Recognizer::load(&file, &device).unwrap();
    let [expected, actual] =
        [&original, &loaded].map(|recognizer| predict_scores(recognizer, test.clone()));
    assert!(compute_max_error(&actual, &expected) < 1e-5);
    assert_eq!(loaded.metadata(), original.metadata());

    let [expected, actual] = [&original, &loaded]
        .map(|recognizer| recognizer.baselines().unwrap().score(test.clone()).unwrap());
    assert_eq!(actual.predicted_classes, test_labels);
    assert_eq!(actual.columns.len(), Score::BASELINES.len());
    for (actual, expected) in actual.columns.iter().zip(&expected.columns) {
        assert!(compute_max_error(actual, expected) < 1e-4);
    }

    let loaded_on_cpu = Recognizer::load(&file, &Device::flex()).unwrap();
    assert_eq!(predict_nearest(&loaded_on_cpu, test), test_labels);
}

#[test]
fn estimate_is_high_only_for_separable_classes() {
    let train = sample_queries(&[0, 1, 2, 2], 400, 0);
    let labels = ["a", "b", "overlapping 1", "overlapping 2"].repeat(100);
    let estimate =
        FrozenConfig::new().estimate(train, &labels, &get_test_device(), |_| {}).unwrap();
    assert_eq!(estimate.folds.len(), 4);
    for (fold, name) in estimate.folds.iter().zip(labels) {
        assert_eq!(fold.left_out, [name]);
        let is_separable = !name.starts_with("overlapping");
        assert_eq!(fold.auroc > 0.95 && fold.unknown_rejected > 0.9, is_separable, "{fold:?}");
    }
}

#[test]
fn invalid_embeddings_are_rejected() {
    let (train, labels) = sample_clusters(&[0, 1], 60, 0);
    let fit_embeddings = |embeddings: Tensor<2>| {
        let [sample_count, _] = embeddings.dims();
        Recognizer::from_embeddings(embeddings, &labels[..sample_count])
    };
    assert_error!(
        fit_embeddings(train.clone().narrow(0, 0, 18)),
        Error::TooFewSamples { required: 19, .. },
        "18"
    );
    assert_error!(
        Recognizer::from_embeddings(train.clone(), &[0, cssr::UNKNOWN].repeat(30)),
        Error::ReservedLabel { index: 1 },
        "relabel"
    );
    let duplicates = Tensor::cat(vec![train.clone().narrow(0, 0, 2); 30], 0);
    assert_error!(
        fit_embeddings(duplicates),
        Error::TooFewSamples { sample_count: 2, .. },
        "distinct"
    );
    assert_error!(fit_embeddings(train.ones_like()), Error::ZeroVariance, "zero variance");
    assert_error!(
        fit_embeddings(train.clone().slice_fill(3..4, 0.0)),
        Error::ZeroEmbedding { index: 3 },
        "zeros"
    );
    assert_error!(
        fit_embeddings(train.clone().slice_fill([5..6, 2..3], f32::NAN)),
        Error::NonFiniteFeatures { index: 5 },
        "NaN"
    );
    assert_error!(
        fit_embeddings(train.clone().narrow(1, 0, 1)),
        Error::UnsupportedDimension { .. },
        "dimension is 1"
    );
    assert_error!(
        Recognizer::from_embeddings(train, &[0; 59]),
        Error::LabelCountMismatch { .. },
        "59 labels"
    );
}

#[test]
fn unsupported_class_counts_are_rejected() {
    let config = FrozenConfig::new();
    let (train, labels) = sample_clusters(&[0, 1], 60, 0);
    assert_error!(
        config.estimate(train, &labels, &get_test_device(), |_| {}),
        Error::TooFewClasses { class_count: 2 },
        "3"
    );
    assert_error!(
        config.check_labels_for_estimate(&["a", "b", "c"].repeat(8)),
        Error::EstimateFold { .. },
        "with \"a\" left out, there are 16"
    );
    let labels: Vec<_> = (0..5 * 4097).map(|index| index / 5).collect();
    assert_error!(config.check_labels(&labels), Error::TooManyClasses { .. }, "4096");
}

#[test]
fn frozen_only_score_is_rejected_for_a_trained_head() {
    let config = ScoringConfig::only(Score::ClassOffset);
    assert_error!(
        Recognizer::fit_with(config, create_head(), [sample_batch(0)]),
        Error::FrozenOnlyScore { .. },
        "from_embeddings"
    );
}

#[test]
fn concurrent_first_use_matches_sequential_use() {
    let load_model = || Recognizer::load(MODEL_V2_PATH, &get_test_device()).unwrap();
    let reference = load_model();
    let shared = &load_model();
    let create_batch = |seed: u64| sample_normal(seed, [1 + 700 * seed as usize, 4]);
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..8)
            .map(|seed| scope.spawn(move || predict_scores(shared, create_batch(seed))))
            .collect();
        for (seed, thread) in (0..).zip(threads) {
            let actual = thread.join().unwrap();
            let expected = predict_scores(&reference, create_batch(seed));
            assert!(compute_max_error(&actual, &expected) < 1e-5);
        }
    });
}

#[test]
fn outlier_channel_does_not_dominate_the_scores() {
    let sample_noisy = |axes: &[usize], seed: u64| {
        let (embeddings, labels) = sample_clusters(axes, 300, seed);
        (add_noise_channel(embeddings, !seed), labels)
    };
    let (train, train_labels) = sample_noisy(&[0, 1, 2], 0);
    let (test, test_labels) = sample_noisy(&[0, 1, 2], 1);
    let (unknown, _) = sample_noisy(&[5, 6], 2);
    let file = NamedTempFile::new().unwrap();
    Recognizer::from_embeddings(train, &train_labels).unwrap().save(&file).unwrap();
    let recognizer = Recognizer::load(&file, &get_test_device()).unwrap();
    assert_eq!(predict_nearest(&recognizer, test), test_labels);
    assert!(measure_accept_rate(&recognizer, unknown) < 0.05);
}

#[test]
fn discrete_features_keep_their_class_frequencies() {
    // Each of four values occurs in both classes, nine times as often in one of them.
    let labels: Vec<_> = (0..400).map(|index| (index % 4 < 2) != (index < 40)).collect();
    let create_one_hot = |sample_count: i64| {
        let indices = Tensor::<1, Int>::arange(0..sample_count, &get_test_device());
        (indices % 4).one_hot::<2>(4).float()
    };
    let recognizer = Recognizer::from_embeddings(create_one_hot(400), &labels).unwrap();
    assert_eq!(predict_nearest(&recognizer, create_one_hot(4)), [1, 1, 0, 0]);
}

#[test]
fn evaluation_takes_the_labels_of_the_fit() {
    let (train, train_labels) = sample_clusters(&[1, 2, 11], 150, 0);
    let names: Vec<_> = train_labels.iter().map(usize::to_string).collect();
    let recognizer = Recognizer::from_embeddings(train, &names).unwrap();
    assert_eq!(recognizer.class_names(), ["1", "2", "11"]);
    let file = NamedTempFile::new().unwrap();
    recognizer.save(&file).unwrap();
    let loaded = Recognizer::load(&file, &get_test_device()).unwrap();
    let create_batch = |labels: [i32; 3]| {
        [(
            sample_queries(&[1, 2, 11], 3, 1),
            Tensor::<1, Int>::from_data(labels, &get_test_device()),
        )]
    };
    for recognizer in [recognizer, loaded] {
        assert_eq!(
            recognizer.evaluate(create_batch([1, 2, 11])).unwrap().metrics().closed_accuracy,
            1.0
        );
        assert_error!(
            recognizer.evaluate(create_batch([1, 2, 0])),
            Error::UnseenLabel { index: 2, label: 0 },
            "UNKNOWN"
        );
        assert!(recognizer.scorer().head().is_none());
    }
}

#[test]
fn baselines_do_not_store_the_embeddings_again() {
    const CHANNELS: usize = 64;
    const SAMPLE_COUNT: usize = 1000;
    let (_, labels) = sample_clusters(&[0, 1], SAMPLE_COUNT, 0);
    let config = FrozenConfig::new().with_baselines(true);
    let recognizer = config
        .fit(sample_normal(0, [SAMPLE_COUNT, CHANNELS]), &labels, &get_test_device())
        .unwrap();
    let file = NamedTempFile::new().unwrap();
    recognizer.save(&file).unwrap();
    let byte_count = file.path().metadata().unwrap().len() as usize;
    assert!(byte_count < 3 * SAMPLE_COUNT * CHANNELS * size_of::<f32>() / 2, "{byte_count} bytes");
}
