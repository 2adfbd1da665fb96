// SPDX-License-Identifier: GPL-2.0

//! The page list of the region that covers all memory.

use super::PAGE_SIZE;
use core::ops::Range;

/// How many addresses a control block holds.
const PAGES_PER_CALL: u64 = (PAGE_SIZE / size_of::<u64>()) as u64;

/// Whether any of `ranges` has a byte of the `length` at `start`.
pub(crate) fn overlaps(ranges: &[Range<u64>], start: u64, length: u64) -> bool {
    let end = start.saturating_add(length);
    let shares = |range: &Range<u64>| range.start.max(start) < range.end.min(end);
    ranges.iter().any(shares)
}

/// The partition's memory, from address 0, in the pages of a region.
///
/// Firmware has only ever been given ordinary pages: RAM outside the blocks that back 16 GiB huge
/// pages. The first of them stands in for every page that is not one. Each ordinary page then lies
/// at its own address within the region, and no address in a work request needs translating.
pub(crate) struct PageList<'a> {
    ram: &'a [Range<u64>],
    huge: &'a [Range<u64>],
    page_size: u64,
    /// From the first ordinary page to the last, by index.
    span: Range<u64>,
}

impl<'a> PageList<'a> {
    /// Fails if there is no ordinary page. `page_size` must not be 0.
    pub(crate) fn new(
        ram: &'a [Range<u64>],
        huge: &'a [Range<u64>],
        page_size: u64,
    ) -> Option<Self> {
        let end = ram.iter().map(|range| range.end).max()?;
        let mut list = Self {
            ram,
            huge,
            page_size,
            span: 0..end.div_ceil(page_size),
        };
        let mut ordinary = list.span.clone().filter(|index| list.is_ordinary(*index));
        let first = ordinary.next()?;
        list.span = first..ordinary.next_back().unwrap_or(first) + 1;
        Some(list)
    }

    fn is_ordinary(&self, index: u64) -> bool {
        let (start, size) = (index * self.page_size, self.page_size);
        overlaps(self.ram, start, size) && !overlaps(self.huge, start, size)
    }

    /// The length of the region, in bytes.
    pub(crate) fn length(&self) -> u64 {
        self.span.end.saturating_mul(self.page_size)
    }

    /// The physical address to register as page `index`.
    pub(crate) fn address(&self, index: u64) -> u64 {
        let page = if self.is_ordinary(index) {
            index
        } else {
            self.span.start
        };
        page * self.page_size
    }

    /// The pages of each `H_REGISTER_RPAGES`.
    ///
    /// Whether firmware takes a single page as a list or as the page itself is not known, so no
    /// call has just one unless the region has.
    pub(crate) fn batches(&self) -> impl Iterator<Item = Range<u64>> {
        let (mut next, total) = (0, self.span.end);
        core::iter::from_fn(move || {
            let first = next;
            next += match total - first {
                0 => return None,
                left if left == PAGES_PER_CALL + 1 => PAGES_PER_CALL - 1,
                left => left.min(PAGES_PER_CALL),
            };
            Some(first..next)
        })
    }
}
