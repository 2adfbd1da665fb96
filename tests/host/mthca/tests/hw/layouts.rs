// SPDX-License-Identifier: GPL-2.0

use crate::{
    hw::{
        av::{Path, Rates},
        chip::{sinai_key, Mode},
        command::Opcode,
        mpt::{self, MptAccess, MptRange},
        ud_header::Datagram,
    },
    words, Random,
};
use mad::{Block, Field, Gid, GlobalRoute, Words};

const LOCAL: Path = Path {
    dlid: 0x1234,
    sl: 5,
    path_bits: 3,
    rate: 1,
    global: None,
};
const ROUTE: GlobalRoute = GlobalRoute {
    destination: Gid([0xdd; 16]),
    source: Gid([0x55; 16]),
    flow_label: 0xa_bcde,
    source_index: 7,
    hop_limit: 9,
    traffic_class: 0x42,
};
const GLOBAL: Path = Path {
    global: Some(ROUTE),
    ..LOCAL
};

#[test]
fn a_field_never_touches_its_neighbours() {
    let mut random = Random(4);
    for _ in 0..10_000 {
        let low = random.below(32);
        let high = low + random.below(32 - low);
        let (field, before, value) = (
            Field::bits(4, high, low),
            random.block::<12>(),
            random.next() as u32,
        );
        let mut after = before;
        after.set(field, value);
        assert_eq!(
            u64::from(after.get(field)),
            u64::from(value) % (2 << (high - low))
        );
        assert_eq!(*after.set(field, before.get(field)), before);
    }
}

#[test]
fn a_command_fills_the_register() {
    let command = Opcode::MadIfc.on(0x0007_0001).op_modifier(4);
    assert_eq!(
        command.words(0x1_0000_0002, 0x3_0000_0004, Some(9)),
        [1, 2, 0x0007_0001, 3, 4, 9 << 16, 0x00c0_4024]
    );
    assert_eq!(command.words(0, 0, None)[5..], [0xffff_0000, 0x0080_4024]);
}

#[test]
fn a_region_has_its_rights_and_pages() {
    let rights = MptAccess {
        remote_read: true,
        ..MptAccess::LOCAL
    };
    let entry = mpt::entry(
        0x11,
        4,
        rights,
        MptRange {
            start: 5,
            length: 6,
            log_page: 21,
        },
        Some(0x7_0000_0040),
    );
    assert_eq!(
        words(&entry.0),
        [
            0xf002_1d00,
            9,
            0x11,
            4,
            0,
            5,
            0,
            6,
            0,
            0,
            0,
            7,
            0x40,
            0,
            0,
            0
        ]
    );
    assert_eq!(
        mpt::entry(0, 0, MptAccess::default(), MptRange::EVERYTHING, None).word(0),
        0xf002_0700
    );
}

#[test]
fn keys_are_rotated_on_mem_free_cards() {
    assert_eq!(
        [Mode::Tavor.key(0x1234_5678), Mode::MemFree.key(0x1234_5678)],
        [0x1234_5678, 0x3456_7812]
    );
    assert_eq!([sinai_key(0xff80_0010), sinai_key(0x18)], [0x10, 0x80_0018]);
}

#[test]
fn address_vectors_have_the_path() {
    assert_eq!(
        words(&LOCAL.av(4, 1, 32).0),
        [0x0100_0004, 0x0003_1234, 0x3100, 0x5000_0000, 0, 0, 0, 2]
    );
    let av = GLOBAL.av(4, 2, 32);
    assert_eq!(
        words(&av.0)[..5],
        [
            0x0200_0004,
            0x0083_1234,
            0x0027_3109,
            0x542a_bcde,
            0xdddd_dddd
        ]
    );
    // An address vector holds only the index of its source GID.
    let global = Some(GlobalRoute {
        source: Gid([0; 16]),
        ..ROUTE
    });
    assert_eq!(Path::load(&av, 0, 32), Path { global, ..GLOBAL });

    let mut context = Block::<0x80>::ZERO;
    LOCAL.store(&mut context, 0x28);
    assert_eq!(Path::load(&context, 0x28, 32), LOCAL);
}

#[test]
fn a_path_that_does_not_fit_is_refused() {
    let with = |route| Path {
        global: Some(route),
        ..LOCAL
    };
    assert!(GLOBAL.is_valid(32));
    assert!(!Path { sl: 16, ..LOCAL }.is_valid(32));
    assert!(!with(GlobalRoute {
        flow_label: 1 << 20,
        ..ROUTE
    })
    .is_valid(32));
    assert!(!with(GlobalRoute {
        source_index: 32,
        ..ROUTE
    })
    .is_valid(32));
}

#[test]
fn static_rates_are_never_exceeded() {
    for mode in [Mode::Tavor, Mode::MemFree] {
        let rates = Rates {
            mode,
            supported: 0b1111,
            link: 8,
        };
        for wanted in [1, 2, 4, 8] {
            assert_eq!(rates.decode(rates.encode(Some(wanted))), wanted, "{mode:?}");
        }
        assert_eq!(
            [None, Some(0), Some(12)].map(|wanted| rates.encode(wanted)),
            [0; 3]
        );

        let old = Rates {
            supported: 0b11,
            ..rates
        };
        assert_eq!(old.decode(old.encode(Some(4))), 1, "{mode:?}");
    }
}

fn header(path: &Path, source_qp: u32, immediate: Option<u32>) -> Vec<u32> {
    let datagram = Datagram {
        path,

        source_qp,
        destination_qp: source_qp,
        pkey: 0x8001,
        qkey: 0x8001_0000 * source_qp,
        psn: 0xff00_0007,
        solicited: false,
        immediate,
        payload: 256,
    };
    let (header, length) = datagram.header();
    words(&header.0[..length])
}

#[test]
fn a_directed_route_packet_is_permissive_and_on_vl15() {
    let path = Path {
        dlid: 0xffff,
        ..Path::default()
    };
    assert_eq!(
        header(&path, 0, None),
        [0xf002_ffff, 0x0048_ffff, 0x6400_8001, 0, 7, 0, 0]
    );
}

#[test]
fn a_global_packet_counts_its_headers() {
    let header = header(&GLOBAL, 1, Some(0xcafe));
    assert_eq!(
        header[..5],
        [
            0x0053_1234,
            0x0053_0003,
            0x642a_bcde,
            0x011c_1b09,
            0x5555_5555
        ]
    );
    assert_eq!(
        header[11..],
        [0xdddd_dddd, 0x6500_8001, 1, 7, 0x8001_0000, 1, 0xcafe]
    );
}
