//! Probabilities, reasons for a rejection, and error maps.

use burn::tensor::Tensor;
use cssr::{Error, Features, FrozenConfig, Recognizer, Rejection};
use cssr_workspace::{compute_max_error, get_test_device, read_f64};

use crate::clusters::*;
use crate::support::*;

#[test]
fn probabilities_of_overlapping_classes_match_their_accuracy() {
    let sample_noisy = |sample_count, seed| {
        let (embeddings, labels) = sample_clusters(&[0, 1, 2, 3], sample_count, seed);
        (embeddings + sample_normal(seed + 9, [sample_count, DIMENSION]) * 0.5, labels)
    };
    let (embeddings, labels) = sample_noisy(1000, 0);
    // In 20 dimensions the fit would infer a buffer, which calibrates for harder samples than these.
    let config = FrozenConfig::new().with_same_subjects(true);
    let recognizer = config.fit(embeddings, &labels, &get_test_device()).unwrap();
    let (embeddings, labels) = sample_noisy(4000, 1);
    let rows = recognizer.predict_top_k(embeddings, 9).unwrap();
    let mut bin_errors = [0.0; 5];
    for (row, label) in rows.iter().zip(labels) {
        let best = row.top_classes[0];
        assert_eq!((best.class, row.top_classes.len()), (row.prediction.nearest, 4));
        assert!(
            (row.top_classes.iter().map(|top| top.probability).sum::<f64>() - 1.0).abs() < 1e-9
        );
        bin_errors[(best.probability * 4.999) as usize] +=
            best.probability - f64::from(best.class == label);
    }
    let calibration_error = bin_errors.map(f64::abs).iter().sum::<f64>() / 4000.0;
    assert!(calibration_error < 0.03, "{calibration_error}");
}

#[test]
fn trained_head_has_probabilities_once_recalibrated() {
    for mut recognizer in list_recognizers() {
        assert_error!(
            recognizer.predict_top_k(sample_features(4), 2),
            Error::UncalibratedProbabilities,
            "recalibrate"
        );
        let batch = label_features(recognizer.scorer().head().unwrap(), sample_features(5));
        recognizer.recalibrate([batch], 0.9).unwrap();
        let loaded = Recognizer::from_bytes(&recognizer.to_bytes().unwrap(), &get_test_device());
        let rows = loaded.unwrap().predict_top_k(sample_features(4), 2).unwrap();
        assert_eq!(rows, recognizer.predict_top_k(sample_features(4), 2).unwrap());
        assert!(rows.iter().all(|row| row.top_classes[0].class == row.prediction.nearest));
    }
}

#[test]
fn rejection_has_a_reason_and_slices_need_no_tensor() {
    let (embeddings, labels) = sample_clusters(&[0, 1], 200, 0);
    let recognizer = Recognizer::from_embeddings(embeddings, &labels).unwrap();
    let mut values = [0.0; 3 * DIMENSION];
    values[0] = 1.0;
    values[DIMENSION + 5] = 1.0;
    let predictions = recognizer.predict_slice(&values).unwrap();
    let reasons: Vec<_> = predictions.iter().map(|prediction| prediction.rejection()).collect();
    assert_eq!(reasons, [None, Some(Rejection::LowScore), Some(Rejection::OutOfRange)]);
    assert!(recognizer.predict_slice(&[]).unwrap().is_empty());
    assert_error!(recognizer.predict_slice(&values[1..]), Error::InvalidShape { .. }, "59");
    assert_error!(recognizer.explain(sample_queries(&[0], 1, 0)), Error::NoPixelScores, "neighbo");
}

#[test]
fn error_map_follows_the_pixels_and_marks_padding() {
    let recognizer = build_recognizer();
    let explain = |features: Features| {
        let maps = recognizer.explain(features).unwrap();
        maps.iter().flat_map(|map| &map.values).map(|&value| f64::from(value)).collect::<Vec<_>>()
    };
    assert_eq!(recognizer.explain(sample_features(4)).unwrap()[0].size, Some([2, 3]));
    let values = explain(sample_features(4).into());
    let mut expected = values.clone();
    expected.chunks_mut(3).for_each(<[f64]>::reverse);
    assert!(compute_max_error(&explain(sample_features(4).flip([3]).into()), &expected) < 5e-3);

    let tokens = sample_features(4).flatten::<3>(2, 3).swap_dims(1, 2);
    let positions = Tensor::arange(0..6, &get_test_device()).unsqueeze::<2>();
    let is_padding = positions.repeat_dim(0, BATCH_SIZE).greater_equal_elem(4);
    let values = explain(tokens.clone().into());
    let padded = explain(Features::padded(tokens, is_padding.clone()).unwrap());
    for ((actual, expected), is_padding) in
        padded.iter().zip(values).zip(read_f64(is_padding.float()))
    {
        assert!(if is_padding == 1.0 { actual.is_nan() } else { (actual - expected).abs() < 0.02 });
    }
}
