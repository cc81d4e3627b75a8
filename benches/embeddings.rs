//! The baselines on embeddings, through a scorer whose linear head also predicts the classes.
//! The ids are `OP/TRAINxCHANNELSxCLASSESxBATCH`, with the shapes in `$CSSR_BENCH_SHAPES`.

use std::cell::LazyCell;

use criterion::{Bencher, Criterion, SamplingMode};
use cssr::{LinearHeadConfig, Recognizer, Score, ScoringConfig};
use cssr_workspace::{RandomTensors, get_test_device};

const DEFAULT_SHAPES: &str = "10000x384x20x1024";
const SCORES: [(&str, Score); 3] = [
    ("knn", Score::NearestNeighbor),
    ("mahalanobis", Score::Mahalanobis),
    ("rmds", Score::RelativeMahalanobis),
];

fn parse_shape(shape: &str) -> [usize; 4] {
    let sizes: Option<Vec<usize>> = shape.split('x').map(|size| size.parse().ok()).collect();
    sizes
        .and_then(|sizes| sizes.try_into().ok())
        .unwrap_or_else(|| panic!("invalid shape \"{shape}\"; pass TRAINxCHANNELSxCLASSESxBATCH"))
}

fn measure_shape(criterion: &mut Criterion, shape: &str) {
    let [sample_count, channels, class_count, batch_size] = parse_shape(shape);
    let device = get_test_device();
    let mut random = RandomTensors::new(0, &device);
    let embeddings = random.sample_normal([sample_count, channels]);

    let queries = random.sample_normal([batch_size, channels]);
    let head = LinearHeadConfig::new(channels, class_count).init(&device).unwrap();
    let labels = head.forward(embeddings.clone()).predicted_classes();
    let mut measure_routine = |group: &str, routine: &dyn Fn(&mut Bencher)| {
        let mut group = criterion.benchmark_group(group);
        group.sampling_mode(SamplingMode::Flat).bench_function(shape, routine);
    };
    for (name, score) in SCORES {
        let config = ScoringConfig::only(score).with_bank_limit(sample_count);
        let fit_scorer = || {
            let batches = [(embeddings.clone(), labels.clone())];
            Recognizer::fit_with(config.clone(), head.clone(), batches).unwrap()
        };
        measure_routine(&format!("{name}-fit"), &|bencher| bencher.iter(fit_scorer));
        // Fitted on first use, so that a filtered run fits only what it measures.
        let fitted = LazyCell::new(fit_scorer);
        measure_routine(name, &|bencher| {
            let scorer = fitted.scorer();
            bencher.iter(|| scorer.score(queries.clone()).unwrap());
        });
    }
}

fn main() {
    let mut criterion = Criterion::default().sample_size(10).configure_from_args();
    let shapes = std::env::var("CSSR_BENCH_SHAPES").unwrap_or(DEFAULT_SHAPES.into());
    for shape in shapes.split(',') {
        measure_shape(&mut criterion, shape);
    }
    criterion.final_summary();
}
