// SPDX-License-Identifier: GPL-2.0

//! The masks and blocks of `H_MODIFY_QP`, against those of the C driver that Linux had until 4.4.
//!
//! The expected values are worked out from `internal_modify_qp()`, `ehca_create_srq()` and
//! `ehca_modify_srq()`. Words are numbered as in `struct hcp_modify_qp_control_block`, and mask bits
//! as in the `MQPCB_MASK` macros beside it, from the top.

use crate::hw::hcall::Service::{self, Rc, Uc, Ud};
use crate::hw::qp::State::{self, Error, Init, Reset, Rtr, Rts, Sqe};
use crate::hw::qp::{self, Path, QpWords, Update, ALTERNATE, PRIMARY, WORDS};
use crate::hw::transition::{self, Transition};
use mad::{Gid, Lid};

/// The bits of a call's mask, and the words in which its block differs from the first one.
type Sent = (Vec<u32>, Vec<(usize, u32)>);
type Words = [u32; WORDS];
type Modify<'a> = &'a mut dyn FnMut(u64, &Words) -> Result<(), ()>;

fn sent(bits: &[u32], words: &[(usize, u32)]) -> Sent {
    (bits.to_vec(), words.to_vec())
}

fn record(first: Words, act: impl FnOnce(&mut Words, Modify<'_>) -> Result<(), ()>) -> Vec<Sent> {
    let mut calls = Vec::new();
    let mut modify = |mask: u64, block: &Words| {
        let bits = (0..64).filter(|bit| mask << bit >> 63 != 0);
        let words = (0..WORDS).filter(|&word| block[word] != first[word]);
        calls.push((
            bits.collect(),
            words.map(|word| (word, block[word])).collect(),
        ));
        Ok(())
    };
    act(&mut first.clone(), &mut modify).unwrap();
    calls
}

/// The calls for a change to a QP whose query gave 0x1000 + n in word n.
fn calls(
    (from, to): (State, State),
    (service, is_qp1, level): (Service, bool, u8),
    fill: impl FnOnce(&mut Update) -> &mut Update,
) -> Vec<Sent> {
    let mut update = Update::new();
    Transition { from, to }.complete(fill(&mut update), service, is_qp1, level);
    let queried = std::array::from_fn(|word| 0x1000 + word as u32);
    record(queried, |block, modify| {
        transition::change(block, &update, modify)
    })
}

fn plain(service: Service) -> (Service, bool, u8) {
    (service, false, 0x22)
}

const LOCAL: Path = Path {
    dlid: Lid(0x123),
    sl: 5,
    path_bits: 1,
    inter_packet_delay: 2,
    route: None,
};
const ROUTE: mad::GlobalRoute = mad::GlobalRoute {
    source: Gid([0; 16]),
    destination: Gid(0xfe80_0000_0000_0001_0002_5500_0000_0009_u128.to_be_bytes()),
    source_index: 3,
    flow_label: 0xabcde,
    hop_limit: 64,
    traffic_class: 0xa5,
};
const GLOBAL: Path = Path {
    route: Some(ROUTE),
    ..LOCAL
};

#[test]
fn the_move_to_init_is_followed_by_enabling_with_the_same_block() {
    for service in [Rc, Uc] {
        let made = calls((Reset, Init), plain(service), |update| {
            update.set(PRIMARY.port, 2_u8).set(PRIMARY.pkey_index, 7_u8)
        });
        let words = [(4, 2), (6, 7), (8, 3), (9, 2), (62, 1)];
        assert_eq!(
            made,
            [sent(&[4, 6, 8, 9], &words[..4]), sent(&[48], &words)]
        );
    }
    for from in [Reset, Init] {
        let made = calls((from, Init), plain(Ud), |update| {
            update.set(qp::QKEY, 0xb1b_u32)
        });
        let words = [(0, 0xb1b), (9, 2), (62, 1)];
        assert_eq!(made, [sent(&[0, 9], &words[..2]), sent(&[48], &words)]);
    }
}

#[test]
fn rc_moves_to_rtr_with_at_most_two_responder_resources() {
    let made = calls((Init, Rtr), plain(Rc), |update| {
        update
            .set_path(&PRIMARY, &LOCAL)
            .set(qp::PATH_MTU, 4_u8)
            .set(qp::DESTINATION_QP, 0x404_u32)
            .set(qp::RECEIVE_PSN, 0x777_u32)
            .set(qp::MIN_RNR_TIMER, 12_u8)
            .set_reads(qp::RESPONDER_RESOURCES, Some(4))
    });
    #[rustfmt::skip]
    let words = [
        (3, 0x777), (9, 3), (11, 2), (14, 0x404), (15, 12), (16, 5),
        // The C driver sent this flag as it was queried, which is 0 for a new QP.
        (17, 0),
        (20, 4), (21, 2), (22, 0x123), (24, 1),
    ];
    let bits = [3, 9, 11, 14, 15, 16, 17, 20, 21, 22, 24];
    assert_eq!(made, [sent(&bits, &words)]);
}

#[test]
fn uc_moves_to_rtr_with_one_responder_resource_and_a_grh() {
    let made = calls((Init, Rtr), plain(Uc), |update| {
        update.set_path(&PRIMARY, &GLOBAL)
    });
    #[rustfmt::skip]
    let words = [
        (9, 3), (11, 1), (16, 5), (17, 1), (21, 2), (22, 0x123), (24, 1), (25, 0xa5), (26, 64),
        (27, 3), (28, 0xabcde), (30, 0xfe80_0000), (31, 1), (32, 0x0002_5500), (33, 9),
    ];
    let bits = [9, 11, 16, 17, 21, 22, 24, 25, 26, 27, 28, 30];
    assert_eq!(made, [sent(&bits, &words)]);
}

#[test]
fn ud_but_not_qp1_gets_the_grh_flag_from_level_0x22() {
    let made = |is_qp1, level| calls((Init, Rtr), (Ud, is_qp1, level), |update| update);
    assert_eq!(made(false, 0x22), [sent(&[9, 17], &[(9, 3), (17, 1)])]);
    assert_eq!(made(false, 0x21), [sent(&[9], &[(9, 3)])]);
    assert_eq!(made(true, 0x22), [sent(&[9], &[(9, 3)])]);
}

#[test]
fn an_alternate_path_gets_the_retry_counts_of_the_same_call() {
    let made = calls((Rtr, Rts), plain(Rc), |update| {
        update
            .set(qp::SEND_PSN, 0x888_u32)
            .set(PRIMARY.timeout, 14_u8)
            .set(PRIMARY.retry_count, 6_u8)
            .set(PRIMARY.rnr_retry, 7_u8)
            .set_reads(qp::INITIATOR_DEPTH, Some(3))
            .set_path(&ALTERNATE, &GLOBAL)
            .set(ALTERNATE.port, 2_u8)
            .set(ALTERNATE.pkey_index, 4_u8)
            .set(ALTERNATE.timeout, 15_u8)
    });
    #[rustfmt::skip]
    let words = [
        (2, 0x888), (5, 2), (7, 4), (9, 5), (13, 2), (18, 6), (19, 14), (23, 7), (34, 5), (35, 1),
        (36, 6), (37, 15), (38, 2), (39, 0x123), (40, 7), (41, 1), (42, 0xa5), (43, 64), (44, 3),
        (45, 0xabcde), (48, 0xfe80_0000), (49, 1), (50, 0x0002_5500), (51, 9),
    ];
    let bits = [
        2, 5, 7, 9, 13, 18, 19, 23, 31, 32, 33, 34, 35, 36, 37, 38, 39, 40, 41, 42, 44,
    ];
    assert_eq!(made, [sent(&bits, &words)]);
}

#[test]
fn or_else_those_that_were_queried() {
    let made = calls((Rts, Rts), plain(Rc), |update| {
        update
            .set_path(&ALTERNATE, &LOCAL)
            .set(qp::MIGRATION_STATE, qp::REARM)
    });
    #[rustfmt::skip]
    let words = [
        (9, 5), (12, 2), (34, 5), (35, 0), (36, 0x1000 + 18), (38, 2), (39, 0x123),
        (40, 0x1000 + 23), (41, 1),
    ];
    assert_eq!(made, [sent(&[9, 12, 31, 32, 33, 35, 36, 37, 38], &words)]);
}

#[test]
fn other_moves_have_only_the_state() {
    for (from, to, code) in [
        (Rts, State::Sqd, 6),
        (Sqe, Rts, 5),
        (Rts, Error, 128),
        (Error, Reset, 1),
    ] {
        let made = calls((from, to), plain(Rc), |update| update);
        assert_eq!(made, [sent(&[9], &[(9, code)])]);
    }
}

/// `internal_modify_qp()` and `check_for_left_cqes()`.
#[test]
fn a_qp_is_disabled_only_to_purge_ud_and_after_a_move_into_error() {
    let purges =
        |from, to| [Rc, Uc, Ud].map(|service| Transition { from, to }.purges_sends(service));
    assert_eq!(purges(Sqe, Rts), [false, false, true]);
    assert_eq!(purges(Rts, Rts), [false; 3]);
    let asks = |from, to| [false, true].map(|srq| Transition { from, to }.asks_positions(srq));
    assert_eq!(asks(Rts, Error), [true, false]);
    assert_eq!(asks(Error, Error), [false; 2]);
    assert_eq!(asks(Rts, Reset), [false; 2]);
}

#[test]
fn an_srq_starts_with_three_calls_on_one_zeroed_block() {
    let made = record([0; WORDS], |block, modify| {
        transition::start_srq(block, modify)
    });
    let expected = [
        sent(&[9], &[(4, 1), (9, 2)]),
        sent(&[48], &[(4, 1), (9, 2), (62, 1)]),
        sent(&[9], &[(4, 1), (9, 3), (62, 1)]),
    ];
    assert_eq!(made, expected);
}

#[test]
fn its_limit_is_armed_with_a_zeroed_block() {
    let made = record([0; WORDS], |block, modify| {
        modify(transition::arm_srq(block, 16), block)
    });
    assert_eq!(made, [sent(&[49, 50], &[(63, 16), (64, 0x1000_0000)])]);
}

#[test]
fn a_block_reads_back_as_it_was_written() {
    let mut block = [0; WORDS];
    block.apply(Update::new().set_path(&ALTERNATE, &GLOBAL));
    assert_eq!(
        (block.dgid(&ALTERNATE), block.state()),
        (ROUTE.destination, None)
    );
    block[9] = 8;
    assert_eq!(block.state(), Some(Sqe));
}
