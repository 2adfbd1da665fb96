// SPDX-License-Identifier: GPL-2.0

//! The choices that the sources leave to a card, made from a seed: how long a command takes, what
//! unused bits hold, and what it caches.

use std::time::Duration;

use fastrand::Rng;

use crate::block::{Block, Defined};
use crate::board::Board;
use crate::tpt::Caching;

/// Long enough for a driver to start looking at other registers while it polls.
const START_MICROSECONDS: std::ops::Range<u64> = 50_000..60_000;
/// Every command of every test pays for these, so they are short and rare.
const COMMAND_MICROSECONDS: std::ops::Range<u64> = 50..1000;
const SLOW_ONE_IN: u8 = 8;

/// How a command that is not done at once takes its time.
#[derive(Clone, Copy)]
pub struct Delay {
    pub time: Duration,
    /// GO stays set meanwhile, although the command ends in an event.
    pub holds_register: bool,
}

pub struct Quirks {
    pub caching: Caching,
    /// Apart from `junk`, so that traffic does not change which commands are slow.
    timing: Rng,
    junk: Rng,
    seed: u64,
    is_ideal: bool,
}

impl Quirks {
    /// `index` tells the cards of a run apart.
    pub fn new(board: &Board, index: usize) -> Self {
        let seed = Rng::with_seed(board.seed ^ ((index as u64) << 48)).u64(..);
        // The seed never turns the cache off, so a missing SYNC_TPT shows under every seed.
        let caching = match board.is_ideal || seed % 2 == 0 {
            true => Caching::All,
            false => Caching::Entries,
        };
        Self {
            caching: board.caching.unwrap_or(caching),
            timing: Rng::with_seed(seed),
            junk: Rng::with_seed(!seed),
            seed,
            is_ideal: board.is_ideal,
        }
    }

    pub fn delay(&mut self, command: &str) -> Option<Delay> {
        let microseconds = match command {
            _ if self.is_ideal => return None,
            // The drivers give it 100 ms, which a busy host leaves no room in.
            "NOP" => return None,
            "SYS_EN" | "RUN_FW" | "INIT_HCA" => START_MICROSECONDS,
            _ if self.timing.u8(..SLOW_ONE_IN) == 0 => COMMAND_MICROSECONDS,
            _ => return None,
        };
        Some(Delay {
            time: Duration::from_micros(self.timing.u64(microseconds)),
            holds_register: self.timing.bool(),
        })
    }

    /// What an unused word holds.
    pub fn junk(&mut self) -> u32 {
        if self.is_ideal { 0 } else { self.junk.u32(..) }
    }

    /// Fills the `unused` bits of a structure.
    pub fn litter(&mut self, block: &mut Block, unused: &Defined) {
        for &(at, mask) in unused {
            block.set_u32(at, (block.u32(at) & !mask) | (self.junk() & mask));
        }
    }

    /// Fills the whole words in a range of offsets.
    pub fn litter_range(&mut self, block: &mut Block, unused: std::ops::Range<usize>) {
        unused
            .step_by(4)
            .for_each(|at| block.set_u32(at, self.junk()));
    }

    /// A function of `bytes` and the seed alone, whose values spread evenly.
    pub fn scramble(&self, bytes: &[u8]) -> u32 {
        let mix = |state, &byte| Rng::with_seed(state ^ u64::from(byte)).u64(..);
        bytes.iter().fold(self.seed, mix) as u32
    }
}
