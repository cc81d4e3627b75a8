//! Compares a GPU kernel with its portable definition on a small input, before its first use.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{PoisonError, RwLock};

use burn::tensor::{Device, Int, Tensor};

use crate::selection::run_with_value;
use crate::tensor::{create_f32_tensor, read_to_host};
use crate::{KernelBackend, Kernels};

/// Relative to the L2 norm of an output. They detect a wrong kernel, and allow for rounding.
const TOLERANCE: f32 = 0.01;
const TENSOR_CORE_TOLERANCE: f32 = 0.1;

/// A small use of one operation.
#[derive(Clone, Copy)]
pub struct Probe {
    pub name: &'static str,
    /// Returns the flattened outputs; on an autodiff device, with the gradients.
    pub run: fn(&Device) -> Vec<Tensor<1>>,
}

/// The operation, the device, whether it has autodiff, and the backend.
type KernelPath = (&'static str, Device, bool, KernelBackend);

static RESULTS: RwLock<Vec<(KernelPath, bool)>> = RwLock::new(Vec::new());

thread_local! {
    static IS_PROBING: Cell<bool> = const { Cell::new(false) };
}

/// Whether `backend`, which is the selected one, computes `probe` correctly on `device`. The first
/// call runs the probe, and reports a failure on stderr.
pub fn verify_kernel(probe: Probe, backend: KernelBackend, device: &Device) -> bool {
    let path = (probe.name, device.clone(), device.is_autodiff(), backend);
    let results = RESULTS.read().unwrap_or_else(PoisonError::into_inner);
    let known = results.iter().find(|(other, _)| *other == path).map(|&(_, is_correct)| is_correct);
    drop(results);
    if let Some(is_correct) = known.or(IS_PROBING.get().then_some(true)) {
        return is_correct;
    }
    let measure = || crate::count_kernel_runs(|| measure_error(probe, device)).0;
    let error = run_with_value(&IS_PROBING, true, || catch_unwind(AssertUnwindSafe(measure)));
    let error = error.ok().flatten().unwrap_or(f32::INFINITY);
    let is_correct =
        error <= if backend.uses_tensor_cores() { TENSOR_CORE_TOLERANCE } else { TOLERANCE };
    if !is_correct {
        eprintln!(
            "warning: the {} kernel of cssr has a relative error of {error} on {device:?}, so its \
             slower portable definition runs instead; try another driver",
            probe.name
        );
    }
    RESULTS.write().unwrap_or_else(PoisonError::into_inner).push((path, is_correct));
    is_correct
}

/// The sum of the outputs' relative errors; `None` if the device fails.
fn measure_error(probe: Probe, device: &Device) -> Option<f32> {
    let cpu = if device.is_autodiff() { Device::flex().autodiff() } else { Device::flex() };
    let expected_outputs = Kernels::Portable.scope(|| (probe.run)(&cpu));
    let compare = |(actual, expected): (Tensor<1>, Tensor<1>)| {
        let actual = read_to_host(actual).ok()?;
        let expected = read_to_host(expected).ok()?;
        let error = actual.iter().zip(&expected).map(|(a, b)| a - b).fold(0.0, f32::hypot);
        Some(error / expected.into_iter().fold(f32::MIN_POSITIVE, f32::hypot))
    };
    (probe.run)(device).into_iter().zip(expected_outputs).map(compare).sum()
}

/// Irregular values in `[-1, 1]`. On an autodiff device, they require gradients.
pub fn create_input<const D: usize>(shape: [usize; D], device: &Device) -> Tensor<D> {
    let values =
        (0..shape.iter().product()).map(|index: usize| ((index * index % 1009) as f32).sin());
    let input = create_f32_tensor(values.collect(), shape, device);
    if device.is_autodiff() { input.require_grad() } else { input }
}

/// Cycles through the classes.
pub fn create_labels(sample_count: usize, class_count: usize, device: &Device) -> Tensor<1, Int> {
    let labels: Vec<_> = (0..sample_count).map(|index| (index % class_count) as i32).collect();
    Tensor::from_data(&labels[..], device)
}

/// Returns `output`, and under autodiff the gradients of `input` and `weights` for a weighted sum of it.
pub fn collect_outputs<const O: usize, const I: usize, const W: usize>(
    output: Tensor<O>,
    input: Tensor<I>,
    weights: &[Tensor<W>],
) -> Vec<Tensor<1>> {
    let output = output.cast(input.dtype()).reshape([-1]);
    let mut outputs = vec![output.clone()];
    if output.is_autodiff() {
        let factors = create_input(output.dims(), &output.device()).abs().detach();
        let gradients = (output * factors).sum().backward();
        outputs.extend(input.grad(&gradients).map(|gradient| gradient.reshape([-1])));
        outputs.extend(
            weights.iter().filter_map(|weight| Some(weight.grad(&gradients)?.reshape([-1]))),
        );
    }
    outputs
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_fused(device: &Device) -> bool {
        KernelBackend::for_device(device) != KernelBackend::Portable
    }

    #[test]
    fn wrong_and_failing_kernels_are_rejected() {
        let verify =
            |name, run| verify_kernel(Probe { name, run }, KernelBackend::Cpu, &Device::flex());
        assert!(verify("correct", |device| vec![create_input([9], device)]));
        assert!(!verify("wrong", |device| {
            vec![create_input([9], device) + if is_fused(device) { 0.1 } else { 0.0 }]
        }));
        assert!(!verify("non-finite", |device| {
            vec![create_input([9], device) * if is_fused(device) { f32::NAN } else { 1.0 }]
        }));
        assert!(!verify("panicking", |device| {
            assert!(!is_fused(device));
            Vec::new()
        }));
        assert!(verify("correct", |_| unreachable!("a result is kept")));
    }
}
