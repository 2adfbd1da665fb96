// SPDX-License-Identifier: GPL-2.0

//! Writing the receive WQEs of a kernel QP. Those of an SRQ are in `kernel_srq.rs`.

use super::posting::{Pending, Poster, Target, WqeRing};
use crate::{
    objects::{
        kernel_cq::KernelCq,
        sge::{segments_of, write_scatter_list, write_short_list},
    },
    transport::{
        channel::Epoch,
        family::{Batch, Doorbells, Family},
        ring::Place,
    },
};
use kernel::{prelude::*, sync::Arc};
use rdma::{rotate_left, RawReceive, ReceiveRequests, WqTail};

/// The posting end of a receive queue.
pub(super) struct RecvQueue<F: Family> {
    pub(super) ring: WqeRing<F>,
    /// The QP takes its receives from an SRQ, so the card never looks here, and `ring` has no room.
    pub(super) unused: bool,
    pub(super) cq: Arc<KernelCq<F>>,
}

impl<F: Family> RecvQueue<F> {
    /// Posts the receives that wait in the ring to a card that has just been given the queue. The
    /// card starts at the first entry, so they are moved there.
    pub(super) fn restart(&mut self, tail: &mut WqTail, epoch: Epoch) {
        let (oldest, mut left) = self.ring.head.restart_keeping(tail);
        let ring = self.ring.cursor.ring();
        rotate_left(ring.layout.entries, oldest, |a, b| ring.swap_lists(a, b));
        self.ring.cursor.rewind();
        self.ring.epoch = epoch;
        while left != 0 {
            let count = left.min(F::RECVS_PER_DOORBELL);
            let pending = Pending {
                first: self.ring.cursor.index(),
                count,
                size: self.relink(),
                operation: 0,
            };
            for _ in 1..count {
                self.relink();
            }
            match self.ring.is_on_card() {
                true => self.ring.announce(pending, F::ring_recv),
                false => self.ring.announce(pending, |_, _, _| ()),
            }
            left -= count;
        }
    }

    /// Adds the WQE that the cursor has found in the ring to the chain, and returns its size, as a doorbell gives it.
    #[cold]
    fn relink(&mut self) -> u32 {
        let WqeRing { cursor, head, .. } = &mut self.ring;
        let place = cursor.place();
        let size = segments_of(place.segments(1), head.receive_length(place.index()));
        let size = F::link_recv(place.current(), place.previous(), size);
        cursor.advance();
        size
    }

    #[inline(always)]
    pub(super) fn post(&mut self, requests: &mut ReceiveRequests<'_>) -> Result {
        let result = match self.ring.is_on_card() {
            true => self.ring.post(requests, Receiver::<true>),
            false => requests.aside(|requests| self.post_off_card(requests)),
        };
        result.map_err(|error| if self.unused { EINVAL } else { error })
    }

    /// Writes receives that wait in the ring, until the card gets the queue or they are flushed.
    #[cold]
    #[inline(never)]
    fn post_off_card(&mut self, requests: &mut ReceiveRequests<'_>) -> Result {
        let result = self.ring.post(requests, Receiver::<false>);
        self.cq.request_flush();
        result
    }
}

/// Posts receives, with their doorbell if the queue is `ON_CARD`.
struct Receiver<const ON_CARD: bool>;

impl<F: Family, const ON_CARD: bool> Poster<F, RawReceive, ()> for Receiver<ON_CARD> {
    const PER_DOORBELL: u32 = F::RECVS_PER_DOORBELL;
    /// The size in segments.
    type Info = u32;

    #[inline(always)]
    fn write(&mut self, place: Place<'_>, requests: &mut ReceiveRequests<'_>) -> Result<u32> {
        write_scatter_list(place.segments(1), F::ENDS_SCATTER_LISTS, requests)
    }

    #[inline(always)]
    fn write_plain(
        &mut self,
        target: Target<'_>,
        requests: &mut ReceiveRequests<'_>,
    ) -> Option<u32> {
        let data = requests.only_segment()?;
        target.accept(requests)?;
        Some(write_short_list(
            target.place.current(),
            F::ENDS_SCATTER_LISTS,
            data,
        ))
    }

    #[inline(always)]
    fn link(size: u32, place: Place<'_>, _: bool) -> [u32; 2] {
        [F::link_recv(place.current(), place.previous(), size), 0]
    }

    #[inline(always)]
    fn ring(doorbells: &Doorbells, record: &F::DbRecord, batch: Batch) {
        if ON_CARD {
            F::ring_recv(doorbells, record, batch);
        }
    }
}
