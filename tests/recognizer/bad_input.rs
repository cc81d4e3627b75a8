//! Invalid input gives an error that names the cause.

use burn::tensor::{Device, Int, Tensor, s};
use cssr::scores::{FusionFitter, ScorerFitter};
use cssr::{
    CssrHeadConfig, CssrLossConfig, DeviceChoice, Error, Features, LinearHeadConfig, Recognizer,
    Score, ScoringConfig,
};
use cssr_scores::StatisticsFitter;
use cssr_workspace::get_test_device;

use crate::support::*;

#[test]
fn duplicate_score_is_rejected() {
    let json = r#"{"weights": [["gram", 1], ["gram", 1]], "power": 8, "template_limit": 1000000}"#;
    let config = serde_json::from_str(json).unwrap();
    let result = Recognizer::fit_with(config, create_head(), [sample_batch(0)]);
    assert_error!(result, Error::InvalidScoreOrder { .. }, "Gram");
}

#[test]
fn invalid_head_configs_are_rejected() {
    let init_head = |config: CssrHeadConfig| config.init(&get_test_device());
    assert_error!(init_head(CssrHeadConfig::new(8, 0)), Error::ZeroSize { .. }, "`classes` is 0");
    assert_error!(
        init_head(create_head_config().with_latent(0)),
        Error::ZeroSize { .. },
        "`latent`"
    );
    assert_error!(
        init_head(create_head_config().with_gamma(f64::NAN)),
        Error::NotPositive { .. },
        "NaN"
    );
    assert_error!(
        init_head(CssrHeadConfig::new(usize::MAX, 9)),
        Error::TooManyParameters { .. },
        "limit"
    );
    let weight = Tensor::zeros([3, 12, 4], &get_test_device());
    assert_error!(
        create_head_config().init_with(weight.clone(), weight),
        Error::WeightShapeMismatch { .. },
        "[3, 4, 12]"
    );
}

#[test]
fn invalid_scoring_configs_are_rejected() {
    let fit_config = |config| Recognizer::fit_with(config, create_head(), [sample_batch(0)]);
    assert_error!(
        fit_config(ScoringConfig::paper().with_power(0.0)),
        Error::NotPositive { .. },
        "power"
    );
    assert_error!(
        fit_config(ScoringConfig::paper().with_weight(Score::Gram, -1.0)),
        Error::InvalidScoreWeights { .. },
        "-1"
    );
    let linear_head =
        LinearHeadConfig::new(CHANNELS, CLASS_COUNT).init(&get_test_device()).unwrap();
    assert_error!(
        ScorerFitter::new(linear_head, ScoringConfig::paper()),
        Error::UnsupportedScore { .. },
        "reconstruction"
    );
}

#[test]
fn templates_above_the_limit_are_rejected_before_allocation() {
    let device = get_test_device();
    let create_large_fitter = |config| StatisticsFitter::new(&config, 1000, 2048, &device);
    assert_error!(
        create_large_fitter(ScoringConfig::paper()),
        Error::TemplatesTooLarge { .. },
        "16777216000 bytes"
    );
    assert!(create_large_fitter(ScoringConfig::paper().with_weight(Score::Gram, 0.0)).is_ok());

    let create_small_fitter = |limit| {
        StatisticsFitter::new(&ScoringConfig::paper().with_template_limit(limit), 2, 8, &device)
    };
    assert!(create_small_fitter(512).is_ok());
    assert_error!(create_small_fitter(511), Error::TemplatesTooLarge { .. }, "512 bytes");
}

#[test]
fn out_of_range_labels_are_rejected() {
    let loss = CssrLossConfig::new().init();
    let output = create_head().forward(sample_features(0));
    for invalid_label in [3_i32, -2] {
        let labels: Tensor<1, Int> = sample_labels(BATCH_SIZE).slice_fill(s![7], invalid_label);
        assert!(loss.forward(output.clone(), labels.clone()).into_scalar::<f32>().is_nan());
        assert_error!(
            loss.try_forward(output.clone(), labels.clone()),
            Error::LabelOutOfRange { index: 7, .. },
            "0 to 2"
        );
        let batches = [(sample_features(0), labels.clone())];
        assert_error!(
            Recognizer::fit(create_head(), batches.clone()),
            Error::LabelOutOfRange { .. },
            "sample 7"
        );
        assert_error!(
            build_recognizer().evaluate(batches),
            Error::LabelOutOfRange { .. },
            "sample 7"
        );

        let config = ScoringConfig::paper();
        let mut fitter =
            StatisticsFitter::new(&config, CLASS_COUNT, CHANNELS, &get_test_device()).unwrap();
        fitter.add(sample_features(0), labels).unwrap();
        assert_error!(fitter.finish(), Error::ClassOutOfRange { sample_count: 1, .. }, "0..3");
    }
}

#[test]
fn shape_mismatches_are_rejected() {
    assert_error!(
        Recognizer::fit(create_head(), [(sample_features(0), sample_labels(39))]),
        Error::LabelCountMismatch { .. },
        "39 labels for 40"
    );
    assert_error!(
        build_recognizer().predict(sample_features(0).slice(s![.., 1..])),
        Error::ChannelMismatch { .. },
        "expected 12, got 11"
    );
    let tokens = sample_features(0).reshape([BATCH_SIZE, 6, CHANNELS]);
    assert_error!(
        Features::padded(tokens, Tensor::zeros([BATCH_SIZE, 5], &get_test_device())),
        Error::MaskShapeMismatch { .. },
        "[40, 6]"
    );
}

#[test]
#[should_panic(expected = "channel count mismatch in the features: expected 12, got 11")]
fn forward_panics_on_a_channel_mismatch() {
    create_head().forward(sample_features(0).slice(s![.., 1..]));
}

#[test]
fn non_finite_features_are_rejected_and_leave_the_fitter_unchanged() {
    let recognizer = build_recognizer();
    let mut fitter = ScorerFitter::new(create_head(), ScoringConfig::paper()).unwrap();
    for value in [f32::NAN, f32::INFINITY] {
        let element = Tensor::from_floats([[[[value]]]], &get_test_device());
        let features = sample_features(0).slice_assign(s![5, 2, 1, 1], element);
        assert_error!(
            recognizer.predict(features.clone()),
            Error::NonFiniteFeatures { index: 5 },
            "NaN"
        );
        assert_error!(
            fitter.add(features, sample_labels(BATCH_SIZE)),
            Error::NonFiniteFeatures { index: 5 },
            "sample 5"
        );
    }
    let (features, labels) = sample_batch(1);
    fitter.add(features, labels).unwrap();
    assert_eq!(
        fitter.finish().unwrap().score(sample_features(4)).unwrap(),
        recognizer.scorer().score(sample_features(4)).unwrap()
    );
}

#[test]
fn invalid_score_columns_are_rejected() {
    let mut fitter = FusionFitter::new(&[1.0, 1.0]).unwrap();
    assert_error!(
        fitter.add(&[[0.0, 1.0], [2.0, f64::NAN]]),
        Error::NonFiniteScore { index: 1, .. },
        "NaN"
    );
    assert_error!(fitter.add(&[vec![0.0], vec![]]), Error::ColumnMismatch { .. }, "[1, 0]");
    assert_error!(fitter.finish(), Error::EmptyStream { .. }, "no samples");
}

#[test]
fn empty_and_insufficient_streams_are_rejected() {
    assert_error!(
        Recognizer::fit(create_head(), Vec::<(Tensor<4>, _)>::new()),
        Error::EmptyStream { .. },
        "no samples"
    );
    let fitted = Recognizer::fit(create_head(), [sample_batch(0)]).unwrap();
    assert_error!(
        fitted.clone().normalize(Vec::<Features>::new()),
        Error::EmptyStream { .. },
        "no samples"
    );
    let normalized = fitted.normalize([sample_features(1)]).unwrap();
    let held_out = [sample_features(2).slice(s![..18])];
    assert_error!(
        normalized.clone().calibrate(held_out.clone(), 0.95),
        Error::TooFewCalibrationSamples { required: 19, .. },
        "got 18"
    );
    assert_error!(
        normalized.calibrate(held_out, 95.0),
        Error::InvalidAcceptRate { .. },
        "such as 0.95"
    );
    assert_error!(
        build_recognizer()
            .evaluate([(sample_features(0), sample_labels(BATCH_SIZE).full_like(cssr::UNKNOWN))]),
        Error::NoKnownSamples { .. },
        "known class"
    );
}

#[test]
fn invalid_class_names_are_rejected() {
    let mut recognizer = build_recognizer();
    assert_error!(
        recognizer.set_class_names(["a"]),
        Error::ClassNameCountMismatch { .. },
        "1 class names for 3"
    );
    assert_error!(
        recognizer.set_class_names(["a", "b", "a"]),
        Error::DuplicateClassName { .. },
        "\"a\""
    );
    assert_eq!(recognizer.class_names(), ["0", "1", "2"]);
}

#[test]
fn unknown_and_unavailable_devices_are_rejected() {
    assert_error!(
        "tpu".parse::<DeviceChoice>(),
        Error::UnknownDevice { .. },
        "auto, cpu, wgpu or cuda"
    );
    #[cfg(not(feature = "cuda"))]
    assert_error!(DeviceChoice::Cuda.open(), Error::DeviceNotCompiled { .. }, "--features cuda");
    let device = DeviceChoice::Auto.open().unwrap();
    assert_eq!(Tensor::<1>::ones([3], &device).sum().into_scalar::<f32>(), 3.0);
}

#[test]
fn non_finite_weights_are_rejected() {
    let device = get_test_device();
    let [encoder, decoder] = create_head_config().init(&device).unwrap().parameters();
    let decoder = decoder.slice_assign(s![1, 0, 0], Tensor::from_floats([[[f32::NAN]]], &device));
    let diverged_head = create_head_config().init_with(encoder, decoder).unwrap();
    assert_error!(
        ScorerFitter::new(diverged_head, ScoringConfig::paper()),
        Error::NonFiniteWeights,
        "diverged"
    );
}

#[test]
fn empty_sequences_are_rejected() {
    let cpu = Device::flex();
    let result = Features::padded(Tensor::zeros([2, 0, 8], &cpu), Tensor::zeros([2, 0], &cpu));
    assert_error!(result, Error::NoPixels, "at least one");
}
