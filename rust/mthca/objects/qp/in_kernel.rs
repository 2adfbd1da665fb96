// SPDX-License-Identifier: GPL-2.0

//! The work queues of a kernel QP. Those of a process's QP are kept by libmthca.
//!
//! The functions that set them up are never inlined. That saves stack, since the MAD layer creates
//! QPs from deep inside probe.

use super::{
    backlog::Backlog,
    config::{Objects, QpConfig},
    mlx::Headers,
    posting::WqeRing,
    recv::RecvQueue,
    sq::{SendQueue, Transport},
};
use crate::{
    hw::{qp::Service, wq::WqLayout},
    objects::{
        fast_mr::FastMrs,
        hca::{Hca, Number},
        kernel_cq::KernelCq,
        mr::QueueMr,
        poll::{Member, RecvSource},
        work_queue::{OffCard, Prompt, WorkQueue},
    },
    transport::{
        channel::{Channel, Epoch},
        db_record::DbType,
        family::Family,
        ring::{self, Cursor, Ring},
    },
};
use core::mem::MaybeUninit;
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    rbtree::{RBTreeNode, RBTreeNodeReservation},
    sync::{atomic::Relaxed, Arc, UniqueArc},
};
use rdma::{QpHandle, QpInit, WqHead, WqTail};
use support::{dma::Chunks, new_irq_lock, sync::IrqLock};

/// The posting end of a work queue, with its lock.
pub(super) type Locked<Q> = Arc<IrqLock<Q>>;

/// The fields are in the order of teardown.
pub(super) struct KernelQp<F: Family> {
    /// The card's view of the buffer that both work queues are in.
    pub(super) mr: QueueMr<F>,
    pub(super) send_cq: Arc<KernelCq<F>>,
    pub(super) recv_cq: Arc<KernelCq<F>>,
    pub(super) sq: Locked<SendQueue<F>>,
    pub(super) rq: Locked<RecvQueue<F>>,
    /// Set if the send queue may hold WQEs back.
    pub(super) fast_mrs: Option<Arc<FastMrs<F>>>,
}

fn ring(memory: &Arc<Chunks>, mut layout: WqLayout) -> Ring {
    // A queue without WQEs is always full. Its cursor rests on the start of the buffer.
    if layout.entries == 0 {
        layout.offset = 0;
    }
    Ring {
        memory: memory.clone(),
        layout,
    }
}

#[inline(never)]
fn transport<F: Family>(
    number: &Number<F>,
    params: &QpInit<'_, impl Objects<F>>,
    config: &QpConfig,
    fast_mrs: Option<&Arc<FastMrs<F>>>,
) -> Result<Transport<F>> {
    let (pd, entries) = (params.pd, config.layout.send.entries);
    if let Some(mrs) = fast_mrs {
        let backlog = Backlog::new(mrs, pd.number(), number.get(), entries)?;
        return Ok(Transport::Held(KBox::new(backlog, GFP_KERNEL)?));
    }
    Ok(match (config.service, config.port) {
        (Service::Mlx, Some(port)) => {
            pd.for_management.store(true, Relaxed);
            let headers = Headers::new(&number.hca, params.kind, port, entries, pd.bus_key()?)?;
            Transport::Mlx(KBox::new(headers, GFP_KERNEL)?)
        }
        (Service::Ud, _) => Transport::Datagram,
        (service, _) => Transport::Connected {
            reliable: service == Service::Rc,
        },
    })
}

/// The memory of one work queue, apart from its ring.
struct QueueMemory<F: Family, Q> {
    head: WqHead,
    tail: WqTail,
    home: UniqueArc<MaybeUninit<IrqLock<Q>>>,
    /// The QP's entry in the queue's CQ, unless the other queue has that.
    member: Option<RBTreeNodeReservation<u32, Member<F>>>,
}

impl<F: Family, Q> QueueMemory<F, Q> {
    #[inline(never)]
    fn new(qp: &QpHandle, side: DbType, slots: u32, has_member: bool) -> Result<Self> {
        // SAFETY: The tail retires requests in order, for the card's CQEs or while the card does
        // not have the queue. Only then is a slot used again, and `rewind` empties them all at a
        // move to Reset. Slots move only under the locks of both ends.
        let ids = unsafe {
            match side {
                DbType::Send => qp.send_ids(slots as usize),
                _ => qp.receive_ids(slots as usize),
            }
        };
        let (head, tail) = ids?.in_order()?;
        let member = has_member.then(|| RBTreeNodeReservation::new(GFP_KERNEL));
        Ok(Self {
            head,
            tail,
            home: UniqueArc::new_uninit(GFP_KERNEL)?,
            member: member.transpose()?,
        })
    }

    /// Makes both ends of the queue, the posting one with `lock`.
    #[inline(never)]
    fn into_ends<I: PinInit<IrqLock<Q>>>(
        self,
        number: &Number<F>,
        (ring, record): (Ring, F::DbRecord),
        off_card: OffCard,
        lock: impl FnOnce(WqeRing<F>) -> I,
    ) -> Result<(Locked<Q>, WorkQueue)> {
        let posting = WqeRing::new(number, Cursor::new(ring.clone())?, self.head, record);
        let Ok(queue) = self.home.pin_init_with(lock(posting));
        Ok((queue.into(), WorkQueue::new(ring, self.tail, off_card)))
    }
}

/// What a kernel QP allocates. [`KernelQp::new`] leaves too little stack for the allocators.
pub(super) struct QpMemory<F: Family> {
    buffer: Arc<Chunks>,
    send: QueueMemory<F, SendQueue<F>>,
    recv: QueueMemory<F, RecvQueue<F>>,
}

/// The size of the buffer that both work queues are in.
fn buffer_size(config: &QpConfig) -> u32 {
    (config.layout.send.end().max(1)).next_multiple_of(PAGE_SIZE as u32)
}

impl<F: Family> QpMemory<F> {
    #[inline(always)]
    pub(super) fn new(
        hca: &Hca<F>,
        params: &QpInit<'_, impl Objects<F>>,
        config: &QpConfig,
    ) -> Result<Self> {
        let (qp, layout) = (&params.handle, &config.layout);
        let receives = params.srq.map_or(layout.recv.entries, |_| 0);
        let has_two_cqs = config.send_cq != config.recv_cq;
        Ok(Self {
            buffer: ring::allocate(hca.card.device(), buffer_size(config))?,
            send: QueueMemory::new(qp, DbType::Send, layout.send.entries, has_two_cqs)?,
            recv: QueueMemory::new(qp, DbType::Recv, receives, true)?,
        })
    }
}

#[inline(never)]
fn member<F: Family>(
    memory: RBTreeNodeReservation<u32, Member<F>>,
    qpn: u32,
    sends: Option<WorkQueue>,
    receives: RecvSource<F>,
) -> RBTreeNode<u32, Member<F>> {
    memory.into_node(qpn, Member { sends, receives })
}

/// The work queues, and their entries for the receive CQ and for a separate send CQ.
type Queues<F> = (
    Locked<SendQueue<F>>,
    Locked<RecvQueue<F>>,
    RBTreeNode<u32, Member<F>>,
    Option<RBTreeNode<u32, Member<F>>>,
);

#[inline(never)]
fn queues<F: Family>(
    number: &Number<F>,
    params: &QpInit<'_, impl Objects<F>>,
    config: &QpConfig,
    mut memory: QpMemory<F>,
    transport: Transport<F>,
    [send_record, recv_record]: [F::DbRecord; 2],
) -> Result<Queues<F>> {
    let [send, recv] = [config.layout.send, config.layout.recv].map(|it| ring(&memory.buffer, it));
    F::format_queues(&send, &recv)?;
    let (qpn, receiving) = (number.get(), memory.recv.member.take().ok_or(EINVAL)?);
    let (sending, cq) = (
        memory.send.member.take(),
        params.send_cq.queue.clone().ok_or(EINVAL)?,
    );
    let lock = |ring| {
        new_irq_lock!(
            SendQueue {
                ring,
                transport,
                cq
            },
            "mthca::SendQueue"
        )
    };
    let (sq, sends) = (memory.send).into_ends(number, (send, send_record), OffCard::Flush, lock)?;

    let (cq, unused) = (
        params.receive_cq.queue.clone().ok_or(EINVAL)?,
        params.srq.is_some(),
    );
    let lock = |ring| new_irq_lock!(RecvQueue { ring, unused, cq }, "mthca::RecvQueue");
    let (rq, receives) =
        (memory.recv).into_ends(number, (recv, recv_record), OffCard::Keep, lock)?;
    let receives = match params.srq {
        Some(srq) => RecvSource::Shared(srq.queue.clone().ok_or(EINVAL)?, params.handle.clone()),
        None => RecvSource::Own(receives),
    };
    let mut sends = Some(sends);
    let sending = sending.map(|it| member(it, qpn, sends.take(), RecvSource::Elsewhere));
    Ok((sq, rq, member(receiving, qpn, sends, receives), sending))
}

impl<F: Family> KernelQp<F> {
    /// Makes the work queues in `memory`, notes in `config` where they are, and joins the CQs.
    #[inline(never)]
    pub(super) fn new(
        number: &Number<F>,
        params: &QpInit<'_, impl Objects<F>>,
        config: &mut QpConfig,
        memory: QpMemory<F>,
        fast_mrs: Option<&Arc<FastMrs<F>>>,
    ) -> Result<Self> {
        let (hca, qpn) = (&number.hca, number.get());
        let send_cq = params.send_cq.queue.clone().ok_or(EINVAL)?;
        let recv_cq = params.receive_cq.queue.clone().ok_or(EINVAL)?;
        let recv_record = hca.family.record(DbType::Recv, qpn)?;
        let records = [hca.family.record(DbType::Send, qpn)?, recv_record];
        config.records = records.each_ref().map(F::record_index);
        let transport = transport(number, params, config, fast_mrs)?;
        let pd = config.queue_buffer.pd;
        let mr = QueueMr::new(hca, pd, &memory.buffer, buffer_size(config), false)?;
        config.queue_buffer.lkey = mr.key();

        let (sq, rq, receiving, sending) =
            queues(number, params, config, memory, transport, records)?;
        if let Some(mrs) = fast_mrs {
            mrs.add_queue(qpn, sq.clone())?;
        }
        recv_cq.poller.lock().join(receiving);
        if let Some(member) = sending {
            send_cq.poller.lock().join(member);
        }
        Ok(Self {
            mr,
            send_cq,
            recv_cq,
            sq,
            rq,
            fast_mrs: fast_mrs.cloned(),
        })
    }

    /// The one or two CQs.
    fn cqs(&self) -> impl Iterator<Item = &Arc<KernelCq<F>>> {
        let other = Some(&self.send_cq).filter(|cq| !Arc::ptr_eq(cq, &self.recv_cq));
        [Some(&self.recv_cq), other].into_iter().flatten()
    }

    /// Calls `visit` with both ends of the send queue.
    fn with_sends(&self, qpn: u32, visit: impl FnOnce(&mut SendQueue<F>, &mut WorkQueue)) {
        let sq = &mut *self.sq.lock();
        if let Some(wq) = self.send_cq.poller.lock().sends(qpn) {
            visit(sq, wq);
        };
    }

    /// Calls `visit` with both ends of the receive queue, unless the QP uses an SRQ.
    fn with_receives(&self, qpn: u32, visit: impl FnOnce(&mut RecvQueue<F>, &mut WorkQueue)) {
        let rq = &mut *self.rq.lock();
        if let Some(wq) = self.recv_cq.poller.lock().receives(qpn) {
            visit(rq, wq);
        };
    }

    /// Calls `visit` with the completing end of each work queue.
    fn for_each_tail(&self, qpn: u32, visit: impl Fn(&mut WorkQueue)) {
        self.send_cq.poller.lock().sends(qpn).map(&visit);
        self.recv_cq.poller.lock().receives(qpn).map(&visit);
    }

    /// Makes sure that the card has all that the QP needs in order to leave the Reset state.
    pub(super) fn prepare(&self, channel: Channel<'_>) -> Result {
        if self.send_cq.has_failed() || self.recv_cq.has_failed() {
            return Err(EIO);
        }
        channel.check().and_then(|()| self.mr.install(channel))
    }

    /// Zeroes the doorbell records, for a card that is about to be given the QP again.
    pub(super) fn rewind_records(&self) {
        F::rewind(&self.sq.lock().ring.record);
        F::rewind(&self.rq.lock().ring.record);
    }

    /// Starts both queues at their first entries, on a card that has just been given the QP. The
    /// sends so far are flushed, and the receives are posted to it.
    pub(super) fn attach(&self, number: &Number<F>, config: &QpConfig, epoch: Epoch) {
        let is_connected = config.is_connected();
        let (sends, receives, prompt) = match is_connected {
            true => (OffCard::Fail, OffCard::Fail, Prompt::None),
            false => (OffCard::Flush, OffCard::Keep, Prompt::Signaled),
        };
        self.with_sends(number.get(), |sq, wq| {
            sq.restart(&mut wq.tail, epoch);
            (wq.epoch, wq.off_card, wq.prompt) = (epoch, sends, prompt);
        });
        self.with_receives(number.get(), |rq, wq| {
            rq.restart(&mut wq.tail, epoch);
            (wq.epoch, wq.off_card, wq.prompt) = (epoch, receives, Prompt::None);
        });
    }

    /// Notes that the consumer has moved the QP to the Error state, off the card if it `is_lost`.
    pub(super) fn expect_flushes(&self, qpn: u32, is_lost: bool) {
        self.for_each_tail(qpn, |wq| {
            (wq.off_card, wq.prompt) = (OffCard::Flush, Prompt::All)
        });
        if is_lost {
            self.cqs().for_each(|cq| cq.request_flush());
        }
    }

    /// Rings no more doorbells.
    pub(super) fn silence(&self) {
        self.sq.lock().ring.epoch = Epoch::NEVER;
        self.rq.lock().ring.epoch = Epoch::NEVER;
    }

    /// Has every request flushed, once a healthy card has let go of the silent QP.
    pub(super) fn abandon(&self, qpn: u32) {
        self.purge(qpn);
        self.for_each_tail(qpn, |wq| {
            wq.epoch = Epoch::NEVER;
            if wq.off_card == OffCard::Keep {
                wq.off_card = OffCard::Flush;
            }
        });
        self.cqs().for_each(|cq| cq.request_flush());
    }

    fn purge(&self, qpn: u32) {
        for cq in self.cqs() {
            cq.poller.lock().purge(&cq.doorbell, qpn);
        }
    }

    /// Empties the queues of a QP that is back in the Reset state.
    pub(super) fn rewind(&self, qpn: u32) {
        self.purge(qpn);
        self.with_sends(qpn, |sq, wq| {
            sq.rewind(&mut wq.tail);
            (wq.epoch, wq.off_card) = (Epoch::NEVER, OffCard::Flush);
        });
        self.with_receives(qpn, |rq, wq| {
            rq.ring.rewind(&mut wq.tail);
            (wq.epoch, wq.off_card) = (Epoch::NEVER, OffCard::Keep);
        });
    }

    /// Makes sure that no WQE that is held back reaches the card any more.
    pub(super) fn stop_releasing(&self, qpn: u32) {
        if let Some(mrs) = &self.fast_mrs {
            mrs.queues().remove(&qpn);
            self.sq.lock().forget_held();
        }
    }

    /// Takes a QP that the card has reset out of its CQs.
    pub(super) fn leave_cqs(&self, qpn: u32) {
        for cq in self.cqs() {
            let mut poller = cq.poller.lock();
            poller.purge(&cq.doorbell, qpn);
            let _member = poller.leave(qpn);
            drop(poller);
        }
    }
}
