// SPDX-License-Identifier: GPL-2.0

//! Shared receive queues.

use super::{
    hca::{Hca, Number, ObjectType},
    mr::Mr,
    sge::{write_invalid_sge, write_sge},
    table::ObjectTable,
    ucontext::{Ucontext, UserDbRecord},
};
use crate::{
    hw::{
        command::Opcode,
        context::{self, QueueBuffer},
        wq::{WqLayout, SEGMENT},
        wqe::{NDA_OP, NEXT_IS_RECV},
    },
    transport::{
        command::Output,
        db_record::DbType,
        family::{Batch, Family},
        filled,
        ring::{self, Ring},
    },
};
use kernel::{prelude::*, sync::Arc};
use rdma::{ReceiveRequests, RequestIds, SrqAttributes, SrqHandle, WrId};
use support::{
    new_irq_lock,
    sync::{lock_irqsave, IrqLock},
};

/// The free WQEs, in the order in which the card will use them. Requests complete in any order.
struct FreeList {
    /// The WQE after each free one.
    next: KVVec<u32>,
    first: u32,
    /// This one is never posted, so that the card always finds a link.
    last: u32,
    /// The WQE that was posted last.
    previous: u32,
    posted: u32,
}

/// The part of an SRQ that libmthca keeps for those of a process.
#[pin_data]
pub(crate) struct KernelSrq<F: Family> {
    #[pin]
    free: IrqLock<FreeList>,
    ids: RequestIds,
    ring: Ring,
    record: F::DbRecord,
}

impl<F: Family> KernelSrq<F> {
    fn new(hca: &Hca<F>, number: u32, layout: WqLayout, handle: &SrqHandle) -> Result<Arc<Self>> {
        let ring = Ring {
            memory: ring::allocate(hca.card.device(), layout.end())?,
            layout,
        };
        let last = layout.entries - 1;
        for index in 0..layout.entries {
            let entry = ring.entry(index)?;
            if index < last {
                entry.write(NDA_OP, ring.offset(index + 1) | NEXT_IS_RECV)?;
            }
            for offset in (0..entry.size()).step_by(SEGMENT as usize).skip(1) {
                write_invalid_sge(entry.block(offset)?);
            }
        }

        let mut successors = 1..;
        let next = filled(layout.entries as usize, || successors.next().unwrap_or(0))?;
        let free = FreeList {
            next,
            first: 0,
            last,
            previous: last,
            posted: 0,
        };
        // SAFETY: Slots are filled and emptied only under `free`, and emptied for the card's CQEs.
        let ids = unsafe { handle.receive_ids(layout.entries as usize) }?;
        let record = hca.family.record(DbType::Srq, number)?;
        Arc::pin_init(
            pin_init!(Self { free <- new_irq_lock!(free, "mthca::Srq"), ids, ring, record }),
            GFP_KERNEL,
        )
    }

    /// Frees the WQE at `offset`, provided that it is outstanding: `offset` is the card's word.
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
            .write(NDA_OP, self.ring.offset(index) | NEXT_IS_RECV);
        Some(id)
    }

    /// Writes the first of `requests` to the first free WQE.
    fn append(&self, free: &mut FreeList, requests: &mut ReceiveRequests<'_>) -> Result {
        let data = requests.peek().ok_or(EINVAL)?.segments();
        let (index, max_sge) = (free.first, self.ring.layout.max_sge as usize);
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
            write_sge(segment(position)?, data);
        }
        if data.len() < max_sge {
            write_invalid_sge(segment(data.len())?);
        }
        F::link_shared_recv(entry.block(0)?, &self.ring, free.previous)?;
        requests.accept(&self.ids, index as usize)?;
        (free.previous, free.first) = (index, next);
        Ok(())
    }
}

/// Where a process has put the buffer and the doorbell record of a new SRQ.
pub(crate) struct UserSrq<'a, F: Family> {
    pub(crate) ucontext: &'a Ucontext<F>,
    pub(crate) lkey: u32,
    pub(crate) record: UserDbRecord,
}

/// An SRQ. The fields are in the order of teardown.
pub(crate) struct Srq<F: Family> {
    _mr: Option<Mr<F>>,
    pub(super) queue: Option<Arc<KernelSrq<F>>>,
    layout: WqLayout,
    number: Number<F>,
    /// Whether the card knows the queue.
    live: bool,
}

impl<F: Family> Srq<F> {
    /// Makes an SRQ in PD `pd`, for `user` or for the kernel.
    pub(crate) fn new(
        hca: &Arc<Hca<F>>,
        pd: u32,
        wanted: SrqAttributes,
        handle: SrqHandle,
        user: Option<UserSrq<'_, F>>,
    ) -> Result<Self> {
        let layout = WqLayout::shared(F::MODE, &hca.limits, wanted.requests, wanted.segments)
            .ok_or(EINVAL)?;
        let number = Number::new(hca, ObjectType::Srq)?;
        let srqn = number.get();

        let (queue, mr, queue_buffer, [record]) = match user {
            Some(user) => {
                let queue_buffer = QueueBuffer {
                    pd,
                    lkey: user.lkey,
                    uar: user.ucontext.uar(),
                };
                (
                    None,
                    None,
                    queue_buffer,
                    user.ucontext.map_user_db([user.record])?,
                )
            }
            None => {
                let queue = KernelSrq::new(hca, srqn, layout, &handle)?;
                let mr = Mr::for_queue(hca, pd, &queue.ring.memory, layout.end() as usize, true)?;
                let queue_buffer = QueueBuffer {
                    pd,
                    lkey: mr.key(),
                    uar: hca.kernel_uar,
                };
                let record = F::record_index(&queue.record);
                (Some(queue), Some(mr), queue_buffer, [record])
            }
        };

        let mut srq = Self {
            _mr: mr,
            queue,
            layout,
            number,
            live: false,
        };
        ObjectTable::insert(&hca.listeners, |all| &mut all.srqs, srqn, handle)?;
        hca.card.submit(
            Opcode::Sw2HwSrq.on(srqn),
            &context::srq(F::MODE, srqn, queue_buffer, &layout, record).0,
        )?;
        srq.live = true;
        Ok(srq)
    }

    pub(crate) fn number(&self) -> u32 {
        self.number.get()
    }

    /// The queue's sizes, with `limit`.
    pub(crate) fn attributes(&self, limit: u32) -> SrqAttributes {
        SrqAttributes {
            requests: self.layout.entries - 1,
            segments: self.layout.max_sge,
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
        if limit >= self.layout.entries {
            return Err(EINVAL);
        }
        self.number
            .hca
            .card
            .run(Opcode::ArmSrq.on(self.number()), limit.into())
            .map(drop)
    }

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
