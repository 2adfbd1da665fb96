// SPDX-License-Identifier: GPL-2.0

//! How long a SYNC_TPT may wait for more invalidations to share it.
//!
//! The command probably empties the translation cache for every user of the card. A lone I/O never
//! waits. One of many waits up to a quarter of the time that it has already taken, in which a
//! quarter of the others end too.

/// A region is one of many if so many others were registered or invalidated while it was valid.
/// One NFS read of 1 MiB stays below that.
const MANY: u64 = 20;
const FIRST_US: u64 = 16;
const LONGEST_US: u64 = 100_000;

/// One card's recent invalidations. Times are microseconds.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Linger {
    allowed: u64,
    /// Half of the most that the next wait may be.
    recent: u64,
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
        let most = (2 * self.recent).clamp(FIRST_US, LONGEST_US);
        let wait = core::mem::take(&mut self.allowed).min(most);
        self.recent = wait.max(self.recent / 2);
        wait
    }
}
