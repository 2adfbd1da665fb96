// SPDX-License-Identifier: GPL-2.0

//! MPT entries that the host writes itself, and the card's cache of them.

use crate::FAMILIES;
use crate::guest::{
    CQ, CQ_BUFFER, Command, Guest, PD, QP, RAM, SEND, UAR, UC, command, with_mailbox,
};

const INDEX: u32 = 20;
const MPT: u64 = 0x58_0000;
const ENTRY: u64 = MPT + 64 * INDEX as u64;
const MTT: u64 = 0x60_2000;
/// What a key grows by to name the same entry.
const GENERATION: u32 = 1 << 24;
const LOCAL_READ: u32 = 1 << 10;
const PAGE: u64 = 0x2_0000;
const SYNC_TPT: u32 = 0x2f;

/// A driver with one region for fast registration.
struct Driver {
    guest: Guest,
    posted: u32,
}

impl Driver {
    /// The region is marked and synced.
    fn new(card: &str, cache: &str) -> Self {
        let mut driver = Self::unsynced(card, &format!("tpt-cache={cache}:ideal"));
        driver.sync();
        driver
    }

    fn unsynced(card: &str, options: &str) -> Self {
        let guest = Guest::connected(card, &format!("{options}:fast-registration"), UC);
        let mut driver = Self { guest, posted: 0 };
        assert_eq!(driver.allocate(INDEX), 0);
        assert_eq!(driver.guest.load_context(ENTRY) >> 24, 0);
        driver.mark();
        driver
    }

    fn allocate(&mut self, index: u32) -> u8 {
        let high = u32::from(!self.guest.mem_free);
        let entry = [
            (0, 0xf002_0100),
            (8, index),
            (0xc, PD),
            (0x2c, high),
            (0x30, MTT as u32),
        ];
        self.guest.finish(&with_mailbox(0x0d, index, &entry))
    }

    fn mark(&mut self) {
        self.guest.store_context(ENTRY, &[0xf0]);
    }

    fn sync(&mut self) {
        assert_eq!(self.guest.finish(&command(SYNC_TPT, 0, 0)), 0);
    }

    fn change(&mut self, at: u64, mask: u32, bits: u32) {
        let word = (self.guest.load_context(at) & !mask) | bits;
        self.guest.store_context(at, &word.to_be_bytes());
    }

    fn translate(&mut self, pages: &[u64]) {
        for (at, page) in (MTT..).step_by(8).zip(pages) {
            self.guest.store_context(at, &(page | 1).to_be_bytes());
        }
    }

    /// Fills a marked entry in, for local reading.
    fn describe(&mut self, key: u32, start: u64, length: u64) {
        let entry = MPT + 64 * u64::from(key % 32);
        self.change(entry, 0x1f << 10, LOCAL_READ);
        self.change(entry + 0x08, !0, key);
        self.change(entry + 0x20, !0, key);
        self.guest.store_context(entry + 0x10, &start.to_be_bytes());
        self.guest
            .store_context(entry + 0x18, &length.to_be_bytes());
    }

    fn open(&mut self) {
        self.guest.store_context(ENTRY, &[0]);
    }

    /// Opens one page at address 0, and has the card use it.
    fn register(&mut self, key: u32) {
        self.translate(&[PAGE]);
        self.describe(key, 0, 0x1000);
        self.open();
        assert!(self.reads(key, 0, 8));
    }

    /// Whether a send can gather these bytes.
    fn reads(&mut self, key: u32, at: u64, length: u32) -> bool {
        let key = key.rotate_left(if self.guest.mem_free { 8 } else { 0 });
        let entry = [0, 0, 1, 0, length, key, (at >> 32) as u32, at as u32];
        self.guest.post(UAR, self.posted, SEND, &entry);
        let last = self
            .guest
            .load(CQ_BUFFER + 32 * u64::from(self.posted) + 28);
        self.posted += 1;
        if last >> 24 == 0xff {
            assert_eq!(self.guest.finish(&self.guest.modify(0x1d, 3)), 0);
        }
        last >> 24 == SEND
    }

    /// Starts a SYNC_TPT that ends a little later.
    fn begin_late_sync(&mut self) {
        self.guest.inject("late-command SYNC_TPT 1000").unwrap();
        assert_eq!(self.guest.run(&command(SYNC_TPT, 0, 0)), None);
    }

    fn await_sync(&mut self) {
        while self.guest.status().is_none() {}
    }

    #[track_caller]
    fn expect_no_violation(&self) {
        assert_eq!(self.guest.violations(), [""; 0]);
    }
}

#[test]
fn a_used_key_lives_until_a_sync_unless_nothing_is_cached() {
    for card in FAMILIES {
        for (cache, lingers) in [("all", true), ("entries", true), ("none", false)] {
            let mut driver = Driver::new(card, cache);
            for key in [
                INDEX + GENERATION,
                INDEX + 2 * GENERATION,
                INDEX + GENERATION,
            ] {
                driver.register(key);
                assert!(!driver.reads(key ^ (3 * GENERATION), 0, 8));
                driver.sync();
                driver.mark();
                assert_eq!(driver.reads(key, 0, 8), lingers, "{card} {cache}");
                driver.sync();
                assert!(!driver.reads(key, 0, 8));
            }
            assert_eq!(driver.guest.stat("direct-keys"), 3);
            assert_eq!(driver.guest.stat("stale-key-uses") > 0, lingers);
            driver.expect_no_violation();
        }
    }
}

#[test]
fn every_seed_caches_and_leaves_junk_that_must_stay() {
    for seed in 1..=4 {
        let mut driver = Driver::unsynced("mt25204", &format!("seed={seed}"));
        driver.sync();
        driver.register(INDEX);
        driver.mark();
        assert!(driver.reads(INDEX, 0, 8));
        driver.sync();
        driver.change(ENTRY + 4, !0, 0);
        driver.open();
        assert!(!driver.reads(INDEX, 0, 8));
        driver.guest.expect_violation("changed the card's bits");
    }
}

#[test]
fn a_sync_covers_only_earlier_marks_and_only_once_it_ends() {
    for card in FAMILIES {
        let mut driver = Driver::new(card, "all");
        driver.register(INDEX);
        driver.begin_late_sync();
        driver.mark();
        driver.await_sync();
        assert!(driver.reads(INDEX, 0, 8));

        driver.guest.inject("late-command SYNC_TPT 10000").unwrap();
        assert_eq!(driver.guest.run(&command(SYNC_TPT, 0, 0)), None);
        assert!(driver.reads(INDEX, 0, 8));
        driver.expect_no_violation();
        driver.translate(&[2 * PAGE]);
        assert!(driver.reads(INDEX, 0, 8));
        driver
            .guest
            .expect_violation("translation 0 of key 0x14 changed");
    }
}

#[test]
fn a_failed_sync_covers_nothing_and_a_late_one_does() {
    let mut driver = Driver::new("mt25204", "all");
    driver.register(INDEX);
    driver.mark();
    driver.guest.inject("fail-command SYNC_TPT").unwrap();
    assert_eq!(driver.guest.finish(&command(SYNC_TPT, 0, 0)), 1);
    assert!(driver.reads(INDEX, 0, 8));
    driver.begin_late_sync();
    driver.await_sync();
    assert!(!driver.reads(INDEX, 0, 8));
    assert_eq!(driver.guest.stat("commands.SYNC_TPT"), 3);
}

#[test]
fn a_stale_key_reaches_its_old_pages_or_the_new_ones() {
    for card in FAMILIES {
        for (cache, reaches_new_page) in [("all", false), ("entries", true)] {
            let mut driver = Driver::new(card, cache);
            driver.register(INDEX);
            driver.mark();
            // No memory is there, so a read of it fails.
            driver.translate(&[RAM]);
            assert_eq!(driver.reads(INDEX, 0, 8), !reaches_new_page);
            driver.guest.expect_violation("open or not yet synced");
        }
    }
}

#[test]
fn bounds_rights_and_page_size_are_those_written() {
    for card in FAMILIES {
        let mut driver = Driver::new(card, "all");
        let start = 0xdead_beef_0000_1ffd;
        driver.translate(&[PAGE, RAM + 0x4000]);
        driver.describe(INDEX, start, 10);
        driver.change(ENTRY + 4, 0x1f, 1);
        driver.open();
        let reads = [(start, 3), (start - 1, 1), (start, 11)];
        assert_eq!(
            reads.map(|(at, length)| driver.reads(INDEX, at, length)),
            [true, false, false]
        );
        driver.mark();
        driver.sync();
        driver.change(ENTRY, LOCAL_READ, 0);
        driver.open();
        assert!(!driver.reads(INDEX, start, 3));
        driver.mark();
        driver.sync();
        driver.change(ENTRY, 0, LOCAL_READ);
        driver.open();
        driver.expect_no_violation();
        assert!(!driver.reads(INDEX, start + 9, 1));
        driver.guest.expect_violation("unmapped address 0x2004006");
    }
}

#[test]
fn two_entries_may_share_their_translations() {
    let mut driver = Driver::new("mt23108", "all");
    assert_eq!(driver.allocate(INDEX + 1), 0);
    driver.guest.store_context(ENTRY + 64, &[0xf0]);
    driver.register(INDEX);
    driver.mark();
    driver.sync();
    driver.translate(&[2 * PAGE]);
    driver.describe(INDEX + 1, 0, 8);
    driver.guest.store_context(ENTRY + 64, &[0]);
    assert!(driver.reads(INDEX + 1, 0, 8) && !driver.reads(INDEX, 0, 8));
    driver.expect_no_violation();
}

#[test]
fn a_wrong_write_is_named() {
    const NEXT: u32 = INDEX + GENERATION;
    type Mistake = fn(&mut Driver);
    let mistakes: [(Mistake, &str); 7] = [
        (
            |driver| driver.describe(INDEX, 0, 16),
            "changed it while key 0x14 was open or not yet",
        ),
        (
            |driver| driver.change(ENTRY + 0xc, 0, 1),
            "card's bits 0x00000001 at offset 0xc",
        ),
        (
            |driver| driver.change(ENTRY + 8, !0, NEXT),
            "did not repeat key 0x1000014",
        ),
        (
            |driver| driver.describe(NEXT, 0, 0x1001),
            "page 1 has the translation 0x0",
        ),
        (
            |driver| driver.guest.store_context(ENTRY, &[0x30]),
            "the status 0x30",
        ),
        (
            |driver| {
                driver.translate(&[2 * PAGE]);
                driver.sync();
            },
            "translation 0 of key 0x14 changed",
        ),
        (
            |driver| _ = driver.guest.finish(&command(0x100f, INDEX, 0)),
            "HW2SW_MPT(0x14): the host has marked",
        ),
    ];
    for card in FAMILIES {
        for (mistake, cause) in mistakes {
            let mut driver = Driver::new(card, "all");
            driver.register(INDEX);
            driver.mark();
            mistake(&mut driver);
            if driver.guest.load_context(ENTRY) >> 24 == 0xf0 {
                driver.open();
            }
            let key = driver.guest.load_context(ENTRY + 8);
            driver.reads(key, 0, 8);
            driver.guest.expect_violation(cause);
        }
    }
}

#[test]
fn tavor_mode_sees_a_write_to_an_open_entry_at_once() {
    let mut driver = Driver::new("mt23108", "all");
    driver.register(INDEX);
    driver.change(ENTRY + 8, !0, INDEX + GENERATION);
    driver
        .guest
        .expect_violation("changed MPT entry 0x14 without marking it");
}

/// Gives back all objects but the region for fast registration.
fn stop(guest: &mut Guest) {
    let commands = [
        command(0x3021, QP, 0),
        command(0x17, CQ, 0),
        command(0x12, (1 << 31) | 1, 0x40_02fe),
        command(0x14, 1, 0),
    ];
    let regions = (16..19).map(|index| command(0x100f, index, 0));
    for command in commands.into_iter().chain(regions) {
        assert_eq!(guest.finish(&command), 0, "{:?}", guest.violations());
    }
}

#[test]
fn an_entry_is_free_once_it_is_marked_and_synced() {
    type Use = fn(&mut Driver) -> u8;
    fn run(driver: &mut Driver, command: Command) -> u8 {
        driver.guest.finish(&command)
    }
    let reuse: Use = |driver| driver.allocate(INDEX);
    let close: Use = |driver| run(driver, command(0x08, 0, 0));
    let unmap_entry: Use = |driver| run(driver, command(0xff9, 1, MPT));
    let unmap_translations: Use = |driver| run(driver, command(0xff9, 1, MTT));
    for (card, next_use, cause) in [
        ("mt25204", reuse, "no SYNC_TPT has covered"),
        ("mt23108", reuse, "no SYNC_TPT has covered"),
        ("mt25204", close, "1 regions"),
        ("mt23108", close, "1 regions"),
        ("mt25204", unmap_entry, "no SYNC_TPT has covered"),
        ("mt25204", unmap_translations, "a live object needs the ICM"),
    ] {
        for is_synced in [true, false] {
            let mut driver = Driver::new(card, "all");
            driver.register(INDEX);
            driver.mark();
            if is_synced {
                driver.sync();
            }
            stop(&mut driver.guest);
            assert_eq!(driver.guest.stat("regions"), u64::from(!is_synced));
            let status = next_use(&mut driver);
            match is_synced {
                true => assert_eq!((status, driver.guest.violations()), (0, vec![])),
                false => driver.guest.expect_violation(cause),
            }
        }
    }
}

#[test]
fn an_entry_that_is_open_again_is_not_free() {
    for card in FAMILIES {
        let mut driver = Driver::new(card, "all");
        assert_eq!(driver.guest.stat("regions"), 3);
        driver.open();
        assert_eq!(driver.guest.stat("regions"), 4);
        assert_ne!(driver.allocate(INDEX), 0);
        driver.guest.expect_violation("region 0x14 is in use");
    }
}

#[test]
fn no_entry_may_be_written_without_the_option() {
    // The mark, and a new key in both of its places.
    let key = (INDEX + GENERATION).to_be_bytes();
    for writes in [&[(0, &[0xf0][..])][..], &[(0x08, &key), (0x20, &key)]] {
        for card in FAMILIES {
            let guest = Guest::connected(card, "ideal", UC);
            let mut driver = Driver { guest, posted: 0 };
            assert_eq!(driver.allocate(INDEX), 0);
            for (at, data) in writes {
                driver.guest.store_context(ENTRY + at, data);
            }
            driver.guest.finish(&command(0x100f, INDEX, 0));
            driver.guest.expect_violation("option fast-registration");
        }
    }
}

#[test]
fn tavor_mode_counts_rights_and_page_sizes_that_are_written_unchanged() {
    let mut driver = Driver::new("mt23108", "all");
    driver.register(INDEX);
    driver.mark();
    driver.mark();
    driver.sync();
    assert_eq!(driver.guest.stat("idle-mpt-writes"), 0);
    driver.register(INDEX + GENERATION);
    driver.mark();
    driver.change(ENTRY + 4, 0, 0);
    assert_eq!(driver.guest.stat("idle-mpt-writes"), 2);
}
