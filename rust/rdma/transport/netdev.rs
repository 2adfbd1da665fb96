// SPDX-License-Identifier: GPL-2.0

//! Ports that run over a network device.

use crate::{
    bindings,
    device::{provider::Provider, Device},
};
use core::ptr::NonNull;
use kernel::{error::from_result, prelude::*};
use mad::{Gid, PortNumber};

/// A counted reference to a network device.
///
/// A network device cannot be unregistered while it is held, as it is by a port that is tied to
/// it. Its owner must therefore drop the RDMA device's registration first.
///
/// # Invariants
///
/// The value owns a reference to the device.
pub struct NetDevice(NonNull<bindings::net_device>);

// SAFETY: Any task may drop the reference.
unsafe impl Send for NetDevice {}
// SAFETY: What a shared reference allows is safe from any task.
unsafe impl Sync for NetDevice {}

impl NetDevice {
    /// Looks a device up by its name in the initial namespace.
    pub fn by_name(name: &CStr) -> Result<Self> {
        // SAFETY: The name is a valid string.
        let raw = unsafe { bindings::rust_rdma_netdev_get(name.as_char_ptr()) };
        // INVARIANT: The lookup has taken a reference.
        NonNull::new(raw).map(Self).ok_or(ENODEV)
    }

    /// Returns the first six bytes of the hardware address.
    pub fn mac(&self) -> [u8; 6] {
        // SAFETY: We hold a reference, and the address's buffer always has `MAX_ADDR_LEN` bytes.
        unsafe {
            bindings::rust_rdma_netdev_address(self.as_raw())
                .cast::<[u8; 6]>()
                .read_volatile()
        }
    }

    pub(crate) fn as_raw(&self) -> *mut bindings::net_device {
        self.0.as_ptr()
    }
}

impl Clone for NetDevice {
    fn clone(&self) -> Self {
        // SAFETY: We hold a reference.
        unsafe { bindings::rust_rdma_netdev_hold(self.as_raw()) };
        // INVARIANT: We have just taken another.
        Self(self.0)
    }
}

impl Drop for NetDevice {
    fn drop(&mut self) {
        // SAFETY: By the invariants.
        unsafe { bindings::rust_rdma_netdev_put(self.as_raw()) };
    }
}

c_enum! {
    /// The encapsulation that a GID stands for.
    pub enum GidType {
        /// InfiniBand, or iWARP.
        InfiniBand = IB_GID_TYPE_IB,
        /// RoCE version 1.
        RoceV1 = IB_GID_TYPE_ROCE,
        /// RoCE version 2.
        RoceV2 = IB_GID_TYPE_ROCE_UDP_ENCAP,
    }
}

/// The tie between a port and a network device.
#[doc(alias = "ib_device_set_netdev")]
pub trait NetdevBinding: Provider {
    /// Returns the network device of a port. Asked once, before registration.
    fn netdev(&self, port: PortNumber) -> Result<NetDevice>;

    /// Enters a GID, which the core has derived from the network device, in a RoCE port's table.
    fn add_gid(&self, _port: PortNumber, _index: u16, _gid: Gid, _kind: GidType) -> Result {
        Ok(())
    }

    /// Undoes [`Self::add_gid`].
    fn remove_gid(&self, _port: PortNumber, _index: u16) {}
}

/// [`NetdevBinding`], for code that does not know that `T` has it.
pub(crate) struct Lookup<T> {
    pub(crate) find: fn(&T, PortNumber) -> Result<NetDevice>,
    pub(crate) install: fn(&mut bindings::ib_device_ops),
}

/// Adds the operations of [`NetdevBinding`] to `ops`.
pub(crate) fn install<T: NetdevBinding>(ops: &mut bindings::ib_device_ops) {
    ops.add_gid = Some(change_gid::<T, true>);
    ops.del_gid = Some(change_gid::<T, false>);
}

/// # Safety
///
/// The core calls this as `add_gid` or `del_gid` of a device registered for `T`.
unsafe extern "C" fn change_gid<T: NetdevBinding, const ADD: bool>(
    entry: *const bindings::ib_gid_attr,
    _context: *mut *mut c_void,
) -> c_int {
    // SAFETY: The core lends us an entry of one of our devices; any 16 bytes are a GID.
    let (device, port, index, gid, kind) = unsafe {
        (
            Device::from_raw((*entry).device),
            (*entry).port_num,
            (*entry).index,
            Gid((*entry).gid.raw),
            GidType::from_raw((*entry).gid_type),
        )
    };
    // SAFETY: The device is `T`'s.
    let provider = unsafe { device.provider::<T>() };
    from_result(|| {
        let port = device.port(port)?.number;
        if ADD {
            provider.add_gid(port, index, gid, kind.ok_or(EINVAL)?)?;
        } else {
            provider.remove_gid(port, index);
        }
        Ok(0)
    })
}
