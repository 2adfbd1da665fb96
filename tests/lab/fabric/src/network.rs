// SPDX-License-Identifier: GPL-2.0

//! The movement of packets along cables and through switches.

use std::collections::VecDeque;
use std::fmt::Display;

use packet::{Lrh, MANAGEMENT_VL, Mad, PERMISSIVE_LID, Packet, is_multicast};

use crate::capture::Capture;
use crate::faults::Fate;
use crate::layout::Vacancies;
use crate::names::Names;
use crate::node::{Node, Role};
use crate::timers::Timers;
use crate::{Changes, ErrorCounter, Port, PortState};

/// A packet is discarded after this many switches, so that a forwarding loop ends.
const MAX_HOPS: u8 = 64;
/// Switches make no more copies of one multicast than this many for each node, for the same reason.
const MAX_COPIES_PER_NODE: usize = 4;
const MAX_VIOLATIONS: usize = 1000;

/// A port of a node. One exists only for a port that does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct End {
    pub node: usize,
    pub port: u8,
}

/// Something for a node to act on.
pub(crate) enum Event {
    Packet(Box<Packet>),
    Changed(Changes),
    Trap(Box<Mad>),
}

pub(crate) struct Network {
    pub nodes: Vec<Node>,
    pub names: Vec<Names>,
    pub vacancies: Vacancies,
    pub timers: Timers,
    pub capture: Option<Capture>,
    pub violations: Vec<String>,
    pub traps_sent: u64,
    on_violation: Box<dyn Fn(&str) + Send>,
    events: VecDeque<(End, Event)>,
}

impl Network {
    pub fn new(on_violation: Box<dyn Fn(&str) + Send>) -> Self {
        Self {
            nodes: Vec::new(),
            names: Vec::new(),
            vacancies: Vacancies::Ports(0),
            timers: Timers::default(),
            capture: None,
            violations: Vec::new(),
            traps_sent: 0,
            on_violation,
            events: VecDeque::new(),
        }
    }

    pub fn port(&self, end: End) -> &Port {
        &self.nodes[end.node].ports[usize::from(end.port)]
    }

    pub fn port_mut(&mut self, end: End) -> &mut Port {
        &mut self.nodes[end.node].ports[usize::from(end.port)]
    }

    pub fn violation(&mut self, node: usize, cause: impl Display) {
        self.report(format!("{}: {cause}", self.nodes[node].name));
    }

    fn report(&mut self, line: String) {
        if self.violations.len() < MAX_VIOLATIONS {
            (self.on_violation)(&line);
            self.violations.push(line);
        }
    }

    /// A capture with holes would mislead, so a failure to write it fails the run.
    pub fn flush_capture(&mut self) {
        if let Some(Err(error)) = self.capture.as_mut().map(Capture::flush) {
            self.capture = None;
            self.report(error);
        }
    }

    pub fn post(&mut self, end: End, event: Event) {
        self.events.push_back((end, event));
    }

    /// Serves the fabric's own agents until there is something for a model.
    pub fn next_event(&mut self) -> Option<(End, Event)> {
        loop {
            let (end, event) = self.events.pop_front()?;
            let for_model = match (&self.nodes[end.node].role, &event) {
                (
                    Role::Modelled {
                        autonomous_sma: true,
                    },
                    Event::Packet(packet),
                ) => packet.lrh.vl != MANAGEMENT_VL,
                (
                    Role::Modelled {
                        autonomous_sma: true,
                    },
                    Event::Trap(_),
                ) => false,
                (role, _) => matches!(role, Role::Modelled { .. }),
            };
            match event {
                _ if for_model => return Some((end, event)),
                Event::Packet(packet) => self.serve(end, &packet),
                Event::Trap(trap) => self.send_trap(end, *trap),
                Event::Changed(_) => {}
            }
        }
    }

    /// Encodes and captures a packet that a node originates.
    fn encode(&mut self, node: usize, packet: &Packet) -> Option<Vec<u8>> {
        let bytes = packet
            .encode()
            .map_err(|error| self.violation(node, format_args!("sent a malformed packet: {error}")))
            .ok()?;
        if let Some(capture) = &mut self.capture {
            capture.record(&bytes);
        }
        Some(bytes)
    }

    pub fn loop_back(&mut self, end: End, packet: Packet) {
        if self.encode(end.node, &packet).is_some() {
            self.post(end, Event::Packet(Box::new(packet)));
        }
    }

    /// Sends a packet that a node originates. A switch that names port 0 has it routed.
    ///
    /// Returns whether it has reached an end port, which need not be the one that it is for.
    pub fn send(&mut self, from: End, mut packet: Packet) -> bool {
        let port = self.port(from);
        let Lrh { vl, sl, dlid, .. } = packet.lrh;
        if port.has_lid(dlid) {
            self.loop_back(from, packet);
            return true;
        }
        if vl != MANAGEMENT_VL {
            packet.lrh.vl = port.lane(sl);
        }
        if !may_send(port, vl) || (vl != MANAGEMENT_VL && packet.lrh.vl == MANAGEMENT_VL) {
            self.count(from, ErrorCounter::PortXmitDiscards);
            return false;
        }
        let Some(bytes) = self.encode(from.node, &packet) else {
            return false;
        };
        let arrived = self.carry(from, &packet, &bytes);
        if is_multicast(dlid) {
            self.post(from, Event::Packet(Box::new(packet)));
        }
        arrived
    }

    fn count(&mut self, end: End, counter: ErrorCounter) {
        self.port_mut(end).counters.count(counter);
    }

    /// Takes a packet through the switches to wherever it ends, and queues it there.
    fn carry(&mut self, from: End, packet: &Packet, bytes: &[u8]) -> bool {
        let lrh = packet.lrh;
        let multicast = is_multicast(lrh.dlid);
        let mut budget = self.nodes.len() * MAX_COPIES_PER_NODE + usize::from(MAX_HOPS);
        let mut leaving = VecDeque::from([(from, 0, false)]);
        let mut arrived = false;
        while let Some((out, hops, damaged)) = leaving.pop_front() {
            let port = self.port(out);
            let (arrival, fate) = match port.peer {
                _ if out.port == 0 => (out, Fate::Intact),
                Some(peer) if may_send(port, lrh.vl) && hops < MAX_HOPS && budget > 0 => {
                    (peer, self.nodes[out.node].fate(out.port, packet))
                }
                _ => {
                    self.count(out, ErrorCounter::PortXmitDiscards);
                    continue;
                }
            };
            let damaged = damaged || fate == Fate::Corrupted;
            for _ in 0..=u8::from(fate == Fate::Duplicated) {
                let sent = &mut self.port_mut(out).counters.sent;
                sent.count(bytes.len(), multicast);
                budget = budget.saturating_sub(1);

                let port = self.port_mut(arrival);
                if fate == Fate::Dropped || lrh.vl != MANAGEMENT_VL && port.state < PortState::Armed
                {
                    continue;
                }
                if arrival.port != 0 {
                    port.counters.received.count(bytes.len(), multicast);
                }
                if fate == Fate::CorruptedOnCable {
                    self.count(arrival, ErrorCounter::PortRcvErrors);
                    continue;
                }
                let node = &self.nodes[arrival.node];
                let own = lrh.dlid == PERMISSIVE_LID
                    || node.ports[usize::from(node.endport(arrival.port))].has_lid(lrh.dlid);
                let onward =
                    |port: &u8| *port != 0 && *port != arrival.port && *port <= node.port_count();
                let next = |port| (End { port, ..arrival }, hops + 1, damaged);
                match &node.role {
                    Role::Switch(switch) if multicast => {
                        leaving.extend(switch.members(lrh.dlid).filter(onward).map(next))
                    }
                    Role::Switch(switch) if !own => match switch.route(lrh.dlid).filter(onward) {
                        Some(port) => leaving.push_back(next(port)),
                        None => self.count(arrival, ErrorCounter::PortRcvSwitchRelayErrors),
                    },
                    _ => {
                        arrived = true;
                        match own || multicast {
                            true if damaged => self.count(arrival, ErrorCounter::PortRcvErrors),
                            true => self.accept(arrival, bytes),
                            false => {}
                        }
                    }
                }
            }
        }
        arrived
    }

    fn accept(&mut self, end: End, bytes: &[u8]) {
        match Packet::parse(bytes) {
            Ok(packet) if (packet.lrh.vl == MANAGEMENT_VL) == (packet.bth.dest_qp == 0) => {
                self.post(end, Event::Packet(Box::new(packet)));
            }
            _ => self.count(end, ErrorCounter::PortRcvErrors),
        }
    }
}

fn may_send(port: &Port, vl: u8) -> bool {
    port.state
        >= if vl == MANAGEMENT_VL {
            PortState::Init
        } else {
            PortState::Active
        }
}
