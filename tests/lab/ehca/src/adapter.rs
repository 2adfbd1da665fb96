// SPDX-License-Identifier: GPL-2.0

//! The adapter as a whole, and its place on the fabric.

use std::collections::{BTreeMap, BTreeSet};

use fabric::{Adapter, Changes, Context, Fabric, Handle, Slot};
use packet::{MULTICAST_QPN, Packet, is_multicast};

use crate::Partition;
use crate::board::Board;
use crate::bus::Bus;
use crate::cq::CompletionQueue;
use crate::events::EventQueue;
use crate::faults::{Counters, Faults};
use crate::hcall::Kind;
use crate::multicast::Group;
use crate::ports::{LogicalPort, pma_qp};
use crate::qp::{LATE_TIMER, QueuePair};
use crate::regions::Region;
use crate::registers::RegisterPages;

/// One eHCA, with the firmware in front of it. Its tables are keyed by handle.
pub struct Ehca {
    pub(crate) board: Board,
    pub(crate) bus: Bus,
    pub(crate) ports: BTreeMap<u8, LogicalPort>,
    pub(crate) eqs: BTreeMap<u64, EventQueue>,
    pub(crate) cqs: BTreeMap<u64, CompletionQueue>,
    pub(crate) qps: BTreeMap<u64, Box<QueuePair>>,
    pub(crate) regions: BTreeMap<u64, Region>,
    pub(crate) windows: BTreeSet<u64>,
    pub(crate) groups: BTreeMap<Group, BTreeSet<u64>>,
    pub(crate) register_pages: RegisterPages,
    pub(crate) faults: Faults,
    pub(crate) counters: Counters,
    serial: u32,
}

/// Puts an eHCA on the fabric. The caller passes it the guest's calls and register accesses.
pub fn add(
    fabric: &Fabric,
    slot: &Slot,
    partition: impl Partition,
) -> Result<Handle<Ehca>, String> {
    let board = Board::new(slot)?;
    let model = Ehca {
        board,
        bus: Bus {
            partition: Box::new(partition),
            violations: Vec::new(),
            inexcusable: Vec::new(),
        },
        ports: BTreeMap::new(),
        eqs: BTreeMap::new(),
        cqs: BTreeMap::new(),
        qps: BTreeMap::new(),
        regions: BTreeMap::new(),
        windows: BTreeSet::new(),
        groups: BTreeMap::new(),
        register_pages: RegisterPages::default(),
        faults: Faults::default(),
        counters: Counters::default(),
        serial: 0,
    };
    fabric.add_adapter(slot, board.spec(&slot.name), model)
}

impl Ehca {
    /// The value of `ibm,hca-handle`.
    pub fn handle(&self) -> u64 {
        0x1000_0000_0eca_0000 | self.board.index
    }

    /// Takes back every resource, as the hypervisor does when a partition restarts.
    pub fn reset(&mut self, cx: &mut Context<'_>) {
        for port in 1..=self.board.ports {
            cx.reset_port(port);
        }
        self.ports.clear();
        self.eqs.clear();
        self.cqs.clear();
        self.qps.clear();
        self.regions.clear();
        self.windows.clear();
        self.groups.clear();
        self.register_pages = RegisterPages::default();
        self.faults.broken = false;
    }

    /// A number for a new resource. They are not soon used again, so a stale one is noticed.
    pub(crate) fn new_number(&mut self, kind: Kind) -> u32 {
        /// Lower numbers are the special QPs' and the firmware's. The highest suits a key.
        const NUMBERS: std::ops::Range<u32> = 0x20..1 << 23;
        loop {
            self.serial = if NUMBERS.contains(&(self.serial + 1)) {
                self.serial + 1
            } else {
                NUMBERS.start
            };
            let handle = kind.handle(self.serial);
            let taken = self.qps.contains_key(&handle)
                || self.eqs.contains_key(&handle)
                || self.regions.contains_key(&handle)
                || self.windows.contains(&handle);
            if !taken {
                return self.serial;
            }
        }
    }

    /// Passes violations on, unless the model has lied to the driver and so may have caused them.
    pub(crate) fn report(&mut self, cx: &mut Context<'_>) {
        let bus = &mut self.bus;
        if self.faults.has_lied {
            self.counters.excused += bus.violations.drain(..).count() as u64;
        }
        for cause in bus.violations.drain(..).chain(bus.inexcusable.drain(..)) {
            cx.violation(format_args!("eHCA: {cause}"));
        }
    }

    /// The handles of the QPs that a packet is for.
    fn recipients(&self, port: u8, packet: &Packet) -> Vec<u64> {
        match (packet.bth.dest_qp, is_multicast(packet.lrh.dlid)) {
            (MULTICAST_QPN, true) => self.members(packet),
            (_, true) => Vec::new(),
            (1, _) => self
                .ports
                .get(&port)
                .map(|port| port.qp1)
                .into_iter()
                .collect(),
            (number, _) => {
                let handle = Kind::Qp.handle(number);
                let is_qp1 = self.ports.values().any(|port| port.qp1 == handle);
                if is_qp1 { Vec::new() } else { vec![handle] }
            }
        }
    }
}

impl Adapter for Ehca {
    fn receive(&mut self, cx: &mut Context<'_>, port: u8, packet: Packet) {
        let foreign = |gid| !cx.port(port).is_some_and(|port| port.has_gid(&gid));
        if self.faults.broken
            || (!is_multicast(packet.lrh.dlid) && packet.grh.is_some_and(|grh| foreign(grh.dgid)))
        {
            return;
        }
        if packet.bth.dest_qp == pma_qp(port) {
            return self.serve_performance(cx, port, &packet);
        }
        for handle in self.recipients(port, &packet) {
            self.drive(cx, handle, |engine, host| {
                engine.receive(host, port, &packet)
            });
        }
        self.report(cx);
    }

    fn port_changed(&mut self, cx: &mut Context<'_>, port: u8, changes: Changes) {
        self.announce(cx, port, changes);
        self.report(cx);
    }

    fn timer(&mut self, cx: &mut Context<'_>, token: u64) {
        if token & LATE_TIMER == 0 {
            self.drive(cx, token, |engine, host| engine.run(host));
        } else {
            self.catch_up(token ^ LATE_TIMER);
        }
        self.report(cx);
    }

    fn inject(&mut self, cx: &mut Context<'_>, fault: &str, args: &[&str]) -> Result<(), String> {
        let outcome = self.inject_fault(cx, fault, args);
        self.report(cx);
        outcome
    }

    fn stat(&self, name: &str) -> Option<u64> {
        self.counter(name)
    }
}
