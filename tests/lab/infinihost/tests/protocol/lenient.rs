// SPDX-License-Identifier: GPL-2.0

//! That what iPXE does is accepted by a lenient card, and by no other.

use crate::guest::{CQ_BUFFER, Guest, ICM, QP, UAR, command};

/// Takes the steps on a strict card, which must name `cause`, and on a lenient one.
fn only_when_lenient(cause: &str, steps: impl Fn(&mut Guest)) -> Guest {
    let mut guest = Guest::new("mt25204");
    steps(&mut guest);
    guest.expect_violation(cause);
    let mut guest = Guest::with_option("mt25204", "ideal:lenient");
    steps(&mut guest);
    assert_eq!(guest.violations(), [""; 0], "{cause}");
    guest
}

#[test]
fn mailboxes_may_depart_from_the_habits_of_linux() {
    for (opcode, offset, bits, cause) in [
        (0xfff, 0x04, 0x1000, "take no ICM address"),
        (0x07, 0x14, 1, "flags 0x0"),
        (0x07, 0xd0, 8 ^ 6, "the size of a multicast entry"),
        (0x0d, 0x00, 0xf002_0000, "lack a fixed bit"),
        (0x0d, 0x0c, 1 << 28, "reserved bits 0x10000000"),
        (0x13, 0x00, 0x0104_0300, "flags 0xa00"),
        (0x16, 0x00, 0x0004_0a00, "flags 0xa00"),
        (0x16, 0x08, 0x100, "reserved bits 0x00000100"),
        (0x16, 0x0c, UAR ^ 1, "UAR 1 is reserved"),
        (0x19, 0x18, QP, "the context is that of QP 0x0"),
        (0x1a, 0x6c, 4, "changed after RST2INIT"),
    ] {
        only_when_lenient(cause, |guest| {
            let mut changed = guest.run_until(opcode);
            changed.mailbox[offset / 4] ^= bits;
            guest.finish(&changed);
        });
    }
}

#[test]
fn a_doorbell_may_come_in_halves() {
    let guest = only_when_lenient("doorbell of 4 bytes", |guest| {
        guest.run_until(0);
        guest.store(0x12200, &[0, 0, 1, 0]);
        guest.store(ICM + 0x80_2010, &[1]);
        guest.write(2, 0x2010, &[(1 << 24) | 0x0a]);
        guest.write(2, 0x2014, &[(QP << 8) | 1]);
    });
    assert_eq!(guest.load(CQ_BUFFER), QP);
}

#[test]
fn a_missing_second_port_is_refused_without_blame() {
    only_when_lenient("no port 2", |guest| {
        guest.run_until(0);
        assert_ne!(guest.finish(&command(0x0a, 2, 0)), 0);
    });
}

#[test]
fn a_lenient_card_still_minds_live_objects() {
    let mut guest = Guest::with_option("mt25204", "ideal:lenient");
    guest.run_until(0);
    guest.finish(&command(0x08, 0, 0));
    guest.expect_violation("still has 1 eqs");
}
