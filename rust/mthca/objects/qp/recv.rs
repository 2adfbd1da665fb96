// SPDX-License-Identifier: GPL-2.0

//! Writing the receive WQEs of a kernel QP. Those of an SRQ are in `srq.rs`.

use crate::{
    objects::{
        hca::Number,
        sge::{write_invalid_sge, write_sges},
    },
    transport::{
        family::{Batch, Family},
        ring::{Cursor, MIN_WQE},
    },
};
use kernel::prelude::*;
use rdma::{ReceiveRequests, WqHead, WqTail};

/// The posting end of a receive queue.
pub(super) struct RecvQueue<F: Family> {
    pub(super) cursor: Cursor<MIN_WQE>,
    pub(super) head: WqHead,
    pub(super) record: F::DbRecord,
    /// The QP takes its receives from an SRQ, so the card never looks here.
    pub(super) unused: bool,
}

impl<F: Family> RecvQueue<F> {
    pub(super) fn rewind(&mut self, tail: &mut WqTail) {
        self.cursor.rewind();
        self.head.reset(tail);
        F::rewind(&self.record);
    }

    /// Writes the first of `requests`, and returns its size in segments.
    #[inline(always)]
    fn write_wqe(&mut self, requests: &mut ReceiveRequests<'_>) -> Result<u32> {
        let data = requests.peek().ok_or(EINVAL)?.segments();
        let cursor = &mut self.cursor;
        let size = write_sges(cursor, 1, data)?;
        if F::ENDS_SCATTER_LISTS && data.len() < cursor.ring().layout.max_sge as usize {
            write_invalid_sge(cursor.segment(size).ok_or(EINVAL)?);
        }
        self.head.accept(requests, cursor.index())?;
        F::link_recv(cursor.current(), cursor.previous(), size as u32);
        cursor.advance();
        Ok(size as u32)
    }

    pub(super) fn post(&mut self, qp: &Number<F>, requests: &mut ReceiveRequests<'_>) -> Result {
        if self.unused {
            return Err(EINVAL);
        }
        while !requests.is_empty() {
            let most = self.head.room().min(F::RECVS_PER_DOORBELL);
            if most == 0 {
                return Err(ENOMEM);
            }
            let offset = self.cursor.ring().offset(self.cursor.index());
            let size = self.write_wqe(requests)?;

            // A request that is refused here is met again as the first of the next batch.
            let mut count = 1;
            while !requests.is_empty() {
                if count == most || self.write_wqe(requests).is_err() {
                    break;
                }
                count = count.wrapping_add(1);
            }

            let before = self.head.advance(count);
            let batch = Batch {
                queue: qp.get(),
                before,
                count,
                offset,
                size,
                operation: 0,
            };
            F::ring_recv(&qp.hca.doorbells, &self.record, batch);
        }
        Ok(())
    }
}
