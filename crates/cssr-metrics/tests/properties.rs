//! Tests of the metrics against brute-force references, of their invariances and of invalid input.

use std::assert_matches;

use cssr_metrics::{CurvePoint, Error, Evaluation, Metric, Positive, Sample, openness};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn create_sample(label: Option<usize>, predicted: usize, score: f64) -> Sample {
    Sample { label, predicted, score }
}

/// Samples with many tied scores, including a known +0 and an unknown −0.
fn generate_samples() -> impl Strategy<Value = Vec<Sample>> {
    let sample = (prop::option::of(0..4_usize), 0..4_usize, -6..6_i32)
        .prop_map(|(label, predicted, score)| create_sample(label, predicted, f64::from(score)));
    prop::collection::vec(sample, 0..60).prop_map(|mut samples| {
        samples.extend([create_sample(Some(0), 0, 0.0), create_sample(None, 1, -0.0)]);
        samples
    })
}

fn evaluate_samples(samples: &[Sample]) -> Result<Evaluation, Error> {
    Evaluation::from_samples(samples.iter().copied())
}

fn compute_metric_values(samples: &[Sample]) -> [f64; 9] {
    let metrics = evaluate_samples(samples).unwrap().metrics();
    Metric::ALL.map(|metric| (metric.value)(&metrics))
}

fn integrate_trapezoids(curve: &[CurvePoint]) -> f64 {
    curve.array_windows().map(|[start, end]| (end.x - start.x) * (start.y + end.y) / 2.0).sum()
}

fn integrate_steps(curve: &[CurvePoint]) -> f64 {
    let areas = curve.array_windows().map(|[start, end]| (end.x - start.x) * end.y);
    curve[0].x * curve[0].y + areas.sum::<f64>()
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn auroc_and_oscr_match_pairwise_counts(samples in generate_samples()) {
        let mut pair_count = 0.0;
        let mut concordant_count = 0.0;
        let mut correct_concordant_count = 0.0;
        for known in samples.iter().filter(|sample| sample.label.is_some()) {
            for unknown in samples.iter().filter(|sample| sample.label.is_none()) {
                let is_tied = known.score == unknown.score;
                let weight = if is_tied { 0.5 } else { f64::from(known.score > unknown.score) };
                let is_correct = known.label == Some(known.predicted);
                pair_count += 1.0;
                concordant_count += weight;
                correct_concordant_count += weight * f64::from(is_correct);
            }
        }
        let metrics = evaluate_samples(&samples).unwrap().metrics();
        prop_assert!((metrics.auroc - concordant_count / pair_count).abs() < 1e-12);
        prop_assert!((metrics.oscr - correct_concordant_count / pair_count).abs() < 1e-12);
    }

    #[test]
    fn curve_areas_match_metrics(samples in generate_samples()) {
        let evaluation = evaluate_samples(&samples).unwrap();
        let metrics = evaluation.metrics();
        for (area, expected) in [
            (integrate_trapezoids(&evaluation.roc_curve()), metrics.auroc),
            (integrate_trapezoids(&evaluation.oscr_curve()), metrics.oscr),
            (integrate_steps(&evaluation.precision_recall_curve(Positive::Known)), metrics.auin),
            (integrate_steps(&evaluation.precision_recall_curve(Positive::Unknown)), metrics.auout),
        ] {
            prop_assert!((area - expected).abs() < 1e-12);
        }
    }

    #[test]
    fn metrics_are_invariant_to_order_repetition_and_monotonic_maps(samples in generate_samples()) {
        let expected = compute_metric_values(&samples);
        let reversed: Vec<_> = samples.iter().rev().copied().collect();
        let mapped: Vec<_> = samples
            .iter()
            .map(|&sample| Sample { score: sample.score.exp() * 1e-200, ..sample })
            .collect();
        for variant in [reversed, samples.repeat(3), mapped] {
            for (actual, expected) in compute_metric_values(&variant).into_iter().zip(expected) {
                prop_assert!((actual - expected).abs() < 1e-12);
            }
        }
    }

    #[test]
    fn confusion_matrix_counts_predictions(
        samples in generate_samples(),
        threshold in -6.0..6.0_f64,
    ) {
        let evaluation = evaluate_samples(&samples).unwrap();
        let matrix = evaluation.confusion(threshold);
        let count_if = |predicate: &dyn Fn(&Sample) -> bool| {
            samples.iter().filter(|sample| predicate(sample)).count()
        };
        prop_assert_eq!(matrix.cells().map(|(_, _, count)| count).sum::<usize>(), samples.len());
        prop_assert_eq!(
            matrix.count(None, None),
            count_if(&|sample| sample.label.is_none() && sample.score < threshold)
        );
        prop_assert_eq!(
            matrix.count(None, Some(1)),
            count_if(&|sample| {
                sample.label.is_none() && sample.predicted == 1 && sample.score >= threshold
            })
        );
        let known_count = count_if(&|sample| sample.label.is_some());
        let accepted_count =
            count_if(&|sample| sample.label.is_some() && sample.score >= threshold);
        let expected = accepted_count as f64 / known_count as f64;
        prop_assert_eq!(evaluation.at(threshold).known_accepted, expected);
    }

    #[test]
    fn new_preserves_samples_in_input_order(samples in generate_samples()) {
        let (labels, predicted, scores): (Vec<_>, Vec<_>, Vec<_>) =
            samples.iter().map(|sample| (sample.label, sample.predicted, sample.score)).collect();
        let evaluation = Evaluation::new(&labels, &predicted, &scores).unwrap();
        prop_assert_eq!(evaluation.samples().collect::<Vec<_>>(), samples);
    }
}

#[test]
fn metric_list_covers_every_json_key_except_threshold() {
    let metrics = Evaluation::new(&[Some(0), None], &[0, 0], &[0.9, 0.1]).unwrap().metrics();
    let json = serde_json::to_value(metrics).unwrap();
    let mut remaining = json.as_object().unwrap().clone();
    for metric in Metric::ALL {
        assert_eq!(remaining.remove(metric.key).unwrap(), (metric.value)(&metrics));
    }
    assert_eq!(remaining.keys().collect::<Vec<_>>(), ["threshold"]);
}

#[test]
fn invalid_input_returns_specific_errors() {
    let get_error = |label, score| evaluate_samples(&[create_sample(label, 0, score)]).unwrap_err();
    assert_eq!(evaluate_samples(&[]).unwrap_err(), Error::NoKnownSamples { sample_count: 0 });
    assert_eq!(get_error(None, 1.0), Error::NoKnownSamples { sample_count: 1 });
    let known_only = evaluate_samples(&[create_sample(Some(0), 0, 1.0)]).unwrap().metrics();
    assert!(known_only.auroc.is_nan() && known_only.closed_accuracy == 1.0);
    assert_matches!(get_error(None, f64::NAN), Error::NonFiniteScore { index: 0, .. });
    assert_matches!(get_error(Some(usize::MAX), 0.0), Error::ClassTooLarge { .. });
    assert_matches!(Evaluation::new(&[None], &[], &[0.0]), Err(Error::LengthMismatch { .. }));
}

#[test]
fn openness_matches_published_protocols() {
    assert!((openness(6, 10, 6).unwrap() - 0.1340).abs() < 1e-4);
    assert!((openness(20, 200, 20).unwrap() - 0.5736).abs() < 1e-4);
    assert!(openness(0, 0, 0).is_err());
}
