// SPDX-License-Identifier: GPL-2.0

//! The model as a driver sees it. Every number is spelt out here, apart from the model's own.

mod completions;
mod driver;
mod precedent;

use driver::*;

#[test]
fn the_pma_answers_on_its_own_qp() {
    let mut driver = Driver::active();
    let buffer = driver.post_receive(0);
    driver.write_send(0, 0x10, 0);
    driver.poke(driver.cq, 0x60, 1 << 63);
    driver.poke(driver.qp1, 0x20, 1);

    let cqe = driver.cq.ring;
    let fields = [(0x08, 2), (0x0c, 4), (0x1c, 4), (0x24, 4), (0x2a, 2)]
        .map(|(at, length)| driver.get(cqe + at, length));
    assert_eq!(fields, [0x0180, 296, 0x99, 0x10, LID.into()]);
    assert_eq!(driver.get(buffer + 40, 6), 0x0104_0181_0000);
    assert_eq!(
        driver.get(driver.eq.ring, 8) & 0xff00_0000_ffff_ffff,
        0xc000_0000_0000_0077
    );
    assert_eq!(driver.fabric.violations(), [""; 0]);
}

#[test]
fn a_silent_pma_counts_its_requests_by_port() {
    let mut driver = Driver::active();
    driver.post_receive(0);
    for (index, fault, answers) in [(0, "silence-pma 1", 0), (1, "silence-pma 0", 1)] {
        driver.inject(fault).unwrap();
        driver.write_send(index, 0x10, 0);
        driver.poke(driver.qp1, 0x20, 1);
        assert_eq!(driver.completions().len(), answers, "{fault}");
    }
    let counts = ["pma-requests", "pma-requests-1", "pma-requests-2"].map(|name| driver.stat(name));
    assert_eq!(counts, [2, 2, 0]);
}

#[test]
fn an_overrun_event_queue_is_a_violation_that_no_lie_excuses() {
    let driver = Driver::new();
    let fill = || {
        driver.inject("notify 1 0x33 0 512").unwrap();
        driver.inject("event 0x0f00000000000000 512").unwrap();
    };
    driver.inject("random-completions 1 0").unwrap();
    fill();
    driver.ok(RESET_EVENTS, &[driver.neq.handle, u64::MAX]);
    driver.ok(QUERY_INTERRUPT, &[0x1000]);
    fill();
    driver.assert_innocent();

    // Each of two more laps of each queue is reported.
    fill();
    fill();
    let violations = driver.fabric.violations();
    assert_eq!(violations.len(), 4);
    assert!(
        violations
            .iter()
            .all(|text| text.contains("all its 512 entries are unread"))
    );
}

#[test]
fn qp1_cannot_be_set_up_before_its_port_is_active() {
    let mut driver = Driver::new();
    assert_eq!(driver.move_to_init(), -31);
    assert_eq!(driver.fabric.violations(), [""; 0]);
}

#[test]
fn changes_are_notified_and_interrupt_once_until_reset() {
    let driver = Driver::active();
    driver.set_port(6, 0);
    driver.inject("change-mode disruptive").unwrap();
    driver.ok(RESET_EVENTS, &[driver.neq.handle, u64::MAX]);
    driver.set_port(7, 0);
    driver.fabric.set_link(driver.model.id(), 1, false).unwrap();

    let entries = [0, 8, 16, 24, 32].map(|at| driver.get(driver.neq.ring + at, 8) >> 40);
    assert_eq!(entries, [0xb0_0180, 0xb1_0100, 0xb1_0180, 0xb0_0100, 0]);
    assert_eq!(*driver.guest.interrupts.lock().unwrap(), [1, 1]);
}

#[test]
fn a_ring_wraps_at_the_end_of_its_pages() {
    let driver = Driver::new();
    driver.inject("notify 1 0x33 0 513").unwrap();
    assert_eq!(
        [0, 8, 4088].map(|at| driver.get(driver.neq.ring + at, 1)),
        [0x33, 0xb3, 0xb3]
    );
}

#[test]
fn a_failed_send_comes_round_again_to_be_purged() {
    let mut driver = Driver::active();
    let wqes = [0, 1].map(|index| driver.write_send(index, 0x55, 0x80));
    driver.put(wqes[0] + 0x68, &[0xff; 4]);
    driver.poke(driver.qp1, 0x20, 2);
    assert_eq!(
        driver.ok(DISABLE, &[2, driver.qp1.handle])[4],
        (1 << 63) | wqes[0]
    );

    wqes.iter()
        .for_each(|wqe| driver.put(wqe + 0x0c, &[0x08, 0]));
    assert_eq!(driver.modify(&[(9, 0x24, 5)]), 0);
    driver.poke(driver.qp1, 0x20, 1);
    assert_eq!(
        driver.completions(),
        [(0, 0x8000_0004), (0, 0x8000_0010), (1, 0x8000_0010)]
    );
}

#[test]
fn a_cq_that_overflows_is_freed_only_by_force() {
    let mut driver = Driver::active();
    (0..5).for_each(|index| _ = driver.write_send(index, 0x55, 0x80));
    driver.poke(driver.qp1, 0x20, 5);
    assert_eq!(
        (driver.completions().len(), driver.get(driver.eq.ring, 1)),
        (4, 0x87)
    );

    assert_eq!(driver.status(FREE, &[driver.cq.handle]), -16);
    driver.ok(DISABLE, &[1, driver.qp1.handle]);
    driver.ok(FREE, &[driver.qp1.handle]);
    assert_eq!(driver.status(FREE, &[driver.cq.handle]), -45);
    driver.ok(FREE, &[driver.cq.handle, 1]);
}

#[test]
fn misuse_is_a_violation_that_names_the_rule() {
    assert_violations(&[
        ("opcode 0x194", |d| _ = d.call(0x194, &[])),
        ("H_QUERY_PORT: there is no port 3", |d| {
            _ = d.call(QUERY_PORT, &[3, 0])
        }),
        ("not aligned", |d| _ = d.call(QUERY_PORT, &[1, 8])),
        ("not in the guest's memory", |d| {
            _ = d.call(QUERY_PORT, &[1, 1 << 40])
        }),
        ("r7 is unused", |d| _ = d.call(QUERY_PORT, &[1, 0, 1])),
        ("has not been disabled", |d| {
            _ = d.call(FREE, &[d.qp1.handle])
        }),
        ("from Rts to Init", |d| _ = d.move_to_init()),
        ("holds only 0 completions", |d| d.poke(d.cq, 0x38, 1)),
        ("overrun a queue of 32", |d| d.poke(d.qp1, 0x30, 33)),
        ("cannot send to QP0", |d| {
            d.write_send(0, 0, 0);
            d.poke(d.qp1, 0x20, 1);
        }),
    ]);
}

#[test]
fn faults_strike_the_calls_that_they_name() {
    let driver = Driver::new();
    let statuses = || [(); 3].map(|()| driver.status(QUERY_PORT, &[1, 0]));
    for (fault, expected) in [
        ("fail-call 2 -9", [0, -9, 0]),
        ("busy 2", [9900, 9900, 0]),
        ("fail-opcode 0x184 1", [1, 0, 0]),
        ("catastrophic", [-1; 3]),
        ("reset", [0; 3]),
    ] {
        driver.inject(fault).unwrap();
        assert_eq!(statuses(), expected, "{fault}");
    }
    assert_eq!(
        driver.inject("busy"),
        Err("usage: busy COUNT [STATUS]".into())
    );
    assert_eq!(driver.inject("busy -1"), Err("-1 is out of range".into()));
}

#[test]
fn every_listed_fault_and_counter_exists() {
    let driver = Driver::new();
    for help in ehca::COUNTERS {
        driver.fabric.stat(driver.model.id(), help.name).unwrap();
    }
    for help in ehca::FAULTS {
        let required = help.arguments.split('[').next().unwrap().split_whitespace();
        let example = required.map(|word| match word.split('|').next_back().unwrap() {
            "QPN" => (driver.qp1.handle & 0xff_ffff).to_string(),
            word if word.chars().all(char::is_lowercase) => word.into(),
            _ => "1".into(),
        });
        let line: Vec<_> = [help.name.to_owned()].into_iter().chain(example).collect();
        driver.inject(&line.join(" ")).unwrap();
    }
}

#[test]
fn random_calls_and_doorbells_panic_nothing() {
    for seed in 0..100 {
        let mut driver = Driver::active();
        let mut random = fastrand::Rng::with_seed(seed);
        let mut junk = [0; 8192];
        junk.fill_with(|| {
            if random.u8(..8) == 0 {
                random.u8(..)
            } else {
                0
            }
        });
        driver.put(driver.qp1.ring, &junk);
        let mut values = vec![
            driver.eq.handle,
            driver.cq.handle,
            driver.qp1.handle,
            driver.qp1.ring,
            driver.page(),
            0,
            0,
            1,
            2,
            5,
            u64::MAX,
            1 << 40,
        ];
        for _ in 0..300 {
            let inputs: Vec<_> = (0..random.usize(..7))
                .map(|_| *random.choice(&values).unwrap())
                .collect();
            let outputs = driver.call(0x15c + 4 * random.u64(..24), &inputs);
            values.extend(Some(outputs[4]).filter(|&handle| handle != 0));
            driver.poke(driver.qp1, 0x20 + 0x10 * random.u64(..2), random.u64(..3));
        }
        assert!(!driver.fabric.violations().is_empty());
    }
}
