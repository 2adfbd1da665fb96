// SPDX-License-Identifier: GPL-2.0

//! Completion events, for the adapter's completions and for those that the driver makes up.

use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::{Atomic, Full, Relaxed},
        Arc, Mutex,
    },
};
use rdma::CqHandle;
use support::{irq, new_work, work::Work};

/// Tells a CQ's consumer of completions.
///
/// The adapter does not flush a failed QP, so it raises no event for flushed requests either. Those
/// events come from here, and from a work item, because the consumer may hold its own locks while
/// it posts to such a QP.
#[pin_data]
pub(crate) struct Notifier {
    // Both flags change only by fully ordered exchanges. So of a task that arms and a task that
    // requests a flush, at least one sees what the other has done.
    armed: Atomic<bool>,
    flush_due: Atomic<bool>,
    /// The lock keeps the consumer's completion handler and error handler from running at once.
    #[pin]
    consumer: Mutex<CqHandle>,
    #[pin]
    work: Work,
}

impl Notifier {
    /// The caller must [`Self::stop`] the result, or it is never freed.
    pub(crate) fn start(consumer: CqHandle) -> Result<Arc<Self>> {
        let notifier = pin_init!(Self {
            armed: Atomic::new(false),
            flush_due: Atomic::new(false),
            consumer <- new_mutex!(consumer, "ehca::consumer"),
            work <- new_work!("ehca::flush"),
        });
        let notifier = Arc::pin_init(notifier, GFP_KERNEL)?;
        let this = notifier.clone();
        notifier.work.start(move || this.deliver())?;
        Ok(notifier)
    }

    pub(crate) fn stop(&self) {
        self.work.stop();
    }

    fn deliver(&self) {
        let consumer = self.consumer.lock();
        // Handlers raise soft interrupts, and expect them to run when they return.
        irq::without_softirqs(|| consumer.completed());
    }

    /// Passes on the adapter's completion event. May sleep.
    pub(crate) fn completed(&self) {
        self.armed.xchg(false, Full);
        self.deliver();
    }

    /// Reports that the CQ has failed. May sleep.
    pub(crate) fn failed(&self) {
        self.consumer.lock().failed();
    }

    /// Notes that the consumer wants an event, and says whether flushed requests are waiting.
    pub(crate) fn arm(&self) -> bool {
        self.armed.xchg(true, Full);
        let due = self.flush_due.load(Relaxed);
        if due {
            self.fire();
        }
        due
    }

    /// Notes that a work queue has requests to flush. Works in any context.
    pub(crate) fn request_flush(&self) {
        self.flush_due.xchg(true, Full);
        self.fire();
    }

    fn fire(&self) {
        if self.armed.xchg(false, Full) {
            self.work.queue();
        }
    }

    /// Calls `flush` if a flush was requested. It returns whether it has finished.
    pub(crate) fn flush_if_due(&self, flush: impl FnOnce() -> bool) {
        if self.flush_due.load(Relaxed) && self.flush_due.xchg(false, Full) && !flush() {
            self.request_flush();
        }
    }
}
