//! The operations that are fused on the CPU only, against their portable definitions.

use burn::tensor::{Device, Tensor};
use cssr::{CssrHeadConfig, Distance, Kernels};
use cssr_kernels::count_kernel_runs;
use cssr_kernels::ops::attention::{RelativeBias, Sequences, self_attention};
use cssr_kernels::ops::interaction::compute_interaction;
use cssr_kernels::ops::linear::{Activation, FrozenLinear};
use cssr_kernels::ops::rows;
use cssr_workspace::{RandomTensors, compute_max_error, read_f64};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn assert_matches_portable<const D: usize>(
    seed: u64,
    compute_output: impl Fn(&mut RandomTensors) -> Tensor<D>,
) {
    let run_kernels = |kernels: Kernels| {
        let mut random = RandomTensors::new(seed, &Device::flex());
        count_kernel_runs(|| kernels.scope(|| read_f64(compute_output(&mut random))))
    };
    let (actual, fused_runs) = run_kernels(Kernels::Fastest);
    let (expected, portable_runs) = run_kernels(Kernels::Portable);
    assert!(fused_runs.fused > 0 && portable_runs.fused == 0);
    assert!(compute_max_error(&actual, &expected) < 1e-4);
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 100,
        rng_seed: RngSeed::Fixed(0),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn frozen_linear_matches(
        seed: u64,
        sizes in [1..300_usize, 1..200, 2..200],
        activation_index in 0..3_usize,
        has_residual: bool,
        is_transposed: bool
    ) {
        let [m, k, n] = sizes;
        let activation =
            [Activation::Identity, Activation::Relu, Activation::Gelu][activation_index];
        assert_matches_portable(seed, |random| {
            let weights = if is_transposed {
                random.sample_normal([n, k]).transpose()
            } else {
                random.sample_normal([k, n])
            };
            let linear = FrozenLinear::new(weights, random.sample_normal([n]));
            let residual = has_residual.then(|| random.sample_normal([m, n]));
            linear.forward_with_residual(random.sample_normal([m, k]), residual, activation)
        });
    }

    #[test]
    fn self_attention_matches(
        seed: u64,
        lengths in prop::collection::vec(prop_oneof![Just(7), 1..80_usize], 1..5),
        sizes in [1..4_usize, 1..40],
        has_single_query: bool,
        has_bias: bool
    ) {
        let [head_count, head_dim] = sizes;
        let bias = RelativeBias::new(head_count, 80, |head, offset| {
            (head as f32 + 0.3 * offset as f32).sin()
        });
        let sequences =
            Sequences { lengths: &lengths, has_single_query, bias: has_bias.then_some(&bias) };
        assert_matches_portable(seed, |random| {
            let qkv = random.sample_normal([lengths.iter().sum(), 3 * head_count * head_dim]);
            self_attention(qkv, head_count, sequences)
        });
    }

    #[test]
    fn quantized_linear_matches_at_any_scale(
        seed: u64,
        sizes in [1..100_usize, 1..3000, 2..100],
        exponent in -15..15,
        is_constant: bool
    ) {
        let [m, k, n] = sizes;
        let mut random = RandomTensors::new(seed, &Device::flex());
        // Equal values give the largest integer sums.
        let mut sample = |shape: [usize; 2]| {
            let values = random.sample_normal(shape);
            if is_constant { values.ones_like() } else { values }
        };
        let weights = sample([k, n]);
        let inputs = sample([m, k]) * 10_f32.powi(exponent);
        let expected = read_f64(inputs.clone().matmul(weights.clone()));
        let bias = Tensor::zeros([n], &Device::flex());
        let linear = FrozenLinear::new(weights, bias).allow_quantization();
        let actual = read_f64(linear.forward_with_residual(inputs, None, Activation::Identity));
        // The product of the norms of a row and a column, to which rounding is relative.
        let scale = k as f64 * 10_f64.powi(exponent);
        for (actual, expected) in actual.iter().zip(expected) {
            prop_assert!((actual - expected).abs() < 2e-3 * scale, "{actual} != {expected}");
        }
    }

    #[test]
    fn row_operations_match(
        seed: u64,
        shape in [1..70_usize, 1..300],
        k in 1..12_usize,
        exponent in -30..30
    ) {
        let [_, column_count] = shape;
        assert_matches_portable(seed, |random| {
            rows::l2_normalize(random.sample_features(shape) * 10_f32.powi(exponent))
        });
        assert_matches_portable(seed, |random| rows::squared_norms(random.sample_normal(shape)));
        assert_matches_portable(seed, |random| rows::signed_sqrt(random.sample_normal(shape)));
        assert_matches_portable(seed, |random| {
            rows::clamped_exp(random.sample_normal(shape) * 10.0 - 20.0)
        });
        assert_matches_portable(seed, |random| {
            let scales = (exponent > 0).then(|| random.sample_normal([1, column_count]));
            rows::top_k(random.sample_normal(shape) - 9.0, scales, k.min(column_count))
        });
    }

    #[test]
    fn interaction_matches(
        seed: u64,
        sizes in [1..5_usize, 1..300, 2..9, 2..9],
        is_channels_last: bool
    ) {
        let [batch_size, channels, height, width] = sizes;
        assert_matches_portable(seed, |random| {
            let maps = if is_channels_last {
                random.sample_normal([batch_size, height * width, channels]).swap_dims(1, 2)
            } else {
                random.sample_normal([batch_size, channels, height * width])
            };
            compute_interaction(maps, [height, width])
        });
    }

    #[test]
    fn errors_of_few_pixels_match(
        seed: u64,
        sizes in [1..4_usize, 1..100, 1..4, 1..12, 1..70],
        is_squared: bool
    ) {
        let [batch_size, channels, pixel_count, class_count, latent] = sizes;
        let head = CssrHeadConfig::paper(channels, class_count)
            .with_latent(latent)
            .with_distance(if is_squared { Distance::SquaredL2 } else { Distance::L1 })
            .with_seed(Some(seed))
            .init(&Device::flex())
            .unwrap();
        assert_matches_portable(seed, |random| {
            head.errors(random.sample_normal([batch_size, channels, pixel_count, 1]))
        });
        assert_matches_portable(seed, |random| {
            head.errors(random.sample_normal([batch_size, pixel_count, channels]))
        });
    }
}
