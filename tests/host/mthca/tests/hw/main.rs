// SPDX-License-Identifier: GPL-2.0

//! Tests of the layouts and rules of ib_mthca.

#[path = "../../../../../rust/mthca"]
mod driver {
    #[allow(dead_code, reason = "the rest of the driver is not built here")]
    pub(crate) mod hw;
}
use driver::hw;

mod allocators;
mod backoff;
mod cards;
mod events;
mod fast_registration;
mod groups;
mod layouts;
mod queues;
mod reregister;

/// SplitMix64: the same numbers for the same seed.
struct Random(u64);

impl Random {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    fn below(&mut self, bound: u32) -> u32 {
        (self.next() % u64::from(bound)) as u32
    }

    fn block<const N: usize>(&mut self) -> mad::Block<N> {
        mad::Block(std::array::from_fn(|_| self.next() as u8))
    }
}

/// A block's big-endian words.
fn words(bytes: &[u8]) -> Vec<u32> {
    bytes
        .chunks(4)
        .map(|word| u32::from_be_bytes(word.try_into().unwrap()))
        .collect()
}
