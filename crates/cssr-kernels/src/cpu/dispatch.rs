//! Selects the instruction set at run time.

use std::sync::LazyLock;

use pulp::{Arch, Simd, WithSimd};

use super::integer::has_pair_products;
use super::lanes::Lanes;

/// The environment variable that overrides the detected instruction set.
const SIMD_VARIABLE: &str = "CSSR_SIMD";
/// The height of a register tile on AVX-512 and NEON.
const ROWS_WITH_32_REGISTERS: usize = 8;
/// The height of a register tile on the other instruction sets.
const ROWS_WITH_16_REGISTERS: usize = 6;

/// A computation that is monomorphised for each instruction set.
///
/// `run` and its callees must be `#[inline(always)]` to be compiled with that set's target features.
pub trait Kernel {
    /// The return type of [`run`](Self::run).
    type Output;

    /// `ROWS` is the number of [`Lanes`] accumulators that `matmul` can keep in registers.
    fn run<S: Simd, const ROWS: usize>(self, simd: S) -> Self::Output;
}

/// The widest supported instruction set, unless `CSSR_SIMD` is `avx2` or `scalar`.
static ARCH: LazyLock<Arch> = LazyLock::new(|| match std::env::var(SIMD_VARIABLE).as_deref() {
    Ok("scalar") => Arch::Scalar,
    #[cfg(target_arch = "x86_64")]
    Ok("avx2") => pulp::x86::V3::try_new().map_or(Arch::Scalar, Arch::V3),
    _ => Arch::new(),
});

/// Whether `CSSR_SIMD` is `scalar128`, which takes precedence over [`ARCH`].
#[cfg(feature = "simd-emulation")]
static EMULATES_NEON: LazyLock<bool> =
    LazyLock::new(|| std::env::var(SIMD_VARIABLE).is_ok_and(|value| value == "scalar128"));

/// Runs `kernel` with the selected instruction set.
pub fn dispatch<K: Kernel>(kernel: K) -> K::Output {
    struct KernelAdapter<K>(K);
    impl<K: Kernel> WithSimd for KernelAdapter<K> {
        type Output = K::Output;

        #[inline(always)]
        fn with_simd<S: Simd>(self, simd: S) -> K::Output {
            if const { S::REGISTER_COUNT >= 32 } {
                self.0.run::<S, ROWS_WITH_32_REGISTERS>(simd)
            } else {
                self.0.run::<S, ROWS_WITH_16_REGISTERS>(simd)
            }
        }
    }

    #[cfg(feature = "simd-emulation")]
    if *EMULATES_NEON {
        return run_with_neon_tile_shape(kernel);
    }
    ARCH.dispatch(KernelAdapter(kernel))
}

/// Like [`dispatch`], for a kernel that may multiply quantised operands. With VNNI, the compiler
/// fuses their multiplication and addition, without which Intel's AVX-512 gains nothing over `f32`.
pub fn dispatch_matmul<K: Kernel>(kernel: K) -> K::Output {
    #[cfg(target_arch = "x86_64")]
    if let Arch::V4(simd) = *ARCH
        && supports_quantization()
        && is_x86_feature_detected!("avx512vnni")
    {
        #[target_feature(enable = "avx512vnni,avx512bw,avx512cd,avx512dq,avx512vl,bmi1,bmi2,lzcnt")]
        fn run_with_vnni<K: Kernel>(kernel: K, simd: pulp::x86::V4) -> K::Output {
            kernel.run::<_, ROWS_WITH_32_REGISTERS>(simd)
        }
        #[allow(unsafe_code)]
        // SAFETY: VNNI was detected above, and `V4` proves the other features.
        return unsafe { run_with_vnni(kernel, simd) };
    }
    dispatch(kernel)
}

/// Whether the selected instruction set multiplies quantised operands.
pub fn supports_quantization() -> bool {
    struct QuantizationQuery;
    impl Kernel for QuantizationQuery {
        type Output = bool;

        fn run<S: Simd, const ROWS: usize>(self, _: S) -> bool {
            has_pair_products::<S>()
        }
    }
    dispatch(QuantizationQuery)
}

/// Runs `kernel` in scalar code with NEON's tile shape, so that any architecture can test it.
///
/// `Scalar128b` has NEON's 4 lanes but reports 16 registers, so the height is given explicitly.
#[cfg(feature = "simd-emulation")]
#[inline(never)]
fn run_with_neon_tile_shape<K: Kernel>(kernel: K) -> K::Output {
    kernel.run::<_, ROWS_WITH_32_REGISTERS>(pulp::Scalar128b)
}

/// [`Lanes::COUNT`] for the instruction set that [`dispatch`] selects.
pub fn lane_count() -> usize {
    dispatch(TileShapeQuery)[1]
}

/// Returns the shape of a register tile: `[rows, lanes]`.
struct TileShapeQuery;

impl Kernel for TileShapeQuery {
    type Output = [usize; 2];

    fn run<S: Simd, const ROWS: usize>(self, _: S) -> [usize; 2] {
        [ROWS, Lanes::<S>::COUNT]
    }
}

#[cfg(all(test, feature = "simd-emulation"))]
mod tests {
    use super::{TileShapeQuery, run_with_neon_tile_shape};

    #[test]
    fn emulation_uses_neon_tile_shape() {
        assert_eq!(run_with_neon_tile_shape(TileShapeQuery), [8, 8]);
    }
}
