// SPDX-License-Identifier: GPL-2.0

//! Memory regions and windows.

use std::ops::Range;
use std::sync::Arc;

use transport::{Access, Denied};

use crate::Ehca;
use crate::hcall::{Call, Kind, Outcome, Refusal, require, status, unknown};
use crate::layout::{Block, bits, ending_at};

const LOCAL_WRITE: u32 = 0x80_0000;
const REMOTE_WRITE: u32 = 0x40_0000;
const REMOTE_READ: u32 = 0x20_0000;
const REMOTE_ATOMIC: u32 = 0x10_0000;
const WINDOW_BIND: u32 = 0x08_0000;
const HIGH_PERFORMANCE: u32 = 1;
const PAGE_CODE_SHIFT: u32 = 24;
const PAGE_CODE: u32 = 3 << PAGE_CODE_SHIFT;
const PAGES_PER_CALL: u64 = 512;

/// A key is its region's number and a bit that tells the R_Key from the L_Key.
fn keys(handle: u64) -> (u32, u32) {
    let lkey = (handle as u32) << 1;
    (lkey, lkey | 1)
}

fn handle_of(key: u32) -> u64 {
    Kind::Mr.handle(key >> 1)
}

#[derive(Clone, Debug)]
pub(crate) struct Region {
    start: u64,
    length: u64,
    /// The rights, and the code of the page size.
    access: u32,
    domain: u32,
    /// Regions that are shared hold the same list.
    pages: Arc<Vec<u64>>,
}

impl Region {
    fn page_code(&self) -> u32 {
        self.access >> PAGE_CODE_SHIFT
    }

    fn page_size(&self) -> u64 {
        4096 << (4 * self.page_code())
    }

    fn page_count(&self) -> u64 {
        (self.start % self.page_size() + self.length).div_ceil(self.page_size())
    }

    fn missing_pages(&self) -> u64 {
        self.page_count() - self.pages.len() as u64
    }

    fn allows(&self, address: u64, length: u64, access: Access) -> bool {
        let right = match access {
            Access::LocalRead => 0,
            Access::LocalWrite => LOCAL_WRITE,
            Access::RemoteRead => REMOTE_READ,
            Access::RemoteWrite => REMOTE_WRITE,
            Access::RemoteAtomic => REMOTE_ATOMIC,
        };
        let inside = address
            .checked_sub(self.start)
            .and_then(|offset| offset.checked_add(length))
            .is_some_and(|end| end <= self.length);
        inside && self.access & right == right && self.missing_pages() == 0
    }

    /// Splits an allowed range at page boundaries, into physical addresses and parts of a buffer.
    fn pieces(&self, address: u64, length: usize) -> impl Iterator<Item = (u64, Range<usize>)> {
        let size = self.page_size();
        let first = address - self.start + self.start % size;
        let mut done = 0;
        std::iter::from_fn(move || {
            let offset = first + done as u64;
            let part = done..length.min(done + (size - offset % size) as usize);
            done = part.end;
            (!part.is_empty()).then(|| (self.pages[(offset / size) as usize] + offset % size, part))
        })
    }
}

fn domain(word: u64) -> Outcome<u32> {
    u32::try_from(word).map_err(|_| {
        Refusal::misuse(
            status::PARAMETER,
            format!("the protection domain {word:#x} is too wide"),
        )
    })
}

impl Ehca {
    fn region(&self, handle: u64) -> Outcome<&Region> {
        self.regions
            .get(&handle)
            .ok_or_else(|| unknown("region", handle))
    }

    /// A region with no page yet. The access word is in the upper half of `controls`.
    fn describe_region(
        &self,
        start: u64,
        length: u64,
        controls: u64,
        domain: u32,
    ) -> Outcome<Region> {
        const KNOWN: u32 = PAGE_CODE
            | LOCAL_WRITE
            | REMOTE_WRITE
            | REMOTE_READ
            | REMOTE_ATOMIC
            | WINDOW_BIND
            | HIGH_PERFORMANCE;
        let access = bits(controls, 0, 31) as u32;
        let region = Region {
            start,
            length,
            access,
            domain,
            pages: Arc::default(),
        };
        require!(
            controls & !ending_at(31, KNOWN) == 0,
            status::MEM_ACCESS_PARM,
            "reserved bits are set in the access word {controls:#x}"
        );
        require!(
            region.page_code() == 0 || !self.board.first_generation,
            status::MEM_ACCESS_PARM,
            "this adapter has only 4 KiB pages"
        );
        require!(
            access & (REMOTE_WRITE | REMOTE_ATOMIC) == 0 || access & LOCAL_WRITE != 0,
            status::MEM_ACCESS_PARM,
            "remote writes need local writes too"
        );
        // No violation: the former driver asked for all memory without a look at the limit.
        require!(
            length <= self.max_region_size() || self.faults.understates_regions,
            status::MLENGTH_PARM
        );
        require!(
            length != 0 && start.checked_add(length - 1).is_some(),
            status::MLENGTH_PARM
        );
        Ok(region)
    }

    fn add_region(&mut self, call: &mut Call, region: Region) {
        let handle = Kind::Mr.handle(self.new_number(Kind::Mr));
        let (lkey, rkey) = keys(handle);
        call.out[4] = handle;
        call.out[6] = lkey.into();
        call.out[7] = rkey.into();
        self.regions.insert(handle, region);
    }

    pub(crate) fn allocate_region(&mut self, call: &mut Call) -> Outcome {
        call.ends_at(9)?;
        require!(
            call.r[5] == Kind::Mr as u64,
            status::PARAMETER,
            "reserved bits are set in {:#x}",
            call.r[5]
        );
        let region = self.describe_region(call.r[6], call.r[7], call.r[8], domain(call.r[9])?)?;
        self.add_region(call, region);
        Ok(())
    }

    /// A window can be had and freed, but nothing binds it.
    pub(crate) fn allocate_window(&mut self, call: &mut Call) -> Outcome {
        call.ends_at(6)?;
        domain(call.r[6])?;
        let handle = Kind::Window.handle(self.new_number(Kind::Window));
        call.out[4] = handle;
        call.out[7] = keys(handle).1.into();
        self.windows.insert(handle);
        Ok(())
    }

    fn read_page_list(&mut self, address: u64, count: u64) -> Outcome<Vec<u64>> {
        require!(
            count <= PAGES_PER_CALL,
            status::PARAMETER,
            "{count} pages do not fit one list"
        );
        let mut list = vec![0; count as usize * 8];
        self.bus.read("a page list", address, &mut list)?;
        Ok(list.chunks(8).map(|entry| entry.u64(0)).collect())
    }

    fn check_pages(&self, pages: &[u64], size: u64) -> Outcome {
        for &page in pages {
            require!(
                page % size == 0,
                status::MEM_PARM,
                "page {page:#x} is not aligned to {size:#x}"
            );
            let last = page + (size - 1);
            // The map of an x86 guest has edges within a large page.
            require!(
                self.bus.is_memory(page) || self.bus.is_memory(last),
                status::MEM_PARM,
                "page {page:#x} is in a hole of the guest's memory"
            );
            let overlaps = |block: &Range<u64>| block.start <= last && page < block.end;
            require!(
                !self.faults.huge_blocks.iter().any(overlaps),
                status::MEM_PARM,
                "page {page:#x} is in a block of 16 GiB pages"
            );
        }
        Ok(())
    }

    pub(crate) fn register_region_pages(&mut self, call: &mut Call) -> Outcome {
        let [controls, handle, count] = [call.r[5], call.r[6], call.r[8]];
        let region = self.region(handle)?;
        let (missing, size) = (region.missing_pages(), region.page_size());
        require!(
            controls == u64::from(region.page_code()) << 8,
            status::PARAMETER,
            "{controls:#x} is not the region's page size"
        );
        require!(
            (1..=missing).contains(&count),
            status::PARAMETER,
            "the region lacks {missing} pages, not {count}"
        );
        // Drivers have passed both the page and a list of it, and only one can be right.
        require!(
            count != 1 || region.page_count() == 1,
            status::PARAMETER,
            "a region of {} pages takes no list of one",
            region.page_count()
        );
        let pages = if count == 1 {
            vec![call.r[7]]
        } else {
            self.read_page_list(call.page(7)?, count)?
        };
        self.check_pages(&pages, size)?;
        call.registered(count == missing);
        if let Some(region) = self.regions.get_mut(&handle) {
            Arc::make_mut(&mut region.pages).extend(pages);
        }
        Ok(())
    }

    pub(crate) fn share_region(&mut self, call: &mut Call) -> Outcome {
        let original = self.region(call.r[5])?;
        let start = call.r[6];
        let mut region =
            self.describe_region(start, original.length, call.r[7], domain(call.r[8])?)?;
        require!(
            original.missing_pages() == 0,
            status::MR_CONDITION,
            "the region still lacks pages"
        );
        require!(
            start.abs_diff(original.start) % original.page_size() == 0,
            status::MEM_PARM,
            "{start:#x} is elsewhere in its page than the region's start"
        );
        require!(
            region.page_code() == original.page_code(),
            status::MEM_ACCESS_PARM,
            "the page size code is {}, but the region's is {}",
            region.page_code(),
            original.page_code()
        );
        region.pages = original.pages.clone();
        self.check_quota(Kind::Mr)?;
        self.add_region(call, region);
        Ok(())
    }

    pub(crate) fn reregister_region(&mut self, call: &mut Call) -> Outcome {
        let handle = call.r[5];
        require!(
            Arc::strong_count(&self.region(handle)?.pages) == 1,
            status::MR_CONDITION
        );
        let domain = call.r[8] as u32;
        let mut region =
            self.describe_region(call.r[6], call.r[7], call.r[8] ^ u64::from(domain), domain)?;
        region.pages = Arc::new(self.read_page_list(call.page(9)?, region.page_count())?);
        self.check_pages(&region.pages, region.page_size())?;
        let (lkey, rkey) = keys(handle);
        call.out[5] = region.start;
        call.out[6] = lkey.into();
        call.out[7] = rkey.into();
        self.regions.insert(handle, region);
        Ok(())
    }

    pub(crate) fn query_region(&mut self, call: &mut Call) -> Outcome {
        let region = self.region(call.r[5])?;
        let (lkey, rkey) = keys(call.r[5]);
        call.out[4] = region.length;
        call.out[5] = region.start;
        call.out[8] = ending_at(31, region.access);
        call.out[9] = ending_at(31, lkey) | u64::from(rkey);
        Ok(())
    }

    pub(crate) fn check_access(
        &self,
        domain: u32,
        key: u32,
        address: u64,
        length: u64,
        access: Access,
    ) -> Result<(), Denied> {
        let handle = handle_of(key);
        let region = self.regions.get(&handle).ok_or(Denied)?;
        let (lkey, rkey) = keys(handle);
        let expected = if matches!(access, Access::LocalRead | Access::LocalWrite) {
            lkey
        } else {
            rkey
        };
        (key == expected && region.domain == domain && region.allows(address, length, access))
            .then_some(())
            .ok_or(Denied)
    }

    /// Reads a range that [`Self::check_access`] has passed.
    pub(crate) fn read_region(
        &mut self,
        key: u32,
        address: u64,
        buffer: &mut [u8],
    ) -> Result<(), Denied> {
        let mut pieces = self
            .regions
            .get(&handle_of(key))
            .ok_or(Denied)?
            .pieces(address, buffer.len());
        pieces
            .try_for_each(|(at, part)| self.bus.read("a region's page", at, &mut buffer[part]))
            .map_err(|_| Denied)
    }

    /// Writes a range that [`Self::check_access`] has passed.
    pub(crate) fn write_region(
        &mut self,
        key: u32,
        address: u64,
        data: &[u8],
    ) -> Result<(), Denied> {
        let mut pieces = self
            .regions
            .get(&handle_of(key))
            .ok_or(Denied)?
            .pieces(address, data.len());
        pieces
            .try_for_each(|(at, part)| self.bus.write("a region's page", at, &data[part]))
            .map_err(|_| Denied)
    }
}
