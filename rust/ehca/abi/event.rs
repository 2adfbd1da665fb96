// SPDX-License-Identifier: GPL-2.0

//! The entries of the two event queues.

use super::{bit, Bits};
use mad::PortNumber;

/// The size of an entry.
pub(crate) const SIZE: usize = 8;
/// The byte of an entry whose top bit flips with each lap of the ring.
pub(crate) const TOGGLE_AT: usize = 0;

/// The entries of the notification event queue.
pub(crate) const NEQ_ENTRIES: u32 = 513;

/// The entries of the ordinary queue: one for each event that can be pending. SRQs count as QPs.
pub(crate) fn eq_entries(cqs: u32, qps: u32) -> u32 {
    2 * cqs + 4 * qps
}

const COMPLETION: u64 = bit(1);
type Code = Bits<2, 7>;

/// What firmware says about a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PortNotice {
    Available,
    Unavailable,
    /// The LID, the P_Keys or the subnet manager changed, and traffic was interrupted.
    DisruptiveChange,
    /// The same, with no interruption.
    Change,
    /// The subnet manager asks clients to register again.
    Reregister,
}

/// An entry of the notification event queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Notification {
    /// The port number is as firmware gave it, and may not exist.
    Port(PortNumber, PortNotice),
    Malfunction,
    TraceStopped,
    Unknown,
}

impl Notification {
    pub(crate) fn decode(entry: u64) -> Self {
        let port = |notice| Self::Port(PortNumber(Bits::<8, 15>::get(entry) as u8), notice);
        if entry & COMPLETION != 0 {
            return Self::Unknown;
        }
        match (Code::get(entry), Bits::<16, 23>::get(entry)) {
            (0x30, 0x80..) => port(PortNotice::Available),
            (0x30, _) => port(PortNotice::Unavailable),
            (0x31, 0x80..) => port(PortNotice::DisruptiveChange),
            (0x31, _) => port(PortNotice::Change),
            (0x32, _) => Self::Malfunction,
            (0x33, _) => Self::TraceStopped,
            (0x34, 0x80) => port(PortNotice::Reregister),
            _ => Self::Unknown,
        }
    }
}

/// What the adapter says about a QP or a shared receive queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum QpNotice {
    PathMigrated,
    Established,
    SendQueueDrained,
    Error,
    SrqLimit,
}

/// An entry of the ordinary event queue. Objects are named by their tokens.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Event {
    Completion(u32),
    CqError(u32),
    Qp(u32, QpNotice),
    /// Something that concerns no object of the driver's, in words.
    Other(&'static str),
}

impl Event {
    pub(crate) fn decode(entry: u64) -> Self {
        let token = Bits::<32, 63>::get(entry);
        if entry & COMPLETION != 0 {
            return Self::Completion(token);
        }
        match Code::get(entry) {
            0x02 => Self::Qp(token, QpNotice::PathMigrated),
            0x03 => Self::Qp(token, QpNotice::Established),
            0x04 => Self::Qp(token, QpNotice::SendQueueDrained),
            0x05 | 0x06 => Self::Qp(token, QpNotice::Error),
            0x07 | 0x08 => Self::CqError(token),
            0x09 => Self::Other("error in the table of memory regions"),
            0x0a => Self::Other("port event"),
            0x0b => Self::Other("memory access error"),
            0x0c => Self::Other("event queue error"),
            0x0d => Self::Other("P_Key or Q_Key mismatch"),
            0x10 => Self::Other("sampling done"),
            0x11 => Self::Other("unaffiliated access error"),
            0x12 => Self::Other("path migrating"),
            0x13 => Self::Other("trace stopped"),
            0x14 => Self::Other("error capture ready"),
            0x15 => Self::Qp(token, QpNotice::SrqLimit),
            _ => Self::Other("unknown event"),
        }
    }
}
