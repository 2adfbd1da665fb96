// SPDX-License-Identifier: GPL-2.0

//! Address handles.

use crate::{
    bindings,
    device::{address::AddressVector, call::Call},
    verbs::{
        object::{self, Release},
        Ah, Pd, Verbs,
    },
};
use kernel::{error::from_result, prelude::*};

/// Adds the operations on address handles to `ops`.
pub(crate) fn install<T: Verbs>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_ah = Ah::<T>::SIZE;
    ops.create_ah = Some(create::<T>);
    ops.query_ah = Some(query::<T>);
    ops.destroy_ah = Some(destroy::<T>);
}

/// # Safety
///
/// The core calls this as `create_ah` of a device registered for `T`.
unsafe extern "C" fn create<T: Verbs>(
    ah: *mut bindings::ib_ah,
    wanted: *mut bindings::rdma_ah_init_attr,
    _udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The core lends us `wanted` for the call.
    let wanted = unsafe { &*wanted };
    let flags = match wanted.flags & bindings::RDMA_CREATE_AH_SLEEPABLE {
        0 => GFP_ATOMIC,
        _ => GFP_KERNEL,
    };
    from_result(|| {
        // SAFETY: The handle is for a PD of `T`, which is live during the call.
        let (provider, pd) = unsafe { (Call::<T>::enter(ah)?, Pd::<T>::from_raw((*ah).pd)) };
        // SAFETY: The core has resolved the path, and holds its source GID during the call.
        let address = unsafe { AddressVector::load(pd.device(), &*wanted.ah_attr) }?;
        let data = provider.create_ah(pd, &address, flags)?;
        // SAFETY: The core allocated `size_ib_ah` bytes, has not yet shown them to anyone, and
        // calls `destroy` before it frees them.
        unsafe { Ah::<T>::fill::<T>(ah, (), data) };
        Ok(0)
    })
}

/// # Safety
///
/// The core calls this as `query_ah` of a device registered for `T`.
unsafe extern "C" fn query<T: Verbs>(
    ah: *mut bindings::ib_ah,
    out: *mut bindings::rdma_ah_attr,
) -> c_int {
    from_result(|| {
        // SAFETY: The handle is one of `T`, and live during the call.
        let (provider, ah) = unsafe { (Call::<T>::enter(ah)?, Ah::<T>::from_raw(ah)) };
        let address = provider.query_ah(ah)?.to_raw(ah.device());
        // SAFETY: The core lends us `out` for writing.
        unsafe { out.write(address) };
        Ok(0)
    })
}

/// # Safety
///
/// The core calls this as `destroy_ah` of a device registered for `T`.
unsafe extern "C" fn destroy<T: Verbs>(ah: *mut bindings::ib_ah, _flags: u32) -> c_int {
    // SAFETY: By the caller's guarantee.
    unsafe { object::destroy::<T, _>(ah) };
    0
}

impl<T: Verbs> Release<T> for bindings::ib_ah {
    const SLEEPS: bool = false;

    unsafe fn release(provider: &T, this: *mut Self) {
        // SAFETY: By the caller's guarantee.
        provider.destroy_ah(unsafe { Ah::<T>::take(this) }.1);
    }
}
