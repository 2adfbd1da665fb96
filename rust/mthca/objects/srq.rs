// SPDX-License-Identifier: GPL-2.0

//! Shared receive queues (SRQs).

use super::{
    hca::{Enrollment, Hca, Number},
    kernel_srq::KernelSrq,
    listeners::SrqListener,
    numbers::ObjectType,
    table::ObjectTable,
    ucontext::UserQueue,
};
use crate::{
    hw::{command::Opcode, context, wq::WqLayout},
    transport::{
        channel::{Channel, Epoch},
        command::Output,
        family::Family,
    },
};
use kernel::{prelude::*, sync::Arc};
use rdma::{ReceiveRequests, SrqAttributes, SrqInit, Verbs};
use support::error::EOPNOTSUPP;

/// An SRQ. The fields are in the order of teardown.
pub(crate) struct Srq<F: Family> {
    enrollment: Option<Enrollment>,
    pub(super) queue: Option<Arc<KernelSrq<F>>>,
    /// For a process's SRQ, the epoch in which the card was given it.
    user_epoch: Epoch,
    layout: WqLayout,
    number: Number<F>,
}

impl<F: Family> Srq<F> {
    /// Makes an SRQ in PD `pd`, for `user` or for the kernel.
    pub(crate) fn new(
        hca: &Arc<Hca<F>>,
        pd: u32,
        init: SrqInit<'_, impl Verbs>,
        user: Option<UserQueue<'_, F, 1>>,
    ) -> Result<Self> {
        let (wanted, handle) = (init.attributes, init.handle);
        let layout = WqLayout::shared(F::MODE, &hca.limits, wanted.requests, wanted.segments)
            .ok_or(EINVAL)?;
        let number = Number::new(hca, ObjectType::Srq, UserQueue::owner(user.as_ref())?)?;
        let srqn = number.get();
        let queue = user
            .is_none()
            .then(|| KernelSrq::new(hca, srqn, pd, layout, &handle));
        let mut srq = Self {
            enrollment: None,
            queue: queue.transpose()?,
            user_epoch: Epoch::NEVER,
            layout,
            number,
        };
        let listener = SrqListener { handle, limit: 0 };
        ObjectTable::insert(&hca.listeners, |all| &mut all.srqs, srqn, listener)?;

        if let Some(user) = user {
            srq.install_for(&user, pd)?;
        } else if let Some(queue) = &srq.queue {
            srq.enrollment = Some(hca.enroll(queue.clone())?);
        }
        Ok(srq)
    }

    /// Gives the card a process's SRQ. The context stays out of the frame of [`Self::new`], which
    /// IPoIB calls from deep inside probe.
    #[inline(never)]
    fn install_for(&mut self, user: &UserQueue<'_, F, 1>, pd: u32) -> Result {
        let (channel, (buffer, [record])) = (user.ucontext.channel(), user.map(pd)?);
        let context = context::srq(F::MODE, self.number(), buffer, &self.layout, record);
        channel.submit(Opcode::Sw2HwSrq.on(self.number()), &context.0)?;
        self.user_epoch = channel.epoch;
        Ok(())
    }

    pub(crate) fn number(&self) -> u32 {
        self.number.get()
    }

    #[inline]
    fn channel(&self) -> Channel<'_> {
        let epoch = self.queue.as_ref().map_or(self.user_epoch, |it| it.epoch());
        self.number.hca.card.channel(epoch)
    }

    /// The queue's sizes, with `limit`.
    pub(crate) fn attributes(&self, limit: u32) -> SrqAttributes {
        SrqAttributes {
            requests: self.layout.entries - 1,
            segments: self.layout.max_sge,
            limit,
        }
    }

    /// Replaces the limit that is on record, and returns the old one.
    fn record_limit(&self, limit: u32) -> u32 {
        let srqs = &mut self.number.hca.listeners.lock().srqs;
        let listener = srqs.get_mut(self.number());
        listener.map_or(0, |it| core::mem::replace(&mut it.limit, limit))
    }

    /// The limit that the queue is armed with.
    pub(crate) fn limit(&self) -> Result<u32> {
        let channel = self.channel();
        match channel.query(Opcode::QuerySrq.on(self.number())) {
            Err(_) if self.queue.is_some() && !channel.is_live() => {
                let listeners = self.number.hca.listeners.lock();
                Ok(listeners.srqs.get(self.number()).map_or(0, |it| it.limit))
            }
            reply => Ok(context::srq_limit(F::MODE, &reply?)),
        }
    }

    /// Asks for an event when fewer than `limit` requests are left.
    pub(crate) fn arm(&self, limit: u32) -> Result {
        if limit >= self.layout.entries {
            return Err(EINVAL);
        }
        let command = Opcode::ArmSrq.on(self.number());
        if self.queue.is_none() {
            return self.channel().run(command, limit.into()).map(drop);
        }
        // The limit is recorded first. Then either recovery sees it, or this call finds the SRQ
        // installed.
        let (before, channel) = (self.record_limit(limit), self.channel());
        let armed = channel.excuse(channel.run(command, limit.into()).map(drop));
        armed.inspect_err(|_| _ = self.record_limit(before))
    }

    pub(crate) fn post(&self, requests: &mut ReceiveRequests<'_>) -> Result {
        self.queue.as_deref().ok_or(EOPNOTSUPP)?.post(requests)
    }
}

impl<F: Family> Drop for Srq<F> {
    fn drop(&mut self) {
        self.enrollment = None;
        let command = Opcode::Hw2SwSrq.on(self.number());
        self.channel().reclaim(command, 0, Output::Mailbox);
        let _listener = self.number.hca.listeners.lock().srqs.remove(self.number());
    }
}
