// SPDX-License-Identifier: GPL-2.0

//! Event queue entries (EQEs).

use super::command::{Outcome, Status};
use mad::{fields, QpEvent, SrqEvent, Words};

fields! {
    TYPE = 0x00[23:16];
    SUBTYPE = 0x00[7:0];
    /// The QP, CQ or SRQ that the event is about.
    OBJECT = 0x04[23:0];
    TOKEN = 0x04[15:0];
    /// A command's status, or the cause of a CQ error.
    SYNDROME = 0x0c[7:0];
    PORT = 0x0c[29:28];
}
const OUTPUT: usize = 0x10;

macro_rules! event_types {
    ($($variant:ident = $code:literal,)*) => {
        /// The type of an EQE.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum EventType { $($variant = $code,)* }

        impl EventType {
            const ALL: &[Self] = &[$(Self::$variant),*];

            /// The type of `eqe`, if it is known.
            pub(crate) fn of(eqe: &impl Words) -> Option<Self> {
                match eqe.get8(TYPE) {
                    $($code => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }
    };
}

event_types! {
    Completion = 0x00,
    PathMigrated = 0x01,
    Established = 0x02,
    SqDrained = 0x03,
    CqError = 0x04,
    QpFatal = 0x05,
    EeFatal = 0x06,
    MigrationFailed = 0x07,
    Catastrophic = 0x08,
    PortChange = 0x09,
    Command = 0x0a,
    Ecc = 0x0e,
    Overflow = 0x0f,
    RequestError = 0x10,
    AccessError = 0x11,
    SrqFatal = 0x12,
    LastWqe = 0x13,
    SrqLimit = 0x14,
    Reregister = 0x16,
}

impl EventType {
    /// The type's bit in the mask of MAP_EQ.
    pub(crate) const fn mask(self) -> u64 {
        1 << self as u8
    }
}

/// The events of the asynchronous EQ that all firmware knows.
pub(crate) fn asynchronous_mask(with_srqs: bool) -> u64 {
    let wanted = |kind: &EventType| match kind {
        EventType::Completion
        | EventType::Command
        | EventType::Overflow
        | EventType::Reregister => false,
        EventType::SrqFatal | EventType::LastWqe | EventType::SrqLimit => with_srqs,
        _ => true,
    };
    EventType::ALL
        .iter()
        .copied()
        .filter(wanted)
        .fold(0, |mask, kind| mask | kind.mask())
}

/// The CQ that `eqe` names, if it is a completion event. This is the interrupt's fast path.
pub(crate) fn completion(eqe: &impl Words) -> Option<u32> {
    (eqe.get8(TYPE) == EventType::Completion as u8).then(|| eqe.get(OBJECT))
}

/// The token and the outcome in `eqe`, if it is a command's event.
pub(crate) fn command(eqe: &impl Words) -> Option<(u16, Outcome)> {
    (eqe.get8(TYPE) == EventType::Command as u8).then(|| (eqe.get16(TOKEN), outcome(eqe)))
}

fn outcome(eqe: &impl Words) -> Outcome {
    let (status, output) = (Status(eqe.get8(SYNDROME)), eqe.get64(OUTPUT));
    Outcome { status, output }
}

/// A decoded event. Its numbers come from the card unchecked, and may name no object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Event {
    Completion {
        cqn: u32,
    },
    Command {
        token: u16,
        outcome: Outcome,
    },
    Qp {
        qpn: u32,
        change: QpEvent,
    },
    CqError {
        cqn: u32,
        overrun: bool,
    },
    Srq {
        srqn: u32,
        change: SrqEvent,
    },
    Port {
        port: u8,
        active: bool,
    },
    Reregister {
        port: u8,
    },
    Catastrophic,
    Overflow,
    Ecc,
    /// An event that cannot concern anything that this driver creates.
    Unexpected {
        code: u8,
        subtype: u8,
    },
}

impl Event {
    pub(crate) fn decode(eqe: &impl Words) -> Self {
        const PORT_ACTIVE: u8 = 4;
        const CQ_OVERRUN: u8 = 1;

        let [qpn, srqn, cqn] = [eqe.get(OBJECT); 3];
        let qp = |change| Self::Qp { qpn, change };
        let srq = |change| Self::Srq { srqn, change };
        match EventType::of(eqe) {
            Some(EventType::Completion) => Self::Completion { cqn },
            Some(EventType::Command) => Self::Command {
                token: eqe.get16(TOKEN),
                outcome: outcome(eqe),
            },
            Some(EventType::PathMigrated) => qp(QpEvent::PathMigrated),
            Some(EventType::Established) => qp(QpEvent::Established),
            Some(EventType::SqDrained) => qp(QpEvent::SendQueueDrained),
            Some(EventType::QpFatal) => qp(QpEvent::Fatal),
            Some(EventType::MigrationFailed) => qp(QpEvent::PathMigrationFailed),
            Some(EventType::RequestError) => qp(QpEvent::RequestError),
            Some(EventType::AccessError) => qp(QpEvent::AccessError),
            Some(EventType::LastWqe) => qp(QpEvent::LastWqeReached),
            Some(EventType::CqError) => Self::CqError {
                cqn,
                overrun: eqe.get8(SYNDROME) == CQ_OVERRUN,
            },
            Some(EventType::SrqLimit) => srq(SrqEvent::LimitReached),
            Some(EventType::SrqFatal) => srq(SrqEvent::Error),
            Some(EventType::PortChange) => Self::Port {
                port: eqe.get8(PORT),
                active: eqe.get8(SUBTYPE) == PORT_ACTIVE,
            },
            Some(EventType::Reregister) => Self::Reregister {
                port: eqe.get8(PORT),
            },
            Some(EventType::Catastrophic) => Self::Catastrophic,
            Some(EventType::Overflow) => Self::Overflow,
            Some(EventType::Ecc) => Self::Ecc,
            Some(EventType::EeFatal) | None => Self::Unexpected {
                code: eqe.get8(TYPE),
                subtype: eqe.get8(SUBTYPE),
            },
        }
    }
}
