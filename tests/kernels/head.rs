//! The head, its gradients and its scores.

use burn::tensor::{DType, Device, Int, Tensor};
use cssr::scores::ScorerFitter;
use cssr::{CssrHeadConfig, CssrLossConfig, Distance, Kernels, Pooling, ScoringConfig, Variant};
use cssr_kernels::count_kernel_runs;
use cssr_scores::StatisticsFitter;
use cssr_workspace::{
    RandomTensors, compute_norm_error, get_test_device, read_f64, uses_tensor_cores,
};
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};

use crate::input::{Input, Layout};

/// Of the relative error in the L2 norm.
const TOLERANCE: f64 = 1e-4;
const TENSOR_CORE_TOLERANCE: f64 = 5e-3;
const TENSOR_CORE_GRADIENT_TOLERANCE: f64 = 6e-2;

/// The name and the elements of each output. The name of a gradient ends in "gradient".
type Outputs = Vec<(&'static str, Vec<f64>)>;

#[derive(Debug, Clone)]
struct Case {
    batch_size: usize,
    pixel_count: usize,
    config: CssrHeadConfig,
    layout: Layout,
    power: f64,
}

impl Case {
    fn new([batch_size, channels, pixel_count, class_count, latent]: [usize; 5]) -> Self {
        let config =
            CssrHeadConfig::paper(channels, class_count).with_latent(latent).with_seed(Some(1));
        Self { batch_size, pixel_count, config, layout: Layout::Maps, power: 8.0 }
    }

    fn sample_input(&self, seed: u64) -> Input {
        Input::sample(self.layout, [self.batch_size, self.config.channels, self.pixel_count], seed)
    }

    fn sample_labels(&self, seed: u64, device: &Device) -> Tensor<1, Int> {
        RandomTensors::new(seed, device).sample_labels(self.batch_size, self.config.classes)
    }

    /// Asserts that the fused kernels run, and that they match the portable definitions both in
    /// `f32` and on any tensor cores.
    fn assert_outputs_match(&self, compute_outputs: impl Fn(&Device) -> Outputs) {
        let expected = Kernels::Portable.scope(|| compute_outputs(&Device::flex()));
        let mut configurations = vec![(Kernels::Float32, TOLERANCE, TOLERANCE)];
        if uses_tensor_cores() {
            configurations.push((
                Kernels::Fastest,
                TENSOR_CORE_TOLERANCE,
                TENSOR_CORE_GRADIENT_TOLERANCE,
            ));
        }
        for (kernels, value_tolerance, gradient_tolerance) in configurations {
            let (actual, runs) =
                count_kernel_runs(|| kernels.scope(|| compute_outputs(&get_test_device())));
            assert!(runs.fused > 0 && runs.portable == 0, "{runs:?}");
            for ((name, actual), (_, expected)) in actual.iter().zip(&expected) {
                let error = compute_norm_error(actual, expected);
                let tolerance =
                    if name.ends_with("gradient") { gradient_tolerance } else { value_tolerance };
                println!("{name}: relative error {error:.1e}");
                assert!(
                    error <= tolerance,
                    "{name}: relative error {error:.1e} with {kernels:?} in {self:?}"
                );
            }
        }
    }

    fn assert_training_matches(&self) {
        let input = self.sample_input(self.batch_size as u64).perturb_small_residuals(&self.config);
        self.assert_outputs_match(|device| {
            let device = device.clone().autodiff();
            let head = self.config.init(&device).unwrap();
            let leaf = input.create_leaf(&device).require_grad();
            let features = input.apply_layout(leaf.clone());
            let labels = self.sample_labels(3, &device);
            let loss =
                CssrLossConfig::new().init().forward(head.forward(features.clone()), labels) * 3.0;
            let gradients = loss.backward();
            vec![
                ("errors", read_f64(head.errors(features))),
                // With one class the loss is only rounding error, so it is measured relative to 1.
                ("loss", read_f64(loss + 1.0)),
                ("feature gradient", read_f64(leaf.grad(&gradients).unwrap())),
                ("encoder gradient", read_f64(head.encoder.grad(&gradients).unwrap())),
                ("decoder gradient", read_f64(head.decoder.grad(&gradients).unwrap())),
            ]
        });
    }

    /// The features do not require a gradient.
    fn assert_weight_gradients_match(&self) {
        let input = self.sample_input(0).perturb_small_residuals(&self.config);
        self.assert_outputs_match(|device| {
            let device = device.clone().autodiff();
            let head = self.config.init(&device).unwrap();
            let gradients = head.errors(input.create_features(&device)).sqrt().sum().backward();
            vec![
                ("encoder gradient", read_f64(head.encoder.grad(&gradients).unwrap())),
                ("decoder gradient", read_f64(head.decoder.grad(&gradients).unwrap())),
            ]
        });
    }

    fn assert_statistics_match(&self) {
        let CssrHeadConfig { classes: class_count, channels, .. } = self.config;
        let scoring = ScoringConfig::paper().with_power(self.power);
        self.assert_outputs_match(|device| {
            let mut fitter =
                StatisticsFitter::new(&scoring, class_count, channels, device).unwrap();
            for seed in [4, 5] {
                let features = self.sample_input(seed).create_features(device);
                fitter.add(features, self.sample_labels(seed, device)).unwrap();
            }
            let statistics = fitter.finish().unwrap();
            let templates = statistics.templates.unwrap();
            let triangles = templates.upper_triangles().unwrap();
            let features = self.sample_input(6).create_features(device);
            let gram_scores = templates.score(features, self.sample_labels(4, device)).unwrap();
            vec![
                ("mean activation", vec![statistics.mean_activation]),
                ("class means", read_f64(statistics.class_means.unwrap())),
                ("templates", triangles.into_iter().map(f64::from).collect()),
                ("Gram scores", read_f64(gram_scores)),
            ]
        });
    }

    fn assert_scores_match(&self) {
        self.assert_outputs_match(|device| {
            let head = self.config.init(device).unwrap();
            // Decoders of very different scales prevent ties between classes within rounding error.
            let class_indices =
                Tensor::arange(0..self.config.classes as i64, device).float().reshape([-1, 1, 1]);
            let [encoder, decoder] = head.parameters();
            let decoder = decoder * (class_indices * 4.0 - 5.0);
            let head = self.config.init_with(encoder, decoder).unwrap();
            let features = self.sample_input(7).create_features(device);
            let labels = head.forward(features.clone()).predicted_classes();
            let mut fitter =
                ScorerFitter::new(head, ScoringConfig::paper().with_power(self.power)).unwrap();
            fitter.add(features, labels).unwrap();
            let scorer = fitter.finish().unwrap();
            let scores = scorer.score(self.sample_input(8).create_features(device)).unwrap();
            let classes = scores.predicted_classes.iter().map(|&class| class as f64).collect();
            let mut outputs = vec![("classes", classes), ("activations", scores.activations)];
            outputs.extend(["s1", "s2", "s3"].into_iter().zip(scores.columns));
            outputs
        });
    }
}

fn run_random_cases(assert_case: fn(&Case)) {
    let sizes =
        (1..9_usize, 1..150_usize, prop_oneof![Just(1), 2..80_usize], 1..7_usize, 1..70_usize);
    let layouts = prop::sample::select(&[
        Layout::Maps,
        Layout::Tokens,
        Layout::PaddedTokens,
        Layout::Strided,
    ]);
    let powers = prop::sample::select(&[8.0, 8.0, 1.0, 2.5, 12.0]);
    let strategy = (sizes, (any::<[bool; 3]>(), layouts, powers));
    let mut runner = TestRunner::new(ProptestConfig {
        // A GPU compiles kernels for each new shape.
        cases: if get_test_device() == Device::flex() { 200 } else { 16 },
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Default::default()
    });
    let result = runner.run(&strategy, |(sizes, (flags, layout, power))| {
        let [is_cssr, is_l1, is_softmax_first] = flags;
        let mut case = Case { layout, power, ..Case::new(sizes.into()) };
        case.config.variant = if is_cssr { Variant::Cssr } else { Variant::Rcssr };
        case.config.distance = if is_l1 { Distance::L1 } else { Distance::SquaredL2 };
        case.config.pooling =
            if is_softmax_first { Pooling::SoftmaxThenMean } else { Pooling::MeanThenSoftmax };
        // A saturated softmax would leave only rounding error in the gradients.
        case.config.gamma = 0.03;
        assert_case(&case);
        Ok(())
    });
    result.unwrap();
}

#[test]
fn errors_and_gradients_match() {
    run_random_cases(Case::assert_training_matches);
}

#[test]
fn statistics_and_gram_scores_match() {
    run_random_cases(Case::assert_statistics_match);
}

#[test]
fn classes_and_scores_match() {
    run_random_cases(Case::assert_scores_match);
}

#[test]
fn shapes_that_span_several_threads_and_tiles_match() {
    for sizes in
        [[40, 130, 64, 3, 40], [2, 260, 49, 70, 32], [300, 200, 1, 9, 16], [1, 300, 300, 2, 64]]
    {
        let case = Case::new(sizes);
        case.assert_training_matches();
        case.assert_statistics_match();
        case.assert_scores_match();
    }
}

#[test]
fn gradients_match_for_few_pixels_and_for_frozen_features() {
    for sizes in [[1, 300, 1, 40, 33], [2, 45, 2, 5, 8], [70, 130, 1, 30, 8], [2, 40, 49, 3, 64]] {
        for distance in [Distance::L1, Distance::SquaredL2] {
            let mut case = Case::new(sizes);
            case.config = case.config.with_distance(distance).with_gamma(0.01);
            case.assert_weight_gradients_match();
            case.assert_training_matches();
        }
    }
}

#[test]
fn zero_residual_has_zero_gradient() {
    for pixel_count in [1, 32] {
        let case = Case::new([3, 40, pixel_count, 3, 8]);
        case.assert_outputs_match(|device| {
            let device = device.clone().autodiff();
            let [encoder, decoder] = case.config.init(&device).unwrap().parameters();
            let head = case.config.init_with(encoder, decoder.zeros_like()).unwrap();
            let features = RandomTensors::new(0, &device).sample_features([3, 40, pixel_count, 1]);
            let features = features.detach().require_grad();
            let gradients = head.errors(features.clone()).sum().backward();
            let grad_features = read_f64(features.grad(&gradients).unwrap());
            assert_eq!(grad_features, read_f64(features.sign() * 3.0));
            vec![("decoder gradient", read_f64(head.decoder.grad(&gradients).unwrap()))]
        });
    }
}

#[test]
fn every_supported_float_dtype_matches_f32() {
    let device = get_test_device();
    let config = Case::new([3, 20, 6, 3, 8]).config;
    let compute_outputs = |dtype: DType| {
        // These integers are exact in every dtype, and their eighth powers overflow `f16`.
        let features = RandomTensors::new(0, &device).sample_features([3, 20, 2, 3]);
        let features = (features * 30.0).round().cast(dtype);
        let head = config.init(&device).unwrap();
        let errors = read_f64(head.errors(features.clone()));
        let labels = head.forward(features.clone()).predicted_classes();
        let mut fitter = ScorerFitter::new(head, ScoringConfig::paper()).unwrap();
        fitter.add(features.clone(), labels).unwrap();
        let mut outputs = fitter.finish().unwrap().score(features).unwrap().columns;
        outputs.push(errors);
        outputs
    };
    let dtypes = [DType::F16, DType::BF16, DType::F64, DType::F32];
    for dtype in dtypes.into_iter().filter(|&dtype| device.supports_dtype(dtype)) {
        for (actual, expected) in compute_outputs(dtype).iter().zip(compute_outputs(DType::F32)) {
            assert!(compute_norm_error(actual, &expected) < 1e-3, "{dtype:?}");
        }
    }
}

#[test]
fn chunked_portable_errors_match_fused_errors() {
    // These exceed the portable buffer limit, and are chunked by class, by sample and by pixel.
    for sizes in [[4, 256, 64, 130, 2], [9, 1024, 1024, 1, 1], [1, 1024, 8300, 2, 1]] {
        let case = Case::new(sizes);
        let head = case.config.init(&Device::flex()).unwrap();
        let features = case.sample_input(0).create_features(&Device::flex());
        let [portable, fused] = [Kernels::Portable, Kernels::Fastest]
            .map(|kernels| kernels.scope(|| read_f64(head.errors(features.clone()))));
        assert!(compute_norm_error(&portable, &fused) < 1e-5, "{sizes:?}");
    }
}

/// The work exceeds the 128 MiB buffer limit of software Vulkan.
#[test]
fn errors_above_the_buffer_limit_are_chunked() {
    let case = Case::new([32, 8, 64, 260, 1]);
    case.assert_outputs_match(|device| {
        let head = case.config.init(device).unwrap();
        vec![("errors", read_f64(head.errors(case.sample_input(0).create_features(device))))]
    });
}

/// The templates exceed the 128 MiB buffer limit of software Vulkan, and are sharded on the CPU too.
#[test]
fn templates_above_the_buffer_limit_are_sharded() {
    let device = get_test_device();
    let features = RandomTensors::new(0, &device).sample_features([3, 512, 1, 2]);
    let compute_gram_scores = |class_count, classes: [i32; 3]| {
        let classes = Tensor::<1, Int>::from_data(classes, &device);
        let mut fitter =
            StatisticsFitter::new(&ScoringConfig::paper(), class_count, 512, &device).unwrap();
        fitter.add(features.clone(), classes.clone()).unwrap();
        let templates = fitter.finish().unwrap().templates.unwrap();
        read_f64(templates.score(features.clone(), classes).unwrap())
    };
    let sharded = compute_gram_scores(140, [0, 70, 139]);
    assert!(compute_norm_error(&sharded, &compute_gram_scores(3, [0, 1, 2])) < 1e-6);
}
