// SPDX-License-Identifier: GPL-2.0

//! The physical memory map, for devices that must be told about all of it.

use crate::{bindings, ratelimited};
use core::ops::Range;
use kernel::{error::to_result, prelude::*, types::Opaque};

/// The ranges of physical addresses that are RAM. While it lives, no memory is added or removed.
///
/// # Invariants
///
/// `veto` is registered as a memory notifier.
pub struct FrozenRam {
    veto: Pin<KBox<Opaque<bindings::notifier_block>>>,
    ranges: KVec<Range<u64>>,
}

// SAFETY: Any task may unregister the notifier.
unsafe impl Send for FrozenRam {}
// SAFETY: A shared reference gives access only to the ranges.
unsafe impl Sync for FrozenRam {}

impl FrozenRam {
    /// Forbids memory hot-plug, and then reads the map.
    pub fn new() -> Result<Self> {
        let veto = Opaque::new(bindings::notifier_block {
            notifier_call: Some(refuse_change),
            ..Default::default()
        });
        let veto = KBox::pin(veto, GFP_KERNEL)?;
        // SAFETY: The block is pinned, and the destructor unregisters it.
        to_result(unsafe { bindings::support_register_memory_notifier(veto.get()) })?;
        // INVARIANT: Just registered.
        let mut ram = Self {
            veto,
            ranges: KVec::new(),
        };
        // SAFETY: `add_range` gets the kind of argument that it expects, and only during the call.
        to_result(unsafe {
            bindings::support_walk_system_ram((&raw mut ram.ranges).cast(), Some(add_range))
        })?;
        Ok(ram)
    }

    /// The ranges, lowest first.
    pub fn ranges(&self) -> &[Range<u64>] {
        &self.ranges
    }
}

impl Drop for FrozenRam {
    fn drop(&mut self) {
        // SAFETY: By the type invariant the block is registered.
        unsafe { bindings::support_unregister_memory_notifier(self.veto.get()) };
    }
}

extern "C" fn refuse_change(
    _: *mut bindings::notifier_block,
    action: c_ulong,
    _: *mut c_void,
) -> c_int {
    if let bindings::MEM_GOING_ONLINE | bindings::MEM_GOING_OFFLINE = action as c_uint {
        // The kernel asks for each block of a range in turn.
        ratelimited!(pr_warn!(
            "memory cannot come or go while an adapter has all of it registered\n"
        ));
        bindings::NOTIFY_BAD as c_int
    } else {
        bindings::NOTIFY_OK as c_int
    }
}

/// # Safety
///
/// `resource` is valid, and `ranges` points to a `KVec<Range<u64>>` that nothing else uses.
unsafe extern "C" fn add_range(resource: *mut bindings::resource, ranges: *mut c_void) -> c_int {
    // SAFETY: By the caller's guarantee.
    let (resource, ranges) = unsafe { (&*resource, &mut *ranges.cast::<KVec<Range<u64>>>()) };
    match ranges.push(resource.start..resource.end.saturating_add(1), GFP_KERNEL) {
        Ok(()) => 0,
        Err(_) => ENOMEM.to_errno(),
    }
}
