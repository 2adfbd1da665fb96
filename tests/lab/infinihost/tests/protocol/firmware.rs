// SPDX-License-Identifier: GPL-2.0

//! What firmware offers and how it takes commands, as logs and other drivers have shown it.

use crate::guest::{Guest, OUTBOX, command, with_mailbox};

const QUERY_DEV_LIM: u32 = 0x03;
const MOD_STAT_CFG: u32 = 0x34;
const SYNC_TPT: u32 = 0x2f;
const SRQS: u32 = 1 << 6;
/// SYNC_TPT, with GO and an event.
const POSTED_SYNC: [u32; 8] = [0, 0, 0, 0, 0, 0, 0x00c0_0000 | SYNC_TPT, 0];

fn features(guest: &mut Guest) -> u32 {
    assert_eq!(guest.finish(&command(QUERY_DEV_LIM, 0, 0)), 0);
    guest.load(OUTBOX + 0x44)
}

fn with_command_events() -> Guest {
    let mut guest = Guest::started("mt25204");
    assert_eq!(guest.finish(&command(0x12, 1, 1 << 0x0a)), 0);
    guest
}

#[test]
fn the_features_are_those_that_a_card_has_logged_unless_checksums_are_asked_for() {
    for (option, flags) in [
        ("ideal", 0x0037_0347),
        ("ideal:no-checksum", 0x0037_0347),
        ("ideal:checksum", 0x0037_03c7),
    ] {
        let mut guest = Guest::with_option("mt25204", option);
        guest.run_until(0x07);
        assert_eq!(features(&mut guest), flags, "{option}");
    }
}

#[test]
fn the_command_doorbell_is_one_register() {
    let mut guest = with_command_events();
    guest.finish(&command(0x04, 0, 0));
    let offsets = [0x50, 0x54, 0x58, 0x5c].map(|at| guest.load(OUTBOX + at));
    assert_eq!(offsets, [0x000c_000c; 4]);
    for word in POSTED_SYNC {
        guest.write(2, 0x0c, &[word]);
    }
    assert_eq!((guest.stat("events"), guest.violations()), (1, vec![]));
    guest.write(2, 0, &[0]);
    guest.expect_violation("offset 0x0 of the doorbell page");
}

#[test]
fn a_starved_command_leaves_the_rules_in_force() {
    for (how, status) in [("", Some(0)), (" busy", None)] {
        let mut guest = with_command_events();
        let fault = format!("command-time SYNC_TPT 300000{how}");
        guest.inject(&fault).unwrap();
        for (at, &word) in (0x80680..).step_by(4).zip(&POSTED_SYNC[..7]) {
            guest.write(0, at, &[word]);
        }
        assert_eq!((guest.stat("events"), guest.status()), (0, status));
        guest.write(0, 0x100, &[0]);
        guest.expect_violation("BAR0 + 0x100");
    }
}

#[test]
fn a_time_holds_for_every_such_command_until_it_is_zero() {
    let mut guest = Guest::started("mt25204");
    for (time, slow) in [(1, 1), (1, 2), (0, 2)] {
        guest
            .inject(&format!("command-time SYNC_TPT {time}"))
            .unwrap();
        guest.finish(&command(SYNC_TPT, 0, 0));
        guest.finish(&command(SYNC_TPT, 0, 0));
        assert_eq!(guest.stat("slow-commands"), 2 * slow);
    }
}

#[test]
fn srqs_that_are_off_can_be_switched_on_until_a_reset() {
    for (option, status, after) in [("srq-off", 0, SRQS), ("no-srq", 2, 0)] {
        let mut guest = Guest::with_option("mt23108", &format!("ideal:{option}"));
        for _ in 0..2 {
            guest.run_until(0x07);
            assert_eq!(features(&mut guest) & SRQS, 0);
            let switch_on = with_mailbox(MOD_STAT_CFG, 0, &[(0, 0xc0 | 10)]);
            assert_eq!(guest.finish(&switch_on), status);
            assert_eq!(features(&mut guest) & SRQS, after);
            guest.reset();
            guest.restore_header();
        }
        assert_eq!(guest.violations(), [""; 0]);
    }
}

#[test]
fn firmware_may_misreport_client_reregister() {
    for (option, bit) in [("ideal", 0), ("ideal:wrong-reregister-bit", 0x80)] {
        let mut guest = Guest::with_option("mt25204", option);
        guest.run_until(0);
        let get = with_mailbox(0x3024, 1, &[(0, 0x0101_0101), (0x10, 0x15 << 16)]);
        assert_eq!(guest.finish(&get), 0);
        assert_eq!(guest.load(OUTBOX + 0x70) & 0x80, bit);
    }
}

#[test]
fn the_error_buffer_starts_with_the_type_of_the_error() {
    let mut guest = Guest::started("mt25204");
    guest.inject("catastrophic 6").unwrap();
    assert_eq!(guest.read(0x82a50) >> 24, 6);
}
