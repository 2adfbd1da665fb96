// SPDX-License-Identifier: GPL-2.0

//! Memory allocation in a driver that writeback may depend on, and the amount of RAM.

use crate::bindings;

/// Runs `action` so that none of its allocations waits for I/O (`memalloc_noio_save()`).
///
/// The disks that reclaim would write to may be behind the very adapter that `action` repairs.
pub fn without_io<R>(action: impl FnOnce() -> R) -> R {
    // SAFETY: This only sets a flag of the current task, and is undone below.
    let flags = unsafe { bindings::support_memalloc_noio_save() };
    let result = action();
    // SAFETY: `flags` came from the matching call in this task.
    unsafe { bindings::support_memalloc_noio_restore(flags) };
    result
}

/// Returns how many pages of RAM the page allocator manages.
pub fn total_pages() -> u64 {
    // SAFETY: This only reads a counter.
    unsafe { bindings::support_totalram_pages() as u64 }
}
