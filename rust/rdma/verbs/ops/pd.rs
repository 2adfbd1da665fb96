// SPDX-License-Identifier: GPL-2.0

//! Protection domains.

use crate::{
    bindings,
    device::call::Call,
    verbs::{
        object::{self, Object, Release},
        user::User,
        Pd, Verbs,
    },
    workarounds::{clients, leaks},
};
use kernel::{
    error::from_result,
    prelude::*,
    sync::{atomic::Atomic, Arc},
};

impl<X, D> Object<bindings::ib_pd, X, D> {
    /// Returns whether the domain belongs to a kernel client that creates regions at any process's
    /// request. RDS does so for each buffer that a socket exports.
    pub fn serves_processes(&self) -> bool {
        // SAFETY: The domain is live.
        unsafe { clients::is_rds(self.as_raw()) }
    }
}

/// Adds the operations on protection domains to `ops`.
pub(crate) fn install<T: Verbs>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_pd = Pd::<T>::SIZE;
    ops.alloc_pd = Some(create_pd::<T>);
    ops.dealloc_pd = Some(destroy_pd::<T>);
}

/// # Safety
///
/// The core calls this as `alloc_pd` of a device registered for `T`.
unsafe extern "C" fn create_pd<T: Verbs>(
    pd: *mut bindings::ib_pd,
    udata: *mut bindings::ib_udata,
) -> c_int {
    from_result(|| {
        // SAFETY: The PD and the request are for a device of `T`.
        let (provider, user) = unsafe { (Call::<T>::enter(pd)?, User::from_raw(udata)?) };
        let mut writable = None;
        if user.is_none() {
            // SAFETY: The core is creating the PD.
            unsafe { clients::admit_client(provider.device.as_ref(), pd) }?;
            // See `QpRules::writable`.
            writable = Some(Arc::new(Atomic::new(false), GFP_KERNEL)?);
        }
        let data = provider.create_pd(user)?;
        // SAFETY: The core allocated `size_ib_pd` bytes, has not yet shown them to anyone, and
        // calls `dealloc_pd` before it frees them.
        unsafe { Pd::<T>::fill::<T>(pd, writable, data) };
        Ok(0)
    })
}

/// Refuses while the domain has objects, which the core checks only for a process.
///
/// # Safety
///
/// The core calls this as `dealloc_pd` of a device registered for `T`.
unsafe extern "C" fn destroy_pd<T: Verbs>(
    pd: *mut bindings::ib_pd,
    udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The domain is live.
    if unsafe { leaks::is_in_use(pd) } {
        return EBUSY.to_errno();
    }
    // SAFETY: By the caller's guarantee.
    unsafe { object::destroy_operation::<T, _>(pd, udata) }
}

impl<T: Verbs> Release<T> for bindings::ib_pd {
    const RESOURCE: Option<usize> = Some(core::mem::offset_of!(Self, res));

    #[inline]
    unsafe fn release(provider: &T, this: *mut Self) {
        // SAFETY: By the caller's guarantee.
        provider.destroy_pd(unsafe { Pd::<T>::take(this) }.1);
    }
}
