// SPDX-License-Identifier: GPL-2.0

//! The record of a request: no two kinds of slot share a value.

#[path = "../../../../rust/rdma/wr/posted.rs"]
mod posted;

use posted::Posted;

const LONGEST_MESSAGE: u64 = 1 << 31;

#[test]
fn a_length_is_kept_up_to_the_longest_message_and_never_grows() {
    let powers = (0..64).flat_map(|bit| [(1u64 << bit) - 1, 1 << bit, (1 << bit) + 1]);
    let highest = (0..0x20_0000)
        .step_by(0xffff)
        .map(|it| u64::from(u32::MAX) - it);
    for length in powers.chain(highest).chain([0xfff0_0000, u64::MAX]) {
        let record = Posted::inbound(length);
        assert!((length.min(LONGEST_MESSAGE)..=length).contains(&record.length().into()));
        assert!(record.is_consumers() && record.is_awaited());
        assert_eq!(record.send_opcode(), None);
    }
}

#[test]
fn a_send_keeps_its_opcode_and_whether_it_is_signaled() {
    for opcode in 0..=0xffff {
        for flags in [0, Posted::SIGNALED, !Posted::SIGNALED, u32::MAX] {
            let record = Posted::send(opcode, flags);
            assert!(record.is_consumers());
            assert_eq!((record.send_opcode(), record.length()), (Some(opcode), 0));
            assert_eq!(record.is_awaited(), flags & Posted::SIGNALED != 0);
        }
    }
}

#[test]
fn nobody_waits_for_a_vacant_slot_or_one_of_the_driver() {
    assert_ne!(Posted::VACANT, Posted::OWN);
    for record in [Posted::VACANT, Posted::OWN] {
        assert!(!record.is_consumers() && !record.is_awaited());
    }
}
