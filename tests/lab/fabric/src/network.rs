// SPDX-License-Identifier: GPL-2.0

//! Cables, and the movement of packets along them and through switches.

use std::collections::VecDeque;
use std::fmt::Display;

use packet::{Lrh, MANAGEMENT_VL, Mad, PERMISSIVE_LID, Packet, is_multicast};

use crate::capture::Capture;
use crate::faults::Fate;
use crate::layout::Vacancies;
use crate::node::{Node, Role};
use crate::timers::Timers;
use crate::{Changes, Link, Port, PortState};

/// A packet is discarded after this many switches, so that a forwarding loop ends.
const MAX_HOPS: u8 = 64;
/// Switches make no more copies of one multicast than this many for each node, for the same reason.
const MAX_COPIES_PER_NODE: usize = 4;
const MAX_VIOLATIONS: usize = 1000;

/// A port of a node. One exists only for a port that does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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
                Event::Trap(trap) => self.send_trap(end, &trap),
                Event::Changed(_) => {}
            }
        }
    }

    /// Lays a cable.
    pub fn connect(&mut self, a: End, b: End) {
        self.port_mut(a).peer = Some(b);
        self.port_mut(b).peer = Some(a);
        self.train(a);
    }

    /// Plugs or pulls the cable at a port that a user has named.
    pub fn plug(&mut self, end: End, plugged: bool) -> Result<(), String> {
        let node = &self.nodes[end.node];
        let port = node
            .port(end.port)
            .ok_or_else(|| format!("{} has no port {}", node.name, end.port))?;
        if port.peer.is_none() {
            return Err(format!(
                "the topology has no cable for port {} of {}",
                end.port, node.name
            ));
        }
        self.port_mut(end).unplugged = !plugged;
        self.train(end);
        Ok(())
    }

    /// Brings a link up if both its ends are willing, and down if not.
    pub fn train(&mut self, end: End) {
        let Some(peer) = self.port(end).peer else {
            return;
        };
        let (a, b) = (self.port(end), self.port(peer));
        let willing = [a, b]
            .iter()
            .all(|port| port.enabled && !port.unplugged && !port.disabled_by_sm);
        let link = Link::best_of(
            a.widths_enabled & b.widths_enabled,
            a.speeds_enabled & b.speeds_enabled,
            a.spec.link.extended_speeds() & b.spec.link.extended_speeds(),
        );
        match link {
            _ if !willing => self.set_link_state(end, PortState::Down),
            Some(link) if a.state == PortState::Down => {
                self.port_mut(end).link = link;
                self.port_mut(peer).link = link;
                self.set_link_state(end, PortState::Init);
            }
            _ => {}
        }
    }

    /// Moves both ends of a link to Down or to Init.
    pub fn set_link_state(&mut self, end: End, state: PortState) {
        let ends = [Some(end), self.port(end).peer];
        for end in ends.into_iter().flatten() {
            let port = self.port_mut(end);
            let before = std::mem::replace(&mut port.state, state);
            if before != state {
                port.counters.link_downed += u64::from(state == PortState::Down);
                self.post(
                    end,
                    Event::Changed(Changes {
                        state: Some((before, state)),
                        ..Changes::default()
                    }),
                );
                self.note_link_change(end.node);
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
    pub fn send(&mut self, from: End, mut packet: Packet) {
        let port = self.port(from);
        let Lrh { vl, sl, dlid, .. } = packet.lrh;
        if port.has_lid(dlid) {
            return self.loop_back(from, packet);
        }
        if vl != MANAGEMENT_VL {
            packet.lrh.vl = port.lane(sl);
        }
        if !may_send(port, vl) || (vl != MANAGEMENT_VL && packet.lrh.vl == MANAGEMENT_VL) {
            self.port_mut(from).counters.send_discards += 1;
            return;
        }
        let Some(mut bytes) = self.encode(from.node, &packet) else {
            return;
        };
        let lrh = packet.lrh;
        match self.nodes[from.node].impairments.fate(packet.bth.dest_qp) {
            Fate::Intact => self.carry(from, lrh, &bytes),
            Fate::Dropped => self
                .port_mut(from)
                .counters
                .sent
                .count(bytes.len(), is_multicast(dlid)),
            Fate::Duplicated => (0..2).for_each(|_| self.carry(from, lrh, &bytes)),
            Fate::Corrupted => {
                let last_covered = bytes.len() - 7;
                bytes[last_covered] ^= 1;
                self.carry(from, lrh, &bytes);
            }
        }
        if is_multicast(dlid) {
            self.post(from, Event::Packet(Box::new(packet)));
        }
    }

    /// Takes a packet through the switches to wherever it ends, and queues it there.
    fn carry(&mut self, from: End, lrh: Lrh, bytes: &[u8]) {
        let multicast = is_multicast(lrh.dlid);
        let mut budget = self.nodes.len() * MAX_COPIES_PER_NODE + usize::from(MAX_HOPS);
        let mut leaving = VecDeque::from([(from, 0)]);
        while let Some((out, hops)) = leaving.pop_front() {
            let port = self.port_mut(out);
            let arrival = match port.peer {
                _ if out.port == 0 => out,
                Some(peer) if may_send(port, lrh.vl) && hops < MAX_HOPS && budget > 0 => peer,
                _ => {
                    port.counters.send_discards += 1;
                    continue;
                }
            };
            port.counters.sent.count(bytes.len(), multicast);
            budget = budget.saturating_sub(1);

            let port = self.port_mut(arrival);
            if lrh.vl != MANAGEMENT_VL && port.state < PortState::Armed {
                continue;
            }
            if arrival.port != 0 {
                port.counters.received.count(bytes.len(), multicast);
            }
            let node = &self.nodes[arrival.node];
            let own = lrh.dlid == PERMISSIVE_LID
                || node.ports[usize::from(node.endport(arrival.port))].has_lid(lrh.dlid);
            let onward =
                |port: &u8| *port != 0 && *port != arrival.port && *port <= node.port_count();
            let next = |port| (End { port, ..arrival }, hops + 1);
            match &node.role {
                Role::Switch(switch) if multicast => {
                    leaving.extend(switch.members(lrh.dlid).filter(onward).map(next))
                }
                Role::Switch(switch) if !own => match switch.route(lrh.dlid).filter(onward) {
                    Some(port) => leaving.push_back(next(port)),
                    None => self.port_mut(arrival).counters.relay_errors += 1,
                },
                _ if own || multicast => self.accept(arrival, bytes),
                _ => {}
            }
        }
    }

    fn accept(&mut self, end: End, bytes: &[u8]) {
        match Packet::parse(bytes) {
            Ok(packet) if (packet.lrh.vl == MANAGEMENT_VL) == (packet.bth.dest_qp == 0) => {
                self.post(end, Event::Packet(Box::new(packet)));
            }
            _ => self.port_mut(end).counters.receive_errors += 1,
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
