//! The backbones' layers and their gradients.

use burn::tensor::{DType, Device, Tensor};
use cssr::Kernels;
use cssr_kernels::count_kernel_runs;
use cssr_kernels::ops::activation_dtype;
use cssr_kernels::ops::convolution::{Window, convolve};
use cssr_kernels::ops::norm::{NormEpilogue, batch_norm};
use cssr_workspace::{RandomTensors, compute_norm_error, get_test_device, read_f64};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

/// Samples multiples of 1/64, which are exact in `bf16`.
fn sample_input<const D: usize>(shape: [usize; D], seed: u64, device: &Device) -> Tensor<D> {
    let values = RandomTensors::new(seed, device).sample_normal(shape);
    ((values * 64.0).round().clamp(-255.0, 255.0) / 64.0).detach()
}

/// `layer` takes the maps and a weight, and returns its output and an auxiliary tensor.
fn assert_matches_portable(
    maps_shape: [usize; 4],
    weight_shape: [usize; 2],
    layer: impl Fn(Tensor<4>, Tensor<2>) -> (Tensor<4>, Tensor<2>),
) {
    let compute_outputs = |device: Device| {
        let dtype = activation_dtype(&device);
        let device = device.autodiff();
        let maps = sample_input(maps_shape, 0, &device).require_grad();
        let weight = sample_input(weight_shape, 1, &device).require_grad();
        let (output, auxiliary) = layer(maps.clone().cast(dtype), weight.clone());
        let grad_output = sample_input(output.dims(), 2, &device);
        let gradients = (output.clone().cast(DType::F32) * grad_output).sum().backward();
        let (inference_output, _) =
            layer(maps.clone().without_autodiff().cast(dtype), weight.clone().without_autodiff());
        [
            ("training output", read_f64(output)),
            ("inference output", read_f64(inference_output)),
            ("auxiliary output", read_f64(auxiliary)),
            ("maps gradient", read_f64(maps.grad(&gradients).unwrap())),
            ("weight gradient", read_f64(weight.grad(&gradients).unwrap())),
        ]
    };
    let expected = Kernels::Portable.scope(|| compute_outputs(Device::flex()));
    let (actual, runs) =
        count_kernel_runs(|| Kernels::Fastest.scope(|| compute_outputs(get_test_device())));
    assert_eq!((runs.fused, runs.portable), (2, 0));
    let tolerance = if runs.on_tensor_cores > 0 { 1e-2 } else { 1e-4 };
    for ((name, actual), (_, expected)) in actual.iter().zip(&expected) {
        let error = compute_norm_error(actual, expected);
        assert!(
            error <= tolerance,
            "{name}: relative error {error:.1e} for maps {maps_shape:?} and weight {weight_shape:?}"
        );
    }
}

/// `[batch, height, width, input channels, output channels]`: fixed sizes that span several tiles,
/// then random unaligned ones.
fn generate_sizes(seed: u64) -> Vec<[usize; 5]> {
    let mut sizes = vec![
        [9, 16, 16, 64, 128],
        [5, 8, 8, 128, 64],
        [6, 9, 9, 32, 96],
        [1, 29, 31, 20, 70],
        [2, 9, 9, 300, 200],
        [1, 43, 42, 40, 40],
    ];
    // A GPU compiles kernels for each new shape.
    let random_count = if get_test_device() == Device::flex() { 80 } else { 3 };
    let mut rng = SmallRng::seed_from_u64(seed);
    for _ in 0..random_count {
        sizes.push([1..5, 2..14, 2..14, 1..70, 1..70].map(|range| rng.random_range(range)));
    }
    sizes
}

#[test]
fn convolutions_match() {
    let windows = [(3, 1), (3, 1), (3, 2), (7, 2), (1, 2), (3, 1), (1, 1)].into_iter().cycle();
    for (sizes, (size, stride)) in generate_sizes(0).into_iter().zip(windows) {
        let [batch_size, height, width, input_channels, output_channels] = sizes;
        assert_matches_portable(
            [batch_size, height, width, input_channels],
            [size * size * input_channels, output_channels],
            |maps, kernel| (convolve(maps, kernel.clone(), Window { size, stride }), kernel),
        );
    }
}

#[test]
fn batch_norms_match() {
    let epilogues = [(0.1, 2), (0.1, 1), (1.0, 2), (0.0, 1)].into_iter().cycle();
    for (sizes, (negative_slope, pool_size)) in generate_sizes(1).into_iter().zip(epilogues) {
        let [batch_size, height, width, channels, _] = sizes;
        let epilogue = NormEpilogue { negative_slope, pool_size };
        let maps_shape = [batch_size, height, width, channels];
        assert_matches_portable(maps_shape, [2, channels], |maps, affine| {
            let running = sample_input([2, channels], 3, &maps.device()).abs() + 0.5;
            // The offset keeps γ from zero, where all pixels of a pooling window would tie.
            batch_norm(maps, affine + 1.0 / 128.0, running, epilogue)
        });
    }
}
