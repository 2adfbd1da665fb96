// SPDX-License-Identifier: GPL-2.0

//! The page list of the region that covers all memory.

use core::ops::Range;

/// How many pages of `size` bytes reach from address 0 to the end of `ram`.
pub(crate) fn page_count(ram: &[Range<u64>], size: u64) -> u64 {
    let end = ram.iter().map(|range| range.end).max().unwrap_or(0);
    end.div_ceil(size)
}

/// The physical address to register as page `index`.
///
/// Firmware takes only pages that the partition owns. Where the memory map has a hole, the first
/// page of RAM stands in. Every real page then lies at its own address within the region, and no
/// address in a work request needs translating.
pub(crate) fn page_address(ram: &[Range<u64>], size: u64, index: u64) -> u64 {
    let start = index * size;
    let overlaps = |range: &Range<u64>| range.start / size <= index && start < range.end;
    match ram.first() {
        Some(first) if !ram.iter().any(overlaps) => first.start / size * size,
        _ => start,
    }
}
