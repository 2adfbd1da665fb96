// SPDX-License-Identifier: GPL-2.0

//! What every provider has, whatever its ports are.

use crate::{
    bindings,
    calls::Call,
    device::Device,
    query::{DeviceAttributes, PortAttributes, PortModify},
    sysfs::Attribute,
    Gid, LinkLayer, Pkey, PortNumber,
};
use kernel::{error::from_result, fmt, prelude::*, str::NullTerminatedFormatter};

/// The NodeDescription attribute: UTF-8 text, padded with zeroes.
pub type NodeDescription = [u8; bindings::IB_DEVICE_NODE_DESC_MAX as usize];

/// A driver's state for one device, and the operations that every device has.
///
/// Port numbers are those of the device's ports, and table indices lie within the [`Tables`] of
/// that port.
///
/// [`Tables`]: crate::Tables
#[doc(alias = "ib_device_ops")]
pub trait Provider: Send + Sync + Sized + 'static {
    /// The driver's files in `/sys/class/infiniband/DEVICE`.
    const ATTRIBUTES: &'static [Attribute<Self>] = &[];

    /// The names of the counters that `rdma statistic` shows for each port.
    const COUNTERS: &'static [&'static CStr] = &[];

    /// Returns the device's identity and limits.
    fn query_device(&self) -> Result<DeviceAttributes>;

    /// Returns a port's present state.
    fn query_port(&self, port: PortNumber) -> Result<PortAttributes>;

    /// Returns an entry of a port's GID table. The core fills a RoCE port's table by itself.
    ///
    /// An unused entry has the subnet prefix too: the core takes that from the last one.
    fn query_gid(&self, port: PortNumber, index: u16) -> Result<Gid>;

    /// Returns an entry of a port's partition table.
    fn query_pkey(&self, port: PortNumber, index: u16) -> Result<Pkey>;

    /// Changes what a port advertises. `ib_cm` attaches only to ports on which this succeeds.
    fn modify_port(&self, port: PortNumber, change: &PortModify) -> Result;

    /// Takes on a new node description. If this succeeds, sysfs shows the new text, and a device with
    /// [`Builder::mad_agents`](crate::Builder::mad_agents) tells its subnet managers by trap 144.
    fn set_node_description(&self, _description: &NodeDescription) -> Result {
        Err(EOPNOTSUPP)
    }

    /// Writes the firmware's version for sysfs and netlink, which keep 31 bytes of it.
    fn firmware_version(&self, _out: &mut dyn fmt::Write) -> fmt::Result {
        Ok(())
    }

    /// Fills `values` with the counters, in the order of [`Self::COUNTERS`].
    #[doc(alias = "get_hw_stats")]
    fn read_counters(&self, _port: PortNumber, _values: &mut [u64]) {}
}

/// Adds the operations of [`Provider`] to `ops`.
pub(crate) fn install<T: Provider>(ops: &mut bindings::ib_device_ops) {
    ops.query_device = Some(query_device::<T>);
    ops.query_port = Some(query_port::<T>);
    ops.query_gid = Some(query_gid::<T>);
    ops.query_pkey = Some(query_pkey::<T>);
    ops.modify_port = Some(modify_port::<T>);
    ops.modify_device = Some(modify_device::<T>);
    ops.get_dev_fw_str = Some(firmware_version::<T>);
    ops.get_port_immutable = Some(port_immutable);
    ops.get_link_layer = Some(link_layer);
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
/// The core calls this as `query_device` of a device registered for `T`.
unsafe extern "C" fn query_device<T: Provider>(
    device: *mut bindings::ib_device,
    out: *mut bindings::ib_device_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    from_result(|| {
        // SAFETY: The device is `T`'s, and the core lends us `out` for the call.
        let (provider, out) = unsafe { (Call::<T>::enter(device)?, &mut *out) };
        // SAFETY: `udata` is null or valid.
        kernel::error::to_result(unsafe { bindings::rust_rdma_no_udata_io(udata) })?;
        provider.query_device()?.store(out);
        out.max_fast_reg_page_list_len = provider.device.state().max_fast_pages;
        if out.max_fast_reg_page_list_len != 0 {
            out.device_cap_flags |= bindings::IB_DEVICE_MEM_MGT_EXTENSIONS as u64;
        }
        Ok(0)
    })
}

/// # Safety
///
/// The core calls this as `query_port` of a device registered for `T`.
unsafe extern "C" fn query_port<T: Provider>(
    device: *mut bindings::ib_device,
    port: u32,
    out: *mut bindings::ib_port_attr,
) -> c_int {
    from_result(|| {
        // SAFETY: The device is `T`'s, and the core lends us `out` for the call.
        let (provider, out) = unsafe { (Call::<T>::enter(device)?, &mut *out) };
        let device = provider.device;
        let port = device.port(port)?;
        provider.query_port(port.number)?.store(port, out);
        Ok(0)
    })
}

/// # Safety
///
/// The core calls this as `query_gid` of a device registered for `T`.
unsafe extern "C" fn query_gid<T: Provider>(
    device: *mut bindings::ib_device,
    port: u32,
    index: c_int,
    out: *mut bindings::ib_gid,
) -> c_int {
    from_result(|| {
        // SAFETY: The device is `T`'s, and the core lends us `out` for the call.
        let (provider, out) = unsafe { (Call::<T>::enter(device)?, &mut *out) };
        let device = provider.device;
        let port = device.port(port)?;
        let index = u16::try_from(index)?;
        if index >= port.tables.gids {
            return Err(EINVAL);
        }
        out.raw = provider.query_gid(port.number, index)?.0;
        Ok(0)
    })
}

/// # Safety
///
/// The core calls this as `query_pkey` of a device registered for `T`.
unsafe extern "C" fn query_pkey<T: Provider>(
    device: *mut bindings::ib_device,
    port: u32,
    index: u16,
    out: *mut u16,
) -> c_int {
    from_result(|| {
        // SAFETY: The device is `T`'s.
        let provider = unsafe { Call::<T>::enter(device) }?;
        let port = provider.device.port(port)?;
        if index >= port.tables.pkeys {
            return Err(EINVAL);
        }
        let pkey = provider.query_pkey(port.number, index)?;
        // SAFETY: The core lends us `out` for the call.
        unsafe { out.write(pkey.0) };
        Ok(0)
    })
}

/// # Safety
///
/// The core calls this as `modify_port` of a device registered for `T`.
unsafe extern "C" fn modify_port<T: Provider>(
    device: *mut bindings::ib_device,
    port: u32,
    mask: c_int,
    change: *mut bindings::ib_port_modify,
) -> c_int {
    from_result(|| {
        // SAFETY: The device is `T`'s, and the core lends us `change` for the call.
        let (provider, change) = unsafe { (Call::<T>::enter(device)?, &*change) };
        let device = provider.device;
        let change = PortModify::load(mask as u32, change);
        provider.modify_port(device.port(port)?.number, &change)?;
        Ok(0)
    })
}

/// # Safety
///
/// The core calls this as `modify_device` of a device registered for `T`.
unsafe extern "C" fn modify_device<T: Provider>(
    device: *mut bindings::ib_device,
    mask: c_int,
    change: *mut bindings::ib_device_modify,
) -> c_int {
    from_result(|| {
        // SAFETY: The device is `T`'s, and the core lends us `change` for the call.
        let (provider, change) = unsafe { (Call::<T>::enter(device)?, &*change) };
        let device = provider.device;
        if mask as u32 != bindings::IB_DEVICE_MODIFY_NODE_DESC {
            return Err(EOPNOTSUPP);
        }
        let _only_writer = device.state().description_lock.lock();
        provider.set_node_description(&change.node_desc)?;
        // SAFETY: The field is the driver's to write, and the lock keeps other writers out.
        unsafe { (&raw mut (*device.as_raw()).node_desc).write_volatile(change.node_desc) };
        let (agents, ports) = (&device.state().agents, &device.state().ports);
        for port in ports.iter().filter(|_| agents.are_wanted()) {
            // A subnet manager that misses the trap learns of the change at its next heavy sweep.
            let _ = (provider.query_port(port.number))
                .and_then(|state| agents.announce_description(device, port.number, &state));
        }
        Ok(0)
    })
}

/// # Safety
///
/// The core calls this as `get_dev_fw_str` of a device registered for `T`.
unsafe extern "C" fn firmware_version<T: Provider>(
    device: *mut bindings::ib_device,
    out: *mut c_char,
) {
    // SAFETY: The device is `T`'s.
    let provider = unsafe { Call::<T>::enter(device) };
    let mut text = [0; bindings::RUST_RDMA_FW_VERSION_NAME_MAX as usize];
    if let (Ok(provider), Some(mut writer)) = (provider, NullTerminatedFormatter::new(&mut text)) {
        // A version that does not fit ends with the last piece that does.
        let _ = provider.firmware_version(&mut writer);
    }
    // SAFETY: The core's buffer holds `IB_FW_VERSION_NAME_MAX` bytes.
    unsafe { out.copy_from_nonoverlapping(text.as_ptr(), text.len()) };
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

/// # Safety
///
/// The core calls this as `get_link_layer` of one of this crate's devices.
unsafe extern "C" fn link_layer(
    device: *mut bindings::ib_device,
    port: u32,
) -> bindings::rdma_link_layer {
    // SAFETY: The device is ours.
    let device = unsafe { Device::from_raw(device) };
    let Ok(_running) = device.calls.enter() else {
        return bindings::IB_LINK_LAYER_UNSPECIFIED;
    };
    let mut layers = device.state().ports.iter().map(|it| it.kind.link_layer());
    match device.port(port) {
        Ok(port) => port.kind.link_layer() as u32,
        // The core asks about whichever port `query_qp` has named, and checks a multicast LID only
        // for InfiniBand. If it checks at detach what it let pass at attach, it keeps the QP for good.
        Err(_) if layers.all(|it| it == LinkLayer::InfiniBand) => LinkLayer::InfiniBand as u32,
        Err(_) => bindings::IB_LINK_LAYER_UNSPECIFIED,
    }
}
