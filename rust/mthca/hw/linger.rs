// SPDX-License-Identifier: GPL-2.0

//! How long a SYNC_TPT waits for more invalidations to share it.
//!
//! The command probably empties the translation cache for every user of the card. A lone I/O never
//! waits. One of several waits until enough others have ended too, but for no more than half of the
//! time that it has already taken.

/// So many invalidations are worth a command, if they are also a third of the regions in use.
/// One I/O may have several: NFS takes a region for every `max_sge_rd` pages.
const ENOUGH: u32 = 8;
/// A region is one of several if so many requests for others were posted while it was valid.
const SEVERAL: u64 = 4;
const FIRST_US: u64 = 16;
const LONGEST_US: u64 = 100_000;

/// One card's recent registrations and invalidations. Times are microseconds.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Linger {
    posted: u64,
    valid: u32,
    /// Since the last command began.
    invalidated: u32,
    allowed: u64,
    /// Half of the most that the next wait may be.
    recent: u64,
}

impl Linger {
    /// Returns the registration's serial number.
    pub(crate) fn note_registration(&mut self) -> u64 {
        self.valid += 1;
        self.posted += 1;
        self.posted
    }

    /// The registration `serial` has ended.
    pub(crate) fn note_invalidation(&mut self, serial: u64, lifetime: u64) {
        if self.posted - serial >= SEVERAL {
            self.allowed = self.allowed.max(lifetime / 2);
        }
        self.valid -= 1;
        self.posted += 1;
        self.invalidated = self.invalidated.saturating_add(1);
    }

    pub(crate) fn note_command(&mut self) {
        self.invalidated = 0;
    }

    /// Whether to go on waiting, if there is time.
    pub(crate) fn expects_more(&self) -> bool {
        self.valid != 0 && self.invalidated < ENOUGH.max(self.valid / 2)
    }

    /// The longest wait before the next command. It at most doubles, because iSER leaves an idle
    /// region valid until it needs it again, and one such must not stall a queue.
    pub(crate) fn take_time(&mut self) -> u64 {
        let most = (2 * self.recent).clamp(FIRST_US, LONGEST_US);
        let time = core::mem::take(&mut self.allowed).min(most);
        self.recent = time.max(self.recent / 2);
        time
    }
}
