// SPDX-License-Identifier: GPL-2.0

//! Completion queues.

use crate::{
    bindings,
    device::{
        call::{on_data_path, Call},
        Device,
    },
    verbs::{
        init::{CqInit, Notify},
        object::{self, Release},
        user::User,
        Cq, Verbs,
    },
    workarounds::srp,
    wr::{
        anchor::{Anchor, QpRules},
        completion::Completions,
        handles::CqHandle,
    },
};
use kernel::{error::from_result, prelude::*};
use support::error::EOPNOTSUPP;

/// Enables the completion handler of `cq`, which a new QP is about to use.
///
/// `ib_alloc_cq()` sets up its handler only after `create_cq`, so a spurious event must not reach a
/// new CQ. No real completion can arise before a QP uses the CQ. A CQ with `IB_POLL_DIRECT` stays
/// muted, since its handler only warns.
pub(crate) fn put_to_use<T: Verbs>(cq: &Cq<T>) {
    // SAFETY: The CQ is live, and this field was set before its creation.
    if unsafe { (*cq.as_raw()).poll_ctx } != bindings::IB_POLL_DIRECT {
        cq.extra.unmute();
    }
}

/// Adds the operations on completion queues to `ops`.
pub(crate) fn install<T: Verbs>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_cq = Cq::<T>::SIZE;
    ops.create_cq = Some(create::<T>);
    ops.pre_destroy_cq = Some(silence::<T>);
    ops.destroy_cq = Some(object::destroy_operation::<T, _>);
    ops.poll_cq = Some(poll::<T>);
    ops.req_notify_cq = Some(arm::<T>);
}

/// # Safety
///
/// The core calls this as `create_cq` of a device registered for `T`.
unsafe extern "C" fn create<T: Verbs>(
    cq: *mut bindings::ib_cq,
    wanted: *const bindings::ib_cq_init_attr,
    bundle: *mut bindings::uverbs_attr_bundle,
) -> c_int {
    from_result(|| {
        // SAFETY: The CQ is for a device of `T`, and the core lends us `wanted` for the call.
        let (provider, wanted) = unsafe { (Call::<T>::enter(cq)?, &*wanted) };
        // SAFETY: The device is valid, and this field is set before registration.
        let vectors = unsafe { (*(*cq).device).num_comp_vectors };
        if wanted.flags != 0 {
            return Err(EOPNOTSUPP);
        }
        if wanted.cqe == 0 || wanted.comp_vector >= vectors as u32 {
            return Err(EINVAL);
        }
        // SAFETY: The request is null or for a device of `T`, and `layout.rs` asserts that its
        // user data comes first.
        let user = unsafe { User::from_raw(bundle.cast()) }?;
        let anchor = Anchor::new(cq, QpRules::default())?;
        if user.is_some() {
            // A process's CQ has its handler already, and may have to be woken without any QP.
            anchor.unmute();
        }
        let init = CqInit {
            entries: wanted.cqe,
            vector: wanted.comp_vector,
            handle: CqHandle(anchor.clone()),
        };
        let (data, entries) = provider.create_cq(init, user)?;
        // SAFETY: The core allocated `size_ib_cq` bytes, has not yet shown them to anyone, and
        // calls `destroy_cq` before it frees them.
        unsafe {
            (*cq).cqe = entries.try_into().unwrap_or(c_int::MAX);
            Cq::<T>::fill::<T>(cq, anchor, data);
            Cq::<T>::from_raw(cq).extra.open();
        }
        Ok(0)
    })
}

/// Keeps a late event from scheduling the work that `ib_free_cq()` is about to cancel.
///
/// # Safety
///
/// The core calls this as `pre_destroy_cq` of a device registered for `T`.
unsafe extern "C" fn silence<T: Verbs>(cq: *mut bindings::ib_cq) -> c_int {
    // SAFETY: The CQ is one of `T`, and is live while it is held.
    unsafe {
        if let Some(_held) = Device::from_raw((*cq).device)
            .inventory
            .hold(object::entry(cq), false)
        {
            Cq::<T>::from_raw(cq).extra.close();
        }
    }
    0
}

impl<T: Verbs> Release<T> for bindings::ib_cq {
    const RESOURCE: Option<usize> = Some(core::mem::offset_of!(Self, res));

    #[inline]
    unsafe fn release(provider: &T, this: *mut Self) {
        // SAFETY: The CQ is a live one of `T`. Once it is silent, nothing else uses it.
        let (_, data) = unsafe {
            Cq::<T>::from_raw(this).extra.close();
            Cq::<T>::take(this)
        };
        provider.destroy_cq(data);
    }
}

/// # Safety
///
/// The core calls this as `poll_cq` of a device registered for `T`.
unsafe extern "C" fn poll<T: Verbs>(
    raw: *mut bindings::ib_cq,
    capacity: c_int,
    array: *mut bindings::ib_wc,
) -> c_int {
    // SAFETY: The arguments are those of `poll_cq`, for a CQ of `T`.
    unsafe {
        on_data_path(raw, EINVAL.to_errno(), |provider: &T| {
            let cq = Cq::<T>::from_raw(raw);
            let count = Completions::collect(raw, array, capacity, |out| provider.poll_cq(cq, out));
            if provider.has_failed() {
                srp::flush_sends(array, count);
            }
            count
        })
    }
}

/// # Safety
///
/// The core calls this as `req_notify_cq` of a device registered for `T`.
unsafe extern "C" fn arm<T: Verbs>(
    cq: *mut bindings::ib_cq,
    flags: bindings::ib_cq_notify_flags,
) -> c_int {
    let notify = match bindings::ib_cq_notify_flags(flags.0 & bindings::IB_CQ_SOLICITED_MASK.0) {
        bindings::IB_CQ_SOLICITED => Notify::Solicited,
        _ => Notify::Next,
    };
    // SAFETY: The arguments are those of `req_notify_cq`, for a CQ of `T`.
    unsafe {
        on_data_path(cq, EINVAL.to_errno(), |provider: &T| {
            from_result(|| {
                let missed = provider.arm_cq(Cq::<T>::from_raw(cq), notify)?;
                Ok((missed && flags.0 & bindings::IB_CQ_REPORT_MISSED_EVENTS.0 != 0).into())
            })
        })
    }
}
