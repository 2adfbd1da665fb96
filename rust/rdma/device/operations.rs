// SPDX-License-Identifier: GPL-2.0

//! The callbacks by which ib_core reaches a [`Provider`].

use crate::{
    bindings,
    device::{
        call::Call, port::LinkLayer, provider::Provider, query::PortModify, user_data::UserData,
        Device,
    },
};
use kernel::{error::from_result, prelude::*, str::NullTerminatedFormatter};
use support::error::EOPNOTSUPP;

/// Adds the operations of [`Provider`] to `ops`.
pub(crate) fn install<T: Provider>(ops: &mut bindings::ib_device_ops) {
    ops.query_device = Some(query_device::<T>);
    ops.query_port = Some(query_port::<T>);
    ops.query_gid = Some(query_gid::<T>);
    ops.query_pkey = Some(query_pkey::<T>);
    ops.modify_port = Some(modify_port::<T>);
    ops.modify_device = Some(modify_device::<T>);
    ops.get_dev_fw_str = Some(firmware_version::<T>);
    ops.get_port_immutable = Some(super::port_immutable);
    ops.get_link_layer = Some(link_layer);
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
        if !udata.is_null() {
            // SAFETY: The data came with this verb.
            let data = unsafe { UserData::from_raw(udata) };
            // A provider has no private part in this query, so both buffers hold only zeroes.
            data.write(&data.read::<[u8; 0]>()?)?;
        }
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
        let port = provider.device.port(port)?;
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
        let port = provider.device.port(port)?;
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
        let change = PortModify::load(mask as u32, change);
        provider.modify_port(provider.device.port(port)?.number, &change)?;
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
/// The core calls this as `get_link_layer` of one of this crate's devices.
unsafe extern "C" fn link_layer(
    device: *mut bindings::ib_device,
    port: u32,
) -> bindings::rdma_link_layer {
    // SAFETY: The device is ours.
    let device = unsafe { Device::from_raw(device) };
    let Ok(_admitted) = device.inventory.calls.enter() else {
        return bindings::IB_LINK_LAYER_UNSPECIFIED;
    };
    let mut layers = device.state().ports.iter().map(|it| it.kind.link_layer());
    match device.port(port).map(|it| it.kind.link_layer()) {
        Ok(LinkLayer::InfiniBand) => bindings::IB_LINK_LAYER_INFINIBAND,
        Ok(LinkLayer::Ethernet) => bindings::IB_LINK_LAYER_ETHERNET,
        // The core asks about whichever port `query_qp` has named, even a bad one. With another
        // answer it could skip its check of a multicast LID at attach, refuse the same LID at
        // detach, and never be able to destroy the QP.
        Err(_) if layers.all(|it| it == LinkLayer::InfiniBand) => {
            bindings::IB_LINK_LAYER_INFINIBAND
        }
        Err(_) => bindings::IB_LINK_LAYER_UNSPECIFIED,
    }
}
