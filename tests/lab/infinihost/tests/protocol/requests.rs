// SPDX-License-Identifier: GPL-2.0

//! Work requests that the C driver never posts: NOP, an empty segment, and a newer card's send with
//! invalidate.

use crate::FAMILIES;
use crate::guest::{CQ_BUFFER, EQ_BUFFER, Guest, QP, QP_BUFFER, RC, SEND, UAR, UC, UD, command};

const NOP: u32 = 0;
const QUIET: [u32; 4] = [0, 0, 1, 0];
const SIGNALED: [u32; 4] = [0, 0, 9, 0];
const SEND_IMMEDIATE: u32 = 0x0b;
const LOCAL_PROTECTION: u32 = 0x04;
const FLUSHED: u32 = 0x05;
const INVALID_REQUEST: u32 = 0x10;

/// The WQE address, the opcode and the syndrome of a failure, in each entry of the CQ.
fn completions(guest: &Guest) -> Vec<(u32, u32, Option<u32>)> {
    let decode = |index| {
        let [cause, wqe, last] = [16, 24, 28].map(|at| guest.load(CQ_BUFFER + 32 * index + at));
        (
            wqe & !0x3f,
            last >> 24,
            (last >> 24 == 0xff).then_some(cause >> 24),
        )
    };
    (0..guest.stat("completions")).map(decode).collect()
}

#[test]
fn a_nop_completes_on_every_service_if_it_is_signaled() {
    for card in FAMILIES {
        for service in [RC, UC, UD] {
            let mut guest = Guest::new(card);
            for mut command in guest.script() {
                if (0x19..=0x1b).contains(&command.opcode) {
                    command.mailbox[2] ^= (UC ^ service) << 16;
                    command.mailbox[2 + 0x70 / 4] &= !8; // Only signaled requests complete.
                }
                assert_eq!(guest.finish(&command), 0);
            }
            guest.post(UAR, 0, NOP, &QUIET);
            guest.post(UAR, 1, NOP, &SIGNALED);
            assert_eq!(completions(&guest), [(0x240, NOP, None)]);
            assert_eq!((guest.stat("nops"), guest.violations()), (2, vec![]));
        }
    }
}

#[test]
fn a_nop_has_junk_for_its_byte_count() {
    let mut guest = Guest::connected("mt25204", "seed=1", UC);
    guest.post(UAR, 0, NOP, &SIGNALED);
    assert_ne!(guest.load(CQ_BUFFER + 20), 0);
    assert_eq!(guest.load(CQ_BUFFER + 28) >> 23, 1);
}

#[test]
fn a_nop_waits_its_turn_and_is_flushed() {
    for card in FAMILIES {
        let mut guest = Guest::connected(card, "ideal", RC);
        // The port has no LID, so the send is never acknowledged.
        guest.post(UAR, 0, SEND, &QUIET);
        guest.post(UAR, 1, NOP, &SIGNALED);
        assert_eq!(completions(&guest), []);
        assert_eq!(guest.run(&guest.modify(0x1e, 6)), Some(0));
        guest.post(UAR, 2, NOP, &QUIET);
        // In Tavor mode one entry stands for a chain, and counts its doorbells.
        let flushed = match guest.mem_free {
            true => &[0x200, 0x240, 0x280][..],
            false => &[0x200, 0x280],
        };
        let flushed: Vec<_> = flushed
            .iter()
            .map(|&at| (at, 0xff, Some(FLUSHED)))
            .collect();
        assert_eq!(completions(&guest), flushed);
        assert_eq!(
            guest.load(CQ_BUFFER + 16) & 0xffff,
            u32::from(!guest.mem_free)
        );
    }
}

#[test]
fn a_send_with_invalidate_fails_the_qp_that_receives_it() {
    for card in FAMILIES {
        let mut guest = Guest::connected(card, "ideal", RC);
        guest.take_lid();
        assert_eq!(guest.finish(&command(0x12, 1, 1 << INVALID_REQUEST)), 0);
        guest.inject("send-with-invalidate 1 0x1234").unwrap();
        guest.post(UAR, 0, NOP, &QUIET);
        guest.post(UAR, 1, SEND, &QUIET);
        assert_eq!(guest.stat("sends-with-invalidate"), 1);
        let event = [0, 4].map(|at| guest.load(EQ_BUFFER + at));
        assert_eq!(event, [INVALID_REQUEST << 16, QP]);
        assert_eq!(
            completions(&guest),
            [(0x200, NOP, None), (0x240, 0xff, Some(FLUSHED))]
        );
        assert_eq!(guest.violations(), [""; 0]);
    }
}

#[test]
fn the_fault_changes_as_many_rc_sends_as_it_says() {
    for (service, fault, changed) in [(RC, "2", 2), (RC, "on", 3), (RC, "off", 0), (UC, "on", 0)] {
        let mut guest = Guest::connected("mt25204", "ideal", service);
        guest.take_lid();
        guest
            .inject(&format!("send-with-invalidate {fault}"))
            .unwrap();
        guest.post_sends(3);
        assert_eq!(guest.stat("sends-with-invalidate"), changed, "{fault}");
    }
}

#[test]
fn immediate_data_can_stand_for_a_key_to_invalidate() {
    for (opcode, changed) in [(SEND, 0), (SEND_IMMEDIATE, 1)] {
        let mut guest = Guest::connected("mt25204", "ideal", RC);
        guest.take_lid();
        guest.inject("immediate-invalidates on").unwrap();
        guest.post(UAR, 0, opcode, &[0, 0, 1, 0x1234]);
        assert_eq!(guest.stat("sends-with-invalidate"), changed);
    }
}

#[test]
fn a_gathered_length_of_zero_is_two_gibibytes() {
    for card in FAMILIES {
        let mut guest = Guest::connected(card, "ideal", UC);
        // The region has one page.
        let key = guest.key(18);
        guest.post(UAR, 0, SEND, &[0, 0, 1, 0, 1, key, 0, 0]);
        guest.post(UAR, 1, SEND, &[0, 0, 1, 0, 0, key, 0, 0]);
        assert_eq!(
            completions(&guest),
            [(0x200, SEND, None), (0x240, 0xff, Some(LOCAL_PROTECTION))]
        );
        guest.expect_violation("length 0, which means 2 GiB");
    }
}

#[test]
fn the_kernel_is_blamed_for_an_empty_segment_in_a_receive() {
    let mut guest = Guest::started("mt23108");
    guest.store(QP_BUFFER, &[1, 0, 1, 0, 0, 18, 0, 0]);
    guest.write(2, 0x1000 * u64::from(UAR) + 0x18, &[2, (QP << 8) | 1]);
    guest.run(&guest.modify(0x1e, 6));
    guest.expect_violation("a receive has a segment of length 0");
}

#[test]
fn no_link_to_a_send_may_start_with_zero() {
    for (opcode, violations) in [(SEND, 0), (NOP, 1)] {
        let mut guest = Guest::started("mt23108");
        guest.store(QP_BUFFER, &SIGNALED);
        guest.write(2, 0x1000 * u64::from(UAR) + 0x10, &[opcode, (QP << 8) | 1]);
        assert_eq!(guest.violations().len(), violations);
    }
}
