// SPDX-License-Identifier: GPL-2.0

//! Event queues, and what each event leads to.

use super::{
    cq_listener::CqListener,
    hca::{Hca, Number},
    mr::QueueMr,
    numbers::{ObjectType, Owner},
    port::Ports,
    table::ObjectTable,
};
use crate::{
    hw::{
        command::Opcode,
        context::{self, QueueBuffer},
        eqe::{self, Event},
    },
    transport::{
        card::trace,
        channel::{Channel, Epoch, Placement},
        command::Output,
        family::Family,
        ring::{Eqe, RingReader},
    },
};
use kernel::{fmt, prelude::*, sync::Arc};
use rdma::{PortNumber, QpEvent};
use support::{
    new_irq_lock, ratelimited,
    sync::{lock_irqsave, IrqLock},
};

/// The driver updates the card's consumer index at least once in this many EQEs.
const REPORT_INTERVAL: u32 = 32;
/// An EQ needs this many entries beyond its events, since the card's consumer index lags behind.
pub(super) const SPARE_ENTRIES: u32 = 2 * REPORT_INTERVAL;

struct Reader<F: Family> {
    entries: RingReader,
    completions: u64,
    /// The CQs that report their completions here.
    cqs: ObjectTable<Arc<CqListener<F>>>,
    /// The count of consumed EQEs at the watchdog's last check, if an EQE was waiting then.
    waiting_at: Option<u32>,
}

/// An EQ. Any of them handles any event.
#[pin_data(PinnedDrop)]
pub(crate) struct EventQueue<F: Family> {
    pub(super) name: &'static str,
    entries: u32,
    ports: Arc<Ports>,
    mr: QueueMr<F>,
    pd: u32,
    /// The card's number for the interrupt.
    interrupt: u8,
    placement: Placement,
    #[pin]
    reader: IrqLock<Reader<F>>,
    number: Number<F>,
}

/// What an [`EventQueue`] is to be like.
pub(super) struct EqParams {
    pub(super) name: &'static str,
    pub(super) entries: u32,
    /// The size of the table of CQs, or 0 if no CQ reports to this EQ.
    pub(super) cqs: u32,
    /// The card's number for the interrupt.
    pub(super) interrupt: u8,
}

impl<F: Family> EventQueue<F> {
    #[inline(never)]
    pub(super) fn new(
        hca: &Arc<Hca<F>>,
        ports: &Arc<Ports>,
        channel: Channel<'_>,
        pd: u32,
        params: EqParams,
    ) -> Result<Arc<Self>> {
        let (entries, cqs) = (params.entries, params.cqs);
        let number = Number::new(hca, ObjectType::Eq, Owner::Kernel)?;
        let too_large = |error| {
            if cqs != 0 && channel.is_live() {
                dev_err!(
                    hca.card.device(),
                    "cannot make a completion EQ of {entries} entries: try a lower num_cq\n"
                );
            }
            error
        };
        let cqs = ObjectTable::new(cqs).map_err(too_large)?;
        let ring = RingReader::new(hca.card.device(), entries).map_err(too_large)?;
        // As in the C driver, the MR covers whole pages of the host.
        let memory = &ring.ring().memory;
        let mr = QueueMr::new(hca, pd, memory, memory.size() as u32, true)?;
        let reader = Reader {
            entries: ring,
            completions: 0,
            cqs,
            waiting_at: None,
        };
        let queue = pin_init!(Self {
            name: params.name,
            entries,
            ports: ports.clone(),
            mr,
            pd,
            interrupt: params.interrupt,
            placement: Placement::new(),
            reader <- new_irq_lock!(reader, "mthca::EventQueue"),
            number,
        });
        let queue = Arc::pin_init(queue, GFP_KERNEL)?;
        queue.install(channel).map_err(too_large)?;
        Ok(queue)
    }

    /// Gives the card the queue, empty. Events that it held before a reset are dropped.
    #[inline(never)]
    pub(super) fn install(&self, channel: Channel<'_>) -> Result {
        if self.placement.get() != Epoch::NEVER {
            let mut reader = self.reader.lock();
            reader.waiting_at = None;
            let ring = reader.entries.rewind();
            drop(reader);
            ring.set_hw_owned()?;
        }
        self.mr.install(channel)?;
        let queue_buffer = QueueBuffer {
            pd: self.pd,
            lkey: self.mr.key(),
            uar: self.number.hca.kernel_uar,
        };
        let context = context::eq(F::MODE, queue_buffer, self.entries, self.interrupt);
        channel.submit(Opcode::Sw2HwEq.on(self.number()), &context.0)?;
        self.placement.set(channel.epoch);
        Ok(())
    }

    /// The channel of the epoch in which the card was last given the queue.
    pub(super) fn channel(&self) -> Channel<'_> {
        self.number.hca.card.channel(self.placement.get())
    }

    pub(super) fn number(&self) -> u32 {
        self.number.get()
    }

    /// Has the completion events of CQ `number` go to `listener`.
    pub(super) fn subscribe(&self, number: u32, listener: &Arc<CqListener<F>>) -> Result {
        ObjectTable::insert(
            &self.reader,
            |reader| &mut reader.cqs,
            number,
            listener.clone(),
        )
    }

    /// Undoes [`Self::subscribe`]. No handler for the CQ is running on return.
    pub(super) fn unsubscribe(&self, number: u32) {
        let _listener = self.reader.lock().cqs.remove(number);
    }

    /// Handles the waiting events, and returns whether there were any.
    #[inline(always)]
    pub(super) fn drain(&self) -> bool {
        // SAFETY: Each guard that is created under this one is dropped in its own scope.
        let mut guard = unsafe { lock_irqsave(&self.reader) };
        let reader = &mut *guard;
        let start = reader.entries.consumed();
        if !reader.entries.current().is_sw_owned() {
            return false;
        }
        loop {
            let eqe = reader.entries.current();
            match eqe::completion(&eqe) {
                Some(cqn) => {
                    F::disarm_cq(&self.number.hca.doorbells, self.number(), cqn);
                    reader.completions = reader.completions.wrapping_add(1);
                    match reader.cqs.get(cqn) {
                        Some(listener) => listener.raise(),
                        None => self.stray(eqe),
                    }
                }
                None => self.dispatch(eqe),
            }
            reader.entries.consume();
            let consumed = reader.entries.consumed();
            if !reader.entries.current().is_sw_owned() || !self.goes_on(start, consumed) {
                self.free(consumed);
                return true;
            }
        }
    }

    /// Whether a handler that has started at `start` takes another EQE. It stops after one round of
    /// the ring, so that a card which never stops cannot keep the CPU.
    #[inline(never)]
    fn goes_on(&self, start: u32, consumed: u32) -> bool {
        let goes_on = consumed.wrapping_sub(start) < self.entries;
        if goes_on && consumed % REPORT_INTERVAL == 0 {
            self.free(consumed);
        }
        goes_on
    }

    /// Tells the card how many EQEs have been `consumed`.
    #[inline(always)]
    fn free(&self, consumed: u32) {
        let hca = &self.number.hca;
        (hca.family).set_eq_ci(&hca.doorbells, self.number(), consumed, self.entries);
    }

    /// Handles the waiting events, and asks for an interrupt for the next.
    #[inline(always)]
    pub(super) fn serve(&self) {
        self.drain();
        let hca = &self.number.hca;
        hca.family.arm_eq(&hca.doorbells, self.number());
    }

    /// Whether an event has been waiting since the last call.
    pub(super) fn is_stalled(&self) -> bool {
        let mut reader = self.reader.lock();
        let waiting_at = reader
            .entries
            .current()
            .is_sw_owned()
            .then_some(reader.entries.consumed());
        core::mem::replace(&mut reader.waiting_at, waiting_at) == waiting_at && waiting_at.is_some()
    }

    /// Handles any event but a completion. Command events are the commonest, and have a fast path.
    #[inline(never)]
    fn dispatch(&self, eqe: Eqe<'_>) {
        let Some((token, outcome)) = eqe::command(&eqe) else {
            return self.dispatch_rare(eqe);
        };
        let card = &self.number.hca.card;
        card.counters.event_command.bump();
        if !card.complete(token, outcome) {
            self.stray(eqe);
        }
    }

    #[inline(never)]
    fn dispatch_rare(&self, eqe: Eqe<'_>) {
        let hca = &*self.number.hca;
        let (card, dev) = (&hca.card, hca.card.device());
        card.counters.of_event(eqe::EventType::of(&eqe)).bump();

        let delivered = match Event::decode(&eqe) {
            // These kinds have been handled already, unless the card has rewritten the EQE
            // meanwhile.
            Event::Command { .. } | Event::Completion { .. } => false,
            Event::Qp { qpn, change } => {
                let qps = &mut hca.listeners.lock().qps;
                let qp = qps.get_mut(qpn);
                let registers_memory = qp.as_ref().is_some_and(|it| it.registers_memory);
                if registers_memory && change == QpEvent::RequestError {
                    ratelimited!(dev_warn!(
                        dev,
                        "QP {qpn:#x} has had an invalid request: probably a send with invalidate, \
                         which the peer's adapter has and this one lacks\n"
                    ));
                }
                qp.map(|qp| qp.report(change)).is_some()
            }
            Event::CqError { cqn, overrun } => {
                let cause = if overrun {
                    "overrun"
                } else {
                    "access violation"
                };
                ratelimited!(dev_warn!(dev, "CQ {cqn:#x}: {cause}\n"));
                let cqs = &hca.listeners.lock().cqs;
                cqs.get(cqn).map(|cq| cq.failed()).is_some()
            }
            Event::Srq { srqn, change } => {
                let srqs = &mut hca.listeners.lock().srqs;
                srqs.get_mut(srqn).map(|srq| srq.report(change)).is_some()
            }
            Event::Port { port, active } => self.ports.link_changed(PortNumber(port), active),
            // Event 0x16, client reregister.
            Event::Reregister { port } => self.ports.reregister_event(PortNumber(port)),
            Event::Catastrophic => {
                self.channel().check_health();
                self.channel().fail(fmt!("catastrophic error event"));
                true
            }
            Event::Overflow => {
                // An overrun loses events, and whoever waits for one of those would wait for good.
                self.channel()
                    .fail(fmt!("EQ {}: overrun, events are lost", self.number()));
                true
            }
            Event::Ecc => {
                ratelimited!(dev_warn!(
                    dev,
                    "an ECC error in the adapter's memory was corrected\n"
                ));
                true
            }
            Event::Unexpected { code, subtype } => {
                ratelimited!(dev_warn!(
                    dev,
                    "EQ {}: unexpected event {code:#04x}({subtype:#04x})\n",
                    self.number()
                ));
                true
            }
        };
        if !delivered {
            self.stray(eqe);
        }
    }

    /// Counts an event that names no live object. That is normal when a busy object is destroyed.
    #[cold]
    fn stray(&self, eqe: Eqe<'_>) {
        let card = &self.number.hca.card;
        card.counters.stray_events.bump();
        trace!(
            card,
            "EQ {}: dropped {:x?}\n",
            self.number(),
            Event::decode(&eqe)
        );
    }

    /// Calls `visit`, which may sleep, for each CQ that reports here.
    pub(super) fn for_each_cq(&self, visit: &mut dyn FnMut(&CqListener<F>)) {
        let first_from = |start| {
            let reader = self.reader.lock();
            let (index, listener) = reader.cqs.first_from(start)?;
            Some((index, listener.clone()))
        };
        let mut start = 0;
        while let Some((index, listener)) = first_from(start) {
            visit(&listener);
            start = index + 1;
        }
    }

    /// How many completion events have come.
    pub(super) fn completions(&self) -> u64 {
        self.reader.lock().completions
    }

    /// Describes the queue in one line.
    pub(super) fn show(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (consumed, waiting) = {
            let reader = self.reader.lock();
            (
                reader.entries.consumed(),
                reader.entries.current().is_sw_owned(),
            )
        };
        let (number, name, entries) = (self.number(), self.name, self.entries);
        writeln!(
            f,
            "eq {number} {name} entries {entries} consumed {consumed} waiting {waiting}"
        )
    }
}

#[pinned_drop]
impl<F: Family> PinnedDrop for EventQueue<F> {
    fn drop(self: Pin<&mut Self>) {
        self.channel()
            .reclaim(Opcode::Hw2SwEq.on(self.number()), 0, Output::Mailbox);
    }
}
