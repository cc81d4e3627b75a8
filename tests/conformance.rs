//! The public API against the `f64` test vectors in `$CSSR_VECTORS`, on `$CSSR_DEVICE`.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use burn::tensor::{DType, Device, Int, Tensor, TensorData};
use cssr::metrics::Evaluation;
use cssr::{CssrHead, CssrHeadConfig, CssrLossConfig, Kernels, Recognizer, ScoringConfig};
use cssr_kernels::{KernelRuns, count_kernel_runs};
use cssr_workspace::{
    compute_max_error, compute_norm_error, get_test_device, read_f64, uses_tensor_cores,
};
use safetensors::{Dtype, SafeTensors};
use serde_json::{Value, from_value, json};

/// Relative to the largest expected magnitude in a tensor or a score column.
const TOLERANCE: f64 = 1e-3;
/// The same on tensor cores, whose operands are rounded to 16 bits.
const TENSOR_CORE_TOLERANCE: f64 = 5e-3;
/// Relative to the expected L2 norm, since that rounding also flips the sign of a residual near zero.
const TENSOR_CORE_GRADIENT_TOLERANCE: f64 = 3e-2;
/// The same for the encoder's gradient, with features so large that the rounding error exceeds the
/// width of the linear region of `tanh`.
const SATURATED_ENCODER_TOLERANCE: f64 = 0.3;
/// The number of scores in [`ScoringConfig::paper`].
const SCORE_COUNT: usize = 3;

fn get_vector_directory() -> PathBuf {
    std::env::var_os("CSSR_VECTORS").map_or("tests/vectors".into(), PathBuf::from)
}

/// The error of one output.
struct Comparison {
    name: String,
    error: f64,
    tolerance: f64,
}

impl Comparison {
    fn compute_error_ratio(&self) -> f64 {
        self.error / self.tolerance
    }

    fn format_error(&self) -> String {
        format!("{} {:.0e}", self.name, self.error)
    }
}

struct TestVector {
    name: String,
    settings: HashMap<String, String>,
    tensors: HashMap<String, TensorData>,
}

impl TestVector {
    fn read(path: &Path) -> Self {
        let bytes = fs::read(path).unwrap();
        let mut tensors = HashMap::new();
        for (name, view) in SafeTensors::deserialize(&bytes).unwrap().tensors() {
            let dtype = match view.dtype() {
                Dtype::F32 => DType::F32,
                Dtype::F64 => DType::F64,
                Dtype::I64 => DType::I64,
                other => panic!("unsupported dtype of `{name}`: {other}"),
            };
            let data =
                TensorData::from_bytes_vec(view.data().to_vec(), view.shape().to_vec(), dtype);
            tensors.insert(name, data);
        }
        let (_, header) = SafeTensors::read_metadata(&bytes).unwrap();
        Self {
            name: path.file_stem().unwrap().display().to_string(),
            settings: header.metadata().clone().unwrap(),
            tensors,
        }
    }

    fn create_tensor<const D: usize>(&self, name: &str, device: &Device) -> Tensor<D> {
        Tensor::from_data(self.tensors[name].clone(), device)
    }

    fn get_values(&self, name: &str) -> Vec<f64> {
        self.tensors[name].iter().collect()
    }

    fn create_head(&self, device: &Device) -> CssrHead {
        let [class_count, channels, latent] = self.tensors["encoder"].shape().dims();
        CssrHeadConfig::paper(channels, class_count)
            .with_latent(latent)
            .with_variant(from_value(json!(self.settings["variant"])).unwrap())
            .with_distance(from_value(json!(self.settings["distance"])).unwrap())
            .with_pooling(from_value(json!(self.settings["pooling"])).unwrap())
            .with_gamma(self.settings["gamma"].parse().unwrap())
            .init_with(self.create_tensor("encoder", device), self.create_tensor("decoder", device))
            .unwrap()
    }

    fn compare_values(&self, name: &str, actual: &[f64], expected: &[f64]) -> Comparison {
        let is_saturated = || self.get_values("features").iter().any(|value| value.abs() > 100.0);
        let (error, tolerance) = if !uses_tensor_cores() {
            (compute_max_error(actual, expected), TOLERANCE)
        } else if !name.starts_with("grad") {
            (compute_max_error(actual, expected), TENSOR_CORE_TOLERANCE)
        } else if name == "grad_encoder" && is_saturated() {
            (compute_norm_error(actual, expected), SATURATED_ENCODER_TOLERANCE)
        } else {
            (compute_norm_error(actual, expected), TENSOR_CORE_GRADIENT_TOLERANCE)
        };
        Comparison { name: name.into(), error, tolerance }
    }

    /// Compares `actual` with the stored tensor `name`.
    fn compare_output(&self, name: &str, actual: Vec<f64>) -> Comparison {
        self.compare_values(name, &actual, &self.get_values(name))
    }

    fn compare_head_outputs(&self) -> Vec<Comparison> {
        let device = get_test_device().autodiff();
        let head = self.create_head(&device);
        let features = self.create_tensor::<4>("features", &device).require_grad();
        let labels = Tensor::<1, Int>::from_data(self.tensors["labels"].clone(), &device);
        let output = head.forward(features.clone());
        let loss = CssrLossConfig::new().init().try_forward(output.clone(), labels).unwrap();
        let gradients = loss.backward();
        vec![
            self.compare_output("errors", read_f64(head.errors(features.clone()))),
            self.compare_output("log_probs", read_f64(output.log_probs())),
            self.compare_output("classes", output.predicted_classes().into_data().iter().collect()),
            self.compare_output("loss", read_f64(loss)),
            self.compare_output("grad_features", read_f64(features.grad(&gradients).unwrap())),
            self.compare_output("grad_encoder", read_f64(head.encoder.grad(&gradients).unwrap())),
            self.compare_output("grad_decoder", read_f64(head.decoder.grad(&gradients).unwrap())),
        ]
    }

    fn fit_recognizer(&self, device: &Device) -> Recognizer {
        let head = self.create_head(device);
        let split_batches = |name| self.create_tensor::<4>(name, device).split(13, 0);
        let train = split_batches("fit_features").into_iter().map(|batch| {
            let labels = head.forward(batch.clone()).predicted_classes();
            (batch, labels)
        });
        let config = ScoringConfig::paper().with_power(self.settings["power"].parse().unwrap());
        Recognizer::fit_with(config, head.clone(), train)
            .and_then(|fitted| fitted.normalize(split_batches("norm_features")))
            .and_then(|normalized| normalized.calibrate(split_batches("norm_features"), 0.5))
            .unwrap()
    }

    fn get_template_upper_triangles(&self) -> Vec<f64> {
        let [_, channels, _] = self.tensors["encoder"].shape().dims();
        (self.get_values("gram_templates").into_iter().enumerate())
            .filter(|(index, _)| index / channels % channels <= index % channels)
            .map(|(_, value)| value)
            .collect()
    }

    fn compare_recognizer_outputs(&self) -> Vec<Comparison> {
        let device = get_test_device();
        let recognizer = self.fit_recognizer(&device);
        let predictions = recognizer.predict(self.create_tensor::<4>("features", &device)).unwrap();
        let classes = predictions.iter().map(|prediction| prediction.nearest as f64);
        let fused_scores = predictions.iter().map(|prediction| prediction.score);
        let statistics = recognizer.scorer().statistics().unwrap();
        let triangles = statistics.templates.as_ref().unwrap().upper_triangles().unwrap();
        let triangles: Vec<_> = triangles.into_iter().map(f64::from).collect();
        let mut comparisons = vec![
            self.compare_output("classes", classes.collect()),
            self.compare_output("class_means", read_f64(statistics.class_means.clone().unwrap())),
            self.compare_output("fused", fused_scores.collect()),
            self.compare_values("templates", &triangles, &self.get_template_upper_triangles()),
        ];

        let raw_scores = predictions.iter().flat_map(|prediction| prediction.parts().to_vec());
        for (name, actual) in [
            ("scores", raw_scores.collect()),
            ("score_mean", recognizer.fusion().means()),
            ("score_std", recognizer.fusion().std_devs()),
        ] {
            for column in 0..SCORE_COUNT {
                let select_column = |table: &[f64]| -> Vec<f64> {
                    table.iter().skip(column).step_by(SCORE_COUNT).copied().collect()
                };
                comparisons.push(self.compare_values(
                    &format!("{name}[{column}]"),
                    &select_column(&actual),
                    &select_column(&self.get_values(name)),
                ));
            }
        }
        comparisons
    }
}

fn assert_vectors_match(kernels: Kernels) -> KernelRuns {
    let directory = get_vector_directory();
    let paths: Vec<_> = (fs::read_dir(&directory).unwrap())
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension() == Some("safetensors".as_ref()))
        .collect();
    assert!(!paths.is_empty(), "no test vectors in {}", directory.display());

    let mut failures = Vec::new();
    let compare_vectors = || {
        for path in paths {
            let vector = TestVector::read(&path);
            let mut comparisons = vector.compare_head_outputs();
            comparisons.extend(vector.compare_recognizer_outputs());
            comparisons.sort_by(|a, b| b.compute_error_ratio().total_cmp(&a.compute_error_ratio()));
            let largest_errors: Vec<_> =
                comparisons.iter().take(5).map(Comparison::format_error).collect();
            println!("{kernels:?}, {}: {}", vector.name, largest_errors.join(", "));
            for comparison in comparisons {
                if comparison.error > comparison.tolerance {
                    failures.push(format!("{}: {}", vector.name, comparison.format_error()));
                }
            }
        }
    };
    let ((), runs) = count_kernel_runs(|| kernels.scope(compare_vectors));
    assert!(failures.is_empty(), "{failures:#?}");
    runs
}

#[test]
fn fastest_kernels_match_the_vectors() {
    let runs = assert_vectors_match(Kernels::Fastest);
    assert!(runs.fused > 0 && runs.portable == 0, "{runs:?}");
}

#[test]
fn float32_kernels_match_the_vectors() {
    let runs = assert_vectors_match(Kernels::Float32);
    assert!(runs.fused > 0 && runs.portable == 0 && runs.on_tensor_cores == 0, "{runs:?}");
}

#[test]
fn portable_definitions_match_the_vectors() {
    let runs = assert_vectors_match(Kernels::Portable);
    assert!(runs.fused == 0 && runs.portable > 0, "{runs:?}");
}

#[test]
fn metrics_match_scikit_learn() {
    let text = fs::read_to_string(get_vector_directory().join("metrics.json")).unwrap();
    let cases: HashMap<String, Value> = serde_json::from_str(&text).unwrap();
    assert!(!cases.is_empty());
    for (name, case) in cases {
        let labels: Vec<i64> = from_value(case["labels"].clone()).unwrap();
        let labels: Vec<_> = labels.into_iter().map(|label| usize::try_from(label).ok()).collect();
        let predicted: Vec<usize> = from_value(case["predicted"].clone()).unwrap();
        let scores: Vec<f64> = from_value(case["scores"].clone()).unwrap();
        let metrics = json!(Evaluation::new(&labels, &predicted, &scores).unwrap().metrics());
        for (key, expected) in case["expected"].as_object().unwrap() {
            let actual = &metrics[key];
            let difference = actual.as_f64().unwrap() - expected.as_f64().unwrap();
            assert!(difference.abs() <= 1e-9, "{name}, {key}: expected {expected}, got {actual}");
        }
    }
}
