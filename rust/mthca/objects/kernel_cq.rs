// SPDX-License-Identifier: GPL-2.0

//! The ring and the doorbells of a kernel CQ, which outlast a reset. For a process's CQ, libmthca
//! has these.

use super::{
    hca::{Hca, Resident},
    mr::QueueMr,
    poll::{CqDoorbell, Poller},
};
use crate::{
    hw::{command::Opcode, context, cqe},
    transport::{
        channel::{Channel, Epoch},
        command::Output,
        db_record::DbType,
        family::Family,
        ring::RingReader,
    },
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Release},
        Arc, Mutex,
    },
};
use support::{
    inline::InlineAtomic,
    new_irq_lock, ratelimited,
    sync::{lock_irqsave, IrqLock},
};

#[pin_data]
pub(super) struct KernelCq<F: Family> {
    #[pin]
    pub(super) poller: IrqLock<Poller<F>>,
    pub(super) doorbell: CqDoorbell<F>,
    arm_record: F::DbRecord,
    /// Completion events since the card was given the CQ. Only the CQ's one EQ counts them.
    events: Atomic<u32>,
    /// Set from an error event until the CQ has been installed again.
    has_failed: Atomic<bool>,
    /// The epoch in which the card was last given the CQ. The lock is held while it is being given.
    #[pin]
    epoch: Mutex<Epoch>,
    description: context::Cq,
    mr: QueueMr<F>,
}

impl<F: Family> KernelCq<F> {
    /// Makes the buffer and the doorbell records that `description` lacks.
    #[inline(never)]
    pub(super) fn new(hca: &Arc<Hca<F>>, mut description: context::Cq) -> Result<Arc<Self>> {
        let (cqn, entries) = (description.number, description.entries);
        let pd = description.queue_buffer.pd;
        let record = hca.family.record(DbType::CqConsumer, cqn)?;
        let arm_record = hca.family.record(DbType::CqArm, cqn)?;
        let reader = RingReader::new(hca.card.device(), entries)?;
        let mr = QueueMr::new(hca, pd, &reader.ring().memory, entries * cqe::SIZE, true)?;
        description.queue_buffer.lkey = mr.key();
        description.consumer_record = F::record_index(&record);
        description.arm_record = F::record_index(&arm_record);
        let queue = pin_init!(Self {
            poller <- new_irq_lock!(Poller::new(reader), "mthca::Cq"),
            doorbell: CqDoorbell { hca: hca.clone(), cqn, record },
            arm_record,
            events: Atomic::new(0),
            has_failed: Atomic::new(false),
            epoch <- new_mutex!(Epoch::NEVER, "mthca::Cq::epoch"),
            description,
            mr,
        });
        Arc::pin_init(queue, GFP_KERNEL)
    }

    pub(super) fn count_event(&self) {
        let events = self.events.read_once();
        self.events.write_once(events.wrapping_add(1));
    }

    /// Asks the card for an event. The caller holds the poller, and has seen its epoch live.
    fn ring_arm(&self, solicited_only: bool) {
        let CqDoorbell { hca, cqn, record } = &self.doorbell;
        let (arm, events) = (&self.arm_record, self.events.read_once());
        F::arm_cq(&hca.doorbells, record, arm, *cqn, events, solicited_only);
    }

    /// Asks for an event. Returns whether requests wait to be flushed. For CQEs that are already
    /// waiting the card raises an event by itself.
    pub(super) fn arm(&self, solicited_only: bool) -> bool {
        let card = &self.doorbell.hca.card;
        // SAFETY: This function creates and drops no other guard.
        let mut poller = unsafe { lock_irqsave(&self.poller) };
        poller.wants_events = true;
        if card.is_in(poller.epoch) {
            self.ring_arm(solicited_only);
        }
        let has_flushes = poller.has_flushes(card);
        if has_flushes {
            card.flusher.queue();
        }
        has_flushes
    }

    /// Has the consumer poll for requests that will not reach the card. Does not sleep.
    #[cold]
    pub(super) fn request_flush(&self) {
        self.poller.lock().may_have_flushes = true;
        self.doorbell.hca.card.flusher.queue();
    }

    /// Whether the card has reported an error of this CQ. No QP may then start to use it.
    pub(super) fn has_failed(&self) -> bool {
        self.has_failed.load(Acquire)
    }

    /// Has the flusher call [`Self::repair`]. Does not sleep.
    pub(super) fn note_failure(&self) {
        self.has_failed.store(true, Release);
        self.doorbell.hca.card.flusher.queue();
    }

    /// The numbers of the QPs that use this CQ. No lock is held between two of them.
    fn members(&self) -> impl Iterator<Item = u32> + '_ {
        let member_from = |qpn| self.poller.lock().member_from(qpn);
        core::iter::successors(member_from(0), move |qpn| member_from(qpn + 1))
    }

    /// If the CQ has failed, takes its QPs off the card, so that their requests can be flushed, and
    /// sets it up again. ib_core keeps the CQs of its pool for good, and gives them to new QPs.
    pub(super) fn repair(&self) {
        if !self.has_failed() {
            return;
        }
        let (hca, cqn) = (&self.doorbell.hca, self.doorbell.cqn);
        self.members().for_each(|qpn| hca.evict(qpn));

        let mut epoch = self.epoch.lock();
        let channel = hca.card.channel(*epoch);
        // A recovery may have repaired it meanwhile.
        if channel.is_live() && self.has_failed() {
            self.poller.lock().epoch = Epoch::NEVER;
            channel.reclaim(Opcode::Hw2SwCq.on(cqn), 0, Output::Mailbox);
            if self.give_to_card(channel, &mut epoch).is_err() {
                channel.fail(fmt!("CQ {cqn:#x} cannot be set up again"));
            }
        }
    }

    /// Takes off the card each QP of this CQ that has waited `patience_ms` for a completion which
    /// depends on no peer. Returns whether there was one.
    pub(super) fn evict_stuck(&self, patience_ms: u32) -> bool {
        let (hca, mut found) = (&self.doorbell.hca, false);
        let is_stuck = |qpn: &u32| self.poller.lock().is_stuck(&hca.card, *qpn, patience_ms);
        for qpn in self.members().filter(is_stuck) {
            ratelimited!(dev_warn!(
                hca.card.device(),
                "removal makes no progress; flushing QP {qpn:#x}\n"
            ));
            hca.evict(qpn);
            found = true;
        }
        found
    }

    /// Ends all repairs. Returns the epoch in which the card was last given the CQ.
    pub(super) fn retire(&self) -> Epoch {
        core::mem::replace(&mut self.epoch.lock(), Epoch::NEVER)
    }

    /// Gives the card the CQ, empty. The requests of any CQEs that nobody had polled count as
    /// outstanding again.
    fn give_to_card(&self, channel: Channel<'_>, epoch: &mut Epoch) -> Result {
        self.mr.install(channel)?;
        if *epoch != Epoch::NEVER {
            let ring = self.poller.lock().reader.rewind();
            ring.set_hw_owned()?;
            F::rewind(&self.doorbell.record);
            F::rewind_arming(&self.arm_record, self.doorbell.cqn);
            self.events.write_once(0);
        }
        let command = Opcode::Sw2HwCq.on(self.doorbell.cqn);
        channel.submit(command, &self.description.context().0)?;
        *epoch = channel.epoch;
        self.has_failed.store(false, Release);

        let mut poller = self.poller.lock();
        (poller.epoch, poller.may_have_flushes) = (channel.epoch, true);
        // IPoIB arms its CQ when an interface goes down, and not again when it comes up.
        if poller.wants_events && channel.is_live() {
            self.ring_arm(false);
        }
        Ok(())
    }
}

impl<F: Family> Resident for KernelCq<F> {
    fn install(&self, channel: Channel<'_>) -> Result {
        let mut epoch = self.epoch.lock();
        if *epoch == channel.epoch {
            return Ok(());
        }
        self.give_to_card(channel, &mut epoch)
    }
}
