// SPDX-License-Identifier: GPL-2.0

//! Posting receives to a kernel QP.

use crate::{
    objects::{
        hca::Number,
        queue::{write_end_of_list, write_list, Consumer, Producer},
    },
    transport::family::{Batch, Family},
};
use kernel::prelude::*;
use rdma::ReceiveRequests;

/// The posting end of a receive queue.
pub(super) struct Receiver<F: Family> {
    producer: Producer,
    record: F::Record,
    /// The QP takes its receives from an SRQ, so the card never looks here.
    unused: bool,
}

impl<F: Family> Receiver<F> {
    pub(super) fn new(producer: Producer, record: F::Record, unused: bool) -> Self {
        Self {
            producer,
            record,
            unused,
        }
    }

    pub(super) fn rewind(&mut self, consumer: &mut Consumer) {
        self.producer.rewind(consumer);
        F::rewind(&self.record);
    }

    /// Writes the first of `requests`, and returns its size in segments.
    #[inline(always)]
    fn append(&mut self, requests: &mut ReceiveRequests<'_>) -> Result<u32> {
        let data = requests.peek().ok_or(EINVAL)?.segments();
        let cursor = &mut self.producer.cursor;
        let size = write_list(cursor, 1, data)?;
        if F::ENDS_SCATTER_LISTS && data.len() < cursor.ring().shape.max_sge as usize {
            write_end_of_list(cursor.segment(size).ok_or(EINVAL)?);
        }
        requests.accept(&self.producer.progress.ids, cursor.index() as usize)?;
        F::link_recv(cursor.current(), cursor.previous(), size as u32);
        cursor.advance();
        Ok(size as u32)
    }

    #[inline(always)]
    pub(super) fn post(&mut self, qp: &Number<F>, requests: &mut ReceiveRequests<'_>) -> Result {
        if self.unused {
            return Err(EINVAL);
        }
        while !requests.is_empty() {
            let most = self.producer.room().min(F::RECVS_PER_DOORBELL);
            if most == 0 {
                return Err(ENOMEM);
            }
            let offset = self
                .producer
                .cursor
                .ring()
                .offset(self.producer.cursor.index());
            let size = self.append(requests)?;

            // A request that is refused here is met again as the first of the next batch.
            let mut count = 1;
            while !requests.is_empty() {
                if count == most || self.append(requests).is_err() {
                    break;
                }
                count = count.wrapping_add(1);
            }

            let before = self.producer.publish(count);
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
