// SPDX-License-Identifier: GPL-2.0

//! Shared receive queues.

use super::{
    directory::Directory,
    hca::{Hca, Kind, Number},
    process::{Process, UserRecord},
    queue::{write_data, write_end_of_list},
    region::Region,
};
use crate::{
    hw::{
        command::Opcode,
        context::{self, Home},
        geometry::{Shape, SEGMENT},
        request::{LINK, NEXT_IS_RECV},
    },
    transport::{
        command::Output,
        family::{Batch, Family},
        filled,
        records::Purpose,
        ring::{self, Ring},
    },
};
use kernel::{prelude::*, sync::Arc};
use rdma::{ReceiveRequests, RequestIds, SrqAttributes, SrqHandle, WrId};
use support::{
    new_irq_lock,
    sync::{lock_irqsave, IrqLock},
};

/// The free entries, in the order in which the card will use them. Requests complete in any order.
struct FreeList {
    /// The entry after each free one.
    next: KVVec<u32>,
    first: u32,
    /// This one is never posted, so that the card always finds a link.
    last: u32,
    /// The entry that was posted last.
    previous: u32,
    posted: u32,
}

/// The part of an SRQ that libmthca keeps for those of a process.
#[pin_data]
pub(crate) struct SharedQueue<F: Family> {
    #[pin]
    free: IrqLock<FreeList>,
    ids: RequestIds,
    ring: Ring,
    record: F::Record,
}

impl<F: Family> SharedQueue<F> {
    fn new(hca: &Hca<F>, number: u32, shape: Shape, handle: &SrqHandle) -> Result<Arc<Self>> {
        let ring = Ring {
            memory: ring::allocate(hca.card.device(), shape.end())?,
            shape,
        };
        let last = shape.entries - 1;
        for index in 0..shape.entries {
            let entry = ring.entry(index)?;
            if index < last {
                entry.write(LINK, ring.offset(index + 1) | NEXT_IS_RECV)?;
            }
            for offset in (0..entry.size()).step_by(SEGMENT as usize).skip(1) {
                write_end_of_list(entry.block(offset)?);
            }
        }

        let mut successors = 1..;
        let next = filled(shape.entries as usize, || successors.next().unwrap_or(0))?;
        let free = FreeList {
            next,
            first: 0,
            last,
            previous: last,
            posted: 0,
        };
        // SAFETY: Slots are filled and emptied only under `free`, and emptied for the card's CQEs.
        let ids = unsafe { handle.receive_ids(shape.entries as usize) }?;
        let record = hca.family.record(Purpose::Srq, number)?;
        Arc::pin_init(
            pin_init!(Self { free <- new_irq_lock!(free, "mthca::Srq"), ids, ring, record }),
            GFP_KERNEL,
        )
    }

    /// Frees the request at `offset`, provided that it is outstanding: `offset` is the card's word.
    #[inline(never)]
    pub(super) fn retire(&self, offset: u32) -> Option<WrId<'_>> {
        let index = self.ring.index(offset);
        // SAFETY: This function creates and drops no other guard.
        let mut free = unsafe { lock_irqsave(&self.free) };
        let id = self.ids.take(index as usize)?;
        let last = core::mem::replace(&mut free.last, index);
        *free.next.get_mut(last as usize)? = index;
        self.ring
            .head::<16>(last)
            .ok()?
            .write(LINK, self.ring.offset(index) | NEXT_IS_RECV);
        Some(id)
    }

    /// Writes the first of `requests` to the first free entry.
    #[inline(always)]
    fn append(&self, free: &mut FreeList, requests: &mut ReceiveRequests<'_>) -> Result {
        let data = requests.peek().ok_or(EINVAL)?.segments();
        let (index, max_sge) = (free.first, self.ring.shape.max_sge as usize);
        if index == free.last {
            return Err(ENOMEM);
        }
        if data.len() > max_sge {
            return Err(EINVAL);
        }
        let (entry, next) = (
            self.ring.entry(index)?,
            *free.next.get(index as usize).ok_or(EINVAL)?,
        );
        let segment = |position: usize| entry.block((1 + position) * SEGMENT as usize);
        for (position, data) in data.iter().enumerate() {
            write_data(segment(position)?, data);
        }
        if data.len() < max_sge {
            write_end_of_list(segment(data.len())?);
        }
        F::link_shared_recv(entry.block(0)?, &self.ring, free.previous)?;
        requests.accept(&self.ids, index as usize)?;
        (free.previous, free.first) = (index, next);
        Ok(())
    }
}

/// Where a process has put the buffer and the doorbell record of a new SRQ.
pub(crate) struct UserSrq<'a, F: Family> {
    pub(crate) process: &'a Process<F>,
    pub(crate) lkey: u32,
    pub(crate) record: UserRecord,
}

/// An SRQ. The fields are in the order of teardown.
pub(crate) struct Srq<F: Family> {
    _region: Option<Region<F>>,
    pub(super) queue: Option<Arc<SharedQueue<F>>>,
    shape: Shape,
    number: Number<F>,
    /// Whether the card knows the queue.
    live: bool,
}

impl<F: Family> Srq<F> {
    /// Makes an SRQ in domain `pd`, for `user` or for the kernel.
    pub(crate) fn new(
        hca: &Arc<Hca<F>>,
        pd: u32,
        wanted: SrqAttributes,
        handle: SrqHandle,
        user: Option<UserSrq<'_, F>>,
    ) -> Result<Self> {
        let shape =
            Shape::shared(F::MODE, &hca.limits, wanted.requests, wanted.segments).ok_or(EINVAL)?;
        let number = Number::new(hca, Kind::Srq)?;
        let srqn = number.get();

        let (queue, region, home, [record]) = match user {
            Some(user) => {
                let home = Home {
                    pd,
                    lkey: user.lkey,
                    uar: user.process.uar(),
                };
                (None, None, home, user.process.adopt([user.record])?)
            }
            None => {
                let queue = SharedQueue::new(hca, srqn, shape, &handle)?;
                let region =
                    Region::for_queue(hca, pd, &queue.ring.memory, shape.end() as usize, true)?;
                let home = Home {
                    pd,
                    lkey: region.key(),
                    uar: hca.kernel_uar,
                };
                let record = F::record_index(&queue.record);
                (Some(queue), Some(region), home, [record])
            }
        };

        let mut srq = Self {
            _region: region,
            queue,
            shape,
            number,
            live: false,
        };
        Directory::insert(&hca.listeners, |all| &mut all.srqs, srqn, handle)?;
        hca.card.submit(
            Opcode::Sw2HwSrq.on(srqn),
            &context::srq(F::MODE, srqn, home, &shape, record).0,
        )?;
        srq.live = true;
        Ok(srq)
    }

    #[inline]
    pub(crate) fn number(&self) -> u32 {
        self.number.get()
    }

    /// The queue's sizes, with `limit`.
    pub(crate) fn attributes(&self, limit: u32) -> SrqAttributes {
        SrqAttributes {
            requests: self.shape.entries - 1,
            segments: self.shape.max_sge,
            limit,
        }
    }

    /// The limit that the queue is armed with.
    pub(crate) fn limit(&self) -> Result<u32> {
        let reply = self
            .number
            .hca
            .card
            .query(Opcode::QuerySrq.on(self.number()))?;
        Ok(context::srq_limit(F::MODE, &reply))
    }

    /// Asks for an event when fewer than `limit` requests are left.
    pub(crate) fn arm(&self, limit: u32) -> Result {
        if limit >= self.shape.entries {
            return Err(EINVAL);
        }
        self.number
            .hca
            .card
            .run(Opcode::ArmSrq.on(self.number()), limit.into())
            .map(drop)
    }

    #[inline(always)]
    pub(crate) fn post(&self, requests: &mut ReceiveRequests<'_>) -> Result {
        let queue = self.queue.as_deref().ok_or(EOPNOTSUPP)?;
        // SAFETY: Posting creates and drops no other guard.
        let mut free = unsafe { lock_irqsave(&queue.free) };
        let mut result = Ok(());
        while result.is_ok() && !requests.is_empty() {
            let (offset, mut count) = (queue.ring.offset(free.first), 0);
            while !requests.is_empty() && count != F::RECVS_PER_DOORBELL {
                result = queue.append(&mut free, requests);
                if result.is_err() {
                    break;
                }
                count = count.wrapping_add(1);
            }
            if count > 0 {
                let before = free.posted;
                free.posted = before.wrapping_add(count);
                let batch = Batch {
                    queue: self.number(),
                    before,
                    count,
                    offset,
                    size: 0,
                    operation: 0,
                };
                F::ring_recv(&self.number.hca.doorbells, &queue.record, batch);
            }
        }
        result
    }
}

impl<F: Family> Drop for Srq<F> {
    fn drop(&mut self) {
        let (hca, number) = (&self.number.hca, self.number());
        if self.live {
            hca.card
                .reclaim(Opcode::Hw2SwSrq.on(number), 0, Output::Mailbox);
        }
        let _handle = hca.listeners.lock().srqs.remove(number);
    }
}
