// SPDX-License-Identifier: GPL-2.0

use crate::{
    hw::{
        chip::Mode,
        linger::Linger,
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

/// Ends a region that has seen `others` come and go.
fn time_after(linger: &mut Linger, lifetime: u64, others: u32) -> u64 {
    let serial = linger.note_registration();
    for _ in 0..others {
        let other = linger.note_registration();
        linger.note_invalidation(other, 0);
    }
    linger.note_invalidation(serial, lifetime);
    linger.take_time()
}

#[test]
fn only_one_of_several_waits_and_for_half_of_its_time() {
    let mut linger = Linger::default();
    let times = [(); 6].map(|()| time_after(&mut linger, 400, 2));
    assert_eq!(times, [16, 32, 64, 128, 200, 200]);
    assert_eq!(time_after(&mut linger, 400, 1), 0);
    assert_eq!(time_after(&mut linger, 400, 2), 200);
}

#[test]
fn the_wait_ends_with_the_eighth_invalidation_or_the_last() {
    let mut linger = Linger::default();
    let serials = [(); 11].map(|()| linger.note_registration());
    let waits = serials.map(|serial| {
        linger.note_invalidation(serial, 400);
        let waits = linger.expects_more();
        if !waits {
            linger.note_command();
        }
        u8::from(waits)
    });
    assert_eq!(waits, [1, 1, 1, 1, 1, 1, 1, 0, 1, 1, 0]);
}

#[test]
fn a_third_of_many_regions_share_a_command() {
    for (regions, enough) in [(24, 8), (96, 32), (129, 43)] {
        let mut linger = Linger::default();
        let serials: Vec<_> = (0..regions).map(|_| linger.note_registration()).collect();
        let last = serials.into_iter().position(|serial| {
            linger.note_invalidation(serial, 400);
            !linger.expects_more()
        });
        assert_eq!(last, Some(enough - 1));
    }
}

#[test]
fn idle_regions_do_not_stall_a_queue() {
    let mut linger = Linger::default();
    assert_eq!(time_after(&mut linger, u64::MAX, 9), 16);
    let longest = (0..100).map(|_| time_after(&mut linger, u64::MAX, 9)).max();
    assert_eq!(longest, Some(100_000));
}
