// SPDX-License-Identifier: GPL-2.0

//! Safe wrappers for kernel facilities that adapter drivers need and the `kernel` crate lacks.
//!
//! Nothing here knows about RDMA. Each module links its own copy of the crate, and no two copies
//! share any state. What differs between the supported releases of Linux is in `compat`.
//!
//! What only one driver uses is here only if it touches C, which a driver may not: `ram` and
//! `ibmebus` for `ib_ehca`, and `reclaim`, DMA pools, semaphores and timed completions for
//! `ib_mthca`.

#[cfg(not(CONFIG_64BIT))]
compile_error!("doorbells are single 64-bit writes, which needs a 64-bit kernel");

pub mod binding;
mod compat;
pub mod dma;
pub mod history;
#[cfg(CONFIG_IBMEBUS)]
pub mod ibmebus;
pub mod inline;
pub mod irq;
pub mod log;
pub mod memory;
pub mod mmio;
pub mod param;
#[cfg(CONFIG_PCI)]
pub mod pci;
pub mod ram;
pub mod reclaim;
pub mod sync;
pub mod table;
pub mod work;

pub use compat::{device_name, error};

use kernel::{
    prelude::*,
    time::{Delta, Jiffies},
};

const __LOG_PREFIX: &[u8] = b"ib-rust\0";

/// The kernel's bindings, and those of `shims.c`.
#[allow(
    clippy::all,
    dead_code,
    improper_ctypes,
    missing_docs,
    non_camel_case_types,
    unreachable_pub
)]
mod bindings {
    pub use kernel::bindings::*;
    use kernel::ffi;

    include!(env!("BINDINGS"));
}

/// The release and commit that this module was built from, as `modinfo` shows them.
pub fn version() -> &'static CStr {
    // SAFETY: The shim returns a string literal.
    unsafe { CStr::from_char_ptr(bindings::support_version()) }
}

/// The module into which this copy of the crate is linked.
pub fn this_module() -> &'static ThisModule {
    // SAFETY: The linker resolves `__this_module` to the module that holds this code.
    static THIS: ThisModule = unsafe { ThisModule::from_ptr(&raw mut bindings::__this_module) };
    &THIS
}

/// The time since boot on the monotonic clock, in nanoseconds. Works in any context but an NMI.
#[inline]
pub fn now_ns() -> i64 {
    // SAFETY: The function has no preconditions.
    unsafe { bindings::ktime_get() }
}

/// Tells the compiler that the branch which calls this is seldom taken.
#[cold]
#[inline]
pub fn uncommon() {}

/// Converts a timeout, rounding up. A negative one has already expired.
#[inline]
fn jiffies(timeout: Delta) -> Jiffies {
    // Unlike the kernel crate's `msecs_to_jiffies()`, this is worked out at build time for a constant.
    const TICK_NS: u64 = 1_000_000_000 / bindings::CONFIG_HZ as u64;

    timeout.as_nanos().max(0).unsigned_abs().div_ceil(TICK_NS) as Jiffies
}
