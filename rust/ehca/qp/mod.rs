// SPDX-License-Identifier: GPL-2.0

//! Queue pairs: their creation, events and destruction.
//!
//! Lock order: a port's gate, then [`QueuePair::control`], then firmware's locks, then a work queue.

mod allocation;
mod attributes;
mod modify;
mod post;

pub(crate) use post::Address;

use crate::{
    abi::{
        event::QpNotice,
        hcall::{Call, Handle, Service},
    },
    adapter::Adapter,
    cq::CompletionQueue,
    logic::ledger::RequestId,
    registry::{Published, Token},
    resource::Resource,
    srq::SharedQueue,
    work_queue::WorkQueue,
};
use core::ptr;
use kernel::{
    prelude::*,
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Mutex,
    },
};
use modify::Control;
use post::SendQueue;
use rdma::{Completions, Gid, Lid, PortNumber, QpCapacity, QpEvent, QpHandle, QpInit, Qpn};
use support::{sync::IrqLock, work::Work};

type Locked<T> = Pin<KBox<IrqLock<T>>>;

#[pin_data]
pub(crate) struct QueuePair {
    pub(crate) send: Locked<SendQueue>,
    /// There is either this or `srq`.
    pub(crate) receive: Option<Locked<WorkQueue>>,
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

impl QueuePair {
    /// The caller must [`Self::retire`] the result, or it is never freed.
    pub(crate) fn create(adapter: &Adapter, init: QpInit<'_, Adapter>) -> Result<Published<Self>> {
        let token = Token::reserve(&adapter.qps, &adapter.firmware)?;
        let qp = allocation::allocate(adapter, init, token.number)?;
        let qp = token.publish(qp)?;
        qp.enlist(adapter, &qp)
            .inspect_err(|_| qp.retire(adapter))?;
        Ok(qp)
    }

    /// Makes the references to the QP that [`Self::retire`] undoes. `this` is `self`.
    #[inline(never)]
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

    /// Whether `cq` is where requests of that kind complete.
    pub(crate) fn reports(&self, id: RequestId, cq: &CompletionQueue) -> bool {
        match id {
            RequestId::Send(_) => ptr::eq(&*self.send_cq, cq),
            RequestId::Receive(_) | RequestId::Shared { .. } => ptr::eq(&*self.receive_cq, cq),
        }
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
