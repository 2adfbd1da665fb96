// SPDX-License-Identifier: GPL-2.0

//! Posting a list of requests to a kernel QP's send or receive queue.
//!
//! Most lists have one request, so the first is posted inline and without a loop. The others are
//! posted in *runs*: WQEs that lie side by side in one page, for which the room is checked once.
//! Most requests are also *plain*: one of the commonest operations, with one SGE. Their WQEs have
//! constant sizes, and get code of their own.

use crate::{
    objects::hca::{Hca, Number},
    transport::{
        channel::Epoch,
        family::{Batch, Doorbells, Family},
        ring::{Cursor, Place},
    },
};
use kernel::{prelude::*, sync::Arc};
use rdma::{Link, Requests, Slots, WqHead, WqTail};

/// The posting end of a work queue.
pub(super) struct WqeRing<F: Family> {
    pub(super) cursor: Cursor,
    pub(super) head: WqHead,
    pub(super) record: F::DbRecord,
    /// The epoch in which the card was given the queue. In any other, sends are flushed without a
    /// WQE, and receives only wait in the ring.
    pub(super) epoch: Epoch,
    hca: Arc<Hca<F>>,
    qpn: u32,
}

/// WQEs that have been linked, but that neither the card nor the queue's head has been told of.
#[derive(Clone, Copy, Default)]
pub(super) struct Pending {
    /// The index of the first.
    pub(super) first: u32,
    pub(super) count: u32,
    /// What [`Poster::link`] has returned for the first.
    pub(super) size: u32,
    pub(super) operation: u32,
}

/// The steps in which sends and receives differ.
pub(super) trait Poster<F: Family, W, T> {
    /// The most WQEs that one doorbell announces.
    const PER_DOORBELL: u32;
    /// What the link to a WQE says about it.
    type Info;

    /// Writes the first of `requests` to a WQE, apart from its link.
    fn write(&mut self, place: Place<'_>, requests: &mut Requests<'_, W, T>) -> Result<Self::Info>;

    /// Does the same and accepts the request, if that is plain.
    fn write_plain(
        &mut self,
        target: Target<'_>,
        requests: &mut Requests<'_, W, T>,
    ) -> Option<Self::Info>;

    /// Adds that WQE to the chain. Returns its size and its operation, as a doorbell gives them.
    fn link(info: Self::Info, place: Place<'_>, first_of_batch: bool) -> [u32; 2];

    /// Tells the card of `batch`.
    fn ring(doorbells: &Doorbells, record: &F::DbRecord, batch: Batch);
}

/// Where a plain request goes.
#[derive(Clone, Copy)]
pub(super) struct Target<'a> {
    pub(super) place: Place<'a>,
    slots: Slots<'a>,
}

impl Target<'_> {
    #[inline(always)]
    pub(super) fn accept<W: Link, T>(self, requests: &mut Requests<'_, W, T>) -> Option<()> {
        requests
            .accept_in(self.slots, self.place.index() as usize)
            .ok()
    }
}

impl<F: Family> WqeRing<F> {
    /// A queue of QP `number` that the card does not have yet.
    #[inline]
    pub(super) fn new(
        number: &Number<F>,
        cursor: Cursor,
        head: WqHead,
        record: F::DbRecord,
    ) -> Self {
        Self {
            cursor,
            head,
            record,
            epoch: Epoch::NEVER,
            hca: number.hca.clone(),
            qpn: number.get(),
        }
    }

    /// Whether the card has the queue.
    #[inline(always)]
    pub(super) fn is_on_card(&self) -> bool {
        self.hca.card.is_in(self.epoch)
    }

    /// Empties the queue of a QP that is back in the Reset state.
    pub(super) fn rewind(&mut self, tail: &mut WqTail) {
        self.cursor.rewind();
        self.head.reset(tail);
        F::rewind(&self.record);
        self.epoch = Epoch::NEVER;
    }

    /// Counts the `pending` WQEs as outstanding, and has `ring` tell the card.
    #[inline(always)]
    pub(super) fn announce(
        &mut self,
        pending: Pending,
        ring: impl FnOnce(&Doorbells, &F::DbRecord, Batch),
    ) {
        let batch = Batch {
            queue: self.qpn,
            before: self.head.advance(pending.count),
            count: pending.count,
            offset: self.cursor.ring().offset(pending.first),
            size: pending.size,
            operation: pending.operation,
        };
        ring(&self.hca.doorbells, &self.record, batch);
    }

    /// Posts `requests`, and announces them with as few doorbells as possible.
    #[inline(always)]
    pub(super) fn post<W: Link, T, P: Poster<F, W, T>>(
        &mut self,
        requests: &mut Requests<'_, W, T>,
        mut poster: P,
    ) -> Result {
        let pending = self.start(requests, &mut poster)?;
        if !requests.is_empty() {
            return requests.aside(|it| self.post_list(it, poster, Pending { ..pending }));
        }
        self.announce(pending, P::ring);
        Ok(())
    }

    /// Goes on behind the one WQE that is `pending`, with a run of plain requests.
    #[inline(never)]
    fn post_list<W: Link, T, P: Poster<F, W, T>>(
        &mut self,
        requests: &mut Requests<'_, W, T>,
        mut poster: P,
        mut pending: Pending,
    ) -> Result {
        (pending.count, _) = self.run(requests, &mut poster, 1, true);
        if !requests.is_empty() {
            return self.post_rest(requests, poster, Pending { ..pending });
        }
        self.announce(pending, P::ring);
        Ok(())
    }

    /// Goes on behind any number of `pending` WQEs, with any requests. Those before one that is
    /// refused are announced too.
    #[inline(never)]
    fn post_rest<W: Link, T, P: Poster<F, W, T>>(
        &mut self,
        requests: &mut Requests<'_, W, T>,
        mut poster: P,
        mut pending: Pending,
    ) -> Result {
        let mut result = Ok(());
        while result.is_ok() && !requests.is_empty() {
            let before = pending.count;
            if before == self.head.room() {
                result = Err(ENOMEM);
            } else if before == P::PER_DOORBELL {
                self.announce(pending, P::ring);
                pending = self.start(requests, &mut poster)?;
            } else {
                if requests.only_segment().is_some() {
                    (pending.count, _) =
                        self.run_apart::<true, _, _>(requests, &mut poster, before);
                }
                if pending.count == before {
                    (pending.count, result) =
                        self.run_apart::<false, _, _>(requests, &mut poster, before);
                }
            }
        }
        self.announce(pending, P::ring);
        result
    }

    /// Starts a batch with the first of `requests`.
    #[inline(always)]
    fn start<W: Link, T, P: Poster<F, W, T>>(
        &mut self,
        requests: &mut Requests<'_, W, T>,
        poster: &mut P,
    ) -> Result<Pending> {
        let head = &self.head;
        if head.room() == 0 {
            support::uncommon();
            return Err(ENOMEM);
        }
        self.cursor.step(
            #[inline(always)]
            |place| {
                let plain = match requests.only_segment().and_then(|_| head.slots(requests)) {
                    Some(slots) => poster.write_plain(Target { place, slots }, requests),
                    None => None,
                };
                let [size, operation] = match plain {
                    Some(info) => P::link(info, place, true),
                    None => {
                        let info = poster.write(place, requests)?;
                        head.accept(requests, place.index())?;
                        P::link(info, place, true)
                    }
                };
                Ok(Pending {
                    first: place.index(),
                    count: 1,
                    size,
                    operation,
                })
            },
        )
    }

    /// Adds a run behind `count` pending WQEs, as far as there is room, and with no other than plain
    /// requests if it `is_plain`. Returns how many WQEs are pending then, and the error of a request
    /// that was refused.
    #[inline(always)]
    fn run<W: Link, T, P: Poster<F, W, T>>(
        &mut self,
        requests: &mut Requests<'_, W, T>,
        poster: &mut P,
        count: u32,
        is_plain: bool,
    ) -> (u32, Result) {
        let most = self.head.room().min(P::PER_DOORBELL).wrapping_sub(count);
        let Some(slots) = self.head.slots(requests) else {
            return (count, Err(EINVAL));
        };
        let mut walk = self.cursor.walk(most);
        let result = requests.aside(
            #[inline(always)]
            |requests| {
                while let Some(place) = walk.place().filter(|_| !requests.is_empty()) {
                    let info = if is_plain {
                        let Some(info) = poster.write_plain(Target { place, slots }, requests)
                        else {
                            break;
                        };
                        info
                    } else {
                        let info = poster.write(place, requests)?;
                        requests.accept_in(slots, place.index() as usize)?;
                        info
                    };
                    P::link(info, place, false);
                    walk.step();
                }
                Ok(())
            },
        );
        (count.wrapping_add(walk.finish()), result)
    }

    /// [`Self::run`] in a function of its own, so that its loop has all the registers.
    #[inline(never)]
    fn run_apart<const IS_PLAIN: bool, W: Link, T>(
        &mut self,
        requests: &mut Requests<'_, W, T>,
        poster: &mut impl Poster<F, W, T>,
        count: u32,
    ) -> (u32, Result) {
        self.run(requests, poster, count, IS_PLAIN)
    }
}
