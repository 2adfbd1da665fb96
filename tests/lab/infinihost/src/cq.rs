// SPDX-License-Identifier: GPL-2.0

//! Completion queues.

use transport::Denied;

use crate::block::{Block, Defined};
use crate::bus::Conduct;
use crate::card::Card;
use crate::eq::{Event, kind};
use crate::firmware::{Outcome, Reply, Request, Status, ensure};
use crate::region::{Buffer, Ring};
use crate::registers::Doorbell;
use crate::uar::{Record, RecordKind};

pub const LOG_MAX_ENTRIES: u8 = 17;
/// Translated, and not armed.
const FLAGS: u32 = 1 << 18;
const CONTEXT: &Defined = &[
    (0x00, !0),
    (0x0c, 0x1fff_ffff), // Size and UAR.
    (0x10, 0xff),        // EQ for errors.
    (0x14, 0xff),        // EQ for completions.
    (0x18, 0xff_ffff),   // PD.
    (0x1c, !0),          // Key.
    (0x30, 0xff_ffff),   // Its number.
    (0x34, !0),          // Mem-free: the two doorbell records.
    (0x38, !0),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Arming {
    Disarmed,
    Next,
    Solicited,
    /// Tavor mode: an event is out, and requests are ignored until the EQ doorbell disarms the CQ.
    Fired,
}

#[derive(Clone, Copy, Debug)]
pub enum Failure {
    Overrun = 1,
    Access = 2,
}

pub struct Cq {
    ring: Ring,
    uar: u32,
    error_eq: u8,
    pub completion_eq: u8,
    /// Mem-free: where software keeps its consumer index, and its last request for an event.
    records: Option<[Record; 2]>,
    producer: u32,
    consumer: u32,
    /// The producer index after the last solicited entry, and at the last event.
    solicited: u32,
    notified: u32,
    arming: Arming,
    /// Mem-free: the sequence number of the current request, and of the last that was served.
    sequence: u32,
    served_sequence: Option<u32>,
    failed: bool,
}

impl Cq {
    fn unread(&self) -> u32 {
        self.producer.wrapping_sub(self.consumer)
    }
}

/// Whether ring index `a` comes after `b`.
fn is_after(a: u32, b: u32) -> bool {
    (a.wrapping_sub(b) as i32) > 0
}

impl Card {
    pub fn sw2hw_cq(&mut self, request: &Request) -> Outcome {
        let (number, context) = (request.modifier, &request.inbox);
        let defined = &CONTEXT[..self.board.by_mode(7, 9)];
        context.check_reserved(&[defined, Ring::start_field(&self.board)].concat())?;
        let flags = context.u32(0);
        ensure!(
            flags == FLAGS || (self.board.is_lenient && flags == Ring::FIRED),
            "flags {flags:#x}"
        );
        ensure!(
            context.u32(0x30) == number,
            "the context is that of CQ {:#x}",
            context.u32(0x30)
        );
        ensure!(
            context.u8(0x0c) <= LOG_MAX_ENTRIES,
            Status::ExceedsLimit,
            "too many entries"
        );
        let uar = context.u24(0x0c);
        self.check_uar(uar)?;
        let record = |kind, at| Record {
            uar,
            index: context.u32(at),
            kind,
            owner: number,
        };
        let buffer = Buffer {
            key: context.u32(0x1c),
            pd: context.u32(0x18),
        };
        let cq = Cq {
            ring: Ring {
                buffer,
                start: context.u64(0x04),
                size: 1 << context.u8(0x0c),
            },
            uar,
            error_eq: context.u8(0x13),
            completion_eq: context.u8(0x17),
            records: self.board.is_mem_free().then(|| {
                [
                    record(RecordKind::CqConsumer, 0x34),
                    record(RecordKind::CqArm, 0x38),
                ]
            }),
            producer: 0,
            consumer: 0,
            solicited: 0,
            notified: 0,
            arming: Arming::Disarmed,
            sequence: 0,
            served_sequence: Some(0),
            failed: false,
        };
        for eq in [cq.error_eq, cq.completion_eq] {
            ensure!(
                self.chip.events.queues.contains_key(&eq),
                "EQ {eq} is not the card's"
            );
        }
        for record in cq.records.into_iter().flatten() {
            self.check_record(record)?;
        }
        if self.chip.is_kernel(uar) {
            self.check_ring(cq.ring)?;
        }
        self.install(self.chip.layout.cqs, number, context)?;
        self.chip.cqs.insert(number, cq);
        self.counters.newest_cq = number;
        Ok(Reply::None)
    }

    pub fn hw2sw_cq(&mut self, request: &Request) -> Outcome {
        let number = request.modifier;
        self.chip
            .cqs
            .remove(&number)
            .ok_or_else(|| request.missing("CQ"))?;
        if let Some(qp) = self.qps_using_cq(number).first() {
            self.bus
                .complain(format!("HW2SW_CQ: QP {qp:#x} still uses CQ {number:#x}"));
        }
        self.uninstall(self.chip.layout.cqs, number);
        Ok(Reply::Mailbox(Block::zeroed(0x40)))
    }

    /// Switches to a new buffer. Software copies the unread entries.
    pub fn resize_cq(&mut self, request: &Request) -> Outcome {
        let (number, inbox) = (request.modifier, &request.inbox);
        inbox.check_reserved(&[(0x0c, 0x1f00_0000), (0x1c, !0)])?;
        ensure!(
            inbox.u8(0x0c) <= LOG_MAX_ENTRIES,
            Status::ExceedsLimit,
            "too many entries"
        );
        self.refresh_consumer(number);
        let cq = self
            .chip
            .cqs
            .get_mut(&number)
            .ok_or_else(|| request.missing("CQ"))?;
        let (unread, size) = (cq.unread(), 1 << inbox.u8(0x0c));
        if unread >= size {
            return Err(Status::BadSize.into());
        }
        if cq.records.is_none() {
            // Tavor mode keeps its indices modulo the size, so the laps run so far are forgotten.
            let laps = cq.producer - cq.producer % cq.ring.size;
            for index in [
                &mut cq.producer,
                &mut cq.consumer,
                &mut cq.solicited,
                &mut cq.notified,
            ] {
                *index = index.wrapping_sub(laps);
            }
        }
        (cq.ring.start, cq.ring.size) = (0, size);
        cq.ring.buffer.key = inbox.u32(0x1c);
        Ok(Reply::None)
    }

    fn refresh_consumer(&mut self, number: u32) {
        let Some([record, _]) = self.chip.cqs.get(&number).and_then(|cq| cq.records) else {
            return;
        };
        if let (Ok(index), Some(cq)) = (self.read_record(record), self.chip.cqs.get_mut(&number)) {
            cq.consumer = index;
        }
    }

    /// Whether a CQ is sound and less than half full.
    pub fn cq_has_room(&mut self, number: u32) -> bool {
        self.refresh_consumer(number);
        let cq = self.chip.cqs.get(&number);
        cq.is_some_and(|cq| !cq.failed && cq.unread() < cq.ring.size / 2)
    }

    /// Adds an entry. `solicited` also stands for an error.
    pub fn complete(&mut self, number: u32, entry: &Block, solicited: bool) -> Result<(), Denied> {
        self.refresh_consumer(number);
        let cq = self
            .chip
            .cqs
            .get_mut(&number)
            .filter(|cq| !cq.failed)
            .ok_or(Denied)?;
        if cq.unread() >= cq.ring.size - 1 {
            self.fail_cq(number, Failure::Overrun);
            return Err(Denied);
        }
        let (ring, index, uar) = (cq.ring, cq.producer, cq.uar);
        cq.producer = index.wrapping_add(1);
        if solicited {
            cq.solicited = cq.producer;
        }
        let due = cq.arming == Arming::Next || (cq.arming == Arming::Solicited && solicited);
        let written = self.write_ring(ring, index, entry);
        if !written.inspect_err(|_| self.fail_cq(number, Failure::Access))? {
            self.blame(
                uar,
                format!("CQ {number:#x}: entry {index} was not handed back"),
            );
        }
        self.counters.completions += 1;
        if due {
            self.notify(number);
        }
        Ok(())
    }

    /// Puts a CQ in error. Each of its QPs follows when it next completes something.
    pub fn fail_cq(&mut self, number: u32, failure: Failure) {
        let Some(cq) = self.chip.cqs.get_mut(&number) else {
            return;
        };
        cq.failed = true;
        self.counters.cq_overruns += u64::from(matches!(failure, Failure::Overrun));
        let mut event = Event::about(kind::CQ_ERROR, number);
        event.words[2] = failure as u32;
        match (cq.error_eq, cq.records) {
            (eq, None) => self.post_event(eq, event),
            _ => self.raise(event),
        }
    }

    fn notify(&mut self, number: u32) {
        let Some(cq) = self.chip.cqs.get_mut(&number) else {
            return;
        };
        cq.arming = self.board.by_mode(Arming::Fired, Arming::Disarmed);
        cq.notified = cq.producer;
        cq.served_sequence = Some(cq.sequence);
        let eq = cq.completion_eq;
        self.post_event(eq, Event::about(kind::COMPLETION, number));
    }

    /// An event can outlive its CQ, so any number is allowed.
    pub fn disarm_cq(&mut self, number: u32) {
        if let Some(cq) = self
            .chip
            .cqs
            .get_mut(&number)
            .filter(|cq| cq.arming == Arming::Fired)
        {
            cq.arming = Arming::Disarmed;
        }
    }

    pub fn ring_cq(&mut self, doorbell: Doorbell) -> Result<(), String> {
        let (number, command) = (doorbell.high & 0xff_ffff, doorbell.high >> 24);
        let cq = self
            .chip
            .cqs
            .get_mut(&number)
            .filter(|cq| cq.uar == doorbell.uar);
        let cq = cq.ok_or("no such CQ on this UAR")?;
        let Some([_, record]) = cq.records else {
            let seen = if is_after(cq.notified, cq.consumer) {
                cq.notified
            } else {
                cq.consumer
            };
            match (command, doorbell.low) {
                (1, more) if more < cq.unread() => cq.consumer = cq.consumer.wrapping_add(more + 1),
                (1, _) => return Err("the consumer index passes the producer".into()),
                (2, u32::MAX) => self.arm_cq(number, Arming::Next, seen),
                (3, u32::MAX) => self.arm_cq(number, Arming::Solicited, seen),
                _ => return Err("unknown command or bad operand".into()),
            }
            return Ok(());
        };

        let arming = match command & !0x30 {
            1 => Arming::Solicited,
            2 => Arming::Next,
            _ => return Err("unknown command".into()),
        };
        // Software counts events. A request with the count of the last one served has crossed that
        // event on its way. Forged events upset the count.
        cq.sequence = command >> 4;
        if cq.served_sequence != Some(cq.sequence) || self.bus.conduct != Conduct::Honest {
            self.arm_cq(number, arming, doorbell.low);
        }
        // Only the record's identity can be checked: a later request may have replaced the rest.
        self.read_record(record)
            .map(drop)
            .map_err(|_| "its record is unreadable".into())
    }

    /// Arms a CQ. The event comes at once if a suitable entry lies beyond index `seen`.
    fn arm_cq(&mut self, number: u32, arming: Arming, seen: u32) {
        let Some(cq) = self
            .chip
            .cqs
            .get_mut(&number)
            .filter(|cq| cq.arming != Arming::Fired)
        else {
            return;
        };
        if cq.arming != Arming::Next {
            cq.arming = arming;
        }
        let latest = if arming == Arming::Next {
            cq.producer
        } else {
            cq.solicited
        };
        if is_after(latest, seen) {
            self.notify(number);
        }
    }
}
