// SPDX-License-Identifier: GPL-2.0

//! Multicast groups.

use crate::{
    bindings,
    device::call::Call,
    verbs::{qp_extra::Membership, Qp, Verbs},
};
use kernel::{error::from_result, prelude::*};
use mad::{Gid, Lid};

/// Membership of unreliable datagram QPs in multicast groups.
pub trait Multicast: Verbs {
    /// Has packets for the group delivered to `qp`.
    fn attach(&self, qp: &Qp<Self>, group: Gid, lid: Lid) -> Result;

    /// Undoes [`Self::attach`]. The core will not destroy a QP for which this has failed.
    fn detach(&self, qp: &Qp<Self>, group: Gid, lid: Lid) -> Result;
}

/// # Safety
///
/// `qp` is a live QP of `T`, whose provider is still there.
unsafe fn leave<T: Multicast>(qp: *mut bindings::ib_qp, group: Gid, lid: Lid) {
    // SAFETY: By the caller's guarantee.
    let (qp, provider) = unsafe {
        let qp = Qp::<T>::from_raw(qp);
        (qp, qp.device().provider::<T>())
    };
    // The QP is destroyed next, whatever the answer.
    let _ = provider.detach(qp, group, lid);
}

/// Adds the operations of [`Multicast`] to `ops`.
pub(crate) fn install<T: Multicast>(ops: &mut bindings::ib_device_ops) {
    ops.attach_mcast = Some(change_membership::<T, true>);
    ops.detach_mcast = Some(change_membership::<T, false>);
}

/// # Safety
///
/// The core calls this as `attach_mcast` or `detach_mcast` of a device registered for `T`.
unsafe extern "C" fn change_membership<T: Multicast, const ATTACH: bool>(
    qp: *mut bindings::ib_qp,
    group: *mut bindings::ib_gid,
    lid: u16,
) -> c_int {
    from_result(|| {
        // SAFETY: The QP is one of `T`.
        let Ok(provider) = (unsafe { Call::<T>::enter(qp) }) else {
            // A leaked QP has left its groups. The core destroys it only once a detach succeeds.
            return if ATTACH { Err(ENODEV) } else { Ok(0) };
        };
        // SAFETY: The QP is live during the call, for which the core lends us `group`. Any 16 bytes
        // are a GID.
        let (qp, group) = unsafe { (Qp::<T>::from_raw(qp), Gid((*group).raw)) };
        let (lid, leave) = (Lid(lid), leave::<T>);
        let mut groups = qp.extra.groups.as_ref().ok_or(EINVAL)?.0.lock();
        if ATTACH {
            groups.reserve(1, GFP_KERNEL)?;
            provider.attach(qp, group, lid)?;
        } else {
            provider.detach(qp, group, lid)?;
        }
        groups.retain(|known| known.group != group);
        if ATTACH {
            groups.push_within_capacity(Membership { group, lid, leave })?;
        }
        Ok(0)
    })
}
