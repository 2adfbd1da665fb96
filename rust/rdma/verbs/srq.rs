// SPDX-License-Identifier: GPL-2.0

//! Shared receive queues.

use crate::{
    bindings,
    device::call::{on_data_path, Call},
    verbs::{
        object::{self, Release},
        user::User,
        Pd, Srq, Verbs,
    },
    wr::{
        anchor::{Anchor, QpRules},
        handles::SrqHandle,
        request::{ReceiveRequests, Requests},
    },
};
use kernel::{error::from_result, prelude::*};
use support::error::EOPNOTSUPP;

/// Receive queues that several queue pairs share. [`Verbs`] says how objects are kept.
pub trait SharedReceiveQueues: Verbs {
    /// Creates a queue, and says what its sizes really are.
    fn create_srq(
        &self,
        init: SrqInit<'_, Self>,
        user: Option<User<'_, Self>>,
    ) -> Result<(Self::Srq, SrqAttributes)>;

    /// Resizes a queue or arms its limit.
    fn modify_srq(&self, srq: &Srq<Self>, change: &SrqModify) -> Result;

    /// Returns a queue's sizes and limit.
    fn query_srq(&self, srq: &Srq<Self>) -> Result<SrqAttributes>;

    /// Destroys a queue. Its handles no longer reach the consumer.
    fn destroy_srq(&self, _srq: Self::Srq) {}

    /// Posts receive requests, in the manner of [`Verbs::post_send`]. Must not sleep.
    #[doc(alias = "post_srq_recv")]
    fn post_srq_receive(&self, srq: &Srq<Self>, requests: &mut ReceiveRequests<'_>) -> Result;
}

/// The sizes and the limit of a shared receive queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[doc(alias = "ib_srq_attr")]
pub struct SrqAttributes {
    /// Outstanding requests.
    pub requests: u32,
    /// Segments in a request.
    pub segments: u32,
    /// The number of requests below which [`SrqEvent::LimitReached`](crate::SrqEvent::LimitReached)
    /// is raised; 0 is never.
    pub limit: u32,
}

impl SrqAttributes {
    fn to_raw(self) -> bindings::ib_srq_attr {
        bindings::ib_srq_attr {
            max_wr: self.requests,
            max_sge: self.segments,
            srq_limit: self.limit,
        }
    }
}

/// The parameters of a new shared receive queue.
#[non_exhaustive]
#[doc(alias = "ib_srq_init_attr")]
pub struct SrqInit<'a, T: Verbs> {
    /// The protection domain, which outlives it.
    pub pd: &'a Pd<T>,
    /// The least sizes that it must have. Not checked against any limit.
    pub attributes: SrqAttributes,
    /// The way to tell the consumer about this queue.
    pub handle: SrqHandle,
}

/// The changes that a consumer asks for: [`None`] leaves an attribute as it is.
#[non_exhaustive]
pub struct SrqModify {
    /// The new number of outstanding requests.
    pub requests: Option<u32>,
    /// The new limit.
    pub limit: Option<u32>,
}

/// Adds the operations of [`SharedReceiveQueues`] to `ops`.
pub(crate) fn install<T: SharedReceiveQueues>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_srq = Srq::<T>::SIZE;
    ops.create_srq = Some(create::<T>);
    ops.modify_srq = Some(modify::<T>);
    ops.query_srq = Some(query::<T>);
    ops.destroy_srq = Some(object::destroy_operation::<T, _>);
    ops.post_srq_recv = Some(post::<T>);
}

/// # Safety
///
/// The core calls this as `create_srq` of a device registered for `T`.
unsafe extern "C" fn create<T: SharedReceiveQueues>(
    srq: *mut bindings::ib_srq,
    wanted: *mut bindings::ib_srq_init_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    from_result(|| {
        // SAFETY: The SRQ is for a PD of `T`, which is live during the call.
        let (provider, pd) = unsafe { (Call::<T>::enter(srq)?, Pd::<T>::from_raw((*srq).pd)) };
        // SAFETY: The core lends us `wanted` for the call.
        let wanted = unsafe { &mut *wanted };
        if wanted.srq_type != bindings::IB_SRQT_BASIC {
            return Err(EOPNOTSUPP);
        }
        // SAFETY: The request is for a device of `T`.
        let user = unsafe { User::from_raw(udata) }?;
        let anchor = Anchor::new(srq, QpRules::default())?;
        let init = SrqInit {
            pd,
            attributes: SrqAttributes {
                requests: wanted.attr.max_wr,
                segments: wanted.attr.max_sge,
                limit: wanted.attr.srq_limit,
            },
            handle: SrqHandle(anchor.clone()),
        };
        let (data, attributes) = provider.create_srq(init, user)?;
        wanted.attr = attributes.to_raw();
        // SAFETY: The core allocated `size_ib_srq` bytes, has not yet shown them to anyone, and
        // calls `destroy_srq` before it frees them.
        unsafe {
            Srq::<T>::fill::<T>(srq, anchor, data);
            Srq::<T>::from_raw(srq).extra.open();
        }
        Ok(0)
    })
}

/// # Safety
///
/// The core calls this as `modify_srq` of a device registered for `T`.
unsafe extern "C" fn modify<T: SharedReceiveQueues>(
    srq: *mut bindings::ib_srq,
    change: *mut bindings::ib_srq_attr,
    mask: bindings::ib_srq_attr_mask,
    _udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: The core lends us `change`, whose fields in `mask` are set.
    let change = unsafe {
        SrqModify {
            requests: (mask.0 & bindings::IB_SRQ_MAX_WR.0 != 0).then(|| (*change).max_wr),
            limit: (mask.0 & bindings::IB_SRQ_LIMIT.0 != 0).then(|| (*change).srq_limit),
        }
    };
    from_result(|| {
        // SAFETY: The SRQ is one of `T`, and live during the call.
        let (provider, srq) = unsafe { (Call::<T>::enter(srq)?, Srq::<T>::from_raw(srq)) };
        provider.modify_srq(srq, &change).map(|()| 0)
    })
}

/// # Safety
///
/// The core calls this as `query_srq` of a device registered for `T`.
unsafe extern "C" fn query<T: SharedReceiveQueues>(
    srq: *mut bindings::ib_srq,
    out: *mut bindings::ib_srq_attr,
) -> c_int {
    from_result(|| {
        // SAFETY: The SRQ is one of `T`, and live during the call.
        let (provider, srq) = unsafe { (Call::<T>::enter(srq)?, Srq::<T>::from_raw(srq)) };
        let attributes = provider.query_srq(srq)?.to_raw();
        // SAFETY: The core lends us `out` for writing.
        unsafe { out.write(attributes) };
        Ok(0)
    })
}

impl<T: SharedReceiveQueues> Release<T> for bindings::ib_srq {
    const RESOURCE: Option<usize> = Some(core::mem::offset_of!(Self, res));

    #[inline]
    unsafe fn release(provider: &T, this: *mut Self) {
        // SAFETY: The SRQ is a live one of `T`. Once it is silent, nothing else uses it.
        let (_, data) = unsafe {
            Srq::<T>::from_raw(this).extra.close();
            Srq::<T>::take(this)
        };
        provider.destroy_srq(data);
    }
}

/// # Safety
///
/// The core calls this as `post_srq_recv` of a device registered for `T`.
unsafe extern "C" fn post<T: SharedReceiveQueues>(
    srq: *mut bindings::ib_srq,
    first: *const bindings::ib_recv_wr,
    bad: *mut *const bindings::ib_recv_wr,
) -> c_int {
    // SAFETY: The arguments are those of `post_srq_recv`, for an SRQ of `T`.
    unsafe {
        on_data_path(srq, 0, |provider: &T| {
            let srq = Srq::<T>::from_raw(srq);
            Requests::post(first, bad, &srq.extra, |requests| {
                provider.post_srq_receive(srq, requests)
            })
        })
    }
}
