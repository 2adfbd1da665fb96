// SPDX-License-Identifier: GPL-2.0

//! User access regions, and the doorbell records that a mem-free card reads from their ICM.

use crate::board::DOORBELL_BAR_SIZE;
use crate::bus::{Aborted, PAGE};
use crate::card::Card;
use crate::firmware::{Refusal, ensure};
use crate::tables::Layout;

/// Firmware keeps UAR 0. The next is the kernel's, but the C driver skips it.
const KERNEL_UAR: u64 = 1;

#[derive(Clone, Copy, Debug)]
pub enum RecordKind {
    CqConsumer = 1,
    CqArm,
    Send,
    Receive,
    SharedReceive,
}

/// Eight bytes: a counter, then the number of the queue and the kind of record.
#[derive(Clone, Copy, Debug)]
pub struct Record {
    pub uar: u32,
    pub index: u32,
    pub kind: RecordKind,
    pub owner: u32,
}

impl Layout {
    /// The distance between two UARs in BAR2. It is 4 KiB until INIT_HCA says otherwise.
    pub fn uar_size(&self) -> u64 {
        PAGE << self.uar_order
    }

    /// The UAR that an offset in BAR2 belongs to, and the offset in that UAR.
    pub fn find_uar(&self, offset: u64) -> (u32, u64) {
        ((offset / self.uar_size()) as u32, offset % self.uar_size())
    }

    fn uars_in_bar(&self) -> u64 {
        (DOORBELL_BAR_SIZE / PAGE) >> self.uar_order.min(63)
    }

    /// Checks what INIT_HCA says of UARs.
    pub fn check_uars(&self) -> Result<(), Refusal> {
        let (room, contexts) = (self.uars_in_bar(), self.doorbell_records.entries);
        ensure!(
            room > KERNEL_UAR,
            "with pages of 2^{} bytes, BAR2 has no UAR for the kernel",
            PAGE.ilog2() + u32::from(self.uar_order)
        );
        ensure!(
            u64::from(contexts) <= room,
            "{contexts} UAR contexts, but BAR2 holds {room} UARs of {:#x} bytes",
            self.uar_size()
        );
        Ok(())
    }
}

impl Card {
    /// Checks a UAR that a context names.
    pub fn check_uar(&mut self, uar: u32) -> Result<(), Refusal> {
        let layout = &self.chip.layout;
        let contexts = layout.doorbell_records.entries.into();
        let count = self.board.by_mode(layout.uars_in_bar(), contexts);
        let usable = KERNEL_UAR + self.board.by_rules(1, 0)..count;
        ensure!(
            usable.contains(&uar.into()),
            "UAR {uar} is reserved or out of range"
        );
        self.chip.note_uar(uar);
        Ok(())
    }

    fn record_address(&self, record: Record) -> u64 {
        self.chip.layout.doorbell_records.address(record.uar) + 8 * u64::from(record.index)
    }

    /// Checks a record that a context names. A process fills it in later.
    pub fn check_record(&mut self, record: Record) -> Result<(), Refusal> {
        ensure!(
            8 * u64::from(record.index) < self.chip.layout.doorbell_records.entry_size,
            "doorbell record {:#x} lies beyond its UAR's",
            record.index
        );
        self.bus
            .read_context("a doorbell record", self.record_address(record), 8)?;
        Ok(())
    }

    /// Reads a record's counter.
    pub fn read_record(&mut self, record: Record) -> Result<u32, Aborted> {
        let found = self
            .bus
            .read_context("a doorbell record", self.record_address(record), 8)?;
        let Record {
            uar,
            index,
            kind,
            owner,
        } = record;
        let label = found.u32(4) & !0x1f;
        if label != (owner << 8) | ((kind as u32) << 5) {
            self.blame(
                uar,
                format!("doorbell record {index:#x} says {label:#x}, not {kind:?} of {owner:#x}"),
            );
        }
        Ok(found.u32(0))
    }
}
