// SPDX-License-Identifier: GPL-2.0

//! The driver's reference to its `ib_device`.

use crate::{bindings, device::Device, workarounds::leaks};
use core::ptr::NonNull;
use kernel::{device, prelude::*};

/// The driver's reference to the core's device.
///
/// # Invariants
///
/// The device came from `ib_alloc_device()`, and its provider and state outlive this value.
pub(super) struct Allocation(pub(super) NonNull<Device>);

// SAFETY: Any task may release the device.
unsafe impl Send for Allocation {}
// SAFETY: `Device` is `Sync`.
unsafe impl Sync for Allocation {}

impl Allocation {
    pub(super) fn device(&self) -> &Device {
        // SAFETY: By the invariants.
        unsafe { self.0.as_ref() }
    }

    pub(super) fn raw(&self) -> *mut bindings::ib_device {
        self.device().as_raw()
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: The device was never registered, or its registration has just ended.
        let leaked = unsafe { self.device().inventory.retire(self.raw()) };
        if leaked != 0 {
            let device: &device::Device = self.device().as_ref();
            dev_warn!(
                device,
                "destroyed {leaked} objects that clients had leaked\n"
            );
            // SAFETY: By the invariants.
            unsafe { leaks::keep_device(self.raw()) };
        }
        // SAFETY: The device is not registered, and this is the driver's last use of it.
        unsafe { bindings::ib_dealloc_device(self.raw()) };
    }
}
