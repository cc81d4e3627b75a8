//! Seeded heads, batches and recognizers.

use burn::module::Module;
use burn::tensor::{Int, Tensor};
use cssr::{
    CssrHeadConfig, Features, Head, HeadConfig, LinearHeadConfig, PointHeadConfig, Recognizer,
    ScoringConfig, Variant,
};
use cssr_workspace::{RandomTensors, get_test_device};

pub const BATCH_SIZE: usize = 40;
pub const CHANNELS: usize = 12;
pub const CLASS_COUNT: usize = 3;
/// A model of 4-dimensional embeddings and 2 classes, in format version 2.
pub const MODEL_V2_PATH: &str = "tests/fixtures/model-v2.cssr";

/// The paper's head.
pub fn create_head_config() -> CssrHeadConfig {
    CssrHeadConfig::paper(CHANNELS, CLASS_COUNT).with_latent(4).with_seed(Some(0))
}

pub fn create_default_config() -> CssrHeadConfig {
    CssrHeadConfig::new(CHANNELS, CLASS_COUNT).with_seed(Some(0))
}

/// One config for each kind and variant of head.
pub fn list_head_configs() -> [HeadConfig; 7] {
    let point_config = PointHeadConfig::new(CHANNELS, CLASS_COUNT).with_seed(Some(0));
    [
        HeadConfig::Cssr(create_default_config()),
        HeadConfig::Cssr(create_default_config().with_variant(Variant::Rcssr)),
        HeadConfig::Cssr(create_head_config()),
        HeadConfig::Cssr(create_head_config().with_variant(Variant::Rcssr)),
        HeadConfig::Points(point_config.clone()),
        HeadConfig::Points(point_config.with_variant(Variant::Rcssr)),
        HeadConfig::Linear(LinearHeadConfig::new(CHANNELS, CLASS_COUNT).with_seed(Some(0))),
    ]
}

pub fn create_head() -> Head {
    HeadConfig::Cssr(create_head_config()).init(&get_test_device()).unwrap()
}

pub fn sample_normal(seed: u64, shape: [usize; 2]) -> Tensor<2> {
    RandomTensors::new(seed, &get_test_device()).sample_normal(shape)
}

pub fn sample_features(seed: u64) -> Tensor<4> {
    RandomTensors::new(seed, &get_test_device()).sample_features([BATCH_SIZE, CHANNELS, 2, 3])
}

pub fn sample_labels(sample_count: usize) -> Tensor<1, Int> {
    RandomTensors::new(0, &get_test_device()).sample_labels(sample_count, CLASS_COUNT)
}

/// Labels `features` with the predictions of `head`, since a fit rejects an inaccurate head.
pub fn label_features(head: &Head, features: Tensor<4>) -> (Tensor<4>, Tensor<1, Int>) {
    let output = head.forward(features.clone().to_device(&head.devices()[0]));
    let labels = output.predicted_classes().without_autodiff().to_device(&features.device());
    (features, labels)
}

pub fn sample_batch(seed: u64) -> (Tensor<4>, Tensor<1, Int>) {
    label_features(&create_head(), sample_features(seed))
}

/// Fits, normalises and calibrates on `create_features` of the seeds 1, 2 and 3.
pub fn build_scoring_recognizer(
    config: ScoringConfig,
    head: Head,
    create_features: impl Fn(u64) -> Tensor<4>,
) -> Recognizer {
    let train = [label_features(&head, create_features(1))];
    let fitted = Recognizer::fit_with(config, head, train).unwrap();
    fitted.normalize([create_features(2)]).unwrap().calibrate([create_features(3)], 0.95).unwrap()
}

/// With the paper's scores.
pub fn build_recognizer_with(
    head: impl Into<Head>,
    create_features: impl Fn(u64) -> Tensor<4>,
) -> Recognizer {
    build_scoring_recognizer(ScoringConfig::paper(), head.into(), create_features)
}

/// The paper's head and scores.
pub fn build_recognizer() -> Recognizer {
    build_recognizer_with(create_head(), sample_features)
}

/// With the default scores of the head.
pub fn build_default_recognizer(config: &HeadConfig) -> Recognizer {
    let head = config.init(&get_test_device()).unwrap();
    build_scoring_recognizer(ScoringConfig::for_head(config), head, sample_features)
}

/// The paper's head and scores, and the default ones.
pub fn list_recognizers() -> [Recognizer; 2] {
    [build_recognizer(), build_default_recognizer(&HeadConfig::Cssr(create_default_config()))]
}

/// The fused score of each sample.
pub fn predict_scores(recognizer: &Recognizer, features: impl Into<Features>) -> Vec<f64> {
    recognizer.predict(features).unwrap().iter().map(|prediction| prediction.score).collect()
}

/// The most probable known class of each sample.
pub fn predict_nearest(recognizer: &Recognizer, features: impl Into<Features>) -> Vec<usize> {
    recognizer.predict(features).unwrap().iter().map(|prediction| prediction.nearest).collect()
}

pub fn compute_mean(values: impl IntoIterator<Item = f64>) -> f64 {
    let values: Vec<_> = values.into_iter().collect();
    values.iter().sum::<f64>() / values.len() as f64
}

/// Asserts that `result` is an error that matches `pattern`, with `substring` in its message.
macro_rules! assert_error {
    ($result:expr, $pattern:pat_param, $substring:expr) => {{
        let error = $result.map(|_| ()).unwrap_err();
        std::assert_matches!(error, $pattern);
        assert!(error.to_string().contains($substring), "{error}");
    }};
}
pub(crate) use assert_error;
