// SPDX-License-Identifier: GPL-2.0

//! Tracking and flushing the requests of a QP's work queue, which complete in order.
//!
//! The two ends share only the identifiers and one counter, so each can have a lock of its own,
//! and posting need not take the CQ's.

mod order;

use crate::{request::Link, CompletionStatus, Completions, RequestIds, Requests, WrId};
use kernel::{
    prelude::*,
    sync::{atomic::Atomic, Arc},
};
use order::{Order, Slots};
use support::inline::InlineAtomic;

struct Shared {
    ids: RequestIds,
    /// A copy of [`Order::retired`].
    retired: Atomic<u32>,
}

impl Slots for Shared {
    fn holds(&self, index: u32) -> bool {
        self.ids.holds(index as usize)
    }

    fn is_awaited(&self, index: u32) -> bool {
        self.ids.is_awaited(index as usize)
    }

    fn forget(&self, index: u32) {
        self.ids.forget(index as usize);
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
}

impl RequestIds {
    /// Makes both ends of an empty queue.
    pub fn in_order(self) -> Result<(WqHead, WqTail)> {
        let (entries, retired) = (self.count().try_into()?, Atomic::new(0));
        let shared = Arc::new(Shared { ids: self, retired }, GFP_KERNEL)?;
        let tail = WqTail {
            shared: shared.clone(),
            order: Order::new(entries),
        };
        Ok((
            WqHead {
                shared,
                entries,
                posted: 0,
            },
            tail,
        ))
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
    #[inline]
    pub fn accept<W: Link, T>(&self, requests: &mut Requests<'_, W, T>, index: u32) -> Result {
        requests.accept(&self.shared.ids, index as usize)
    }

    /// Gives slot `index` to a request of the driver's own, of which no consumer ever hears.
    pub fn accept_own(&self, index: u32) {
        self.shared.ids.store_own(index as usize);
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
        (self.posted, tail.order) = (0, Order::new(self.entries));
        self.shared.retired.store_release(0);
        (0..self.entries).for_each(|index| self.shared.forget(index));
    }
}

impl WqTail {
    /// Returns whether any request is outstanding.
    pub fn has_outstanding(&self) -> bool {
        self.shared.holds(self.order.oldest())
    }

    /// Returns whether slot `index` has a receive or a signaled send.
    pub fn is_awaited(&self, index: u32) -> bool {
        self.shared.is_awaited(index)
    }

    /// Retires the request in slot `index` with the unsignaled ones before it, provided that it is
    /// outstanding and none that is awaited comes first. The driver's own has no identifier.
    #[inline]
    pub fn retire(&mut self, index: u32) -> Option<WrId<'_>> {
        let shared = &*self.shared;
        self.order.reach(shared, index).then_some(())?;
        // Only this end empties slots, and `&mut self` keeps it from doing so twice at once.
        shared.ids.take_alone(index as usize, || {
            self.order.step(index);
            shared.retired.store_release(self.order.retired);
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
            if completions.is_full() || !may_go_on() {
                return false;
            }
            let id = self.retire(self.order.oldest());
            if let Some(completion) = id.and_then(|id| completions.push(id)) {
                completion.failed(CompletionStatus::Flushed, 0);
            }
        }
        true
    }
}
