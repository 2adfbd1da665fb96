// SPDX-License-Identifier: GPL-2.0

//! The pages of the region that covers all memory.

#![allow(clippy::single_range_in_vec_init, reason = "a map of one range")]

use crate::hw::ram::{overlaps, PageList};
use std::ops::Range;

/// The page numbers of the whole region.
fn pages(ram: &[Range<u64>], huge: &[Range<u64>]) -> Option<Vec<u64>> {
    let list = PageList::new(ram, huge, 0x1000)?;
    let indices = list.batches().flatten();
    let pages: Vec<u64> = indices.map(|index| list.address(index) >> 12).collect();
    assert_eq!(list.length(), 0x1000 * pages.len() as u64);
    Some(pages)
}

#[test]
fn holes_are_filled_with_the_first_page() {
    let map = [0x1800..0x2800, 0x5000..0x6001];
    assert_eq!(pages(&map, &[]).unwrap(), [1, 1, 2, 1, 1, 5, 6]);
}

#[test]
fn huge_pages_are_holes_and_the_region_ends_before_the_last() {
    let huge = [0..0x1000, 0x3000..0x5000, 0x6000..0x9000];
    assert_eq!(pages(&[0..0x9000], &huge).unwrap(), [1, 1, 2, 1, 1, 5]);
    assert_eq!(pages(&[0x3000..0x5000], &huge), None);
    assert_eq!(pages(&[], &[]), None);
}

#[test]
fn a_segment_overlaps_only_with_a_byte_of_its_own() {
    let segments = [(0, 16), (0, 17), (31, 1), (32, 1), (20, 0), (8, u64::MAX)];
    assert_eq!(
        segments.map(|(start, length)| overlaps(&[16..32], start, length)),
        [false, true, true, false, false, true]
    );
}

#[test]
fn no_call_has_one_page_unless_the_region_has() {
    let counts = |total: u64| -> Vec<u64> {
        let ram = [0..total << 24];
        let list = PageList::new(&ram, &[], 1 << 24).unwrap();
        assert!(list.batches().flatten().eq(0..total));
        let batches = list.batches();
        batches.map(|batch| batch.end - batch.start).collect()
    };
    assert_eq!(counts(1), [1]);
    assert_eq!(counts(512), [512]);
    assert_eq!(counts(513), [511, 2]);
    assert_eq!(counts(514), [512, 2]);
    assert_eq!(counts(1025), [512, 511, 2]);
}
