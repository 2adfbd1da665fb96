// SPDX-License-Identifier: GPL-2.0

//! The faults and counters that every node and port has, whatever its model.

use packet::Packet;

use crate::Help;
use crate::node::Node;

/// The faults that the fabric injects itself.
pub const FAULTS: &[Help] = &[
    Help {
        name: "drop-packets",
        arguments: "COUNT [ONE_IN [SEED]]",
        help: "loses the next COUNT packets that it sends, or COUNT chosen at random; spares QP0 and QP1",
    },
    Help {
        name: "duplicate-packets",
        arguments: "COUNT [ONE_IN [SEED]]",
        help: "likewise, but they arrive twice",
    },
    Help {
        name: "corrupt-packets",
        arguments: "COUNT [ONE_IN [SEED]]",
        help: "likewise, but they arrive with a bad checksum",
    },
    Help {
        name: "drop-mads",
        arguments: "COUNT [ONE_IN [SEED]]",
        help: "as drop-packets, for packets to QP0 and QP1 only",
    },
    Help {
        name: "duplicate-mads",
        arguments: "COUNT [ONE_IN [SEED]]",
        help: "as duplicate-packets, for packets to QP0 and QP1 only",
    },
];

/// The counters that the fabric keeps for each node and port.
pub const COUNTERS: &[Help] = &[
    Help {
        name: "reregister-sets",
        arguments: "",
        help: "accepted Set(PortInfo) requests that carried ClientReregister",
    },
    Help {
        name: "packets-sent",
        arguments: "",
        help: "packets put on its cables since its reset",
    },
    Help {
        name: "packets-received",
        arguments: "",
        help: "packets taken from its cables since its reset",
    },
    Help {
        name: "packets-dropped",
        arguments: "",
        help: "packets lost by drop-packets and drop-mads",
    },
    Help {
        name: "packets-duplicated",
        arguments: "",
        help: "packets doubled by duplicate-packets and duplicate-mads",
    },
    Help {
        name: "packets-corrupted",
        arguments: "",
        help: "packets damaged by corrupt-packets",
    },
];

/// Picks the packets that one fault strikes.
#[derive(Default)]
struct Picker {
    remaining: u64,
    one_in: u64,
    random: fastrand::Rng,
    struck: u64,
}

impl Picker {
    fn arm(&mut self, fault: &str, args: &[&str]) -> Result<(), String> {
        let numbers: Result<Vec<u64>, String> = args
            .iter()
            .map(|arg| {
                arg.parse()
                    .map_err(|_| format!("{fault}: not a whole number: {arg}"))
            })
            .collect();
        let (count, one_in, seed) = match numbers?[..] {
            [_, 0, ..] => return Err(format!("{fault}: ONE_IN must be 1 or more")),
            [count] => (count, 1, 0),
            [count, one_in] => (count, one_in, 0),
            [count, one_in, seed] => (count, one_in, seed),
            _ => return Err(format!("usage: {fault} COUNT [ONE_IN [SEED]]")),
        };
        *self = Self {
            remaining: count,
            one_in,
            random: fastrand::Rng::with_seed(seed),
            struck: self.struck,
        };
        Ok(())
    }

    fn strikes(&mut self) -> bool {
        let strikes = self.remaining > 0 && self.random.u64(..self.one_in) == 0;
        self.remaining -= u64::from(strikes);
        self.struck += u64::from(strikes);
        strikes
    }
}

/// What happens to a packet as it leaves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fate {
    Intact,
    Dropped,
    Duplicated,
    /// Inside a node, so that only the destination notices, by the ICRC.
    Corrupted,
    /// So that the port at the other end notices, by the VCRC.
    CorruptedOnCable,
}

/// The faults that are armed on one port, or on all of a node's.
#[derive(Default)]
pub(crate) struct Impairments {
    drop: Picker,
    duplicate: Picker,
    corrupt: Picker,
    drop_mad: Picker,
    duplicate_mad: Picker,
}

impl Impairments {
    /// Returns `None` if the fault is not one of the fabric's.
    pub fn inject(&mut self, fault: &str, args: &[&str]) -> Option<Result<(), String>> {
        let picker = match fault {
            "drop-packets" => &mut self.drop,
            "duplicate-packets" => &mut self.duplicate,
            "corrupt-packets" => &mut self.corrupt,
            "drop-mads" => &mut self.drop_mad,
            "duplicate-mads" => &mut self.duplicate_mad,
            _ => return None,
        };
        Some(picker.arm(fault, args))
    }

    fn fate(&mut self, dest_qp: u32) -> Fate {
        match dest_qp {
            0 | 1 if self.drop_mad.strikes() => Fate::Dropped,
            0 | 1 if self.duplicate_mad.strikes() => Fate::Duplicated,
            0 | 1 => Fate::Intact,
            _ if self.drop.strikes() => Fate::Dropped,
            _ if self.duplicate.strikes() => Fate::Duplicated,
            _ if self.corrupt.strikes() => Fate::Corrupted,
            _ => Fate::Intact,
        }
    }
}

impl Node {
    /// What the faults of the node, and then those of the port, do to a packet that leaves by it.
    pub fn fate(&mut self, port: u8, packet: &Packet) -> Fate {
        let mut fate_at = |place| {
            let faults = self.impairments.get_mut(&place);
            faults.map_or(Fate::Intact, |faults| faults.fate(packet.bth.dest_qp))
        };
        match fate_at(None) {
            Fate::Intact => match fate_at(Some(port)) {
                Fate::Corrupted => Fate::CorruptedOnCable,
                fate => fate,
            },
            fate => fate,
        }
    }

    /// Reads one of [`COUNTERS`], for one port or for the whole node.
    pub fn stat(&self, port: Option<u8>, name: &str) -> Option<u64> {
        let wanted = |place: Option<u8>| port.is_none() || place == port;
        let ports = (0..).zip(&self.ports).filter(|&(n, _)| wanted(Some(n)));
        let counters = ports.map(|(_, port)| &port.counters);
        let faults = self.impairments.iter().filter(|&(&place, _)| wanted(place));
        let struck = |count: fn(&Impairments) -> u64| faults.map(|(_, all)| count(all)).sum();
        Some(match name {
            "reregister-sets" if port.is_none() => self.reregister_sets,
            "packets-sent" => counters.map(|counters| counters.sent.packets()).sum(),
            "packets-received" => counters.map(|counters| counters.received.packets()).sum(),
            "packets-dropped" => struck(|all| all.drop.struck + all.drop_mad.struck),
            "packets-duplicated" => struck(|all| all.duplicate.struck + all.duplicate_mad.struck),
            "packets-corrupted" => struck(|all| all.corrupt.struck),
            _ => return None,
        })
    }
}
