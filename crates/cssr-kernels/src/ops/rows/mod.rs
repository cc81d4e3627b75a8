//! Row-wise operations on a matrix, without gradients. GPUs run the portable definitions, which
//! Burn fuses.

mod cpu;
mod op;

use burn::tensor::Tensor;

use cpu::map_rows;
use op::{MIN_EXPONENT, RowOp};

use crate::KernelBackend;
use crate::cpu::{Contiguous, into_flex};

/// Scales each row to unit L2 norm. A zero row stays zero, and a non-finite row yields NaN.
pub fn l2_normalize(rows: Tensor<2>) -> Tensor<2> {
    if KernelBackend::runs_on_cpu(&rows) {
        return map_rows(rows, RowOp::L2Normalize);
    }
    // Dividing by the maximum magnitude first keeps the squares from overflowing or underflowing.
    let rows = rows.clone() / rows.abs().max_dim(1).clamp_min(f32::MIN_POSITIVE);
    rows.clone() / rows.square().sum_dim(1).sqrt().clamp_min(f32::MIN_POSITIVE)
}

/// The squared L2 norm of each row.
pub fn squared_norms(rows: Tensor<2>) -> Tensor<1> {
    let norms = if KernelBackend::runs_on_cpu(&rows) {
        map_rows(rows, RowOp::SquaredNorm)
    } else {
        rows.square().sum_dim(1)
    };
    norms.squeeze_dim(1)
}

/// Computes `exp(max(x, −40))` element-wise.
pub fn clamped_exp(rows: Tensor<2>) -> Tensor<2> {
    if KernelBackend::runs_on_cpu(&rows) {
        map_rows(rows, RowOp::ClampedExp)
    } else {
        rows.clamp_min(MIN_EXPONENT).exp()
    }
}

/// Computes `sign(x) · √|x|` element-wise.
pub fn signed_sqrt(rows: Tensor<2>) -> Tensor<2> {
    if KernelBackend::runs_on_cpu(&rows) {
        map_rows(rows, RowOp::SignedSqrt)
    } else {
        rows.clone().abs().sqrt() * rows.sign()
    }
}

/// Computes `log Σ exp(x)` over each row.
pub fn log_sum_exp(rows: Tensor<2>) -> Tensor<1> {
    let max = rows.clone().max_dim(1);
    (clamped_exp(rows - max.clone()).sum_dim(1).log() + max).squeeze_dim(1)
}

/// The `k` largest elements of each row of `rows · scales` (element-wise), in descending order.
///
/// # Shapes
///
/// - `rows`: `[row_count, column_count]`
/// - `scales`: `[1, column_count]`
/// - output: `[row_count, k]`
pub fn top_k(rows: Tensor<2>, scales: Option<Tensor<2>>, k: usize) -> Tensor<2> {
    if KernelBackend::runs_on_cpu(&rows) {
        let scales = scales.map(into_flex).map(Contiguous::new);
        return map_rows(rows, RowOp::TopK { scales: scales.as_ref().map(Contiguous::values), k });
    }
    let scaled = if let Some(scales) = scales { rows * scales } else { rows };
    scaled.topk(k, 1)
}
