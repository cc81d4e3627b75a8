//! The vector type of the CPU kernels.

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Shl, Shr, Sub};

use pulp::Simd;

use super::integer;

/// Two SIMD registers of `f32`, used as one wide vector.
#[derive(Clone, Copy)]
pub struct Lanes<S: Simd> {
    simd: S,
    halves: [S::f32s; 2],
}

/// Applies an expression to both halves of each named vector.
macro_rules! map_halves {
    ($simd:expr, |$($name:ident = $lanes:ident),+| $body:expr) => {
        Lanes {
            simd: $simd,
            halves: [
                { $(let $name = $lanes.halves[0];)+ $body },
                { $(let $name = $lanes.halves[1];)+ $body },
            ],
        }
    };
}

#[allow(missing_docs, reason = "elementwise equivalents of the methods of `f32`")]
impl<S: Simd> Lanes<S> {
    /// The number of lanes.
    pub const COUNT: usize = 2 * S::F32_LANES;

    #[inline(always)]
    pub fn splat(simd: S, value: f32) -> Self {
        Self { simd, halves: [simd.splat_f32s(value); 2] }
    }

    /// Like [`splat`](Self::splat), with the instruction set of `self`.
    #[inline(always)]
    pub fn splat_like(self, value: f32) -> Self {
        Self::splat(self.simd, value)
    }

    /// Loads the first `COUNT` elements of `source`.
    #[inline(always)]
    pub fn load(simd: S, source: &[f32]) -> Self {
        let bytes = bytemuck::cast_slice(&source[..Self::COUNT]);
        Self { simd, halves: bytemuck::pod_read_unaligned(bytes) }
    }

    /// Loads up to `COUNT` elements; lanes past the end of `source` are zero.
    #[inline(always)]
    pub fn load_partial(simd: S, source: &[f32]) -> Self {
        if source.len() >= Self::COUNT {
            return Self::load(simd, source);
        }
        let (low, high) = source.split_at(source.len().min(S::F32_LANES));
        Self { simd, halves: [simd.partial_load_f32s(low), simd.partial_load_f32s(high)] }
    }

    /// Overwrites the first `COUNT` elements of `target`.
    #[inline(always)]
    pub fn store(self, target: &mut [f32]) {
        let (low, high) = target[..Self::COUNT].split_at_mut(S::F32_LANES);
        low.copy_from_slice(bytemuck::cast_slice(&[self.halves[0]]));
        high.copy_from_slice(bytemuck::cast_slice(&[self.halves[1]]));
    }

    /// Stores the first `min(COUNT, target.len())` lanes.
    #[inline(always)]
    pub fn store_partial(self, target: &mut [f32]) {
        if target.len() >= Self::COUNT {
            return self.store(target);
        }
        let (low, high) = target.split_at_mut(target.len().min(S::F32_LANES));
        self.simd.partial_store_f32s(low, self.halves[0]);
        self.simd.partial_store_f32s(high, self.halves[1]);
    }

    /// Adds the lanes to the first `COUNT` elements of `target`.
    #[inline(always)]
    pub fn add_to(self, target: &mut [f32]) {
        (self + Self::load(self.simd, target)).store(target);
    }

    #[inline(always)]
    pub fn mul_add(self, factor: Self, addend: Self) -> Self {
        map_halves!(self.simd, |a = self, b = factor, c = addend| self.simd.mul_add_e_f32s(a, b, c))
    }

    /// The integer counterpart of `mul_add`: see [`integer::add_pair_products`].
    #[inline(always)]
    pub fn add_pair_products(self, factor: Self, addend: Self) -> Self {
        map_halves!(self.simd, |a = self, b = factor, c = addend| integer::add_pair_products::<S>(a, b, c))
    }

    #[inline(always)]
    pub fn convert_from_i32(self) -> Self {
        map_halves!(self.simd, |a = self| integer::convert_from_i32(self.simd, a))
    }

    #[inline(always)]
    pub fn abs(self) -> Self {
        map_halves!(self.simd, |a = self| self.simd.abs_f32s(a))
    }

    #[inline(always)]
    pub fn sqrt(self) -> Self {
        map_halves!(self.simd, |a = self| self.simd.sqrt_f32s(a))
    }

    #[inline(always)]
    pub fn min(self, other: Self) -> Self {
        map_halves!(self.simd, |a = self, b = other| self.simd.min_f32s(a, b))
    }

    #[inline(always)]
    pub fn max(self, other: Self) -> Self {
        map_halves!(self.simd, |a = self, b = other| self.simd.max_f32s(a, b))
    }

    /// `if_true` in the lanes where `self > threshold`, and `if_false` in the others.
    #[inline(always)]
    pub fn select_greater(self, threshold: Self, if_true: Self, if_false: Self) -> Self {
        let simd = self.simd;
        map_halves!(simd, |a = self, b = threshold, c = if_true, d = if_false| {
            simd.select_f32s(simd.greater_than_f32s(a, b), c, d)
        })
    }

    /// Adds `addend` to the bit pattern of each lane, with wrapping.
    #[inline(always)]
    pub fn add_to_bits(self, addend: u32) -> Self {
        let simd = self.simd;
        map_halves!(simd, |a = self| {
            let bits = simd.transmute_u32s_f32s(a);
            simd.transmute_f32s_u32s(simd.add_u32s(bits, simd.splat_u32s(addend)))
        })
    }

    /// The sum over the lanes.
    #[inline(always)]
    pub fn reduce_sum(self) -> f32 {
        self.simd.reduce_sum_f32s(self.simd.add_f32s(self.halves[0], self.halves[1]))
    }

    /// The maximum over the lanes.
    #[inline(always)]
    pub fn reduce_max(self) -> f32 {
        self.simd.reduce_max_f32s(self.simd.max_f32s(self.halves[0], self.halves[1]))
    }
}

macro_rules! impl_binary_operators {
    ($($operator:ident $method:ident $instruction:ident),+) => {$(
        impl<S: Simd> $operator for Lanes<S> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                map_halves!(self.simd, |a = self, b = other| self.simd.$instruction(a, b))
            }
        }

        impl<S: Simd> $operator<f32> for Lanes<S> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: f32) -> Self {
                self.$method(self.splat_like(other))
            }
        }
    )+};
}
impl_binary_operators!(
    Add add add_f32s, Sub sub sub_f32s, Mul mul mul_f32s, Div div div_f32s,
    BitAnd bitand and_f32s, BitOr bitor or_f32s, BitXor bitxor xor_f32s
);

macro_rules! impl_shift_operators {
    ($($operator:ident $method:ident $instruction:ident),+) => {$(
        impl<S: Simd> $operator<usize> for Lanes<S> {
            type Output = Self;

            #[inline(always)]
            fn $method(self, bit_count: usize) -> Self {
                let simd = self.simd;
                let shift = simd.splat_u32s(bit_count as u32);
                map_halves!(simd, |a = self| {
                    simd.transmute_f32s_u32s(simd.$instruction(simd.transmute_u32s_f32s(a), shift))
                })
            }
        }
    )+};
}
impl_shift_operators!(Shl shl wrapping_dyn_shl_u32s, Shr shr wrapping_dyn_shr_u32s);
