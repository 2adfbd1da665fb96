// SPDX-License-Identifier: GPL-2.0

//! The core's device, and what this crate keeps for it.

use crate::{
    agent::Agents, bindings, calls::Calls, inventory::Inventory, iwarp::QpTable,
    mappings::Mappings, port::PortInfo, sysfs::Tables, Pkey, PortNumber, Provider,
};
use kernel::{device, error::to_result, prelude::*, sync::Mutex, types::Opaque};

/// What callbacks need besides the provider.
///
/// The core's device can outlive its registration, and the module. So it only points to this,
/// which the registration owns.
#[pin_data]
pub(crate) struct State {
    /// The ports, in order. Never empty.
    pub(crate) ports: KVec<PortInfo>,
    /// The queue pairs that the iWARP connection manager may ask for, on a device that it serves.
    pub(crate) connectable: Option<Pin<KBox<QpTable>>>,
    /// The most pages in a fast registration; 0 if the device has none.
    pub(crate) max_fast_pages: u32,
    pub(crate) sysfs: Tables,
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
/// `provider` and `state` are valid until `retire` has returned. After that, a reference
/// to a `Device` exists only in a late verb, which uses nothing but `calls` and `inventory`.
#[repr(C)]
pub struct Device {
    pub(crate) raw: Opaque<bindings::ib_device>,
    pub(crate) provider: *const c_void,
    pub(crate) state: *const State,
    pub(crate) calls: Calls,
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
    /// A [`Registration`](crate::Registration) made `raw`, whose memory lasts for `'a`. So does the
    /// registration, unless the caller keeps to what the invariants allow a late verb.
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
    pub(crate) unsafe fn provider<T: Provider>(&self) -> &T {
        // SAFETY: By the invariants and the caller's guarantee.
        unsafe { &*self.provider.cast() }
    }

    #[inline]
    pub(crate) fn state(&self) -> &State {
        // SAFETY: By the invariants.
        unsafe { &*self.state }
    }

    /// Looks up a port by the core's number for it.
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
