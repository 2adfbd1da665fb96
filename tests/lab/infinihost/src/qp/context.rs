// SPDX-License-Identifier: GPL-2.0

//! The QP context, and which of its fields each transition takes.

use fabric::Context;
use transport::{Attributes, GlobalRoute, Migration, Path, Service, State};

use super::send::SendRing;
use crate::block::{Block, Defined};
use crate::board::{Board, GIDS, MTU_2048, PKEYS};
use crate::firmware::{Refusal, ensure};
use crate::region::Buffer;
use crate::uar::Record;

/// Where the context lies in its mailbox, after the mask of optional fields.
pub const OFFSET: usize = 8;
const SIZE: usize = 0x100;
const PRIMARY: usize = 0x20;
const ALTERNATE: usize = 0x40;
const PATH_SIZE: usize = 0x20;

/// The offset of a word, and the bits of a field in it.
type Field = (usize, u32);
const STATE: Field = (0x00, 0xf000_0000);
const SERVICE: Field = (0x00, 0x0007_0000);
const MIGRATION: Field = (0x00, 0x0000_1800);
const MTU: Field = (0x08, 0xe000_0000);
const MTU_AND_MESSAGE_SIZE: Field = (0x08, 0xff00_0000);
const UAR: Field = (0x0c, 0xff_ffff);
const NUMBER: Field = (0x10, 0xff_ffff);
const REMOTE_QP: Field = (0x14, 0xff_ffff);
const PORT: Field = (PRIMARY, 0x0300_0000);
const PKEY_INDEX: Field = (PRIMARY, 0x7f);
const RNR_RETRY: Field = (PRIMARY + 4, 0xe000_0000);
const TIMEOUT: Field = (PRIMARY + 8, 0xf800_0000);
const PD: Field = (0x64, 0xff_ffff);
const QUEUE_KEY: Field = (0x6c, !0);
const INITIATOR_DEPTH: Field = (0x70, 0x00e0_0000);
const RETRY_COUNT: Field = (0x70, 0x0007_0000);
const MAY_READ_AND_ATOMIC: Field = (0x70, 0xa000);
const SIGNALS_ALL: Field = (0x70, 0x8);
const SEND_PSN: Field = (0x78, 0xff_ffff);
const SEND_CQ: Field = (0x7c, 0xff_ffff);
const RESPONDER_RESOURCES: Field = (0x90, 0x00e0_0000);
const REMOTE_READ: Field = (0x90, 0x8000);
const REMOTE_WRITE: Field = (0x90, 0x4000);
const REMOTE_ATOMIC: Field = (0x90, 0x2000);
const RNR_TIMER: Field = (0x94, 0x1f00_0000);
const RECEIVE_PSN: Field = (0x94, 0xff_ffff);
const RESPONDER_BUFFERS: Field = (0x98, !0x1f);
const RECEIVE_CQ: Field = (0x9c, 0xff_ffff);
const QKEY: Field = (0xa8, !0);
const HAS_SRQ: Field = (0xac, 0x0100_0000);
const SRQ: Field = (0xac, 0xff_ffff);

/// What every context from the C driver has: the DE bit, the right to write remotely, and a
/// completion for each receive.
const ALWAYS_SET: &Defined = &[(0x00, 0x100), (0x70, 0x4000), (0x90, 0x8)];
/// Acknowledgement frequency, flight limit, and the bit that goes with an SRQ.
const IGNORED: &Defined = &[(0x70, 0xff00_0000), (0x90, 0x10)];
/// The scheduling queue.
const TAVOR_ONLY: &Defined = &[(0x04, 0xf)];
/// The shapes of the queues and the scheduling queue, the send queue's base, and the records.
const MEM_FREE_ONLY: &Defined = &[(0x08, 0x007f_7f0f), (0x80, !0x3f), (0x84, !0), (0xa4, !0)];

/// Sends ignore credits, and the receive queue's base.
const LENIENT: &Defined = &[(0x70, 0x10), (0xa0, !0x3f)];

/// The fields of a path that say where packets go.
const fn address_fields(path: usize) -> [Field; 7] {
    [
        (path + 0x04, 0x00ff_ffff), // GRH flag, path bits and LID.
        (path + 0x08, 0x003f_07ff), // GID index, static rate and hop limit.
        (path + 0x0c, !0),          // Service level, traffic class and flow label.
        (path + 0x10, !0),          // GID.
        (path + 0x14, !0),
        (path + 0x18, !0),
        (path + 0x1c, !0),
    ]
}

/// The optional fields, by their bit in the mask, and the transition that takes them regardless.
const OPTIONAL: &[(u32, &[Field], Option<Transition>)] = {
    use Transition::{InitToRtr, RtrToRts};
    &[
        (0, &address_fields(ALTERNATE), None),
        (
            0,
            &[
                (ALTERNATE, PORT.1 | PKEY_INDEX.1),
                (ALTERNATE + 8, TIMEOUT.1),
            ],
            None,
        ),
        (1, &[REMOTE_READ], None),
        (2, &[REMOTE_ATOMIC], None),
        (3, &[REMOTE_WRITE], None),
        (4, &[PKEY_INDEX], None),
        (5, &[QKEY], None),
        (6, &[RNR_TIMER], Some(InitToRtr)),
        (7, &address_fields(PRIMARY), Some(InitToRtr)),
        (8, &[INITIATOR_DEPTH, MAY_READ_AND_ATOMIC], Some(RtrToRts)),
        (9, &[RESPONDER_RESOURCES], Some(InitToRtr)),
        (10, &[MIGRATION], None),
        (11, &[PORT], None),
        (12, &[RETRY_COUNT], Some(RtrToRts)),
        (13, &[(ALTERNATE + 4, RNR_RETRY.1)], Some(RtrToRts)),
        (14, &[TIMEOUT], Some(RtrToRts)),
        (15, &[RNR_RETRY], Some(RtrToRts)),
        // These have no bit: the mask ends at 16, the scheduling queue.
        (
            31,
            &[MTU_AND_MESSAGE_SIZE, REMOTE_QP, RECEIVE_PSN],
            Some(InitToRtr),
        ),
        (31, &[SEND_PSN], Some(RtrToRts)),
    ]
};
const OPTIONAL_MASK: u32 = 0x1_ffff;

/// What RST2INIT fixes.
const FIXED: &Defined = &[
    SERVICE,
    NUMBER,
    PD,
    QUEUE_KEY,
    SIGNALS_ALL,
    SEND_CQ,
    RECEIVE_CQ,
    RESPONDER_BUFFERS,
    HAS_SRQ,
    SRQ,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transition {
    InitToInit,
    InitToRtr,
    RtrToRts,
    RtsToRts,
    SqeToRts,
    RtsToSqd,
    SqdToSqd,
    SqdToRts,
    ToError,
}

impl Transition {
    /// The state that it needs, if any, and the one that it leads to.
    pub fn states(self) -> (Option<State>, State) {
        match self {
            Self::InitToInit => (Some(State::Init), State::Init),
            Self::InitToRtr => (Some(State::Init), State::Rtr),
            Self::RtrToRts => (Some(State::Rtr), State::Rts),
            Self::RtsToRts => (Some(State::Rts), State::Rts),
            Self::SqeToRts => (Some(State::Sqe), State::Rts),
            Self::RtsToSqd => (Some(State::Rts), State::Sqd),
            Self::SqdToSqd => (Some(State::Sqd), State::Sqd),
            Self::SqdToRts => (Some(State::Sqd), State::Rts),
            Self::ToError => (None, State::Error),
        }
    }
}

fn state_code(state: State) -> u32 {
    match state {
        State::Reset => 0,
        State::Init => 1,
        State::Rtr => 2,
        State::Rts => 3,
        State::Sqe => 4,
        State::Sqd => 5,
        State::Error => 6,
    }
}
const DRAINING: u32 = 7;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Normal(Service),
    /// A special QP (MLX), whose sends carry their own headers.
    Raw,
}

#[derive(Clone)]
pub struct QpContext {
    block: Block,
    /// The primary path as the engine was last given it, to notice a migration by.
    given_path: Path,
}

impl QpContext {
    /// Reads the mailbox of a command that leads QP `number` to `state`.
    pub fn parse(inbox: &Block, number: u32, state: State, board: &Board) -> Result<Self, Refusal> {
        let optional = OPTIONAL.iter().flat_map(|(_, fields, _)| *fields);
        let modal = board.by_mode(TAVOR_ONLY, MEM_FREE_ONLY);
        let extra = board.by_rules(&[][..], LENIENT);
        let fields = [&[STATE, UAR], FIXED, ALWAYS_SET, IGNORED, modal, extra]
            .into_iter()
            .flatten();
        let fields = fields
            .chain(optional)
            .map(|&(at, mask)| (OFFSET + at, mask));
        inbox.check_reserved(&fields.chain([(0, OPTIONAL_MASK)]).collect::<Vec<_>>())?;

        let context = Self {
            block: inbox.part(OFFSET, SIZE),
            given_path: Path::default(),
        };
        if !board.is_lenient {
            context.check_habits(number, state)?;
        }
        ensure!(
            context.get(MTU) <= MTU_2048.into(),
            "MTU code {}",
            context.get(MTU)
        );
        for path in [PRIMARY, ALTERNATE] {
            let (port, index) = (
                context.get((path, PORT.1)),
                context.get((path, PKEY_INDEX.1)),
            );
            ensure!(port <= board.ports().into(), "no port {port}");
            ensure!(index < PKEYS.into(), "no P_Key index {index}");
        }
        ensure!(
            state != State::Init || inbox.u32(0) & (1 << 11) == 0 || context.port() != 0,
            "port 0"
        );
        Ok(context)
    }

    /// The C driver repeats these in each transition, and iPXE leaves them 0.
    fn check_habits(&self, number: u32, state: State) -> Result<(), Refusal> {
        for &(at, bit) in ALWAYS_SET {
            ensure!(
                self.get((at, bit)) != 0,
                "bit {bit:#x} of context word {at:#x} is clear"
            );
        }
        ensure!(
            self.get(NUMBER) == number,
            "the context is that of QP {:#x}",
            self.get(NUMBER)
        );
        ensure!(
            self.get(STATE) == state_code(state),
            "the context's state is not {state:?}"
        );
        Ok(())
    }

    fn get(&self, (at, mask): Field) -> u32 {
        self.block.field(at, mask)
    }

    fn set(&mut self, (at, mask): Field, value: u32) {
        self.block.set_field(at, mask, value);
    }

    pub fn merge(
        &mut self,
        new: &Self,
        optional: u32,
        transition: Transition,
        board: &Board,
    ) -> Result<(), Refusal> {
        for &field in FIXED {
            // iPXE repeats none of them, and gives the responder buffers at INIT2RTR.
            let is_excused =
                board.is_lenient && (new.get(field) == 0 || field == RESPONDER_BUFFERS);
            ensure!(
                is_excused || new.get(field) == self.get(field),
                "context word {:#x} changed after RST2INIT",
                field.0
            );
        }
        for &(bit, fields, mandatory) in OPTIONAL {
            if optional & (1 << bit) != 0 || mandatory == Some(transition) {
                fields
                    .iter()
                    .for_each(|&field| self.set(field, new.get(field)));
            }
        }
        Ok(())
    }

    /// Takes over what the engine has changed: the state, the PSNs and the path.
    pub fn catch_up(&mut self, engine: &transport::Qp) {
        let live = engine.attributes();
        self.set(
            STATE,
            if engine.is_draining() {
                DRAINING
            } else {
                state_code(engine.state())
            },
        );
        self.set(SEND_PSN, live.send_psn);
        self.set(RECEIVE_PSN, live.receive_psn);
        let migration = match live.migration {
            Migration::Armed => 0,
            Migration::Rearm => 1,
            Migration::Migrated => 3,
        };
        self.set(MIGRATION, migration);
        if live.path != self.given_path {
            self.block
                .0
                .copy_within(ALTERNATE..ALTERNATE + PATH_SIZE, PRIMARY);
            self.given_path = live.path;
        }
    }

    /// The attributes for the engine.
    pub fn attributes(&mut self, cx: &Context<'_>) -> Attributes {
        self.given_path = self.path(cx, PRIMARY);
        Attributes {
            path: self.given_path,
            alternate: self.path(cx, ALTERNATE),
            migration: match self.get(MIGRATION) {
                0 => Migration::Armed,
                1 => Migration::Rearm,
                _ => Migration::Migrated,
            },
            mtu: 128 << self.get(MTU),
            remote_qp: self.get(REMOTE_QP),
            qkey: self.get(QKEY),
            send_psn: self.get(SEND_PSN),
            receive_psn: self.get(RECEIVE_PSN),
            retry_count: self.get(RETRY_COUNT) as u8,
            rnr_retry: self.get(RNR_RETRY) as u8,
            min_rnr_timer: self.get(RNR_TIMER) as u8,
            initiator_depth: 1 << self.get(INITIATOR_DEPTH),
            responder_resources: 1 << self.get(RESPONDER_RESOURCES),
            remote_read: self.get(REMOTE_READ) != 0,
            remote_write: self.get(REMOTE_WRITE) != 0,
            remote_atomic: self.get(REMOTE_ATOMIC) != 0,
            notify_drained: false,
        }
    }

    fn path(&self, cx: &Context<'_>, at: usize) -> Path {
        Path {
            pkey_index: self.get((at, PKEY_INDEX.1)) as u16,
            timeout: self.get((at + 8, TIMEOUT.1)) as u8,
            ..decode_address(cx, &self.block.part(at, PATH_SIZE))
        }
    }

    pub fn block(&self) -> &Block {
        &self.block
    }

    pub fn kind(&self) -> Option<Kind> {
        match self.get(SERVICE) {
            0 => Some(Kind::Normal(Service::Rc)),
            1 => Some(Kind::Normal(Service::Uc)),
            3 => Some(Kind::Normal(Service::Ud)),
            7 => Some(Kind::Raw),
            _ => None,
        }
    }

    pub fn uar(&self) -> u32 {
        self.get(UAR)
    }

    pub fn port(&self) -> u8 {
        self.get(PORT) as u8
    }

    /// The region that holds both work queues.
    pub fn buffer(&self) -> Buffer {
        Buffer {
            key: self.get(QUEUE_KEY),
            pd: self.get(PD),
        }
    }

    pub fn send_cq(&self) -> u32 {
        self.get(SEND_CQ)
    }

    pub fn receive_cq(&self) -> u32 {
        self.get(RECEIVE_CQ)
    }

    pub fn srq(&self) -> Option<u32> {
        (self.get(HAS_SRQ) != 0).then(|| self.get(SRQ))
    }

    pub fn signals_all(&self) -> bool {
        self.get(SIGNALS_ALL) != 0
    }

    pub fn may_read_and_atomic(&self) -> bool {
        self.get(MAY_READ_AND_ATOMIC) != 0
    }

    /// The low half of the address of its responder buffers (RDB).
    pub fn responder_buffers(&self) -> u32 {
        self.block.u32(RESPONDER_BUFFERS.0)
    }

    /// Mem-free: the doorbell records of the send and the receive queue.
    pub fn record_indices(&self) -> [u32; 2] {
        [self.block.u32(0x84), self.block.u32(0xa4)]
    }

    /// Mem-free only.
    pub fn receive_stride(&self) -> u32 {
        16 << self.get((0x08, 0x0007_0000))
    }

    /// Mem-free: the addresses of the receive queue.
    pub fn receive_ring(&self) -> std::ops::Range<u32> {
        let base = self.block.u32(0xa0);
        base..base.wrapping_add(self.receive_stride() << self.get((0x08, 0x0078_0000)))
    }

    /// Mem-free only.
    pub fn send_ring(&self, record: Record) -> SendRing {
        SendRing {
            base: self.block.u32(0x80),
            size: 1 << self.get((0x08, 0x7800)),
            stride: 16 << self.get((0x08, 0x0700)),
            record,
        }
    }
}

/// Decodes what a path and an address vector have in common.
pub fn decode_address(cx: &Context<'_>, address: &Block) -> Path {
    let port = address.u8(0) & 3;
    // An address vector numbers the GIDs of both ports in one run.
    let source = cx
        .port(port)
        .and_then(|port| port.gid((address.u8(9) % GIDS).into()));
    Path {
        port,
        dlid: address.u16(6),
        path_bits: address.u8(5) & 0x7f,
        sl: address.u8(12) >> 4,
        global: (address.u8(5) & 0x80 != 0).then(|| GlobalRoute {
            source: source.unwrap_or_default(),
            destination: address.array(16),
            traffic_class: address.field(12, 0x0ff0_0000) as u8,
            flow_label: address.field(12, 0x000f_ffff),
            hop_limit: address.u8(11),
        }),
        ..Path::default()
    }
}
