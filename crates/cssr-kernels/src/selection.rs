//! The setting that selects the implementation and the precision of the hot operations.

use std::cell::Cell;
use std::sync::atomic::{AtomicU8, Ordering};
use std::thread::LocalKey;

/// Which implementation the hot operations use.
///
/// # Example: compare with the portable definition
///
/// ```
/// use burn::tensor::{Device, Tensor};
/// use cssr_kernels::{Kernels, ops::rows};
///
/// let normalize = || rows::l2_normalize(Tensor::ones([4, 8], &Device::flex()));
/// let portable = Kernels::Portable.scope(normalize);
/// assert!(normalize().all_close(portable, Some(1e-6), None));
/// ```
#[derive(Debug, Clone, Copy, PartialEq, Eq, Default)]
pub enum Kernels {
    /// Fused kernels where the device has them, in a reduced precision where that is faster: on
    /// tensor cores, and for pretrained encoders on x86-64 in 16-bit integers.
    #[default]
    Fastest,
    /// Fused kernels where the device has them, in full `f32`.
    Float32,
    /// The definitions in plain tensor operations.
    Portable,
}

static DEFAULT_KERNELS: AtomicU8 = AtomicU8::new(Kernels::Fastest as u8);

thread_local! {
    static SCOPED_KERNELS: Cell<Option<Kernels>> = const { Cell::new(None) };
}

impl Kernels {
    /// The selection on the calling thread.
    pub fn current() -> Self {
        let index = usize::from(DEFAULT_KERNELS.load(Ordering::Relaxed));
        SCOPED_KERNELS.get().unwrap_or([Self::Fastest, Self::Float32, Self::Portable][index])
    }

    /// Makes this the selection of every thread of the process, outside any [`scope`](Self::scope).
    pub fn set_default(self) {
        DEFAULT_KERNELS.store(self as u8, Ordering::Relaxed);
    }

    /// Runs `work` with this selection on the calling thread.
    pub fn scope<T>(self, work: impl FnOnce() -> T) -> T {
        run_with_value(&SCOPED_KERNELS, Some(self), work)
    }
}

/// Sets `key` to `value` during `work`, and restores it even if `work` panics.
pub(crate) fn run_with_value<V: Copy, T>(
    key: &'static LocalKey<Cell<V>>,
    value: V,
    work: impl FnOnce() -> T,
) -> T {
    struct RestoreGuard<V: Copy + 'static>(&'static LocalKey<Cell<V>>, V);
    impl<V: Copy> Drop for RestoreGuard<V> {
        fn drop(&mut self) {
            self.0.set(self.1);
        }
    }
    let _guard = RestoreGuard(key, key.replace(value));
    work()
}
