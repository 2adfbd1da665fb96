// SPDX-License-Identifier: GPL-2.0

//! Queue pairs (QPs).

mod attributes;
mod backlog;
mod config;
mod in_kernel;
mod mlx;
mod posting;
mod recv;
mod send;
mod sq;
mod states;

pub(crate) use config::Objects;

use self::{
    config::QpConfig,
    in_kernel::{KernelQp, Locked, QpMemory},
    recv::RecvQueue,
    sq::SendQueue,
    states::QpCore,
};
use super::{
    ah::Paths,
    fast_mr::FastMrs,
    hca::{Enrollment, Hca, Number},
    listeners::QpListener,
    numbers::ObjectType,
    table::ObjectTable,
    ucontext::UserQueue,
};
use crate::transport::{channel::Epoch, family::Family};
use kernel::{
    prelude::*,
    sync::{Arc, UniqueArc},
};
use rdma::{
    QpAttributes, QpCapacity, QpHandle, QpInit, QpModify, QpType, ReceiveRequests, SendRequests,
};
use support::{error::EOPNOTSUPP, sync::lock_irqsave};

/// A QP.
pub(crate) struct Qp<F: Family> {
    /// Set for a datagram QP of the kernel, which comes back after a reset. A connected QP cannot.
    enrollment: Option<Enrollment>,
    /// Those of a kernel QP, one step nearer to the data path than `core` has them.
    sq: Option<Locked<SendQueue<F>>>,
    rq: Option<Locked<RecvQueue<F>>>,
    core: Arc<QpCore<F>>,
}

impl<F: Family> Qp<F> {
    /// Makes a QP for `user`, or for the kernel. The card hears of it at the first transition.
    /// `fast_mrs` is for a reliable QP of a card with fast registration.
    pub(crate) fn new(
        hca: &Arc<Hca<F>>,
        params: QpInit<'_, impl Objects<F>>,
        fast_mrs: Option<&Arc<FastMrs<F>>>,
        user: Option<UserQueue<'_, F, 2>>,
    ) -> Result<Self> {
        let core = Self::make_core(hca, &params, fast_mrs, user)?;
        Self::enlist(hca, core, params.handle, fast_mrs.is_some())
    }

    /// Makes a new QP known to the event handler and to recovery. This is not inlined, so that its
    /// frame is not on the stack while [`Self::make_core`] allocates.
    #[inline(never)]
    fn enlist(
        hca: &Arc<Hca<F>>,
        core: Arc<QpCore<F>>,
        handle: QpHandle,
        may_register: bool,
    ) -> Result<Self> {
        let mut qp = Self {
            enrollment: None,
            sq: core.kernel_qp.as_ref().map(|it| it.sq.clone()),
            rq: core.kernel_qp.as_ref().map(|it| it.rq.clone()),
            core,
        };
        let listener = QpListener::new(qp.core.clone(), handle, may_register);
        ObjectTable::insert(&hca.listeners, |all| &mut all.qps, qp.number(), listener)?;
        match &qp.core.kernel_qp {
            Some(_) if qp.core.config.kind.is_datagram() => {
                qp.enrollment = Some(hca.enroll(qp.core.clone())?);
            }
            // If the card is away now, the QP's first transition installs the MR.
            Some(kernel_qp) => {
                let channel = hca.card.ready_channel();
                channel.excuse(channel.check().and_then(|()| kernel_qp.mr.install(channel)))?;
            }
            None => {}
        }
        Ok(qp)
    }

    #[inline(never)]
    fn make_core(
        hca: &Arc<Hca<F>>,
        params: &QpInit<'_, impl Objects<F>>,
        fast_mrs: Option<&Arc<FastMrs<F>>>,
        user: Option<UserQueue<'_, F, 2>>,
    ) -> Result<Arc<QpCore<F>>> {
        let mut config = QpConfig::new(hca, params, fast_mrs.is_some(), user.is_some())?;
        let owner = UserQueue::owner(user.as_ref())?;
        let number = match config.port {
            Some(port) => Number::special(hca, params.kind == QpType::Gsi, port.0)?,
            None => Number::new(hca, ObjectType::Qp, owner)?,
        };
        // Nothing may fail once a kernel QP has joined its CQs.
        let memory = UniqueArc::new_uninit(GFP_KERNEL)?;
        let (kernel_qp, epoch) = match user {
            Some(user) => {
                (config.queue_buffer, config.records) = user.map(config.queue_buffer.pd)?;
                (None, user.ucontext.channel().epoch)
            }
            None => {
                let queues = QpMemory::new(hca, params, &config)?;
                let kernel_qp = KernelQp::new(&number, params, &mut config, queues, fast_mrs)?;
                (Some(kernel_qp), Epoch::NEVER)
            }
        };
        Ok(QpCore::new(memory, number, config, kernel_qp, epoch))
    }

    /// The card's number for the QP, which for QP0 and QP1 is not the one on the wire.
    pub(crate) fn number(&self) -> u32 {
        self.core.number.get()
    }

    /// The epoch of the process that has the QP, if one does.
    pub(crate) fn user_epoch(&self) -> Option<Epoch> {
        self.core.config.is_user.then(|| self.core.epoch())
    }

    pub(crate) fn capacity(&self) -> QpCapacity {
        let layout = &self.core.config.layout;
        QpCapacity {
            send_requests: layout.send.entries,
            receive_requests: layout.recv.entries,
            send_segments: layout.send.max_sge,
            receive_segments: layout.recv.max_sge,
            inline_bytes: layout.max_inline,
        }
    }

    pub(crate) fn modify(&self, paths: &Paths<'_, F>, change: &QpModify) -> Result {
        self.core.modify(paths, change)
    }

    pub(crate) fn query(&self, paths: &Paths<'_, F>) -> Result<QpAttributes> {
        let mut attributes = QpAttributes {
            capacity: self.capacity(),
            ..QpAttributes::default()
        };
        self.core.query(paths, &mut attributes).map(|()| attributes)
    }

    pub(crate) fn post_send<'a>(
        &self,
        device: impl FnOnce() -> &'a rdma::Device,
        requests: &mut SendRequests<'_, impl Objects<F>>,
    ) -> Result {
        let sq = self.sq.as_deref().ok_or(EOPNOTSUPP)?;
        // SAFETY: Each guard that is created under this one is dropped in its own scope.
        unsafe { lock_irqsave(sq) }.post(device, requests)
    }

    pub(crate) fn post_receive(&self, requests: &mut ReceiveRequests<'_>) -> Result {
        let rq = self.rq.as_deref().ok_or(EOPNOTSUPP)?;
        // SAFETY: Each guard that is created under this one is dropped in its own scope.
        unsafe { lock_irqsave(rq) }.post(requests)
    }
}

impl<F: Family> Drop for Qp<F> {
    fn drop(&mut self) {
        self.enrollment = None;
        self.core.take_back();
        // The QP stays in the table until it is off the card, since the repair of a CQ assumes that
        // of any QP which it cannot find.
        let hca = &self.core.number.hca;
        let _listener = hca.listeners.lock().qps.remove(self.number());
    }
}
