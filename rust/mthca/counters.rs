// SPDX-License-Identifier: GPL-2.0

//! What `rdma statistic` shows. The counters outlive resets of the card.

use crate::hw::event::Kind;
use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};

macro_rules! counters {
    ($($(#[$doc:meta])* $variant:ident $name:literal,)*) => {
        /// Something that the driver counts, besides events by their kind.
        #[derive(Clone, Copy)]
        pub(crate) enum Counter {
            $($(#[$doc])* $variant,)*
        }

        const OWN: &[&CStr] = &[$($name),*];
    };
}

counters! {
    /// Events of a type that the driver does not know.
    UnknownEvents c"event_unknown",
    /// Events that name no live object, no port or no command in flight.
    StrayEvents c"stray_events",
    /// Completions that name no outstanding request.
    StrayCompletions c"stray_completions",
    /// Times that events were found waiting without an interrupt.
    LostInterrupts c"lost_interrupts",
    ReregisterByMad c"reregister_by_mad",
    ReregisterByEvent c"reregister_by_event",
    /// Events 0x16 that repeated a Set.
    ReregisterEchoes c"reregister_echoes",
    CommandErrors c"command_errors",
    CommandTimeouts c"command_timeouts",
    FatalErrors c"fatal_errors",
    Resets c"resets",
}

const COUNT: usize = Kind::ALL.len() + OWN.len();

/// The name of each counter, in the order of [`Counters::values`].
pub(crate) const NAMES: [&CStr; COUNT] = {
    let mut names = [c""; COUNT];
    let mut i = 0;
    while i < COUNT {
        names[i] = match i.checked_sub(Kind::ALL.len()) {
            None => Kind::ALL[i].name(),
            Some(own) => OWN[own],
        };
        i += 1;
    }
    names
};

pub(crate) struct Counters([Atomic<u64>; COUNT]);

impl Counters {
    pub(crate) fn new() -> Self {
        Self([const { Atomic::new(0) }; COUNT])
    }

    pub(crate) fn count(&self, counter: Counter) {
        self.0[Kind::ALL.len() + counter as usize].add(1, Relaxed);
    }

    pub(crate) fn get(&self, counter: Counter) -> u64 {
        self.0[Kind::ALL.len() + counter as usize].load(Relaxed)
    }

    pub(crate) fn count_event(&self, kind: Kind) {
        self.0[kind as usize].add(1, Relaxed);
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = u64> + '_ {
        self.0.iter().map(|value| value.load(Relaxed))
    }
}
