// SPDX-License-Identifier: GPL-2.0

//! Hosts with pages larger than 4 KiB, and big-endian ones.

use crate::FAMILIES;
use crate::guest::{Command, Guest, PD, QP_BUFFER, RC, UAR, command, with_mailbox};

const INIT_HCA: u32 = 0x07;
const SW2HW_MPT: u32 = 0x0d;
const SW2HW_CQ: u32 = 0x16;
const SW2HW_SRQ: u32 = 0x35;
const UNMAP_ICM: u32 = 0xff9;
const FETCH_ADD: u32 = 0x12;
const SRQ_TABLE: u64 = 0x10_0000;
const UAR_PARAMETERS: usize = 0x128 / 4;

/// Runs the script up to INIT_HCA, and returns that for pages of 4 KiB times 2^`order`.
fn init_hca(guest: &mut Guest, order: u32) -> Command {
    let mut init = guest.run_until(INIT_HCA);
    let log_contexts = if guest.mem_free { 11 - order } else { 0 };
    init.mailbox[UAR_PARAMETERS] = (log_contexts << 8) | order;
    init
}

/// Runs `init` and the rest of the script, each command as `change` leaves it, until one fails.
fn start(guest: &mut Guest, init: Command, change: impl Fn(&mut Command)) {
    let script = guest.script().into_iter();
    let rest = script.skip_while(|step| step.opcode != INIT_HCA).skip(1);
    for mut step in [init].into_iter().chain(rest) {
        change(&mut step);
        if guest.finish(&step) != 0 {
            return;
        }
    }
}

#[test]
fn uars_lie_one_page_of_the_host_apart() {
    for card in FAMILIES {
        for order in [2, 4] {
            let mut guest = Guest::new(card);
            let init = init_hca(&mut guest, order);
            start(&mut guest, init, |_| {});
            assert_eq!(guest.stat("uar-size"), 0x1000 << order);
            guest.post_send(UAR << order, 0);
            assert_eq!((guest.stat("completions"), guest.violations()), (1, vec![]));
            // This is 4 KiB into the same UAR.
            guest.post_send((UAR << order) + 1, 1);
            guest.expect_violation("offset 0x1010");
        }
    }
}

#[test]
fn larger_pages_leave_fewer_uars() {
    for card in FAMILIES {
        let mut guest = Guest::new(card);
        let init = init_hca(&mut guest, 4);
        start(&mut guest, init, |step| {
            if step.opcode == SW2HW_CQ {
                step.mailbox[3] ^= UAR ^ 128;
            }
        });
        guest.expect_violation("UAR 128 is reserved or out of range");
    }
}

#[test]
fn the_uars_of_init_hca_must_fit_their_bar() {
    for (parameters, cause) in [
        ((8 << 8) | 4, "256 UAR contexts, but BAR2 holds 128 UARs"),
        (11, "pages of 2^23 bytes, BAR2 has no UAR for the kernel"),
        (0xff, "pages of 2^267 bytes"),
    ] {
        let mut guest = Guest::new("mt25204");
        let mut init = guest.run_until(INIT_HCA);
        init.mailbox[UAR_PARAMETERS] = parameters;
        assert_ne!(guest.finish(&init), 0);
        guest.expect_violation(cause);
    }
}

#[test]
fn only_an_srq_table_smaller_than_a_page_may_lack_its_icm() {
    for (order, is_mapped, is_accepted) in [(2, false, false), (4, false, true), (4, true, true)] {
        let mut guest = Guest::new("mt25204");
        let mut init = init_hca(&mut guest, order);
        init.mailbox[0x4c / 4] = SRQ_TABLE as u32 | 10;
        if !is_mapped {
            assert_eq!(guest.finish(&command(UNMAP_ICM, 8, SRQ_TABLE)), 0);
        }
        start(&mut guest, init, |_| {});
        if !is_accepted {
            guest.expect_violation("SRQ at 0x100000 lies in unmapped ICM");
            continue;
        }
        let context = [
            (0x00, (2 << 24) | 0x40),
            (0x04, guest.key(18)),
            (0x08, 4),
            (0x0c, (2 << 29) | UAR),
            (0x18, (1 << 24) | PD),
        ];
        let status = guest.finish(&with_mailbox(SW2HW_SRQ, 0x40, &context));
        assert_eq!((status, guest.violations()), (0, vec![]));
        assert_eq!(guest.stat("srq-table-unmapped"), u64::from(!is_mapped));
    }
}

#[test]
fn init_hca_must_give_the_byte_order_of_the_host() {
    for (options, flags) in [("ideal", 3), ("ideal:big-endian-host", 1)] {
        let mut guest = Guest::with_option("mt25204", options);
        let mut init = guest.run_until(INIT_HCA);
        init.mailbox[0x14 / 4] = flags;
        assert_ne!(guest.finish(&init), 0);
        guest.expect_violation("wrong byte order");
    }
}

#[test]
fn an_atomic_finds_and_leaves_words_in_the_order_of_the_host() {
    const BEFORE: [u32; 2] = [0x0100_0000, 0x0000_00ff];

    for (options, flag, after) in [
        ("ideal", 0, [0x0200_0000, 0x0000_00ff]),
        ("ideal:big-endian-host", 2, [0x0100_0000, 0x0000_0100]),
    ] {
        let mut guest = Guest::connected_with("mt25204", options, RC, |step| match step.opcode {
            INIT_HCA => step.mailbox[0x14 / 4] |= flag,
            SW2HW_MPT => step.mailbox[0] |= 1 << 14,
            // The QP may post atomics, and serves them.
            0x19..=0x1b => {
                step.mailbox[2 + 0x70 / 4] |= 0xa000;
                step.mailbox[2 + 0x90 / 4] |= 0x2000;
            }
            _ => {}
        });
        guest.take_lid();
        guest.store(QP_BUFFER + 0x800, &BEFORE);
        let key = guest.key(18);
        let (target, add_one, result) = ([0, 0x800, key, 0], [0, 1, 0, 0], [8, key, 0, 0x808]);
        let entry = [[0, 0, 1, 0], target, add_one, result];
        guest.post(UAR, 0, FETCH_ADD, entry.as_flattened());
        // The responder holds an atomic for a moment.
        assert!((0..1_000_000).any(|_| guest.status().is_some() && guest.stat("completions") == 1));
        let words = [0x800, 0x804, 0x808, 0x80c].map(|at| guest.load(QP_BUFFER + at));
        assert_eq!(words, [after, BEFORE].as_flattened(), "{options}");
    }
}

#[test]
fn the_msix_table_can_be_reached_in_its_bar() {
    const LAST_CONTROL: u64 = 0x82000 + 31 * 16 + 12;
    const MASKED: u32 = 1u32.swap_bytes();

    let mut guest = Guest::new("mt25204");
    guest.write(0, LAST_CONTROL, &[0]);
    assert_eq!(guest.read(LAST_CONTROL), 0);
    guest.reset();
    guest.restore_header();
    assert_eq!(
        (guest.read(LAST_CONTROL), guest.violations()),
        (MASKED, vec![])
    );
    guest.read(LAST_CONTROL + 4);
    guest.expect_violation("BAR0 + 0x82200");
}
