// SPDX-License-Identifier: GPL-2.0

//! Completion queues.

mod poll;

pub(super) use poll::{Member, Poller, Receives};

use super::{
    directory::Directory,
    eq::EventQueue,
    hca::{Hca, Kind, Number},
    interrupts::Interrupts,
    process::{Process, UserRecord},
    region::Region,
};
use crate::{
    hw::{
        command::Opcode,
        completion,
        context::{self, Home},
    },
    transport::{command::Output, family::Family, records::Purpose, ring::Cursor},
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};
use rdma::{Completions, CqHandle, CqInit, QpEvent};
use support::{
    new_irq_lock,
    sync::{lock_irqsave, IrqLock, Word},
};

/// What the EQs know of a CQ.
pub(crate) struct Signal<F: Family> {
    pub(super) handle: CqHandle,
    /// Completion events so far. Only the CQ's one EQ writes it.
    events: Word,
    queue: Option<Arc<KernelQueue<F>>>,
}

impl<F: Family> Signal<F> {
    /// Passes a completion event on.
    #[inline(always)]
    pub(super) fn raise(&self) {
        self.events.store(self.events.load().wrapping_add(1));
        self.handle.completed();
    }

    /// Stands in for a card that has failed: from now on, polling a kernel CQ flushes its
    /// outstanding requests. Tells the consumer if there are any, and returns whether there are.
    pub(super) fn stand_in(&self) -> bool {
        let Some(queue) = &self.queue else {
            return false;
        };
        let next_drained = || queue.poller.lock().next_drained();
        while let Some(qp) = next_drained() {
            qp.report(QpEvent::LastWqeReached);
        }
        let waiting = queue.poller.lock().abandon();
        if waiting {
            self.handle.completed();
        }
        waiting
    }

    /// Whether a kernel QP has a send, or a receive to be flushed, that is to complete here.
    pub(super) fn is_owed(&self) -> bool {
        self.queue
            .as_ref()
            .is_some_and(|queue| queue.poller.lock().is_owed())
    }
}

/// The part of a CQ that libmthca keeps for those of a process.
#[pin_data]
pub(super) struct KernelQueue<F: Family> {
    #[pin]
    pub(super) poller: IrqLock<Poller<F>>,
    pub(super) outlet: poll::Outlet<F>,
    arm_record: F::Record,
}

/// Where a process has put the buffer and the doorbell records of a new CQ.
pub(crate) struct UserCq<'a, F: Family> {
    pub(crate) process: &'a Process<F>,
    pub(crate) pd: u32,
    pub(crate) lkey: u32,
    pub(crate) consumer_record: UserRecord,
    pub(crate) arm_record: UserRecord,
}

enum Buffer<F: Family> {
    Kernel {
        _region: Region<F>,
    },
    User {
        /// The domain that the card checks the buffer's key against.
        _pd: Arc<Number<F>>,
        entries: Pin<KBox<Mutex<u32>>>,
    },
}

/// A CQ. The fields are in the order of teardown.
pub(crate) struct Cq<F: Family> {
    buffer: Buffer<F>,
    pub(super) queue: Option<Arc<KernelQueue<F>>>,
    signal: Arc<Signal<F>>,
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
    /// Makes a CQ for `user`, or one for the kernel with its buffer in domain `kernel_pd`. Returns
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
        let number = Number::new(hca, Kind::Cq)?;
        let cqn = number.get();

        let (queue, buffer, home, [consumer_record, arm_record]) = match user {
            Some(user) => {
                let buffer = Buffer::User {
                    _pd: user.process.pd(user.pd)?,
                    entries: KBox::pin_init(new_mutex!(entries), GFP_KERNEL)?,
                };
                let home = Home {
                    pd: user.pd,
                    lkey: user.lkey,
                    uar: user.process.uar(),
                };
                (
                    None,
                    buffer,
                    home,
                    user.process
                        .adopt([user.consumer_record, user.arm_record])?,
                )
            }
            None => {
                let queue = KernelQueue::new(hca, cqn, entries)?;
                let memory = queue.poller.lock().memory();
                let bytes = (entries * completion::ENTRY) as usize;
                let region = Region::for_queue(hca, kernel_pd, &memory, bytes, true)?;
                let home = Home {
                    pd: kernel_pd,
                    lkey: region.key(),
                    uar: hca.kernel_uar,
                };
                let records = [&queue.outlet.record, &queue.arm_record].map(F::record_index);
                (
                    Some(queue),
                    Buffer::Kernel { _region: region },
                    home,
                    records,
                )
            }
        };

        let signal = Signal {
            handle: init.handle,
            events: Word::new(0),
            queue: queue.clone(),
        };
        let mut cq = Self {
            buffer,
            queue,
            signal: Arc::new(signal, GFP_KERNEL)?,
            eq,
            number,
            live: false,
        };
        cq.eq.subscribe(cqn, &cq.signal)?;
        Directory::insert(&hca.listeners, |all| &mut all.cqs, cqn, cq.signal.clone())?;

        let description = context::Cq {
            number: cqn,
            home,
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

    #[inline]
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
            let command = Opcode::ResizeCq.on(self.number()).variant(1);
            hca.card
                .submit(command, &context::cq_buffer(lkey, size).0)?;
            *entries = size;
        }
        Ok(size - 1)
    }

    #[inline(always)]
    pub(crate) fn poll(&self, completions: &mut Completions<'_>) -> Result {
        let queue = self.queue.as_deref().ok_or(EOPNOTSUPP)?;
        // SAFETY: Each guard that is created under this one is dropped in its own scope.
        unsafe { lock_irqsave(&queue.poller) }.poll(&queue.outlet, completions);
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn arm(&self, solicited_only: bool) -> Result {
        let queue = self.queue.as_deref().ok_or(EOPNOTSUPP)?;
        let (doorbells, events) = (&self.number.hca.doorbells, self.signal.events.load());
        F::arm_cq(
            doorbells,
            &queue.outlet.record,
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
        let _signal = hca.listeners.lock().cqs.remove(number);
    }
}

impl<F: Family> KernelQueue<F> {
    fn new(hca: &Arc<Hca<F>>, number: u32, entries: u32) -> Result<Arc<Self>> {
        let record = hca.family.record(Purpose::CqConsumer, number)?;
        let arm_record = hca.family.record(Purpose::CqArm, number)?;
        let poller = Poller::new(Cursor::reports(hca.card.device(), entries)?);
        let queue = pin_init!(Self {
            poller <- new_irq_lock!(poller, "mthca::Cq"),
            outlet: poll::Outlet { hca: hca.clone(), number, record },
            arm_record,
        });
        Arc::pin_init(queue, GFP_KERNEL)
    }
}
