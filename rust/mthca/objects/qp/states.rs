// SPDX-License-Identifier: GPL-2.0

//! A QP's states, on the card and off it.
//!
//! A kernel QP goes through a reset of the card in one of three ways:
//!
//! - In the Reset state it loses nothing, since the card did not have it.
//! - A datagram QP keeps its state and its receives. Its transitions are recorded while the card is
//!   away, and recovery takes it through them again.
//! - A connected QP is lost. It is in the Error state, off the card, until it is moved to Reset.

use super::{attributes::Shadow, config::QpConfig, in_kernel::KernelQp};
use crate::{
    hw::{
        command::{Command, Opcode},
        firmware::BadReply,
        qp::{self, Mailbox, State, NOTIFY_DRAINED},
    },
    objects::{
        ah::Paths,
        hca::{Number, Resident},
        listeners::Evict,
        port::Link,
    },
    transport::{
        channel::{Channel, Epoch},
        command::{Input, Output},
        family::Family,
    },
};
use core::mem::MaybeUninit;
use kernel::{
    new_mutex,
    prelude::*,
    sync::{Arc, Mutex, UniqueArc},
};
use mad::Words;
use rdma::{PortNumber, QpAttributes, QpModify, QpType};

/// Opcode modifiers of ERR2RST_QPEE that work from any state: with a copy of the context, or not.
const RESET_WITH_COPY: u8 = 2;
const RESET: u8 = 3;

/// Runs a transition that takes a context.
fn submit(channel: Channel<'_>, command: Command, mailbox: &Mailbox) -> Result {
    let mut cmd = channel.command_slot()?;
    let inbox = cmd.inbox()?;
    inbox.write_bytes(0, &mailbox.0)?;
    inbox.view(size_of::<Mailbox>(), qp::RESERVED)?.fill(0);
    cmd.run(command, Input::Mailbox, Output::Value).map(drop)
}

/// All of a QP, which the verbs share with events and recovery. The fields are in the order of
/// teardown.
#[pin_data]
pub(super) struct QpCore<F: Family> {
    pub(super) config: QpConfig,
    #[pin]
    shadow: Mutex<Shadow>,
    pub(super) kernel_qp: Option<KernelQp<F>>,
    pub(super) number: Number<F>,
}

impl<F: Family> QpCore<F> {
    /// Fills `memory`. A process's QP has the `epoch` of that process for good.
    pub(super) fn new(
        memory: UniqueArc<MaybeUninit<Self>>,
        number: Number<F>,
        config: QpConfig,
        kernel_qp: Option<KernelQp<F>>,
        epoch: Epoch,
    ) -> Arc<Self> {
        let Ok(core) = memory.pin_init_with(pin_init!(Self {
            config,
            shadow <- new_mutex!(Shadow { epoch, ..Shadow::default() }, "mthca::Qp"),
            kernel_qp,
            number,
        }));
        core.into()
    }

    pub(super) fn epoch(&self) -> Epoch {
        self.shadow.lock().epoch
    }

    /// The channel for the QP's commands. Brings `shadow` up to date with any reset of the card.
    fn channel(&self, shadow: &mut Shadow) -> Channel<'_> {
        let card = &self.number.hca.card;
        if self.kernel_qp.is_some() && self.config.is_connected() && !card.is_in(shadow.epoch) {
            match shadow.state {
                State::Reset => shadow.epoch = card.ready_channel().epoch,
                _ => (shadow.state, shadow.is_lost) = (State::Error, true),
            }
        }
        card.channel(shadow.epoch)
    }

    pub(super) fn modify(&self, paths: &Paths<'_, F>, change: &QpModify) -> Result {
        let shadow = &mut *self.shadow.lock();
        let channel = self.channel(shadow);
        let (from, to) = change.transition(shadow.state)?;
        let opcode = qp::transition(from, to).ok_or(EINVAL)?;
        let Some(kernel_qp) = &self.kernel_qp else {
            self.command(channel, paths, shadow, change, opcode, to)?;
            shadow.record(to, change);
            return Ok(());
        };

        // No WQE that is held back may reach the card between its reset of the QP and the driver's.
        let fast_mrs = kernel_qp.fast_mrs.as_ref().filter(|_| to == State::Reset);
        let paused = fast_mrs.map(|it| it.queues());
        let starts = shadow.state == State::Reset && to != State::Reset;
        let result = match shadow.is_lost {
            true => Err(EIO),
            false if starts => kernel_qp.prepare(channel),
            false => Ok(()),
        };
        let result = result.and_then(|()| self.command(channel, paths, shadow, change, opcode, to));
        match result {
            Ok(()) if starts => kernel_qp.attach(&self.number, &self.config, channel.epoch),
            Ok(()) => {}
            // The firmware has refused, or the QP's CQ has failed.
            Err(error)
                if channel.is_live() && !shadow.is_lost && !(starts && to == State::Error) =>
            {
                return Err(error);
            }
            Err(_) => self.modify_off_card(paths, shadow, change, opcode, to)?,
        }
        self.follow(kernel_qp, shadow, to);
        drop(paused);
        shadow.record(to, change);
        match self.config.port {
            Some(port) => self.adjust_management(paths, shadow, port, change),
            None => Ok(()),
        }
    }

    /// Has the card make a transition to the state `to`.
    fn command(
        &self,
        channel: Channel<'_>,
        paths: &Paths<'_, F>,
        shadow: &Shadow,
        change: &QpModify,
        opcode: Opcode,
        to: State,
    ) -> Result {
        channel.check()?;
        let (config, qpn) = (&self.config, self.number.get());
        let mut mailbox = Mailbox::ZERO;
        config.describe(&mut mailbox, paths.hca, qpn, to);
        config.apply(&mut mailbox, paths, shadow, change, opcode)?;
        match opcode {
            Opcode::ToReset if shadow.state == State::Reset => Ok(()),
            Opcode::ToReset => {
                let command = opcode.on(qpn).op_modifier(RESET);
                (channel
                    .command_slot()?
                    .run(command, Input::Value(0), Output::Mailbox))
                .map(drop)
            }
            Opcode::Rts2Sqd if change.notify_drained == Some(true) => {
                submit(channel, opcode.on(NOTIFY_DRAINED | qpn), &mailbox)
            }
            _ => submit(channel, opcode.on(qpn), &mailbox),
        }
    }

    /// Decides on a transition of a kernel QP that the card does not have. Moves to Error and to
    /// Reset always succeed.
    #[cold]
    #[inline(never)]
    fn modify_off_card(
        &self,
        paths: &Paths<'_, F>,
        shadow: &mut Shadow,
        change: &QpModify,
        opcode: Opcode,
        to: State,
    ) -> Result {
        match to {
            State::Error | State::Reset => shadow.is_lost = to == State::Error,
            _ if shadow.is_lost || self.config.is_connected() => return Err(EIO),
            // The attributes are checked now, so that recovery never meets one that the card would
            // refuse.
            _ => (self.config).apply(&mut Mailbox::default(), paths, shadow, change, opcode)?,
        }
        Ok(())
    }

    /// Does to the queues of a kernel QP what its arrival in the state `to` calls for.
    fn follow(&self, kernel_qp: &KernelQp<F>, shadow: &Shadow, to: State) {
        let (hca, qpn) = (&self.number.hca, self.number.get());
        match to {
            State::Error => kernel_qp.expect_flushes(qpn, shadow.is_lost),
            State::Reset => kernel_qp.rewind(qpn),
            _ => {}
        }
        if self.config.srq.is_none() {
            return;
        }
        let epoch = if shadow.is_lost {
            Epoch::NEVER
        } else {
            shadow.epoch
        };
        match to {
            State::Reset => hca.listeners.lock().forget_last_wqe(qpn),
            // No event is owed before RTR: on a failure there, IPoIB frees its context even if the
            // event has queued it.
            State::Init => {}
            _ if to == State::Error || self.config.is_connected() => {
                hca.listeners.lock().owe_last_wqe(&hca.card, qpn, epoch);
            }
            _ => {}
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
        let receives = !matches!(shadow.state, State::Reset | State::Init | State::Error);
        if self.config.kind != QpType::Smi || !receives {
            shadow.link = None;
        } else if shadow.link.is_none() {
            // A failure is ignored, since it would stop the MAD layer on the other port too. The
            // next transition tries again.
            shadow.link = Link::open(paths.ports, port).ok();
        }
        Ok(())
    }

    /// Fills in all of `attributes` but the capacity.
    pub(super) fn query(&self, paths: &Paths<'_, F>, attributes: &mut QpAttributes) -> Result {
        let shadow = &mut *self.shadow.lock();
        let channel = self.channel(shadow);
        let result = match shadow.state {
            State::Reset => channel.check(),
            _ if shadow.is_lost => Err(EIO),
            _ => self.ask(channel, paths, shadow, attributes),
        };
        if result.is_err() && self.kernel_qp.is_some() && (shadow.is_lost || !channel.is_live()) {
            self.channel(shadow);
            attributes.state = shadow.state;
            attributes.port = self.config.port.unwrap_or(shadow.port);
            (attributes.pkey_index, attributes.qkey) = (shadow.pkey_index, shadow.qkey);
            return Ok(());
        }
        result
    }

    fn ask(
        &self,
        channel: Channel<'_>,
        paths: &Paths<'_, F>,
        shadow: &mut Shadow,
        attributes: &mut QpAttributes,
    ) -> Result {
        let mut context = Mailbox::ZERO;
        (channel.command_slot()?).query(Opcode::QueryQp.on(self.number.get()), &mut context.0)?;
        // By itself the card moves a QP only to a state of error, never to Reset.
        let reported =
            qp::decode_state(context.get(qp::STATE)).filter(|(state, _)| *state != State::Reset);
        (shadow.state, attributes.draining) =
            reported.ok_or_else(|| channel.card.bad_reply(BadReply("QP state")))?;
        attributes.state = shadow.state;
        self.config.read(&context, paths, attributes);
        Ok(())
    }

    /// Takes the QP off the card, or stops the card if the firmware refuses.
    fn reclaim(&self, shadow: &Shadow, modifier: u8) {
        let command = Opcode::ToReset.on(self.number.get()).op_modifier(modifier);
        let channel = self.number.hca.card.channel(shadow.epoch);
        channel.reclaim(command, 0, Output::Mailbox);
    }

    /// Takes a QP that is being destroyed off the card, and out of its CQs.
    pub(super) fn take_back(&self) {
        let (shadow, qpn) = (&mut *self.shadow.lock(), self.number.get());
        if let Some(kernel_qp) = &self.kernel_qp {
            kernel_qp.stop_releasing(qpn);
        }
        if shadow.is_on_card() {
            self.reclaim(shadow, RESET_WITH_COPY);
        }
        (shadow.state, shadow.link) = (State::Reset, None);
        if let Some(kernel_qp) = &self.kernel_qp {
            kernel_qp.leave_cqs(qpn);
        }
    }

    /// Takes the QP on a new card to the state in `shadow`. This is not inlined, so that its frame
    /// is not on the stack during the commands for the QP's buffer.
    #[inline(never)]
    fn replay(&self, channel: Channel<'_>, kernel_qp: &KernelQp<F>, shadow: &mut Shadow) -> Result {
        let qpn = self.number.get();
        let steps: &[State] = match shadow.state {
            State::Reset | State::Error => &[],
            State::Init => &[State::Init],
            State::Rtr => &[State::Init, State::Rtr],
            State::Rts | State::Sqe => &[State::Init, State::Rtr, State::Rts],
            State::Sqd => &[State::Init, State::Rtr, State::Rts, State::Sqd],
        };
        if !steps.is_empty() {
            kernel_qp.rewind_records();
        }
        let mut reached = State::Reset;
        for &to in steps {
            let opcode = qp::transition(reached, to).ok_or(EINVAL)?;
            let mut mailbox = Mailbox::ZERO;
            self.config
                .describe(&mut mailbox, &self.number.hca, qpn, to);
            self.config.recall(&mut mailbox, shadow, to);
            submit(channel, opcode.on(qpn), &mailbox)?;
            reached = to;
        }
        shadow.epoch = channel.epoch;
        if shadow.state == State::Error {
            shadow.is_lost = true;
            kernel_qp.expect_flushes(qpn, true);
        } else if reached != State::Reset {
            shadow.state = reached;
            kernel_qp.attach(&self.number, &self.config, channel.epoch);
        }
        Ok(())
    }
}

/// Only a datagram QP of the kernel is enrolled.
impl<F: Family> Resident for QpCore<F> {
    fn install(&self, channel: Channel<'_>) -> Result {
        let shadow = &mut *self.shadow.lock();
        let kernel_qp = self.kernel_qp.as_ref().ok_or(EINVAL)?;
        if shadow.epoch == channel.epoch {
            return Ok(());
        }
        kernel_qp.mr.install(channel)?;
        self.replay(channel, kernel_qp, shadow)
    }
}

impl<F: Family> Evict for QpCore<F> {
    fn evict(&self) {
        let (shadow, qpn) = (&mut *self.shadow.lock(), self.number.get());
        let hca = &self.number.hca;
        let on_card = shadow.is_on_card() && hca.card.is_in(shadow.epoch);
        let Some(kernel_qp) = self.kernel_qp.as_ref().filter(|_| on_card) else {
            return;
        };
        kernel_qp.silence();
        self.reclaim(shadow, RESET);
        kernel_qp.abandon(qpn);
        if self.config.srq.is_some() && shadow.state != State::Init {
            hca.listeners
                .lock()
                .owe_last_wqe(&hca.card, qpn, Epoch::NEVER);
        }
        (shadow.state, shadow.is_lost) = (State::Error, true);
    }
}
