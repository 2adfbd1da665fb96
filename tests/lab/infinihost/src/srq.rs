// SPDX-License-Identifier: GPL-2.0

//! Shared receive queues.

use transport::{Denied, ReceiveRequest};

use crate::block::{Block, Defined};
use crate::card::Card;
use crate::eq::{Event, kind};
use crate::firmware::{Outcome, Reply, Request, Status, ensure};
use crate::qp::ReceiveQueue;
use crate::region::Buffer;
use crate::registers::Doorbell;
use crate::uar::{Record, RecordKind};

const TAVOR_CONTEXT: &Defined = &[
    (0x04, 0x3f),
    (0x08, 0xff_ffff),
    (0x0c, !0),
    (0x10, 0xff_ffff),
];
const MEM_FREE_CONTEXT: &Defined = &[
    (0x00, 0x0fff_ffff),
    (0x04, !0),
    (0x08, !0),
    (0x0c, 0xe0ff_ffff),
    (0x18, !0),
];

pub struct Srq {
    context: Block,
    uar: u32,
    pub queue: ReceiveQueue,
    /// An event is due once fewer entries than this are left. 0 is never.
    limit: u16,
    failed: bool,
}

impl Card {
    pub fn sw2hw_srq(&mut self, request: &Request) -> Outcome {
        let (number, context) = (request.modifier, &request.inbox);
        ensure!(
            self.has_srqs(),
            Status::BadOpcode,
            "this firmware has no SRQs"
        );
        ensure!(
            number < self.chip.layout.srqs.entries,
            Status::BadIndex,
            "no such entry"
        );
        context.check_reserved(self.board.by_mode(TAVOR_CONTEXT, MEM_FREE_CONTEXT))?;
        let uar = context.u24(self.board.by_mode(0x10, 0x0c));
        self.check_uar(uar)?;
        let queue = if self.board.is_mem_free() {
            ensure!(
                context.u24(0) == number,
                "the context is that of SRQ {:#x}",
                context.u24(0)
            );
            // The byte before the PD would be an EQ, but the C driver always writes 1.
            let buffer = Buffer {
                key: context.u32(0x04),
                pd: context.u24(0x18),
            };
            let (index, kind) = (context.u32(0x08), RecordKind::SharedReceive);
            let record = Record {
                uar,
                index,
                kind,
                owner: number,
            };
            self.check_record(record)?;
            ReceiveQueue::new(buffer, 16 << context.field(0x0c, 7 << 29), Some(record))
        } else {
            let buffer = Buffer {
                key: context.u32(0x0c),
                pd: context.u32(0x08),
            };
            ReceiveQueue::new(buffer, 16 * context.u32(0x04), None)
        };
        ensure!(queue.stride >= 64, "entries of {} bytes", queue.stride);
        self.check_pd(queue.buffer.pd)?;
        self.install(self.chip.layout.srqs, number, context)?;
        let srq = Srq {
            context: context.clone(),
            uar,
            queue,
            limit: 0,
            failed: false,
        };
        self.chip.srqs.insert(number, srq);
        self.counters.newest_srq = number;
        Ok(Reply::None)
    }

    pub fn hw2sw_srq(&mut self, request: &Request) -> Outcome {
        let (number, reply) = (request.modifier, self.query_srq(request)?);
        self.chip.srqs.remove(&number);
        if let Some(qp) = self.qps_using_srq(number).first() {
            self.bus
                .complain(format!("HW2SW_SRQ: QP {qp:#x} still uses SRQ {number:#x}"));
        }
        self.uninstall(self.chip.layout.srqs, number);
        Ok(reply)
    }

    pub fn query_srq(&mut self, request: &Request) -> Outcome {
        let srq = self
            .chip
            .srqs
            .get(&request.modifier)
            .ok_or_else(|| request.missing("SRQ"))?;
        let mut context = srq.context.clone();
        context.set_u16(self.board.by_mode(0x14, 0x1c), srq.limit);
        Ok(Reply::Mailbox(context))
    }

    pub fn arm_srq(&mut self, request: &Request) -> Outcome {
        let srq = self
            .chip
            .srqs
            .get_mut(&request.modifier)
            .ok_or_else(|| request.missing("SRQ"))?;
        srq.limit = request.input.try_into().map_err(|_| Status::BadParameter)?;
        Ok(Reply::None)
    }

    /// Lends an SRQ out, since using it needs the rest of the card. A failure is fatal to it.
    fn with_srq<T>(
        &mut self,
        number: u32,
        action: impl FnOnce(&mut Self, &mut Srq) -> Result<T, Denied>,
    ) -> Result<T, Denied> {
        let mut srq = self.chip.srqs.remove(&number).ok_or(Denied)?;
        let result = if srq.failed {
            Err(Denied)
        } else {
            action(self, &mut srq)
        };
        self.chip.srqs.insert(number, srq);
        result.inspect_err(|_| self.fail_srq(number))
    }

    pub fn ring_srq(&mut self, doorbell: Doorbell) -> Result<(), String> {
        let number = doorbell.low >> 8;
        let srq = self
            .chip
            .srqs
            .get(&number)
            .filter(|srq| srq.uar == doorbell.uar);
        srq.ok_or("no such SRQ on this UAR")?;
        // A failure has been reported as an event.
        let _ = self.with_srq(number, |card, srq| srq.queue.ring(card, doorbell));
        Ok(())
    }

    pub fn take_shared_receive(&mut self, number: u32) -> Result<Option<ReceiveRequest>, Denied> {
        self.with_srq(number, |card, srq| {
            let request = srq.queue.take(card, srq.uar)?;
            if request.is_some() && srq.queue.waiting(card)? < srq.limit.into() {
                srq.limit = 0;
                card.raise(Event::about(kind::SRQ_LIMIT, number));
            }
            Ok(request)
        })
    }

    /// Puts an SRQ in error. Each of its QPs follows when it next needs a receive.
    pub fn fail_srq(&mut self, number: u32) {
        if let Some(srq) = self.chip.srqs.get_mut(&number).filter(|srq| !srq.failed) {
            srq.failed = true;
            self.raise(Event::about(kind::SRQ_FATAL, number));
        }
    }
}
