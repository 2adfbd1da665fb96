// SPDX-License-Identifier: GPL-2.0

//! QP states, the commands that change them, and the QP context.

use super::{chip::Mode, command::Opcode};
use mad::{fields, Block, Field, MigrationState};
use State::{Error, Init, Reset, Rtr, Rts, Sqd, Sqe};

pub(crate) use mad::QpState as State;

/// The transport service of a QP, by the card's code for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Service {
    Rc = 0,
    Uc = 1,
    Ud = 3,
    /// QP0 and QP1: the driver builds the packets' headers.
    Mlx = 7,
}

/// The states in the order of the card's codes for them. The last is SQD while it is still
/// draining.
const STATES: [State; 8] = [Reset, Init, Rtr, Rts, Sqe, Sqd, Error, Sqd];

/// The card's code for `state`.
pub(crate) fn encode_state(state: State) -> u32 {
    STATES.iter().take_while(|&&it| it != state).count() as u32
}

/// The state that the card reports as `code`, and whether the send queue is still draining.
pub(crate) fn decode_state(code: u32) -> Option<(State, bool)> {
    Some((*STATES.get(code as usize)?, code == 7))
}

/// The command that leads from one state to another.
pub(crate) fn transition(from: State, to: State) -> Option<Opcode> {
    Some(match (from, to) {
        (_, Reset) => Opcode::ToReset,
        (_, Error) => Opcode::ToError,
        (Reset, Init) => Opcode::Rst2Init,
        (Init, Init) => Opcode::Init2Init,
        (Init, Rtr) => Opcode::Init2Rtr,
        (Rtr, Rts) => Opcode::Rtr2Rts,
        (Rts, Rts) => Opcode::Rts2Rts,
        (Rts, Sqd) => Opcode::Rts2Sqd,
        (Sqd, Sqd) => Opcode::Sqd2Sqd,
        (Sqd, Rts) => Opcode::Sqd2Rts,
        (Sqe, Rts) => Opcode::SqErr2Rts,
        _ => return None,
    })
}

/// The card's code for a state of automatic path migration.
pub(crate) fn encode_migration(state: MigrationState) -> u32 {
    match state {
        MigrationState::Armed => 0,
        MigrationState::Rearm => 1,
        MigrationState::Migrated => 3,
    }
}

pub(crate) fn decode_migration(code: u32) -> MigrationState {
    let mut states = (0..).map_while(MigrationState::from_raw);
    states
        .find(|&it| encode_migration(it) == code)
        .unwrap_or_default()
}

/// The field that says in which queue the card schedules a QP.
pub(crate) fn schedule_queue(mode: Mode) -> Field {
    match mode {
        Mode::Tavor => Field::bits(0x0c, 3, 0),
        Mode::MemFree => Field::bits(0x10, 3, 0),
    }
}

/// The mailbox of a transition and of QUERY_QPEE: a word of [`change`] bits, then the context.
pub(crate) type Mailbox = Block<0xb8>;

/// How many reserved bytes follow a [`Mailbox`] that the card reads.
pub(crate) const RESERVED: usize = 0x200 - size_of::<Mailbox>();

/// In the input modifier of RTS2SQD_QPEE: raise an event when the queue has drained.
pub(crate) const NOTIFY_DRAINED: u32 = 1 << 31;

/// Bits that tell a transition which of its optional attributes to apply.
pub(crate) mod change {
    pub(crate) const ALTERNATE_PATH: u32 = 1 << 0;
    /// Remote read, atomic and write.
    pub(crate) const RIGHTS: u32 = 0b111 << 1;
    pub(crate) const PKEY_INDEX: u32 = 1 << 4;
    pub(crate) const QKEY: u32 = 1 << 5;
    pub(crate) const RNR_TIMER: u32 = 1 << 6;
    pub(crate) const PRIMARY_PATH: u32 = 1 << 7;
    pub(crate) const INITIATOR_DEPTH: u32 = 1 << 8;
    pub(crate) const RESPONDER_DEPTH: u32 = 1 << 9;
    pub(crate) const MIGRATION: u32 = 1 << 10;
    pub(crate) const PORT: u32 = 1 << 11;
    pub(crate) const RETRIES: u32 = 1 << 12;
    pub(crate) const ACK_TIMEOUT: u32 = 1 << 14;
    /// On both paths.
    pub(crate) const RNR_RETRIES: u32 = (1 << 13) | (1 << 15);
    pub(crate) const SCHEDULE_QUEUE: u32 = 1 << 16;
}

/// Where the primary path is in the mailbox.
pub(crate) const PRIMARY: usize = 0x28;
/// Where the alternate path is.
pub(crate) const ALTERNATE: usize = 0x48;

// The fields of a path that an address vector does not have.
fields! {
    pub(crate) PATH_PORT = 0x00[25:24];
    pub(crate) PATH_PKEY_INDEX = 0x00[6:0];
    pub(crate) PATH_RNR_RETRIES = 0x04[31:29];
    pub(crate) PATH_ACK_TIMEOUT = 0x08[31:27];
}

fields! {
    pub(crate) CHANGES = 0x00[31:0];
    pub(crate) STATE = 0x08[31:28];
    pub(crate) SERVICE = 0x08[18:16];
    pub(crate) MIGRATION = 0x08[12:11];
    /// Lets a WQE ask for an event of its own.
    pub(crate) DESCRIPTOR_EVENTS = 0x08[8:8];
    pub(crate) MTU = 0x10[31:29];
    pub(crate) LOG_MAX_MESSAGE = 0x10[28:24];
    /// This and the next three: mem-free only.
    pub(crate) LOG_RECV_ENTRIES = 0x10[23:19];
    pub(crate) LOG_RECV_SEGMENTS = 0x10[18:16];
    pub(crate) LOG_SEND_ENTRIES = 0x10[15:11];
    pub(crate) LOG_SEND_SEGMENTS = 0x10[10:8];
    pub(crate) UAR = 0x14[23:0];
    pub(crate) NUMBER = 0x18[23:0];
    pub(crate) REMOTE_NUMBER = 0x1c[23:0];
    pub(crate) PD = 0x6c[23:0];
    pub(crate) LKEY = 0x74[31:0];
    pub(crate) LOG_ACK_INTERVAL = 0x78[31:28];
    pub(crate) LOG_FLIGHT_LIMIT = 0x78[27:24];
    pub(crate) LOG_INITIATOR_DEPTH = 0x78[23:21];
    pub(crate) RETRIES = 0x78[18:16];
    pub(crate) MAY_READ = 0x78[15:15];
    pub(crate) MAY_WRITE = 0x78[14:14];
    pub(crate) MAY_ATOMIC = 0x78[13:13];
    pub(crate) SIGNAL_ALL_SENDS = 0x78[3:3];
    pub(crate) SEND_PSN = 0x80[23:0];
    pub(crate) SEND_CQ = 0x84[23:0];
    /// Mem-free only, as are the two doorbell records.
    pub(crate) SEND_OFFSET = 0x88[31:0];
    pub(crate) SEND_RECORD = 0x8c[31:0];
    pub(crate) LOG_RESPONDER_DEPTH = 0x98[23:21];
    pub(crate) REMOTE_READ = 0x98[15:15];
    pub(crate) REMOTE_WRITE = 0x98[14:14];
    pub(crate) REMOTE_ATOMIC = 0x98[13:13];
    /// A failed receive completes alone, as those of an SRQ must.
    pub(crate) RECV_COMPLETES_ALONE = 0x98[4:4];
    pub(crate) SIGNAL_ALL_RECVS = 0x98[3:3];
    pub(crate) RNR_TIMER = 0x9c[28:24];
    pub(crate) RECV_PSN = 0x9c[23:0];
    pub(crate) RDB_BASE = 0xa0[31:0];
    pub(crate) RECV_CQ = 0xa4[23:0];
    pub(crate) RECV_RECORD = 0xac[31:0];
    pub(crate) QKEY = 0xb0[31:0];
    pub(crate) HAS_SRQ = 0xb4[24:24];
    pub(crate) SRQ = 0xb4[23:0];
}
