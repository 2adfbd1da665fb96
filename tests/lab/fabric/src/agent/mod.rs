// SPDX-License-Identifier: GPL-2.0

//! The management agents that every node has.

mod directed;
mod performance;
mod port_info;
mod subnet;
mod switch;
mod traps;

use packet::mad::{class, method, status};
use packet::{GSI_QKEY, Mad, Packet};

use crate::Changes;
use crate::network::{End, Network};

/// Where a MAD came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The adapter's own driver, which needs no M_Key.
    Trusted,
    /// Anyone else: the M_Key is checked.
    Untrusted,
}

/// What an agent made of a MAD.
#[derive(Clone, Debug)]
pub struct Answer {
    /// The response. There is none to a TrapRepress, a response or a wrong M_Key.
    pub reply: Option<Mad>,
    /// What it changed. [`Adapter::port_changed`](crate::Adapter::port_changed) reports this too.
    pub changes: Changes,
}

/// The error is a MAD status.
type Outcome<T = ()> = Result<T, u16>;

/// A Get or a Set on its way through an agent.
struct Request<'a> {
    /// The port that it came in by.
    ingress: End,
    modifier: u32,
    /// The attribute to write, if this is a Set.
    set: Option<&'a [u8]>,
    /// The response's attribute, zeroed.
    out: &'a mut [u8],
    /// The sender may see the port's M_Key.
    knows_m_key: bool,
    changes: Changes,
}

impl Request<'_> {
    fn get_only(&self) -> Outcome {
        self.set.map_or(Ok(()), |_| Err(status::BAD_ATTRIBUTE))
    }
}

fn valid(condition: bool) -> Outcome {
    if condition {
        Ok(())
    } else {
        Err(status::BAD_VALUE)
    }
}

/// Whether a MAD is one that nobody may answer.
fn needs_no_answer(mad: &Mad) -> bool {
    const SEND: u8 = 0x03;
    mad.method() & 0x80 != 0 || matches!(mad.method(), SEND | method::TRAP | method::TRAP_REPRESS)
}

impl Network {
    pub fn process_mad(&mut self, ingress: End, mad: &Mad, origin: Origin) -> Answer {
        let silence = Answer {
            reply: None,
            changes: Changes::default(),
        };
        if needs_no_answer(mad) {
            return silence;
        }
        let subnet = matches!(mad.class(), class::SUBNET | class::SUBNET_DIRECTED);
        let knows_m_key = !subnet || origin == Origin::Trusted || self.check_m_key(ingress, mad);
        if !knows_m_key && self.refuse_stranger(ingress, mad) {
            return silence;
        }

        let mut reply = mad.response(0);
        // A directed route's paths follow the 64 bytes of its attribute.
        let length = if subnet { 64 } else { mad.data().len() };
        let out = &mut reply.data_mut()[..length];
        out.fill(0);
        let set = (mad.method() == method::SET).then(|| &mad.data()[..length]);
        let mut request = Request {
            ingress,
            modifier: mad.modifier(),
            set,
            out,
            knows_m_key,
            changes: Changes::default(),
        };
        let outcome = match mad.method() {
            _ if !subnet && mad.class() != class::PERFORMANCE => Err(status::BAD_ATTRIBUTE),
            _ if !mad.is_version_1() => Err(status::BAD_VERSION),
            method::GET | method::SET if subnet => {
                self.subnet_attribute(mad.attribute(), &mut request)
            }
            method::GET | method::SET => {
                self.performance_attribute(mad.attribute(), mad.data(), &mut request)
            }
            _ => Err(status::BAD_METHOD),
        };
        let changes = request.changes;
        Mad::STATUS.set(&mut reply.0, outcome.err().unwrap_or(0));
        Answer {
            reply: Some(reply),
            changes,
        }
    }

    /// Handles a packet for a node whose agents work without a model.
    pub fn serve(&mut self, ingress: End, packet: &Packet) {
        let (Some(deth), Some(mad)) = (packet.deth, Mad::parse(&packet.payload)) else {
            return;
        };
        let endport = self.endport(ingress);
        let port = self.port_mut(endport);
        match (packet.bth.dest_qp, mad.class()) {
            (0, class::SUBNET_DIRECTED) => self.serve_directed(ingress, packet, mad),
            (0, class::SUBNET) => self.answer_by_lid(ingress, packet, &mad),
            (_, class::SUBNET | class::SUBNET_DIRECTED) => {}
            (1, _) if port.pkey_index(packet.bth.pkey).is_none() => {
                port.pkey_violations = port.pkey_violations.saturating_add(1)
            }
            (1, _) if deth.qkey != GSI_QKEY => {
                port.qkey_violations = port.qkey_violations.saturating_add(1)
            }
            (1, _) => self.answer_by_lid(ingress, packet, &mad),
            _ => {}
        }
    }

    fn answer_by_lid(&mut self, ingress: End, packet: &Packet, mad: &Mad) {
        let endport = self.endport(ingress);
        let answer = self.process_mad(ingress, mad, Origin::Untrusted);
        if let Some(mut reply) = answer.reply.and_then(|mad| packet.reply(mad.0.to_vec())) {
            // The request may have come from a limited member; the reply has this port's membership.
            let port = self.port(endport);
            reply.bth.pkey = port
                .pkey_index(reply.bth.pkey)
                .map_or(reply.bth.pkey, |index| port.pkeys[usize::from(index)]);
            self.send(endport, reply);
        }
    }

    fn endport(&self, ingress: End) -> End {
        End {
            port: self.nodes[ingress.node].endport(ingress.port),
            ..ingress
        }
    }

    /// The port that a request names. On an adapter, 0 names the one that it came in by.
    fn named_port(&self, ingress: End, number: u32) -> Outcome<End> {
        let node = &self.nodes[ingress.node];
        match u8::try_from(number) {
            Ok(0) => Ok(self.endport(ingress)),
            Ok(port) if port <= node.port_count() => Ok(End { port, ..ingress }),
            _ => Err(status::BAD_VALUE),
        }
    }
}
