// SPDX-License-Identifier: GPL-2.0

//! Seeded lies: garbled replies, and floods of events and completions.
//!
//! A flood goes out in batches, each when the driver shows that it has reached
//! the last, so that no ring overflows and every entry is seen.

use fastrand::Rng;

use crate::Ehca;
use crate::cq::Cqe;
use crate::hcall::Call;
use crate::layout::{Block, ending_at};

const BATCH: u64 = 100;

/// Entries that are still to be posted to one kind of queue.
#[derive(Debug, Default)]
pub(crate) struct Flood {
    pub remaining: u64,
    random: Rng,
}

impl Flood {
    pub fn new(seed: u64, count: u64) -> Self {
        Self {
            remaining: count,
            random: Rng::with_seed(seed),
        }
    }

    fn batch<T>(&mut self, most: u64, mut make: impl FnMut(&mut Rng) -> T) -> Vec<T> {
        let count = self.remaining.min(most);
        self.remaining -= count;
        (0..count).map(|_| make(&mut self.random)).collect()
    }
}

/// A number of the kind that finds a missing check.
fn awkward(random: &mut Rng) -> u64 {
    match random.u8(..5) {
        0 => 0,
        1 => u64::MAX,
        2 => random.u64(..300),
        3 => 1 << random.u32(..64),
        _ => random.u64(..),
    }
}

/// One of `real` three times in four, so that most entries get past the first check.
fn mostly(random: &mut Rng, real: &[u64]) -> u64 {
    match random.choice(real) {
        Some(&value) if random.u8(..4) != 0 => value,
        _ => awkward(random),
    }
}

impl Ehca {
    /// Spoils some outputs of a call. A new resource's handle stays right, so that it can be freed.
    pub(crate) fn garble(&mut self, call: &mut Call, seed: u64) {
        let mut random = Rng::with_seed(seed);
        self.faults.has_lied = true;
        for output in &mut call.out[5..] {
            if random.bool() {
                *output = awkward(&mut random);
            }
        }
        if let Some((_, block)) = &mut call.block {
            let one_in = random.u8(1..16);
            for word in block.chunks_exact_mut(4) {
                if random.u8(..one_in) == 0 {
                    word.put_u32(0, awkward(&mut random) as u32);
                }
            }
        }
    }

    fn qp_tokens(&self) -> Vec<u64> {
        self.qps
            .values()
            .map(|qp| qp.body.events.token.into())
            .collect()
    }

    pub(crate) fn post_random_events(&mut self) {
        let Some(handle) = self
            .find_eq(false)
            .filter(|_| self.faults.events.remaining > 0)
        else {
            return;
        };
        let mut tokens = self.qp_tokens();
        tokens.extend(self.cqs.values().map(|cq| u64::from(cq.events.token)));
        let entries = self.faults.events.batch(BATCH, |random| {
            let kind = if random.bool() {
                random.u8(..0x16)
            } else {
                random.u8(..0x80)
            };
            ending_at(7, kind)
                | ending_at(31, random.u32(..1 << 24))
                | mostly(random, &tokens) & 0xffff_ffff
        });
        self.post(handle, entries);
    }

    pub(crate) fn post_random_notices(&mut self) {
        let Some(handle) = self.find_eq(true) else {
            return;
        };
        let entries = self.faults.notices.batch(BATCH, |random| {
            let code = if random.bool() {
                random.u8(0x30..0x35)
            } else {
                random.u8(..0x80)
            };
            ending_at(7, code)
                | ending_at(15, mostly(random, &[0, 1, 2, 3]) as u8)
                | random.u64(..1 << 48)
        });
        self.post(handle, entries);
    }

    /// Gives a batch to every CQ that is empty.
    pub(crate) fn post_random_completions(&mut self) {
        if self.faults.completions.remaining == 0 {
            return;
        }
        let tokens = self.qp_tokens();
        let empty: Vec<_> = self
            .cqs
            .iter()
            .filter(|(_, cq)| cq.unread == 0 && !cq.failed)
            .map(|(&handle, cq)| (handle, cq.entries))
            .collect();
        for (handle, entries) in empty {
            let cqes = self
                .faults
                .completions
                .batch(BATCH.min(entries / 4), |random| {
                    let mut cqe: Cqe = std::array::from_fn(|_| random.u8(..));
                    cqe.put_u64(0x00, awkward(random));
                    cqe[0x08] = mostly(random, &[0x01, 0x02, 0x20, 0x40, 0x80]) as u8;
                    cqe.put_u32(0x0c, awkward(random) as u32);
                    cqe.put_u32(0x1c, mostly(random, &tokens) as u32);
                    cqe.put_u32(
                        0x3c,
                        mostly(random, &[0, 0, 0x8000_0004, 0x8000_0010]) as u32,
                    );
                    cqe
                });
            for cqe in cqes {
                self.complete(handle, cqe, true);
            }
        }
    }
}
