// SPDX-License-Identifier: GPL-2.0

//! Refuses SMB Direct and RTRS a PD, and recognises the PDs of RDS. Only the name of the module
//! that creates a PD tells these clients from the others.
//!
//! **Bug:** no capability says that a device has fast registration but no remote invalidation. SMB
//! Direct and RTRS assume remote invalidation, and the RTRS server divides by zero on a device
//! without fast registration. RDS creates regions at any process's request, and nothing tells those
//! from the kernel's own.
//!
//! **Without this file,** SMB Direct and RTRS would leave keys open to their peers, and a process
//! could use RDS to take all the regions that an adapter has for the kernel.
//!
//! **Patch:** none. It would take such a capability, and a mark on the regions of RDS.
//! `remote-invalidation.patch` adds neither: it makes three other clients test for this driver.

use crate::bindings;
use kernel::prelude::*;
use support::error::EOPNOTSUPP;

/// In Linux 7.0, SMB Direct is a part of `cifs` and of `ksmbd`. Only that release needs those
/// names.
const REFUSED: [&CStr; 4] = [c"smbdirect", c"cifs", c"ksmbd", c"rtrs_core"];

/// Returns the name of the module for which a domain is made, if that is a kernel client.
///
/// # Safety
///
/// The core is creating `pd`, or has done so, and does not free it during `'a`.
unsafe fn client_of<'a>(pd: *const bindings::ib_pd) -> Option<&'a CStr> {
    // SAFETY: The core sets the name first, and the client's module outlasts its domain.
    unsafe {
        let name = (*pd).res.kern_name;
        (!name.is_null()).then(|| CStr::from_char_ptr(name))
    }
}

/// Refuses a new PD on `device` to a client that takes remote invalidation for granted.
///
/// # Safety
///
/// The core is creating `pd`.
pub(crate) unsafe fn admit_client(
    device: &kernel::device::Device,
    pd: *const bindings::ib_pd,
) -> Result {
    // SAFETY: By the caller's guarantee.
    let client = unsafe { client_of(pd) };
    let Some(client) = client.filter(|name| REFUSED.contains(name)) else {
        return Ok(());
    };
    support::ratelimited!(dev_warn!(
        device,
        "{client} is refused: it needs remote invalidation, which this device lacks\n"
    ));
    Err(EOPNOTSUPP)
}

/// Returns whether a PD belongs to RDS.
///
/// # Safety
///
/// `pd` is live.
pub(crate) unsafe fn is_rds(pd: *const bindings::ib_pd) -> bool {
    // SAFETY: By the caller's guarantee.
    unsafe { client_of(pd) == Some(c"rds_rdma") }
}
