// SPDX-License-Identifier: GPL-2.0

//! Changes of state: those asked for, those put off, and those that the adapter makes.

use super::{attributes, QueuePair};
use crate::{
    abi::{
        hcall::{Call, Disable, Service},
        qp::{self, State, Update},
    },
    adapter::Adapter,
    logic::{ledger::ReadKeepAlive, transition::Transition},
    work_queue::Mode,
};
use kernel::{
    prelude::*,
    sync::{atomic::Relaxed, Arc},
    time::Delta,
};
use rdma::{MigrationState, PortNumber, QpAttributes, QpEvent, QpModify};
use support::ratelimited;

/// The most changes that can wait for a port. Setting a QP up takes three.
const MAX_DEFERRED: usize = 8;
/// How long to wait before asking again for a state that firmware would not tell.
const EXAMINATION_RETRY: Delta = Delta::from_secs(1);

/// Changes that firmware would refuse, because the port has never been active.
///
/// The MAD layer and IPoIB set their QPs up whatever the state of the link, and do not try again.
struct Deferred {
    /// The state that the consumer believes in.
    state: State,
    updates: KVec<(State, Update)>,
}

/// What changes only while a QP is being modified.
#[derive(Default)]
pub(super) struct Control {
    deferred: Option<Deferred>,
    /// The queues are flushing.
    stopped: bool,
    /// The driver wants the QP stopped, whatever its consumer does.
    aborted: bool,
    /// [`QpEvent::LastWqeReached`] has been reported since the QP stopped.
    reported_last: bool,
    /// Path migration has been asked for.
    pub(super) was_armed: bool,
    /// Firmware has taken the QP as its port's QP1.
    pub(super) defines_port: bool,
}

impl QueuePair {
    fn hardware_state(&self) -> Result<State> {
        let attributes = match self.resource.query_qp() {
            Err(_) if self.resource.firmware.is_dead() => return Ok(State::Error),
            result => result?,
        };
        attributes.state().ok_or_else(|| {
            let code = attributes.get(qp::STATE);
            self.resource.implausible(fmt!("the state {code:#x}"))
        })
    }

    pub(crate) fn modify(this: &Arc<Self>, adapter: &Adapter, change: &QpModify) -> Result {
        let number = if this.is_qp1 {
            Some(this.port())
        } else {
            change.port
        };
        let port = number.map(|number| adapter.port(number)).transpose()?;
        let mut gate = port.map(|port| port.gate());
        let mut control = this.control.lock();

        let shut_gate = gate.as_mut().filter(|gate| !gate.is_open());
        let from = match &control.deferred {
            Some(deferred) => deferred.state,
            // No change has reached firmware, which need not be asked.
            None if shut_gate.is_some() && this.is_qp1 => State::Reset,
            None => this.hardware_state()?,
        };
        let (_, to) = change.transition(attributes::verbs_state(from))?;
        let to = attributes::hardware_state(to);
        let mut update = attributes::encode(adapter, change, this.is_qp1)?;
        Transition { from, to }.complete(
            &mut update,
            this.service,
            this.is_qp1,
            this.hardware_level,
        );

        if let Some(gate) = shut_gate.filter(|_| control.deferred.is_none()) {
            if this.service != Service::Ud || from != State::Reset {
                let (device, port) = (adapter.firmware.device(), number.unwrap_or_default().0);
                ratelimited!(dev_warn!(
                    device,
                    "port {} has never been active, so {} cannot use it\n",
                    port,
                    this.resource
                ));
                return Err(EAGAIN);
            }
            gate.add_waiter(this)?;
            control.deferred = Some(Deferred {
                state: from,
                updates: KVec::new(),
            });
        }
        if control.deferred.is_some() {
            this.defer(&mut control, to, update)?;
        } else {
            // ib_srp promises its peer four reads whatever the adapter reports. So firmware is
            // first asked for all that it offers, and then for what it is known to take.
            let offered = adapter.info.max_responder_reads_per_qp();
            let more = change
                .responder_resources
                .map(|wanted| u32::from(wanted).min(offered))
                .filter(|&reads| reads > qp::MAX_READS.into());
            let transition = Transition { from, to };
            let granted = more.is_some_and(|reads| {
                let mut generous = update.clone();
                generous.set(qp::RESPONDER_RESOURCES, reads);
                this.apply(&mut control, transition, &generous).is_ok()
            });
            if !granted {
                this.apply(&mut control, transition, &update)?;
            }
        }

        if let Some(number) = number {
            this.port.store(number.0.into(), Relaxed);
        }
        control.was_armed |= change
            .migration
            .is_some_and(|state| state != MigrationState::Migrated);
        let mut send = this.send.lock();
        send.qkey = change.qkey.unwrap_or(send.qkey);
        send.mtu = change.mtu.map_or(send.mtu, |mtu| 128 << mtu as u32);
        Ok(())
    }

    fn defer(&self, control: &mut Control, to: State, update: Update) -> Result {
        match &mut control.deferred {
            Some(deferred) if to != State::Reset => {
                if deferred.updates.len() >= MAX_DEFERRED {
                    return Err(ENOSPC);
                }
                deferred.updates.push((to, update), GFP_KERNEL)?;
                deferred.state = to;
            }
            _ => control.deferred = None,
        }
        self.enter(control, to);
        Ok(())
    }

    /// Makes the changes that were waiting for `port`. After a failure it can be called again.
    pub(crate) fn resume(&self, port: PortNumber) -> Result {
        let mut control = self.control.lock();
        let Some(deferred) = control.deferred.as_mut().filter(|_| self.port() == port) else {
            return Ok(());
        };
        while let Some((to, update)) = deferred.updates.first() {
            self.resource.modify_qp(update)?;
            self.enable_if(*to)?;
            deferred.updates.remove(0)?;
        }
        let state = deferred.state;
        control.deferred = None;
        self.enter(&mut control, state);
        Ok(())
    }

    fn enable_if(&self, state: State) -> Result {
        if state == State::Init {
            self.resource
                .modify_qp(Update::new().set(qp::ENABLE, true))?;
        }
        Ok(())
    }

    fn apply(&self, control: &mut Control, transition: Transition, update: &Update) -> Result {
        if transition.recovers_send_queue() {
            let call = Call::disable(self.resource.handle, Disable::AfterSendError);
            let physical = self.resource.call(call)?.stopped_send_entry();
            let address = physical.wrapping_add(self.resource.firmware.hypervisor.dma_base());
            let purged = self.send.lock().queue.purge_from(address);
            purged.map_err(|_| {
                self.resource
                    .implausible(fmt!("a failed send at {physical:#x}"))
            })?;
        }
        let stops = matches!(transition.to, State::Error | State::Reset);
        match self.resource.modify_qp(update) {
            // Consumers cannot let go of a QP that they cannot stop, and it has stopped.
            Err(_) if stops && self.resource.firmware.is_dead() => {}
            result => result?,
        }
        self.enable_if(transition.to)?;
        if transition.recovers_send_queue() {
            self.send.lock().queue.resume_purged();
        }
        self.enter(control, transition.to);
        Ok(())
    }

    /// Makes the work queues act as they must in `state`.
    fn enter(&self, control: &mut Control, state: State) {
        let in_firmware = control.deferred.is_none();
        if state == State::Error && !control.stopped && in_firmware && self.srq.is_none() {
            // Firmware has said that the QP is in error, so a failure here changes nothing.
            let _ = self
                .resource
                .call(Call::disable(self.resource.handle, Disable::AfterError));
        }
        control.stopped = state == State::Error;

        let (send, receive) = match state {
            State::Reset => (Some(Mode::Closed), Mode::Closed),
            State::Error => (Some(Mode::Flushing), Mode::Flushing),
            _ if !in_firmware => (None, Mode::Held),
            State::Rts => (Some(Mode::Open), Mode::Open),
            State::Init | State::Rtr | State::Sqd | State::Sqe => (None, Mode::Open),
        };
        if let Some(mode) = send {
            self.send.lock().queue.set_mode(mode);
        }
        if let Some(queue) = &self.receive {
            queue.lock().set_mode(receive);
        }

        if state == State::Reset {
            self.send.lock().keep_alive = ReadKeepAlive::default();
            (control.was_armed, control.reported_last) = (false, false);
        } else if control.stopped && self.srq.is_some() {
            // The consumer may hold locks that its handler takes.
            self.examination.queue();
        }
    }

    /// Has the QP put in error, so that nobody waits for its requests for good. May sleep.
    pub(crate) fn abort(&self) {
        self.control.lock().aborted = true;
        self.suspect();
    }

    /// Follows the adapter into the error state, or leads it there if the QP is aborted.
    fn reconcile(&self, control: &mut Control) -> Result {
        match self.hardware_state()? {
            State::Error => self.enter(control, State::Error),
            from if control.aborted && from != State::Reset => {
                let to = State::Error;
                let (transition, mut update) = (Transition { from, to }, Update::new());
                transition.complete(&mut update, self.service, self.is_qp1, self.hardware_level);
                self.apply(control, transition, &update)?;
            }
            _ => {}
        }
        Ok(())
    }

    /// Starts to flush the queues if the adapter has stopped the QP.
    ///
    /// A failed completion or an event does not prove that it has, and a flushed request's buffer
    /// goes back to the consumer. So this asks firmware.
    pub(super) fn examine(&self) {
        let mut control = self.control.lock();
        if !control.stopped && control.deferred.is_none() && self.reconcile(&mut control).is_err() {
            self.examination.queue_after(EXAMINATION_RETRY);
        }
        if control.stopped && self.srq.is_some() && !control.reported_last {
            control.reported_last = true;
            drop(control);
            self.consumer.report(QpEvent::LastWqeReached);
        }
    }

    pub(crate) fn query(&self, adapter: &Adapter) -> Result<QpAttributes> {
        let control = self.control.lock();
        let block = match &control.deferred {
            Some(deferred) => deferred
                .updates
                .iter()
                .fold(qp::Attributes::RESET, |block, (_, update)| {
                    block.with(update)
                }),
            None if self.resource.firmware.is_dead() => {
                qp::Attributes::RESET.with(Update::new().set(qp::STATE, State::Error as u32))
            }
            None => self.resource.query_qp()?,
        };
        let mut attributes = attributes::decode(adapter, &block, self.service).ok_or(EIO)?;
        attributes.capacity = self.capacity;
        if self.is_qp1 {
            attributes.port = self.port();
        }
        Ok(attributes)
    }
}
