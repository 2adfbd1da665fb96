// SPDX-License-Identifier: GPL-2.0

//! ib_core's `ib_device`, and what this crate keeps for it.

pub(crate) mod address;
pub(crate) mod agent;
pub(crate) mod agents;
pub(crate) mod call;
pub(crate) mod counters;
pub(crate) mod event;
pub(crate) mod operations;
pub(crate) mod port;
pub(crate) mod provider;
pub(crate) mod query;
pub(crate) mod roster;
pub(crate) mod sysfs;
pub(crate) mod user_data;

use crate::{
    bindings,
    device::{agents::Agents, port::PortInfo, sysfs::SysfsTables},
    workarounds::{inventory::Inventory, mappings::Mappings},
};
use kernel::{
    device,
    error::{from_result, to_result},
    prelude::*,
    sync::Mutex,
    types::Opaque,
};
use mad::{Pkey, PortNumber};
use support::table::NumberTable;

/// A QP that the iWARP connection manager can look up. It is withdrawn from [`State::connectable`]
/// before it is destroyed.
#[derive(Clone)]
pub(crate) struct Connectable(pub(crate) *mut bindings::ib_qp);

// SAFETY: The core uses QPs from any task.
unsafe impl Send for Connectable {}

/// What callbacks need besides the provider.
///
/// The `ib_device` can outlive its registration, and even the module. So the registration owns this
/// state, and the device only points to it.
#[pin_data]
pub(crate) struct State {
    /// The ports, in order. Never empty.
    pub(crate) ports: KVec<PortInfo>,
    /// The queue pairs that the iWARP connection manager may ask for, on a device that it serves.
    pub(crate) connectable: Option<Pin<KBox<NumberTable<Connectable>>>>,
    /// The most pages in a fast registration; 0 if the device has none.
    pub(crate) max_fast_pages: u32,
    pub(crate) sysfs: SysfsTables,
    #[pin]
    pub(crate) agents: Agents,
    #[pin]
    pub(crate) mappings: Mappings,
    #[pin]
    pub(crate) description_lock: Mutex<()>,
}

/// A registered RDMA device.
///
/// # Invariants
///
/// `provider` and `state` are valid until `Inventory::retire` has returned. After that, a
/// reference to a `Device` exists only in a late verb: one that a client calls after
/// unregistration. Such a verb uses nothing but `inventory`.
#[repr(C)]
pub struct Device {
    pub(crate) raw: Opaque<bindings::ib_device>,
    pub(crate) provider: *const c_void,
    pub(crate) state: *const State,
    pub(crate) inventory: Inventory,
}

// SAFETY: The core synchronises access to its part. The pointers never change, and lead to data
// that is `Sync`. The rest has its own locking.
unsafe impl Sync for Device {}

impl Device {
    /// Borrows a device.
    ///
    /// # Safety
    ///
    /// A [`Registration`](crate::Registration) made `raw`, whose memory lasts for `'a`. Either the
    /// registration lasts for `'a` too, or the caller uses only what the invariants allow a late
    /// verb.
    #[inline]
    pub(crate) unsafe fn from_raw<'a>(raw: *const bindings::ib_device) -> &'a Self {
        // SAFETY: By the caller's guarantee; the core's part is the first field.
        unsafe { &*raw.cast() }
    }

    #[inline]
    pub(crate) fn as_raw(&self) -> *mut bindings::ib_device {
        self.raw.get()
    }

    /// Returns the provider.
    ///
    /// # Safety
    ///
    /// The device was registered for `T`.
    #[inline]
    pub(crate) unsafe fn provider<T>(&self) -> &T {
        // SAFETY: By the invariants and the caller's guarantee.
        unsafe { &*self.provider.cast() }
    }

    #[inline]
    pub(crate) fn state(&self) -> &State {
        // SAFETY: By the invariants.
        unsafe { &*self.state }
    }

    /// Looks up a port by the core's number for it.
    #[inline]
    pub(crate) fn port(&self, number: u32) -> Result<&PortInfo> {
        let mut ports = self.state().ports.iter();
        ports
            .find(|port| u32::from(port.number.0) == number)
            .ok_or(EINVAL)
    }

    /// Returns an entry of the core's copy of a partition table. Does not sleep.
    pub fn cached_pkey(&self, port: PortNumber, index: u16) -> Result<Pkey> {
        let mut pkey = 0;
        // SAFETY: Objects and registrations, which lend out devices, exist only once the core has
        // set up its cache. The function checks the port and the index.
        to_result(unsafe {
            bindings::ib_get_cached_pkey(self.as_raw(), port.0.into(), index.into(), &mut pkey)
        })?;
        Ok(Pkey(pkey))
    }
}

impl AsRef<device::Device> for Device {
    fn as_ref(&self) -> &device::Device {
        // SAFETY: The core's device embeds a reference-counted `struct device`.
        unsafe { device::Device::from_raw(bindings::rust_rdma_device_dev(self.as_raw())) }
    }
}

/// Returns whether `device` is one of this module's.
///
/// # Safety
///
/// `device` is registered, by any driver.
pub(crate) unsafe fn is_ours(device: *const bindings::ib_device) -> bool {
    // SAFETY: By the caller's guarantee, the table is complete and does not change.
    let theirs = unsafe { (*device).ops.get_port_immutable };
    theirs.is_some_and(|theirs| core::ptr::eq(theirs as *const (), port_immutable as *const ()))
}

/// # Safety
///
/// The core calls this as `get_port_immutable` of one of this crate's devices.
unsafe extern "C" fn port_immutable(
    device: *mut bindings::ib_device,
    port: u32,
    out: *mut bindings::ib_port_immutable,
) -> c_int {
    // SAFETY: The device is ours, and the core lends us `out` for the call.
    let (device, out) = unsafe { (Device::from_raw(device), &mut *out) };
    from_result(|| {
        let port = device.port(port)?;
        *out = bindings::ib_port_immutable {
            pkey_tbl_len: port.tables.pkeys.into(),
            gid_tbl_len: port.tables.gids.into(),
            core_cap_flags: port.kind.core_flags(),
            max_mad_size: port.kind.mad_size(),
        };
        Ok(0)
    })
}
