// SPDX-License-Identifier: GPL-2.0

//! What a QP has only in the kernel. For those of a process, libmthca keeps the same.

use super::{
    receive::Receiver,
    send::{Headers, Sender, Style},
    Control, Design, Identity, Qp, Settings,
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
use support::new_irq_lock;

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

impl<F: Family> Qp<F> {
    #[inline(never)]
    pub(super) fn for_kernel(
        number: Number<F>,
        mut identity: Identity,
        design: &Design<'_, F>,
    ) -> Result<Self> {
        let (hca, qpn) = (&number.hca, number.get());
        let Geometry { send, recv, .. } = identity.geometry;
        let bytes = send.end().max(1).next_multiple_of(PAGE_SIZE as u32);
        let memory = ring::allocate(hca.card.device(), bytes)?;
        let [send_ring, recv_ring] = [send, recv].map(|shape| Ring {
            memory: memory.clone(),
            shape,
        });
        F::format_queues(&send_ring, &recv_ring)?;

        let recv_record = hca.family.record(Purpose::Recv, qpn)?;
        let send_record = hca.family.record(Purpose::Send, qpn)?;
        [identity.send_record, identity.recv_record] =
            [&send_record, &recv_record].map(F::record_index);

        // A queue without entries is always full. Its cursor rests on the start of the buffer.
        let open = |ring: Ring, ids: Result<RequestIds>| -> Result<(Producer, Consumer)> {
            let offset = if ring.shape.entries == 0 {
                0
            } else {
                ring.shape.offset
            };
            queue::new(
                Ring {
                    shape: Shape {
                        offset,
                        ..ring.shape
                    },
                    ..ring
                },
                ids?,
            )
        };
        // SAFETY: Each goes into a `Consumer`, which retires requests in order, for the card's CQEs
        // or once the card has been stopped. Only then is a slot used again, and `rewind` empties
        // them all at a move to Reset.
        let (send_ids, recv_ids) = unsafe {
            (
                design.handle.send_ids(send.entries as usize),
                design.handle.receive_ids(recv.entries as usize),
            )
        };
        let (send_producer, sends) = open(send_ring, send_ids)?;
        let (recv_producer, receives) = open(recv_ring, recv_ids)?;

        let style = match (identity.service, identity.port) {
            (Service::Management, Some(port)) => {
                design.pd.for_management.store(1);
                let headers =
                    Headers::new(hca, design.kind, port, send.entries, design.pd.bus_key()?)?;
                Style::Management(KBox::new(headers, GFP_KERNEL)?)
            }
            (Service::Ud, _) => Style::Datagram,
            (service, _) => Style::Connected {
                reliable: service == Service::Rc,
            },
        };
        let sender = Sender::new(send_producer, send_record, style);
        let sender = KBox::pin_init(new_irq_lock!(sender, "mthca::Sender"), GFP_KERNEL)?;
        let receiver = Receiver::new(recv_producer, recv_record, design.srq.is_some());
        let receiver = KBox::pin_init(new_irq_lock!(receiver, "mthca::Receiver"), GFP_KERNEL)?;

        let receives = match design.srq {
            Some(srq) => Receives::Shared(srq.queue.clone().ok_or(EINVAL)?, design.handle.clone()),
            None => Receives::Own(receives),
        };
        let send_cq = design.send_cq.queue.clone().ok_or(EINVAL)?;
        let recv_cq = design.recv_cq.queue.clone().ok_or(EINVAL)?;
        let node = |sends, receives| {
            RBTreeNode::new(
                qpn,
                Member {
                    sends,
                    receives,
                    drained: false,
                },
                GFP_KERNEL,
            )
        };
        let (receiving, sending) = match Arc::ptr_eq(&send_cq, &recv_cq) {
            true => (node(Some(sends), receives)?, None),
            false => (
                node(None, receives)?,
                Some(node(Some(sends), Receives::Elsewhere)?),
            ),
        };

        let region = Region::for_queue(hca, identity.home.pd, &memory, bytes as usize, false)?;
        identity.home.lkey = region.key();
        let attachment = Attachment {
            _region: region,
            send_cq,
            recv_cq,
        };
        let control = Control::new(identity, Some(attachment))?;
        if let Some(attachment) = &control.attachment {
            attachment.recv_cq.poller.lock().join(receiving);
            if let Some(member) = sending {
                attachment.send_cq.poller.lock().join(member);
            }
        }
        Ok(Self {
            control,
            sender: Some(sender),
            receiver: Some(receiver),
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
            // A port that never comes up would look like a missing cable, and stay so.
            let opened = Link::open(paths.ports, port, &paths.hca.limits)
                .inspect_err(|_| paths.hca.card.fail(fmt!("port {} does not start", port.0)))?;
            settings.link = Some(link.write(opened));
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
