// SPDX-License-Identifier: GPL-2.0

//! Sends on a QP that may register and invalidate memory.
//!
//! Each of those two takes a NOP in the ring, so that order, room and flushing work as usual. A
//! WQE is always written at once, but it gets its link and its doorbell only when neither it nor
//! one before it waits for a SYNC_TPT.

use super::{
    posting::WqeRing,
    send::{write_flags, Connected, WqeInfo, Writer},
};
use crate::{
    hw::wqe::{opcode, FLAGS},
    objects::fast_mr::{AnyMr, FastMrs, Wait},
    transport::{
        family::{Batch, Family},
        filled,
    },
};
use kernel::{prelude::*, sync::Arc};
use rdma::{Opcode, SendFlag, SendRequests, Verbs};

const NOP: WqeInfo = WqeInfo {
    opcode: opcode::NOP,
    size: 1,
};

#[derive(Clone, Copy)]
struct Held {
    info: WqeInfo,
    fenced: bool,
    wait: Wait,
}

/// The WQEs of a send queue that the card has not been told of.
pub(super) struct Backlog<F: Family> {
    mrs: Arc<FastMrs<F>>,
    pd: u32,
    qpn: u32,
    /// A slot for each WQE of the ring. Those that are in use start at `first`.
    slots: KVVec<Option<Held>>,
    first: u32,
    /// How many WQEs the card has been told of.
    announced: u32,
}

impl<F: Family> Backlog<F> {
    pub(super) fn new(mrs: &Arc<FastMrs<F>>, pd: u32, qpn: u32, entries: u32) -> Result<Self> {
        Ok(Self {
            mrs: mrs.clone(),
            pd,
            qpn,
            slots: filled(entries as usize, || None)?,
            first: 0,
            announced: 0,
        })
    }

    #[inline(never)]
    pub(super) fn post<T: Verbs<Mr = AnyMr<F>>>(
        &mut self,
        ring: &mut WqeRing<F>,
        requests: &mut SendRequests<'_, T>,
    ) -> Result {
        let mut result = Ok(());
        while result.is_ok() && !requests.is_empty() {
            result = self.append(ring, requests);
        }
        self.release(ring);
        result
    }

    fn append<T: Verbs<Mr = AnyMr<F>>>(
        &mut self,
        ring: &mut WqeRing<F>,
        requests: &mut SendRequests<'_, T>,
    ) -> Result {
        let (request, index) = (requests.peek().ok_or(EINVAL)?, ring.cursor.index());
        let slot = self
            .slots
            .get_mut(index as usize)
            .filter(|slot| slot.is_none() && ring.head.room() != 0)
            .ok_or(ENOMEM)?;
        let fenced = request.flags().contains(SendFlag::Fence);
        let wait = match request.opcode() {
            Some(Opcode::Register) => {
                let registration = request.registration().ok_or(EINVAL)?;
                Some(self.mrs.register(self.pd, self.qpn, &registration)?)
            }
            // The key is invalidated as the request is posted, so it cannot honour a fence.
            Some(Opcode::LocalInvalidate) if !fenced => {
                let key = request.invalidated_key().ok_or(EINVAL)?;
                Some(self.mrs.invalidate(self.pd, key)?)
            }
            _ => None,
        };
        let info = match wait {
            Some(_) => {
                write_flags(ring.cursor.current(), request.flags(), false);
                ring.cursor.current().write(FLAGS + 4, 0u32);
                NOP
            }
            None => Connected { reliable: true }.write(ring.cursor.place(), request)?,
        };
        ring.head.accept(requests, index)?;
        *slot = Some(Held {
            info,
            fenced,
            wait: wait.unwrap_or_default(),
        });
        ring.cursor.advance();
        ring.head.advance(1);
        Ok(())
    }

    /// Links the first WQE that is held, unless it must go on waiting. Returns its offset,
    /// its size and its operation.
    fn link_next(&mut self, ring: &WqeRing<F>, first_of_batch: bool) -> Option<[u32; 3]> {
        let (ring, index) = (ring.cursor.ring(), self.first);
        let slot = self.slots.get_mut(index as usize)?;
        let held = slot.take_if(|held| self.mrs.settle(self.qpn, held.wait))?;
        let previous = index.checked_sub(1).unwrap_or(ring.layout.entries - 1);
        let wqes = [ring.head(previous).ok()?, ring.head(index).ok()?];
        self.first = (index + 1) % ring.layout.entries;
        let offset = ring.offset(index);
        let [size, operation] = held
            .info
            .link::<F>(wqes, offset, held.fenced, first_of_batch);
        Some([offset, size, operation])
    }

    /// Hands the card every WQE up to the first that must go on waiting.
    pub(super) fn release(&mut self, ring: &WqeRing<F>) {
        // While the card does not have the queue, every WQE is flushed, whether it is held or not.
        if !ring.is_on_card() {
            return;
        }
        while let Some([offset, size, operation]) = self.link_next(ring, true) {
            let mut count = 1;
            while count < F::SENDS_PER_DOORBELL && self.link_next(ring, false).is_some() {
                count += 1;
            }
            let batch = Batch {
                queue: self.qpn,
                before: self.announced,
                count,
                offset,
                size,
                operation,
            };
            self.announced = self.announced.wrapping_add(count);
            F::ring_send(&self.mrs.hca.doorbells, &ring.record, batch);
        }
    }

    /// Forgets the held WQEs and their registrations. Keys that they have invalidated stay invalid.
    pub(super) fn forget(&mut self, ring: &WqeRing<F>) {
        for held in self.slots.iter_mut().filter_map(Option::take) {
            self.mrs.cancel(self.qpn, held.wait);
        }
        (self.first, self.announced) = (ring.cursor.index(), 0);
    }
}
