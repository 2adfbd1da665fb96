// SPDX-License-Identifier: GPL-2.0

//! The send queue of a kernel QP.

use super::{
    backlog::Backlog,
    config::Objects,
    mlx::{self, Headers, Mlx},
    posting::WqeRing,
    send::{accept_unsent, Connected, Sender, Unconnected},
};
use crate::{
    objects::{fast_mr::HeldQueue, kernel_cq::KernelCq},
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
    pub(super) ring: WqeRing<F>,
    pub(super) transport: Transport<F>,
    pub(super) cq: Arc<KernelCq<F>>,
}

impl<F: Family> SendQueue<F> {
    pub(super) fn rewind(&mut self, tail: &mut WqTail) {
        self.ring.rewind(tail);
        self.forget_held();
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
    fn post_off_card<T: Objects<F>>(&mut self, requests: &mut SendRequests<'_, T>) -> Result {
        if matches!(self.transport, Transport::Mlx(_)) {
            mlx::admit_off_card(&self.cq.doorbell.hca.card, requests)?;
        }
        let result = accept_unsent(&mut self.ring, requests);
        self.cq.request_flush();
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
        device: impl FnOnce() -> &'a rdma::Device,
        requests: &mut SendRequests<'_, impl Objects<F>>,
    ) -> Result {
        if !self.ring.is_on_card() {
            return requests.aside(|requests| self.post_off_card(requests));
        }
        let ring = &mut self.ring;
        match &mut self.transport {
            &mut Transport::Connected { reliable } => {
                ring.post(requests, Sender(Connected { reliable }))
            }
            Transport::Held(backlog) => requests.aside(|requests| backlog.post(ring, requests)),
            Transport::Datagram => ring.post(requests, Sender(Unconnected(ring.epoch))),
            Transport::Mlx(headers) => {
                let mlx = Mlx {
                    headers,
                    device: device(),
                };
                requests.aside(|requests| mlx.post(ring, requests))
            }
        }
    }
}

impl<F: Family> HeldQueue for IrqLock<SendQueue<F>> {
    fn release(&self) {
        let SendQueue {
            ring, transport, ..
        } = &mut *self.lock();
        if let Transport::Held(backlog) = transport {
            backlog.release(ring);
        }
    }
}
