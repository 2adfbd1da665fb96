// SPDX-License-Identifier: GPL-2.0

//! Tracking and flushing the requests of a QP's work queue, which complete in order.
//!
//! The two ends share only the identifiers and one counter, so each can have a lock of its own,
//! and posting need not take the CQ's.

mod order;

pub use order::rotate_left;

use crate::wr::{
    completion::Completions,
    request::{Link, Requests},
    request_ids::{RequestIds, Slots, WrId},
};
use kernel::{
    prelude::*,
    sync::{atomic::Atomic, Arc},
};
use mad::CompletionStatus;
use support::inline::InlineAtomic;

use order::{Order, Slots as _};

struct Shared {
    ids: RequestIds,
    /// A copy of [`Order::retired`].
    retired: Atomic<u32>,
}

impl order::Slots for Shared {
    fn holds(&self, index: u32) -> bool {
        self.ids.holds(index as usize)
    }

    fn is_awaited(&self, index: u32) -> bool {
        self.ids.is_awaited(index as usize)
    }

    fn forget(&self, index: u32) {
        self.ids.mark(index as usize, false);
    }
}

/// The end of a work queue at which requests are posted, to one slot after the other.
pub struct WqHead {
    shared: Arc<Shared>,
    entries: u32,
    posted: u32,
}

/// The end at which they complete. Any index is harmless, even one from a confused adapter.
pub struct WqTail {
    shared: Arc<Shared>,
    order: Order,
    /// How many of the oldest requests were posted before the adapter's last reset.
    lost: u32,
}

impl RequestIds {
    /// Makes both ends of an empty queue.
    pub fn in_order(self) -> Result<(WqHead, WqTail)> {
        let (entries, retired) = (self.count().try_into()?, Atomic::new(0));
        let shared = Arc::new(Shared { ids: self, retired }, GFP_KERNEL)?;
        let tail = WqTail {
            shared: shared.clone(),
            order: Order::behind(entries, 0),
            lost: 0,
        };
        let head = WqHead {
            shared,
            entries,
            posted: 0,
        };
        Ok((head, tail))
    }
}

impl WqHead {
    /// Returns how many requests are outstanding.
    #[inline]
    pub fn outstanding(&self) -> u32 {
        self.posted.wrapping_sub(self.shared.retired.load_acquire())
    }

    /// Returns how many more fit.
    #[inline]
    pub fn room(&self) -> u32 {
        self.entries.wrapping_sub(self.outstanding())
    }

    /// Does what [`Requests::accept`] does. [`Self::advance`] must follow.
    #[inline(always)]
    pub fn accept<W: Link, T>(&self, requests: &mut Requests<'_, W, T>, index: u32) -> Result {
        requests.accept(&self.shared.ids, index as usize)
    }

    /// Borrows the slots, for [`Requests::accept_in`]. [`Self::advance`] must follow. Returns
    /// [`None`] unless this is the queue of `requests`.
    #[inline(always)]
    pub fn slots<W: Link, T>(&self, requests: &Requests<'_, W, T>) -> Option<Slots<'_>> {
        self.shared.ids.slots_of(requests.queue())
    }

    /// Gives slot `index` to a request of the driver's own, of which no consumer ever hears.
    pub fn accept_own(&self, index: u32) {
        self.shared.ids.mark(index as usize, true);
    }

    /// Counts `count` more requests as outstanding, and returns how many came before them.
    #[inline]
    pub fn advance(&mut self, count: u32) -> u32 {
        let before = self.posted;
        self.posted = before.wrapping_add(count);
        before
    }

    /// Empties the queue, as a move to the Reset state calls for. The next slot is 0.
    pub fn reset(&mut self, tail: &mut WqTail) {
        self.restart(tail, 0);
        (0..self.entries).for_each(|index| self.shared.forget(index));
    }

    /// Starts a receive queue again on an adapter that has been reset, with all its requests.
    ///
    /// The requests move so that the oldest is in slot 0. Returns the slot that it was in, and how
    /// many there are. The caller moves its own WQEs likewise, with
    /// [`rotate_left`](crate::rotate_left), and posts them with [`Self::advance`].
    pub fn restart_keeping(&mut self, tail: &mut WqTail) -> (u32, u32) {
        let (oldest, count) = (tail.order.oldest(), self.outstanding());
        self.rotate(oldest);
        self.restart(tail, 0);
        (oldest, count)
    }

    /// Starts a send queue again on an adapter that has been reset. The next slot is 0, and the
    /// requests so far wait in the last slots for [`WqTail::flush_lost`].
    pub fn restart_losing(&mut self, tail: &mut WqTail) {
        let count = self.outstanding();
        self.rotate(tail.order.oldest().wrapping_add(count));
        self.restart(tail, count);
    }

    /// Returns how many bytes the receive in slot `index` has room for.
    pub fn receive_length(&self, index: u32) -> u32 {
        self.shared.ids.receive_length(index as usize)
    }

    fn rotate(&self, first: u32) {
        let swap = |a, b| self.shared.ids.swap(a as usize, b as usize);
        rotate_left(self.entries, first, swap);
    }

    fn restart(&mut self, tail: &mut WqTail, lost: u32) {
        (self.posted, tail.order, tail.lost) = (0, Order::behind(self.entries, lost), lost);
        self.shared.retired.store_release(tail.order.retired());
    }
}

impl WqTail {
    /// Returns whether any request is outstanding.
    pub fn has_outstanding(&self) -> bool {
        self.shared.holds(self.order.oldest())
    }

    /// Returns whether the request in slot `index` is *awaited*: a receive or a signaled send.
    pub fn is_awaited(&self, index: u32) -> bool {
        self.shared.is_awaited(index)
    }

    /// Retires the request in slot `index`, with the unsignaled ones before it, and returns its
    /// identifier. Does nothing if the slot is empty or an awaited request comes first. A request
    /// of the driver's own is retired, but has no identifier.
    #[inline]
    pub fn retire(&mut self, index: u32) -> Option<WrId<'_>> {
        let shared = &*self.shared;
        self.order.reach(shared, index).then_some(())?;
        // Only this end empties slots, and `&mut self` keeps it from doing so twice at once.
        shared.ids.take_alone(index as usize, || {
            self.order.step(index);
            shared.retired.store_release(self.order.retired());
        })
    }

    /// Returns the slot of the oldest awaited request that the adapter has passed over in
    /// completing slot `index`. Its consumer would wait for good unless the driver fails it.
    pub fn overtaken(&self, index: u32) -> Option<u32> {
        self.order.overtaken(&*self.shared, index)
    }

    /// Completes requests as flushed, for as long as there is room and `may_go_on` agrees. Returns
    /// whether none is left.
    pub fn flush(
        &mut self,
        completions: &mut Completions<'_>,
        may_go_on: impl Fn() -> bool,
    ) -> bool {
        while self.has_outstanding() {
            if !may_go_on() || !self.fail_oldest(completions, CompletionStatus::Flushed) {
                return false;
            }
        }
        true
    }

    /// Fails the oldest request with `status`. Returns false if there is none, or no room.
    pub fn fail_oldest(
        &mut self,
        completions: &mut Completions<'_>,
        status: CompletionStatus,
    ) -> bool {
        if completions.is_full() || !self.has_outstanding() {
            return false;
        }
        self.lost = self.lost.saturating_sub(1);
        let id = self.retire(self.order.oldest());
        if let Some(completion) = id.and_then(|id| completions.push(id)) {
            completion.failed(status, 0);
        }
        true
    }

    /// Returns whether [`Self::flush_lost`] has anything to do.
    pub fn has_lost(&self) -> bool {
        self.lost != 0
    }

    /// Flushes the requests that [`WqHead::restart_losing`] has left, as far as there is room. They
    /// must all be gone before a later one completes.
    pub fn flush_lost(&mut self, completions: &mut Completions<'_>) {
        while self.has_lost() && self.fail_oldest(completions, CompletionStatus::Flushed) {}
    }

    /// Returns a count that changes whenever a request is retired.
    pub fn progress(&self) -> u32 {
        self.order.retired()
    }
}
