// SPDX-License-Identifier: GPL-2.0

//! Queue pairs.

mod attributes;
mod in_kernel;
mod receive;
mod send;

use self::{in_kernel::Attachment, receive::Receiver, send::Sender};
use super::{
    ah::{Ah, Paths},
    cq::Cq,
    directory::Directory,
    hca::{Hca, Kind, Number},
    pd::Pd,
    port::Link,
    process::{Process, UserRecord},
    srq::Srq,
};
use crate::{
    hw::{
        block::Words,
        command::Opcode,
        context::Home,
        firmware::Nonsense,
        geometry::{Demand, Geometry},
        qp::{self, Service, State, NOTIFY_DRAINED},
    },
    transport::{
        command::{Input, Output},
        family::Family,
    },
};
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex},
};
use rdma::{
    AccessFlags, PortNumber, QpAttributes, QpCapacity, QpHandle, QpModify, QpType, ReceiveRequests,
    SendRequests, Verbs,
};
use support::sync::{lock_irqsave, IrqLock};

/// Variants of ERR2RST_QPEE that work from any state: with a copy of the context, and without.
const RESET_WITH_COPY: u8 = 2;
const RESET: u8 = 3;

/// What a new QP is to be like.
pub(crate) struct Design<'a, F: Family> {
    pub(crate) kind: QpType,
    /// For QP0 and QP1.
    pub(crate) port: Option<PortNumber>,
    pub(crate) pd: &'a Pd<F>,
    pub(crate) send_cq: &'a Cq<F>,
    pub(crate) recv_cq: &'a Cq<F>,
    pub(crate) srq: Option<&'a Srq<F>>,
    pub(crate) capacity: QpCapacity,
    pub(crate) signal_all: bool,
    pub(crate) handle: QpHandle,
}

/// Where a process has put the buffer and the doorbell records of a new QP.
pub(crate) struct UserQp<'a, F: Family> {
    pub(crate) process: &'a Process<F>,
    pub(crate) lkey: u32,
    pub(crate) send_record: UserRecord,
    pub(crate) recv_record: UserRecord,
}

/// What every context of one QP says.
struct Identity {
    kind: QpType,
    service: Service,
    /// For QP0 and QP1.
    port: Option<PortNumber>,
    is_user: bool,
    signal_all: bool,
    geometry: Geometry,
    home: Home,
    send_record: u32,
    recv_record: u32,
    send_cq: u32,
    recv_cq: u32,
    srq: Option<u32>,
}

/// What the driver must remember from one transition to the next.
struct Settings {
    state: State,
    /// The card takes the rights and the depth together, and a transition may give only one.
    access: AccessFlags,
    responder_depth: u8,
    /// QP0 keeps its port's link up while it can receive.
    link: Option<KBox<Link>>,
}

/// All of a QP that posting does not need.
#[pin_data]
struct Control<F: Family> {
    identity: Identity,
    #[pin]
    settings: Mutex<Settings>,
    attachment: Option<Attachment<F>>,
}

type Locked<T> = Option<Pin<KBox<IrqLock<T>>>>;

/// A QP. The fields are in the order of teardown.
pub(crate) struct Qp<F: Family> {
    control: Pin<KBox<Control<F>>>,
    /// Only a kernel QP has these two.
    sender: Locked<Sender<F>>,
    receiver: Locked<Receiver<F>>,
    number: Number<F>,
}

impl<F: Family> Qp<F> {
    /// Makes a QP for `user`, or for the kernel. The card hears of it at the first transition.
    pub(crate) fn new(
        hca: &Arc<Hca<F>>,
        design: Design<'_, F>,
        user: Option<UserQp<'_, F>>,
    ) -> Result<Self> {
        let mut control = Control::new(hca, &design, user.is_some())?;
        let number = match control.identity.port {
            Some(port) => Number::special(hca, design.kind == QpType::Gsi, port.0)?,
            None => Number::new(hca, Kind::Qp)?,
        };
        let qp = match user {
            Some(user) => {
                let identity = control.as_mut().project().identity;
                (identity.home.lkey, identity.home.uar) = (user.lkey, user.process.uar());
                [identity.send_record, identity.recv_record] =
                    user.process.adopt([user.send_record, user.recv_record])?;
                Self {
                    control,
                    sender: None,
                    receiver: None,
                    number,
                }
            }
            None => Self::for_kernel(number, control, &design)?,
        };
        Directory::insert(
            &hca.listeners,
            |all| &mut all.qps,
            qp.number(),
            design.handle,
        )?;
        Ok(qp)
    }

    /// The card's number for the QP, which for QP0 and QP1 is not the one on the wire.
    #[inline(always)]
    pub(crate) fn number(&self) -> u32 {
        self.number.get()
    }

    pub(crate) fn capacity(&self) -> QpCapacity {
        let Geometry {
            send,
            recv,
            max_inline,
        } = self.control.identity.geometry;
        QpCapacity {
            send_requests: send.entries,
            receive_requests: recv.entries,
            send_segments: send.max_sge,
            receive_segments: recv.max_sge,
            inline_bytes: max_inline,
        }
    }

    pub(crate) fn modify(&self, paths: &Paths<'_, F>, change: &QpModify) -> Result {
        let (card, identity) = (&self.number.hca.card, &self.control.identity);
        let mut settings = self.control.settings.lock();
        let (from, to) = change.transition(attributes::to_verbs(settings.state))?;
        let (from, to) = (attributes::from_verbs(from), attributes::from_verbs(to));
        let opcode = from.transition(to).ok_or(EINVAL)?;
        let mut session = card.session()?;
        let mut mailbox = session.staging();
        mailbox.0.fill(0);
        identity.describe(&mut mailbox, paths, self.number(), to);
        identity.apply(&mut mailbox, paths, &settings, change, opcode)?;

        let result = match opcode {
            Opcode::ToReset if settings.state == State::Reset => return Ok(()),
            Opcode::ToReset => {
                let command = opcode.on(self.number()).variant(RESET);
                session.run(command, Input::Value(0), Output::Mailbox)
            }
            Opcode::Rts2Sqd if change.notify_drained == Some(true) => {
                session.submit(opcode.on(NOTIFY_DRAINED | self.number()), &mailbox.0)
            }
            _ => session.submit(opcode.on(self.number()), &mailbox.0),
        };
        drop((mailbox, session));
        match (result, &self.control.attachment) {
            (Ok(_), _) => {}
            // The kernel's users must be able to wind down on a card that has failed. The CQs
            // flush their requests, and the watchdog raises the event that ends the use of an SRQ.
            (Err(_), Some(attachment))
                if card.has_failed() && matches!(to, State::Error | State::Reset) =>
            {
                if let Some(member) = attachment.recv_cq.poller.lock().member(self.number()) {
                    member.drained = to == State::Error;
                }
            }
            (Err(error), _) => return Err(error),
        }

        if let Some(attachment) = &self.control.attachment {
            if let Some(member) = attachment.recv_cq.poller.lock().member(self.number()) {
                member.flushing = to == State::Error;
            }
        }
        settings.state = to;
        settings.access = change.access.unwrap_or(settings.access);
        settings.responder_depth = change
            .responder_resources
            .unwrap_or(settings.responder_depth);
        if to == State::Reset {
            self.rewind();
        }
        match identity.port {
            Some(port) => self.adjust_management(paths, &mut settings, port, change),
            None => Ok(()),
        }
    }

    pub(crate) fn query(&self, paths: &Paths<'_, F>) -> Result<QpAttributes> {
        let card = &self.number.hca.card;
        let mut settings = self.control.settings.lock();
        let mut attributes = QpAttributes {
            capacity: self.capacity(),
            ..QpAttributes::default()
        };
        if settings.state != State::Reset {
            let mut session = card.session()?;
            let mut context = session.staging();
            session.query(Opcode::QueryQp.on(self.number()), &mut context.0)?;
            // The card leaves a state by itself only for one of error, never for Reset.
            let reported =
                State::decode(context.get(qp::STATE)).filter(|(state, _)| *state != State::Reset);
            (settings.state, attributes.draining) =
                reported.ok_or_else(|| card.nonsense(Nonsense("QP state")))?;
            attributes.state = attributes::to_verbs(settings.state);
            self.control.identity.read(&context, paths, &mut attributes);
        }
        Ok(attributes)
    }

    #[inline(always)]
    pub(crate) fn post_send<'a, T>(
        &self,
        device: impl FnOnce() -> &'a rdma::Device,
        requests: &mut SendRequests<'_, T>,
    ) -> Result
    where
        T: Verbs<Ah = Ah<F>>,
    {
        let sender = self.sender.as_deref().ok_or(EOPNOTSUPP)?;
        // SAFETY: Posting creates and drops no other guard.
        unsafe { lock_irqsave(sender) }.post(&self.number, device, requests)
    }

    #[inline(always)]
    pub(crate) fn post_receive(&self, requests: &mut ReceiveRequests<'_>) -> Result {
        let receiver = self.receiver.as_deref().ok_or(EOPNOTSUPP)?;
        // SAFETY: Posting creates and drops no other guard.
        unsafe { lock_irqsave(receiver) }.post(&self.number, requests)
    }
}

impl<F: Family> Drop for Qp<F> {
    fn drop(&mut self) {
        let (hca, qpn) = (&self.number.hca, self.number());
        let _handle = hca.listeners.lock().qps.remove(qpn);
        if self.control.settings.lock().state != State::Reset {
            hca.card.reclaim(
                Opcode::ToReset.on(qpn).variant(RESET_WITH_COPY),
                0,
                Output::Mailbox,
            );
        }
        for cq in self.control.attachment.iter().flat_map(Attachment::cqs) {
            let mut poller = cq.poller.lock();
            poller.purge(&cq.outlet, qpn);
            let _member = poller.leave(qpn);
            drop(poller);
        }
    }
}

impl<F: Family> Control<F> {
    /// Checks `design`, and works out what follows from it alone.
    #[inline(never)]
    fn new(hca: &Hca<F>, design: &Design<'_, F>, is_user: bool) -> Result<Pin<KBox<Self>>> {
        let service = match design.kind {
            QpType::Rc => Service::Rc,
            QpType::Uc => Service::Uc,
            QpType::Ud => Service::Ud,
            QpType::Smi | QpType::Gsi if !is_user => Service::Management,
            _ => return Err(EOPNOTSUPP),
        };
        let demand = Demand {
            send_wr: design.capacity.send_requests,
            recv_wr: design.capacity.receive_requests,
            send_sge: design.capacity.send_segments,
            recv_sge: design.capacity.receive_segments,
            inline: design.capacity.inline_bytes,
        };
        let geometry =
            Geometry::new(F::MODE, &hca.limits, service, &demand, is_user).ok_or(EINVAL)?;
        let exists = |port: &PortNumber| port.index(hca.limits.ports).is_some();
        let port = match service {
            Service::Management => Some(design.port.filter(exists).ok_or(EINVAL)?),
            _ => None,
        };

        let identity = Identity {
            kind: design.kind,
            service,
            port,
            is_user,
            signal_all: design.signal_all,
            geometry,
            home: Home {
                pd: design.pd.number(),
                lkey: 0,
                uar: hca.kernel_uar,
            },
            send_record: 0,
            recv_record: 0,
            send_cq: design.send_cq.number(),
            recv_cq: design.recv_cq.number(),
            srq: design.srq.map(Srq::number),
        };
        let settings = Settings {
            state: State::Reset,
            access: AccessFlags::default(),
            responder_depth: 0,
            link: None,
        };
        KBox::pin_init(
            pin_init!(Self {
                identity,
                settings <- new_mutex!(settings, "mthca::Qp"),
                attachment: None,
            }),
            GFP_KERNEL,
        )
    }
}
