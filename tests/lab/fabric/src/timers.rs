// SPDX-License-Identifier: GPL-2.0

//! Pending timers, ordered by deadline.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

use crate::network::End;

/// What a timer is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Key {
    /// A node's model, with the token that it chose.
    Model(usize, u64),
    /// The next step of the cable that flaps at this port.
    Flap(End),
    /// The trap that this switch has to send again.
    Trap(usize),
}

#[derive(Default)]
pub(crate) struct Timers {
    deadlines: HashMap<Key, Instant>,
    order: BTreeSet<(Instant, Key)>,
}

impl Timers {
    /// A delay too long for the clock never ends.
    pub fn set(&mut self, key: Key, delay: Duration) {
        self.cancel(key);
        if let Some(deadline) = Instant::now().checked_add(delay) {
            self.deadlines.insert(key, deadline);
            self.order.insert((deadline, key));
        }
    }

    pub fn cancel(&mut self, key: Key) {
        if let Some(deadline) = self.deadlines.remove(&key) {
            self.order.remove(&(deadline, key));
        }
    }

    pub fn next_deadline(&self) -> Option<Instant> {
        self.order.first().map(|&(deadline, _)| deadline)
    }

    /// Takes out the earliest timer, if it has expired.
    pub fn pop_expired(&mut self, now: Instant) -> Option<Key> {
        let &(_, key) = self
            .order
            .first()
            .filter(|(deadline, _)| *deadline <= now)?;
        self.cancel(key);
        Some(key)
    }
}
