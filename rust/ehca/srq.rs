// SPDX-License-Identifier: GPL-2.0

//! Shared receive queues, which to firmware are reliable QPs without a send queue.

use crate::{
    abi::{
        event::QpNotice,
        hcall::{Call, Handle, QpRequest, QueueSize, Service, Variant},
        qp::{self, State, Update},
        wqe::{Header, MAX_SRQ_SGES},
    },
    adapter::Adapter,
    logic::ledger::{Pool, PoolSlot, RequestId, Ticket},
    registry::{Published, Token},
    resource::{Kind, Resource},
    work_queue::{Shape, Side, WqeRing},
};
use kernel::{prelude::*, sync::Arc};
use rdma::{Qpn, ReceiveRequests, RequestIds, SrqAttributes, SrqEvent, SrqHandle, SrqInit, WrId};
use support::{new_irq_lock, sync::IrqLock};

struct Receives {
    ring: WqeRing,
    pool: Pool<KVVec<PoolSlot>>,
    ids: RequestIds,
}

#[pin_data]
pub(crate) struct SharedQueue {
    #[pin]
    receives: IrqLock<Receives>,
    // Freed once the register page above is unmapped.
    resource: Resource,
    consumer: SrqHandle,
    pub(crate) token: u32,
    pub(crate) number: Qpn,
    /// Its `limit` is 0.
    pub(crate) size: SrqAttributes,
}

impl SharedQueue {
    pub(crate) fn create(adapter: &Adapter, init: SrqInit<'_, Adapter>) -> Result<Published<Self>> {
        let wanted = init.attributes;
        if wanted.requests > adapter.max_requests()
            || wanted.segments > MAX_SRQ_SGES
            || wanted.limit > wanted.requests
        {
            return Err(EINVAL);
        }
        let shape = Shape {
            requests: wanted.requests.try_into()?,
            segments: wanted.segments,
            hidden_segments: 0,
        };
        let token = Token::reserve(&adapter.srqs, &adapter.firmware)?;
        let call = Call::alloc_qp(&QpRequest {
            service: Service::Rc,
            variant: Variant::Srq {
                limit: wanted.limit.try_into()?,
            },
            send_cq: Handle::default(),
            receive_cq: Handle::default(),
            eq: adapter.eq.handle(),
            token: token.number,
            pd: **init.pd,
            send: QueueSize::default(),
            receive: shape.size(),
        });
        let (mut resource, outputs) = Resource::new(&adapter.firmware, Kind::Srq, call)?;
        let registers = Arc::new(resource.map_registers(outputs.qp_registers())?, GFP_KERNEL)?;
        let sizes = (shape, outputs.qp_receive_queue());
        let ring = WqeRing::new(&mut resource, &registers, Side::Receive, sizes, true)?;

        resource.modify_qp(Update::new().set(qp::STATE, State::Init as u32))?;
        resource.modify_qp(Update::new().set(qp::ENABLE, true))?;
        resource.modify_qp(Update::new().set(qp::STATE, State::Rtr as u32))?;

        let mut slots = KVVec::with_capacity(ring.capacity.into(), GFP_KERNEL)?;
        for index in 0..ring.capacity {
            slots.push_within_capacity(PoolSlot::new(index))?;
        }
        let size = SrqAttributes {
            requests: ring.capacity.into(),
            segments: ring.segments.min(MAX_SRQ_SGES),
            limit: 0,
        };
        let receives = Receives {
            // SAFETY: Slots are filled and emptied only under `receives`, and emptied for the
            // adapter's CQEs.
            ids: unsafe { init.handle.receive_ids(slots.len()) }?,
            pool: Pool::new(slots),
            ring,
        };
        let number = token.number;
        let srq = pin_init!(Self {
            receives <- new_irq_lock!(receives, "ehca::srq"),
            resource,
            consumer: init.handle,
            token: number,
            number: outputs.qp_number(),
            size,
        });
        token.publish(Arc::pin_init(srq, GFP_KERNEL)?)
    }

    pub(crate) fn arm_limit(&self, limit: u32) -> Result {
        if limit > self.size.requests {
            return Err(EINVAL);
        }
        self.resource.modify_qp(
            Update::new()
                .set(qp::SRQ_LIMIT, limit)
                .set(qp::EVENT_LOG, qp::ARM_SRQ_LIMIT),
        )
    }

    pub(crate) fn query(&self) -> Result<SrqAttributes> {
        Ok(SrqAttributes {
            limit: self.resource.query_qp()?.get(qp::SRQ_LIMIT),
            ..self.size
        })
    }

    pub(crate) fn post(&self, requests: &mut ReceiveRequests<'_>) -> Result {
        let mut receives = self.receives.lock();
        let Receives { ring, pool, ids } = &mut *receives;
        let mut post_all = || {
            while let Some(request) = requests.peek() {
                let (srq, ticket) = (self.token, pool.vacancy().ok_or(ENOMEM)?);
                let id = RequestId::Shared { srq, ticket };
                ring.write(id, Header::receive(), request.segments())?;
                requests.accept(ids, ticket.index())?;
                ring.commit();
                pool.take_vacancy();
            }
            Ok(())
        };
        let result = post_all();
        ring.ring_doorbell();
        result
    }

    /// Hands the request that has this ticket to `report`, if it is outstanding.
    pub(crate) fn complete(&self, ticket: Ticket, report: impl FnOnce(WrId<'_>)) -> Option<()> {
        let mut receives = self.receives.lock();
        receives.pool.release(ticket)?;
        receives.ids.take(ticket.index()).map(report)
    }

    /// Handles an event, if it is one that such a queue can have. May sleep.
    pub(crate) fn notice(&self, notice: QpNotice) -> Option<()> {
        self.consumer.report(match notice {
            QpNotice::SrqLimit => SrqEvent::LimitReached,
            QpNotice::Error => {
                self.resource.log_error_data();
                SrqEvent::Error
            }
            _ => return None,
        });
        Some(())
    }
}
