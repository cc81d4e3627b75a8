//! Refuses work that would run out of memory, which aborts a process without a message.

use std::path::Path;

use sysinfo::System;

use crate::error::Error;

/// Smaller allocations are not worth asking the operating system about.
const MIN_CHECKED_BYTES: u64 = 16 << 20;

/// Checks that `byte_count` more bytes are available for the data at `path`: to the machine, to its
/// container, and within the process's address space.
pub fn check_memory(byte_count: u64, path: &Path) -> Result<(), Error> {
    if byte_count < MIN_CHECKED_BYTES {
        return Ok(());
    }
    let mut probe = Vec::<u8>::new();
    let is_addressable =
        usize::try_from(byte_count).is_ok_and(|count| probe.try_reserve_exact(count).is_ok());
    std::hint::black_box(probe);
    if is_addressable && get_available_bytes().is_none_or(|bytes| bytes >= byte_count) {
        return Ok(());
    }
    Err(Error::OutOfMemory { path: path.into(), byte_count })
}

/// The free memory of the machine or its container, whichever is less. `None` on a platform that
/// reports neither.
fn get_available_bytes() -> Option<u64> {
    let mut system = System::new().ok()?;
    system.refresh_memory();
    let machine_bytes =
        Some(system.available_memory() + system.free_swap()).filter(|&bytes| bytes > 0);
    let container_bytes = system
        .cgroup_limits()
        .map(|limits| limits.total_memory.saturating_sub(limits.rss) + limits.free_swap);
    machine_bytes.into_iter().chain(container_bytes).min()
}
