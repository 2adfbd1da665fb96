// SPDX-License-Identifier: GPL-2.0

//! Seeded lies: garbled replies and completions, and floods of events and completions.
//!
//! A flood goes out in batches, each when the driver shows that it has reached
//! the last, so that no ring overflows and every entry is seen.
//!
//! No lie says that a request has ended while the adapter still has it. Its buffer would be freed
//! and then written, and no driver can prevent that.

use std::num::NonZero;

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

/// Changes the fields of real completions, but for those that say whose they are.
#[derive(Debug)]
pub(crate) struct Garbler {
    pub remaining: u64,
    one_in: NonZero<u32>,
    random: Rng,
}

impl Garbler {
    pub fn new(seed: u64, count: u64, one_in: NonZero<u32>) -> Self {
        Self {
            remaining: count,
            one_in,
            random: Rng::with_seed(seed),
        }
    }

    /// Whether the next completion is one to garble.
    pub fn strikes(&mut self) -> bool {
        self.remaining > 0 && self.random.u32(..self.one_in.get()) == 0
    }

    /// A failure stays one, since its buffer holds nothing. A success may become one if `may_fail`.
    pub fn garble(&mut self, cqe: &mut Cqe, may_fail: bool) {
        self.remaining -= 1;
        let random = &mut self.random;
        // Opcode, flags, length, immediate data, QPN, SL, source QP, both LIDs and P_Key index.
        for (at, size) in [
            (0x08, 1),
            (0x09, 1),
            (0x0c, 4),
            (0x10, 4),
            (0x14, 4),
            (0x19, 1),
            (0x24, 4),
            (0x28, 2),
            (0x2a, 2),
            (0x2e, 2),
        ] {
            if random.u8(..3) == 0 {
                cqe.put(at, &awkward(random).to_be_bytes()[8 - size..]);
            }
        }
        if cqe.u32(0x3c) != 0 || (may_fail && random.u8(..8) == 0) {
            cqe.put_u32(0x3c, 0x8000_0000 | awkward(random) as u32);
        }
    }
}

impl Ehca {
    /// Changes some outputs of a call. A new resource's handle stays right, so that it can be freed.
    pub(crate) fn garble_reply(&mut self, call: &mut Call, seed: u64) {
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

    /// Gives a batch to every CQ that is empty. Many entries repeat the last request of one of its QPs.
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
        // A small flood must reach the newest CQ too.
        let share = self.faults.completions.remaining / self.cqs.len().max(1) as u64;
        for (handle, entries) in empty {
            let finished: Vec<_> = self
                .qps
                .values()
                .filter(|qp| qp.body.uses_cq(handle))
                .filter_map(|qp| Some((qp.body.last_completed()?, qp.body.events.token)))
                .collect();
            let cqes =
                self.faults
                    .completions
                    .batch(share.clamp(1, BATCH).min(entries / 4), |random| {
                        let mut cqe: Cqe = std::array::from_fn(|_| random.u8(..));
                        let (id, token) = match random.choice(&finished) {
                            Some(&real) if random.bool() => real,
                            _ => (
                                [0, u64::MAX, cqe.u64(0)][random.usize(..3)],
                                mostly(random, &tokens) as u32,
                            ),
                        };
                        cqe.put_u64(0x00, id);
                        cqe[0x08] = mostly(random, &[0x01, 0x02, 0x20, 0x40, 0x80]) as u8;
                        cqe.put_u32(0x0c, awkward(random) as u32);
                        cqe.put_u32(0x1c, token);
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
