// SPDX-License-Identifier: GPL-2.0

//! What a model can do to the fabric.

use std::fmt::Display;
use std::time::Duration;

use packet::{Mad, Packet};

use crate::network::{End, Network};
use crate::timers::Key;
use crate::{Answer, Changes, ErrorCounter, Identity, Origin, Port};

/// One adapter's access to the locked fabric.
///
/// Ports are numbered from 1. A call that names a port which the adapter lacks does nothing.
pub struct Context<'a> {
    pub(crate) network: &'a mut Network,
    pub(crate) node: usize,
}

impl Context<'_> {
    fn end(&self, port: u8) -> Option<End> {
        self.port(port).map(|_| End {
            node: self.node,
            port,
        })
    }

    /// The adapter's GUIDs and description.
    pub fn identity(&self) -> &Identity {
        &self.network.nodes[self.node].identity
    }

    /// Changes the adapter's GUIDs and description, as later queries report them.
    pub fn identity_mut(&mut self) -> &mut Identity {
        &mut self.network.nodes[self.node].identity
    }

    /// One of the adapter's ports.
    pub fn port(&self, port: u8) -> Option<&Port> {
        self.network.nodes[self.node].port(port)
    }

    /// Lets the port train its link, or takes the link down. A new port is disabled.
    pub fn enable_port(&mut self, port: u8, enabled: bool) {
        if let Some(end) = self.end(port) {
            self.network.port_mut(end).enabled = enabled;
            self.network.train(end);
        }
    }

    /// Disables the port and forgets its counters and all that a subnet manager has set.
    pub fn reset_port(&mut self, port: u8) {
        self.enable_port(port, false);
        if let Some(end) = self.end(port) {
            self.network.port_mut(end).reset();
        }
    }

    /// Sets the port's CapabilityMask. A change is reported to the subnet manager by trap 144.
    pub fn set_capability_mask(&mut self, port: u8, mask: u32) {
        if let Some(end) = self.end(port) {
            self.network.set_capability_mask(end, mask);
        }
    }

    /// Counts a received packet whose P_Key the receiver did not accept.
    pub fn count_pkey_violation(&mut self, port: u8) {
        self.update(port, |port| {
            port.pkey_violations = port.pkey_violations.saturating_add(1)
        });
    }

    /// Counts a received datagram with the wrong Q_Key.
    pub fn count_qkey_violation(&mut self, port: u8) {
        self.update(port, |port| {
            port.qkey_violations = port.qkey_violations.saturating_add(1)
        });
    }

    /// Zeroes the count of Q_Key violations.
    pub fn reset_qkey_violations(&mut self, port: u8) {
        self.update(port, |port| port.qkey_violations = 0);
    }

    /// Counts a subnet management packet that found no receive buffer.
    pub fn count_vl15_drop(&mut self, port: u8) {
        self.update(port, |port| port.counters.count(ErrorCounter::VL15Dropped));
    }

    fn update(&mut self, port: u8, change: impl FnOnce(&mut Port)) {
        if let Some(end) = self.end(port) {
            change(self.network.port_mut(end));
        }
    }

    /// Sends a packet, with the source LID that it has.
    ///
    /// One for the port's own LID comes back without touching the link; a multicast goes both ways.
    /// A port that is not Active discards all but subnet management. A packet whose headers
    /// contradict its opcode is a violation.
    pub fn send(&mut self, port: u8, packet: Packet) {
        if let Some(end) = self.end(port) {
            self.network.send(end, packet);
        }
    }

    /// Hands a packet back to the port that sends it, whatever its destination.
    pub fn loop_back(&mut self, port: u8, packet: Packet) {
        if let Some(end) = self.end(port) {
            self.network.loop_back(end, packet);
        }
    }

    /// Gives a MAD to the port's subnet management or performance agent, by its class.
    ///
    /// The hop pointer and paths of a directed route are the caller's business. Any other class
    /// is answered with "unsupported".
    pub fn process_mad(&mut self, port: u8, request: &Mad, origin: Origin) -> Answer {
        match self.end(port) {
            Some(end) => self.network.process_mad(end, request, origin),
            None => Answer {
                reply: None,
                changes: Changes::default(),
            },
        }
    }

    /// Calls [`Adapter::timer`](crate::Adapter::timer) once, after `delay`, in place of any
    /// pending call with this token.
    ///
    /// The lock is released in between even if `delay` is zero, so long work can go in slices.
    pub fn set_timer(&mut self, token: u64, delay: Duration) {
        self.network.timers.set(Key::Model(self.node, token), delay);
    }

    /// Stops a timer, if it is pending.
    pub fn cancel_timer(&mut self, token: u64) {
        self.network.timers.cancel(Key::Model(self.node, token));
    }

    /// Reports that the driver broke the adapter's protocol, which fails the run.
    pub fn violation(&mut self, cause: impl Display) {
        self.network.violation(self.node, cause);
    }
}
