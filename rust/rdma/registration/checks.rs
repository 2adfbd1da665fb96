// SPDX-License-Identifier: GPL-2.0

//! What the description of a device must satisfy.

use crate::{
    device::{
        port::{NodeType, PortInfo, PortKind},
        provider::Provider,
    },
    registration::port::Port,
};
use kernel::{device, prelude::*};
use mad::PortNumber;

/// The highest port number that the specification allows.
const MAX_PORTS: usize = 254;

/// Makes sure that the name is harmless as a format for one integer.
#[inline(never)]
pub(super) fn check_name(name: &CStr, parent: &device::Device) -> Result {
    let mut conversions = name.to_bytes().split(|&byte| byte == b'%').skip(1);
    let harmless = conversions.next().is_none_or(|rest| rest.starts_with(b"d"));
    if harmless && conversions.next().is_none() {
        return Ok(());
    }
    dev_err!(
        parent,
        "the name {} may hold one %d, and no other %\n",
        name
    );
    Err(EINVAL)
}

/// Numbers the ports, and checks that they can be on one device and have what they need.
/// `has_verbs` says whether the device offers anything that needs verbs.
#[inline(never)]
pub(super) fn check_ports<T: Provider>(
    described: &[Port<T>],
    has_verbs: bool,
    parent: &device::Device,
) -> Result<(NodeType, KVec<PortInfo>)> {
    let refuse = |reason: kernel::fmt::Arguments<'_>| {
        dev_err!(parent, "cannot register: {}\n", reason);
        Err(EINVAL)
    };
    let count = described.len();
    let (Some(first), ..=MAX_PORTS) = (described.first().map(Port::kind), count) else {
        return refuse(fmt!("a device has 1 to {} ports, not {}", MAX_PORTS, count));
    };

    let mut ports = KVec::with_capacity(count, GFP_KERNEL)?;
    for (port, position) in described.iter().zip(1..=u8::MAX) {
        let name = port.kind.name();
        if port.kind.node_type() != first.node_type() {
            return refuse(fmt!(
                "port {} ({}) cannot share a device with port 1 ({})",
                position,
                name,
                first.name()
            ));
        }
        let info = PortInfo {
            number: PortNumber(if first == PortKind::Switch {
                0
            } else {
                position
            }),
            kind: port.kind,
            tables: port.tables,
        };
        if let Some(need) = info.unmet_need() {
            return refuse(fmt!("port {} ({}) needs {}", info.number.0, name, need));
        }
        ports.push_within_capacity(info)?;
    }

    if first == PortKind::Switch {
        if count > 1 {
            return refuse(fmt!("port 0 (switch) must be the only port"));
        }
        if has_verbs {
            return refuse(fmt!("port 0 (switch) can have no verbs"));
        }
    }
    Ok((first.node_type(), ports))
}
