// SPDX-License-Identifier: GPL-2.0

//! The context tables that INIT_HCA lays out, and the entries that the card holds in them.
//!
//! The model works from copies of its own. It writes each context to its table all the same, and
//! checks it when the object goes, so that a driver which lends too little ICM, or takes it back
//! early, is caught even without an IOMMU. MPT entries alone are read from their table: see `tpt`.

use std::collections::HashMap;
use std::ops::{Range, RangeInclusive};

use crate::block::Block;
use crate::bus::PAGE;
use crate::card::Card;
use crate::firmware::{Refusal, Status, ensure};

/// How many entries firmware keeps for itself at the start of each table, as powers of two.
pub mod log_reserved {
    pub const QPS: u8 = 10;
    pub const CQS: u8 = 7;
    pub const SRQS: u8 = 6;
    /// Firmware keeps none, but the C driver takes that count for a logarithm.
    pub const EQS: u8 = 0;
    pub const REGIONS: u8 = 4;
    /// Entries on a mem-free card, segments of eight in Tavor mode.
    pub const TRANSLATIONS: u8 = 4;
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Table {
    pub name: &'static str,
    pub base: u64,
    pub entries: u32,
    pub entry_size: u64,
    pub reserved: u32,
    /// The table has no ICM, so its contexts exist only in the model's own copies.
    pub is_unmapped: bool,
}

impl Table {
    /// The bits of an object's number beyond the table's size only tell generations apart.
    pub fn index(&self, number: u32) -> u32 {
        number & self.entries.wrapping_sub(1)
    }

    pub fn address(&self, number: u32) -> u64 {
        self.base + u64::from(self.index(number)) * self.entry_size
    }

    pub fn range(&self) -> Range<u64> {
        self.base..self.base + u64::from(self.entries) * self.entry_size
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Layout {
    pub qps: Table,
    pub extended_qps: Table,
    pub cqs: Table,
    pub srqs: Table,
    pub eqs: Table,
    pub regions: Table,
    pub groups: Table,
    /// Mem-free: one entry of doorbell records for each UAR.
    pub doorbell_records: Table,
    /// A UAR is one page of the host, which has 4 KiB times two to this power.
    pub uar_order: u8,
    pub group_hash_size: u16,
    /// The first address in the translation table that firmware does not keep for itself.
    pub translations: u64,
    pub responder_buffers: u64,
    /// MT25204: bit 23 of each key repeats bit 3.
    pub fast_keys: bool,
    pub checksums: bool,
    /// Where each table starts, whether or not the model uses it.
    pub bases: [u64; 13],
}

/// The parts of context memory that live objects depend on.
#[derive(Default)]
pub struct Holdings {
    contexts: HashMap<u64, Block>,
    /// The number of objects that need each page.
    pages: HashMap<u64, u32>,
}

fn pages(range: &Range<u64>) -> RangeInclusive<u64> {
    range.start / PAGE..=(range.end - 1) / PAGE
}

impl Holdings {
    pub fn hold(&mut self, range: &Range<u64>) {
        pages(range).for_each(|page| *self.pages.entry(page).or_default() += 1);
    }

    pub fn let_go(&mut self, range: &Range<u64>) {
        for page in pages(range) {
            if let Some(count @ 2..) = self.pages.remove(&page) {
                self.pages.insert(page, count - 1);
            }
        }
    }

    pub fn holds_page(&self, page: u64) -> bool {
        self.pages.contains_key(&page)
    }
}

impl Card {
    /// How many pages of ICM are mapped from `base` to the next table.
    pub fn pages_of_table(&self, base: u64) -> u64 {
        let later = self
            .chip
            .layout
            .bases
            .into_iter()
            .filter(|&other| other > base);
        let pages = base / PAGE..later.min().unwrap_or(u64::MAX).div_ceil(PAGE);
        self.bus
            .icm
            .keys()
            .filter(|page| pages.contains(page))
            .count() as u64
    }

    /// Takes the entry for object `number` over from the driver.
    pub fn install(&mut self, table: Table, number: u32, context: &Block) -> Result<(), Refusal> {
        let (name, address) = (table.name, table.address(number));
        ensure!(
            table.entries != 0 && table.index(number) >= table.reserved,
            Status::BadResource,
            "{name} {number:#x} is reserved"
        );
        ensure!(
            !self.chip.holdings.contexts.contains_key(&address),
            Status::BadResourceState,
            "the entry of {name} {number:#x} is in use"
        );
        let length = match table.is_unmapped {
            true => 0,
            false => context.0.len().min(table.entry_size as usize),
        };
        let context = context.part(0, length);
        let before = self.bus.read_context(name, address, context.0.len())?;
        // The C driver lends the EQ table a page that it has not cleared, and iPXE clears none.
        let may_be_dirty = self.board.is_lenient || table.base == self.chip.layout.eqs.base;
        if before.0.iter().any(|&byte| byte != 0) && !may_be_dirty {
            self.bus
                .complain(format!("the ICM of {name} {number:#x} was not cleared"));
        }
        self.bus.write_context(name, address, &context.0)?;
        self.chip
            .holdings
            .hold(&(address..address + table.entry_size));
        self.chip.holdings.contexts.insert(address, context);
        Ok(())
    }

    /// Gives an entry back, which the host must have left alone.
    pub fn uninstall(&mut self, table: Table, number: u32) {
        let (name, address) = (table.name, table.address(number));
        if let Some(context) = self.chip.holdings.contexts.get(&address) {
            let found = self.bus.read_context(name, address, context.0.len());
            if found.is_ok_and(|found| found != *context) {
                let cause = format!("the host overwrote the context of {name} {number:#x}");
                self.bus.complain(cause);
            }
        }
        self.vacate(table, number);
    }

    /// Gives an entry back, whatever it holds.
    pub fn vacate(&mut self, table: Table, number: u32) {
        let (name, address) = (table.name, table.address(number));
        let Some(context) = self.chip.holdings.contexts.remove(&address) else {
            return;
        };
        self.chip
            .holdings
            .let_go(&(address..address + table.entry_size));
        // A failure has been noted, and the object goes either way.
        let _ = self
            .bus
            .write_context(name, address, &vec![0; context.0.len()]);
    }
}
