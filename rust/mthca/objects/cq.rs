// SPDX-License-Identifier: GPL-2.0

//! Completion queues (CQs).

use super::{
    eq::EventQueue,
    hca::{Hca, Number, ObjectType},
    interrupts::Interrupts,
    kernel_cq::{CqListener, KernelCq},
    mr::Mr,
    table::ObjectTable,
    ucontext::{Ucontext, UserDbRecord},
};
use crate::{
    hw::{
        command::Opcode,
        context::{self, QueueBuffer},
        cqe,
    },
    transport::{command::Output, family::Family},
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{atomic::Atomic, Arc, Mutex},
};
use rdma::{Completions, CqInit};
use support::{inline::InlineAtomic, sync::lock_irqsave};

/// Where a process has put the buffer and the doorbell records of a new CQ.
pub(crate) struct UserCq<'a, F: Family> {
    pub(crate) ucontext: &'a Ucontext<F>,
    pub(crate) pd: u32,
    pub(crate) lkey: u32,
    pub(crate) consumer_record: UserDbRecord,
    pub(crate) arm_record: UserDbRecord,
}

enum Buffer<F: Family> {
    Kernel {
        _mr: Mr<F>,
    },
    User {
        /// The PD that the card checks the buffer's key against.
        _pd: Arc<Number<F>>,
        entries: Pin<KBox<Mutex<u32>>>,
    },
}

/// A CQ. The fields are in the order of teardown.
pub(crate) struct Cq<F: Family> {
    buffer: Buffer<F>,
    pub(super) queue: Option<Arc<KernelCq<F>>>,
    listener: Arc<CqListener<F>>,
    eq: Arc<EventQueue<F>>,
    number: Number<F>,
    /// Whether the card knows the queue.
    live: bool,
}

/// The size of the ring that holds `wanted` completions.
fn ring_size<F: Family>(hca: &Hca<F>, wanted: u32) -> Result<u32> {
    match (1..=hca.limits.max_cqe).contains(&wanted) {
        true => Ok((wanted + 1).next_power_of_two()),
        false => Err(EINVAL),
    }
}

impl<F: Family> Cq<F> {
    /// Makes a CQ for `user`, or one for the kernel with its buffer in PD `kernel_pd`. Returns
    /// how many completions it holds.
    pub(crate) fn new(
        hca: &Arc<Hca<F>>,
        interrupts: &Interrupts<F>,
        kernel_pd: u32,
        init: CqInit,
        user: Option<UserCq<'_, F>>,
    ) -> Result<(Self, u32)> {
        let entries = ring_size(hca, init.entries)?;
        let eq = interrupts.completion_queue(init.vector)?.clone();
        let number = Number::new(hca, ObjectType::Cq)?;
        let cqn = number.get();

        let (queue, buffer, queue_buffer, [consumer_record, arm_record]) = match user {
            Some(user) => {
                let buffer = Buffer::User {
                    _pd: user.ucontext.pd(user.pd)?,
                    entries: KBox::pin_init(new_mutex!(entries), GFP_KERNEL)?,
                };
                let queue_buffer = QueueBuffer {
                    pd: user.pd,
                    lkey: user.lkey,
                    uar: user.ucontext.uar(),
                };
                (
                    None,
                    buffer,
                    queue_buffer,
                    user.ucontext
                        .map_user_db([user.consumer_record, user.arm_record])?,
                )
            }
            None => {
                let queue = KernelCq::new(hca, cqn, entries)?;
                let memory = queue.poller.lock().memory();
                let bytes = (entries * cqe::SIZE) as usize;
                let mr = Mr::for_queue(hca, kernel_pd, &memory, bytes, true)?;
                let queue_buffer = QueueBuffer {
                    pd: kernel_pd,
                    lkey: mr.key(),
                    uar: hca.kernel_uar,
                };
                let records = [&queue.doorbell.record, &queue.arm_record].map(F::record_index);
                (
                    Some(queue),
                    Buffer::Kernel { _mr: mr },
                    queue_buffer,
                    records,
                )
            }
        };

        let listener = CqListener {
            handle: init.handle.clone(),
            events: Atomic::new(0),
            queue: queue.clone(),
        };
        let mut cq = Self {
            buffer,
            queue,
            listener: Arc::new(listener, GFP_KERNEL)?,
            eq,
            number,
            live: false,
        };
        cq.eq.subscribe(cqn, &cq.listener)?;
        ObjectTable::insert(&hca.listeners, |all| &mut all.cqs, cqn, init.handle)?;
        let description = context::Cq {
            number: cqn,
            queue_buffer,
            entries,
            completion_eq: cq.eq.number(),
            error_eq: interrupts.asynchronous_queue(),
            consumer_record,
            arm_record,
        };
        hca.card
            .submit(Opcode::Sw2HwCq.on(cqn), &description.context().0)?;
        cq.live = true;
        Ok((cq, entries - 1))
    }

    pub(crate) fn number(&self) -> u32 {
        self.number.get()
    }

    /// Moves a process's CQ to the buffer that `lkey` names. Returns how many completions it holds.
    pub(crate) fn resize(&self, wanted: u32, lkey: u32) -> Result<u32> {
        let Buffer::User { entries, .. } = &self.buffer else {
            return Err(EOPNOTSUPP);
        };
        let hca = &self.number.hca;
        let size = ring_size(hca, wanted)?;
        let mut entries = entries.lock();
        if size != *entries {
            let command = Opcode::ResizeCq.on(self.number()).op_modifier(1);
            hca.card
                .submit(command, &context::cq_buffer(lkey, size).0)?;
            *entries = size;
        }
        Ok(size - 1)
    }

    pub(crate) fn poll(&self, completions: &mut Completions<'_>) -> Result {
        let queue = self.queue.as_deref().ok_or(EOPNOTSUPP)?;
        // SAFETY: Each guard that is created under this one is dropped in its own scope.
        unsafe { lock_irqsave(&queue.poller) }.poll(&queue.doorbell, completions);
        Ok(())
    }

    pub(crate) fn arm(&self, solicited_only: bool) -> Result {
        let queue = self.queue.as_deref().ok_or(EOPNOTSUPP)?;
        let (doorbells, events) = (&self.number.hca.doorbells, self.listener.events.read_once());
        F::arm_cq(
            doorbells,
            &queue.doorbell.record,
            &queue.arm_record,
            self.number(),
            events,
            solicited_only,
        );
        Ok(())
    }
}

impl<F: Family> Drop for Cq<F> {
    fn drop(&mut self) {
        let (hca, number) = (&self.number.hca, self.number());
        if self.live {
            hca.card
                .reclaim(Opcode::Hw2SwCq.on(number), 0, Output::Mailbox);
        }
        self.eq.unsubscribe(number);
        let _handle = hca.listeners.lock().cqs.remove(number);
    }
}
