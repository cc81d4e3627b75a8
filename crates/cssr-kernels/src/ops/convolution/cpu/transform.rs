//! The transforms of Winograd's F(4×4, 3×3), for the interpolation points 0, ±1, ±2 and ∞.
//!
//! For a 6×6 input patch `d` and a kernel `g`, the 4×4 outputs are `A·[(G·g·Gᵀ) ⊙ (B·d·Bᵀ)]·Aᵀ`:
//! 36 multiplications instead of 144.
//!
//! `even_1` and `odd_1` are the even and odd parts that the points ±1 share; `even_2` and `odd_2`
//! are those of ±2.

use crate::cpu::{Lanes, Simd};

/// A linear map from `INPUT_SIZE` to `OUTPUT_SIZE` elements.
pub trait Transform<const INPUT_SIZE: usize, const OUTPUT_SIZE: usize> {
    fn transform_1d<S: Simd>(values: [Lanes<S>; INPUT_SIZE]) -> [Lanes<S>; OUTPUT_SIZE];

    /// Applies the map to the rows of `input`, and then to the columns.
    #[inline(always)]
    fn transform_2d<S: Simd>(
        input: &[[Lanes<S>; INPUT_SIZE]; INPUT_SIZE],
    ) -> [[Lanes<S>; OUTPUT_SIZE]; OUTPUT_SIZE] {
        let mut transposed = [[input[0][0]; INPUT_SIZE]; OUTPUT_SIZE];
        for (row, values) in input.iter().enumerate() {
            for (column, value) in Self::transform_1d(*values).into_iter().enumerate() {
                transposed[column][row] = value;
            }
        }
        let mut output = [[input[0][0]; OUTPUT_SIZE]; OUTPUT_SIZE];
        for (column, values) in transposed.into_iter().enumerate() {
            for (row, value) in Self::transform_1d(values).into_iter().enumerate() {
                output[row][column] = value;
            }
        }
        output
    }
}

/// Computes `x · alpha + y`.
#[inline(always)]
fn axpy<S: Simd>(x: Lanes<S>, alpha: f32, y: Lanes<S>) -> Lanes<S> {
    x.mul_add(x.splat_like(alpha), y)
}

/// The matrix `B`.
pub struct InputTransform;

impl Transform<6, 6> for InputTransform {
    #[inline(always)]
    fn transform_1d<S: Simd>([a, b, c, d, e, f]: [Lanes<S>; 6]) -> [Lanes<S>; 6] {
        let (even_1, odd_1) = (axpy(c, -4.0, e), axpy(b, -4.0, d));
        let (even_2, odd_2) = (e - c, d - b);
        [
            axpy(a - c, 4.0, even_2),
            even_1 + odd_1,
            even_1 - odd_1,
            axpy(odd_2, 2.0, even_2),
            axpy(odd_2, -2.0, even_2),
            axpy(odd_2, -4.0, f - d),
        ]
    }
}

/// The matrix `A`.
pub struct OutputTransform;

impl Transform<6, 4> for OutputTransform {
    #[inline(always)]
    fn transform_1d<S: Simd>([a, b, c, d, e, f]: [Lanes<S>; 6]) -> [Lanes<S>; 4] {
        let (even_1, odd_1) = (b + c, b - c);
        let (even_2, odd_2) = (d + e, d - e);
        [
            a + even_1 + even_2,
            axpy(odd_2, 2.0, odd_1),
            axpy(even_2, 4.0, even_1),
            axpy(odd_2, 8.0, odd_1) + f,
        ]
    }
}

/// `Aᵀ`, which backpropagates the output's gradient.
impl Transform<4, 6> for OutputTransform {
    #[inline(always)]
    fn transform_1d<S: Simd>([a, b, c, d]: [Lanes<S>; 4]) -> [Lanes<S>; 6] {
        let (even_1, odd_1) = (a + c, b + d);
        let (even_2, odd_2) = (axpy(c, 4.0, a), axpy(d, 4.0, b));
        [a, even_1 + odd_1, even_1 - odd_1, axpy(odd_2, 2.0, even_2), axpy(odd_2, -2.0, even_2), d]
    }
}

/// The matrix `G`.
pub struct WeightTransform;

/// The scale of the rows of `G` for the points ±1.
const SCALE_1: f32 = -1.0 / 6.0;
/// The scale of the rows of `G` for the points ±2.
const SCALE_2: f32 = 1.0 / 24.0;

impl Transform<3, 6> for WeightTransform {
    #[inline(always)]
    fn transform_1d<S: Simd>([a, b, c]: [Lanes<S>; 3]) -> [Lanes<S>; 6] {
        let even_1 = a + c;
        let even_2 = axpy(c, 4.0, a);
        [
            a * 0.25,
            (even_1 + b) * SCALE_1,
            (even_1 - b) * SCALE_1,
            axpy(b, 2.0, even_2) * SCALE_2,
            axpy(b, -2.0, even_2) * SCALE_2,
            c,
        ]
    }
}

/// `Gᵀ`, which backpropagates the transformed kernel's gradient.
impl Transform<6, 3> for WeightTransform {
    #[inline(always)]
    fn transform_1d<S: Simd>([a, b, c, d, e, f]: [Lanes<S>; 6]) -> [Lanes<S>; 3] {
        let (even_1, odd_1) = ((b + c) * SCALE_1, (b - c) * SCALE_1);
        let (even_2, odd_2) = ((d + e) * SCALE_2, (d - e) * SCALE_2);
        [axpy(a, 0.25, even_1 + even_2), axpy(odd_2, 2.0, odd_1), axpy(even_2, 4.0, even_1) + f]
    }
}
