// SPDX-License-Identifier: GPL-2.0

//! Queue pairs: their creation, events and destruction.
//!
//! Lock order: a port's gate, then [`QueuePair::control`], then firmware's locks or a work queue.

mod attributes;
mod modify;
mod post;

pub(crate) use post::Address;

use crate::{
    abi::{
        event::QpNotice,
        hcall::{Call, Handle, QpRequest, QueueSize, Service, Variant},
        wqe::DATAGRAM_EXTRA_SGES,
    },
    adapter::Adapter,
    cq::CompletionQueue,
    registry::{Published, Token},
    resource::{Kind, Resource},
    srq::SharedQueue,
    work_queue::{Shape, Side, WorkQueue, WqeRing},
};
use core::ptr;
use kernel::{
    new_mutex,
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Mutex,
    },
};
use modify::Control;
use post::SendQueue;
use rdma::{Completions, Gid, Lid, PortNumber, QpCapacity, QpEvent, QpHandle, QpInit, QpType, Qpn};
use support::{new_irq_lock, new_work, sync::IrqLock, work::Work};

#[pin_data]
pub(crate) struct QueuePair {
    #[pin]
    pub(crate) send: IrqLock<SendQueue>,
    /// There is either this or `srq`.
    pub(crate) receive: Option<Pin<KBox<IrqLock<WorkQueue>>>>,
    // Freed once the register page above is unmapped, and before what it refers to below.
    resource: Resource,
    pub(crate) srq: Option<Arc<SharedQueue>>,
    send_cq: Arc<CompletionQueue>,
    receive_cq: Arc<CompletionQueue>,
    pub(crate) consumer: QpHandle,
    pub(crate) token: u32,
    /// Firmware's number, even for QP1.
    pub(crate) number: Qpn,
    pub(crate) capacity: QpCapacity,
    service: Service,
    is_qp1: bool,
    hardware_level: u8,
    /// The number of the port, or 0.
    port: Atomic<u32>,
    #[pin]
    control: Mutex<Control>,
    /// Finds out whether the adapter has stopped the QP.
    #[pin]
    examination: Work,
}

/// The transport, and the shapes of the send and the receive queue, within the adapter's limits.
fn plan(adapter: &Adapter, init: &QpInit<'_, Adapter>) -> Result<(Service, Shape, Shape)> {
    let (service, hidden_segments) = match init.kind {
        QpType::Rc => (Service::Rc, 0),
        QpType::Uc => (Service::Uc, 0),
        QpType::Ud | QpType::Gsi => (Service::Ud, DATAGRAM_EXTRA_SGES),
        QpType::Smi | QpType::RawPacket => return Err(EOPNOTSUPP),
    };
    let shape = |requests: u32, segments: u32, spare: u16| {
        if requests > adapter.max_requests() || segments > adapter.max_segments() {
            return Err(EINVAL);
        }
        Ok(Shape {
            requests: u16::try_from(requests)? + spare,
            segments,
            hidden_segments,
        })
    };
    let wanted = &init.capacity;
    if wanted.inline_bytes != 0 || (init.srq.is_some() && init.kind == QpType::Uc) {
        return Err(EINVAL);
    }
    let spare = SendQueue::spare_requests(service);
    let send = shape(wanted.send_requests, wanted.send_segments, spare)?;
    let receive = match init.srq {
        Some(_) => shape(0, 0, 0)?,
        None => shape(wanted.receive_requests, wanted.receive_segments, 0)?,
    };
    Ok((service, send, receive))
}

impl QueuePair {
    /// The caller must [`Self::retire`] the result, or it is never freed.
    pub(crate) fn create(adapter: &Adapter, init: QpInit<'_, Adapter>) -> Result<Published<Self>> {
        let token = Token::reserve(&adapter.qps, &adapter.firmware)?;
        let qp = Self::allocate(adapter, init, token.number)?;
        let qp = token.publish(qp)?;
        qp.enlist(adapter, &qp)
            .inspect_err(|_| qp.retire(adapter))?;
        Ok(qp)
    }

    fn allocate(adapter: &Adapter, init: QpInit<'_, Adapter>, token: u32) -> Result<Arc<Self>> {
        let (service, send_shape, receive_shape) = plan(adapter, &init)?;
        let (send_cq, receive_cq) = (Arc::clone(init.send_cq), Arc::clone(init.receive_cq));
        let srq = init.srq.map(|srq| Arc::clone(srq));
        let call = Call::alloc_qp(&QpRequest {
            service,
            variant: srq
                .as_ref()
                .map_or(Variant::Plain, |srq| Variant::AttachedTo(srq.number)),
            send_cq: send_cq.handle(),
            receive_cq: receive_cq.handle(),
            eq: adapter.eq.handle(),
            token,
            pd: **init.pd,
            send: send_shape.size(),
            receive: match srq {
                Some(_) => QueueSize::default(),
                None => receive_shape.size(),
            },
        });
        let (mut resource, outputs) = Resource::new(&adapter.firmware, Kind::Qp, call)?;
        let registers = Arc::new(resource.map_registers(outputs.qp_registers())?, GFP_KERNEL)?;

        let sizes = (send_shape, outputs.qp_send_queue());
        let ring = WqeRing::new(&mut resource, &registers, Side::Send, sizes, srq.is_some())?;
        let mut capacity = QpCapacity {
            send_requests: (ring.capacity - SendQueue::spare_requests(service)).into(),
            send_segments: ring.segments,
            ..QpCapacity::default()
        };
        // SAFETY: A `WorkQueue` completes requests in order and under its lock, for the adapter's
        // CQEs or once the adapter has stopped. A move to Reset closes it, which empties the slots.
        let ids = unsafe { init.handle.send_ids(ring.capacity.into()) }?;
        let send = SendQueue::new(
            WorkQueue::new(ring, ids, &send_cq.notifier)?,
            init.signal_all,
        );

        let mut receive = None;
        if srq.is_none() {
            let sizes = (receive_shape, outputs.qp_receive_queue());
            let ring = WqeRing::new(&mut resource, &registers, Side::Receive, sizes, true)?;
            capacity.receive_requests = ring.capacity.into();
            capacity.receive_segments = ring.segments;
            // SAFETY: As for the send queue.
            let ids = unsafe { init.handle.receive_ids(ring.capacity.into()) }?;
            let queue = WorkQueue::new(ring, ids, &receive_cq.notifier)?;
            receive = Some(KBox::pin_init(
                new_irq_lock!(queue, "ehca::receive"),
                GFP_KERNEL,
            )?);
        }

        let (port, consumer) = (init.port, init.handle);
        let qp = pin_init!(Self {
            send <- new_irq_lock!(send, "ehca::send"),
            receive,
            resource,
            srq,
            send_cq,
            receive_cq,
            consumer,
            token,
            number: outputs.qp_number(),
            capacity,
            service,
            is_qp1: port.is_some(),
            hardware_level: adapter.hardware_level,
            port: Atomic::new(port.unwrap_or_default().0.into()),
            control <- new_mutex!(Control::default(), "ehca::qp"),
            examination <- new_work!("ehca::examination"),
        });
        Arc::pin_init(qp, GFP_KERNEL)
    }

    /// Makes the references to the QP that [`Self::retire`] undoes. `this` is `self`.
    fn enlist(&self, adapter: &Adapter, this: &Arc<Self>) -> Result {
        let examined = this.clone();
        self.examination.start(move || examined.examine())?;
        self.send_cq.add_member(this)?;
        self.receive_cq.add_member(this)?;
        if self.is_qp1 {
            let port = adapter.port(self.port())?;
            port.define_qp1(|number| {
                self.resource
                    .call(Call::define_qp1(self.resource.handle, number))
            })?;
            self.control.lock().defines_port = true;
        }
        Ok(())
    }

    /// Drops every reference to the QP but those of its owner, so that the owner frees it.
    pub(crate) fn retire(&self, adapter: &Adapter) {
        self.examination.stop();
        self.send_cq.remove_member(self);
        self.receive_cq.remove_member(self);
        let defines_port = self.control.lock().defines_port;
        for port in adapter.ports() {
            port.forget(self);
            if defines_port && port.number == self.port() {
                port.lose_qp1();
            }
        }
    }

    /// Whether either work queue completes on the CQ that has this handle.
    pub(crate) fn completes_on(&self, cq: Handle) -> bool {
        self.send_cq.handle() == cq || self.receive_cq.handle() == cq
    }

    pub(crate) fn is_datagram(&self) -> bool {
        self.service == Service::Ud
    }

    /// The port that the QP was last given, or 0.
    pub(crate) fn port(&self) -> PortNumber {
        PortNumber(self.port.load(Relaxed) as u8)
    }

    /// Has the QP's state looked into, after a sign of trouble. Works in any context.
    pub(crate) fn suspect(&self) {
        self.examination.queue();
    }

    /// Handles an event, if it is one that a QP can have. May sleep.
    pub(crate) fn notice(&self, notice: QpNotice) -> Option<()> {
        self.consumer.report(match notice {
            // The adapter also says this of QPs that never had an alternate path.
            QpNotice::PathMigrated if self.control.lock().was_armed => QpEvent::PathMigrated,
            QpNotice::PathMigrated | QpNotice::SrqLimit => return None,
            QpNotice::Established => QpEvent::Established,
            QpNotice::SendQueueDrained => QpEvent::SendQueueDrained,
            QpNotice::Error => {
                self.resource.log_error_data();
                QpEvent::Fatal
            }
        });
        if notice == QpNotice::Error {
            self.suspect();
        }
        Some(())
    }

    /// Flushes the work queues that complete on `cq`, as [`WorkQueue::flush`] does.
    pub(crate) fn flush(
        &self,
        cq: &CompletionQueue,
        completions: &mut Completions<'_>,
        may_go_on: impl Fn() -> bool + Copy,
    ) -> bool {
        if ptr::eq(&*self.send_cq, cq) && !self.send.lock().queue.flush(completions, may_go_on) {
            return false;
        }
        match &self.receive {
            Some(queue) if ptr::eq(&*self.receive_cq, cq) => {
                queue.lock().flush(completions, may_go_on)
            }
            _ => true,
        }
    }

    /// Joins or leaves a multicast group.
    pub(crate) fn set_membership(&self, member: bool, group: &Gid, lid: Lid) -> Result {
        if self.service != Service::Ud
            || self.is_qp1
            || !group.is_multicast()
            || !lid.is_multicast()
        {
            return Err(EINVAL);
        }
        let call = Call::multicast(member, self.resource.handle, group, lid);
        let result = self.resource.call(call).map(drop);
        // The core would never destroy a QP that has failed to leave. Freeing it leaves anyway.
        if member {
            result
        } else {
            Ok(())
        }
    }
}
