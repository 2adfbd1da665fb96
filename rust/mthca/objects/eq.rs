// SPDX-License-Identifier: GPL-2.0

//! Event queues, and what each event leads to.

use super::{
    hca::{Hca, Number, ObjectType},
    kernel_cq::CqListener,
    mr::Mr,
    port::Ports,
    table::ObjectTable,
};
use crate::{
    hw::{
        command::Opcode,
        context::{self, QueueBuffer},
        eqe::{self, Event, QpChange},
    },
    transport::{
        card::trace,
        command::{Outcome, Output},
        family::Family,
        ring::{Cursor, Eqe},
    },
};
use kernel::{
    fmt,
    prelude::*,
    sync::{Arc, UniqueArc},
};
use rdma::{PortNumber, QpEvent, SrqEvent};
use support::{
    new_irq_lock, ratelimited,
    sync::{lock_irqsave, IrqLock},
};

/// The card hears of consumed EQEs at least this often.
const REPORT_INTERVAL: u32 = 32;
/// EQEs that an EQ needs beyond its events, for those that the card has not yet heard of.
pub(super) const SPARE_ENTRIES: u32 = 2 * REPORT_INTERVAL;

struct Reader<F: Family> {
    cursor: Cursor<32>,
    consumed: u32,
    completions: u64,
    /// The CQs that report their completions here.
    cqs: ObjectTable<Arc<CqListener<F>>>,
    /// `consumed`, if an EQE was waiting when the watchdog last looked.
    waiting_at: Option<u32>,
}

/// An EQ. Any of them handles any event.
#[pin_data(PinnedDrop)]
pub(crate) struct EventQueue<F: Family> {
    pub(super) name: &'static str,
    entries: u32,
    ports: Arc<Ports>,
    // The MR goes before the memory that it leads to.
    _mr: Mr<F>,
    #[pin]
    reader: IrqLock<Reader<F>>,
    number: Number<F>,
}

/// What an [`EventQueue`] is to be like.
pub(super) struct EqParams {
    pub(super) name: &'static str,
    pub(super) entries: u32,
    /// The size of the table of CQs, if they are to report here.
    pub(super) cqs: u32,
    /// The card's number for the interrupt.
    pub(super) interrupt: u8,
}

impl<F: Family> EventQueue<F> {
    #[inline(never)]
    pub(super) fn new(
        hca: &Arc<Hca<F>>,
        ports: &Arc<Ports>,
        pd: u32,
        params: EqParams,
    ) -> Result<Arc<Self>> {
        let EqParams {
            name,
            entries,
            cqs,
            interrupt,
        } = params;
        let number = Number::new(hca, ObjectType::Eq)?;
        let too_large = |error| {
            if cqs != 0 && !hca.card.has_failed() {
                dev_err!(
                    hca.card.device(),
                    "cannot make a completion EQ of {entries} entries: try a lower num_cq\n"
                );
            }
            error
        };
        let cqs = ObjectTable::new(cqs).map_err(too_large)?;
        let cursor = Cursor::hw_owned(hca.card.device(), entries).map_err(too_large)?;
        let bytes = (entries * eqe::SIZE) as usize;
        let mr = Mr::for_queue(hca, pd, &cursor.ring().memory, bytes, true)?;
        let memory = UniqueArc::new_uninit(GFP_KERNEL)?;

        let queue_buffer = QueueBuffer {
            pd,
            lkey: mr.key(),
            uar: hca.kernel_uar,
        };
        let context = context::eq(F::MODE, queue_buffer, entries, interrupt);
        hca.card
            .submit(Opcode::Sw2HwEq.on(number.get()), &context.0)
            .map_err(too_large)?;

        let reader = Reader {
            cursor,
            consumed: 0,
            completions: 0,
            cqs,
            waiting_at: None,
        };
        let Ok(queue) = memory.pin_init_with(pin_init!(Self {
            name,
            entries,
            ports: ports.clone(),
            _mr: mr,
            reader <- new_irq_lock!(reader, "mthca::EventQueue"),
            number,
        }));
        Ok(queue.into())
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
        let (hca, number) = (&*self.number.hca, self.number());
        // SAFETY: Each guard that is created under this one is dropped in its own scope.
        let mut guard = unsafe { lock_irqsave(&self.reader) };
        let reader = &mut *guard;
        let start = reader.consumed;

        while reader.cursor.current().is_sw_owned() {
            let eqe = reader.cursor.current();
            match eqe::completion(&eqe) {
                Some(cqn) => {
                    F::disarm_cq(&hca.doorbells, number, cqn);
                    reader.completions = reader.completions.wrapping_add(1);
                    match reader.cqs.get(cqn) {
                        Some(listener) => listener.raise(),
                        None => self.stray(eqe),
                    }
                }
                None => self.dispatch(eqe),
            }
            eqe.set_hw_owned();
            reader.cursor.advance();
            reader.consumed = reader.consumed.wrapping_add(1);

            if reader.consumed % REPORT_INTERVAL == 0 {
                // A card that never stops must not keep the CPU for good.
                if reader.consumed.wrapping_sub(start) >= self.entries {
                    break;
                }
                hca.family
                    .set_eq_ci(&hca.doorbells, number, reader.consumed, self.entries);
            }
        }

        let found = reader.consumed != start;
        if found {
            hca.family
                .set_eq_ci(&hca.doorbells, number, reader.consumed, self.entries);
        }
        found
    }

    /// Handles the waiting events, and asks for an interrupt for the next.
    pub(super) fn serve(&self) {
        self.drain();
        let hca = &self.number.hca;
        hca.family.arm_eq(&hca.doorbells, self.number());
    }

    /// Whether an event has been waiting since the last call.
    pub(super) fn is_stalled(&self) -> bool {
        let mut reader = self.reader.lock();
        let waiting_at = reader
            .cursor
            .current()
            .is_sw_owned()
            .then_some(reader.consumed);
        core::mem::replace(&mut reader.waiting_at, waiting_at) == waiting_at && waiting_at.is_some()
    }

    /// Handles any event but a completion. A command's, which is the commonest, has a short way.
    #[inline(never)]
    fn dispatch(&self, eqe: Eqe<'_>) {
        let Some((token, status, output)) = eqe::command(&eqe) else {
            return self.dispatch_rare(eqe);
        };
        let card = &self.number.hca.card;
        card.counters.event_command.bump();
        if !card.complete(token, Outcome { status, output }) {
            self.stray(eqe);
        }
    }

    #[inline(never)]
    fn dispatch_rare(&self, eqe: Eqe<'_>) {
        let hca = &*self.number.hca;
        let (card, dev) = (&hca.card, hca.card.device());
        card.counters.of_event(eqe::EventType::of(&eqe)).bump();

        let tell_srq = |srqn, event| {
            hca.listeners
                .lock()
                .srqs
                .get(srqn)
                .map(|srq| srq.report(event))
                .is_some()
        };
        let delivered = match Event::decode(&eqe) {
            // These get here only if the card has rewritten the EQE meanwhile.
            Event::Command { .. } | Event::Completion { .. } => false,
            Event::Qp { qpn, change } => hca
                .listeners
                .lock()
                .qps
                .get(qpn)
                .map(|qp| qp.report(qp_event(change)))
                .is_some(),
            Event::CqError { cqn, overrun } => {
                let cause = if overrun {
                    "overrun"
                } else {
                    "access violation"
                };
                ratelimited!(dev_warn!(dev, "CQ {cqn:#x}: {cause}\n"));
                hca.listeners
                    .lock()
                    .cqs
                    .get(cqn)
                    .map(|cq| cq.failed())
                    .is_some()
            }
            Event::SrqLimit { srqn } => tell_srq(srqn, SrqEvent::LimitReached),
            Event::SrqFatal { srqn } => tell_srq(srqn, SrqEvent::Error),
            Event::Port { port, active } => self.ports.link_changed(PortNumber(port), active),
            // Event 0x16, client reregister.
            Event::Reregister { port } => self.ports.reregister_event(PortNumber(port)),
            Event::Catastrophic => {
                card.check_health();
                card.fail(fmt!("catastrophic error event"));
                true
            }
            Event::Overflow => {
                ratelimited!(dev_warn!(
                    dev,
                    "EQ {}: overrun, events are lost\n",
                    self.number()
                ));
                self.ports.forget();
                true
            }
            Event::Ecc => {
                ratelimited!(dev_warn!(dev, "ECC error in the adapter's memory\n"));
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

    /// Notes an event that names nothing. Destroying a busy object causes these.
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

    /// Calls `visit` for each CQ that reports here, never beside a handler of its completions.
    /// Returns whether any call has returned true.
    pub(super) fn visit_cqs(&self, visit: fn(&CqListener<F>) -> bool) -> bool {
        self.reader
            .lock()
            .cqs
            .iter()
            .fold(false, |any, listener| visit(listener) | any)
    }

    /// How many completion events have come.
    pub(super) fn completions(&self) -> u64 {
        self.reader.lock().completions
    }

    /// Describes the queue in one line.
    pub(super) fn show(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (consumed, waiting) = {
            let reader = self.reader.lock();
            (reader.consumed, reader.cursor.current().is_sw_owned())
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
        self.number
            .hca
            .card
            .reclaim(Opcode::Hw2SwEq.on(self.number()), 0, Output::Mailbox);
    }
}

fn qp_event(change: QpChange) -> QpEvent {
    match change {
        QpChange::PathMigrated => QpEvent::PathMigrated,
        QpChange::Established => QpEvent::Established,
        QpChange::SqDrained => QpEvent::SendQueueDrained,
        QpChange::Fatal => QpEvent::Fatal,
        QpChange::MigrationFailed => QpEvent::PathMigrationFailed,
        QpChange::RequestError => QpEvent::RequestError,
        QpChange::AccessError => QpEvent::AccessError,
        QpChange::LastWqe => QpEvent::LastWqeReached,
    }
}
