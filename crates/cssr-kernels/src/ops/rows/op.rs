//! The definitions that the CPU kernel and the portable code share.

/// Below this exponent, products of the exponentials would be subnormal, which is slow.
pub const MIN_EXPONENT: f32 = -40.0;

/// The operation to apply to each row.
#[derive(Clone, Copy)]
pub enum RowOp<'a> {
    L2Normalize,
    SquaredNorm,
    ClampedExp,
    SignedSqrt,
    TopK { scales: Option<&'a [f32]>, k: usize },
}
