// SPDX-License-Identifier: GPL-2.0

//! Keeps a leaked object's PD and device from being freed, and takes the object out of ib_core's
//! tables of resources.
//!
//! **Bug:** ib_core frees a kernel client's PD without checking that it is unused, and frees a
//! device's tables of resources while leaked objects are still in them. IPoIB brings both about
//! when a peer in connected mode has fallen silent.
//!
//! **Without this file,** destroying such an object later would write to freed memory.
//!
//! **Patch:** `ipoib-silent-peer.patch` ends the one known leak.

use crate::bindings;
use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};

/// Returns whether objects still refer to a PD, which must then not be freed.
///
/// # Safety
///
/// `pd` is live.
#[inline]
pub(crate) unsafe fn is_in_use(pd: *mut bindings::ib_pd) -> bool {
    // SAFETY: The PD is live, and ib_core accesses this counter only atomically.
    unsafe { Atomic::from_ptr(&raw mut (*pd).usecnt.counter) }.load(Relaxed) != 0
}

/// Takes an object out of its device's tables of resources, unless it is out already. Only
/// ib_core's private header declares the function for that.
///
/// # Safety
///
/// `resource` is null, or belongs to a live object for which [`is_being_destroyed`] is false.
pub(crate) unsafe fn untrack(resource: *mut bindings::rdma_restrack_entry) {
    if !resource.is_null() {
        // SAFETY: By the caller's guarantee.
        unsafe { bindings::rdma_restrack_del(resource) };
    }
}

/// Returns whether ib_core has begun to destroy an object, and is about to call the verb for that.
///
/// # Safety
///
/// `resource` is null, or belongs to an object that has not been freed.
pub(crate) unsafe fn is_being_destroyed(resource: *mut bindings::rdma_restrack_entry) -> bool {
    // SAFETY: By the caller's guarantee. `rdma_restrack_begin_del()` leaves an entry in this state.
    unsafe {
        !resource.is_null()
            && (&raw const (*resource).valid).read_volatile()
            && bindings::rust_rdma_restrack_references(resource) == 0
    }
}

/// Tells kmemleak that an allocation is never freed on purpose.
pub(crate) fn keep_for_good(memory: *const c_void) {
    // SAFETY: The function only looks the address up.
    unsafe { bindings::rust_rdma_not_leak(memory) };
}

/// Takes references to a device and to its DMA device, which are never dropped. Leaked objects
/// point to the device, and their buffers may be mapped for the DMA device. No code of this module
/// runs when the last such object is destroyed, so nothing could drop the references then.
///
/// # Safety
///
/// `device` is valid.
pub(crate) unsafe fn keep_device(device: *mut bindings::ib_device) {
    // SAFETY: The first device is valid, and the second valid or null.
    unsafe {
        kernel::bindings::get_device(bindings::rust_rdma_device_dev(device));
        kernel::bindings::get_device((*device).dma_device);
    }
    keep_for_good(device.cast());
}
