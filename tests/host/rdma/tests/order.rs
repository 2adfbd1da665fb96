// SPDX-License-Identifier: GPL-2.0

//! The order of completions, against a plain queue that does the same.

#[path = "../../../../rust/rdma/wr/work_queue/order.rs"]
mod order;

use order::{rotate_left, Order, Slots};
use std::{cell::RefCell, collections::VecDeque};

/// For each slot, whether its request is awaited, if it has one.
struct Ring(RefCell<Vec<Option<bool>>>);

impl Slots for Ring {
    fn holds(&self, index: u32) -> bool {
        matches!(self.0.borrow().get(index as usize), Some(Some(_)))
    }

    fn is_awaited(&self, index: u32) -> bool {
        self.0.borrow().get(index as usize) == Some(&Some(true))
    }

    fn forget(&self, index: u32) {
        self.0.borrow_mut()[index as usize] = None;
    }
}

#[test]
fn each_request_is_retired_once_in_order_and_none_that_is_awaited_is_passed_over() {
    for entries in 0..9 {
        let mut seed: u32 = entries;
        let mut random = |bound: u32| {
            seed = seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
            (seed >> 8) % bound
        };
        let ring = Ring(RefCell::new(vec![None; entries as usize]));
        let (mut order, mut expected, mut posted) =
            (Order::behind(entries, 0), VecDeque::new(), 0u32);
        for _ in 0..5000 {
            if random(2) == 0 && expected.len() < entries as usize {
                let (index, awaited) = (posted % entries, random(3) == 0);
                ring.0.borrow_mut()[index as usize] = Some(awaited);
                expected.push_back((index, awaited));
                posted += 1;
            } else {
                let index = random(entries + 2);
                let older = expected.iter().position(|&(slot, _)| slot == index);
                let awaited = older.and_then(|count| expected.iter().take(count).find(|it| it.1));
                assert_eq!(order.overtaken(&ring, index), awaited.map(|it| it.0));
                let retires = order.reach(&ring, index) && ring.holds(index);
                assert_eq!(retires, older.is_some() && awaited.is_none());
                if retires {
                    ring.forget(index);
                    order.step(index);
                    expected.drain(..=older.unwrap());
                }
            }
            assert_eq!(posted - order.retired(), expected.len() as u32);
            assert_eq!(ring.0.borrow().iter().flatten().count(), expected.len());
            assert!(expected.front().is_none_or(|it| it.0 == order.oldest()));
        }
    }
}

#[test]
fn a_rotation_is_that_of_a_slice() {
    for (entries, first) in (0..20).flat_map(|n| (0..2 * n + 1).map(move |first| (n, first))) {
        let mut ring: Vec<u32> = (0..entries).collect();
        let mut expected = ring.clone();
        rotate_left(entries, first, |a, b| ring.swap(a as usize, b as usize));
        expected.rotate_left(first.checked_rem(entries).unwrap_or(0) as usize);
        assert_eq!(ring, expected);
    }
}

#[test]
fn requests_from_before_a_reset_are_retired_before_slot_0() {
    for (entries, lost) in (1..9).flat_map(|n| (0..=n).map(move |lost| (n, lost))) {
        let mut order = Order::behind(entries, lost);
        for slot in entries - lost..entries {
            assert_eq!(order.oldest(), slot);
            order.step(slot);
        }
        assert_eq!((order.oldest(), order.retired()), (0, 0));
    }
}
