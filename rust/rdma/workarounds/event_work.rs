// SPDX-License-Identifier: GPL-2.0

//! Waits until ib_core has delivered every event that has been dispatched so far.
//!
//! **Bug:** `ib_dispatch_event()` queues work for each event, without a limit, and does not say
//! when that work has run. The work reads the port's tables from the adapter again, and
//! unregistration waits for it.
//!
//! **Without this file,** a flood of port events could delay unregistration for minutes, and a
//! process that opens a recovered device could receive the fatal event from before the reset. So
//! the crate flushes `ib_wq`, which is meant for ib_core alone. In a flood, `device/event.rs` holds
//! further events back and merges them until the flush has returned.
//!
//! **Patch:** none. ib_core would have to export a way to wait for a device's events.

use crate::bindings;

/// Sleeps until each event that has been dispatched has been delivered. No event handler may call
/// it.
pub(crate) fn flush() {
    // SAFETY: The function only sleeps.
    unsafe { bindings::rust_rdma_flush_events() };
}
