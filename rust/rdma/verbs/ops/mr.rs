// SPDX-License-Identifier: GPL-2.0

//! Memory regions.

use crate::{
    bindings,
    device::call::Call,
    verbs::{
        access::{Access, AccessFlags, Keys},
        backing::Backing,
        object::{self, Release},
        Mr, Pd, Verbs,
    },
    workarounds::leaks,
};
use core::mem::MaybeUninit;
use kernel::{alloc::flags::__GFP_ZERO, prelude::*, sync::atomic::Relaxed};
use support::error::EOPNOTSUPP;

/// Allocates a region and has `create` fill it. Returns it, or an error, as the core expects.
///
/// # Safety
///
/// The core is creating a region in `pd`, on a device registered for `T`.
pub(crate) unsafe fn create<T: Verbs>(
    pd: *mut bindings::ib_pd,
    access: c_int,
    create: impl FnOnce(&T, &Pd<T>, AccessFlags) -> Result<(Backing, (T::Mr, Keys))>,
) -> *mut bindings::ib_mr {
    let attempt = || {
        // SAFETY: The PD is one of `T`, and live during the call.
        let (provider, pd) = unsafe { (Call::<T>::enter(pd)?, Pd::<T>::from_raw(pd)) };
        let access = AccessFlags::from_raw(access as u32);
        let place = KBox::<Mr<T>>::new_uninit(GFP_KERNEL | __GFP_ZERO)?;
        let (memory, (data, keys)) = create(&provider, pd, access)?;
        if let (Some(writable), true) = (&pd.extra, access.contains(Access::RemoteWrite)) {
            writable.store(true, Relaxed);
        }
        let mr = KBox::into_raw(place).cast::<bindings::ib_mr>();
        // SAFETY: The allocation is ours, and of the right size; a zeroed header is valid. Only
        // `destroy` frees it.
        unsafe {
            (*mr).device = pd.device().as_raw();
            (*mr).lkey = keys.local;
            (*mr).rkey = keys.remote;
            Mr::<T>::fill::<T>(mr, memory, data);
        }
        Ok(mr)
    };
    attempt().unwrap_or_else(Error::to_ptr)
}

/// Adds the kernel's operations on memory regions to `ops`.
pub(crate) fn install<T: Verbs>(ops: &mut bindings::ib_device_ops) {
    ops.get_dma_mr = Some(create_dma::<T>);
    ops.dereg_mr = Some(destroy::<T>);
    // Without this operation no kernel client attaches to the device, although only processes use
    // it.
    ops.reg_user_mr.get_or_insert(refuse_user);
}

/// # Safety
///
/// The core calls this as `get_dma_mr` of a device registered for `T`.
unsafe extern "C" fn create_dma<T: Verbs>(
    pd: *mut bindings::ib_pd,
    access: c_int,
) -> *mut bindings::ib_mr {
    let region = |provider: &T, pd: &Pd<T>, access| {
        Ok((Backing::AllMemory, provider.create_dma_mr(pd, access)?))
    };
    // SAFETY: By the caller's guarantee.
    unsafe { create::<T>(pd, access, region) }
}

extern "C" fn refuse_user(
    _pd: *mut bindings::ib_pd,
    _start: u64,
    _length: u64,
    _iova: u64,
    _access: c_int,
    _dmah: *mut bindings::ib_dmah,
    _udata: *mut bindings::ib_udata,
) -> *mut bindings::ib_mr {
    EOPNOTSUPP.to_ptr()
}

/// # Safety
///
/// The core calls this as `dereg_mr` of a device registered for `T`.
unsafe extern "C" fn destroy<T: Verbs>(
    mr: *mut bindings::ib_mr,
    _udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: `create` allocated and filled the object, and the core does not use it again.
    unsafe {
        object::destroy::<T, _>(mr);
        drop(KBox::<MaybeUninit<Mr<T>>>::from_raw(mr.cast()));
    }
    0
}

impl<T: Verbs> Release<T> for bindings::ib_mr {
    const RESOURCE: Option<usize> = Some(core::mem::offset_of!(Self, res));

    #[inline]
    unsafe fn release(provider: &T, this: *mut Self) {
        // SAFETY: By the caller's guarantee.
        let (memory, data) = unsafe { Mr::<T>::take(this) };
        provider.destroy_mr(data);
        drop(memory);
    }

    /// A leaked region's header is never freed, since only this module's code could free it.
    fn note_leak(this: *mut Self) {
        leaks::keep_for_good(this.cast());
    }
}
