// SPDX-License-Identifier: GPL-2.0

//! M_Key checks, and the traps that agents send.
//!
//! A real agent repeats a trap until it is repressed. Here only a switch repeats one, and only
//! while it is lost on the way, so that a guest without a subnet manager is left in peace.

use std::time::{Duration, Instant};

use packet::Mad;
use packet::mad::{Field, class, method};

use crate::network::{End, Event, Network};
use crate::timers::Key;
use crate::{Adjustment, ErrorCounter, PortState};

const M_KEY: Field = Field(192, 64);
const NOTICE: u16 = 0x0002;
const CAPABILITY_MASK_NOTICE_SUPPORTED: u32 = 1 << 22;
/// About the subnet timeout that OpenSM sets, which limits the rate of a real port's traps.
const REPEAT_AFTER: Duration = Duration::from_secs(1);

/// A generic trap: its type and number.
struct Trap(u8, u16);
const LINK_STATE_CHANGE: Trap = Trap(1, 128);
const LINK_INTEGRITY: Trap = Trap(1, 129);
const BUFFER_OVERRUN: Trap = Trap(1, 130);
const CAPABILITY_CHANGE: Trap = Trap(4, 144);
const BAD_M_KEY: Trap = Trap(2, 256);

impl Network {
    /// Whether the MAD has the port's M_Key, or the port has none.
    pub(super) fn check_m_key(&mut self, ingress: End, mad: &Mad) -> bool {
        let port = self.port_mut(self.endport(ingress));
        let lease = Duration::from_secs(port.m_key_lease.into());
        if port
            .m_key_challenged
            .take_if(|since| !lease.is_zero() && since.elapsed() >= lease)
            .is_some()
        {
            port.m_key_protection = 0;
        }
        let matches = port.m_key == 0 || port.m_key == M_KEY.get(&mad.0);
        port.m_key_challenged.take_if(|_| matches);
        matches
    }

    /// Whether a MAD with the wrong M_Key is refused. If so, it is counted and reported.
    pub(super) fn refuse_stranger(&mut self, ingress: End, mad: &Mad) -> bool {
        let endport = self.endport(ingress);
        let port = self.port_mut(endport);
        if mad.method() == method::GET && port.m_key_protection < 2 {
            return false;
        }
        port.m_key_violations = port.m_key_violations.saturating_add(1);
        port.m_key_challenged.get_or_insert_with(Instant::now);
        let details = [
            (Field(48, 8), mad.method().into()),
            (Field(64, 16), mad.attribute().into()),
            (Field(80, 32), mad.modifier().into()),
            (Field(112, 64), M_KEY.get(&mad.0)),
        ];
        self.raise(endport, BAD_M_KEY, &details);
        true
    }

    /// A switch notes that one of its links has come or gone.
    pub fn note_link_change(&mut self, node: usize) {
        if let Some(switch) = self.nodes[node].switch_mut() {
            switch.port_state_change = true;
            let end = End { node, port: 0 };
            self.raise(
                end,
                LINK_STATE_CHANGE,
                &[(Field(0, 16), self.port(end).lid.into())],
            );
        }
    }

    /// Changes an error counter. Two of them count events that the port also reports by a trap.
    pub fn adjust_counter(&mut self, end: End, counter: ErrorCounter, adjustment: Adjustment) {
        let counters = &mut self.port_mut(end).counters;
        let rises = match adjustment {
            Adjustment::Set(value) => value > counters.get(counter),
            Adjustment::Add(more) => more > 0,
        };
        counters.adjust(counter, adjustment);
        let trap = match counter {
            ErrorCounter::LocalLinkIntegrityErrors if rises => LINK_INTEGRITY,
            ErrorCounter::ExcessiveBufferOverrunErrors if rises => BUFFER_OVERRUN,
            _ => return,
        };
        let endport = self.endport(end);
        let details = [
            (Field(16, 16), self.port(endport).lid.into()),
            (Field(32, 8), end.port.into()),
        ];
        self.raise(endport, trap, &details);
    }

    pub fn set_capability_mask(&mut self, end: End, mask: u32) {
        let port = self.port_mut(end);
        let lid = port.lid;
        if std::mem::replace(&mut port.capability_mask, mask) != mask
            && mask & CAPABILITY_MASK_NOTICE_SUPPORTED != 0
        {
            self.raise(
                end,
                CAPABILITY_CHANGE,
                &[(Field(16, 16), lid.into()), (Field(48, 32), mask.into())],
            );
        }
    }

    fn raise(&mut self, end: End, Trap(kind, number): Trap, details: &[(Field, u64)]) {
        let port = self.port(end);
        if port.sm_lid == 0 || port.state == PortState::Down {
            return;
        }
        let mut trap = Mad::new(class::SUBNET, method::TRAP, NOTICE, 0);
        Mad::TRANSACTION.set(&mut trap.0, self.traps_sent + 1);
        M_KEY.set(&mut trap.0, port.m_key);
        let notice = trap.data_mut();
        notice[0] = 0x80 | kind;
        Field(8, 24).set(notice, self.nodes[end.node].node_type());
        Field(32, 16).set(notice, number);
        Field(48, 16).set(notice, port.lid);
        for &(field, value) in details {
            field.set(&mut notice[10..], value);
        }
        self.traps_sent += 1;
        self.post(end, Event::Trap(Box::new(trap)));
    }

    pub fn send_trap(&mut self, end: End, trap: Mad) {
        let sm_lid = self.port(end).sm_lid;
        // A switch that has yet to be given routes, or has lost them with its power, stays silent.
        let switch = self.nodes[end.node].switch_mut();
        if switch.is_some_and(|switch| switch.route(sm_lid).is_none()) {
            return;
        }
        let arrived = self.send_smp(end, sm_lid, &trap);
        if let Some(switch) = self.nodes[end.node].switch_mut() {
            switch.lost_trap = (!arrived).then_some(trap);
            if !arrived {
                self.timers.set(Key::Trap(end.node), REPEAT_AFTER);
            }
        }
    }

    pub fn repeat_trap(&mut self, node: usize) {
        let switch = self.nodes[node].switch_mut();
        if let Some(trap) = switch.and_then(|switch| switch.lost_trap.take()) {
            self.send_trap(End { node, port: 0 }, trap);
        }
    }
}
