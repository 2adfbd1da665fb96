// SPDX-License-Identifier: GPL-2.0

//! Completion queues (CQs).

use super::{
    cq_listener::{CqListener, UserRing},
    eq::EventQueue,
    hca::{Enrollment, Hca, Number},
    interrupts::Interrupts,
    kernel_cq::KernelCq,
    listeners::CqErrors,
    numbers::ObjectType,
    table::ObjectTable,
    ucontext::{Ucontext, UserPd, UserQueue},
};
use crate::{
    hw::{
        command::Opcode,
        context::{self, QueueBuffer},
    },
    transport::{channel::Epoch, command::Output, family::Family},
};
use kernel::{prelude::*, sync::Arc};
use rdma::{Completions, CqInit};
use support::{error::EOPNOTSUPP, sync::lock_irqsave};

/// A CQ. The fields are in the order of teardown.
pub(crate) struct Cq<F: Family> {
    enrollment: Option<Enrollment>,
    pub(super) queue: Option<Arc<KernelCq<F>>>,
    listener: Arc<CqListener<F>>,
    /// The PD that the card checks the key of a process's buffer against.
    user_pd: Option<UserPd<F>>,
    /// For a process's CQ, the epoch in which the card was given it.
    user_epoch: Epoch,
    eq: Arc<EventQueue<F>>,
    number: Number<F>,
}

/// The size of the ring that holds `wanted` completions.
fn ring_size<F: Family>(hca: &Hca<F>, wanted: u32) -> Result<u32> {
    match (1..=hca.limits.max_cqe).contains(&wanted) {
        true => Ok((wanted + 1).next_power_of_two()),
        false => Err(EINVAL),
    }
}

impl<F: Family> Cq<F> {
    /// Makes a CQ for `user`, or for the kernel. The first of `user`'s doorbell records is the
    /// consumer index. The CQ's buffer is in PD `pd`. Returns how many completions it holds.
    pub(crate) fn new(
        hca: &Arc<Hca<F>>,
        interrupts: &Interrupts<F>,
        pd: u32,
        init: CqInit,
        user: Option<UserQueue<'_, F, 2>>,
    ) -> Result<(Self, u32)> {
        let entries = ring_size(hca, init.entries)?;
        let eq = interrupts.completion_queue(init.vector)?.clone();
        let number = Number::new(hca, ObjectType::Cq, UserQueue::owner(user.as_ref())?)?;
        let cqn = number.get();
        let description = context::Cq {
            number: cqn,
            queue_buffer: QueueBuffer {
                pd,
                lkey: 0,
                uar: hca.kernel_uar,
            },
            entries,
            completion_eq: eq.number(),
            error_eq: interrupts.asynchronous_queue(),
            consumer_record: 0,
            arm_record: 0,
        };

        let (queue, ring) = match &user {
            Some(user) => (None, Some(UserRing::new(user.ucontext, user.lkey, entries))),
            None => (Some(KernelCq::new(hca, description)?), None),
        };
        let mut cq = Self {
            enrollment: None,
            listener: CqListener::new(init.handle, queue.clone(), ring)?,
            queue,
            user_pd: None,
            user_epoch: Epoch::NEVER,
            eq,
            number,
        };
        cq.eq.subscribe(cqn, &cq.listener)?;
        let errors: Arc<dyn CqErrors> = cq.listener.clone();
        ObjectTable::insert(&hca.listeners, |all| &mut all.cqs, cqn, errors)?;
        if let Some(user) = user {
            cq.install_for(user, description)?;
        } else if let Some(queue) = &cq.queue {
            cq.enrollment = Some(hca.enroll(queue.clone())?);
        }
        Ok((cq, entries - 1))
    }

    /// Gives the card the CQ of a process.
    fn install_for(&mut self, user: UserQueue<'_, F, 2>, mut description: context::Cq) -> Result {
        let (pd, channel) = (description.queue_buffer.pd, user.ucontext.channel());
        self.user_pd = Some(UserPd::find(user.ucontext, pd)?);
        let (queue_buffer, records) = user.map(pd)?;
        description.queue_buffer = queue_buffer;
        [description.consumer_record, description.arm_record] = records;
        channel.submit(Opcode::Sw2HwCq.on(self.number()), &description.context().0)?;
        self.user_epoch = channel.epoch;
        Ok(())
    }

    pub(crate) fn number(&self) -> u32 {
        self.number.get()
    }

    /// Moves a process's CQ to the buffer that `lkey` names. Returns how many completions it holds.
    pub(crate) fn resize(&self, ucontext: &Ucontext<F>, wanted: u32, lkey: u32) -> Result<u32> {
        let channel = self.number.hca.card.channel(self.user_epoch);
        channel.check()?;
        let entries = ring_size(&self.number.hca, wanted)?;
        let resized = UserRing::new(ucontext, lkey, entries);
        let mut ring = self.listener.user_ring.lock();
        if Option::as_ref(&ring).ok_or(EIO)?.entries != entries {
            let command = Opcode::ResizeCq.on(self.number()).op_modifier(1);
            channel.submit(command, &context::cq_buffer(lkey, entries).0)?;
            *ring = Some(resized);
        }
        Ok(entries - 1)
    }

    pub(crate) fn poll(&self, completions: &mut Completions<'_>) -> Result {
        let queue = self.queue.as_deref().ok_or(EOPNOTSUPP)?;
        // SAFETY: Each guard that is created under this one is dropped in its own scope.
        unsafe { lock_irqsave(&queue.poller) }.poll(&queue.doorbell, completions);
        Ok(())
    }

    /// Asks for an event. Returns whether completions are waiting that the card knows nothing of.
    pub(crate) fn arm(&self, solicited_only: bool) -> Result<bool> {
        Ok(self.queue.as_deref().ok_or(EOPNOTSUPP)?.arm(solicited_only))
    }
}

impl<F: Family> Drop for Cq<F> {
    fn drop(&mut self) {
        let (hca, number) = (&self.number.hca, self.number.get());
        self.enrollment = None;
        let epoch = self
            .queue
            .as_ref()
            .map_or(self.user_epoch, |it| it.retire());
        let channel = hca.card.channel(epoch);
        channel.reclaim(Opcode::Hw2SwCq.on(number), 0, Output::Mailbox);
        self.eq.unsubscribe(number);
        let _listener = hca.listeners.lock().cqs.remove(number);
    }
}
