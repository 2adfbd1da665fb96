// SPDX-License-Identifier: GPL-2.0

use crate::{
    hw::mgm::{attach, detach, Mgm, MgmTable, Refusal, MAX_MEMBERS},
    words, Random,
};
use std::collections::BTreeSet;

const BUCKETS: u32 = 16;

/// A table whose hash has few values, so that chains are long.
struct Table {
    entries: Vec<Mgm>,
    free: BTreeSet<u32>,
    reads: u32,
}

impl Table {
    fn new() -> Self {
        Self {
            entries: vec![Mgm::default(); 2 * BUCKETS as usize],
            free: (BUCKETS..2 * BUCKETS).collect(),
            reads: 0,
        }
    }

    /// The pairs of group and QP that the card would find.
    fn memberships(&self) -> BTreeSet<(u8, u32)> {
        let mut found = BTreeSet::new();
        for mut index in 0..BUCKETS as usize {
            loop {
                let bytes = &self.entries[index].0 .0;
                let members = words(&bytes[0x20..])
                    .into_iter()
                    .take_while(|word| word >> 31 == 1);
                members.for_each(|word| assert!(found.insert((bytes[0x1f], word & 0xff_ffff))));
                index = words(bytes)[0] as usize >> 6;
                if index == 0 {
                    break;
                }
            }
        }
        found
    }

    fn link(&mut self, from: u32, to: u32) {
        self.entries[from as usize]
            .0
            .set_bytes(0, &(to << 6).to_be_bytes());
    }
}

impl MgmTable for Table {
    type Error = Refusal;

    fn buckets(&self) -> u32 {
        BUCKETS
    }

    fn hash(&mut self, gid: &[u8; 16]) -> Result<u32, Refusal> {
        Ok(u32::from(gid[15] % 2))
    }

    fn read(&mut self, index: u32, entry: &mut Mgm) -> Result<(), Refusal> {
        self.reads += 1;
        *entry = self.entries[index as usize];
        Ok(())
    }

    fn write(&mut self, index: u32, entry: &Mgm) -> Result<(), Refusal> {
        self.entries[index as usize] = *entry;
        Ok(())
    }

    fn take_overflow(&mut self) -> Result<u32, Refusal> {
        self.free.pop_first().ok_or(Refusal::Full)
    }

    fn release_overflow(&mut self, index: u32) {
        assert!(self.free.insert(index));
    }
}

fn gid(group: u8) -> [u8; 16] {
    let mut gid = [0xff; 16];
    gid[15] = group;
    gid
}

#[test]
fn the_card_finds_exactly_the_members() {
    for seed in 0..10 {
        let (mut random, mut table, mut expected) = (Random(seed), Table::new(), BTreeSet::new());
        for _ in 0..400 {
            let (group, qpn) = (random.below(10) as u8, random.below(2));
            if random.below(2) == 0 {
                attach(&mut table, &gid(group), qpn).unwrap();
                expected.insert((group, qpn));
            } else {
                let outcome = expected
                    .remove(&(group, qpn))
                    .then_some(())
                    .ok_or(Refusal::NotMember);
                assert_eq!(detach(&mut table, &gid(group), qpn), outcome, "seed {seed}");
            }
            assert_eq!(table.memberships(), expected, "seed {seed}");
        }
        expected
            .into_iter()
            .for_each(|(group, qpn)| detach(&mut table, &gid(group), qpn).unwrap());
        assert_eq!(table.free.len(), BUCKETS as usize, "seed {seed}");
    }
}

#[test]
fn a_full_group_and_the_zero_gid_are_refused() {
    let mut table = Table::new();
    (0..MAX_MEMBERS as u32).for_each(|qpn| attach(&mut table, &gid(0), qpn).unwrap());
    assert_eq!(attach(&mut table, &gid(0), 99), Err(Refusal::Full));
    assert_eq!(attach(&mut table, &gid(0), 7), Ok(()));
    assert_eq!(attach(&mut table, &[0; 16], 7), Err(Refusal::ZeroGid));
}

#[test]
fn a_corrupt_chain_ends_the_search_early() {
    for wrong in [
        1,
        BUCKETS,
        BUCKETS + 1,
        BUCKETS + 9,
        2 * BUCKETS,
        (1 << 26) - 1,
    ] {
        let mut table = Table::new();
        [0, 2, 4]
            .into_iter()
            .for_each(|group| attach(&mut table, &gid(group), 1).unwrap());
        table.link(BUCKETS + 1, wrong);
        table.reads = 0;
        assert_eq!(
            attach(&mut table, &gid(6), 1),
            Err(Refusal::Corrupt),
            "link to {wrong}"
        );
        assert!(table.reads <= 6, "link to {wrong}: {} reads", table.reads);
    }
}
