// SPDX-License-Identifier: GPL-2.0

//! The multicast group table (MGM): a hash table with chains, which the driver maintains.

use std::iter;

use crate::block::Block;
use crate::bus::Aborted;
use crate::card::Card;
use crate::firmware::{Outcome, Refusal, Reply, Request, Status, ensure};

/// The largest that INIT_HCA may ask for.
pub const ENTRY_SIZE: usize = 0x100;
pub const NEXT: u32 = !0x3f;
const GID: usize = 0x10;
pub const FIRST_MEMBER: usize = 0x20;
const IS_MEMBER: u32 = 1 << 31;

/// The QPs of an entry. The first word that is not a member ends the list.
fn members(entry: &Block) -> impl Iterator<Item = u32> {
    let words = (FIRST_MEMBER..entry.0.len())
        .step_by(4)
        .map(|at| entry.u32(at));
    words
        .take_while(|word| word & IS_MEMBER != 0)
        .map(|word| word & !IS_MEMBER)
}

impl Card {
    /// Assumed: INIT_HCA clears the hash table, since drivers read entries that they never wrote,
    /// and may leave anything in the overflow area.
    pub fn clear_groups(&mut self) -> Result<(), Aborted> {
        let (table, buckets) = (self.chip.layout.groups, self.chip.layout.group_hash_size);
        let size = table.entry_size as usize;
        let (empty, mut junk) = (Block::zeroed(size), Block::zeroed(size));
        self.quirks.litter_range(&mut junk, 0..size);
        (0..table.entries).try_for_each(|index| {
            let entry = if index < buckets.into() {
                &empty
            } else {
                &junk
            };
            self.bus
                .write_context("the multicast table", table.address(index), &entry.0)
        })
    }

    /// The real function is unknown. This one spreads, yet lets a test make chains: GIDs collide
    /// if they have the same bytes in another order.
    fn hash(&self, gid: &[u8]) -> u32 {
        let mut bytes = gid.to_vec();
        bytes.sort_unstable();
        self.quirks.scramble(&bytes) % u32::from(self.chip.layout.group_hash_size)
    }

    pub fn mgid_hash(&mut self, request: &Request) -> Outcome {
        let unused = u64::from(self.quirks.junk()) << 16;
        Ok(Reply::Immediate(
            unused | u64::from(self.hash(&request.inbox.0)),
        ))
    }

    fn group_index(&self, request: &Request) -> Result<u32, Refusal> {
        ensure!(
            request.modifier < self.chip.layout.groups.entries,
            Status::BadIndex,
            "no such entry"
        );
        Ok(request.modifier)
    }

    fn read_group(&mut self, index: u32) -> Result<Block, Aborted> {
        let table = self.chip.layout.groups;
        self.bus
            .read_context(table.name, table.address(index), table.entry_size as usize)
    }

    pub fn read_mgm(&mut self, request: &Request) -> Outcome {
        Ok(Reply::Mailbox(self.read_group(self.group_index(request)?)?))
    }

    pub fn write_mgm(&mut self, request: &Request) -> Outcome {
        let (index, layout) = (self.group_index(request)?, self.chip.layout);
        let entry = &request.inbox.part(0, layout.groups.entry_size as usize);
        entry.part(0, GID).check_reserved(&[(0, NEXT)])?;
        let next = entry.field(0, NEXT);
        ensure!(
            next == 0 || (layout.group_hash_size.into()..layout.groups.entries).contains(&next),
            "the next entry, {next:#x}, is not in the overflow area"
        );
        self.bus
            .write_context(layout.groups.name, layout.groups.address(index), &entry.0)?;
        let summary = (next, members(entry).count());
        self.chip.groups.insert(index, summary);
        Ok(Reply::None)
    }

    /// How many attachments the table holds. An entry that no chain leads to holds none.
    pub fn group_members(&self) -> usize {
        let groups = &self.chip.groups;
        let successor = |&&(next, _): &&(u32, usize)| groups.get(&next).filter(|_| next != 0);
        groups
            .iter()
            .filter(|(index, _)| **index < self.chip.layout.group_hash_size.into())
            .flat_map(|(_, bucket)| iter::successors(Some(bucket), successor).take(groups.len()))
            .map(|(_, members)| members)
            .sum()
    }

    /// The QPs that are attached to a group.
    pub fn group(&mut self, gid: &[u8; 16]) -> Vec<u32> {
        if self.chip.layout.group_hash_size == 0 {
            return Vec::new();
        }
        let mut index = self.hash(gid);
        for _ in 0..self.chip.layout.groups.entries {
            let Ok(entry) = self.read_group(index) else {
                return Vec::new();
            };
            if entry.array(GID) == *gid {
                return members(&entry).collect();
            }
            index = entry.field(0, NEXT);
            if index == 0 {
                return Vec::new();
            }
        }
        self.bus.complain("a multicast hash chain is a loop".into());
        Vec::new()
    }
}
