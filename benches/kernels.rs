//! The five hot operations of the paper's head, and `train` and `predict` with the defaults,
//! through the public API. `compare.py` prints them beside PyTorch.
//! A filter that contains `step` adds a training step of two backbones.
//!
//! | Variable | Values |
//! |---|---|
//! | `CSSR_BENCH_SHAPES` | Names below, or `BxDxHxWxCLASSESxLATENT`, separated by commas |
//! | `CSSR_DEVICE` | `cpu`, `wgpu`, `cuda` |
//! | `CSSR_BENCH_FORM` | `fused`, `float32`, `portable`, or `queued` for 20 calls per synchronisation |

use std::any::Any;
use std::hint::black_box;
use std::time::{Duration, Instant};

use burn::tensor::{DType, Device, Int, Tensor};
use criterion::{Criterion, SamplingMode};
use cssr::{CssrHead, CssrHeadConfig, CssrLossConfig, Kernels, Recognizer, ScoringConfig};
use cssr_scores::StatisticsFitter;
use cssr_vision::BackboneConfig;
use cssr_workspace::{RandomTensors, get_test_device};

/// Batch size, channels, height, width, class count, latent width.
type Shape = [usize; 6];
/// One call. Its result is kept until the device has finished, so that no work is elided.
type Operation = Box<dyn FnMut() -> Box<dyn Any>>;
type PrepareOperation = fn(Case) -> Operation;

const SHAPES: [(&str, Shape); 5] = [
    ("single", [1, 256, 8, 8, 6, 64]),
    ("cifar", [128, 256, 8, 8, 6, 64]),
    ("tiny", [128, 512, 8, 8, 20, 64]),
    ("embed", [1024, 384, 1, 1, 100, 32]),
    ("large", [32, 512, 7, 7, 1000, 32]),
];
const OPERATIONS: [(&str, PrepareOperation); 7] = [
    ("errors", prepare_errors),
    ("train", prepare_train),
    ("gram", prepare_gram),
    ("fit", prepare_fit),
    ("predict", prepare_predict),
    ("train-default", |case| prepare_train(case.with_default_head())),
    ("predict-default", |case| prepare_default_predict(case.with_default_head())),
];
const FIT_BATCH_SIZE: usize = 64;
const QUEUE_DEPTH: u32 = 20;

struct Case {
    config: CssrHeadConfig,
    features: Tensor<4>,
    classes: Tensor<1, Int>,
    device: Device,
    is_queued: bool,
}

impl Case {
    fn new(
        [batch_size, channels, height, width, class_count, latent]: Shape,
        is_queued: bool,
    ) -> Self {
        let device = get_test_device();
        let mut random = RandomTensors::new(0, &device);
        Self {
            config: CssrHeadConfig::paper(channels, class_count)
                .with_latent(latent)
                .with_seed(Some(0)),
            features: random.sample_features([batch_size, channels, height, width]),
            classes: random.sample_labels(batch_size, class_count),
            device,
            is_queued,
        }
    }

    fn with_default_head(self) -> Self {
        let CssrHeadConfig { classes, channels, latent, seed, .. } = self.config;
        Self {
            config: CssrHeadConfig { latent, seed, ..CssrHeadConfig::new(channels, classes) },
            ..self
        }
    }

    fn create_head(&self, device: &Device) -> CssrHead {
        self.config.init(device).unwrap()
    }

    fn create_fitter(&self) -> StatisticsFitter {
        let CssrHeadConfig { classes, channels, .. } = self.config;
        StatisticsFitter::new(&ScoringConfig::paper(), classes, channels, &self.device).unwrap()
    }
}

fn prepare_errors(case: Case) -> Operation {
    let head = case.create_head(&case.device);
    Box::new(move || Box::new(head.errors(case.features.clone())))
}

fn prepare_train(case: Case) -> Operation {
    let head = case.create_head(&case.device.clone().autodiff());
    let loss = CssrLossConfig::new().init();
    Box::new(move || {
        let features = case.features.clone().autodiff().require_grad();
        let loss = loss.forward(head.forward(features.clone()), case.classes.clone());
        let gradients = loss.backward();
        let grad_weights =
            [&head.encoder, &head.decoder].map(|weight| weight.grad(&gradients).unwrap());
        Box::new((loss, features.grad(&gradients).unwrap(), grad_weights))
    })
}

fn prepare_gram(case: Case) -> Operation {
    let mut fitter = case.create_fitter();
    fitter.add(case.features.clone(), case.classes.clone()).unwrap();
    let templates = fitter.finish().unwrap().templates.unwrap();
    Box::new(move || {
        Box::new(templates.score(case.features.clone(), case.classes.clone()).unwrap())
    })
}

fn prepare_fit(case: Case) -> Operation {
    let mut fitter = case.create_fitter();
    Box::new(move || {
        fitter.add(case.features.clone(), case.classes.clone()).unwrap();
        Box::new(())
    })
}

fn prepare_predict(case: Case) -> Operation {
    let batch = case.features.clone();
    let held_out = std::iter::repeat_n(batch.clone(), 19_usize.div_ceil(batch.dims()[0]));
    let head = case.create_head(&case.device);
    let train = [(batch.clone(), head.forward(batch.clone()).predicted_classes())];
    // A batch of one sample has constant scores, which cannot be normalised.
    let recognizer = Recognizer::fit_with(ScoringConfig::paper(), head, train)
        .and_then(|fitted| {
            fitted.normalize([batch.clone(), batch * 0.9])?.calibrate(held_out, 0.95)
        })
        .unwrap();
    create_predict_operation(case, recognizer)
}

fn prepare_default_predict(case: Case) -> Operation {
    let head = case.create_head(&case.device);
    let [_, channels, height, width] = case.features.dims();
    let mut random = RandomTensors::new(1, &case.device);
    // Enough distinct samples to fill the bank, whatever the batch size.
    let mut sample_batch = || {
        let directions = random.sample_features([FIT_BATCH_SIZE, channels, 1, 1]);
        let features = directions * random.sample_features([1, channels, height, width]);
        (features.clone(), head.forward(features).predicted_classes())
    };
    let batch_count = 4096 / FIT_BATCH_SIZE;
    let (held_out, _) = sample_batch();
    let train = (0..batch_count).map(|_| sample_batch());
    let recognizer =
        Recognizer::build(head.clone(), train, [held_out.clone()], [held_out], 0.95).unwrap();
    create_predict_operation(case, recognizer)
}

fn create_predict_operation(case: Case, recognizer: Recognizer) -> Operation {
    Box::new(move || {
        if case.is_queued {
            // `predict` synchronises to read its result, so this form leaves the scores on the device.
            Box::new(recognizer.scorer().launch(case.features.clone()).unwrap())
        } else {
            Box::new(recognizer.predict(case.features.clone()).unwrap())
        }
    })
}

/// A backbone's forward and backward pass on 128 images.
fn prepare_step(architecture: &str, device: &Device) -> Operation {
    let device = device.clone().autodiff();
    let config = BackboneConfig {
        architecture: architecture.parse().unwrap(),
        image_size: 32,
        has_projection: false,
    };
    let backbone = config.init(0, &device);
    let images = RandomTensors::new(0, &device).sample_normal([128, 3, 32, 32]);
    Box::new(move || Box::new(backbone.forward(images.clone()).cast(DType::F32).mean().backward()))
}

fn parse_shape(name: &str) -> Shape {
    let named = SHAPES.iter().find(|shape| shape.0 == name).map(|shape| shape.1);
    let parse_sizes = || {
        name.split('x').map(|size| size.parse().ok()).collect::<Option<Vec<_>>>()?.try_into().ok()
    };
    named
        .or_else(parse_sizes)
        .unwrap_or_else(|| panic!("\"{name}\" is neither a shape's name nor six sizes joined by x"))
}

/// Calls `operation` `call_count` times, and then waits for the device.
fn run_and_sync(operation: &mut Operation, call_count: u32, device: &Device) {
    let results: Vec<_> = (0..call_count).map(|_| operation()).collect();
    device.sync().unwrap();
    black_box(results);
}

fn main() {
    let names = std::env::var("CSSR_BENCH_SHAPES").unwrap_or(SHAPES.map(|shape| shape.0).join(","));
    let (kernels, call_count) = match std::env::var("CSSR_BENCH_FORM").as_deref() {
        Ok("fused") | Err(_) => (Kernels::Fastest, 1),
        Ok("queued") => (Kernels::Fastest, QUEUE_DEPTH),
        Ok("float32") => (Kernels::Float32, 1),
        Ok("portable") => (Kernels::Portable, 1),
        Ok(other) => {
            panic!("CSSR_BENCH_FORM is \"{other}\"; choose fused, float32, portable or queued")
        }
    };
    let device = get_test_device();
    let mut criterion = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(1))
        .nresamples(2000)
        .configure_from_args();
    let mut measure = |group: &str, name: &str, prepare: &dyn Fn() -> Operation| {
        // Prepared on first use, so that a filtered run allocates only what it measures.
        let mut operation = None;
        let prepare_and_compile = || {
            let mut operation = prepare();
            // The first call compiles kernels, which would distort the warm-up.
            run_and_sync(&mut operation, call_count, &device);
            operation
        };
        let mut group = criterion.benchmark_group(group);
        group.sampling_mode(SamplingMode::Flat).bench_function(name, |bencher| {
            kernels.scope(|| {
                let operation = operation.get_or_insert_with(prepare_and_compile);
                bencher.iter_custom(|iteration_count| {
                    let start = Instant::now();
                    let sync_count = iteration_count.div_ceil(call_count.into());
                    (0..sync_count).for_each(|_| run_and_sync(operation, call_count, &device));
                    start.elapsed().mul_f64(
                        iteration_count as f64 / (sync_count * u64::from(call_count)) as f64,
                    )
                });
            });
        });
    };
    for name in names.split(',') {
        for (group, prepare) in OPERATIONS {
            measure(group, name, &|| prepare(Case::new(parse_shape(name), call_count > 1)));
        }
    }
    if std::env::args().any(|argument| argument.contains("step")) {
        for architecture in ["small", "wrn-40-4"] {
            measure("step", architecture, &|| prepare_step(architecture, &device));
        }
    }
    criterion.final_summary();
}
