// SPDX-License-Identifier: GPL-2.0

//! Completions that are late, or false.

use std::collections::BTreeSet;
use std::thread;
use std::time::{Duration, Instant};

use crate::driver::*;

/// The lengths in the CQ's first `count` entries.
fn lengths(driver: &Driver, count: u64) -> Vec<u64> {
    (0..count)
        .map(|index| driver.get(driver.cq.ring + 64 * index + 0x0c, 4))
        .collect()
}

#[test]
fn completions_before_the_positions_come_after_the_move_to_err() {
    let mut driver = Driver::active();
    driver.inject("hold-completions 1").unwrap();
    let qp = driver.connected(RC, 2);
    driver.exchange(qp, 0, 0x80);
    // This one finds no receive.
    driver.write_connected_send(qp, 1, 0);
    driver.poke(qp, 0x20, 1);
    assert_eq!(driver.completions(), []);

    let start = Instant::now();
    assert_eq!(driver.modify_qp(qp, &[(9, 0x24, 0x80)]), 0);
    let positions = driver.ok(DISABLE, &[4, qp.handle]);
    assert_eq!(
        positions[4..6],
        [2 * 128, 4096 + 128].map(|at| (1 << 63) | (qp.ring + at))
    );
    while driver.completions().is_empty() && start.elapsed() < Duration::from_secs(60) {
        thread::sleep(Duration::from_millis(5));
    }
    assert!(start.elapsed() >= Duration::from_millis(200));
    assert_eq!(driver.stat("late-completions"), 3);
    assert_eq!(driver.completions(), [(0x100, 0), (0, 0), (1, 0x8000_0005)]);
    driver.assert_innocent();
}

#[test]
fn nothing_is_late_for_a_qp_that_is_reset_disabled_or_broken() {
    let endings: [fn(&mut Driver, Queue); 3] = [
        |d, qp| {
            [0x80, 1]
                .into_iter()
                .for_each(|state| _ = d.modify_qp(qp, &[(9, 0x24, state)]))
        },
        |d, qp| {
            d.modify_qp(qp, &[(9, 0x24, 0x80)]);
            d.ok(DISABLE, &[1, qp.handle]);
        },
        |d, qp| d.inject(&format!("qp-error {}", qp.number())).unwrap(),
    ];
    for end in endings {
        let mut driver = Driver::active();
        driver.inject("hold-completions 1").unwrap();
        let qp = driver.connected(RC, 2);
        driver.exchange(qp, 0, 0);
        end(&mut driver, qp);
        assert_eq!(driver.completions(), [(0x100, 0)]);
    }
}

#[test]
fn a_false_length_strikes_one_receive_above_qp1() {
    for fault in ["receive-length 60000", "receive-length 60000 connected"] {
        let mut driver = Driver::active();
        let qp = driver.connected(RC, 2);
        driver.inject(fault).unwrap();
        driver.post_receive(0);
        driver.write_send(0, 0x10, 0);
        driver.poke(driver.qp1, 0x20, 1);
        (0..2).for_each(|index| driver.exchange(qp, index, 0));
        assert_eq!(lengths(&driver, 3), [296, 60000, 8], "{fault}");
        assert_eq!(driver.stat("false-lengths"), 1);
    }
}

#[test]
fn garbled_completions_still_name_their_requests() {
    let mut driver = Driver::active();
    let qp = driver.connected(RC, 2);
    driver.inject("garble-completions 1 60").unwrap();
    for index in 0..30 {
        driver.exchange(qp, index, 0);
        driver.poke(driver.cq, 0x38, 2);
    }
    // The sends are reported though they are unsignalled.
    let (ids, statuses): (Vec<_>, Vec<_>) = driver.completions().into_iter().unzip();
    assert_eq!(
        ids,
        (0..30)
            .flat_map(|index| [0x100 + index, index])
            .collect::<Vec<_>>()
    );
    assert!((0..60).all(|index| driver.get(driver.cq.ring + 64 * index + 0x1c, 4) == 0x99));
    assert!(statuses[..16] == [0; 16] && statuses.iter().any(|&status| status != 0));
    assert!(BTreeSet::from_iter(lengths(&driver, 60)).len() > 5);
    let counts = ["completions", "rc", "ud"].map(|name| driver.stat(&format!("garbled-{name}")));
    assert_eq!(counts, [60, 30, 0]);
    driver.exchange(qp, 30, 0);
    assert_eq!(
        (driver.completions().len(), driver.stat("pending-noise")),
        (61, 0)
    );
}

#[test]
fn random_completions_repeat_requests_that_have_ended() {
    let mut driver = Driver::active();
    let qp = driver.connected(RC, 2);
    driver.exchange(qp, 0, 0);
    driver.inject("random-completions 1 40").unwrap();
    (0..40).for_each(|_| driver.poke(driver.cq, 0x38, 1));
    let noise = &driver.completions()[1..];
    let repeats = noise.iter().filter(|(id, _)| *id == 0x100).count();
    assert!(
        noise.len() == 40 && (5..35).contains(&repeats),
        "{noise:x?}"
    );
}
