// SPDX-License-Identifier: GPL-2.0

//! The send queue of a kernel QP.

use super::{
    backlog::Backlog,
    mlx::{Headers, Mlx},
    send::{Connected, SendRing, Unconnected},
};
use crate::{
    objects::{
        ah::Ah,
        fast_mr::{AnyMr, HeldQueue},
        hca::Number,
    },
    transport::family::Family,
};
use kernel::prelude::*;
use rdma::{QpModify, SendRequests, Verbs, WqTail};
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

    pub(super) fn post<'a, T>(
        &mut self,
        qp: &Number<F>,
        device: impl FnOnce() -> &'a rdma::Device,
        requests: &mut SendRequests<'_, T>,
    ) -> Result
    where
        T: Verbs<Ah = Ah<F>, Mr = AnyMr<F>>,
    {
        let ring = &mut self.ring;
        match &mut self.transport {
            &mut Transport::Connected { reliable } => {
                ring.post(qp, requests, &mut Connected { reliable })
            }
            Transport::Held(backlog) => requests.aside(|requests| backlog.post(ring, requests)),
            Transport::Datagram => ring.post(qp, requests, &mut Unconnected),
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
