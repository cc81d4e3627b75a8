//! The integer instructions of a quantised matmul, which `pulp::Simd` lacks.

use bytemuck::cast;
use pulp::Simd;

/// Whether `S` is AVX2 or AVX-512. Elsewhere 16-bit dot products are no faster than `f32`.
pub const fn has_pair_products<S: Simd>() -> bool {
    cfg!(target_arch = "x86_64") && size_of::<S::f32s>() >= 32
}

/// In each 32-bit lane, adds to the `i32` of `sum` the dot product of the `i16` pairs of `a` and `b`.
#[inline(always)]
#[allow(unsafe_code)]
#[cfg_attr(not(target_arch = "x86_64"), expect(unused_variables))]
pub fn add_pair_products<S: Simd>(a: S::f32s, b: S::f32s, sum: S::f32s) -> S::f32s {
    #[cfg(target_arch = "x86_64")]
    use std::arch::x86_64::*;
    match size_of::<S::f32s>() {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: `dispatch` uses 32-byte vectors only where it has detected AVX2.
        32 => cast(unsafe { _mm256_add_epi32(cast(sum), _mm256_madd_epi16(cast(a), cast(b))) }),
        #[cfg(target_arch = "x86_64")]
        // SAFETY: `dispatch` uses 64-byte vectors only where it has detected AVX-512F and BW.
        64 => cast(unsafe { _mm512_add_epi32(cast(sum), _mm512_madd_epi16(cast(a), cast(b))) }),
        _ => unreachable!("operands are quantised only where `has_pair_products` holds"),
    }
}

/// Converts the `i32` in each lane to the nearest `f32`.
#[inline(always)]
pub fn convert_from_i32<S: Simd>(simd: S, integers: S::f32s) -> S::f32s {
    let mut lanes = [simd.splat_f32s(0.0)];
    let source = [integers];
    let targets = bytemuck::cast_slice_mut::<_, f32>(&mut lanes);
    for (target, &bits) in targets.iter_mut().zip(bytemuck::cast_slice::<_, f32>(&source)) {
        *target = cast::<f32, i32>(bits) as f32;
    }
    lanes[0]
}
