// SPDX-License-Identifier: GPL-2.0

//! The ring and the free list of a kernel SRQ, which outlast a reset. For a process's SRQ, libmthca
//! has these.

use super::{
    hca::{Hca, Resident},
    mr::QueueMr,
    sge::{write_invalid_sge, write_scatter_list, write_short_list},
};
use crate::{
    hw::{
        command::Opcode,
        context::{self, QueueBuffer},
        wq::{WqLayout, SEGMENT},
        wqe::{NDA_OP, NEXT_IS_RECV},
    },
    transport::{
        channel::{Channel, Epoch},
        db_record::DbType,
        family::{Batch, Family},
        filled,
        ring::{self, Ring, WqeTable},
    },
};
use kernel::{
    device::{Bound, Device},
    prelude::*,
    sync::Arc,
};
use rdma::{ReceiveRequests, RequestIds, SrqHandle, WrId};
use support::{
    new_irq_lock,
    sync::{lock_irqsave, IrqLock},
};

/// The free WQEs, in the order in which the card will use them. Requests complete in any order.
#[derive(Default)]
struct FreeList {
    /// The WQE after each free one.
    next: KVVec<u32>,
    first: u32,
    /// The last free WQE is never posted, so that the card always finds a link.
    last: u32,
    /// The WQE that was posted last.
    previous: u32,
    posted: u32,
    /// The epoch in which the card was given the queue. In any other, receives only wait in the
    /// ring.
    epoch: Epoch,
}

/// Allocates a ring whose WQEs have no segments.
#[inline(never)]
fn empty_ring(dev: &Device<Bound>, layout: WqLayout) -> Result<Ring> {
    let memory = ring::allocate(dev, layout.end())?;
    let ring = Ring { memory, layout };
    for index in 0..layout.entries {
        let entry = ring.entry(index)?;
        for offset in (0..entry.size()).step_by(SEGMENT as usize).skip(1) {
            write_invalid_sge(entry.block(offset)?);
        }
    }
    Ok(ring)
}

#[pin_data]
pub(crate) struct KernelSrq<F: Family> {
    #[pin]
    free: IrqLock<FreeList>,
    ids: RequestIds,
    mr: QueueMr<F>,
    wqes: WqeTable,
    record: F::DbRecord,
    hca: Arc<Hca<F>>,
    srqn: u32,
    pd: u32,
}

impl<F: Family> KernelSrq<F> {
    #[inline(never)]
    pub(super) fn new(
        hca: &Arc<Hca<F>>,
        srqn: u32,
        pd: u32,
        layout: WqLayout,
        handle: &SrqHandle,
    ) -> Result<Arc<Self>> {
        let ring = empty_ring(hca.card.device(), layout)?;
        let entries = layout.entries as usize;
        // Each field is made in its place, which saves stack: IPoIB calls this from inside probe.
        let queue = try_pin_init!(Self {
            free <- new_irq_lock!(
                FreeList { next: filled(entries, || 0)?, ..FreeList::default() },
                "mthca::Srq"
            ),
            // SAFETY: Slots are filled, moved and emptied only under `free`, and are emptied for
            // the card's CQEs.
            ids: unsafe { handle.receive_ids(entries) }?,
            record: hca.family.record(DbType::Srq, srqn)?,
            mr: QueueMr::new(hca, pd, &ring.memory, layout.end(), true)?,
            wqes: WqeTable::new(ring)?,
            hca: hca.clone(),
            srqn,
            pd,
        });
        let queue = Arc::pin_init(queue, GFP_KERNEL)?;
        queue.format()?;
        Ok(queue)
    }

    /// Lays the ring out as for a new SRQ to which the outstanding requests have been posted. Those
    /// whose CQEs a reset has lost are among them.
    fn format(&self) -> Result {
        let (free, ring) = (&mut *self.free.lock(), self.wqes.ring());
        let last = ring.layout.entries - 1;
        let mut count = 0;
        for index in 0..ring.layout.entries {
            if self.ids.holds(index as usize) {
                self.ids.swap(count as usize, index as usize);
                ring.swap_lists(count, index);
                count += 1;
            }
            let link = match index < last {
                true => ring.offset(index + 1) | NEXT_IS_RECV,
                false => 0,
            };
            // This clears the second word of the link too.
            (self.wqes.head(index).ok_or(EINVAL)?).write(NDA_OP, u64::from(link) << 32);
            *free.next.get_mut(index as usize).ok_or(EINVAL)? = index + 1;
        }
        (free.first, free.last, free.previous, free.posted) = (count, last, last, count);
        for index in 0..count {
            F::link_shared_recv(&self.wqes, index, free.previous);
            free.previous = index;
        }
        F::rewind(&self.record);
        Ok(())
    }

    /// The epoch in which the card was last given the queue.
    pub(super) fn epoch(&self) -> Epoch {
        self.free.lock().epoch
    }

    /// Frees the WQE at `offset`, provided that it is outstanding: `offset` comes from the card
    /// unchecked.
    #[inline(always)]
    pub(super) fn retire(&self, offset: u32) -> Option<WrId<'_>> {
        let ring = self.wqes.ring();
        let index = ring.index(offset);
        // SAFETY: This function creates and drops no other guard.
        let mut free = unsafe { lock_irqsave(&self.free) };
        let id = self.ids.take(index as usize)?;
        let last = core::mem::replace(&mut free.last, index);
        *free.next.get_mut(last as usize)? = index;
        let link = ring.offset(index) | NEXT_IS_RECV;
        self.wqes.head(last)?.write(NDA_OP, link);
        Some(id)
    }

    /// Writes the first of `requests` to the first free WQE.
    #[inline(always)]
    fn append(&self, free: &mut FreeList, requests: &mut ReceiveRequests<'_>) -> Result {
        let index = free.first;
        if index == free.last {
            return Err(ENOMEM);
        }
        let segments = self.wqes.scatter_list(index).ok_or(EINVAL)?;
        let next = *free.next.get(index as usize).ok_or(EINVAL)?;
        if let Some(data) = requests.only_segment() {
            requests.accept(&self.ids, index as usize)?;
            write_short_list(segments.head(), true, data);
        } else {
            write_scatter_list(segments, true, requests)?;
            requests.accept(&self.ids, index as usize)?;
        }
        F::link_shared_recv(&self.wqes, index, free.previous);
        (free.previous, free.first) = (index, next);
        Ok(())
    }

    /// Tells the card, if it has the queue, of `count` WQEs from `index` on, after `before` others.
    #[inline(always)]
    fn announce(&self, epoch: Epoch, index: u32, before: u32, count: u32) {
        if self.hca.card.is_in(epoch) {
            let batch = Batch {
                queue: self.srqn,
                before,
                count,
                offset: self.wqes.ring().offset(index),
                size: 0,
                operation: 0,
            };
            F::ring_recv(&self.hca.doorbells, &self.record, batch);
        }
    }

    pub(super) fn post(&self, requests: &mut ReceiveRequests<'_>) -> Result {
        // SAFETY: Posting creates and drops no other guard.
        let free = &mut *unsafe { lock_irqsave(&self.free) };
        while !requests.is_empty() {
            let first = free.first;
            let ((), count) = requests.batch(
                F::RECVS_PER_DOORBELL,
                #[inline(always)]
                |requests, _| self.append(free, requests),
            )?;
            self.announce(free.epoch, first, free.posted, count);
            free.posted = free.posted.wrapping_add(count);
        }
        Ok(())
    }
}

impl<F: Family> Resident for KernelSrq<F> {
    fn install(&self, channel: Channel<'_>) -> Result {
        let (hca, srqn) = (&self.hca, self.srqn);
        match self.epoch() {
            epoch if epoch == channel.epoch => return Ok(()),
            Epoch::NEVER => {}
            _ => self.format()?,
        }
        self.mr.install(channel)?;
        let queue_buffer = QueueBuffer {
            pd: self.pd,
            lkey: self.mr.key(),
            uar: hca.kernel_uar,
        };
        let record = F::record_index(&self.record);
        let layout = &self.wqes.ring().layout;
        let context = context::srq(F::MODE, srqn, queue_buffer, layout, record);
        channel.submit(Opcode::Sw2HwSrq.on(srqn), &context.0)?;

        // Nothing has completed since `format`, so the requests lie side by side from the start.
        let mut free = self.free.lock();
        free.epoch = channel.epoch;
        for first in (0..free.posted).step_by(F::RECVS_PER_DOORBELL as usize) {
            let count = (free.posted - first).min(F::RECVS_PER_DOORBELL);
            self.announce(free.epoch, first, first, count);
        }
        drop(free);

        let limit = hca.listeners.lock().srqs.get(srqn).map_or(0, |it| it.limit);
        if limit != 0 {
            channel.run(Opcode::ArmSrq.on(srqn), limit.into())?;
        }
        Ok(())
    }
}
