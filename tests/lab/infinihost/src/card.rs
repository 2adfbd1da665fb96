// SPDX-License-Identifier: GPL-2.0

//! One card: its state, its reset, and the calls that the fabric makes on it.

use std::collections::{BTreeMap, HashMap};

use fabric::{Adapter, Changes, Context};
use packet::{Mad, Packet};

use crate::board::Board;
use crate::bus::Bus;
use crate::counters::Counters;
use crate::cq::Cq;
use crate::eq::Events;
use crate::faults::Faults;
use crate::firmware::Firmware;
use crate::qp::Qp;
use crate::quirks::Quirks;
use crate::srq::Srq;
use crate::tables::{Holdings, Layout};
use crate::tpt::Tpt;
use crate::trace::Trace;

/// Timer tokens. Any lower one is the number of a QP.
pub mod timer {
    pub const LATE_COMMANDS: u64 = 1 << 32;
    pub const BURSTS: u64 = LATE_COMMANDS + 1;
}

pub struct Card {
    pub board: Board,
    pub bus: Bus,
    pub firmware: Firmware,
    pub chip: Chip,
    pub quirks: Quirks,
    pub faults: Faults,
    pub counters: Counters,
    pub trace: Option<Trace>,
}

/// What lasts from INIT_HCA to CLOSE_HCA.
#[derive(Default)]
pub struct Chip {
    pub layout: Layout,
    pub holdings: Holdings,
    pub events: Events,
    pub tpt: Tpt,
    pub cqs: BTreeMap<u32, Cq>,
    pub srqs: BTreeMap<u32, Srq>,
    /// The QPs that are not in Reset. One that is running is taken out meanwhile.
    pub qps: BTreeMap<u32, Box<Qp>>,
    /// The numbers of QP0 and QP1 of the first port, or 0.
    pub special_qps: [u32; 2],
    /// Whether each port is between INIT_IB and CLOSE_IB.
    pub open_ports: [bool; 2],
    /// QPs that have met a fatal error and are about to be told.
    pub doomed_qps: Vec<u32>,
    /// The successor and the number of QPs of each multicast entry that has been written.
    pub groups: HashMap<u32, (u32, usize)>,
    /// The place and first word of a doorbell whose second is yet to come.
    pub half_doorbell: Option<(u64, u32)>,
    /// The first UAR that a context names is the kernel's: no process can have the device open yet.
    kernel_uar: Option<u32>,
}

impl Chip {
    pub fn note_uar(&mut self, uar: u32) {
        self.kernel_uar.get_or_insert(uar);
    }

    pub fn is_kernel(&self, uar: u32) -> bool {
        self.kernel_uar.is_none_or(|kernel| kernel == uar)
    }
}

impl Card {
    pub fn new(board: Board, index: usize, function: pci::Function) -> Result<Self, String> {
        Ok(Self {
            bus: Bus::new(function, board.is_mem_free()),
            firmware: Firmware::default(),
            chip: Chip::default(),
            quirks: Quirks::new(&board, index),
            faults: Faults::new(&board),
            counters: Counters::default(),
            trace: board.trace.as_deref().map(Trace::create).transpose()?,
            board,
        })
    }

    /// Forgets everything but armed faults and counters.
    pub fn reset(&mut self, cx: &mut Context<'_>) {
        self.close(cx);
        self.firmware = Firmware::default();
        self.bus.reset();
        self.bus.function.reset_config();
    }

    /// Drops every object and takes the links down.
    pub fn close(&mut self, cx: &mut Context<'_>) {
        self.chip = Chip::default();
        self.bus.function.set_intx(false);
        (1..=self.board.ports()).for_each(|port| cx.reset_port(port));
    }

    pub fn objects(&self) -> usize {
        let chip = &self.chip;
        chip.events.len() + self.regions() + chip.cqs.len() + chip.srqs.len() + chip.qps.len()
    }

    /// Notes a mistake in a queue or doorbell of `uar`. A process may write what it likes there
    /// and hurts only itself, so this is a violation only if the UAR is the kernel's.
    pub fn blame(&mut self, uar: u32, cause: String) {
        if self.chip.is_kernel(uar) {
            self.bus.complain(cause);
        }
    }

    /// Finishes what a call has left for later. Every way into the card ends here.
    pub fn settle(&mut self, cx: &mut Context<'_>) {
        while let Some(number) = self.chip.doomed_qps.pop() {
            self.fail_qp(cx, number);
        }
        self.bus
            .violations
            .drain(..)
            .for_each(|cause| cx.violation(cause));
    }

    /// Whether the card moves data: it has neither crashed nor been cut off from the host.
    pub fn is_working(&self) -> bool {
        !self.firmware.crashed && self.bus.function.is_bus_master()
    }
}

impl Adapter for Card {
    fn receive(&mut self, cx: &mut Context<'_>, port: u8, packet: Packet) {
        self.deliver(cx, port, &packet);
        self.settle(cx);
    }

    fn port_changed(&mut self, cx: &mut Context<'_>, port: u8, changes: Changes) {
        self.report_port_change(port, changes);
        self.settle(cx);
    }

    fn trap(&mut self, cx: &mut Context<'_>, port: u8, trap: Mad) {
        self.hand_over_trap(cx, port, &trap);
        self.settle(cx);
    }

    fn timer(&mut self, cx: &mut Context<'_>, token: u64) {
        match token {
            timer::LATE_COMMANDS => self.run_late_commands(cx),
            timer::BURSTS => self.feed_bursts(cx),
            number => self.wake_qp(cx, number as u32),
        }
        self.settle(cx);
    }

    fn inject(&mut self, cx: &mut Context<'_>, fault: &str, args: &[&str]) -> Result<(), String> {
        let result = self.inject_fault(cx, fault, args);
        self.settle(cx);
        result
    }

    fn stat(&self, name: &str) -> Option<u64> {
        self.counter(name)
    }
}
