//! A user's own operations before and after the head. On a GPU, Burn fuses them over the memory
//! layout of the head's outputs and gradients.

use burn::tensor::{Device, Tensor};
use cssr::{CssrHeadConfig, CssrLossConfig, Distance, Features, Kernels, PointHeadConfig};
use cssr_workspace::{RandomTensors, compute_norm_error, get_test_device, read_f64};

// Sizes that Burn vectorises.
const BATCH_SIZE: usize = 8;
const CHANNELS: usize = 12;
const CLASS_COUNT: usize = 4;
/// Burn's matmul may round its operands to TF32.
const TOLERANCE: f64 = 1e-2;

/// The value of `objective`, and the concatenated gradients of the two inputs of a multiplicative
/// gate before it. The gate's backward pass has two outputs.
fn evaluate_objective<const D: usize>(
    shape: [usize; D],
    objective: &dyn Fn(Features, &Device) -> Tensor<1>,
    device: &Device,
) -> [Vec<f64>; 2]
where
    Tensor<D>: Into<Features>,
{
    let device = device.clone().autodiff();
    let [input, gate] =
        [0, 1].map(|seed| RandomTensors::new(seed, &device).sample_normal(shape).require_grad());
    let value = objective((input.clone().tanh() * gate.clone().cos()).into(), &device);
    let gradients = value.backward();
    let leaf_gradients = [input, gate].map(|leaf| read_f64(leaf.grad(&gradients).unwrap()));
    [read_f64(value), leaf_gradients.concat()]
}

fn assert_matches_portable_cpu(objective: &dyn Fn(Features, &Device) -> Tensor<1>) {
    let evaluate_layouts = |device: &Device| {
        [
            ("embeddings", evaluate_objective([BATCH_SIZE, CHANNELS], objective, device)),
            ("one token", evaluate_objective([BATCH_SIZE, 1, CHANNELS], objective, device)),
            ("one pixel", evaluate_objective([BATCH_SIZE, CHANNELS, 1, 1], objective, device)),
            ("one sample", evaluate_objective([1, CHANNELS, 1, 1], objective, device)),
        ]
    };
    let expected = Kernels::Portable.scope(|| evaluate_layouts(&Device::flex()));
    let mut failures = Vec::new();
    for kernels in [Kernels::Float32, Kernels::Portable] {
        let actual = kernels.scope(|| evaluate_layouts(&get_test_device()));
        for ((layout, actual), (_, expected)) in actual.iter().zip(&expected) {
            let [value_error, gradient_error] =
                [0, 1].map(|index: usize| compute_norm_error(&actual[index], &expected[index]));
            let error = value_error.max(gradient_error);
            if error > TOLERANCE {
                failures.push((kernels, *layout, error));
            }
        }
    }
    assert!(failures.is_empty(), "{failures:?}");
}

/// Random weights make the sum depend on the order of `values`.
fn compute_weighted_sum<const D: usize>(values: Tensor<D>) -> Tensor<1> {
    let weights = RandomTensors::new(2, &values.device()).sample_normal(values.dims());
    (values * weights).sum()
}

fn create_head_config(distance: Distance) -> CssrHeadConfig {
    CssrHeadConfig::new(CHANNELS, CLASS_COUNT)
        .with_latent(8)
        .with_distance(distance)
        .with_seed(Some(0))
}

#[test]
fn errors_compose_with_tensor_operations() {
    for distance in [Distance::L1, Distance::SquaredL2] {
        assert_matches_portable_cpu(&|features, device| {
            let errors = create_head_config(distance).init(device).unwrap().errors(features);
            compute_weighted_sum((errors + 1.0).sqrt())
        });
    }
}

#[test]
fn loss_gradient_propagates_to_the_backbone() {
    for distance in [Distance::L1, Distance::SquaredL2] {
        assert_matches_portable_cpu(&|features, device| {
            let output = create_head_config(distance).init(device).unwrap().forward(features);
            let labels = RandomTensors::new(3, device).sample_labels(output.dims()[0], CLASS_COUNT);
            CssrLossConfig::new().init().forward(output, labels)
        });
    }
}

#[test]
fn point_head_output_composes_with_tensor_operations() {
    assert_matches_portable_cpu(&|features, device| {
        let config = PointHeadConfig::new(CHANNELS, CLASS_COUNT).with_seed(Some(0));
        let output = config.init(device).unwrap().forward(features);
        compute_weighted_sum(output.log_probs().exp())
            + compute_weighted_sum(output.mean_logits().square())
    });
}
