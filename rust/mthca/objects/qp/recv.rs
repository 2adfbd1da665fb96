// SPDX-License-Identifier: GPL-2.0

//! Writing the receive WQEs of a kernel QP. Those of an SRQ are in `kernel_srq.rs`.

use crate::{
    objects::{
        hca::Number,
        kernel_cq::KernelCq,
        sge::{segments_of, write_scatter_list},
    },
    transport::{
        channel::Epoch,
        family::{Batch, Family},
        ring::{Cursor, MIN_WQE},
    },
};
use kernel::{prelude::*, sync::Arc};
use rdma::{rotate_left, ReceiveRequests, WqHead, WqTail};

/// The posting end of a receive queue.
pub(super) struct RecvQueue<F: Family> {
    pub(super) cursor: Cursor<MIN_WQE>,
    pub(super) head: WqHead,
    pub(super) record: F::DbRecord,
    /// The QP takes its receives from an SRQ, so the card never looks here, and `head` has no room.
    pub(super) unused: bool,
    /// The epoch in which the card was given the queue. In any other, receives only wait in the
    /// ring.
    pub(super) epoch: Epoch,
}

impl<F: Family> RecvQueue<F> {
    pub(super) fn rewind(&mut self, tail: &mut WqTail) {
        self.cursor.rewind();
        self.head.reset(tail);
        F::rewind(&self.record);
        self.epoch = Epoch::NEVER;
    }

    /// Posts the receives that wait in the ring to a card that has just been given the queue. The
    /// card starts at the first entry, so they are moved there.
    pub(super) fn restart(&mut self, qp: &Number<F>, tail: &mut WqTail, epoch: Epoch) {
        let (oldest, mut left) = self.head.restart_keeping(tail);
        let ring = self.cursor.ring();
        rotate_left(ring.layout.entries, oldest, |a, b| ring.swap_lists(a, b));
        self.cursor.rewind();
        self.epoch = epoch;
        while left != 0 {
            let (offset, count) = (self.offset(), left.min(F::RECVS_PER_DOORBELL));
            let size = self.relink();
            for _ in 1..count {
                self.relink();
            }
            self.announce(qp, offset, size, count);
            left -= count;
        }
    }

    /// Adds the WQE that the cursor has found in the ring to the chain, and returns its size.
    #[cold]
    fn relink(&mut self) -> u32 {
        let bytes = self.head.receive_length(self.cursor.index());
        let size = segments_of(self.cursor.segments(1), bytes);
        F::link_recv(self.cursor.current(), self.cursor.previous(), size);
        self.cursor.advance();
        size
    }

    fn offset(&self) -> u32 {
        self.cursor.ring().offset(self.cursor.index())
    }

    /// Counts `count` WQEs as posted, of which the first has this `offset` and `size`. Returns
    /// whether the card has been told.
    #[inline(always)]
    fn announce(&mut self, qp: &Number<F>, offset: u32, size: u32, count: u32) -> bool {
        let batch = Batch {
            queue: qp.get(),
            before: self.head.advance(count),
            count,
            offset,
            size,
            operation: 0,
        };
        let is_on_card = qp.hca.card.is_in(self.epoch);
        if is_on_card {
            F::ring_recv(&qp.hca.doorbells, &self.record, batch);
        }
        is_on_card
    }

    /// Writes the first of `requests`, and returns its size in segments.
    #[inline(always)]
    fn write_wqe(&mut self, requests: &mut ReceiveRequests<'_>) -> Result<u32> {
        let cursor = &mut self.cursor;
        let size = write_scatter_list(cursor.segments(1), F::ENDS_SCATTER_LISTS, requests)?;
        self.head.accept(requests, cursor.index())?;
        F::link_recv(cursor.current(), cursor.previous(), size);
        cursor.advance();
        Ok(size)
    }

    #[inline(always)]
    pub(super) fn post(
        &mut self,
        qp: &Number<F>,
        cq: &Arc<KernelCq<F>>,
        requests: &mut ReceiveRequests<'_>,
    ) -> Result {
        while !requests.is_empty() {
            let offset = self.offset();
            let batch = requests.batch(
                self.head.room().min(F::RECVS_PER_DOORBELL),
                #[inline(always)]
                |requests, _| self.write_wqe(requests),
            );
            let (size, count) = batch.map_err(|error| if self.unused { EINVAL } else { error })?;
            if !self.announce(qp, offset, size, count) {
                cq.request_flush();
            }
        }
        Ok(())
    }
}
