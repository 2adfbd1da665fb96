// SPDX-License-Identifier: GPL-2.0

use crate::{
    hw::{
        chip::Mode,
        mpt::{self, FastKeys, MptAccess},
    },
    words, Random,
};

#[test]
fn a_tavor_region_keeps_its_entries_and_changes_its_key() {
    let keys = FastKeys {
        mode: Mode::Tavor,
        count: 1 << 17,
    };
    let mut key = 0x2_01fe;
    for _ in 0..100_000 {
        let next = keys.next(key + 1).unwrap();
        assert!(next != key && next >= keys.count);
        key = next;
        assert_eq!(keys.locate(key), (0x1fe, 0, key));
        assert_eq!(keys.locate(key + 1), (0x1fe, 1, key + 1));
    }
}

#[test]
fn a_mem_free_key_has_a_free_low_byte() {
    let keys = FastKeys {
        mode: Mode::MemFree,
        count: 1 << 17,
    };
    assert_eq!(keys.next(0x0201_ff00), None);
    for byte in 0..256 {
        assert_eq!(
            keys.locate(0x0201_ff00 | byte),
            (0x1ff, 0, (byte << 24) | 0x2_01ff)
        );
    }
}

#[test]
fn a_registration_changes_only_status_rights_and_page_size() {
    let mut random = Random(1);
    let access = MptAccess {
        remote_write: true,
        ..MptAccess::LOCAL
    };
    for _ in 0..100 {
        let mut head = random.block::<8>();
        let before = words(&head.0);
        mpt::describe(&mut head, access, 16);
        assert_eq!(
            words(&head.0),
            [before[0] & 0x00ff_83ff | 0xf000_2c00, before[1] & !0x1f | 4]
        );
    }
}
