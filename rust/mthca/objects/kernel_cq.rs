// SPDX-License-Identifier: GPL-2.0

//! What the EQs and the QPs share of a CQ.

use super::{
    hca::Hca,
    poll::{CqDoorbell, Poller},
};
use crate::transport::{db_record::DbType, family::Family, ring::Cursor};
use kernel::{
    prelude::*,
    sync::{atomic::Atomic, Arc},
};
use rdma::{CqHandle, QpEvent};
use support::{inline::InlineAtomic, new_irq_lock, sync::IrqLock};

/// The part of a CQ that libmthca keeps for those of a process.
#[pin_data]
pub(super) struct KernelCq<F: Family> {
    #[pin]
    pub(super) poller: IrqLock<Poller<F>>,
    pub(super) doorbell: CqDoorbell<F>,
    pub(super) arm_record: F::DbRecord,
}

impl<F: Family> KernelCq<F> {
    pub(super) fn new(hca: &Arc<Hca<F>>, cqn: u32, entries: u32) -> Result<Arc<Self>> {
        let record = hca.family.record(DbType::CqConsumer, cqn)?;
        let arm_record = hca.family.record(DbType::CqArm, cqn)?;
        let poller = Poller::new(Cursor::hw_owned(hca.card.device(), entries)?);
        let queue = pin_init!(Self {
            poller <- new_irq_lock!(poller, "mthca::Cq"),
            doorbell: CqDoorbell { hca: hca.clone(), cqn, record },
            arm_record,
        });
        Arc::pin_init(queue, GFP_KERNEL)
    }
}

/// Where an EQ delivers the completion events of one CQ.
pub(super) struct CqListener<F: Family> {
    pub(super) handle: CqHandle,
    /// Completion events so far. Only the CQ's one EQ writes it.
    pub(super) events: Atomic<u32>,
    pub(super) queue: Option<Arc<KernelCq<F>>>,
}

impl<F: Family> CqListener<F> {
    /// Passes a completion event on.
    pub(super) fn raise(&self) {
        self.events
            .write_once(self.events.read_once().wrapping_add(1));
        self.handle.completed();
    }

    /// Stands in for a card that has failed: from now on, polling a kernel CQ flushes its
    /// outstanding requests. Tells the consumer if there are any, and returns whether there are.
    pub(super) fn flush_in_software(&self) -> bool {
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
    pub(super) fn has_pending(&self) -> bool {
        self.queue
            .as_ref()
            .is_some_and(|queue| queue.poller.lock().has_pending())
    }
}
