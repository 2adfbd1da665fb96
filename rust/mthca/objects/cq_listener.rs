// SPDX-License-Identifier: GPL-2.0

//! A CQ of the kernel or of a process, as events and recovery find it.

use super::{kernel_cq::KernelCq, listeners::CqErrors, ucontext::Ucontext};
use crate::{
    hw::cqe,
    transport::{family::Family, ring::fill_with_errors},
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};
use rdma::{CqHandle, UserPages};
use support::irq::without_softirqs;

/// The buffer of a process's CQ.
pub(super) struct UserRing {
    pub(super) entries: u32,
    /// The ring's pages. They are unknown only if the process uses a library other than libmthca.
    pages: Option<UserPages>,
}

impl UserRing {
    pub(super) fn new<F: Family>(ucontext: &Ucontext<F>, lkey: u32, entries: u32) -> Self {
        let pages = ucontext.cq_buffer(lkey);
        Self { entries, pages }
    }

    fn fill_with_errors(&self) {
        let mut left = (self.entries * cqe::SIZE) as usize;
        let Some(pages) = &self.pages else { return };
        pages.for_each_piece(|piece| {
            let length = piece.size().min(left);
            // A piece that holds no whole CQE has nothing to fill.
            let _ = piece.view(0, length).and_then(fill_with_errors);
            left -= length;
        });
    }
}

#[pin_data]
pub(crate) struct CqListener<F: Family> {
    handle: CqHandle,
    queue: Option<Arc<KernelCq<F>>>,
    /// The ring of a process's CQ, until [`Self::fail_process`] has filled it with errors.
    #[pin]
    pub(super) user_ring: Mutex<Option<UserRing>>,
}

impl<F: Family> CqListener<F> {
    pub(super) fn new(
        handle: CqHandle,
        queue: Option<Arc<KernelCq<F>>>,
        user_ring: Option<UserRing>,
    ) -> Result<Arc<Self>> {
        let listener = pin_init!(Self {
            handle,
            queue,
            user_ring <- new_mutex!(user_ring, "mthca::CqListener"),
        });
        Arc::pin_init(listener, GFP_KERNEL)
    }

    /// Passes a completion event of the card on.
    pub(super) fn raise(&self) {
        if let Some(queue) = &self.queue {
            queue.count_event();
        }
        self.handle.completed();
    }

    /// Has the consumer poll, although the card has raised no event.
    fn wake(&self) {
        without_softirqs(|| self.handle.completed());
    }

    /// Makes a process's next polls fail, and wakes it if it waits for an event. The card must have
    /// been stopped, and not yet be ready again.
    pub(crate) fn fail_process(&self) {
        let ring = self.user_ring.lock().take();
        if let Some(ring) = ring {
            ring.fill_with_errors();
            self.wake();
        }
    }

    /// Repairs a kernel CQ that has failed, and wakes its consumer if requests wait to be flushed.
    pub(crate) fn flush(&self) {
        if let Some(queue) = &self.queue {
            queue.repair();
            if queue.poller.lock().has_flushes(&queue.doorbell.hca.card) {
                self.wake();
            }
        }
    }

    /// Ends the waits that a card which has lost a doorbell, a CQE or an event would cause. Returns
    /// whether it has had to take a QP off the card: see [`KernelCq::evict_stuck`].
    pub(crate) fn unstick(&self, patience_ms: u32) -> bool {
        let Some(queue) = &self.queue else {
            return false;
        };
        if queue.poller.lock().has_unread(&queue.doorbell.hca.card) {
            self.wake();
        }
        queue.evict_stuck(patience_ms)
    }
}

impl<F: Family> CqErrors for CqListener<F> {
    fn failed(&self) {
        self.handle.failed();
        if let Some(queue) = &self.queue {
            queue.note_failure();
        }
    }
}
