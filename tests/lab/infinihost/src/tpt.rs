// SPDX-License-Identifier: GPL-2.0

//! The translation and protection table (TPT): MPT entries in context memory, and the card's cache.
//!
//! SW2HW_MPT leaves an entry in memory. With the option `fast-registration` the host may mark it as
//! its own, rewrite it and open it again without a command. The model remembers each key from its
//! first use until the end of a SYNC_TPT that began after the key had left memory. That memory is
//! the cache, and is also what the host's writes are judged by.

use std::collections::HashMap;
use std::str::FromStr;

use transport::Denied;

use crate::block::{Block, Defined};
use crate::bus::PAGE;
use crate::card::Card;
use crate::firmware::{Outcome, Refusal, Reply, Request, Status, ensure};
use crate::region::{ENTRY_SIZE, KEY, RIGHTS, Region};

/// The values of an entry's first byte.
const OPEN: u8 = 0x00;
const MARKED: u8 = 0xf0;
/// Where an entry in memory repeats its key.
const LKEY: usize = 0x20;

/// What the host may change in a marked entry.
const HOST_FIELDS: &Defined = &[
    (0x00, 0xff00_0000 | RIGHTS),
    (0x04, 0x1f), // Page size.
    (KEY, !0),
    (0x10, !0), // Start.
    (0x14, !0),
    (0x18, !0), // Length.
    (0x1c, !0),
    (LKEY, !0),
];
/// Reserved bits beside the rights and the page size. Assumed: firmware may use them.
const FIRMWARE_BITS: &Defined = &[(0x00, 0x00fd_00ff), (0x04, 0xffff_ff00)];

/// What the card goes on using after the host has changed it in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caching {
    All,
    /// MPT entries, but not their translations.
    Entries,
    None,
}

impl FromStr for Caching {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text {
            "all" => Ok(Self::All),
            "entries" => Ok(Self::Entries),
            "none" => Ok(Self::None),
            _ => Err("the choices are all, entries and none"),
        }
    }
}

/// A key as the card found it at its first use.
struct Cached {
    entry: Block,
    region: Region,
    /// The serial number of the first SYNC_TPT that began with the key gone from memory.
    gone_at: Option<u64>,
}

/// An MPT entry that SW2HW_MPT has set up.
struct Slot {
    /// As that command left it in memory.
    given: Block,
    keys: Vec<Cached>,
}

/// The entries by their index. One stays here after a mark and a SYNC_TPT, since the host may open
/// it again, until its memory is put to another use.
#[derive(Default)]
pub struct Tpt(HashMap<u32, Slot>);

impl Tpt {
    fn cached(&self, index: u32, key: u32) -> Option<&Cached> {
        let keys = &self.0.get(&index)?.keys;
        keys.iter().find(|cached| cached.region.key == key)
    }

    /// The region of a key, in the form that an entry holds, which has passed [`Card::look_up`].
    pub fn region(&self, index: u32, key: u32) -> Result<&Region, Denied> {
        Ok(&self.cached(index, key).ok_or(Denied)?.region)
    }
}

impl Card {
    pub fn sw2hw_mpt(&mut self, request: &Request) -> Outcome {
        let (index, table) = (request.modifier, self.chip.layout.regions);
        let region = self.check_new_region(index, &request.inbox)?;
        self.reclaim_entry(index)?;
        let mut entry = request.inbox.clone();
        entry.set_u8(0, OPEN);
        entry.set_u32(LKEY, region.key);
        self.quirks.litter(&mut entry, FIRMWARE_BITS);
        self.install(table, index, &entry)?;
        self.counters.newest_region_pages = region.pages.len() as u64;
        let slot = Slot {
            given: entry.clone(),
            keys: Vec::new(),
        };
        self.chip.tpt.0.insert(index, slot);
        self.cache(index, entry, region);
        Ok(Reply::None)
    }

    pub fn hw2sw_mpt(&mut self, request: &Request) -> Outcome {
        let index = request.modifier;
        if !self.chip.tpt.0.contains_key(&index) {
            return Err(request.missing("region"));
        }
        ensure!(
            !self.is_marked(index),
            Status::BadResourceState,
            "the host has marked the entry as its own"
        );
        if let Ok(Some(entry)) = self.read_entry(index) {
            // A failure has been noted, and the region goes either way.
            let _ = self.judge(index, &entry);
        }
        self.evict(index, |_| true);
        self.forget_entry(index);
        Ok(match request.variant {
            0 => Reply::Mailbox(Block::zeroed(ENTRY_SIZE)),
            _ => Reply::None,
        })
    }

    /// Notes which keys the SYNC_TPT that has just arrived covers.
    pub fn begin_sync(&mut self, serial: u64) {
        for index in self.cached_entries() {
            let Ok(entry) = self.read_entry(index) else {
                continue;
            };
            if let Some(entry) = &entry {
                // A failure has been noted.
                let _ = self.judge(index, entry);
            }
            let open = entry.map(|entry| entry.u32(KEY));
            let slot = self.chip.tpt.0.get_mut(&index);
            for cached in slot.into_iter().flat_map(|slot| &mut slot.keys) {
                if open != Some(cached.region.key) {
                    cached.gone_at.get_or_insert(serial);
                }
            }
        }
    }

    /// Ends a SYNC_TPT. Keys that were open when it began stay cached.
    pub fn sync_tpt(&mut self, request: &Request) -> Outcome {
        let is_covered = |cached: &Cached| cached.gone_at.is_some_and(|at| at <= request.serial);
        for index in self.cached_entries() {
            self.evict(index, is_covered);
        }
        Ok(Reply::None)
    }

    /// Finds the region of a key, in the form that an entry holds, in memory or in the cache.
    pub fn look_up(&mut self, key: u32) -> Result<&Region, Denied> {
        let index = self.chip.layout.regions.index(key);
        if !self.chip.tpt.0.contains_key(&index) {
            return Err(Denied);
        }
        let is_cached = self.chip.tpt.cached(index, key).is_some();
        match self.read_entry(index)? {
            Some(entry) if entry.u32(KEY) == key => {
                self.judge(index, &entry)?;
                if !is_cached {
                    self.open(index, entry)?;
                }
            }
            _ if is_cached && self.quirks.caching != Caching::None => {
                self.counters.stale_key_uses += 1
            }
            _ => return Err(Denied),
        }
        self.chip.tpt.region(index, key)
    }

    /// How many entries are open, or have a key that no SYNC_TPT has covered.
    pub fn regions(&self) -> usize {
        let indices = self.chip.tpt.0.keys();
        indices.filter(|&&index| !self.is_free(index)).count()
    }

    /// Lets go of the entries in a page of ICM that the host has taken back without HW2SW_MPT.
    pub fn reclaim_entries_in(&mut self, page: u64) -> Result<(), Refusal> {
        (page * PAGE..(page + 1) * PAGE)
            .step_by(ENTRY_SIZE)
            .try_for_each(|address| match self.entry_at(address) {
                Some(index) => self.reclaim_entry(index),
                None => Ok(()),
            })
    }

    /// Lets go of all entries that the host has taken back without HW2SW_MPT.
    pub fn reclaim_entries(&mut self) {
        let mut indices: Vec<_> = self.chip.tpt.0.keys().copied().collect();
        indices.retain(|&index| self.is_free(index));
        indices
            .into_iter()
            .for_each(|index| self.forget_entry(index));
    }

    /// Tavor mode: checks a write to the card's memory that is about to happen.
    pub fn check_table_write(&mut self, offset: u64, data: &[u8]) {
        let address = self.bus.local_range.start.wrapping_add(offset);
        let Some(index) = self.entry_at(address) else {
            return;
        };
        if !self.board.shares_mpt {
            return self.forbid_write(index);
        }
        let mut before = vec![0; data.len()];
        self.bus.read_local(offset, &mut before);
        let place = (address - self.chip.layout.regions.address(index)) as usize;
        let status = usize::from(place == 0);
        if self.is_marked(index) {
            let is_status_alone = data.len() == status;
            let is_idle = place < KEY && !is_status_alone && before == data;
            self.counters.idle_mpt_writes += u64::from(is_idle);
        } else if before.iter().skip(status).ne(data.iter().skip(status)) {
            self.bus.complain(format!(
                "the host changed MPT entry {index:#x} without marking it first"
            ));
        }
    }

    fn forbid_write(&mut self, index: u32) {
        self.bus.complain(format!(
            "the host wrote MPT entry {index:#x}, which takes the option fast-registration"
        ));
    }

    fn entry_at(&self, address: u64) -> Option<u32> {
        let offset = address.checked_sub(self.chip.layout.regions.base)?;
        let index = u32::try_from(offset / ENTRY_SIZE as u64).ok()?;
        self.chip.tpt.0.contains_key(&index).then_some(index)
    }

    fn cached_entries(&self) -> Vec<u32> {
        let slots = self.chip.tpt.0.iter();
        let cached = slots.filter(|(_, slot)| !slot.keys.is_empty());
        cached.map(|(&index, _)| index).collect()
    }

    fn is_marked(&self, index: u32) -> bool {
        let address = self.chip.layout.regions.address(index);
        self.board.shares_mpt && self.bus.peek_context(address) == Some(MARKED)
    }

    fn is_free(&self, index: u32) -> bool {
        let slot = self.chip.tpt.0.get(&index);
        slot.is_some_and(|slot| slot.keys.is_empty()) && self.is_marked(index)
    }

    fn reclaim_entry(&mut self, index: u32) -> Result<(), Refusal> {
        if self.chip.tpt.0.contains_key(&index) && self.is_marked(index) {
            ensure!(
                self.is_free(index),
                Status::BadResourceState,
                "MPT entry {index:#x} is marked, but no SYNC_TPT has covered that"
            );
            self.forget_entry(index);
        }
        Ok(())
    }

    fn forget_entry(&mut self, index: u32) {
        self.chip.tpt.0.remove(&index);
        self.vacate(self.chip.layout.regions, index);
    }

    /// Reads an entry, unless it is marked. The host writes the status last, so it is read first.
    fn read_entry(&mut self, index: u32) -> Result<Option<Block>, Denied> {
        let address = self.chip.layout.regions.address(index);
        if !self.board.shares_mpt {
            let entry = self.bus.read_context("an MPT entry", address, ENTRY_SIZE)?;
            if entry != self.chip.tpt.0.get(&index).ok_or(Denied)?.given {
                self.forbid_write(index);
                return Err(Denied);
            }
            return Ok(Some(entry));
        }
        if self.bus.read_context("an MPT entry", address, 1)?.u8(0) == MARKED {
            return Ok(None);
        }
        let entry = self.bus.read_context("an MPT entry", address, ENTRY_SIZE)?;
        Ok((entry.u8(0) != MARKED).then_some(entry))
    }

    /// Checks that an open entry differs from what the card knows of it only as it may.
    fn judge(&mut self, index: u32, entry: &Block) -> Result<(), Denied> {
        let (tpt, key) = (&self.chip.tpt, entry.u32(KEY));
        let cached = tpt.cached(index, key);
        if cached.is_some_and(|cached| cached.entry == *entry) {
            return Ok(());
        }
        let given = tpt
            .0
            .get(&index)
            .ok_or(Denied)?
            .given
            .words_without(HOST_FIELDS);
        let mut words = entry.words_without(HOST_FIELDS).zip(given);
        let cause = if entry.u8(0) != OPEN {
            format!("gave it the status {:#04x}", entry.u8(0))
        } else if let Some(((at, found), (_, given))) = words.find(|(found, given)| found != given)
        {
            format!(
                "changed the card's bits {:#010x} at offset {at:#x}",
                found ^ given
            )
        } else if cached.is_some() {
            format!("changed it while key {key:#x} was open or not yet synced")
        } else if entry.u32(LKEY) != key {
            format!("did not repeat key {key:#x} at offset {LKEY:#x}")
        } else {
            return Ok(());
        };
        self.bus
            .complain(format!("MPT entry {index:#x}: the host {cause}"));
        Err(Denied)
    }

    /// Takes up a key that the host has written.
    fn open(&mut self, index: u32, entry: Block) -> Result<(), Denied> {
        let region = self.decode_region(index, &entry).map_err(|refusal| {
            if let Some(cause) = refusal.cause {
                self.bus.complain(format!("MPT entry {index:#x}: {cause}"));
            }
            Denied
        })?;
        self.counters.direct_keys += 1;
        self.cache(index, entry, region);
        Ok(())
    }

    fn cache(&mut self, index: u32, entry: Block, region: Region) {
        if let Some(slot) = self.chip.tpt.0.get_mut(&index) {
            if let Some(range) = region.translations() {
                self.chip.holdings.hold(&range);
            }
            slot.keys.push(Cached {
                entry,
                region,
                gone_at: None,
            });
        }
    }

    /// Drops the chosen keys of an entry, whose translations must have lasted until now.
    fn evict(&mut self, index: u32, is_chosen: impl Fn(&Cached) -> bool) {
        let slot = self.chip.tpt.0.get_mut(&index);
        let Some(slot) = slot.filter(|slot| slot.keys.iter().any(&is_chosen)) else {
            return;
        };
        let evicted: Vec<_>;
        (evicted, slot.keys) = slot.keys.drain(..).partition(is_chosen);
        for Cached { region, .. } in evicted {
            self.check_translations_kept(&region);
            if let Some(range) = region.translations() {
                self.chip.holdings.let_go(&range);
            }
        }
    }
}
