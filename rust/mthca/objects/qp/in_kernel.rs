// SPDX-License-Identifier: GPL-2.0

//! What a QP has only in the kernel. For those of a process, libmthca keeps the same.

use super::{
    receive::Receiver,
    send::{Headers, Sender, Style},
    Control, Design, Identity, Locked, Qp, Settings,
};
use crate::{
    hw::{
        geometry::{Geometry, Shape},
        qp::Service,
    },
    objects::{
        ah::Paths,
        cq::{KernelQueue, Member, Receives},
        hca::Number,
        port::Link,
        queue::{self, Consumer, Producer},
        region::Region,
    },
    transport::{
        family::Family,
        records::Purpose,
        ring::{self, Ring},
    },
};
use kernel::{page::PAGE_SIZE, prelude::*, rbtree::RBTreeNode, sync::Arc};
use rdma::{PortNumber, QpModify, QpType, RequestIds};
use support::{dma::Chunks, new_irq_lock};

/// A kernel QP's place in its CQs, and the card's view of its buffer.
pub(super) struct Attachment<F: Family> {
    _region: Region<F>,
    send_cq: Arc<KernelQueue<F>>,
    pub(super) recv_cq: Arc<KernelQueue<F>>,
}

impl<F: Family> Attachment<F> {
    /// The one or two CQs.
    pub(super) fn cqs(&self) -> impl Iterator<Item = &Arc<KernelQueue<F>>> {
        let other = Some(&self.send_cq).filter(|cq| !Arc::ptr_eq(cq, &self.recv_cq));
        [Some(&self.recv_cq), other].into_iter().flatten()
    }
}

/// Makes both ends of the work queue that has this `shape` in `memory`.
#[inline(always)]
fn open(memory: &Arc<Chunks>, mut shape: Shape, ids: RequestIds) -> Result<(Producer, Consumer)> {
    // A queue without entries is always full. Its cursor rests on the start of the buffer.
    if shape.entries == 0 {
        shape.offset = 0;
    }
    let memory = memory.clone();
    queue::new(Ring { memory, shape }, ids)
}

/// A QP's entry in one of its CQs.
type Seat<F> = RBTreeNode<u32, Member<F>>;

/// What the steps of making a kernel QP share. It happens deep in the stack of probe, so each step
/// has a frame of its own.
struct Site<'a, F: Family> {
    design: &'a Design<'a, F>,
    number: &'a Number<F>,
    memory: &'a Arc<Chunks>,
}

impl<F: Family> Site<'_, F> {
    #[inline(never)]
    fn format(&self, geometry: &Geometry) -> Result {
        let ring = |shape| Ring {
            memory: self.memory.clone(),
            shape,
        };
        F::format_queues(&ring(geometry.send), &ring(geometry.recv))
    }

    #[inline(never)]
    fn style(&self, identity: &Identity) -> Result<Style> {
        let (hca, design) = (&self.number.hca, self.design);
        Ok(match (identity.service, identity.port) {
            (Service::Management, Some(port)) => {
                design.pd.for_management.store(1);
                let entries = identity.geometry.send.entries;
                let headers = Headers::new(hca, design.kind, port, entries, design.pd.bus_key()?)?;
                Style::Management(KBox::new(headers, GFP_KERNEL)?)
            }
            (Service::Ud, _) => Style::Datagram,
            (service, _) => Style::Connected {
                reliable: service == Service::Rc,
            },
        })
    }

    #[inline(never)]
    fn sender(
        &self,
        shape: &Shape,
        record: F::Record,
        style: Style,
    ) -> Result<(Locked<Sender<F>>, Consumer)> {
        // SAFETY: They go into a `Consumer`, which retires requests in order, for the card's CQEs
        // or once the card has been stopped. Only then is a slot used again, and `rewind` empties
        // them all at a move to Reset.
        let ids = unsafe { self.design.handle.send_ids(shape.entries as usize) }?;
        let (producer, consumer) = open(self.memory, *shape, ids)?;
        let sender = new_irq_lock!(Sender::new(producer, record, style), "mthca::Sender");
        Ok((Some(KBox::pin_init(sender, GFP_KERNEL)?), consumer))
    }

    #[inline(never)]
    fn receiver(
        &self,
        shape: &Shape,
        record: F::Record,
    ) -> Result<(Locked<Receiver<F>>, Receives<F>)> {
        let Design { handle, srq, .. } = self.design;
        // SAFETY: As for the sends. With an SRQ, nothing is ever posted to this queue.
        let ids = unsafe { handle.receive_ids(shape.entries as usize) }?;
        let (producer, consumer) = open(self.memory, *shape, ids)?;
        let receiver = Receiver::new(producer, record, srq.is_some());
        let receiver = KBox::pin_init(new_irq_lock!(receiver, "mthca::Receiver"), GFP_KERNEL)?;
        let receives = match srq {
            Some(srq) => Receives::Shared(srq.queue.clone().ok_or(EINVAL)?, handle.clone()),
            None => Receives::Own(consumer),
        };
        Ok((Some(receiver), receives))
    }

    /// The entry for the receive CQ, and one for the send CQ if that is another.
    #[inline(never)]
    fn seats(&self, sends: Consumer, receives: Receives<F>) -> Result<(Seat<F>, Option<Seat<F>>)> {
        let seat = |sends, receives| {
            let member = Member {
                sends,
                receives,
                drained: false,
                flushing: false,
            };
            RBTreeNode::new(self.number.get(), member, GFP_KERNEL)
        };
        if self.design.send_cq.number() == self.design.recv_cq.number() {
            return Ok((seat(Some(sends), receives)?, None));
        }
        let receiving = seat(None, receives)?;
        Ok((receiving, Some(seat(Some(sends), Receives::Elsewhere)?)))
    }
}

impl<F: Family> Qp<F> {
    #[inline(never)]
    pub(super) fn for_kernel(
        number: Number<F>,
        mut control: Pin<KBox<Control<F>>>,
        design: &Design<'_, F>,
    ) -> Result<Self> {
        let (hca, qpn, parts) = (&number.hca, number.get(), control.as_mut().project());
        let identity = parts.identity;
        let send_cq = design.send_cq.queue.as_ref().ok_or(EINVAL)?;
        let recv_cq = design.recv_cq.queue.as_ref().ok_or(EINVAL)?;
        let bytes = identity.geometry.send.end().max(1);
        let bytes = bytes.next_multiple_of(PAGE_SIZE as u32);
        let memory = &ring::allocate(hca.card.device(), bytes)?;
        let site = Site {
            design,
            number: &number,
            memory,
        };
        site.format(&identity.geometry)?;

        let recv_record = hca.family.record(Purpose::Recv, qpn)?;
        let send_record = hca.family.record(Purpose::Send, qpn)?;
        [identity.send_record, identity.recv_record] =
            [&send_record, &recv_record].map(F::record_index);
        let style = site.style(identity)?;
        let (sender, sends) = site.sender(&identity.geometry.send, send_record, style)?;
        let (receiver, receives) = site.receiver(&identity.geometry.recv, recv_record)?;
        let (receiving, sending) = site.seats(sends, receives)?;

        // Nothing fails after this, so the region never outlives the memory.
        let region = Region::for_queue(hca, identity.home.pd, memory, bytes as usize, false)?;
        identity.home.lkey = region.key();
        *parts.attachment = Some(Attachment {
            _region: region,
            send_cq: send_cq.clone(),
            recv_cq: recv_cq.clone(),
        });
        recv_cq.poller.lock().join(receiving);
        if let Some(member) = sending {
            send_cq.poller.lock().join(member);
        }
        Ok(Self {
            control,
            sender,
            receiver,
            number,
        })
    }

    /// Does the driver's part of a transition of QP0 or QP1.
    #[cold]
    pub(super) fn adjust_management(
        &self,
        paths: &Paths<'_, F>,
        settings: &mut Settings,
        port: PortNumber,
        change: &QpModify,
    ) -> Result {
        if let Some(sender) = &self.sender {
            sender.lock().adjust(change);
        }
        if self.control.identity.kind != QpType::Smi || !settings.state.is_live() {
            settings.link = None;
        } else if settings.link.is_none() {
            let link = KBox::new_uninit(GFP_KERNEL)?;
            match Link::open(paths.ports, port, &paths.hca.limits) {
                Ok(opened) => settings.link = Some(link.write(opened)),
                // An error would cost the other port its MAD layer too. The next transition retries.
                Err(_) => dev_warn!(paths.hca.card.device(), "port {} does not start\n", port.0),
            }
        }
        Ok(())
    }

    /// Empties the queues of a kernel QP that the card has reset.
    pub(super) fn rewind(&self) {
        let (Some(attachment), Some(sender), Some(receiver)) =
            (&self.control.attachment, &self.sender, &self.receiver)
        else {
            return;
        };
        let qpn = self.number();
        for cq in attachment.cqs() {
            cq.poller.lock().purge(&cq.outlet, qpn);
        }
        {
            let mut sender = sender.lock();
            if let Some(Member {
                sends: Some(consumer),
                ..
            }) = attachment.send_cq.poller.lock().member(qpn)
            {
                sender.rewind(consumer);
            }
        }
        let mut receiver = receiver.lock();
        if let Some(Member {
            receives: Receives::Own(consumer),
            ..
        }) = attachment.recv_cq.poller.lock().member(qpn)
        {
            receiver.rewind(consumer);
        };
    }
}
