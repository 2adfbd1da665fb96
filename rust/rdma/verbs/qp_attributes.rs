// SPDX-License-Identifier: GPL-2.0

//! The attributes of a queue pair, as `modify_qp` and `query_qp` pass them.

use crate::{
    bindings,
    device::{address::AddressVector, query::Mtu, Device},
    verbs::{access::AccessFlags, qp_kind::QpType},
};
use kernel::prelude::*;
use mad::{MigrationState, PortNumber, Qkey, QpCapacity, QpState, Qpn};
use support::error::EOPNOTSUPP;

/// The largest QP number and packet sequence number.
const MAX_24_BITS: u32 = (1 << 24) - 1;
/// The largest code for an acknowledgement timeout or an RNR delay.
const MAX_TIMER: u8 = 31;
/// The largest retry count.
const MAX_RETRIES: u8 = 7;

/// The path to which a connection can migrate.
#[derive(Clone, Copy, Default)]
pub struct AlternatePath {
    /// The destination, and the port to leave by.
    pub address: AddressVector,
    /// The partition.
    pub pkey_index: u16,
    /// The code of the acknowledgement timeout (5 bits).
    pub timeout: u8,
}

/// The changes that a consumer asks for: [`None`] leaves an attribute as it is.
///
/// Each value fits the width given for it, ports exist, and table indices are within the longest
/// table of the device.
#[non_exhaustive]
#[doc(alias = "ib_qp_attr_mask")]
pub struct QpModify {
    /// The state to move to.
    pub state: Option<QpState>,
    /// The state that the consumer takes the QP to be in.
    pub current_state: Option<QpState>,
    /// Whether to raise an event once the send queue has drained.
    pub notify_drained: Option<bool>,
    /// The remote operations to allow.
    pub access: Option<AccessFlags>,
    /// The index of the partition in the port's P_Key table.
    pub pkey_index: Option<u16>,
    /// The port.
    pub port: Option<PortNumber>,
    /// The Q_Key.
    pub qkey: Option<Qkey>,
    /// The primary path.
    pub path: Option<AddressVector>,
    /// The path's MTU.
    pub mtu: Option<Mtu>,
    /// The code of the acknowledgement timeout (5 bits).
    pub timeout: Option<u8>,
    /// How often to resend after a timeout (3 bits).
    pub retry_count: Option<u8>,
    /// How often to resend to a receiver that is not ready (3 bits); 7 is for ever.
    pub rnr_retry: Option<u8>,
    /// The first sequence number to expect (24 bits).
    pub receive_psn: Option<u32>,
    /// The first sequence number to send (24 bits).
    pub send_psn: Option<u32>,
    /// The reads and atomic operations that this end may have outstanding.
    pub initiator_depth: Option<u8>,
    /// The reads and atomic operations that the other end may have outstanding.
    pub responder_resources: Option<u8>,
    /// The code of the delay that an RNR NAK asks for (5 bits).
    pub min_rnr_timer: Option<u8>,
    /// The alternate path.
    pub alternate: Option<AlternatePath>,
    /// The state of path migration.
    pub migration: Option<MigrationState>,
    /// The QP at the other end (24 bits).
    pub destination_qpn: Option<Qpn>,
    kind: QpType,
    mask: u32,
}

/// Returns `value` unless it exceeds `max`.
fn at_most<T: PartialOrd>(value: T, max: T) -> Result<T> {
    (value <= max).then_some(value).ok_or(EINVAL)
}

impl QpModify {
    /// Checks the request against the specification's table of transitions.
    ///
    /// `actual` is the state that the driver last put the QP in. Returns the states to move from
    /// and to. Fails with `EINVAL` if there is no such transition, if a required attribute is
    /// missing, or if one is given that the transition does not allow.
    #[inline]
    pub fn transition(&self, actual: QpState) -> Result<(QpState, QpState)> {
        let from = self.current_state.unwrap_or(actual);
        let to = self.state.unwrap_or(from);
        // SAFETY: The function looks up a table, for which our enumerations are valid indices.
        let valid = unsafe {
            bindings::ib_modify_qp_is_ok(from as u32, to as u32, self.kind as u32, self.mask)
        };
        valid.then_some((from, to)).ok_or(EINVAL)
    }

    /// Decodes and checks the attributes in `mask`, and lends them to `apply`. Returning them
    /// would cost a copy of each, given or not.
    ///
    /// # Safety
    ///
    /// The paths in `mask` are valid as [`AddressVector::load`] requires.
    #[inline(always)]
    pub(crate) unsafe fn with(
        device: &Device,
        kind: QpType,
        raw: &bindings::ib_qp_attr,
        mask: u32,
        apply: impl FnOnce(&Self) -> Result,
    ) -> Result {
        macro_rules! decode {
            ($($field:ident: $bit:ident => $value:expr,)+) => {{
                let mut change = Self { $($field: None,)+ kind, mask };
                $(if mask & bindings::$bit != 0 {
                    change.$field = Some($value);
                })+
                apply(&change)
            }};
        }

        if mask & !bindings::IB_QP_ATTR_STANDARD_BITS != 0 {
            return Err(EOPNOTSUPP);
        }
        let state = |raw| QpState::from_raw(raw).ok_or(EINVAL);
        let pkey_index = |index| {
            let mut ports = device.state().ports.iter();
            let exists = index == 0 || ports.any(|port| index < port.tables.pkeys);
            exists.then_some(index).ok_or(EINVAL)
        };
        // SAFETY: Called only for the paths in `mask`.
        let path = |raw| unsafe { AddressVector::load(device, raw) };
        decode! {
            state: IB_QP_STATE => state(raw.qp_state)?,
            current_state: IB_QP_CUR_STATE => state(raw.cur_qp_state)?,
            notify_drained: IB_QP_EN_SQD_ASYNC_NOTIFY => raw.en_sqd_async_notify != 0,
            access: IB_QP_ACCESS_FLAGS => AccessFlags::from_raw(raw.qp_access_flags as u32),
            pkey_index: IB_QP_PKEY_INDEX => pkey_index(raw.pkey_index)?,
            port: IB_QP_PORT => device.port(raw.port_num)?.number,
            qkey: IB_QP_QKEY => Qkey(raw.qkey),
            path: IB_QP_AV => path(&raw.ah_attr)?,
            mtu: IB_QP_PATH_MTU => Mtu::from_raw(raw.path_mtu).ok_or(EINVAL)?,
            timeout: IB_QP_TIMEOUT => at_most(raw.timeout, MAX_TIMER)?,
            retry_count: IB_QP_RETRY_CNT => at_most(raw.retry_cnt, MAX_RETRIES)?,
            rnr_retry: IB_QP_RNR_RETRY => at_most(raw.rnr_retry, MAX_RETRIES)?,
            // Consumers pick these at random, and count on the driver to drop the top byte.
            receive_psn: IB_QP_RQ_PSN => raw.rq_psn & MAX_24_BITS,
            send_psn: IB_QP_SQ_PSN => raw.sq_psn & MAX_24_BITS,
            initiator_depth: IB_QP_MAX_QP_RD_ATOMIC => raw.max_rd_atomic,
            responder_resources: IB_QP_MAX_DEST_RD_ATOMIC => raw.max_dest_rd_atomic,
            min_rnr_timer: IB_QP_MIN_RNR_TIMER => at_most(raw.min_rnr_timer, MAX_TIMER)?,
            alternate: IB_QP_ALT_PATH => AlternatePath {
                address: AddressVector {
                    port: device.port(raw.alt_port_num)?.number,
                    ..path(&raw.alt_ah_attr)?
                },
                pkey_index: pkey_index(raw.alt_pkey_index)?,
                timeout: at_most(raw.alt_timeout, MAX_TIMER)?,
            },
            migration: IB_QP_PATH_MIG_STATE =>
                MigrationState::from_raw(raw.path_mig_state).ok_or(EINVAL)?,
            destination_qpn: IB_QP_DEST_QPN => Qpn(at_most(raw.dest_qp_num, MAX_24_BITS)?),
        }
    }
}

/// A queue pair's present attributes. [`QpModify`] gives the widths of the fields that both have.
#[derive(Clone, Copy, Default)]
#[doc(alias = "ib_qp_attr")]
pub struct QpAttributes {
    /// The state.
    pub state: QpState,
    /// Whether the send queue is still draining, in the state [`QpState::Sqd`].
    pub draining: bool,
    /// The sizes of the work queues.
    pub capacity: QpCapacity,
    /// The remote operations that are allowed.
    pub access: AccessFlags,
    /// The partition.
    pub pkey_index: u16,
    /// The port, or 0 before one is chosen.
    pub port: PortNumber,
    /// The Q_Key.
    pub qkey: Qkey,
    /// The primary path of a connection.
    pub path: Option<AddressVector>,
    /// The path's MTU.
    pub mtu: Option<Mtu>,
    /// The code of the acknowledgement timeout.
    pub timeout: u8,
    /// How often it resends after a timeout.
    pub retry_count: u8,
    /// How often it resends to a receiver that is not ready.
    pub rnr_retry: u8,
    /// The next sequence number to expect.
    pub receive_psn: u32,
    /// The next sequence number to send.
    pub send_psn: u32,
    /// The reads and atomic operations that this end may have outstanding.
    pub initiator_depth: u8,
    /// The reads and atomic operations that the other end may have outstanding.
    pub responder_resources: u8,
    /// The code of the delay that an RNR NAK asks for.
    pub min_rnr_timer: u8,
    /// The alternate path.
    pub alternate: Option<AlternatePath>,
    /// The state of path migration.
    pub migration: MigrationState,
    /// The QP at the other end.
    pub destination_qpn: Qpn,
}

impl QpAttributes {
    /// Fills in `raw`, which starts as zeros. It is large, so it is not returned.
    #[inline]
    pub(crate) fn store(&self, device: &Device, raw: &mut bindings::ib_qp_attr) {
        raw.qp_state = self.state as u32;
        raw.cur_qp_state = self.state as u32;
        raw.sq_draining = self.draining.into();
        raw.qp_access_flags = u32::from(self.access) as c_int;
        raw.pkey_index = self.pkey_index;
        raw.port_num = self.port.0.into();
        raw.qkey = self.qkey.0;
        raw.path_mtu = self.mtu.map_or(0, |mtu| mtu as u32);
        raw.timeout = self.timeout;
        raw.retry_cnt = self.retry_count;
        raw.rnr_retry = self.rnr_retry;
        raw.rq_psn = self.receive_psn;
        raw.sq_psn = self.send_psn;
        raw.max_rd_atomic = self.initiator_depth;
        raw.max_dest_rd_atomic = self.responder_resources;
        raw.min_rnr_timer = self.min_rnr_timer;
        raw.path_mig_state = self.migration as u32;
        raw.dest_qp_num = self.destination_qpn.0;
        raw.cap.set_capacity(self.capacity);
        if let Some(path) = &self.path {
            raw.ah_attr = path.to_raw(device);
        }
        if let Some(alternate) = &self.alternate {
            raw.alt_ah_attr = alternate.address.to_raw(device);
            raw.alt_port_num = alternate.address.port.0.into();
            raw.alt_pkey_index = alternate.pkey_index;
            raw.alt_timeout = alternate.timeout;
        }
    }
}
