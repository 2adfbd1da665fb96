// SPDX-License-Identifier: GPL-2.0

//! The entries of the two event queues.

use mad::{Field, PortNumber, Words};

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

const COMPLETION: Field = Field::ibm(1, 1);
const CODE: Field = Field::ibm(2, 7);
const PORT: Field = Field::ibm(8, 15);
/// What more there is to say about a port. Its top bit means available, or disruptive.
const DETAIL: Field = Field::ibm(16, 23);
const TOKEN: Field = Field::ibm(32, 63);

/// What firmware says about a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum PortEventType {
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
    Port(PortNumber, PortEventType),
    Malfunction,
    TraceStopped,
    Unknown,
}

impl Notification {
    pub(crate) fn decode(eqe: u64) -> Self {
        let port = |notice| Self::Port(PortNumber(eqe.get8(PORT)), notice);
        if eqe.test(COMPLETION) {
            return Self::Unknown;
        }
        match (eqe.get(CODE), eqe.get(DETAIL)) {
            (0x30, 0x80..) => port(PortEventType::Available),
            (0x30, _) => port(PortEventType::Unavailable),
            (0x31, 0x80..) => port(PortEventType::DisruptiveChange),
            (0x31, _) => port(PortEventType::Change),
            (0x32, _) => Self::Malfunction,
            (0x33, _) => Self::TraceStopped,
            (0x34, 0x80) => port(PortEventType::Reregister),
            _ => Self::Unknown,
        }
    }
}

/// What the adapter says about a QP or a shared receive queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum QpEventType {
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
    Qp(u32, QpEventType),
    /// Something that concerns no object of the driver's, in words.
    Other(&'static str),
}

impl Event {
    pub(crate) fn decode(eqe: u64) -> Self {
        let token = eqe.get(TOKEN);
        if eqe.test(COMPLETION) {
            return Self::Completion(token);
        }
        match eqe.get(CODE) {
            0x02 => Self::Qp(token, QpEventType::PathMigrated),
            0x03 => Self::Qp(token, QpEventType::Established),
            0x04 => Self::Qp(token, QpEventType::SendQueueDrained),
            0x05 | 0x06 => Self::Qp(token, QpEventType::Error),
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
            0x15 => Self::Qp(token, QpEventType::SrqLimit),
            _ => Self::Other("unknown event"),
        }
    }
}
