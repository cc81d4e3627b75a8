//! The pretrained backbones, from preprocessed images to embeddings. The ids are `embed/NAME-BATCH`.
//! `text/query` is one query through the default sentence encoder, with its tokenisation.

use criterion::{Criterion, SamplingMode, criterion_group, criterion_main};
use cssr_text::SentenceEncoder;
use cssr_vision::pretrained::Pretrained;
use cssr_workspace::{RandomTensors, get_test_device};

fn measure_backbones(criterion: &mut Criterion) {
    let device = get_test_device();
    let mut group = criterion.benchmark_group("embed");
    group.sample_size(10).sampling_mode(SamplingMode::Flat);
    for name in ["dinov2-small", "resnet18", "resnet50"] {
        let backbone = Pretrained::load(name, &device).unwrap_or_else(|error| panic!("{error}"));
        for batch_size in [1, 8] {
            let images = RandomTensors::new(0, &device).sample_normal([batch_size, 3, 224, 224]);
            group.bench_function(format!("{name}-{batch_size}"), |bencher| {
                bencher.iter(|| backbone.forward(images.clone()).into_data());
            });
        }
    }
}

fn measure_query(criterion: &mut Criterion) {
    let encoder = SentenceEncoder::load(SentenceEncoder::DEFAULT, &get_test_device())
        .unwrap_or_else(|error| panic!("{error}"));
    criterion.benchmark_group("text").bench_function("query", |bencher| {
        bencher.iter(|| encoder.embed(&["Why has my new card not arrived yet?"]).unwrap());
    });
}

criterion_group!(benches, measure_backbones, measure_query);
criterion_main!(benches);
