// SPDX-License-Identifier: GPL-2.0

//! The firmware's replies, and the profile that follows from them.

use crate::{
    hw::{
        chip::Chip,
        firmware::{BadReply, Board, Firmware, Limits, Reply, Version},
        profile::{round_count, Profile, ProfileError, Table, TableSizes},
    },
    Random,
};
use mad::{Block, Words};

const DEFAULTS: TableSizes = TableSizes {
    qps: 1 << 16,
    rdb_per_qp: 4,
    cqs: 1 << 16,
    mgms: 1 << 13,
    mpts: 1 << 17,
    mtt_segments: 1 << 20,
    udavs: 1 << 15,
    log_segment_entries: 3,
};

/// A reply to QUERY_DEV_LIM with the figures that owners of an MT25204 have reported.
fn reply() -> Reply {
    let mut reply = Reply::ZERO;
    for (offset, value) in [
        (0x10, 14),
        (0x11, 14),
        (0x12, 10),
        (0x14, 0x60),
        (0x15, 10),
        (0x19, 17),
        (0x1a, 7),
        (0x20, 0x10),
        (0x22, 4),
        (0x29, 7),
        (0x36, 0x43),
        (0x37, 0x31),
        (0x3b, 5),
        (0x3f, 6),
        (0x48, 0x10),
        (0x49, 3),
        (0x4b, 12),
        (0x51, 30),
        (0x55, 30),
        (0x64, 0x40),
    ] {
        reply.0[offset] = value;
    }
    for (offset, value) in [
        (0x52, 496u16),
        (0x56, 512),
        (0x82, 256),
        (0x86, 256),
        (0x88, 64),
        (0x8a, 64),
        (0x8c, 32),
        (0x8e, 32),
        (0x92, 64),
    ] {
        reply.set_bytes(offset, &value.to_be_bytes());
    }
    *reply
        .set_bytes(0x44, &0x0037_0347u32.to_be_bytes())
        .set64(0xa0, 1 << 40)
}

pub(crate) fn limits(chip: Chip) -> Limits {
    Limits::parse(&reply(), chip).unwrap()
}

fn plan(chip: Chip, request: TableSizes) -> Result<Profile, ProfileError> {
    Profile::plan(chip, &limits(chip), &request, 1 << 32..1 << 40, 4096)
}

#[test]
fn limits_are_those_that_owners_see() {
    let sinai = limits(Chip::Sinai);
    assert_eq!(
        (
            sinai.max_wr,
            sinai.max_sge,
            sinai.max_srq_sge,
            sinai.max_cqe
        ),
        (16384, 27, 27, 131_071)
    );
    assert_eq!(
        (sinai.reserved.qps, sinai.reserved.srqs, sinai.reserved.pds),
        (1024, 64, 4)
    );
    assert_eq!(
        (sinai.gids, sinai.pkeys, sinai.ports, sinai.uar_bytes),
        (32, 64, 1, 8 << 20)
    );

    let mut reply = reply();
    (reply.0[0x11], reply.0[0x51]) = (16, 60);
    reply.set_bytes(0x52, &1008u16.to_be_bytes());
    let tavor = Limits::parse(&reply, Chip::ArbelCompat).unwrap();
    assert_eq!(
        (tavor.max_wr, tavor.max_sge, tavor.max_srq_sge),
        (65535, 59, 31)
    );
}

#[test]
fn nonsense_is_named() {
    let mut reply = reply();
    reply.0[0x37] = 0x33;
    assert_eq!(
        Limits::parse(&reply, Chip::Sinai).err(),
        Some(BadReply("number of ports"))
    );
}

#[test]
fn no_reply_causes_a_panic_or_overlapping_tables() {
    let (mut random, mut planned) = (Random(1), 0);
    for round in 0..20_000 {
        let garbage = random.block();
        Firmware::parse(&garbage);
        assert!(Board::parse(&garbage).id().is_ascii());

        let mut reply = reply();
        for _ in 0..random.below(12) {
            reply.0[random.below(0xa8) as usize] = random.next() as u8;
        }
        let chip = [Chip::Tavor, Chip::Sinai][round % 2];
        let Ok(limits) = Limits::parse(&reply, chip) else {
            continue;
        };
        let Ok(profile) = Profile::plan(
            chip,
            &limits,
            &DEFAULTS,
            random.next() >> 30..random.next(),
            4096,
        ) else {
            continue;
        };
        profile.describe(&limits, &mut Block::default());
        let mut tables: Vec<_> = profile.extents().iter().filter(|it| it.bytes > 0).collect();
        tables.sort_by_key(|table| table.base);
        assert!(tables
            .windows(2)
            .all(|pair| pair[0].base + pair[0].bytes == pair[1].base));
        planned += 1;
    }
    assert!(
        planned > 5000,
        "only {planned} replies got as far as a profile"
    );
}

#[test]
fn the_version_has_its_last_two_parts_swapped() {
    let reply = *Block::default().set_bytes(0, &[5, 4, 0, 4, 0, 200, 0, 8]);
    let firmware = Firmware::parse(&reply);
    assert_eq!(
        (firmware.version, firmware.pages),
        (Version(4, 8, 200), 0x504)
    );
    assert_eq!(firmware.version.packed(), 0x4_0008_00c8);
}

#[test]
fn both_vendors_board_ids_are_read() {
    let mellanox = *Block::default().set_bytes(0xf0, b"0_TM10B3000\x32\0\0\0\x31");
    assert_eq!(Board::parse(&mellanox).id(), "MT_03B0120001");
    let topspin = *Block::default()
        .set_bytes(0x20, &[5, 0xad])
        .set_bytes(0xfe, &[5, 0xad])
        .set_bytes(0x40, b"HCA.Cougar.A1");
    assert_eq!(Board::parse(&topspin).id(), "HCA.Cougar.A1");
}

#[test]
fn tables_are_aligned_to_their_size() {
    for chip in [Chip::Tavor, Chip::Sinai] {
        let profile = plan(chip, DEFAULTS).unwrap();
        assert!(profile
            .extents()
            .iter()
            .all(|it| it.bytes == 0 || it.base % it.bytes == 0));
    }
}

#[test]
fn init_hca_names_the_tables() {
    let profile = plan(Chip::Sinai, DEFAULTS).unwrap();
    let mut mailbox = Block([0xff; 0x200]);
    profile.describe(&limits(Chip::Sinai), &mut mailbox);
    assert_eq!(mailbox.get64(0x30), profile[Table::Qp].base | 16);
    assert_eq!(mailbox.get64(0x100), profile[Table::Mtt].base);
    assert_eq!(
        [0x0c, 0xd0, 0xd4, 0xd8, 0xf8, 0x128].map(|at| mailbox.word(at)),
        [1, 8, 4096, 13, 17, 0x06_0b00]
    );
}

/// A UAR is one page of the host. A UAR's doorbell records, and the memory behind the EQ table, are
/// counted in the card's pages of 4 KiB.
#[test]
fn only_uars_follow_the_hosts_page_size() {
    for (page, uars, log_page) in [(4096, 2048u32, 0), (16384, 512, 2), (65536, 128, 4)] {
        for chip in [Chip::Tavor, Chip::Sinai] {
            let limits = limits(chip);
            let profile = Profile::plan(chip, &limits, &DEFAULTS, 0..1 << 40, page).unwrap();
            let mut mailbox = Block::ZERO;
            profile.describe(&limits, &mut mailbox);
            assert_eq!(profile[Table::UarScratch].count, uars);
            if chip == Chip::Tavor {
                assert_eq!(mailbox.word(0x128), log_page);
                continue;
            }
            let uar_word = (6 << 16) | (uars.ilog2() << 8) | log_page;
            assert_eq!(mailbox.word(0x128), uar_word);
            assert_eq!(profile[Table::Uarc].bytes, u64::from(uars) << 18);
            assert_eq!(profile[Table::Eq].bytes, u64::from(page));
            assert_eq!(profile[Table::Eq].backed_bytes(), 4096);
            assert_eq!(profile[Table::Srq].backed_bytes(), 32 << 10);
            for table in profile.extents() {
                assert_eq!(table.base % u64::from(page), 0);
                assert!(table.backed_bytes() <= table.bytes);
            }
        }
    }
}

#[test]
fn an_impossible_request_names_its_parameter() {
    for (name, request) in [
        (
            "num_qp",
            TableSizes {
                qps: 1024,
                ..DEFAULTS
            },
        ),
        (
            "num_qp",
            TableSizes {
                qps: 1 << 30,
                ..DEFAULTS
            },
        ),
        (
            "rdb_per_qp",
            TableSizes {
                rdb_per_qp: 1 << 30,
                ..DEFAULTS
            },
        ),
        (
            "num_cq",
            TableSizes {
                cqs: 128,
                ..DEFAULTS
            },
        ),
        (
            "num_mcg",
            TableSizes {
                mgms: 1,
                ..DEFAULTS
            },
        ),
        (
            "num_mpt",
            TableSizes {
                mpts: 16,
                ..DEFAULTS
            },
        ),
        (
            "num_mtt",
            TableSizes {
                mtt_segments: 1,
                ..DEFAULTS
            },
        ),
    ] {
        assert_eq!(
            plan(Chip::Sinai, request).err(),
            Some(ProfileError::Count(name))
        );
    }
    let small = Profile::plan(
        Chip::Tavor,
        &limits(Chip::Tavor),
        &DEFAULTS,
        0..1 << 20,
        4096,
    );
    assert!(matches!(
        small,
        Err(ProfileError::Memory {
            available: 0x10_0000,
            ..
        })
    ));
}

#[test]
fn tables_that_do_not_fit_name_the_largest() {
    let blamed = |enlarge: fn(&mut TableSizes)| {
        let (chip, mut request) = (Chip::Tavor, DEFAULTS);
        enlarge(&mut request);
        match Profile::plan(chip, &limits(chip), &request, 0..128 << 20, 4096) {
            Err(ProfileError::Memory { largest, .. }) => largest,
            other => panic!("{other:?}"),
        }
    };
    assert_eq!(blamed(|it| it.qps = 1 << 20), "num_qp");
    assert_eq!(blamed(|it| it.rdb_per_qp = 128), "rdb_per_qp or num_qp");
    assert_eq!(blamed(|it| it.cqs = 1 << 24), "num_cq");
    assert_eq!(blamed(|it| it.mpts = 1 << 24), "num_mpt");
    assert_eq!(blamed(|it| it.mtt_segments = 1 << 22), "num_mtt");
    assert_eq!(blamed(|it| it.udavs = 1 << 30), "num_udav");
}

#[test]
fn counts_are_rounded_up() {
    assert_eq!(
        [i32::MIN, 0, 1, 3, 1024, i32::MAX].map(|given| round_count(given, 8)),
        [8, 8, 1, 4, 1024, 1 << 30]
    );
}
