// SPDX-License-Identifier: GPL-2.0

//! Allocating a QP in firmware, and giving it its work queues.
//!
//! The steps are kept out of line, so that their frames do not add up: probe creates QP1.

use super::{modify::Control, post::SendQueue, Locked, QueuePair};
use crate::{
    abi::hcall::{Call, GrantedQueue, QpRequest, QueueSize, Service, Variant},
    adapter::Adapter,
    hypervisor::RegisterPage,
    resource::{Kind, Resource},
    work_queue::{Shape, Side, WorkQueue, WqeRing},
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{atomic::Atomic, Arc},
};
use rdma::{QpCapacity, QpInit, QpType, Qpn};
use support::{new_irq_lock, new_work};

/// Makes a QP that nothing else knows of yet.
pub(super) fn allocate(
    adapter: &Adapter,
    init: QpInit<'_, Adapter>,
    token: u32,
) -> Result<Arc<QueuePair>> {
    let mut allocation = Allocation::new(adapter, &init, token)?;
    allocation.add_rings(init.srq.is_some())?;
    let capacity = allocation.capacity();
    let queues = (
        allocation.send_queue(&init)?,
        allocation.receive_queue(&init)?,
    );
    Allocation::finish(allocation, queues, capacity, init, adapter.hardware_level)
}

/// The transport, and the sizes of the send and the receive queue, within the adapter's limits.
fn plan(adapter: &Adapter, init: &QpInit<'_, Adapter>) -> Result<(Service, QueueSize, QueueSize)> {
    let service = match init.kind {
        QpType::Rc => Service::Rc,
        QpType::Uc => Service::Uc,
        QpType::Ud | QpType::Gsi => Service::Ud,
        QpType::Smi | QpType::RawPacket => return Err(EOPNOTSUPP),
    };
    let size = |requests: u32, segments: u32| {
        if requests > adapter.max_requests() || segments > adapter.max_segments() {
            return Err(EINVAL);
        }
        Ok(QueueSize {
            requests: requests.try_into()?,
            sges: segments.try_into()?,
        })
    };
    let wanted = &init.capacity;
    if wanted.inline_bytes != 0 || (init.srq.is_some() && init.kind == QpType::Uc) {
        return Err(EINVAL);
    }
    let send = size(wanted.send_requests, wanted.send_segments)?;
    let receive = match init.srq {
        Some(_) => QueueSize::default(),
        None => size(wanted.receive_requests, wanted.receive_segments)?,
    };
    Ok((service, send, receive))
}

/// A QP on its way to becoming a [`QueuePair`].
struct Allocation {
    // The register page is unmapped before the resource is freed.
    send: Option<WqeRing>,
    receive: Option<WqeRing>,
    registers: Arc<RegisterPage>,
    resource: Resource,
    /// What was asked for, and what firmware has granted.
    send_size: (Shape, GrantedQueue),
    receive_size: (Shape, GrantedQueue),
    service: Service,
    number: Qpn,
    token: u32,
}

impl Allocation {
    #[inline(never)]
    fn new(adapter: &Adapter, init: &QpInit<'_, Adapter>, token: u32) -> Result<KBox<Self>> {
        let (service, send, receive) = plan(adapter, init)?;
        let call = Call::alloc_qp(&QpRequest {
            service,
            variant: init
                .srq
                .map_or(Variant::Plain, |srq| Variant::AttachedTo(srq.number)),
            send_cq: init.send_cq.handle(),
            receive_cq: init.receive_cq.handle(),
            eq: adapter.eq.handle(),
            token,
            pd: **init.pd,
            send,
            receive,
        });
        let (resource, outputs) = Resource::new(&adapter.firmware, Kind::Qp, call)?;
        let shape = |size: QueueSize, spare: u16| Shape {
            requests: size.requests + spare,
            segments: size.sges.into(),
            hidden_segments: service.hidden_sges(),
        };
        let allocation = try_init!(Self {
            registers: Arc::new(resource.map_registers(outputs.qp_registers())?, GFP_KERNEL)?,
            resource,
            send_size: (shape(send, service.spare_sends()), outputs.qp_send_queue()),
            receive_size: (shape(receive, 0), outputs.qp_receive_queue()),
            service,
            number: outputs.qp_number(),
            token,
            send: None,
            receive: None,
        });
        KBox::init(allocation, GFP_KERNEL)
    }

    /// Registers the pages of the send queue and, without an SRQ, of the receive queue.
    #[inline(never)]
    fn add_rings(&mut self, has_srq: bool) -> Result {
        let (resource, registers) = (&mut self.resource, &self.registers);
        self.send = Some(WqeRing::new(
            resource,
            registers,
            Side::Send,
            self.send_size,
            has_srq,
        )?);
        if !has_srq {
            let size = self.receive_size;
            self.receive = Some(WqeRing::new(
                resource,
                registers,
                Side::Receive,
                size,
                true,
            )?);
        }
        Ok(())
    }

    /// What the consumer may post.
    fn capacity(&self) -> QpCapacity {
        let size = |ring: &Option<WqeRing>, spare: u16| {
            ring.as_ref().map_or((0, 0), |ring| {
                (u32::from(ring.capacity - spare), ring.segments)
            })
        };
        let (send_requests, send_segments) = size(&self.send, self.service.spare_sends());
        let (receive_requests, receive_segments) = size(&self.receive, 0);
        QpCapacity {
            send_requests,
            send_segments,
            receive_requests,
            receive_segments,
            ..QpCapacity::default()
        }
    }

    #[inline(never)]
    fn send_queue(&mut self, init: &QpInit<'_, Adapter>) -> Result<Locked<SendQueue>> {
        let ring = self.send.take().ok_or(EINVAL)?;
        // SAFETY: A `WorkQueue` completes requests in order and under its lock, for the adapter's
        // CQEs or once the adapter has stopped. A move to Reset closes it, which empties the slots.
        let ids = unsafe { init.handle.send_ids(ring.capacity.into()) }?;
        let queue = WorkQueue::new(ring, ids, &init.send_cq.notifier)?;
        let queue = SendQueue::new(queue, init.signal_all);
        KBox::pin_init(new_irq_lock!(queue, "ehca::send"), GFP_KERNEL)
    }

    #[inline(never)]
    fn receive_queue(&mut self, init: &QpInit<'_, Adapter>) -> Result<Option<Locked<WorkQueue>>> {
        let Some(ring) = self.receive.take() else {
            return Ok(None);
        };
        // SAFETY: As for the send queue.
        let ids = unsafe { init.handle.receive_ids(ring.capacity.into()) }?;
        let queue = WorkQueue::new(ring, ids, &init.receive_cq.notifier)?;
        KBox::pin_init(new_irq_lock!(queue, "ehca::receive"), GFP_KERNEL).map(Some)
    }

    #[inline(never)]
    fn finish(
        this: KBox<Self>,
        (send, receive): (Locked<SendQueue>, Option<Locked<WorkQueue>>),
        capacity: QpCapacity,
        init: QpInit<'_, Adapter>,
        hardware_level: u8,
    ) -> Result<Arc<QueuePair>> {
        let Self {
            resource,
            registers,
            service,
            number,
            token,
            ..
        } = KBox::into_inner(this);
        drop(registers);
        let (send_cq, receive_cq) = (Arc::clone(init.send_cq), Arc::clone(init.receive_cq));
        let srq = init.srq.map(|srq| Arc::clone(srq));
        let (port, consumer) = (init.port, init.handle);
        let qp = pin_init!(QueuePair {
            send,
            receive,
            resource,
            srq,
            send_cq,
            receive_cq,
            consumer,
            token,
            number,
            capacity,
            service,
            is_qp1: port.is_some(),
            hardware_level,
            port: Atomic::new(port.unwrap_or_default().0.into()),
            control <- new_mutex!(Control::default(), "ehca::qp"),
            examination <- new_work!("ehca::examination"),
        });
        Arc::pin_init(qp, GFP_KERNEL)
    }
}
