// SPDX-License-Identifier: GPL-2.0

//! The send queue of a kernel QP.

use super::{
    backlog::Backlog,
    config::Objects,
    mlx::{self, Headers, Mlx},
    send::{Connected, SendRing, Unconnected},
};
use crate::{
    objects::{fast_mr::HeldQueue, hca::Number, kernel_cq::KernelCq},
    transport::{channel::Epoch, family::Family},
};
use kernel::{prelude::*, sync::Arc};
use rdma::{QpModify, SendRequests, WqTail};
use support::sync::IrqLock;

/// What comes between a WQE's control segment and its data.
pub(super) enum Transport<F: Family> {
    /// A remote address, for some operations.
    Connected { reliable: bool },
    /// The same on a reliable QP of a card with fast registration.
    Held(KBox<Backlog<F>>),
    /// A destination.
    Datagram,
    /// The packet's header.
    Mlx(KBox<Headers>),
}

/// The posting end of a send queue.
pub(super) struct SendQueue<F: Family> {
    pub(super) ring: SendRing<F>,
    pub(super) transport: Transport<F>,
}

impl<F: Family> SendQueue<F> {
    pub(super) fn rewind(&mut self, tail: &mut WqTail) {
        self.ring.cursor.rewind();
        self.ring.head.reset(tail);
        F::rewind(&self.ring.record);
        self.forget_held();
        self.ring.epoch = Epoch::NEVER;
    }

    /// Goes on at the first entry, for a card that has just been given the queue.
    pub(super) fn restart(&mut self, tail: &mut WqTail, epoch: Epoch) {
        self.ring.cursor.rewind();
        self.ring.head.restart_losing(tail);
        self.ring.epoch = epoch;
    }

    /// Accepts the sends of a queue that the card does not have, in order to flush them. None of
    /// them registers or invalidates a key.
    #[cold]
    #[inline(never)]
    fn post_off_card<T: Objects<F>>(
        &mut self,
        cq: &KernelCq<F>,
        requests: &mut SendRequests<'_, T>,
    ) -> Result {
        if matches!(self.transport, Transport::Mlx(_)) {
            mlx::admit_off_card(&cq.doorbell.hca.card, requests)?;
        }
        let result = self.ring.accept_unsent(requests);
        cq.request_flush();
        result
    }

    /// Forgets the WQEs that are held back. The next one goes where the cursor is.
    pub(super) fn forget_held(&mut self) {
        if let Transport::Held(backlog) = &mut self.transport {
            backlog.forget(&self.ring);
        }
    }

    /// Takes on those attributes of a transition that go into packet headers.
    pub(super) fn adjust(&mut self, change: &QpModify) {
        if let Transport::Mlx(headers) = &mut self.transport {
            headers.adjust(change);
        }
    }

    pub(super) fn post<'a>(
        &mut self,
        qp: &Number<F>,
        cq: &Arc<KernelCq<F>>,
        device: impl FnOnce() -> &'a rdma::Device,
        requests: &mut SendRequests<'_, impl Objects<F>>,
    ) -> Result {
        if !qp.hca.card.is_in(self.ring.epoch) {
            return requests.aside(|requests| self.post_off_card(cq, requests));
        }
        let ring = &mut self.ring;
        match &mut self.transport {
            &mut Transport::Connected { reliable } => {
                ring.post(qp, requests, Connected { reliable })
            }
            Transport::Held(backlog) => requests.aside(|requests| backlog.post(ring, requests)),
            Transport::Datagram => ring.post(qp, requests, Unconnected(ring.epoch)),
            Transport::Mlx(headers) => {
                let mlx = Mlx {
                    headers,
                    device: device(),
                };
                requests.aside(|requests| mlx.post(ring, qp, requests))
            }
        }
    }
}

impl<F: Family> HeldQueue for IrqLock<SendQueue<F>> {
    fn release(&self) {
        let SendQueue { ring, transport } = &mut *self.lock();
        if let Transport::Held(backlog) = transport {
            backlog.release(ring);
        }
    }
}
