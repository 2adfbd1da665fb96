// SPDX-License-Identifier: GPL-2.0

//! Takes a reference to a device's network namespace, so that the next device can be registered
//! there.
//!
//! **Bug:** ib_core gives a driver no way to take such a reference. The lock that keeps a device
//! from moving meanwhile, `unregistration_lock`, is meant for ib_core alone.
//!
//! **Without this file,** a device that is registered again after a failure would leave its
//! container.
//!
//! **Patch:** none. ib_core would have to export a function that takes the reference.

use crate::bindings;
use core::ptr::NonNull;
use kernel::sync::Mutex;

/// A counted reference to a network namespace.
pub(crate) struct Namespace(NonNull<bindings::net>);

// SAFETY: Any task may drop the reference.
unsafe impl Send for Namespace {}

impl Namespace {
    /// Returns the namespace of a registered device, unless that namespace is ending.
    ///
    /// # Safety
    ///
    /// `raw` is registered.
    pub(crate) unsafe fn of(raw: *mut bindings::ib_device) -> Option<Self> {
        // SAFETY: A namespace is not freed before it has moved its registered devices out, for
        // which it takes this lock.
        unsafe {
            let _no_move = Mutex::from_raw((&raw mut (*raw).unregistration_lock).cast()).lock();
            NonNull::new(bindings::rust_rdma_device_maybe_get_net(raw)).map(Self)
        }
    }

    pub(crate) fn as_raw(&self) -> *mut bindings::net {
        self.0.as_ptr()
    }
}

impl Drop for Namespace {
    fn drop(&mut self) {
        // SAFETY: We hold a reference.
        unsafe { bindings::rust_rdma_put_net(self.0.as_ptr()) };
    }
}
