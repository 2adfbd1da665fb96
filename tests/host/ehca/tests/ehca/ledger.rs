// SPDX-License-Identifier: GPL-2.0

//! The records of outstanding requests, against plain collections that do the same.

use crate::logic::ledger::{Ledger, Pool, PoolSlot, ReadKeepAlive, RequestId};
use crate::random;
use std::collections::VecDeque;

#[test]
fn a_ledger_completes_each_request_once_and_in_order() {
    for capacity in 0..9 {
        let mut random = random(capacity as u64);
        let (mut ledger, mut expected) = (Ledger::new(vec![None; capacity]), VecDeque::new());
        let mut next = 0;
        for _ in 0..5000 {
            match random() % 16 {
                0..=7 => {
                    assert_eq!(
                        ledger.vacancy(),
                        (expected.len() < capacity).then_some(next)
                    );
                    if let Some(serial) = ledger.vacancy() {
                        ledger.push(serial);
                        expected.push_back(serial);
                        next += 1;
                    }
                }
                8..=13 => {
                    let serial = (next + 2).wrapping_sub(random() % 12);
                    let found = expected.iter().position(|&posted| posted == serial);
                    let last = found.and_then(|index| expected.drain(..=index).next_back());
                    assert_eq!(ledger.complete(serial), last);
                }
                14 => assert_eq!(ledger.pop(), expected.pop_front()),
                _ => {
                    ledger.clear();
                    expected.clear();
                }
            }
            assert_eq!(ledger.outstanding(), expected.len());
            let newest = random() as usize % 12;
            let older = expected.iter().rev().skip(newest).rev();
            assert!(ledger.all_but(newest).eq(older.copied()));
        }
    }
}

#[test]
fn a_pool_takes_each_ticket_back_once_in_any_order() {
    let mut random = random(2);
    let mut pool = Pool::new((0..7).map(PoolSlot::new).collect::<Vec<_>>());
    let (mut issued, mut outstanding) = (Vec::new(), Vec::new());
    for _ in 0..5000 {
        assert_eq!(pool.vacancy().is_some(), outstanding.len() < 7);
        if let Some(ticket) = pool.vacancy().filter(|_| random() % 3 == 0) {
            pool.take_vacancy();
            assert!(!issued.contains(&ticket));
            let id = RequestId::Shared {
                srq: 0x1ff_ffff,
                ticket,
            };
            assert_eq!(RequestId::decode(id.encode()), Some(id));
            issued.push(ticket);
            outstanding.push(ticket);
        } else if !issued.is_empty() {
            let recent = issued[issued.len() - 1 - random() as usize % issued.len().min(12)];
            let old = outstanding.first().copied().filter(|_| random() % 4 == 0);
            let ticket = old.unwrap_or(recent);
            assert_eq!(
                pool.release(ticket),
                outstanding.contains(&ticket).then_some(())
            );
            outstanding.retain(|other| *other != ticket);
        }
    }
}

#[test]
fn a_zeroed_entry_names_no_request() {
    assert_eq!(RequestId::decode(0), None);
    for id in [RequestId::Send(0), RequestId::Receive(1 << 61)] {
        assert_eq!(RequestId::decode(id.encode()), Some(id));
    }
}

#[test]
fn an_empty_read_is_due_only_long_after_a_read() {
    let mut keep_alive = ReadKeepAlive::default();
    keep_alive.note_message(1 << 31, 256);
    assert!(!keep_alive.is_due(0));
    keep_alive.note_read();
    keep_alive.note_message(256 * 1_999_998, 256);
    assert!(!keep_alive.is_due(0));
    keep_alive.note_message(256, 256);
    assert!(keep_alive.is_due(1) && !keep_alive.is_due(2));
}
