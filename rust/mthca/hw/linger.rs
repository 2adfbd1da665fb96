// SPDX-License-Identifier: GPL-2.0

//! How long a SYNC_TPT may wait for more invalidations to share it.
//!
//! The command probably empties the translation cache for every user of the card. A lone I/O never
//! waits. One of many waits up to a quarter of the time that it has already taken, in which a
//! quarter of the others end too.

/// A region is one of many if so many others were registered while it was valid.
const MANY: u64 = 8;
const FIRST_US: u64 = 16;
const LONGEST_US: u64 = 20_000;

/// One card's recent invalidations. Times are microseconds.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Linger {
    allowed: u64,
    last: u64,
}

impl Linger {
    pub(crate) fn note_invalidation(&mut self, lifetime: u64, overlapped: u64) {
        if overlapped >= MANY {
            self.allowed = self.allowed.max(lifetime / 4);
        }
    }

    /// The wait before the next command. It at most doubles, because iSER leaves an idle region
    /// valid until it needs it again, and one such must not stall a queue.
    pub(crate) fn take(&mut self) -> u64 {
        let most = (2 * self.last).clamp(FIRST_US, LONGEST_US);
        self.last = core::mem::take(&mut self.allowed).min(most);
        self.last
    }
}
