// SPDX-License-Identifier: GPL-2.0

//! Queue pairs.

use crate::{
    bindings,
    device::{
        call::{on_data_path, Call},
        Connectable,
    },
    verbs::{
        init::QpInit,
        object::{self, Release},
        qp_attributes::QpModify,
        qp_extra::{Memberships, QpExtra},
        qp_kind::QpType,
        user::User,
        Cq, Pd, Qp, Srq, Verbs,
    },
    workarounds::qp_dumps,
    wr::{
        anchor::{Anchor, QpRules, Side},
        handles::QpHandle,
        request::Requests,
    },
};
use kernel::{error::from_result, prelude::*, sync::atomic::Relaxed};
use mad::{Grh, Qpn};
use support::error::EOPNOTSUPP;

/// Adds the operations on queue pairs to `ops`.
pub(crate) fn install<T: Verbs>(ops: &mut bindings::ib_device_ops) {
    ops.size_ib_qp = Qp::<T>::SIZE;
    ops.create_qp = Some(create::<T>);
    ops.modify_qp = Some(modify::<T>);
    ops.query_qp = Some(query::<T>);
    ops.destroy_qp = Some(object::destroy_operation::<T, _>);
    ops.post_send = Some(post_send::<T>);
    ops.post_recv = Some(post_receive::<T>);
}

/// # Safety
///
/// The core calls this as `create_qp` of a device registered for `T`.
unsafe extern "C" fn create<T: Verbs>(
    qp: *mut bindings::ib_qp,
    wanted: *mut bindings::ib_qp_init_attr,
    udata: *mut bindings::ib_udata,
) -> c_int {
    from_result(|| {
        // SAFETY: The QP is for a device of `T`, and the core lends us `wanted` for the call.
        let (provider, pd, wanted) = unsafe { (Call::<T>::enter(qp)?, (*qp).pd, &mut *wanted) };
        let kind = QpType::from_raw(wanted.qp_type).ok_or(EOPNOTSUPP)?;
        if wanted.create_flags != 0 || !wanted.rwq_ind_tbl.is_null() {
            return Err(EOPNOTSUPP);
        }
        if pd.is_null() || wanted.send_cq.is_null() || wanted.recv_cq.is_null() {
            return Err(EINVAL);
        }
        // SAFETY: The request is for a device of `T`, and names live objects of that device.
        let (user, pd, send_cq, receive_cq, srq) = unsafe {
            (
                User::from_raw(udata)?,
                Pd::<T>::from_raw(pd),
                Cq::<T>::from_raw(wanted.send_cq),
                Cq::<T>::from_raw(wanted.recv_cq),
                (!wanted.srq.is_null()).then(|| Srq::<T>::from_raw(wanted.srq)),
            )
        };
        let special = match kind {
            QpType::Smi => Some(Qpn(0)),
            QpType::Gsi => Some(Qpn(1)),
            _ => None,
        };
        let port = match special {
            Some(_) => Some(pd.device().port(wanted.port_num)?.number),
            None => None,
        };
        let signal_all = wanted.sq_sig_type == bindings::IB_SIGNAL_ALL_WR;
        let rules = QpRules {
            srq: srq.map(|srq| srq.extra.clone()),
            implied_flags: u32::from(signal_all) * bindings::IB_SEND_SIGNALED as u32,
            datagrams: kind.is_datagram(),
            least_length: [
                u32::MAX,
                u32::from(kind.is_datagram()) * size_of::<Grh>() as u32,
            ],
            connected: matches!(kind, QpType::Rc | QpType::Uc),
            writable: pd.extra.clone(),
        };
        let extra = QpExtra {
            anchor: Anchor::new(qp, rules)?,
            kind,
            groups: (kind == QpType::Ud).then(Memberships::new).transpose()?,
        };
        let init = QpInit {
            kind,
            port,
            pd,
            send_cq,
            receive_cq,
            srq,
            capacity: wanted.cap.capacity(),
            signal_all,
            handle: QpHandle(extra.anchor.clone()),
        };
        let (data, created) = provider.create_qp(init, user)?;
        let number = special.unwrap_or(created.number);
        let connectable = pd.device().state().connectable.as_ref();
        if let Some(Err(error)) = connectable.map(|table| table.reserve(number.0)) {
            provider.destroy_qp(data);
            return Err(error);
        }
        wanted.cap.set_capacity(created.capacity);
        super::cq::put_to_use::<T>(send_cq);
        super::cq::put_to_use::<T>(receive_cq);
        extra.anchor.cqs[Side::Send as usize].store(wanted.send_cq.addr(), Relaxed);
        extra.anchor.cqs[Side::Receive as usize].store(wanted.recv_cq.addr(), Relaxed);
        // SAFETY: The core allocated `size_ib_qp` bytes, has not yet shown them to anyone, and
        // calls `destroy_qp` before it frees them.
        unsafe {
            (*qp).qp_num = number.0;
            Qp::<T>::fill::<T>(qp, extra, data);
            Qp::<T>::from_raw(qp).extra.anchor.open();
        }
        if let Some(table) = connectable {
            table.publish(number.0, Connectable(qp));
        }
        Ok(0)
    })
}

/// # Safety
///
/// The core calls this as `modify_qp` of a device registered for `T`.
unsafe extern "C" fn modify<T: Verbs>(
    qp: *mut bindings::ib_qp,
    change: *mut bindings::ib_qp_attr,
    mask: c_int,
    _udata: *mut bindings::ib_udata,
) -> c_int {
    from_result(|| {
        // SAFETY: The QP is one of `T`, and live during the call.
        let (provider, qp) = unsafe { (Call::<T>::enter(qp)?, Qp::<T>::from_raw(qp)) };
        let apply = |change: &QpModify| provider.modify_qp(qp, change);
        // SAFETY: The core lends us `change` for the call, and has resolved the paths in `mask`.
        unsafe { QpModify::with(qp.device(), qp.qp_type(), &*change, mask as u32, apply) }?;
        Ok(0)
    })
}

/// # Safety
///
/// The core calls this as `query_qp` of a device registered for `T`.
unsafe extern "C" fn query<T: Verbs>(
    qp: *mut bindings::ib_qp,
    out: *mut bindings::ib_qp_attr,
    _mask: c_int,
    init: *mut bindings::ib_qp_init_attr,
) -> c_int {
    from_result(|| {
        // SAFETY: The QP is one of `T`, and live during the call.
        let (provider, qp) = unsafe { (Call::<T>::enter(qp)?, Qp::<T>::from_raw(qp)) };
        let attributes = provider.query_qp(qp);
        let attributes = attributes.as_ref().map_err(|error| *error)?;
        // SAFETY: The core lends us both for writing, and zeros are valid for either.
        let (out, init) = unsafe {
            out.write_bytes(0, 1);
            init.write_bytes(0, 1);
            (&mut *out, &mut *init)
        };
        attributes.store(qp.device(), out);
        (init.cap, init.qp_type) = (out.cap, qp.qp_type() as u32);
        init.sq_sig_type = match qp.extra.anchor.rules.implied_flags {
            0 => bindings::IB_SIGNAL_REQ_WR,
            _ => bindings::IB_SIGNAL_ALL_WR,
        };
        Ok(0)
    })
}

impl<T: Verbs> Release<T> for bindings::ib_qp {
    const RESOURCE: Option<usize> = Some(core::mem::offset_of!(Self, res));

    #[inline]
    unsafe fn release(provider: &T, this: *mut Self) {
        // SAFETY: The QP is live, and this function destroys it.
        unsafe { qp_dumps::end_queries(this) };
        // SAFETY: The QP is a live one of `T`.
        let qp = unsafe { Qp::<T>::from_raw(this) };
        if let Some(groups) = &qp.extra.groups {
            // SAFETY: These are the QP's groups, and we have the provider.
            unsafe { groups.leave_all(this) };
        }
        if let Some(table) = &qp.device().state().connectable {
            // SAFETY: The QP is live, and its number never changes.
            let number = unsafe { (*this).qp_num };
            // `iw_cm` drops its references only when the provider has ended the connection, which a
            // move to the Error state brings about.
            table.withdraw(number, || move_to_error(provider, qp));
            table.release(number);
        }
        qp.extra.anchor.close();
        // SAFETY: Neither the core nor a handle uses the QP any more.
        provider.destroy_qp(unsafe { Qp::<T>::take(this) }.1);
    }
}

#[cold]
#[inline(never)]
fn move_to_error<T: Verbs>(provider: &T, qp: &Qp<T>) {
    let error = bindings::ib_qp_attr {
        qp_state: bindings::IB_QPS_ERR,
        ..Default::default()
    };
    let (mask, apply) = (bindings::IB_QP_STATE, |it: &_| provider.modify_qp(qp, it));
    // SAFETY: The mask names no path.
    if let Err(error) = unsafe { QpModify::with(qp.device(), qp.qp_type(), &error, mask, apply) } {
        let device: &kernel::device::Device = qp.device().as_ref();
        dev_warn!(device, "cannot end a QP's connection: {:?}\n", error);
    }
}

/// # Safety
///
/// The core calls this as `post_send` of a device registered for `T`.
unsafe extern "C" fn post_send<T: Verbs>(
    qp: *mut bindings::ib_qp,
    first: *const bindings::ib_send_wr,
    bad: *mut *const bindings::ib_send_wr,
) -> c_int {
    // SAFETY: The arguments are those of `post_send`, for a QP of `T`.
    unsafe {
        on_data_path(qp, 0, |provider: &T| {
            let qp = Qp::<T>::from_raw(qp);
            Requests::post(first, bad, &qp.extra.anchor, |requests| {
                provider.post_send(qp, requests)
            })
        })
    }
}

/// # Safety
///
/// The core calls this as `post_recv` of a device registered for `T`.
unsafe extern "C" fn post_receive<T: Verbs>(
    qp: *mut bindings::ib_qp,
    first: *const bindings::ib_recv_wr,
    bad: *mut *const bindings::ib_recv_wr,
) -> c_int {
    // SAFETY: The arguments are those of `post_recv`, for a QP of `T`.
    unsafe {
        on_data_path(qp, 0, |provider: &T| {
            let qp = Qp::<T>::from_raw(qp);
            Requests::post(first, bad, &qp.extra.anchor, |requests| {
                provider.post_receive(qp, requests)
            })
        })
    }
}
