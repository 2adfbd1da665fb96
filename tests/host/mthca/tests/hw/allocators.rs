// SPDX-License-Identifier: GPL-2.0

use crate::{
    hw::{
        allocator::{Buddy, NumberAllocator},
        profile::segments_for_ram,
    },
    Random,
};
use std::collections::{BTreeMap, BTreeSet};

fn numbers(count: u32, reserved: u32, bits: u32) -> NumberAllocator<Vec<u64>> {
    NumberAllocator::new(
        vec![0; NumberAllocator::<Vec<u64>>::words(count)],
        count,
        reserved,
        bits,
    )
}

fn buddy(count: u32) -> Buddy<Vec<u64>> {
    Buddy::new(vec![0; Buddy::<Vec<u64>>::words(count)], count)
}

#[test]
fn numbers_are_the_lowest_free_index() {
    for (seed, (count, reserved, bits)) in
        (0..).zip([(32, 1, 0), (256, 64, 24), (256, 70, 32), (1024, 0, 23)])
    {
        let (mut random, mut numbers) = (Random(seed), numbers(count, reserved, bits));
        let mut live = BTreeMap::new();
        for _ in 0..5000 {
            if random.below(5) < 3 {
                let lowest = (reserved..count).find(|index| !live.contains_key(index));
                let number = numbers.take();
                assert_eq!(number.map(|number| number % count), lowest, "seed {seed}");
                if let Some(number) = number {
                    assert!(u64::from(number) < (1u64 << bits).max(count.into()));
                    live.insert(number % count, number);
                }
            } else if let Some(number) = live.remove(&random.below(count)) {
                numbers.release(number);
            }
        }
    }
}

#[test]
fn a_pair_is_the_lowest_free_even_index_and_the_next() {
    let (mut random, mut numbers) = (Random(7), numbers(256, 5, 24));
    let mut free: BTreeSet<u32> = (5..256).collect();
    for _ in 0..5000 {
        match random.below(8) {
            0 => {
                let lowest = free
                    .iter()
                    .copied()
                    .find(|it| it % 2 == 0 && free.contains(&(it + 1)));
                assert_eq!(numbers.take_pair(0).map(|it| it % 256), lowest);
                free.retain(|it| Some(it & !1) != lowest);
            }
            1 => assert_eq!(numbers.take().map(|it| it % 256), free.pop_first()),
            _ => {
                let index = 5 + random.below(251);
                if free.insert(index) {
                    numbers.release(index);
                }
            }
        }
    }
}

#[test]
fn a_successor_has_another_number() {
    let mut numbers = numbers(1 << 16, 1028, 24);
    let first = numbers.take().unwrap();
    numbers.release(first);
    assert_eq!((first, numbers.take()), (0x1_0404, Some(0x2_0404)));
}

#[test]
fn no_qp_gets_the_multicast_number_or_a_bare_index() {
    let mut numbers = numbers(1 << 16, 0xffff, 24);
    for _ in 0..600 {
        let number = numbers.take().unwrap();
        assert!(number != 0xff_ffff && number != 0xffff);
        numbers.release(number);
    }
}

#[test]
fn nothing_is_left_beside_too_many_reserved_numbers() {
    assert_eq!(numbers(16, 64, 0).take(), None);
    assert_eq!(numbers(0, 64, 0).take(), None);
}

#[test]
fn blocks_are_aligned_disjoint_and_merge_again() {
    const COUNT: u32 = 1 << 10;
    for seed in 0..20 {
        let (mut random, mut buddy) = (Random(seed), buddy(COUNT));
        let (mut used, mut live) = (vec![false; COUNT as usize], Vec::new());
        for _ in 0..2000 {
            if random.below(2) == 0 || live.is_empty() {
                let order = random.below(9);
                let fits = used.chunks(1 << order).any(|block| !block.contains(&true));
                let first = buddy.take(order);
                assert_eq!(first.is_some(), fits, "seed {seed}");
                if let Some(first) = first {
                    let block = &mut used[first as usize..][..1 << order];
                    assert!(
                        first % (1 << order) == 0 && !block.contains(&true),
                        "seed {seed}"
                    );
                    block.fill(true);
                    live.push((first, order));
                }
            } else {
                let (first, order) = live.swap_remove(random.below(live.len() as u32) as usize);
                used[first as usize..][..1 << order].fill(false);
                buddy.release(first, order);
            }
        }
        live.into_iter()
            .for_each(|(first, order)| buddy.release(first, order));
        assert_eq!(buddy.take(10), Some(0), "seed {seed}");
    }
}

#[test]
fn a_block_larger_than_the_table_is_refused() {
    let mut buddy = buddy(1 << 10);
    assert_eq!([11, 31, 32, 64].map(|order| buddy.take(order)), [None; 4]);
}

#[test]
fn spared_numbers_are_left_for_those_who_spare_none() {
    let mut numbers = NumberAllocator::new(vec![0; 4], 256, 3, 0);
    let taken: Vec<_> = std::iter::from_fn(|| numbers.take_sparing(16)).collect();
    assert_eq!(taken, (3..240).collect::<Vec<_>>());
    assert_eq!(numbers.take_pair(16), None);
    assert_eq!(numbers.take_pair(0), Some(240));
    assert_eq!(std::iter::from_fn(|| numbers.take()).count(), 14);
}

#[test]
fn a_buddy_hands_out_all_but_what_was_set_aside() {
    let mut random = Random(7);
    for (whole, low, high) in (1..8).flat_map(|n| (0..n * n).map(move |i| (n, i / n, i % n))) {
        let count = 1u32 << whole;
        let mut buddy = Buddy::new(vec![0; Buddy::<Vec<u64>>::words(count)], count);
        buddy.set_aside(count, low, high);
        let mut blocks: Vec<_> = (0..20)
            .map(|_| random.below(whole))
            .filter_map(|order| Some((buddy.take(order)?, order)))
            .collect();
        while let Some((first, order)) = blocks.pop() {
            buddy.release(first, order);
        }
        let mut places: Vec<_> = std::iter::from_fn(|| buddy.take(0)).collect();
        places.sort_unstable();
        assert_eq!(places, (1 << low..count - (1 << high)).collect::<Vec<_>>());
    }
}

#[test]
fn the_mtt_holds_twice_the_ram_in_regions_of_an_awkward_size() {
    const PAGES_PER_GIB: u64 = 1 << 18;
    for (gib, share) in (1..=480).flat_map(|gib| [(gib, 16), (gib, 4)]) {
        let pages = gib * PAGES_PER_GIB;
        let Some(segments) = segments_for_ram(pages, 3, share) else {
            assert!(gib > 384 && segments_for_ram(pages, 4, share).is_some());
            continue;
        };
        // A region of 257 MiB takes 16384 segments, and the firmware's spoil one such block.
        let regions = u64::from((segments - segments / share) / 16384 - 1);
        assert!(regions * 257 >= 2 * gib * 1024 - 257, "{gib} GiB");
        assert!(gib > 6 || segments <= 1 << 20, "a small host needs no more");
    }
}
