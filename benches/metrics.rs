//! All metrics of ten million scores, from plain slices.

use criterion::{Criterion, SamplingMode};
use cssr::metrics::Evaluation;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

const SAMPLE_COUNT: usize = 10_000_000;
const CLASS_COUNT: usize = 10;
const KNOWN_CLASS_COUNT: usize = 6;

/// Returns a label, a predicted class and a score.
fn generate_sample(rng: &mut SmallRng) -> (Option<usize>, usize, f64) {
    let class = rng.random_range(0..CLASS_COUNT);
    let is_known = class < KNOWN_CLASS_COUNT;
    let label = is_known.then_some(class);
    let predicted = if is_known && rng.random_bool(0.9) { class } else { 0 };
    (label, predicted, rng.random::<f64>() + 0.3 * f64::from(is_known))
}

fn main() {
    let mut rng = SmallRng::seed_from_u64(0);
    let (labels, predicted, scores): (Vec<_>, Vec<_>, Vec<_>) =
        (0..SAMPLE_COUNT).map(|_| generate_sample(&mut rng)).collect();
    let mut criterion = Criterion::default().sample_size(10).configure_from_args();
    let mut group = criterion.benchmark_group("metrics");
    group.sampling_mode(SamplingMode::Flat).bench_function("10M", |bencher| {
        bencher.iter(|| Evaluation::new(&labels, &predicted, &scores).unwrap().metrics());
    });
    group.finish();
    criterion.final_summary();
}
