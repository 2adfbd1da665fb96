// SPDX-License-Identifier: GPL-2.0

//! The identifiers that tie completions to work requests.
//!
//! For most of the kernel's consumers a request's identifier is a pointer, through which the core
//! makes a call when the request completes. So a driver never sees the number. It goes from the
//! request into the work queue's [`RequestIds`], and from there, once, into a completion on that
//! queue's own CQ. What the request asked for goes with it, so that the completion can be checked.

use crate::wr::{
    anchor::{Anchor, Side},
    posted::Posted,
};
use core::{ptr, slice};
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic},
        Arc,
    },
};
use support::inline::InlineAtomic;

/// Identifies a work queue, by the address of its anchor.
pub(crate) type QueueKey = (usize, Side);

/// The identifiers of the requests that are outstanding on one work queue.
///
/// [`QpHandle::send_ids`], [`QpHandle::receive_ids`] and [`SrqHandle::receive_ids`] make them, and
/// [`Requests::accept`] fills them. They need no lock that posting and polling share.
///
/// # Safety
///
/// A consumer frees a request's memory when it polls the request's completion, and only the driver
/// can know when the adapter has finished with that memory. So whoever makes a `RequestIds`
/// promises to complete only requests that are outstanding, and only when the adapter has finished
/// with them. In detail:
///
/// - A request is not completed after a later one of its send queue, or after a move of its QP to
///   the Reset state.
/// - A slot is neither filled nor [swapped](Self::swap) while [`Self::take`] may be emptying it.
/// - A success is reported only if the adapter has reported it, and so has written the buffers.
///
/// The crate checks the rest, whatever the adapter says: see [`Completion`].
///
/// # Invariants
///
/// `ids` and `posted` have the same length. Where `posted` has the record of a consumer's request,
/// `ids` has the identifier of that request, which was accepted for that `side` of `anchor`.
///
/// [`Completion`]: crate::Completion
/// [`QpHandle::send_ids`]: crate::QpHandle::send_ids
/// [`QpHandle::receive_ids`]: crate::QpHandle::receive_ids
/// [`SrqHandle::receive_ids`]: crate::SrqHandle::receive_ids
/// [`Requests::accept`]: crate::Requests::accept
pub struct RequestIds {
    // One array of pairs would have 16 bytes for each, or be rounded up to that by the allocator.
    ids: KVVec<Atomic<u64>>,
    posted: KVVec<Atomic<u32>>,
    pub(crate) anchor: Arc<Anchor>,
    pub(crate) side: Side,
    /// The address of `anchor` for that side, and 0 for the other, so that one test checks both.
    keys: [usize; 2],
}

impl RequestIds {
    pub(crate) fn new(anchor: &Arc<Anchor>, side: Side, count: usize) -> Result<Self> {
        /// # Safety
        ///
        /// A `T` may have every bit set.
        unsafe fn all_ones<T>(count: usize) -> Result<KVVec<T>> {
            let mut items = KVVec::<T>::with_capacity(count, GFP_KERNEL)?;
            // SAFETY: There is room for `count` items, which are valid by the caller's guarantee.
            unsafe {
                items.as_mut_ptr().write_bytes(u8::MAX, count);
                items.inc_len(count);
            }
            Ok(items)
        }
        const { assert!(Posted::VACANT.0 == u32::MAX) };
        // SAFETY: An atomic integer may have any bits.
        let (ids, posted) = unsafe { (all_ones(count)?, all_ones(count)?) };
        // INVARIANT: Both arrays have `count` elements, and every slot is vacant.
        Ok(Self {
            ids,
            posted,
            anchor: anchor.clone(),
            side,
            keys: [Side::Send, Side::Receive].map(|it| {
                if it == side {
                    ptr::from_ref(&**anchor).addr()
                } else {
                    0
                }
            }),
        })
    }

    /// Borrows the slots, if they are those of `queue`.
    #[inline(always)]
    pub(crate) fn slots_of(&self, queue: QueueKey) -> Option<Slots<'_>> {
        // INVARIANT: The key is checked. Since the slots have the caller's copy, the compiler drops
        // later checks.
        let arrays = self.arrays();
        (self.keys[queue.1 as usize] == queue.0).then_some(Slots { arrays, queue })
    }

    #[inline(always)]
    fn arrays(&self) -> Arrays<'_> {
        // SAFETY: By the invariants, this is all of `posted`. With one length for both slices, an
        // index is checked only once.
        let posted = unsafe { slice::from_raw_parts(self.posted.as_ptr(), self.ids.len()) };
        Arrays(&self.ids, posted)
    }

    #[inline]
    fn record(&self, index: usize) -> Posted {
        let record = self.posted.get(index);
        record.map_or(Posted::VACANT, |it| Posted(it.load_acquire()))
    }

    /// Makes slot `index` vacant, or the driver's own.
    pub(crate) fn mark(&self, index: usize, is_own: bool) {
        if let Some(record) = self.posted.get(index) {
            record.store_release(if is_own { Posted::OWN } else { Posted::VACANT }.0);
        }
    }

    pub(crate) fn count(&self) -> usize {
        self.ids.len()
    }

    /// Empties slot `index`, and returns what it held.
    ///
    /// Any index will do, even one from a confused adapter. The slot of an unsignaled request
    /// stays full until it is used again; [`Self::in_order`] keeps track of those.
    #[inline]
    pub fn take(&self, index: usize) -> Option<WrId<'_>> {
        let (id, record) = self.arrays().get(index)?;
        let posted = Posted(record.xchg(Posted::VACANT.0, Acquire));
        posted.is_consumers().then(|| WrId {
            id: id.read_once(),
            posted,
            ids: self,
        })
    }

    /// Like [`Self::take`], but without an atomic exchange, for a queue whose slots only one caller
    /// empties. Calls `emptied` if the slot was full.
    #[inline]
    pub(crate) fn take_alone(&self, index: usize, emptied: impl FnOnce()) -> Option<WrId<'_>> {
        let (id, record) = self.arrays().get(index)?;
        let posted = Posted(record.load_acquire());
        let empty = || {
            record.write_once(Posted::VACANT.0);
            emptied();
        };
        if !posted.is_consumers() {
            support::uncommon();
            (posted == Posted::OWN).then(empty);
            return None;
        }
        let id = id.read_once();
        empty();
        Some(WrId {
            id,
            posted,
            ids: self,
        })
    }

    /// Exchanges the contents of two slots, for a queue whose entries move after a reset.
    pub fn swap(&self, a: usize, b: usize) {
        fn exchange<T>(a: &impl InlineAtomic<T>, b: &impl InlineAtomic<T>) {
            let first = a.read_once();
            a.write_once(b.read_once());
            b.write_once(first);
        }
        if let (Some(a), Some(b)) = (self.arrays().get(a), self.arrays().get(b)) {
            exchange(a.0, b.0);
            exchange(a.1, b.1);
        }
    }

    /// Returns how many bytes the receive in slot `index` has room for.
    pub(crate) fn receive_length(&self, index: usize) -> u32 {
        self.record(index).length()
    }

    /// Returns whether slot `index` holds a request.
    pub fn holds(&self, index: usize) -> bool {
        self.record(index) != Posted::VACANT
    }

    /// Returns whether slot `index` holds a receive or a signaled send.
    pub(crate) fn is_awaited(&self, index: usize) -> bool {
        self.record(index).is_awaited()
    }
}

/// The `ids` and `posted` of a [`RequestIds`].
#[derive(Clone, Copy)]
struct Arrays<'a>(&'a [Atomic<u64>], &'a [Atomic<u32>]);

impl<'a> Arrays<'a> {
    #[inline(always)]
    fn get(self, index: usize) -> Option<(&'a Atomic<u64>, &'a Atomic<u32>)> {
        Some((self.0.get(index)?, self.1.get(index)?))
    }
}

/// The slots of a [`RequestIds`], borrowed for several requests.
///
/// [`WqHead::slots`](crate::WqHead::slots) gives them. A loop that keeps them in a variable has
/// their addresses in registers, and checks only once that they are those of the requests' queue.
///
/// # Invariants
///
/// `arrays` are those of `queue`.
#[derive(Clone, Copy)]
pub struct Slots<'a> {
    arrays: Arrays<'a>,
    queue: QueueKey,
}

impl Slots<'_> {
    /// Fills slot `index`, if these slots belong to `queue`.
    #[inline(always)]
    pub(crate) fn store(self, queue: QueueKey, index: usize, id: u64, posted: Posted) -> Result {
        let slot = self
            .arrays
            .get(index)
            .filter(|_| queue == self.queue)
            .ok_or(EINVAL)?;
        slot.0.write_once(id);
        slot.1.store_release(posted.0);
        Ok(())
    }
}

/// The right to complete one request. It can be neither made up nor copied; dropping it is
/// harmless.
#[doc(alias = "wr_id")]
pub struct WrId<'a> {
    pub(crate) id: u64,
    pub(crate) posted: Posted,
    pub(crate) ids: &'a RequestIds,
}
