//! Exponentials and logarithms on [`Lanes`], accurate to a few ULPs.

use std::f32::consts::{FRAC_1_SQRT_2, LN_2, LOG2_E};

use pulp::Simd;

use super::lanes::Lanes;

/// Adding this rounds to an integer n, and leaves the biased exponent n + 127 in the low bits.
const ROUNDING_BIAS: f32 = 12_582_912.0 + 127.0;
/// The rounding error of `LN_2`: the low part of ln 2 in the Cody–Waite range reduction.
const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2 as f64) as f32;
const TWO_POW_23: f32 = 8_388_608.0;

impl<S: Simd> Lanes<S> {
    /// `e^x`, with `x` clamped to the range where the result is a normal `f32`.
    #[inline(always)]
    pub fn exp(self) -> Self {
        let (scale, fraction) = self.clamp_magnitude(87.0).decompose_exp();
        scale.mul_add(fraction, scale)
    }

    /// `e^max(x, −30)`. The clamp keeps products of the results from being subnormal, which is slow.
    #[inline(always)]
    pub fn clamped_exp(self) -> Self {
        self.splat_like(-30.0).max(self).exp()
    }

    /// The hyperbolic tangent, with full relative precision near zero.
    #[inline(always)]
    pub fn tanh(self) -> Self {
        let (scale, fraction) = (self + self).clamp_magnitude(20.0).decompose_exp();
        let exp_minus_one = scale.mul_add(fraction, scale - 1.0);
        exp_minus_one / (exp_minus_one + 2.0)
    }

    /// `x · Φ(x)`, with Abramowitz and Stegun's formula 7.1.26 for the tail of Φ.
    #[inline(always)]
    pub fn gelu(self) -> Self {
        let magnitude = self.abs();
        let one = self.splat_like(1.0);
        let t = one / magnitude.mul_add(self.splat_like(0.327_591_1 * FRAC_1_SQRT_2), one);
        // The formula's coefficients are halved, since the tail is erfc / 2.
        let coefficients = [0.530_702_7, -0.726_576, 0.710_706_9, -0.142_248_37, 0.127_414_8];
        let tail = t.evaluate_polynomial(coefficients) * t * (self * self * -0.5).exp();
        self.splat_like(0.0).max(self) - magnitude * tail
    }

    /// `x^exponent` for `x ≥ 0`.
    #[inline(always)]
    pub fn pow(self, exponent: f32) -> Self {
        let zero = self.splat_like(0.0);
        self.select_greater(zero, (self.ln() * exponent).exp(), zero)
    }

    /// Clamps to `±limit`. `self` is the second operand, from which x86 propagates NaN.
    #[inline(always)]
    fn clamp_magnitude(self, limit: f32) -> Self {
        self.splat_like(-limit).max(self.splat_like(limit).min(self))
    }

    /// A power of two `scale` and a small `fraction`, with `e^x = scale · (1 + fraction)`.
    #[inline(always)]
    fn decompose_exp(self) -> (Self, Self) {
        let biased_exponent = self.mul_add(self.splat_like(LOG2_E), self.splat_like(ROUNDING_BIAS));
        let exponent = biased_exponent - ROUNDING_BIAS;
        let remainder = exponent.mul_add(self.splat_like(-LN_2), self);
        let remainder = exponent.mul_add(self.splat_like(-LN_2_LOW), remainder);
        let coefficients = [1.0 / 5040.0, 1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5];
        let scale = biased_exponent << 23;
        let taylor_series = remainder.evaluate_polynomial(coefficients);
        (scale, taylor_series.mul_add(remainder * remainder, remainder))
    }

    #[inline(always)]
    fn ln(self) -> Self {
        // Decomposes x into 2^exponent · mantissa, with the mantissa between √½ and √2.
        let min_mantissa_bits = FRAC_1_SQRT_2.to_bits();
        let biased = self.add_to_bits(1.0_f32.to_bits() - min_mantissa_bits);
        let exponent = ((biased >> 23) | TWO_POW_23) - (TWO_POW_23 + 127.0);
        let mantissa = ((biased << 9) >> 9).add_to_bits(min_mantissa_bits);
        let ratio = (mantissa - 1.0) / (mantissa + 1.0);
        let coefficients = [2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0, 2.0];
        let atanh_series = (ratio * ratio).evaluate_polynomial(coefficients);
        exponent.mul_add(self.splat_like(LN_2), atanh_series * ratio)
    }

    /// Horner's method; `coefficients` starts at the highest degree.
    #[inline(always)]
    fn evaluate_polynomial<const N: usize>(self, coefficients: [f32; N]) -> Self {
        let mut value = self.splat_like(coefficients[0]);
        for &coefficient in &coefficients[1..] {
            value = value.mul_add(self, self.splat_like(coefficient));
        }
        value
    }
}

/// The unnormalised softmax of `scale · tile` over the rows, in place: each row becomes the
/// [`clamped_exp`](Lanes::clamped_exp) of `scale · row − max_logit`.
///
/// Returns `max_logit` and the sum of the exponentials, for each lane.
#[inline(always)]
pub fn exponentiate_tile<S: Simd>(simd: S, tile: &mut [f32], scale: f32) -> [Lanes<S>; 2] {
    let mut max_logit = Lanes::splat(simd, f32::MIN);
    let mut exp_sum = Lanes::splat(simd, 0.0);
    for row in tile.chunks_exact(Lanes::<S>::COUNT) {
        max_logit = max_logit.max(Lanes::load(simd, row) * scale);
    }
    for row in tile.chunks_exact_mut(Lanes::<S>::COUNT) {
        let exponentials = (Lanes::load(simd, row) * scale - max_logit).clamped_exp();
        exp_sum = exp_sum + exponentials;
        exponentials.store(row);
    }
    [max_logit, exp_sum]
}

#[cfg(test)]
mod tests {
    use pulp::Simd;

    use crate::cpu::dispatch::{Kernel, dispatch};
    use crate::cpu::lanes::Lanes;

    struct MathKernel(f32);
    impl Kernel for MathKernel {
        type Output = [f32; 3];

        fn run<S: Simd, const ROWS: usize>(self, simd: S) -> [f32; 3] {
            let x = Lanes::splat(simd, self.0);
            [x.tanh(), x.exp(), x.abs().pow(0.3)].map(Lanes::reduce_max)
        }
    }

    #[test]
    fn tanh_exp_and_pow_match_std() {
        let magnitudes = (-300..44).map(|step| (step as f32 / 10.0).exp());
        for x in magnitudes.flat_map(|magnitude| [magnitude, -magnitude]).chain([0.0]) {
            let x_f64 = f64::from(x);
            let expected = [x_f64.tanh(), x_f64.exp(), x_f64.abs().powf(0.3)];
            for (actual, expected) in dispatch(MathKernel(x)).into_iter().zip(expected) {
                assert!(
                    (f64::from(actual) - expected).abs() <= 3e-6 * expected.abs(),
                    "mismatch at x = {x}: expected {expected}, got {actual}"
                );
            }
        }
    }
}
