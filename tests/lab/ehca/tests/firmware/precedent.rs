// SPDX-License-Identifier: GPL-2.0

//! Firmware takes what Linux's former driver asked of it, and refuses the forms that it never used.

use fabric::Adapter;
use packet::{Bth, Lrh, Operation, Packet, Reth, Service};

use crate::driver::*;

/// A region of 4 KiB pages that has none yet.
fn region(driver: &Driver, pages: u64) -> u64 {
    driver.ok(ALLOCATE, &[5, 0, pages << 12, 0, 0])[4]
}

/// Registers a list that names `page` `count` times.
fn register(driver: &mut Driver, region: u64, page: u64, count: usize) -> i64 {
    let list = driver.page();
    driver.put(list, &page.to_be_bytes().repeat(count));
    driver.status(REGISTER_PAGES, &[0, region, list, count as u64])
}

#[test]
fn a_shared_region_repeats_the_page_size() {
    let driver = Driver::new();
    driver.ok(SHARE_REGION, &[driver.region, 0, 0x0280_0000 << 32, 7]);
    assert_violations(&[("code is 0, but the region's is 2", |d| {
        assert_eq!(
            d.status(SHARE_REGION, &[d.region, 0, 0x0080_0000 << 32, 7]),
            -29
        )
    })]);
}

#[test]
fn a_region_of_513_pages_ends_with_a_list_of_two() {
    let mut driver = Driver::new();
    let handle = region(&driver, 513);
    assert_eq!(
        [511, 2].map(|count| register(&mut driver, handle, 0, count)),
        [15, 0]
    );
    assert_violations(&[("513 pages takes no list of one", |d| {
        let handle = region(d, 513);
        assert_eq!(
            [512, 1].map(|count| register(d, handle, 0, count)),
            [15, -4]
        );
    })]);
}

#[test]
fn a_region_holds_only_ordinary_memory() {
    let mut driver = Driver::new();
    driver.inject("huge-block 0x8000 0x2000").unwrap();
    for page in [0x7000, 0xa000, MEMORY as u64 - 4096] {
        let handle = region(&driver, 2);
        assert_eq!(register(&mut driver, handle, page, 2), 0);
    }
    assert_violations(&[
        ("page 0x100000 is in a hole", |d| {
            assert_eq!(register(d, region(d, 2), MEMORY as u64, 2), -28)
        }),
        ("page 0x9000 is in a block of 16 GiB pages", |d| {
            d.inject("huge-block 0x8000 0x2000").unwrap();
            assert_eq!(register(d, region(d, 2), 0x9000, 2), -28)
        }),
    ]);
}

#[test]
fn firmware_may_enforce_or_understate_the_length_of_a_region() {
    for (fault, status) in [
        ("region-limit 0x2000", -27),
        ("region-limit 0x2000 reported", 0),
    ] {
        let mut driver = Driver::new();
        driver.inject(fault).unwrap();
        let block = driver.page();
        driver.ok(QUERY_ADAPTER, &[block]);
        assert_eq!(driver.get(block + 0xb4, 8), 0x2000);
        region(&driver, 2);
        assert_eq!(driver.status(ALLOCATE, &[5, 0, 0x3000, 0, 0]), status);
        driver.assert_innocent();
    }
}

#[test]
fn no_doorbell_rings_while_failed_datagrams_are_purged() {
    assert_violations(&[("between function 2 and the move to RTS", |d| {
        let wqe = d.write_send(0, 0x10, 0x80);
        d.put(wqe + 0x68, &[0xff; 4]);
        d.poke(d.qp1, 0x20, 1);
        d.ok(DISABLE, &[2, d.qp1.handle]);
        d.poke(d.qp1, 0x20, 1);
    })]);
}

/// Arms an RC QP, whose retry counts are 7.
fn give_alternate_path(driver: &mut Driver, retry_counts: &[Field]) -> i64 {
    let path = [
        (9, 0x24, 5),
        (12, 0x30, 2),
        (5, 0x14, 1),
        (7, 0x1c, 0),
        (31, 0x88, 0),
        (32, 0x8c, 0),
        (34, 0x94, 12),
        (35, 0x98, 0),
        (36, 0x9c, 9),
        (38, 0xa4, 0),
    ];
    let qp = driver.connected(RC, 2);
    driver.modify_qp(qp, &[&path, retry_counts].concat())
}

#[test]
fn an_alternate_path_has_the_retry_counts_of_the_primary() {
    let counts = [(33, 0x90, 7), (37, 0xa0, 7)];
    assert_eq!(give_alternate_path(&mut Driver::active(), &counts), 0);
    assert_violations(&[
        ("needs its retry count", |d| {
            _ = give_alternate_path(d, &[(37, 0xa0, 7)])
        }),
        ("needs its RNR retry count", |d| {
            _ = give_alternate_path(d, &[(33, 0x90, 7)])
        }),
        ("RNR retry count is not the primary", |d| {
            _ = give_alternate_path(d, &[(33, 0x90, 7), (37, 0xa0, 0)])
        }),
    ]);
}

#[test]
fn no_driver_has_set_these_values() {
    fn set(driver: &mut Driver, field: Field) {
        let qp = driver.connected(RC, 2);
        assert_eq!(driver.modify_qp(qp, &[field]), -4);
    }
    assert_violations(&[
        ("responder resources cannot be 0x3", |d| {
            set(d, (11, 0x2c, 3))
        }),
        ("initiator depth cannot be 0x3", |d| set(d, (13, 0x34, 3))),
        ("migration state cannot be 0x3", |d| set(d, (12, 0x30, 3))),
    ]);
}

#[test]
fn two_responder_resources_serve_four_reads() {
    for (resources, reads, state) in [(2, 4, 5), (2, 5, 0x80), (1, 1, 5), (1, 2, 0x80)] {
        let mut driver = Driver::active();
        let qp = driver.connected(RC, resources);
        let read = |psn| Packet {
            reth: Some(Reth {
                address: 0,
                rkey: driver.rkey,
                length: 8,
            }),
            ..Packet::new(
                Lrh {
                    slid: LID,
                    dlid: LID,
                    ..Lrh::default()
                },
                Bth::new(
                    Service::Rc,
                    Operation::ReadRequest,
                    0xffff,
                    qp.number(),
                    psn,
                ),
            )
        };
        driver
            .model
            .with(|model, cx| (0..reads).for_each(|psn| model.receive(cx, 1, read(psn))));
        assert_eq!(driver.state(qp), state, "{reads} reads at {resources}");
    }
}

const PORT_1: Field = (64, 0x10, 1);
const SRQ_STEPS: [&[Field]; 4] = [
    &[PORT_1, (9, 0x24, 2)],
    &[PORT_1, (64, 0x24, 2), (48, 0xf8, 1)],
    &[PORT_1, (9, 0x24, 3), (64, 0xf8, 1)],
    &[(49, 0xfc, 4), (50, 0x100, 0x1000_0000)],
];

fn srq_after(driver: &mut Driver, steps: usize) -> Queue {
    let srq = driver.srq();
    for fields in &SRQ_STEPS[..steps] {
        assert_eq!(
            driver.modify_qp(srq, fields),
            0,
            "{:?}",
            driver.fabric.violations()
        );
    }
    srq
}

#[test]
fn an_srq_takes_four_blocks_and_no_others() {
    fn then(driver: &mut Driver, steps: usize, fields: &[Field]) {
        let srq = srq_after(driver, steps);
        assert_ne!(driver.modify_qp(srq, fields), 0);
    }
    let mut driver = Driver::active();
    let srq = srq_after(&mut driver, 4);
    assert_eq!(driver.state(srq), 3);
    assert_violations(&[
        ("not queried in RESET", |d| {
            _ = {
                let srq = d.srq();
                d.call(QUERY_QP, &[srq.handle, 0])
            }
        }),
        ("byte 0x13 of an SRQ's block is 0x0", |d| {
            then(d, 0, &[(9, 0x24, 2)])
        }),
        ("mask 0x840000000000000", |d| {
            then(d, 0, &[(4, 0x10, 1), (9, 0x24, 2)])
        }),
        ("byte 0xfb", |d| then(d, 2, &[PORT_1, (9, 0x24, 3)])),
        ("byte 0x107", |d| {
            then(d, 3, &[SRQ_STEPS[3], &[(64, 0x104, 1)]].concat())
        }),
    ]);
}

#[test]
fn firmware_offers_srqs_without_a_number() {
    let mut driver = Driver::new();
    let block = driver.page();
    driver.ok(QUERY_ADAPTER, &[block]);
    assert_eq!(
        (
            (driver.get(block + 0xd8, 8) >> 50) & 1,
            driver.get(block + 0xe4, 4)
        ),
        (1, 0)
    );

    driver.inject("quota qp 2").unwrap();
    driver.srq();
    assert_eq!(driver.status(ALLOCATE, &[UD]), -44);
}

#[test]
fn only_uc_is_fenced_and_nothing_is_solicited() {
    fn send(driver: &mut Driver, controls: u64, flags: u8) {
        let qp = driver.connected(controls, 1);
        driver.exchange(qp, 0, flags);
    }
    let mut driver = Driver::active();
    send(&mut driver, UC, 0x40);
    assert_eq!(driver.completions(), [(0x100, 0)]);
    assert_violations(&[
        ("fence", |d| send(d, RC, 0x40)),
        ("solicited", |d| send(d, RC, 0x10)),
        ("solicited", |d| send(d, UC, 0x10)),
        ("fence", |d| {
            d.write_send(0, 0x55, 0x40);
            d.poke(d.qp1, 0x20, 1);
        }),
    ]);
}

#[test]
fn an_unused_grh_has_its_version_and_next_header() {
    fn send_without(driver: &mut Driver, at: u64) {
        let wqe = driver.write_send(0, 0x55, 0);
        driver.put(wqe + 0x20 + at, &[0]);
        driver.poke(driver.qp1, 0x20, 1);
    }
    assert_violations(&[
        ("version and next header", |d| send_without(d, 0x18)),
        ("version and next header", |d| send_without(d, 0x1e)),
    ]);
}

#[test]
fn positions_are_given_only_after_the_move_to_err() {
    fn failed(driver: &mut Driver) -> Queue {
        let qp = driver.connected(RC, 2);
        driver.inject(&format!("qp-error {}", qp.number())).unwrap();
        qp
    }
    // The driver cannot know that the QP has failed since its query.
    let mut driver = Driver::active();
    let qp = failed(&mut driver);
    assert_eq!(driver.modify_qp(qp, &[(9, 0x24, 0x80)]), 0);
    driver.ok(DISABLE, &[4, qp.handle]);

    assert_violations(&[
        ("function 4 only follows", |d| {
            let qp = failed(d);
            d.call(DISABLE, &[4, qp.handle]);
        }),
        ("function 4 only follows", |d| {
            let qp = failed(d);
            assert_eq!(d.state(qp), 0x80);
            assert_eq!(d.modify_qp(qp, &[(9, 0x24, 0x80)]), 0);
            d.call(DISABLE, &[4, qp.handle]);
        }),
    ]);
}

#[test]
fn uc_leaves_sqe_by_a_plain_modify() {
    fn in_sqe(driver: &mut Driver) -> Queue {
        let qp = driver.connected(UC, 1);
        let wqes = [0, 1].map(|index| driver.write_connected_send(qp, index, 0x80));
        driver.put(wqes[0] + 0x48, &[0xff; 4]);
        driver.poke(qp, 0x20, 2);
        assert_eq!(driver.state(qp), 8);
        qp
    }
    let mut driver = Driver::active();
    let qp = in_sqe(&mut driver);
    driver.write_connected_send(qp, 2, 0x80);
    driver.poke(qp, 0x20, 1);
    assert_eq!(driver.modify_qp(qp, &[(9, 0x24, 5)]), 0);
    assert_eq!(driver.completions(), [(0, 0x8000_0004), (1, 0), (2, 0)]);

    assert_violations(&[
        ("function 2 is only for UD", |d| {
            let qp = in_sqe(d);
            d.call(DISABLE, &[2, qp.handle]);
        }),
        ("only a UD request can be purged", |d| {
            let qp = in_sqe(d);
            d.put(qp.ring + 128 + 0x0c, &[0x08, 0]);
            d.modify_qp(qp, &[(9, 0x24, 5)]);
        }),
    ]);
}
