// SPDX-License-Identifier: GPL-2.0

//! The records of outstanding requests, against plain collections that do the same.

use crate::hw::request_id::{RequestId, SrqSlot, SrqSlots};
use crate::{hw::wqe::ReadKeepAlive, random};

#[test]
fn an_srq_takes_each_ticket_back_once_in_any_order() {
    let mut random = random(2);
    let mut pool = SrqSlots::new((0..7).map(SrqSlot::new).collect::<Vec<_>>());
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
