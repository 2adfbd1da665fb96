// SPDX-License-Identifier: GPL-2.0

//! That a card is as awkward as the manual says, and that its seed repeats it.

use std::collections::BTreeSet;

use crate::guest::{CQ_BUFFER, EQ_BUFFER, Guest, ICM, QP, UAR, command};

const ERROR_BUFFER: u64 = 0x82a50;

fn started(card: &str, seed: u32) -> Guest {
    let mut guest = Guest::with_option(card, &format!("seed={seed}"));
    guest.run_until(0);
    guest
}

#[test]
fn the_seed_decides_the_junk_in_a_cqe() {
    let [first, again, other] = [1, 1, 2].map(|seed| {
        let mut guest = started("mt25204", seed);
        guest.post_send(UAR, 0);
        [0, 4, 8].map(|at| guest.load(CQ_BUFFER + at))
    });
    assert_eq!((first, other[0]), (again, QP));
    assert_ne!(first, other);
}

#[test]
fn slow_commands_all_end_and_rules_still_apply() {
    let mut guest = started("mt25204", 1);
    assert_eq!(guest.finish(&command(0x12, 1, 1 << 0x0a)), 0);
    let slow = guest.stat("slow-commands");
    for token in 0..100 {
        while guest.status().is_none() {}
        // SYNC_TPT, with an event.
        let words = [0, 0, 0, 0, 0, token << 16, 0x00c0_002f];
        (0x80680..)
            .step_by(4)
            .zip(words)
            .for_each(|(at, word)| guest.write(0, at, &[word]));
    }
    while guest.stat("events") < 100 {}
    let mut tokens: Vec<_> = (0..100)
        .map(|at| guest.load(EQ_BUFFER + 32 * at + 4) & 0xffff)
        .collect();
    assert!(guest.stat("slow-commands") > slow);
    tokens.sort_unstable();
    assert!(tokens.into_iter().eq(0..100));
    guest.finish(&command(0x77, 0, 0));
    guest.expect_violation("unknown");
}

#[test]
fn the_error_buffer_is_dirty_until_init_hca() {
    let mut guest = Guest::new("mt23108");
    let init_hca = guest.run_until(0x07);
    assert_ne!(guest.read(ERROR_BUFFER), 0);
    guest.finish(&init_hca);
    assert_eq!(guest.read(ERROR_BUFFER), 0);
}

#[test]
fn init_hca_clears_the_hash_table_alone() {
    let mut guest = Guest::with_option("mt25204", "seed=1");
    guest.store(ICM + 0x50_0000, &[!0]);
    guest.run_until(0);
    assert_eq!(guest.load(ICM + 0x50_0000), 0);
    assert_ne!(guest.load(ICM + 0x50_0200), 0);
}

#[test]
fn closing_a_closed_port_is_refused_without_blame() {
    let mut guest = Guest::started("mt25204");
    assert_ne!(guest.finish(&command(0x0a, 1, 0)), 0);
    assert!(guest.violations().is_empty());
}

#[test]
fn a_catastrophe_in_tavor_mode_interrupts_without_an_eqe() {
    let mut guest = Guest::started("mt23108");
    guest.finish(&command(0x12, 1, 1 << 0x08));
    guest.inject("catastrophic-event").unwrap();
    assert_eq!((guest.stat("interrupts"), guest.stat("events")), (1, 0));
}

#[test]
fn an_eq_can_be_armed_without_bus_mastering() {
    let mut guest = Guest::started("mt23108");
    guest.inject("event 9").unwrap();
    guest.configure(0x04, 2);
    guest.write(2, 0x1000 * u64::from(UAR) + 0x28, &[(2 << 24) | 1, 0]);
    assert_eq!(guest.stat("interrupts"), 2);
}

#[test]
fn the_multicast_hash_spreads() {
    let mut guest = Guest::new("mt23108");
    let mut init_hca = guest.run_until(0x07);
    init_hca.mailbox[0xd4 / 4..=0xd8 / 4].copy_from_slice(&[1024, 11]);
    assert_eq!(guest.finish(&init_hca), 0);
    let mut hash = command(0x27, 0, 0);
    let quarters = (0..64).map(|last| {
        hash.mailbox = vec![0xff12_401b, 0, 0, last];
        guest.finish(&hash);
        guest.read(0x80690) / 256
    });
    assert_eq!(quarters.collect::<BTreeSet<_>>().len(), 4);
}
