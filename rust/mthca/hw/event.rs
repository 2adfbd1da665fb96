// SPDX-License-Identifier: GPL-2.0

//! Entries of an event queue.

use super::{
    block::{fields, Field, Words},
    command::Status,
};

/// The bytes of an entry.
pub(crate) const ENTRY: u32 = 32;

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

macro_rules! kinds {
    ($($variant:ident = $code:literal $name:literal,)*) => {
        /// The type of an event.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub(crate) enum Kind {
            $($variant,)*
        }

        impl Kind {
            /// Every kind, in the order of their discriminants.
            pub(crate) const ALL: [Self; [$($code),*].len()] = [$(Self::$variant),*];

            #[inline(always)]
            const fn code(self) -> u8 {
                match self {
                    $(Self::$variant => $code,)*
                }
            }

            #[inline(always)]
            fn from_code(code: u8) -> Option<Self> {
                match code {
                    $($code => Some(Self::$variant),)*
                    _ => None,
                }
            }

            /// The name of the kind's counter.
            pub(crate) const fn name(self) -> &'static core::ffi::CStr {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

kinds! {
    Completion = 0x00 c"event_completion",
    PathMigrated = 0x01 c"event_path_migrated",
    Established = 0x02 c"event_established",
    SqDrained = 0x03 c"event_sq_drained",
    CqError = 0x04 c"event_cq_error",
    QpFatal = 0x05 c"event_qp_fatal",
    EeFatal = 0x06 c"event_ee_fatal",
    MigrationFailed = 0x07 c"event_migration_failed",
    Catastrophe = 0x08 c"event_catastrophic",
    PortChange = 0x09 c"event_port_change",
    Command = 0x0a c"event_command",
    Ecc = 0x0e c"event_ecc",
    Overflow = 0x0f c"event_eq_overflow",
    RequestError = 0x10 c"event_request_error",
    AccessError = 0x11 c"event_access_error",
    SrqFatal = 0x12 c"event_srq_fatal",
    LastWqe = 0x13 c"event_last_wqe",
    SrqLimit = 0x14 c"event_srq_limit",
    Reregister = 0x16 c"event_client_reregister",
}

impl Kind {
    /// The kind's bit in the mask of MAP_EQ.
    pub(crate) const fn mask(self) -> u64 {
        1 << self.code()
    }

    /// The kind of the event in `entry`.
    #[inline(always)]
    pub(crate) fn of(entry: &impl Words) -> Option<Self> {
        Self::from_code(entry.get8(TYPE))
    }
}

/// The events of the asynchronous EQ that all firmware knows.
pub(crate) fn asynchronous_mask(with_srqs: bool) -> u64 {
    let wanted = |kind: &Kind| match kind {
        Kind::Completion | Kind::Command | Kind::Overflow | Kind::Reregister => false,
        Kind::SrqFatal | Kind::LastWqe | Kind::SrqLimit => with_srqs,
        _ => true,
    };
    Kind::ALL
        .into_iter()
        .filter(wanted)
        .fold(0, |mask, kind| mask | kind.mask())
}

/// The CQ that `entry` names, if it is a completion event. This is the interrupt's fast path.
#[inline(always)]
pub(crate) fn completion(entry: &impl Words) -> Option<u32> {
    (entry.get8(TYPE) == Kind::Completion.code()).then(|| entry.get(OBJECT))
}

/// The token, status and output in `entry`, if it is a command's event.
#[inline(always)]
pub(crate) fn command(entry: &impl Words) -> Option<(u16, Status, u64)> {
    (entry.get8(TYPE) == Kind::Command.code()).then(|| outcome(entry))
}

#[inline(always)]
fn outcome(entry: &impl Words) -> (u16, Status, u64) {
    let status = Status(entry.get8(SYNDROME));
    (entry.get16(TOKEN), status, entry.get64(OUTPUT))
}

/// What can happen to a QP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum QpChange {
    PathMigrated,
    Established,
    SqDrained,
    Fatal,
    MigrationFailed,
    RequestError,
    AccessError,
    LastWqe,
}

/// A decoded event. Its numbers are still the card's word, and may name nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Event {
    Completion {
        cqn: u32,
    },
    Command {
        token: u16,
        status: Status,
        output: u64,
    },
    Qp {
        qpn: u32,
        change: QpChange,
    },
    CqError {
        cqn: u32,
        overrun: bool,
    },
    SrqLimit {
        srqn: u32,
    },
    SrqFatal {
        srqn: u32,
    },
    Port {
        port: u8,
        active: bool,
    },
    Reregister {
        port: u8,
    },
    Catastrophe,
    Overflow,
    Ecc,
    /// An event that cannot concern anything that this driver creates.
    Unexpected {
        code: u8,
        subtype: u8,
    },
}

impl Event {
    #[inline(always)]
    pub(crate) fn decode(entry: &impl Words) -> Self {
        const PORT_ACTIVE: u8 = 4;
        const CQ_OVERRUN: u8 = 1;

        let object = entry.get(OBJECT);
        let qp = |change| Self::Qp {
            qpn: object,
            change,
        };
        match Kind::of(entry) {
            Some(Kind::Completion) => Self::Completion { cqn: object },
            Some(Kind::Command) => {
                let (token, status, output) = outcome(entry);
                Self::Command {
                    token,
                    status,
                    output,
                }
            }
            Some(Kind::PathMigrated) => qp(QpChange::PathMigrated),
            Some(Kind::Established) => qp(QpChange::Established),
            Some(Kind::SqDrained) => qp(QpChange::SqDrained),
            Some(Kind::QpFatal) => qp(QpChange::Fatal),
            Some(Kind::MigrationFailed) => qp(QpChange::MigrationFailed),
            Some(Kind::RequestError) => qp(QpChange::RequestError),
            Some(Kind::AccessError) => qp(QpChange::AccessError),
            Some(Kind::LastWqe) => qp(QpChange::LastWqe),
            Some(Kind::CqError) => Self::CqError {
                cqn: object,
                overrun: entry.get8(SYNDROME) == CQ_OVERRUN,
            },
            Some(Kind::SrqLimit) => Self::SrqLimit { srqn: object },
            Some(Kind::SrqFatal) => Self::SrqFatal { srqn: object },
            Some(Kind::PortChange) => Self::Port {
                port: entry.get8(PORT),
                active: entry.get8(SUBTYPE) == PORT_ACTIVE,
            },
            Some(Kind::Reregister) => Self::Reregister {
                port: entry.get8(PORT),
            },
            Some(Kind::Catastrophe) => Self::Catastrophe,
            Some(Kind::Overflow) => Self::Overflow,
            Some(Kind::Ecc) => Self::Ecc,
            Some(Kind::EeFatal) | None => Self::Unexpected {
                code: entry.get8(TYPE),
                subtype: entry.get8(SUBTYPE),
            },
        }
    }
}
