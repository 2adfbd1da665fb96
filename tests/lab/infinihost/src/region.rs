// SPDX-License-Identifier: GPL-2.0

//! Memory regions (MPT entries), their translation tables (MTT), and access through a key.

use std::ops::Range;

use transport::{Access, Denied};

use crate::block::{Block, Defined};
use crate::board::Board;
use crate::bus::{Aborted, PAGE, pieces};
use crate::card::Card;
use crate::firmware::{Outcome, Refusal, Reply, Request, Status, ensure};
use crate::tpt::Caching;

pub const ENTRY_SIZE: usize = 0x40;
/// The offset of an entry's key.
pub const KEY: usize = 0x08;
const SOFTWARE_OWNS: u32 = 0xf << 28;
const MEMORY_IO: u32 = 1 << 17;
const PHYSICAL: u32 = 1 << 9;
const IS_REGION: u32 = 1 << 8;
const ALWAYS: u32 = SOFTWARE_OWNS | MEMORY_IO | IS_REGION;
pub const RIGHTS: u32 = 0x1f << 10;
const PRESENT: u64 = 1;

const DEFINED: &Defined = &[
    (0x00, ALWAYS | RIGHTS | PHYSICAL),
    (0x04, 0x1f), // Page size.
    (KEY, !0),
    (0x0c, 0xff_ffff), // PD.
    (0x10, !0),        // Start.
    (0x14, !0),
    (0x18, !0), // Length.
    (0x1c, !0),
    (0x2c, !0), // Translation table.
    (0x30, !7),
];

/// Remote access is enabled.
const LENIENT: &Defined = &[(0x0c, 1 << 28)];

#[derive(Clone, Debug)]
pub struct Region {
    flags: u32,
    /// As the context has it. A mem-free card's work requests have it rotated.
    pub key: u32,
    pd: u32,
    start: u64,
    length: u64,
    page_size: u64,
    /// Where its translations start in context memory.
    table: u64,
    /// Those translations, as they were when it was decoded. A physical region has none.
    pub pages: Vec<u64>,
}

impl Region {
    /// The part of context memory that holds its translations, if it has any.
    pub fn translations(&self) -> Option<Range<u64>> {
        (!self.pages.is_empty()).then(|| self.table..self.table + 8 * self.pages.len() as u64)
    }

    fn grants(&self, access: Access) -> bool {
        let bit = match access {
            Access::LocalRead => 10,
            Access::LocalWrite => 11,
            Access::RemoteRead => 12,
            Access::RemoteWrite => 13,
            Access::RemoteAtomic => 14,
        };
        self.flags & (1 << bit) != 0
    }

    fn covers(&self, address: u64, length: u64) -> bool {
        let end = address
            .checked_sub(self.start)
            .and_then(|offset| offset.checked_add(length));
        end.is_some_and(|end| end <= self.length)
    }
}

/// A queue's buffer: a region that the card uses on behalf of a PD.
#[derive(Clone, Copy, Debug)]
pub struct Buffer {
    pub key: u32,
    pub pd: u32,
}

/// A ring of 32-byte entries that the card fills: an EQ or a CQ.
#[derive(Clone, Copy, Debug)]
pub struct Ring {
    pub buffer: Buffer,
    /// Its address in the region. The Linux drivers start at 0.
    pub start: u64,
    pub size: u32,
}

impl Ring {
    pub const ENTRY_SIZE: usize = 32;
    /// iPXE's flags in the context: not translated, and not armed.
    pub const FIRED: u32 = 0xa00;
    const OWNER: usize = 31;
    const CARD_OWNS: u8 = 0x80;

    /// The bits of the context that hold the start, if the card takes one.
    pub fn start_field(board: &Board) -> &'static Defined {
        board.by_rules(&[], &[(0x04, !0), (0x08, !0x1f)])
    }

    fn offset(&self, index: u32) -> u64 {
        let offset = u64::from(index % self.size) * Self::ENTRY_SIZE as u64;
        self.start.wrapping_add(offset)
    }
}

impl From<Aborted> for Denied {
    fn from(_: Aborted) -> Self {
        Denied
    }
}

fn changed_translation(key: u32, page: usize) -> String {
    format!("translation {page} of key {key:#x} changed while the key was open or not yet synced")
}

impl Card {
    /// Checks the mailbox of SW2HW_MPT.
    pub fn check_new_region(&mut self, index: u32, entry: &Block) -> Result<Region, Refusal> {
        entry.check_reserved(&[DEFINED, self.board.by_rules(&[], LENIENT)].concat())?;
        let (flags, always) = (entry.u32(0x00), self.board.by_rules(ALWAYS, IS_REGION));
        ensure!(
            flags & always == always,
            "flags {flags:#x} lack a fixed bit"
        );
        self.decode_region(index, entry)
    }

    /// Decodes and checks an MPT entry, and reads its translations.
    pub fn decode_region(&mut self, index: u32, entry: &Block) -> Result<Region, Refusal> {
        let mut region = Region {
            flags: entry.u32(0x00),
            page_size: PAGE << entry.field(0x04, 0x1f),
            key: entry.u32(KEY),
            pd: entry.u24(0x0c),
            start: entry.u64(0x10),
            length: entry.u64(0x18),
            table: entry.u64(0x2c),
            pages: Vec::new(),
        };
        let (key, layout) = (region.key, &self.chip.layout);
        ensure!(
            region.page_size <= 1 << 31,
            "pages of {:#x} bytes",
            region.page_size
        );
        ensure!(
            layout.regions.index(key) == index,
            Status::BadIndex,
            "key {key:#x} does not belong to entry {index:#x}"
        );
        ensure!(
            !layout.fast_keys || (key >> 23) & 1 == (key >> 3) & 1,
            "bit 23 of key {key:#x} does not repeat bit 3, as INIT_HCA promised"
        );
        self.check_pd(region.pd)?;
        if region.flags & PHYSICAL == 0 {
            region.pages = self.read_translations(&region)?;
        }
        Ok(region)
    }

    /// The C driver uses all 24 bits of the number, although mem-free firmware offers 23.
    pub fn check_pd(&self, pd: u32) -> Result<(), String> {
        match pd >= self.board.by_mode(0, 4) {
            true => Ok(()),
            false => Err(format!("PD {pd:#x} is reserved")),
        }
    }

    /// Checks that each page of a new region has a sound translation, and returns them.
    fn read_translations(&mut self, region: &Region) -> Result<Vec<u64>, Refusal> {
        let (first, size) = (region.table, region.page_size);
        let span = (region.start % size).saturating_add(region.length);
        let length = span.div_ceil(size) * 8;
        ensure!(
            first >= self.chip.layout.translations && length <= 1 << 30,
            "{length:#x} bytes of translations at {first:#x} are reserved or out of range"
        );
        let mut pages = Vec::new();
        for (at, part) in pieces(first, length as usize, PAGE) {
            let entries = self.bus.read_context("a translation", at, part.len())?;
            for offset in (0..part.len()).step_by(8) {
                let (page, entry) = ((part.start + offset) / 8, entries.u64(offset));
                ensure!(
                    entry % size == PRESENT,
                    "page {page} has the translation {entry:#x}: absent, or not aligned to {size:#x}"
                );
                pages.push(entry);
            }
        }
        Ok(pages)
    }

    /// Checks that the translations of a key that leaves the cache are still those that it had.
    pub fn check_translations_kept(&mut self, region: &Region) {
        let length = 8 * region.pages.len();
        if let Ok(found) = self.bus.read_context("a translation", region.table, length) {
            let mut pages = region.pages.iter().enumerate();
            if let Some(page) = pages.position(|(page, &known)| found.u64(8 * page) != known) {
                self.bus.complain(changed_translation(region.key, page));
            }
        }
    }

    pub fn write_mtt(&mut self, request: &Request) -> Outcome {
        let (first, count) = (request.inbox.u64(0), request.modifier);
        ensure!(count % 2 == 0, "an odd number of entries, {count}");
        ensure!(request.inbox.u64(8) == 0, "the reserved second word is set");
        ensure!(
            first % 8 == 0 && first >= self.chip.layout.translations,
            "address {first:#x} is reserved or unaligned"
        );
        self.bus
            .write_context("a translation", first, &request.inbox.0[16..])?;
        Ok(Reply::None)
    }

    /// A key of a work request or a packet, in the form that an MPT entry holds.
    fn entry_key(&self, key: u32) -> u32 {
        self.board.by_mode(key, key.rotate_right(8))
    }

    /// Checks that `buffer`'s PD may use its key for this access.
    pub fn check_access(
        &mut self,
        buffer: Buffer,
        at: u64,
        length: u64,
        access: Access,
    ) -> Result<(), Denied> {
        let region = self.look_up(self.entry_key(buffer.key))?;
        let allowed = region.pd == buffer.pd && region.grants(access) && region.covers(at, length);
        allowed.then_some(()).ok_or(Denied)
    }

    /// The bus addresses of a range that has passed [`Card::check_access`].
    fn translate(
        &mut self,
        key: u32,
        at: u64,
        length: usize,
    ) -> Result<Vec<(u64, Range<usize>)>, Denied> {
        let key = self.entry_key(key);
        let region = self
            .chip
            .tpt
            .region(self.chip.layout.regions.index(key), key)?;
        if region.flags & PHYSICAL != 0 {
            return Ok(vec![(at, 0..length)]);
        }
        let size = region.page_size;
        let offset = at.wrapping_sub(region.start - region.start % size);
        let translated = pieces(offset, length, size).map(|(offset, part)| {
            let page = (offset / size) as usize;
            let cached = *region.pages.get(page).ok_or(Denied)?;
            let address = region.table + 8 * page as u64;
            let fresh = self.bus.read_context("a translation", address, 8)?.u64(0);
            if fresh != cached {
                self.bus.complain(changed_translation(key, page));
            }
            let entry = match self.quirks.caching {
                Caching::All => cached,
                Caching::Entries | Caching::None => fresh,
            };
            match entry % size {
                PRESENT => Ok((entry - PRESENT + offset % size, part)),
                _ => Err(Denied),
            }
        });
        translated.collect()
    }

    pub fn read_region(&mut self, key: u32, at: u64, data: &mut [u8]) -> Result<(), Denied> {
        for (address, part) in self.translate(key, at, data.len())? {
            self.bus
                .read("reading a region", address, &mut data[part])?;
        }
        Ok(())
    }

    pub fn write_region(&mut self, key: u32, at: u64, data: &[u8]) -> Result<(), Denied> {
        for (address, part) in self.translate(key, at, data.len())? {
            self.bus.write("writing a region", address, &data[part])?;
        }
        Ok(())
    }

    /// Reads a work queue entry or an address vector.
    pub fn fetch(&mut self, buffer: Buffer, at: u64, length: usize) -> Result<Block, Denied> {
        self.check_access(buffer, at, length as u64, Access::LocalRead)?;
        let mut block = Block::zeroed(length);
        self.read_region(buffer.key, at, &mut block.0)?;
        Ok(block)
    }

    pub fn check_ring(&mut self, ring: Ring) -> Result<(), String> {
        let length = u64::from(ring.size) * Ring::ENTRY_SIZE as u64;
        let Buffer { key, pd } = ring.buffer;
        let start = ring.start;
        self.check_access(ring.buffer, start, length, Access::LocalWrite)
            .map_err(|Denied| {
                format!(
                    "key {key:#x} does not let PD {pd:#x} write {length:#x} bytes from {start:#x}"
                )
            })
    }

    /// Writes an entry, the owner's byte last. Returns whether software had handed the slot back.
    pub fn write_ring(&mut self, ring: Ring, index: u32, entry: &Block) -> Result<bool, Denied> {
        let (key, at) = (ring.buffer.key, ring.offset(index));
        self.check_access(ring.buffer, at, Ring::ENTRY_SIZE as u64, Access::LocalWrite)?;
        let mut owner = [0];
        self.read_region(key, at + Ring::OWNER as u64, &mut owner)?;
        self.write_region(key, at, &entry.0[..Ring::OWNER])?;
        self.write_region(
            key,
            at + Ring::OWNER as u64,
            &[entry.u8(Ring::OWNER) & !Ring::CARD_OWNS],
        )?;
        Ok(owner[0] & Ring::CARD_OWNS != 0)
    }
}
