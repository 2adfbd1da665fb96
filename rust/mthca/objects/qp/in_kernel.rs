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
        fast_mr::{FastMrs, HeldQueue},
        hca::Number,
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
use kernel::{
    page::PAGE_SIZE,
    prelude::*,
    rbtree::RBTreeNode,
    sync::{atomic::Relaxed, Arc},
};
use rdma::{QpInit, RequestIds};
use support::{dma::Chunks, new_irq_lock, sync::IrqLock};

/// The fields are in the order of teardown.
#[pin_data]
pub(super) struct KernelQp<F: Family> {
    /// The card's view of the buffer that both work queues are in.
    pub(super) mr: QueueMr<F>,
    pub(super) send_cq: Arc<KernelCq<F>>,
    pub(super) recv_cq: Arc<KernelCq<F>>,
    #[pin]
    pub(super) sq: IrqLock<SendQueue<F>>,
    #[pin]
    pub(super) rq: IrqLock<RecvQueue<F>>,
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

/// Makes both ends of a work queue, and puts the completing one in `tail`.
#[inline(never)]
fn work_queue<F: Family>(
    number: &Number<F>,
    (ring, record): (Ring, F::DbRecord),
    ids: RequestIds,
    off_card: OffCard,
    tail: &mut Option<WorkQueue>,
) -> Result<WqeRing<F>> {
    let (cursor, (head, requests)) = (Cursor::new(ring.clone())?, ids.in_order()?);
    *tail = Some(WorkQueue::new(ring, requests, off_card));
    Ok(WqeRing {
        cursor,
        head,
        record,
        epoch: Epoch::NEVER,
        hca: number.hca.clone(),
        qpn: number.get(),
    })
}

#[inline(never)]
fn send_queue<F: Family>(
    number: &Number<F>,
    params: &QpInit<'_, impl Objects<F>>,
    queue: (Ring, F::DbRecord),
    transport: Transport<F>,
    tail: &mut Option<WorkQueue>,
) -> Result<SendQueue<F>> {
    // SAFETY: The tail retires requests in order, for the card's CQEs or while the card does not
    // have the queue. Only then is a slot used again, and `rewind` empties them all at a move to
    // Reset. Slots move only under the locks of both ends.
    let ids = unsafe { params.handle.send_ids(queue.0.layout.entries as usize) }?;
    let ring = work_queue(number, queue, ids, OffCard::Flush, tail)?;
    Ok(SendQueue { ring, transport })
}

#[inline(never)]
fn recv_queue<F: Family>(
    number: &Number<F>,
    params: &QpInit<'_, impl Objects<F>>,
    queue: (Ring, F::DbRecord),
    tail: &mut Option<WorkQueue>,
) -> Result<RecvQueue<F>> {
    let unused = params.srq.is_some();
    let slots = if unused { 0 } else { queue.0.layout.entries };
    // SAFETY: As for the sends.
    let ids = unsafe { params.handle.receive_ids(slots as usize) }?;
    let ring = work_queue(number, queue, ids, OffCard::Keep, tail)?;
    Ok(RecvQueue { ring, unused })
}

#[inline(never)]
fn member<F: Family>(
    qpn: u32,
    sends: Option<WorkQueue>,
    receives: RecvSource<F>,
) -> Result<RBTreeNode<u32, Member<F>>> {
    RBTreeNode::new(qpn, Member { sends, receives }, GFP_KERNEL)
}

impl<F: Family> KernelQp<F> {
    /// Makes the work queues, notes in `config` where they are, and joins the CQs.
    #[inline(never)]
    pub(super) fn new(
        number: &Number<F>,
        params: &QpInit<'_, impl Objects<F>>,
        config: &mut QpConfig,
        fast_mrs: Option<&Arc<FastMrs<F>>>,
    ) -> Result<Arc<Self>> {
        let mut tails = [None, None];
        let this = Self::build(number, params, config, fast_mrs, &mut tails)?;
        Self::join(&this, number.get(), params, &mut tails).map(|()| this)
    }

    /// Makes the QP, and puts the completing ends of its send and receive queues in `tails`.
    #[inline(never)]
    fn build(
        number: &Number<F>,
        params: &QpInit<'_, impl Objects<F>>,
        config: &mut QpConfig,
        fast_mrs: Option<&Arc<FastMrs<F>>>,
        tails: &mut [Option<WorkQueue>; 2],
    ) -> Result<Arc<Self>> {
        let (hca, qpn, [sends, receives]) = (&number.hca, number.get(), tails);
        let bytes = (config.layout.send.end().max(1)).next_multiple_of(PAGE_SIZE as u32);
        let memory = &ring::allocate(hca.card.device(), bytes)?;
        let [send, recv] = [config.layout.send, config.layout.recv].map(|it| ring(memory, it));
        F::format_queues(&send, &recv)?;

        let recv = (recv, hca.family.record(DbType::Recv, qpn)?);
        let send = (send, hca.family.record(DbType::Send, qpn)?);
        config.records = [&send.1, &recv.1].map(F::record_index);
        let transport = transport(number, params, config, fast_mrs)?;
        let pd = config.queue_buffer.pd;
        let this = try_pin_init!(Self {
            send_cq: params.send_cq.queue.clone().ok_or(EINVAL)?,
            recv_cq: params.receive_cq.queue.clone().ok_or(EINVAL)?,
            sq <- new_irq_lock!(send_queue(number, params, send, transport, sends)?, "mthca::SendQueue"),
            rq <- new_irq_lock!(recv_queue(number, params, recv, receives)?, "mthca::RecvQueue"),
            fast_mrs: fast_mrs.cloned(),
            mr: QueueMr::new(hca, pd, memory, bytes, false)?,
        });
        let this = Arc::pin_init(this, GFP_KERNEL)?;
        config.queue_buffer.lkey = this.mr.key();
        Ok(this)
    }

    /// Hands `tails` to the CQs, and the send queue to the fast registrations.
    #[inline(never)]
    fn join(
        this: &Arc<Self>,
        qpn: u32,
        params: &QpInit<'_, impl Objects<F>>,
        [sends, receives]: &mut [Option<WorkQueue>; 2],
    ) -> Result {
        let receives = match params.srq {
            Some(srq) => {
                RecvSource::Shared(srq.queue.clone().ok_or(EINVAL)?, params.handle.clone())
            }
            None => RecvSource::Own(receives.take().ok_or(EINVAL)?),
        };
        let sending = match Arc::ptr_eq(&this.send_cq, &this.recv_cq) {
            true => None,
            false => Some(member(qpn, sends.take(), RecvSource::Elsewhere)?),
        };
        let receiving = member(qpn, sends.take(), receives)?;
        if let Some(mrs) = &this.fast_mrs {
            mrs.add_queue(qpn, this.clone())?;
        }
        this.recv_cq.poller.lock().join(receiving);
        if let Some(member) = sending {
            this.send_cq.poller.lock().join(member);
        }
        Ok(())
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

impl<F: Family> HeldQueue for KernelQp<F> {
    fn release(&self) {
        let SendQueue { ring, transport } = &mut *self.sq.lock();
        if let Transport::Held(backlog) = transport {
            backlog.release(ring);
        }
    }
}
