// SPDX-License-Identifier: GPL-2.0

//! One client-reregister event for each request of the subnet manager.
//!
//! The driver sees the request twice on some firmware: as the Set(PortInfo) that it passes on,
//! and as event 0x16, in either order. It takes a credit before each such Set; an event that finds
//! a credit is that Set's echo. See `Documentation/client-reregister.rst`.

/// How long after its command a credit still absorbs an event, in milliseconds.
pub(crate) const CREDIT_LIFETIME_MS: u64 = 4000;

/// The most unused credits that are remembered. Firmware that never echoes piles them up.
const CREDITS: usize = 32;

/// The Set that is with the firmware.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum InFlight {
    #[default]
    None,
    Unechoed,
    Echoed,
}

/// The credits of one port. Times are milliseconds on any monotonic clock.
///
/// The caller runs one Set at a time.
#[derive(Clone, Debug, Default)]
pub(crate) struct Credits {
    in_flight: InFlight,
    /// For each finished Set, the time at which its credit lapses; zero for an unused place.
    lapses: [u64; CREDITS],
}

impl Credits {
    /// A Set with ClientReregister is about to go to the firmware.
    pub(crate) fn begin_set(&mut self) {
        self.in_flight = InFlight::Unechoed;
    }

    /// The Set has ended. Returns whether to tell the clients.
    #[must_use]
    pub(crate) fn end_set(&mut self, succeeded: bool, now: u64) -> bool {
        let echoed = core::mem::take(&mut self.in_flight) == InFlight::Echoed;
        if succeeded && !echoed {
            if let Some(oldest) = self.lapses.iter_mut().min() {
                *oldest = now.saturating_add(CREDIT_LIFETIME_MS);
            }
        }
        // If the Set has failed, the event that it absorbed was no echo, and must be reported.
        succeeded || echoed
    }

    /// Event 0x16 has come. Returns whether to tell the clients.
    #[must_use]
    pub(crate) fn event(&mut self, now: u64) -> bool {
        // Echoes keep the order of their Sets, so the oldest credit goes first.
        if let Some(oldest) = self.lapses.iter_mut().filter(|lapse| **lapse > now).min() {
            *oldest = 0;
            false
        } else if self.in_flight == InFlight::Unechoed {
            self.in_flight = InFlight::Echoed;
            false
        } else {
            true
        }
    }
}
