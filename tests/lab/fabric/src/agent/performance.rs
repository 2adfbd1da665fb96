// SPDX-License-Identifier: GPL-2.0

//! The performance management agent.

use packet::mad::{Field, status};

use super::{Outcome, Request};
use crate::counters::Counters;
use crate::network::{End, Network};
use crate::{Adjustment, ErrorCounter};

const CLASS_PORT_INFO: u16 = 0x01;
const PORT_COUNTERS: u16 = 0x12;
const PORT_COUNTERS_EXTENDED: u16 = 0x1d;

const CAPABILITY_MASK: Field = Field(16, 16);
const ALL_PORT_SELECT: u16 = 1 << 8;
const EXTENDED_WIDTH: u16 = 1 << 9;
const XMIT_WAIT: u16 = 1 << 12;
const RESPONSE_TIME: Field = Field(59, 5);

const PORT_SELECT: Field = Field(8, 8);
const COUNTER_SELECT: Field = Field(16, 16);
const COUNTER_SELECT_2: Field = Field(144, 8);
const ALL_PORTS: u64 = 0xff;

/// A traffic counter: its bit of CounterSelect, its place in the attribute, and its total.
type Counter = (u8, Field, fn(&Counters) -> u64);

const BASIC: &[Counter] = &[
    (12, Field(192, 32), |c| c.sent.words),
    (13, Field(224, 32), |c| c.received.words),
    (14, Field(256, 32), |c| c.sent.packets()),
    (15, Field(288, 32), |c| c.received.packets()),
];

const EXTENDED: &[Counter] = &[
    (0, Field(64, 64), |c| c.sent.words),
    (1, Field(128, 64), |c| c.received.words),
    (2, Field(192, 64), |c| c.sent.packets()),
    (3, Field(256, 64), |c| c.received.packets()),
    (4, Field(320, 64), |c| c.sent.unicast),
    (5, Field(384, 64), |c| c.received.unicast),
    (6, Field(448, 64), |c| c.sent.multicast),
    (7, Field(512, 64), |c| c.received.multicast),
];

impl Network {
    /// `query` is the data of the request, where even a Get names its port.
    pub(super) fn performance_attribute(
        &mut self,
        attribute: u16,
        query: &[u8],
        request: &mut Request<'_>,
    ) -> Outcome {
        let extended = self.port(request.ingress).spec.extended_counters;
        match attribute {
            CLASS_PORT_INFO => {
                request.out[..2].fill(1); // The base and class versions.
                CAPABILITY_MASK.set(
                    request.out,
                    ALL_PORT_SELECT | XMIT_WAIT | if extended { EXTENDED_WIDTH } else { 0 },
                );
                RESPONSE_TIME.set(request.out, 18u8);
                request.get_only()
            }
            PORT_COUNTERS => self.counters(attribute, BASIC, query, request),
            PORT_COUNTERS_EXTENDED if extended => {
                self.counters(attribute, EXTENDED, query, request)
            }
            _ => Err(status::BAD_ATTRIBUTE),
        }
    }

    fn counters(
        &mut self,
        attribute: u16,
        table: &[Counter],
        query: &[u8],
        request: &mut Request<'_>,
    ) -> Outcome {
        let node = request.ingress.node;
        let ports = match PORT_SELECT.get(query) {
            ALL_PORTS => 1..=self.nodes[node].port_count(),
            number => self
                .named_port(request.ingress, number as u32)
                .map(|end| end.port..=end.port)?,
        };
        let clear = request.set.map_or(0, |set| COUNTER_SELECT.get(set));
        request.out[..4].copy_from_slice(&query[..4]);
        for &(bit, field, total) in table {
            let mut sum = 0u64;
            for port in ports.clone() {
                let port = self.port_mut(End { node, port });
                let total = total(&port.counters);
                if clear & (1 << bit) != 0 {
                    port.cleared.insert((attribute, bit), total);
                }
                sum = sum.saturating_add(total - port.cleared.get(&(attribute, bit)).unwrap_or(&0));
            }
            // A counter sticks at its largest value.
            field.set(request.out, sum.min(u64::MAX >> (64 - field.1)));
        }
        if attribute != PORT_COUNTERS {
            return Ok(());
        }
        let clear = clear | (request.set.map_or(0, |set| COUNTER_SELECT_2.get(set)) << 16);
        for &counter in ErrorCounter::ALL {
            let mut sum = 0;
            for port in ports.clone() {
                let counters = &mut self.port_mut(End { node, port }).counters;
                if clear & (1 << counter.select_bit()) != 0 {
                    counters.adjust(counter, Adjustment::Set(0));
                }
                sum += counters.get(counter);
            }
            counter.field().set(request.out, sum.min(counter.limit()));
        }
        Ok(())
    }
}
