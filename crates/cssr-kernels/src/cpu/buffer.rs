//! Pooled buffers for the kernels' scratch space and outputs.
//!
//! The allocator returns large allocations to the operating system, and the page faults on their
//! next use would cost a quarter of a training step.

use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use burn::backend::flex::FlexTensor;
use burn::tensor::{DType, Shape, TensorData};
use burn_std::{AccessError, AccessPolicy, AllocationController, AllocationProperty, Bytes};

/// The capacity of the pool in `f32` elements: 512 MiB by default.
static MAX_POOLED_ELEMENTS: AtomicUsize = AtomicUsize::new(1 << 27);
/// Shorter allocations bypass the pool, since the allocator reuses them efficiently.
const MIN_POOLED_LEN: usize = 1 << 14;
const CACHE_LINE_BYTES: usize = 64;

/// Locks the pool of free allocations, which is ordered oldest first.
fn lock_pool() -> MutexGuard<'static, VecDeque<Vec<f32>>> {
    static POOL: Mutex<VecDeque<Vec<f32>>> = Mutex::new(VecDeque::new());
    POOL.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Sets the maximum size of the freed buffers that the CPU kernels keep for reuse, and frees any
/// excess now. The default is 512 MiB.
pub fn set_buffer_pool_limit(byte_count: usize) {
    MAX_POOLED_ELEMENTS.store(byte_count / size_of::<f32>(), Ordering::Relaxed);
    evict_oldest(&mut lock_pool());
}

fn evict_oldest(pool: &mut VecDeque<Vec<f32>>) {
    let mut element_count: usize = pool.iter().map(Vec::len).sum();
    while element_count > MAX_POOLED_ELEMENTS.load(Ordering::Relaxed)
        && let Some(oldest) = pool.pop_front()
    {
        element_count -= oldest.len();
    }
}

/// Removes from the pool the newest allocation that exceeds `min_len` by at most an eighth.
fn take_from_pool(min_len: usize) -> Option<Vec<f32>> {
    if min_len < MIN_POOLED_LEN {
        return None;
    }
    let len_range = min_len..=min_len + min_len / 8;
    let mut pool = lock_pool();
    let index = pool.iter().rposition(|allocation| len_range.contains(&allocation.len()))?;
    pool.remove(index)
}

/// An `f32` slice that is aligned to a cache line, so that no vector load spans two lines.
pub struct Buffer {
    allocation: Vec<f32>,
    offset: usize,
    len: usize,
}

impl Buffer {
    /// A buffer of `len` elements that are initialised, but have arbitrary values.
    pub fn scratch(len: usize) -> Self {
        let padded_len = len + CACHE_LINE_BYTES / size_of::<f32>();
        let allocation = take_from_pool(padded_len).unwrap_or_else(|| vec![0.0; padded_len]);
        Self { offset: allocation.as_ptr().align_offset(CACHE_LINE_BYTES), allocation, len }
    }

    /// A buffer of `len` zeros.
    pub fn zeros(len: usize) -> Self {
        let mut buffer = Self::scratch(len);
        buffer.fill(0.0);
        buffer
    }

    /// Converts into a row-major `f32` tensor, whose memory returns to the pool on drop.
    pub fn into_tensor(self, shape: impl Into<Shape>) -> FlexTensor {
        self.into_tensor_with_dtype(DType::F32, shape)
    }

    /// Like [`into_tensor`](Self::into_tensor), but reinterprets the bits as the 32-bit `dtype`.
    #[allow(unsafe_code)]
    pub fn into_tensor_with_dtype(self, dtype: DType, shape: impl Into<Shape>) -> FlexTensor {
        let byte_count = size_of_val(&*self);
        // SAFETY: the controller's memory is `byte_count` initialised bytes.
        let bytes = unsafe { Bytes::from_controller(Box::new(self), byte_count) };
        FlexTensor::from_data(TensorData::from_bytes(bytes, shape, dtype))
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let max_len = MAX_POOLED_ELEMENTS.load(Ordering::Relaxed);
        if (MIN_POOLED_LEN..=max_len).contains(&self.allocation.len()) {
            let mut pool = lock_pool();
            pool.push_back(std::mem::take(&mut self.allocation));
            evict_oldest(&mut pool);
        }
    }
}

impl Deref for Buffer {
    type Target = [f32];

    #[inline(always)]
    fn deref(&self) -> &[f32] {
        &self.allocation[self.offset..][..self.len]
    }
}

impl DerefMut for Buffer {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [f32] {
        &mut self.allocation[self.offset..][..self.len]
    }
}

#[allow(unsafe_code)]
impl AllocationController for Buffer {
    fn alloc_align(&self) -> usize {
        align_of::<u128>()
    }

    fn property(&self) -> AllocationProperty {
        AllocationProperty::Native
    }

    fn memory(&self, _: AccessPolicy) -> Result<&[MaybeUninit<u8>], AccessError> {
        // SAFETY: the slice covers the same bytes, and `MaybeUninit<u8>` has no validity invariant.
        Ok(unsafe { std::slice::from_raw_parts(self.as_ptr().cast(), size_of_val(&**self)) })
    }

    unsafe fn memory_mut(
        &mut self,
        _: AccessPolicy,
    ) -> Result<&mut [MaybeUninit<u8>], AccessError> {
        // SAFETY: as in `memory`; the caller guarantees that the bytes stay initialised.
        Ok(unsafe {
            std::slice::from_raw_parts_mut(self.as_mut_ptr().cast(), size_of_val(&**self))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pool_stays_within_its_limit() {
        let count_pooled = || lock_pool().iter().map(Vec::len).sum::<usize>();
        drop([(); 3].map(|()| Buffer::scratch(1 << 20)));
        assert!(count_pooled() >= 3 << 20);
        set_buffer_pool_limit(5 << 20);
        assert!((1 << 20..2 << 20).contains(&count_pooled()));
        set_buffer_pool_limit(0);
        drop(Buffer::scratch(1 << 20));
        assert_eq!(count_pooled(), 0);
    }
}
