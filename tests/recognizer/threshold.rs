//! The conformal threshold and its p-values.

use std::assert_matches;

use cssr::Error;
use cssr::scores::Threshold;
use rand::rngs::SmallRng;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};

use crate::support::compute_mean;

/// The reference uses integer arithmetic, in which 1 − 0.95 is exactly 0.05.
#[test]
fn threshold_has_the_exact_rank() {
    let mut rng = SmallRng::seed_from_u64(0);
    for per_mille in [1, 100, 500, 700, 800, 900, 950, 975, 990, 999] {
        let accept_rate = per_mille as f64 / 1000.0;
        let is_accepted = |rank: usize, sample_count: usize| {
            (1 + rank) * 1000 > (1000 - per_mille) * (sample_count + 1)
        };
        let min_count = (1..).find(|&sample_count| !is_accepted(0, sample_count)).unwrap();
        assert_eq!(Threshold::min_sample_count(accept_rate).unwrap(), min_count);
        for sample_count in 0..1100 {
            let mut held_out: Vec<_> = (1..=sample_count).map(|rank| rank as f64).collect();
            held_out.shuffle(&mut rng);
            let result = Threshold::calibrate(held_out, accept_rate);
            if sample_count < min_count {
                assert_matches!(result, Err(Error::TooFewCalibrationSamples { .. }));
                continue;
            }
            let threshold = result.unwrap();
            let rank = (0..).find(|&rank| is_accepted(rank, sample_count)).unwrap() as f64;
            assert_eq!(threshold.value(), rank, "{sample_count} samples at rate {accept_rate}");
            assert!(threshold.accepts(rank) && !threshold.accepts(rank.next_down()));
            assert_eq!(threshold.p_value(rank), (rank + 1.0) / (sample_count + 1) as f64);
        }
    }
}

#[test]
fn new_known_samples_are_accepted_at_the_accept_rate() {
    let mean_rate = compute_mean((0..200).map(|seed| {
        let mut rng = SmallRng::seed_from_u64(seed);
        let mut sample_scores = |sample_count: usize| -> Vec<f64> {
            (0..sample_count).map(|_| rng.random::<f64>().ln()).collect()
        };
        let threshold = Threshold::calibrate(sample_scores(200), 0.95).unwrap();
        let scores = sample_scores(2000);
        compute_mean(scores.into_iter().map(|score| f64::from(threshold.accepts(score))))
    }));
    println!("mean accept rate: {mean_rate:.4}");
    assert!((0.946..=0.954).contains(&mean_rate), "{mean_rate}");
}

#[test]
fn tied_scores_are_accepted_together() {
    let threshold = Threshold::calibrate([1.0; 50], 0.95).unwrap();
    assert_eq!((threshold.accepts(1.0), threshold.p_value(1.0)), (true, 1.0));
    assert_eq!((threshold.accepts(0.9), threshold.p_value(0.9)), (false, 1.0 / 51.0));
}

#[test]
fn p_values_match_a_linear_search() {
    let scores: Vec<_> = (-2..30).map(|step| f64::from(step) / 2.0).collect();
    for sample_count in 1..70 {
        let held_out: Vec<_> =
            (0..sample_count).map(|index| f64::from(index * index % 13)).collect();
        let compute_p_value = |score: &f64| {
            let rank = held_out.iter().filter(|&other| other <= score).count();
            (1.0 + rank as f64) / f64::from(sample_count + 1)
        };
        let expected: Vec<_> = scores.iter().map(compute_p_value).collect();
        assert_eq!(Threshold::calibrate(&held_out[..], 0.5).unwrap().p_values(&scores), expected);
    }
}
