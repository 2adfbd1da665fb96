// SPDX-License-Identifier: GPL-2.0

//! Event queues, and the interrupts that they raise.

use std::collections::BTreeMap;

use crate::block::{Block, Defined};
use crate::card::Card;
use crate::firmware::{Outcome, Refusal, Reply, Request, Status, ensure};
use crate::region::{Buffer, Ring};
use crate::registers::Doorbell;

/// Event types.
pub mod kind {
    pub const COMPLETION: u8 = 0x00;
    pub const PATH_MIGRATED: u8 = 0x01;
    pub const ESTABLISHED: u8 = 0x02;
    pub const SEND_QUEUE_DRAINED: u8 = 0x03;
    pub const CQ_ERROR: u8 = 0x04;
    pub const QP_FATAL: u8 = 0x05;
    pub const MIGRATION_FAILED: u8 = 0x07;
    pub const CATASTROPHIC: u8 = 0x08;
    pub const PORT_CHANGE: u8 = 0x09;
    pub const COMMAND: u8 = 0x0a;
    pub const ECC: u8 = 0x0e;
    pub const EQ_OVERRUN: u8 = 0x0f;
    pub const INVALID_REQUEST: u8 = 0x10;
    pub const ACCESS_VIOLATION: u8 = 0x11;
    pub const SRQ_FATAL: u8 = 0x12;
    pub const LAST_RECEIVE: u8 = 0x13;
    pub const SRQ_LIMIT: u8 = 0x14;
    pub const REREGISTER: u8 = 0x16;
}

/// The types that MAP_EQ takes: 0x01 to 0x0a, 0x0e to 0x14, and 0x16.
const MAPPABLE: u64 = 0x005f_c7fe;
const FIRST_MSIX: u8 = 128;

/// Owned by the card, translated and armed; a mem-free card wants one more bit.
const FLAGS: u32 = 0x0104_0100;
const FLAG_MEM_FREE: u32 = 0x0800;
const TAVOR_CONTEXT: &Defined = &[
    (0x00, !0),
    (0x0c, 0x1fff_ffff),
    (0x10, 0xff_ffff),
    (0x14, 0xff),
    (0x1c, !0),
];
const MEM_FREE_CONTEXT: &Defined = &[
    (0x00, !0),
    (0x0c, 0x1f00_0000),
    (0x14, 0xff),
    (0x18, 0xff_ffff),
    (0x1c, !0),
];

#[derive(Clone, Copy, Debug, Default)]
pub struct Event {
    pub kind: u8,
    pub subtype: u8,
    pub words: [u32; 6],
}

/// The bits of a real event's entry that mean nothing.
fn unused_bits(kind: u8) -> [(usize, u32); 8] {
    const NUMBER: u32 = 0xff_ffff;
    let [a, b, c, d, e] = match kind {
        kind::COMPLETION => [NUMBER, 0, 0, 0, 0],
        kind::COMMAND => [0xffff, 0, 0xff, !0, !0],
        kind::PORT_CHANGE | kind::REREGISTER => [0, 0, 3 << 28, 0, 0],
        _ => [NUMBER, 0, !0, 0, 0],
    };
    let used = [0x00ff_00ff, a, b, c, d, e, 0, 0x80];
    std::array::from_fn(|index| (4 * index, !used[index]))
}

impl Event {
    /// An event about the QP, CQ or SRQ `number`.
    pub fn about(kind: u8, number: u32) -> Self {
        Self {
            kind,
            subtype: 0,
            words: [number, 0, 0, 0, 0, 0],
        }
    }

    pub fn port(kind: u8, subtype: u8, port: u8) -> Self {
        Self {
            kind,
            subtype,
            words: [0, 0, u32::from(port) << 28, 0, 0, 0],
        }
    }

    pub fn encode(&self) -> Block {
        let head = u32::from_be_bytes([0, self.kind, 0, self.subtype]);
        Block::from_words(&[&[head][..], &self.words, &[0]].concat())
    }
}

pub struct Eq {
    pub ring: Ring,
    pub producer: u32,
    consumer: u32,
    /// Tavor mode: the page whose doorbells it obeys.
    uar: u32,
    interrupt: u8,
    armed: bool,
}

impl Eq {
    pub fn unread(&self) -> u32 {
        self.producer.wrapping_sub(self.consumer) % self.ring.size
    }
}

#[derive(Default)]
pub struct Events {
    pub queues: BTreeMap<u8, Eq>,
    /// The EQ of each type that the driver has subscribed to.
    pub routes: BTreeMap<u8, u8>,
    /// Tavor mode's event cause register.
    pub causes: u32,
}

impl Events {
    pub fn len(&self) -> usize {
        self.queues.len()
    }

    /// The EQ that takes port events.
    pub fn asynchronous(&self) -> Option<&Eq> {
        self.queues.get(self.routes.get(&kind::PORT_CHANGE)?)
    }
}

impl Card {
    pub fn sw2hw_eq(&mut self, request: &Request) -> Outcome {
        let (number, context, board) = (request.modifier, &request.inbox, &self.board);
        let defined = board.by_mode(TAVOR_CONTEXT, MEM_FREE_CONTEXT);
        context.check_reserved(&[defined, Ring::start_field(board)].concat())?;
        let is_polled = board.is_lenient && context.u32(0) == Ring::FIRED;
        let flags = board.by_mode(FLAGS, FLAGS | FLAG_MEM_FREE);
        ensure!(
            is_polled || context.u32(0) == flags,
            "flags {:#x}, not {flags:#x}",
            context.u32(0)
        );
        ensure!(
            number < self.chip.layout.eqs.entries,
            Status::BadIndex,
            "no such entry"
        );
        let pd = context.u32(board.by_mode(0x10, 0x18));
        let eq = Eq {
            ring: Ring {
                buffer: Buffer {
                    key: context.u32(0x1c),
                    pd,
                },
                start: context.u64(0x04),
                size: 1 << context.u8(0x0c),
            },
            producer: 0,
            consumer: 0,
            uar: context.u24(0x0c),
            interrupt: context.u8(0x17),
            armed: !is_polled,
        };
        ensure!(eq.ring.size >= 2, "an EQ of one entry");
        ensure!(
            is_polled
                || eq.interrupt == board.inta_pin()
                || (FIRST_MSIX..FIRST_MSIX + 32).contains(&eq.interrupt),
            "interrupt {} is neither INTA nor an MSI-X vector",
            eq.interrupt
        );
        self.check_ring(eq.ring)?;
        if !self.board.is_mem_free() {
            self.check_uar(eq.uar)?;
        }
        self.install(self.chip.layout.eqs, number, context)?;
        self.chip.events.queues.insert(number as u8, eq);
        Ok(Reply::None)
    }

    pub fn hw2sw_eq(&mut self, request: &Request) -> Outcome {
        let number = self.eq_number(request, request.modifier)?;
        let events = &mut self.chip.events;
        events.queues.remove(&number);
        let is_mapped = events.routes.values().any(|&eq| eq == number);
        events.routes.retain(|_, eq| *eq != number);
        if is_mapped && !self.board.is_lenient {
            self.bus
                .complain(format!("HW2SW_EQ: events are still mapped to EQ {number}"));
        }
        self.uninstall(self.chip.layout.eqs, number.into());
        Ok(Reply::Mailbox(Block::zeroed(0x40)))
    }

    fn eq_number(&self, request: &Request, number: u32) -> Result<u8, Refusal> {
        let known = |number: &u8| self.chip.events.queues.contains_key(number);
        u8::try_from(number)
            .ok()
            .filter(known)
            .ok_or_else(|| request.missing("EQ"))
    }

    pub fn map_eq(&mut self, request: &Request) -> Outcome {
        let (mask, unmap) = (request.input, request.modifier >> 31 != 0);
        let number = self.eq_number(request, request.modifier & !(1 << 31))?;
        ensure!(
            self.board.is_lenient || mask & !MAPPABLE == 0,
            "unknown event types in mask {mask:#x}"
        );
        if self.board.refuses_reregister_mask && mask & (1 << kind::REREGISTER) != 0 {
            return Err(Status::BadParameter.into());
        }
        for kind in (0..64).filter(|kind| mask & (1 << kind) != 0) {
            match unmap {
                true => self.chip.events.routes.remove(&kind),
                false => self.chip.events.routes.insert(kind, number),
            };
        }
        Ok(Reply::None)
    }

    /// Posts an event if the driver has subscribed to its type.
    pub fn raise(&mut self, event: Event) {
        if let Some(&number) = self.chip.events.routes.get(&event.kind) {
            self.post_event(number, event);
        }
    }

    /// Posts an event on one EQ.
    pub fn post_event(&mut self, number: u8, event: Event) {
        let mut entry = event.encode();
        self.quirks.litter(&mut entry, &unused_bits(event.kind));
        self.post_entry(number, entry);
    }

    /// Writes an EQE as it is. The last free entry is spent on telling that the queue is full.
    pub fn post_entry(&mut self, number: u8, mut entry: Block) {
        let Some(eq) = self
            .chip
            .events
            .queues
            .get_mut(&number)
            .filter(|_| !self.firmware.crashed)
        else {
            return;
        };
        match eq.ring.size - 1 - eq.unread() {
            0 => return,
            1 => {
                entry = Event::about(kind::EQ_OVERRUN, number.into()).encode();
                self.counters.eq_overruns += 1;
                if !self.faults.allows_eq_overruns {
                    self.bus.complain(format!("EQ {number} has overrun"));
                }
            }
            _ => {}
        }
        let (ring, index) = (eq.ring, eq.producer);
        eq.producer = index.wrapping_add(1);
        self.counters.events += 1;
        self.counters.reregister_events += u64::from(entry.u8(1) == kind::REREGISTER);
        match self.write_ring(ring, index, &entry) {
            Ok(true) => {}
            Ok(false) => self
                .bus
                .complain(format!("EQ {number}: entry {index} was not handed back")),
            Err(_) => self
                .bus
                .complain(format!("EQ {number} has lost its memory")),
        }
        self.fire_if_due(number);
    }

    fn fire_if_due(&mut self, number: u8) {
        let eq = self.chip.events.queues.get_mut(&number);
        if let Some(eq) = eq.filter(|eq| eq.armed && eq.unread() != 0) {
            eq.armed = false;
            self.interrupt(number);
        }
    }

    /// Raises the interrupt of an EQ.
    pub fn interrupt(&mut self, number: u8) {
        let Some(eq) = self.chip.events.queues.get(&number) else {
            return;
        };
        let vector = eq.interrupt.checked_sub(FIRST_MSIX);
        if vector.is_none() {
            self.chip.events.causes |= 1u32.checked_shl(number.into()).unwrap_or(0);
        }
        if self.faults.lost_interrupts.swallows(vector.is_some()) {
            self.counters.lost_interrupts += 1;
            return;
        }
        self.counters.interrupts += 1;
        match vector {
            Some(vector) => self.bus.function.signal_msix(vector.into()),
            None => self.bus.function.set_intx(true),
        }
    }

    /// Asks for one interrupt, which comes at once if entries are waiting.
    pub fn arm_eq(&mut self, number: u8) {
        match self.chip.events.queues.get_mut(&number) {
            Some(eq) => eq.armed = true,
            None => self
                .bus
                .complain(format!("EQ {number} was armed, but is not the card's")),
        }
        self.fire_if_due(number);
    }

    pub fn set_eq_consumer(&mut self, number: u8, index: u32) {
        let cause = match self.chip.events.queues.get_mut(&number) {
            Some(eq) if index.wrapping_sub(eq.consumer) % eq.ring.size <= eq.unread() => {
                return eq.consumer = index;
            }
            Some(_) => "passes the producer",
            None => "belongs to no EQ of the card's",
        };
        self.bus
            .complain(format!("consumer index {index} of EQ {number} {cause}"));
    }

    /// Tavor mode's EQ doorbell.
    pub fn ring_eq(&mut self, doorbell: Doorbell) -> Result<(), String> {
        const ARM: u32 = 2;
        const DISARM_CQ: u32 = 3;
        const SET_CONSUMER: u32 = 4;

        let number = u8::try_from(doorbell.high & 0xff_ffff).map_err(|_| "no such EQ")?;
        let eq = self
            .chip
            .events
            .queues
            .get(&number)
            .filter(|eq| eq.uar == doorbell.uar);
        let size = eq.ok_or("no such EQ on this UAR")?.ring.size;
        match (doorbell.high >> 24, doorbell.low) {
            (ARM, 0) => self.arm_eq(number),
            (DISARM_CQ, cq) => self.disarm_cq(cq),
            (SET_CONSUMER, index) if index < size => self.set_eq_consumer(number, index),
            _ => return Err("unknown command or bad operand".into()),
        }
        Ok(())
    }
}
