// SPDX-License-Identifier: GPL-2.0

//! A queue pair: its states, and the admission of packets.

use std::fmt;
use std::time::Instant;

use packet::{Packet, Service, pkeys_match};

use crate::requester::Requester;
use crate::responder::Responder;
use crate::shared::Shared;
use crate::{Attributes, Config, Event, Host, Migration, Rejection, State, datagram};

/// A change of state that the specification does not allow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InvalidTransition {
    /// The QP's state.
    pub from: State,
    /// The state that was asked for.
    pub to: State,
}

impl fmt::Display for InvalidTransition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a QP cannot go from {:?} to {:?}", self.from, self.to)
    }
}

impl std::error::Error for InvalidTransition {}

/// One queue pair. Ask for its [`deadline`](Qp::deadline) after every call that takes a host.
#[derive(Debug)]
pub struct Qp {
    shared: Shared,
    requester: Requester,
    responder: Responder,
    draining: bool,
    /// Whether the events that come once in a QP's life have come.
    established: bool,
    last_receive_reached: bool,
}

impl Qp {
    /// A QP in [`State::Reset`].
    pub fn new(config: Config) -> Self {
        Self {
            shared: Shared {
                config,
                state: State::Reset,
                attributes: Attributes::default(),
            },
            requester: Requester::default(),
            responder: Responder::default(),
            draining: false,
            established: false,
            last_receive_reached: false,
        }
    }

    /// What it was made with.
    pub fn config(&self) -> Config {
        self.shared.config
    }

    /// Its state.
    pub fn state(&self) -> State {
        self.shared.state
    }

    /// Its attributes, with the PSNs and the path as they now are.
    pub fn attributes(&self) -> Attributes {
        Attributes {
            send_psn: self.requester.next_psn(),
            receive_psn: self.responder.expected_psn(),
            ..self.shared.attributes.clone()
        }
    }

    /// Whether it is in [`State::Sqd`] and still has requests to finish.
    pub fn is_draining(&self) -> bool {
        self.draining
    }

    /// When [`Qp::run`] should next be called, doorbells apart.
    pub fn deadline(&self) -> Option<Instant> {
        self.requester
            .deadline()
            .into_iter()
            .chain(self.responder.deadline())
            .min()
    }

    /// Changes state and attributes, then does whatever that allows.
    ///
    /// A move to [`State::Reset`] forgets all work, with no completion.
    pub fn modify(
        &mut self,
        host: &mut impl Host,
        to: State,
        attributes: Attributes,
    ) -> Result<(), InvalidTransition> {
        let from = self.state();
        if !from.may_become(to) {
            return Err(InvalidTransition { from, to });
        }
        match (from, to) {
            (_, State::Reset) => {
                *self = Self::new(self.config());
                return Ok(());
            }
            (State::Init, State::Rtr) => self.responder = Responder::new(attributes.receive_psn),
            (State::Rtr, State::Rts) => self.requester = Requester::new(attributes.send_psn),
            (State::Rts, State::Sqd) => self.draining = true,
            _ => {}
        }
        let migrates = self.shared.attributes.migration == Migration::Armed
            && attributes.migration == Migration::Migrated;
        self.shared.state = to;
        self.shared.attributes = attributes;
        if migrates && to != State::Error {
            self.shared.migrate(host);
        }
        self.settle(host);
        Ok(())
    }

    /// Moves to [`State::Error`] for a reason of the adapter's own.
    pub fn fail(&mut self, host: &mut impl Host) {
        self.shared.state = State::Error;
        self.settle(host);
    }

    /// Acts on new work requests and on deadlines that have passed.
    pub fn run(&mut self, host: &mut impl Host) {
        self.responder.expire(&self.shared, host);
        self.requester.expire(&mut self.shared, host);
        self.settle(host);
    }

    /// Takes a packet that arrived at `port` for this QP, or for a group that it has joined.
    pub fn receive(&mut self, host: &mut impl Host, port: u8, packet: &Packet) {
        let listening = !matches!(self.state(), State::Reset | State::Init | State::Error);
        if !listening || packet.bth.service != self.config().service {
            return;
        }
        let connected = packet.bth.service != Service::Ud;
        if connected {
            self.follow_migration(host, port, packet);
        }
        let path = self.shared.attributes.path;
        if port != path.port || (connected && packet.lrh.slid != path.dlid) {
            return;
        }
        let Some(pkey_index) = self.admitting_pkey(&host.pkeys(port), packet.bth.pkey) else {
            return host.rejected(port, Rejection::Pkey, packet);
        };

        if !connected {
            datagram::receive(&mut self.shared, host, packet, pkey_index);
        } else if packet.bth.operation.is_response() {
            self.requester.response(&mut self.shared, host, packet);
        } else {
            if self.state() == State::Rtr && !std::mem::replace(&mut self.established, true) {
                host.event(Event::Established);
            }
            self.responder.request(&mut self.shared, host, packet);
        }
        self.settle(host);
    }

    fn admitting_pkey(&self, table: &[u16], pkey: u16) -> Option<u16> {
        let admits = |&index: &u16| {
            table
                .get(usize::from(index))
                .is_some_and(|&own| pkeys_match(own, pkey))
        };
        match self.config().number {
            0 => Some(0),
            1 => (0..table.len() as u16).find(admits),
            _ => Some(self.shared.attributes.path.pkey_index).filter(admits),
        }
    }

    /// The MigReq bit is clear while the peer has an alternate path, and set once it has used it.
    fn follow_migration(&mut self, host: &mut impl Host, port: u8, packet: &Packet) {
        let own = &mut self.shared.attributes;
        match (own.migration, packet.bth.migrated) {
            (Migration::Rearm, false) => own.migration = Migration::Armed,
            (Migration::Armed, true)
                if (port, packet.lrh.slid) == (own.alternate.port, own.alternate.dlid) =>
            {
                self.shared.migrate(host)
            }
            (Migration::Armed, true) => host.event(Event::MigrationFailed),
            _ => {}
        }
    }

    /// Sends what can be sent, then draws the consequences of the state that results.
    fn settle(&mut self, host: &mut impl Host) {
        self.requester.work(&mut self.shared, host);
        self.draining &= self.state() == State::Sqd;
        match self.state() {
            State::Sqd if self.draining && self.requester.is_idle() => {
                self.draining = false;
                if self.shared.attributes.notify_drained {
                    host.event(Event::SendQueueDrained);
                }
            }
            State::Sqe => self.requester.flush(&self.shared, host),
            State::Error => {
                self.requester.flush(&self.shared, host);
                self.responder.flush(&self.shared, host);
                if self.config().shared_receives
                    && !std::mem::replace(&mut self.last_receive_reached, true)
                {
                    host.event(Event::LastReceiveReached);
                }
            }
            _ => {}
        }
    }
}
