// SPDX-License-Identifier: GPL-2.0

//! Strict models of the InfiniHost cards: MT23108, MT25208 in both modes, and MT25204.
//!
//! Layouts and rules are inferred from Linux's C driver and from libmthca, not from a data sheet.
//! `Documentation/infinihost-model.rst` lists the assumptions and what counts as a violation.

#![forbid(unsafe_code)]

mod block;
mod board;
mod bus;
mod card;
mod checksum;
mod counters;
mod cq;
mod eq;
mod faults;
mod firmware;
mod multicast;
mod ports;
mod qp;
mod quirks;
mod region;
mod registers;
mod srq;
mod tables;
mod tpt;
mod trace;
mod uar;

use fabric::{AdapterId, Fabric, Handle, Slot};

use board::Board;
pub use board::{CARDS, OPTIONS};
use card::Card;
pub use counters::COUNTERS;
pub use faults::FAULTS;

/// Adds the card that `slot` names to the fabric, and listens on the slot's socket for QEMU.
pub fn attach(fabric: &Fabric, slot: Slot) -> Result<AdapterId, String> {
    let board = Board::new(&slot.card, &slot.options)?;
    let function = pci::Function::new(board.pci());
    let spec = board.adapter(slot.index);
    let card = Card::new(board, slot.index, function.clone())?;
    let handle = fabric.add_adapter(&slot, spec, card)?;
    let id = handle.id();
    function
        .serve(&slot.socket, Bars(handle))
        .map_err(|error| error.to_string())?;
    Ok(id)
}

/// Brings the guest's accesses under the fabric's lock.
struct Bars(Handle<Card>);

impl pci::Device for Bars {
    fn read(&mut self, bar: u8, offset: u64, data: &mut [u8]) {
        self.0.with(|card, cx| {
            card.read_bar(bar, offset, data);
            card.settle(cx);
        });
    }

    fn write(&mut self, bar: u8, offset: u64, data: &[u8]) {
        self.0.with(|card, cx| {
            card.write_bar(cx, bar, offset, data);
            card.settle(cx);
        });
    }

    fn configuration_accessed(&mut self, offset: u64, size: usize, written: Option<u32>) {
        self.0.with(|card, _| {
            if let Some(trace) = &mut card.trace {
                trace.access("config", offset, size, written);
            }
        });
    }

    fn reset(&mut self) {
        self.0.with(Card::reset);
    }

    fn violation(&mut self, cause: String) {
        self.0.with(|card, cx| {
            card.bus.complain(cause);
            card.settle(cx);
        });
    }
}

/// Parses a decimal number, or a hexadecimal one after `0x`.
fn number<T: TryFrom<u64>>(text: &str) -> Result<T, String> {
    let value = match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16),
        None => text.parse(),
    };
    let value = value.map_err(|_| format!("{text:?} is not a number"))?;
    T::try_from(value).map_err(|_| format!("{text} is too large"))
}
