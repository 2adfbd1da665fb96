// SPDX-License-Identifier: GPL-2.0

//! The models' pending timers, ordered by deadline.

use std::collections::{BTreeSet, HashMap};
use std::time::{Duration, Instant};

/// A node, and the token that its model chose.
pub(crate) type Key = (usize, u64);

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
