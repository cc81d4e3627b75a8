//! Support code for the workspace's tests and benchmarks. Not published.

use std::io::Write;
use std::sync::LazyLock;

use burn::tensor::{Device, Distribution, Int, Tensor, TensorData};
use cssr::DeviceChoice;
use cssr_kernels::KernelBackend;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

/// The device that `CSSR_DEVICE` names; the CPU by default. Exits the process if it cannot be opened.
pub fn get_test_device() -> Device {
    static DEVICE: LazyLock<Device> = LazyLock::new(|| {
        let choice =
            std::env::var("CSSR_DEVICE").map_or(Ok(DeviceChoice::Cpu), |name| name.parse());
        choice.and_then(DeviceChoice::open).unwrap_or_else(|error| {
            // The test harness would capture the output of `eprintln`, and discard it on exit.
            writeln!(std::io::stderr(), "error: CSSR_DEVICE: {error}").ok();
            std::process::exit(1)
        })
    });
    DEVICE.clone()
}

/// Whether the selected [`Kernels`](cssr::Kernels) use tensor cores on the test device.
pub fn uses_tensor_cores() -> bool {
    KernelBackend::for_device(&get_test_device()).uses_tensor_cores()
}

/// A seeded generator of tensors, whose values do not depend on the device.
pub struct RandomTensors {
    rng: SmallRng,
    device: Device,
}

impl RandomTensors {
    /// Creates a generator of tensors on `device`.
    pub fn new(seed: u64, device: &Device) -> Self {
        Self { rng: SmallRng::seed_from_u64(seed), device: device.clone() }
    }

    /// Samples from the standard normal distribution.
    pub fn sample_normal<const D: usize>(&mut self, shape: [usize; D]) -> Tensor<D> {
        let distribution = Distribution::Normal(0.0, 1.0);
        let data = TensorData::random::<f32, _, _>(shape, distribution, &mut self.rng);
        Tensor::from_data(data, &self.device)
    }

    /// Samples non-negative values of which half are zero, like the output of a ReLU.
    pub fn sample_features<const D: usize>(&mut self, shape: [usize; D]) -> Tensor<D> {
        self.sample_normal(shape).clamp_min(0.0)
    }

    /// Samples class indices uniformly from `0..class_count`.
    pub fn sample_labels(&mut self, sample_count: usize, class_count: usize) -> Tensor<1, Int> {
        let labels: Vec<_> =
            (0..sample_count).map(|_| self.rng.random_range(0..class_count as i32)).collect();
        Tensor::from_data(labels.as_slice(), &self.device)
    }
}

/// Reads the elements of `tensor` in row-major order.
pub fn read_f64<const D: usize>(tensor: Tensor<D>) -> Vec<f64> {
    tensor.into_data().iter().collect()
}

/// The relative error in the maximum norm. Infinite if any element is not finite.
pub fn compute_max_error(actual: &[f64], expected: &[f64]) -> f64 {
    compute_relative_error(actual, expected, |norm, value| norm.max(value.abs()))
}

/// The relative error in the L2 norm. Infinite if any element is not finite.
pub fn compute_norm_error(actual: &[f64], expected: &[f64]) -> f64 {
    compute_relative_error(actual, expected, f64::hypot)
}

fn compute_relative_error(
    actual: &[f64],
    expected: &[f64],
    accumulate_norm: fn(f64, f64) -> f64,
) -> f64 {
    assert_eq!(actual.len(), expected.len());
    if !actual.iter().chain(expected).all(|value| value.is_finite()) {
        return f64::INFINITY;
    }
    let differences = actual.iter().zip(expected).map(|(actual, expected)| actual - expected);
    let expected_norm = expected.iter().copied().fold(f64::MIN_POSITIVE, accumulate_norm);
    differences.fold(0.0, accumulate_norm) / expected_norm
}

/// `vector · matrix`, for a row-major `matrix` with one row per element of `vector`.
pub fn multiply_vector_matrix(vector: &[f64], matrix: &[f64]) -> Vec<f64> {
    let column_count = matrix.len() / vector.len();
    let mut output = vec![0.0; column_count];
    for (factor, row) in vector.iter().zip(matrix.chunks(column_count)) {
        for (sum, element) in output.iter_mut().zip(row) {
            *sum += factor * element;
        }
    }
    output
}

/// `pixel − tanh(pixel · encoder[c]) · decoder[c]` for each class `c`.
///
/// # Shapes
///
/// - `encoder`: `[classes, channels, latent]`, row-major
/// - `decoder`: `[classes, latent, channels]`, row-major
/// - output: `[classes][channels]`
pub fn compute_residuals(
    pixel: &[f64],
    encoder: &[f64],
    decoder: &[f64],
    class_count: usize,
) -> Vec<Vec<f64>> {
    let weight_len = encoder.len() / class_count;
    let autoencoders = encoder.chunks(weight_len).zip(decoder.chunks(weight_len));
    autoencoders
        .map(|(encoder, decoder)| {
            let latent: Vec<_> =
                multiply_vector_matrix(pixel, encoder).into_iter().map(f64::tanh).collect();
            let reconstruction = multiply_vector_matrix(&latent, decoder);
            pixel.iter().zip(reconstruction).map(|(input, output)| input - output).collect()
        })
        .collect()
}

/// Runs the README's program as a doctest.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

/// Runs the guide's snippets as doctests.
#[cfg(doctest)]
#[doc = include_str!("../docs/guide.md")]
struct Guide;
