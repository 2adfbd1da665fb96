// SPDX-License-Identifier: GPL-2.0

//! That the models catch a driver's mistakes, and that their faults do what they say.
//!
//! That they accept a correct driver is shown in the lab, by the C driver.

mod awkward;
mod firmware;
mod guest;
mod hosts;
mod lenient;
mod requests;
mod tpt;

use fastrand::Rng;
use guest::{CQ, CQ_BUFFER, EQ_BUFFER, Guest, ICM, QP, QP_BUFFER, QP_TABLE, RAM, UAR, command};

const FAMILIES: [&str; 2] = ["mt25204", "mt23108"];
const NOP: u32 = 0x31;

#[test]
fn a_send_completes_on_every_card() {
    for card in infinihost::CARDS {
        let mut guest = Guest::started(card);
        guest.post_send(UAR, 0);
        let entry = [0, 24, 28].map(|at| guest.load(CQ_BUFFER + at));
        let size = u32::from(!guest.mem_free);
        assert_eq!(entry, [QP, 0x200 | size, 0x0a80_0000], "{card}");
        assert_eq!((guest.stat("objects"), guest.violations()), (6, vec![]));
    }
}

#[test]
fn a_wrong_bit_in_a_mailbox_is_named() {
    for (opcode, offset, bits, cause) in [
        (
            0x07,
            0x18,
            1,
            "INIT_HCA(0x0): reserved bits 0x00000001 set at offset 0x18",
        ),
        (0x07, 0x54, 0x20_0000, "overlaps another"),
        (0x0d, 0x08, 1, "does not belong to entry"),
        (0x0d, 0x1c, 0x8000, "page 3 has the translation 0x0"),
        (0x0d, 0x04, 5, "not aligned to 0x20000"),
        (0x13, 0x0c, 8 << 24, "does not let PD 0x4 write"),
        (0x13, 0x14, 0x40, "neither INTA nor an MSI-X vector"),
        (0x16, 0x14, 2, "EQ 3 is not the card's"),
        (0x19, 0x84, 1, "CQ 0x81 is not the card's"),
        (0x1a, 0x6c, 1, "changed after RST2INIT"),
        (0x1b, 0x78, 8 << 16, "reserved bits 0x00080000"),
    ] {
        for card in FAMILIES {
            let mut guest = Guest::new(card);
            let mut wrong = guest.run_until(opcode);
            wrong.mailbox[offset / 4] ^= bits;
            assert_ne!(guest.run(&wrong), Some(0), "{cause}");
            guest.expect_violation(cause);
        }
    }
}

#[test]
fn a_command_out_of_order_is_named() {
    for (wrong, cause) in [
        (command(0x02, 0, 0), "SYS_DIS(0x0): the card is Open"),
        (
            command(0x08, 0, 0),
            "still has 1 eqs, 1 cqs, 0 srqs, 1 qps, 3 regions",
        ),
        (command(0x17, CQ, 0), "QP 0x404 still uses CQ 0x80"),
        (command(0x17, CQ + 1, 0), "no such CQ"),
        (command(0x14, 1, 0), "events are still mapped"),
        (command(0x77, 0, 0), "unknown"),
        (command(0x13, 2, RAM), "DMA to unmapped address 0x2000000"),
        (
            command(0xff9, 1, QP_TABLE + 0x40000),
            "a live object needs the ICM",
        ),
    ] {
        let mut guest = Guest::started("mt25208");
        guest.run(&wrong);
        guest.expect_violation(cause);
    }
}

#[test]
fn reusing_the_memory_of_a_context_is_noticed() {
    let mut guest = Guest::started("mt25204");
    guest.store(ICM + QP_TABLE + 256 * u64::from(QP), &[!0]);
    guest.run(&command(0x3021, QP, 0));
    guest.expect_violation("overwrote the context of QP 0x404");
}

#[test]
fn only_the_kernel_is_blamed_for_a_stray_doorbell() {
    for card in FAMILIES {
        let mut guest = Guest::started(card);
        guest.post_send(UAR + 1, 0);
        assert_eq!((guest.stat("completions"), guest.violations()), (0, vec![]));
        assert_eq!(guest.run(&command(0x3021, QP, 0)), Some(0));
        guest.post_send(UAR, 0);
        guest.expect_violation("no such QP");
    }
}

#[test]
fn a_reset_clears_the_pci_header() {
    let mut guest = Guest::started("mt25204");
    guest.reset();
    assert_eq!((guest.stat("objects"), guest.stat("icm-pages")), (0, 0));
    assert_eq!(guest.read(0x80698), !0);
    guest.expect_violation("before the PCI header was restored");
}

#[test]
fn a_full_cq_fails_and_takes_its_qp_along() {
    for card in FAMILIES {
        let mut guest = Guest::started(card);
        (0..4).for_each(|index| guest.post_send(UAR, index));
        let events = [0, 4, 32, 36].map(|at| guest.load(EQ_BUFFER + at));
        assert_eq!(events, [0x04 << 16, CQ, 0x05 << 16, QP]);
        assert_eq!(
            (guest.stat("completions"), guest.stat("cq-overruns")),
            (3, 1)
        );
    }
}

#[test]
fn tavor_mode_flushes_a_chain_with_one_entry() {
    let mut guest = Guest::started("mt23108");
    for entry in 0..3 {
        guest.store(
            QP_BUFFER + u64::from(64 * entry),
            &[(64 * entry + 64) | 1, 0x81],
        );
    }
    guest.write(2, 0x1000 * u64::from(UAR) + 0x18, &[1, (QP << 8) | 3]);
    assert_eq!(guest.run(&guest.modify(0x1e, 6)), Some(0));
    assert_eq!(
        (guest.stat("completions"), guest.load(CQ_BUFFER + 16)),
        (1, 0x0500_0002)
    );
}

#[test]
fn a_burst_waits_for_room() {
    let mut guest = Guest::started("mt25204");
    guest.inject("reregister-eqe 1 100").unwrap();
    assert_eq!(
        (guest.stat("reregister-eqes"), guest.stat("faults-pending")),
        (64, 36)
    );
    guest.write(0, 0x72008, &[64]);
    assert_eq!(
        (guest.stat("reregister-eqes"), guest.stat("eq-overruns")),
        (100, 0)
    );
    assert_eq!(guest.load(EQ_BUFFER + 12), 1 << 28);
}

#[test]
fn an_eq_overrun_is_a_violation_unless_it_was_asked_for() {
    let mut guest = Guest::started("mt25204");
    guest.inject("eq-overrun").unwrap();
    assert_eq!((guest.stat("eq-overruns"), guest.violations()), (1, vec![]));
    guest.store(EQ_BUFFER + 32 * 127 + 28, &[0x80]);
    guest.write(0, 0x72008, &[1]);
    guest.inject("qp-error newest").unwrap();
    guest.expect_violation("EQ 1 has overrun");
    guest.run(&command(0x77, 0, 0));
    assert_eq!(guest.violations().len(), 2);
}

#[test]
fn garbled_completions_keep_their_qp_and_wqe() {
    let mut guest = Guest::started("mt25204");
    guest.inject("garble-completions 1 2").unwrap();
    (0..3).for_each(|index| guest.post_send(UAR, index));
    let entry = |index: u64| {
        [0, 24, 4, 8, 12, 16, 20, 28].map(|at| guest.load(CQ_BUFFER + 32 * index + at))
    };
    assert_eq!(entry(0)[..2], [QP, 0x200]);
    assert_ne!(entry(0)[2..], entry(2)[2..]);
    assert_eq!(guest.stat("faults-pending"), 0);
}

#[test]
fn d3hot_loses_the_state_of_the_card() {
    let mut guest = Guest::started("mt25204");
    guest.configure(0x44, 3);
    assert_eq!((guest.read(0x80698), guest.stat("bus-master")), (!0, 0));
    guest.expect_violation("in D3hot");
    guest.configure(0x44, 0);
    assert_eq!((guest.stat("objects"), guest.stat("power-ups")), (0, 1));
}

#[test]
fn a_fault_strikes_the_command_that_it_names() {
    let mut guest = Guest::started("mt25204");
    guest.inject("fail-command 2 9").unwrap();
    guest.inject("stuck-command QUERY_FW").unwrap();
    let statuses = [NOP, NOP, NOP, 0x04].map(|opcode| guest.run(&command(opcode, 0, 0)));
    assert_eq!(statuses, [Some(0), Some(9), Some(0), None]);
    guest.reset();
    guest.restore_header();
    assert_eq!(guest.run(&command(0x04, 0, 0)), Some(0));
}

#[test]
fn a_card_crashes_or_vanishes_at_the_command_that_a_fault_names() {
    for (fault, error_word) in [("crash", 0x00de_ad50), ("vanish", !0)] {
        let mut guest = Guest::started("mt25204");
        guest.inject(&format!("{fault}-at-command 2")).unwrap();
        assert_eq!(guest.run(&command(NOP, 0, 0)), Some(0));
        assert_eq!(guest.read(0x82a50), 0);
        assert_eq!(guest.run(&command(NOP, 0, 0)), None);
        assert_eq!(guest.read(0x82a50), error_word);
    }
}

#[test]
fn a_slow_command_excuses_no_violation_and_a_late_one_does() {
    for (fault, violations) in [("slow", 1), ("late", 0)] {
        let mut guest = Guest::started("mt25204");
        guest.inject(&format!("{fault}-command NOP 0")).unwrap();
        assert_eq!(guest.run(&command(NOP, 0, 0)), Some(0));
        guest.read(0x4);
        assert_eq!(guest.violations().len(), violations, "{fault}");
    }
}

#[test]
fn a_crashed_card_fills_its_error_buffer_and_answers_nothing() {
    let mut guest = Guest::started("mt25204");
    assert_eq!(guest.read(0x82a50), 0);
    guest.inject("catastrophic").unwrap();
    assert_ne!(guest.read(0x82a50), 0);
    assert_eq!(guest.run(&command(NOP, 0, 0)), None);
}

#[test]
fn a_bad_fault_is_refused_with_its_cause() {
    let guest = Guest::started("mt25204");
    for (fault, cause) in [
        (
            "reregister-mode sometimes",
            "usage: reregister-mode never|before|after",
        ),
        ("reregister-eqe 4", "two bits"),
        ("fail-command 0", "neither a command nor a number"),
        ("event 0x100", "too large"),
        ("qp-error 7", "no such object"),
    ] {
        let error = guest.inject(fault).unwrap_err();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn every_listed_counter_can_be_read() {
    let guest = Guest::started("mt25204");
    let total: u64 = infinihost::COUNTERS
        .iter()
        .map(|counter| guest.stat(counter.name))
        .sum();
    assert!(total > guest.stat("commands.SW2HW_MPT"));
}

/// A panic in the model closes the socket, which fails the next access.
#[test]
fn no_driver_can_crash_a_card() {
    for card in FAMILIES {
        let mut guest = Guest::new(card);
        let seeds = std::env::var("LAB_SEEDS").map_or(50, |seeds| seeds.parse().unwrap());
        for seed in 0..seeds {
            println!("{card}, seed {seed}");
            misuse(&mut guest, &mut Rng::with_seed(seed));
            guest.reset();
            guest.restore_header();
        }
        guest.run_until(0);
    }
}

fn misuse(guest: &mut Guest, rng: &mut Rng) {
    let word =
        |rng: &mut Rng| [1 << rng.u32(..32), rng.u32(..) >> rng.u32(..32), !0][rng.usize(..3)];
    let mut script = guest.script();
    for _ in 0..rng.usize(..3) {
        let at = rng.usize(..script.len());
        let command = &mut script[at];
        let used: Vec<_> = (0..command.mailbox.len())
            .filter(|&at| command.mailbox[at] != 0)
            .collect();
        match rng.choice(used) {
            Some(at) => command.mailbox[at - usize::from(at != 0 && rng.bool())] ^= word(rng),
            None => command.input ^= u64::from(word(rng)) << rng.u32(..33),
        }
    }
    for _ in 0..4 {
        let mut stray = script[rng.usize(..script.len())].clone();
        stray.opcode = rng.u32(0x09..=0x40) | (rng.u32(..4) << 12);
        script.push(stray);
    }
    script.iter().for_each(|command| _ = guest.run(command));
    for index in 0..8 {
        let entries: Vec<_> = (0..0x100)
            .map(|_| if rng.bool() { 1 } else { word(rng) })
            .collect();
        guest.store(QP_BUFFER, &entries);
        let first = if guest.mem_free {
            (1 << 24) | (index << 8)
        } else {
            64 * rng.u32(..16)
        };
        let send = [first | rng.u32(..0x20), (QP << 8) | rng.u32(..6)];
        guest.write(2, 0x1000 * u64::from(UAR) + 0x10, &send);
        let other = [
            (rng.u32(..8) << 24) | [1, CQ, word(rng)][rng.usize(..3)],
            word(rng),
        ];
        guest.write(2, 0x1000 * u64::from(UAR) + 8 * rng.u64(3..6), &other);
    }
}
