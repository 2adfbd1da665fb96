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
use rdma::{ReceiveRequests, Segment, WqHead, WqTail};

/// The posting end of a receive queue.
pub(super) struct RecvQueue<F: Family> {
    pub(super) cursor: Cursor<MIN_WQE>,
    pub(super) head: WqHead,
    pub(super) record: F::DbRecord,
    /// The QP takes its receives from an SRQ, so the card never looks here, and `head` has no room.
    pub(super) unused: bool,
}

/// Fills the cursor's WQE with `list`, and returns its size in segments.
#[inline(always)]
fn write_scatter_list<F: Family>(cursor: &Cursor<MIN_WQE>, list: &[Segment]) -> Result<usize> {
    let size = write_sges(cursor, 1, list)?;
    if F::ENDS_SCATTER_LISTS && list.len() < cursor.ring().layout.max_sge as usize {
        write_invalid_sge(cursor.segment(size).ok_or(EINVAL)?);
    }
    Ok(size)
}

#[inline(never)]
fn write_long_scatter_list<F: Family>(cursor: &Cursor<MIN_WQE>, list: &[Segment]) -> Result<usize> {
    write_scatter_list::<F>(cursor, list)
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
        // Most lists have one SGE, and get code of their own in which their end is a constant.
        let size = if data.len() == 1 || !F::ENDS_SCATTER_LISTS {
            write_scatter_list::<F>(cursor, data)?
        } else {
            write_long_scatter_list::<F>(cursor, data)?
        };
        self.head.accept(requests, cursor.index())?;
        F::link_recv(cursor.current(), cursor.previous(), size as u32);
        cursor.advance();
        Ok(size as u32)
    }

    pub(super) fn post(&mut self, qp: &Number<F>, requests: &mut ReceiveRequests<'_>) -> Result {
        while !requests.is_empty() {
            let most = self.head.room().min(F::RECVS_PER_DOORBELL);
            if most == 0 {
                return Err(if self.unused { EINVAL } else { ENOMEM });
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
