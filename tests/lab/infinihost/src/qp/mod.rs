// SPDX-License-Identifier: GPL-2.0

//! Queue pairs: their commands and doorbells. The `transport` crate runs the protocol.

mod completion;
mod context;
mod host;
mod receive;
mod send;
mod trace;

use std::time::{Duration, Instant};

use fabric::Context;
use transport::{Config, Denied, Service, State};

use crate::block::Block;
use crate::card::Card;
use crate::eq::{Event, kind};
use crate::firmware::{Outcome, Refusal, Reply, Request, Status, ensure};
use crate::region::Buffer;
use crate::registers::Doorbell;
use crate::uar::{Record, RecordKind};
pub use context::Transition;
use context::{Kind, QpContext};
use host::Host;
pub use receive::ReceiveQueue;
use send::SendQueue;

/// Posting a receive on a mem-free card rings nothing, so a QP in error looks this often.
const WATCH_INTERVAL: Duration = Duration::from_millis(5);
const WANTS_DRAINED_EVENT: u32 = 1 << 31;

pub struct Qp {
    engine: transport::Qp,
    queues: Queues,
    /// When its timer goes off.
    alarm: Option<Instant>,
}

enum Receives {
    Own(ReceiveQueue),
    Shared(u32),
}

/// The card's side of a QP.
pub struct Queues {
    number: u32,
    context: QpContext,
    send: SendQueue,
    receives: Receives,
}

impl Card {
    /// Runs the transport engine of a QP, if there is one of that number.
    pub fn with_qp<T>(
        &mut self,
        cx: &mut Context<'_>,
        number: u32,
        action: impl FnOnce(&mut transport::Qp, &mut Host<'_, '_>) -> T,
    ) -> Option<T> {
        let mut qp = self.chip.qps.remove(&number)?;
        let mut host = Host::new(self, cx, &mut qp.queues, qp.engine.state() == State::Rts);
        let result = action(&mut qp.engine, &mut host);
        host.finish();

        let watches = self.board.is_mem_free()
            && qp.engine.state() == State::Error
            && matches!(qp.queues.receives, Receives::Own(_));
        let due = qp
            .engine
            .deadline()
            .or_else(|| watches.then(|| Instant::now() + WATCH_INTERVAL));
        if let Some(due) = due.filter(|&due| qp.alarm.is_none_or(|alarm| due < alarm)) {
            qp.alarm = Some(due);
            cx.set_timer(number.into(), due.saturating_duration_since(Instant::now()));
        }
        self.chip.qps.insert(number, qp);
        Some(result)
    }

    pub fn wake_qp(&mut self, cx: &mut Context<'_>, number: u32) {
        if let Some(qp) = self.chip.qps.get_mut(&number) {
            qp.alarm = None;
        }
        if self.is_working() {
            self.with_qp(cx, number, |engine, host| engine.run(host));
        }
    }

    /// Moves a QP to the error state with a fatal event, unless it is there already.
    pub fn fail_qp(&mut self, cx: &mut Context<'_>, number: u32) {
        if self
            .chip
            .qps
            .get(&number)
            .is_some_and(|qp| qp.engine.state() != State::Error)
        {
            self.raise(Event::about(kind::QP_FATAL, number));
            self.with_qp(cx, number, |engine, host| {
                host.may_send = false;
                engine.fail(host);
            });
        }
    }

    fn qps_where(&self, test: impl Fn(&QpContext) -> bool) -> Vec<u32> {
        let qps = self
            .chip
            .qps
            .iter()
            .filter(|(_, qp)| test(&qp.queues.context));
        qps.map(|(&number, _)| number).collect()
    }

    pub fn qps_using_cq(&self, cq: u32) -> Vec<u32> {
        self.qps_where(|context| context.send_cq() == cq || context.receive_cq() == cq)
    }

    pub fn qps_using_srq(&self, srq: u32) -> Vec<u32> {
        self.qps_where(|context| context.srq() == Some(srq))
    }

    /// The addresses of a QP's last send WQE and of its next receive WQE, as far as it has any.
    pub fn wqes_at_hand(&self, number: u32) -> Vec<u32> {
        let Some(Qp { queues, .. }) = self.chip.qps.get(&number).map(Box::as_ref) else {
            return Vec::new();
        };
        let receives = match &queues.receives {
            Receives::Own(queue) => Some(queue),
            Receives::Shared(srq) => self.chip.srqs.get(srq).map(|srq| &srq.queue),
        };
        let next = receives.and_then(ReceiveQueue::next_address);
        queues.send.last.into_iter().chain(next).collect()
    }

    /// RST2INIT: the card learns of a QP.
    pub fn start_qp(&mut self, cx: &mut Context<'_>, request: &Request) -> Outcome {
        let number = request.modifier;
        let context = QpContext::parse(&request.inbox, number, State::Init, &self.board)?;
        let config = self.check_new_qp(number, &context)?;
        let (uar, buffer) = (context.uar(), context.buffer());
        let mut records = [None; 2];
        if self.board.is_mem_free() {
            let kinds = [RecordKind::Send, RecordKind::Receive];
            for ((slot, kind), index) in records.iter_mut().zip(kinds).zip(context.record_indices())
            {
                let record = Record {
                    uar,
                    index,
                    kind,
                    owner: number,
                };
                self.check_record(record)?;
                *slot = Some(record);
            }
        }
        let receives = match context.srq() {
            Some(srq) => Receives::Shared(srq),
            None => Receives::Own(
                ReceiveQueue::new(buffer, context.receive_stride(), records[1])
                    .starting_at(context.receive_ring().start),
            ),
        };
        let send = SendQueue::new(records[0].map(|record| context.send_ring(record)));

        let layout = self.chip.layout;
        self.install(layout.qps, number, context.block())?;
        self.install(layout.extended_qps, number, context.block())
            .inspect_err(|_| self.uninstall(layout.qps, number))?;
        let queues = Queues {
            number,
            context,
            send,
            receives,
        };
        let qp = Qp {
            engine: transport::Qp::new(config),
            queues,
            alarm: None,
        };
        self.chip.qps.insert(number, Box::new(qp));
        self.counters.newest_qp = number;
        self.enter_state(cx, number, State::Init, false)
    }

    fn check_new_qp(&mut self, number: u32, context: &QpContext) -> Result<Config, Refusal> {
        self.check_uar(context.uar())?;
        let Buffer { pd, key } = context.buffer();
        self.check_pd(pd)?;
        for cq in [context.send_cq(), context.receive_cq()] {
            ensure!(
                self.chip.cqs.contains_key(&cq),
                "CQ {cq:#x} is not the card's"
            );
        }
        if let Some(srq) = context.srq() {
            ensure!(
                self.chip.srqs.contains_key(&srq),
                "SRQ {srq:#x} is not the card's"
            );
        }
        let readable = self.check_access(context.buffer(), 0, 0, transport::Access::LocalRead);
        ensure!(
            readable.is_ok() || !self.chip.is_kernel(context.uar()),
            "key {key:#x} does not let PD {pd:#x} read the queues"
        );
        let table = self.chip.layout.responder_buffers;
        let buffers = (table & !0xffff_ffff) | u64::from(context.responder_buffers());
        if !self.board.is_lenient {
            ensure!(
                buffers >= table,
                "responder buffers at {buffers:#x}, before their table"
            );
            self.bus.read_context("a responder buffer", buffers, 32)?;
        }

        let (kind, role) = (context.kind(), self.special_role(number));
        let (wire_number, service) = match (kind, role) {
            (Some(Kind::Raw), Some((role, port))) if port == context.port() => (role, Service::Ud),
            (Some(Kind::Normal(service)), None) => (number, service),
            _ => return Err(format!("the service or port does not suit QP {number:#x}").into()),
        };
        Ok(Config {
            shared_receives: context.srq().is_some(),
            ..Config::new(wire_number, service)
        })
    }

    pub fn modify_qp(
        &mut self,
        cx: &mut Context<'_>,
        request: &Request,
        transition: Transition,
    ) -> Outcome {
        let wants_event = request.modifier & WANTS_DRAINED_EVENT != 0;
        ensure!(
            !wants_event || transition == Transition::RtsToSqd,
            "only a drain ends in an event"
        );
        let (number, (from, to)) = (request.modifier & !WANTS_DRAINED_EVENT, transition.states());
        let changes = QpContext::parse(&request.inbox, number, to, &self.board)?;
        // The card may have moved the QP on its own, and a process may misstate where it is.
        let qp = self.chip.qps.get_mut(&number);
        let qp = qp.filter(|qp| from.is_none_or(|from| from == qp.engine.state()));
        let qp = qp.ok_or(Status::BadQpState)?;
        qp.queues.context.catch_up(&qp.engine);
        if to != State::Error {
            qp.queues
                .context
                .merge(&changes, request.inbox.u32(0), transition, &self.board)?;
        }
        self.enter_state(cx, number, to, wants_event)
    }

    fn enter_state(
        &mut self,
        cx: &mut Context<'_>,
        number: u32,
        state: State,
        notify: bool,
    ) -> Outcome {
        let entered = self.with_qp(cx, number, |engine, host| {
            let mut attributes = host.attributes();
            attributes.notify_drained = notify;
            host.may_send = state == State::Rts;
            engine.modify(host, state, attributes).is_ok()
        });
        match entered {
            Some(true) => Ok(Reply::None),
            _ => Err(Status::BadQpState.into()),
        }
    }

    /// Any state to Reset: the card forgets the QP. Variant 2 returns its context.
    pub fn reset_qp(&mut self, cx: &mut Context<'_>, request: &Request) -> Outcome {
        let (number, reply) = (request.modifier, self.query_qp(request)?);
        if self.chip.qps.remove(&number).is_some() {
            cx.cancel_timer(number.into());
            self.uninstall(self.chip.layout.qps, number);
            self.uninstall(self.chip.layout.extended_qps, number);
        }
        Ok(if request.variant == 2 {
            reply
        } else {
            Reply::None
        })
    }

    pub fn query_qp(&mut self, request: &Request) -> Outcome {
        ensure!(request.modifier >> 24 == 0, "EE contexts are not modelled");
        let mut out = Block::zeroed(0x200);
        if let Some(qp) = self.chip.qps.get_mut(&request.modifier) {
            qp.queues.context.catch_up(&qp.engine);
            out.set(context::OFFSET, &qp.queues.context.block().0);
        }
        Ok(Reply::Mailbox(out))
    }

    /// Lets `post` note what a doorbell announces, then runs the QP. An unreadable queue is fatal.
    fn ring_qp(
        &mut self,
        cx: &mut Context<'_>,
        doorbell: Doorbell,
        post: impl FnOnce(&mut Card, &mut Queues) -> Result<(), Denied>,
    ) -> Result<(), String> {
        let number = doorbell.low >> 8;
        let qp = self
            .chip
            .qps
            .get(&number)
            .filter(|qp| qp.queues.context.uar() == doorbell.uar);
        qp.ok_or("no such QP on this UAR")?;
        let posted = self.with_qp(cx, number, |engine, host| {
            let posted = post(host.card, host.queues);
            engine.run(host);
            posted
        });
        if posted != Some(Ok(())) {
            self.chip.doomed_qps.push(number);
            return Err("its entries cannot be followed".into());
        }
        Ok(())
    }

    pub fn ring_send(&mut self, cx: &mut Context<'_>, doorbell: Doorbell) -> Result<(), String> {
        self.ring_qp(cx, doorbell, |card, queues| {
            queues.send.ring(card, queues.context.buffer(), doorbell)
        })
    }

    /// Tavor mode's receive doorbell. One for an SRQ gives no size.
    pub fn ring_receive(&mut self, cx: &mut Context<'_>, doorbell: Doorbell) -> Result<(), String> {
        if doorbell.high & Link::SIZE == 0 {
            return self.ring_srq(doorbell);
        }
        self.ring_qp(cx, doorbell, |card, queues| match &mut queues.receives {
            Receives::Own(queue) => queue.ring(card, doorbell),
            Receives::Shared(_) => Err(Denied),
        })
    }
}

/// The first eight bytes of an entry, which describe the next one.
#[derive(Clone, Copy, Debug)]
struct Link {
    address: u32,
    opcode: u8,
    /// In bytes. In Tavor mode, 0 ends the chain.
    size: u32,
    fence: bool,
    /// The next entry has, or will have, a doorbell of its own.
    has_doorbell: bool,
    /// For the trace: the two words without the address. A doorbell has none.
    bits: u64,
}

impl Link {
    const ADDRESS: u32 = !0x3f;
    const SIZE: u32 = 0x3f;
    const OPCODE: u32 = 0x1f;

    fn decode(entry: &Block) -> Self {
        let (first, second) = (entry.u32(0), entry.u32(4));
        Self {
            address: first & Self::ADDRESS,
            opcode: (first & Self::OPCODE) as u8,
            size: 16 * (second & Self::SIZE),
            fence: second & (1 << 6) != 0,
            has_doorbell: second & (1 << 7) != 0,
            bits: (u64::from(first & !Self::ADDRESS) << 32) | u64::from(second),
        }
    }

    fn fetch(card: &mut Card, buffer: Buffer, entry: u32) -> Result<Self, Denied> {
        Ok(Self::decode(&card.fetch(buffer, entry.into(), 8)?))
    }
}

/// What a scatter or gather entry with a length of 0 stands for.
const LONGEST_SEGMENT: u32 = 1 << 31;
/// No client of the kernel has a buffer of that size, so its driver has passed an empty one on.
const EMPTY_SEGMENT: &str = "has a segment of length 0, which means 2 GiB";

/// Decodes a scatter or gather entry, whose length has 31 bits.
fn segment(entry: &Block, at: usize) -> transport::Segment {
    transport::Segment {
        length: match entry.u32(at) % LONGEST_SEGMENT {
            0 => LONGEST_SEGMENT,
            length => length,
        },
        key: entry.u32(at + 4),
        address: entry.u64(at + 8),
    }
}
