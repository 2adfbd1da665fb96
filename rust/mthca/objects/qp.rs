// SPDX-License-Identifier: GPL-2.0

//! Queue pairs (QPs).

mod attributes;
mod backlog;
mod config;
mod in_kernel;
mod mlx;
mod recv;
mod send;
mod sq;

pub(crate) use config::QpParams;

use self::{attributes::Shadow, config::QpConfig, in_kernel::KernelQp};
use super::{
    ah::{Ah, Paths},
    fast_mr::AnyMr,
    hca::{Hca, Number, ObjectType},
    port::Link,
    table::ObjectTable,
    ucontext::{Ucontext, UserDbRecord},
};
use crate::{
    hw::{
        command::Opcode,
        firmware::BadReply,
        qp::{self, State, NOTIFY_DRAINED},
        wq::QpLayout,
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
use mad::Words;
use rdma::{
    AccessFlags, PortNumber, QpAttributes, QpCapacity, QpModify, QpType, ReceiveRequests,
    SendRequests, Verbs,
};
use support::sync::lock_irqsave;

/// Opcode modifiers of ERR2RST_QPEE that work from any state: with a copy of the context, or not.
const RESET_WITH_COPY: u8 = 2;
const RESET: u8 = 3;

/// Where a process has put the buffer and the doorbell records of a new QP.
pub(crate) struct UserQp<'a, F: Family> {
    pub(crate) ucontext: &'a Ucontext<F>,
    pub(crate) lkey: u32,
    pub(crate) send_record: UserDbRecord,
    pub(crate) recv_record: UserDbRecord,
}

/// All of a QP that posting does not need.
#[pin_data]
struct Control {
    config: QpConfig,
    #[pin]
    shadow: Mutex<Shadow>,
}

impl Control {
    #[inline(never)]
    fn new<F: Family>(
        hca: &Hca<F>,
        params: &QpParams<'_, F>,
        is_user: bool,
    ) -> Result<Pin<KBox<Self>>> {
        let config = QpConfig::new(hca, params, is_user)?;
        let shadow = Shadow {
            state: State::Reset,
            access: AccessFlags::default(),
            responder_depth: 0,
            link: None,
        };
        let control = pin_init!(Self { config, shadow <- new_mutex!(shadow, "mthca::Qp") });
        KBox::pin_init(control, GFP_KERNEL)
    }
}

/// A QP. The fields are in the order of teardown.
pub(crate) struct Qp<F: Family> {
    control: Pin<KBox<Control>>,
    kernel_qp: Option<KernelQp<F>>,
    number: Number<F>,
}

impl<F: Family> Qp<F> {
    /// Makes a QP for `user`, or for the kernel. The card hears of it at the first transition.
    pub(crate) fn new(
        hca: &Arc<Hca<F>>,
        params: QpParams<'_, F>,
        user: Option<UserQp<'_, F>>,
    ) -> Result<Self> {
        let mut control = Control::new(hca, &params, user.is_some())?;
        let number = match control.config.port {
            Some(port) => Number::special(hca, params.kind == QpType::Gsi, port.0)?,
            None => Number::new(hca, ObjectType::Qp)?,
        };
        let config = control.as_mut().project().config;
        let kernel_qp = match user {
            Some(user) => {
                (config.queue_buffer.lkey, config.queue_buffer.uar) =
                    (user.lkey, user.ucontext.uar());
                [config.send_record, config.recv_record] = user
                    .ucontext
                    .map_user_db([user.send_record, user.recv_record])?;
                None
            }
            None => Some(KernelQp::new(&number, &params, config)?),
        };
        let qp = Self {
            control,
            kernel_qp,
            number,
        };
        ObjectTable::insert(
            &hca.listeners,
            |all| &mut all.qps,
            qp.number(),
            params.handle,
        )?;
        Ok(qp)
    }

    /// The card's number for the QP, which for QP0 and QP1 is not the one on the wire.
    pub(crate) fn number(&self) -> u32 {
        self.number.get()
    }

    pub(crate) fn capacity(&self) -> QpCapacity {
        let QpLayout {
            send,
            recv,
            max_inline,
        } = self.control.config.layout;
        QpCapacity {
            send_requests: send.entries,
            receive_requests: recv.entries,
            send_segments: send.max_sge,
            receive_segments: recv.max_sge,
            inline_bytes: max_inline,
        }
    }

    pub(crate) fn modify(&self, paths: &Paths<'_, F>, change: &QpModify) -> Result {
        let (card, config) = (&self.number.hca.card, &self.control.config);
        let mut shadow = self.control.shadow.lock();
        let (from, to) = change.transition(attributes::to_verbs(shadow.state))?;
        let (from, to) = (attributes::from_verbs(from), attributes::from_verbs(to));
        let opcode = from.transition(to).ok_or(EINVAL)?;
        // No WQE that is held back may reach the card between its reset and ours.
        let fast_mrs = self.kernel_qp.as_ref().and_then(|it| it.fast_mrs.as_ref());
        let _paused = fast_mrs
            .filter(|_| to == State::Reset)
            .map(|it| it.queues());
        let mut cmd = card.command_slot()?;
        let mut mailbox = cmd.staging();
        mailbox.0.fill(0);
        config.describe(&mut mailbox, paths, self.number(), to);
        config.apply(&mut mailbox, paths, &shadow, change, opcode)?;

        let result = match opcode {
            Opcode::ToReset if shadow.state == State::Reset => return Ok(()),
            Opcode::ToReset => {
                let command = opcode.on(self.number()).op_modifier(RESET);
                cmd.run(command, Input::Value(0), Output::Mailbox)
            }
            Opcode::Rts2Sqd if change.notify_drained == Some(true) => {
                cmd.submit(opcode.on(NOTIFY_DRAINED | self.number()), &mailbox.0)
            }
            _ => cmd.submit(opcode.on(self.number()), &mailbox.0),
        };
        drop((mailbox, cmd));
        // The kernel's users must be able to wind down on a card that has failed. The CQs flush
        // their requests, and the watchdog raises the event that ends the use of an SRQ.
        let stops = self.kernel_qp.is_some() && matches!(to, State::Error | State::Reset);
        if !(stops && card.has_failed()) {
            result?;
        }
        if let Some(kernel_qp) = &self.kernel_qp {
            kernel_qp.note_state(self.number(), to == State::Error, result.is_err());
            if to == State::Reset {
                kernel_qp.rewind(self.number());
            }
        }
        shadow.state = to;
        shadow.access = change.access.unwrap_or(shadow.access);
        shadow.responder_depth = change.responder_resources.unwrap_or(shadow.responder_depth);

        match config.port {
            Some(port) => self.adjust_management(paths, &mut shadow, port, change),
            None => Ok(()),
        }
    }

    /// Does the driver's part of a transition of QP0 or QP1.
    #[cold]
    fn adjust_management(
        &self,
        paths: &Paths<'_, F>,
        shadow: &mut Shadow,
        port: PortNumber,
        change: &QpModify,
    ) -> Result {
        if let Some(kernel_qp) = &self.kernel_qp {
            kernel_qp.sq.lock().adjust(change);
        }
        if self.control.config.kind != QpType::Smi || !shadow.state.is_live() {
            shadow.link = None;
        } else if shadow.link.is_none() {
            let link = KBox::new_uninit(GFP_KERNEL)?;
            match Link::open(paths.ports, port, &paths.hca.limits) {
                Ok(opened) => shadow.link = Some(link.write(opened)),
                // An error would cost the other port its MAD layer too. The next transition retries.
                Err(_) => dev_warn!(paths.hca.card.device(), "port {} does not start\n", port.0),
            }
        }
        Ok(())
    }

    pub(crate) fn query(&self, paths: &Paths<'_, F>) -> Result<QpAttributes> {
        let card = &self.number.hca.card;
        let mut shadow = self.control.shadow.lock();
        let mut attributes = QpAttributes {
            capacity: self.capacity(),
            ..QpAttributes::default()
        };
        if shadow.state != State::Reset {
            let mut cmd = card.command_slot()?;
            let mut context = cmd.staging();
            cmd.query(Opcode::QueryQp.on(self.number()), &mut context.0)?;
            // The card leaves a state by itself only for one of error, never for Reset.
            let reported =
                State::decode(context.get(qp::STATE)).filter(|(state, _)| *state != State::Reset);
            (shadow.state, attributes.draining) =
                reported.ok_or_else(|| card.bad_reply(BadReply("QP state")))?;
            attributes.state = attributes::to_verbs(shadow.state);
            self.control.config.read(&context, paths, &mut attributes);
        }
        Ok(attributes)
    }

    pub(crate) fn post_send<'a, T>(
        &self,
        device: impl FnOnce() -> &'a rdma::Device,
        requests: &mut SendRequests<'_, T>,
    ) -> Result
    where
        T: Verbs<Ah = Ah<F>, Mr = AnyMr<F>>,
    {
        let sq = &self.kernel_qp.as_ref().ok_or(EOPNOTSUPP)?.sq;
        // SAFETY: Each guard that is created under this one is dropped in its own scope.
        unsafe { lock_irqsave(sq) }.post(&self.number, device, requests)
    }

    pub(crate) fn post_receive(&self, requests: &mut ReceiveRequests<'_>) -> Result {
        let rq = &self.kernel_qp.as_ref().ok_or(EOPNOTSUPP)?.rq;
        // SAFETY: Posting creates and drops no other guard.
        unsafe { lock_irqsave(rq) }.post(&self.number, requests)
    }
}

impl<F: Family> Drop for Qp<F> {
    fn drop(&mut self) {
        let (hca, qpn) = (&self.number.hca, self.number());
        let _handle = hca.listeners.lock().qps.remove(qpn);
        if let Some(kernel_qp) = &self.kernel_qp {
            kernel_qp.stop_releasing(qpn);
        }
        if self.control.shadow.lock().state != State::Reset {
            hca.card.reclaim(
                Opcode::ToReset.on(qpn).op_modifier(RESET_WITH_COPY),
                0,
                Output::Mailbox,
            );
        }
        if let Some(kernel_qp) = &self.kernel_qp {
            kernel_qp.leave_cqs(qpn);
        }
    }
}
