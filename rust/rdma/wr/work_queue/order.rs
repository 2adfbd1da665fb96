// SPDX-License-Identifier: GPL-2.0

//! Which requests of a work queue a completion retires. It needs no kernel, and has host tests.

/// The slots of a ring, each of which is full exactly while its request is outstanding.
pub(crate) trait Slots {
    fn holds(&self, index: u32) -> bool;
    /// Whether the consumer waits for the completion of the request there.
    fn is_awaited(&self, index: u32) -> bool;
    fn forget(&self, index: u32);
}

/// How far the requests of a ring have completed.
pub(crate) struct Order {
    entries: u32,
    /// The slot after the one that was retired last. It may equal `entries`.
    next: u32,
    /// How many requests had been retired when `next` was last 0. It wraps.
    before_lap: u32,
}

impl Order {
    /// A ring whose last `count` slots hold outstanding requests. The next request goes to slot 0.
    pub(crate) fn behind(entries: u32, count: u32) -> Self {
        Self {
            entries,
            next: entries.wrapping_sub(count),
            before_lap: entries.wrapping_neg(),
        }
    }

    /// How many requests have been retired. The count wraps.
    #[inline]
    pub(crate) fn retired(&self) -> u32 {
        self.before_lap.wrapping_add(self.next)
    }

    pub(crate) fn oldest(&self) -> u32 {
        if self.next < self.entries {
            self.next
        } else {
            0
        }
    }

    /// The slots from the oldest up to, but not including, `index`.
    fn before(&self, index: u32) -> impl Iterator<Item = u32> {
        match index >= self.oldest() {
            true => (self.oldest()..index).chain(0..0),
            false => (self.oldest()..self.entries).chain(0..index),
        }
    }

    /// Counts the request in slot `index`, which [`Self::reach`] has reached, as retired.
    #[inline]
    pub(crate) fn step(&mut self, index: u32) {
        self.next = index.wrapping_add(1);
    }

    /// Makes slot `index` the oldest, by retiring the unsignaled requests before it. Does nothing,
    /// and returns false, if it is an empty slot further on, or if an awaited request comes first.
    #[inline]
    pub(crate) fn reach(&mut self, slots: &impl Slots, index: u32) -> bool {
        index == self.next || self.skip_to(slots, index)
    }

    #[cold]
    #[inline(never)]
    fn skip_to(&mut self, slots: &impl Slots, index: u32) -> bool {
        if index != self.oldest() {
            if !slots.holds(index) || self.overtaken(slots, index).is_some() {
                return false;
            }
            self.before(index).for_each(|slot| slots.forget(slot));
        }
        if index < self.next {
            self.before_lap = self.before_lap.wrapping_add(self.entries);
        }
        self.next = index;
        true
    }

    /// The oldest awaited request that a completion of slot `index` would pass over.
    pub(crate) fn overtaken(&self, slots: &impl Slots, index: u32) -> Option<u32> {
        slots
            .holds(index)
            .then(|| self.before(index).find(|&slot| slots.is_awaited(slot)))?
    }
}

/// Rotates a ring of `entries` in place so that entry `first`, modulo their number, comes first.
/// `swap` exchanges two entries.
pub fn rotate_left(entries: u32, first: u32, mut swap: impl FnMut(u32, u32)) {
    let Some(first @ 1..) = first.checked_rem(entries) else {
        return;
    };
    for (start, end) in [(0, first), (first, entries), (0, entries)] {
        (0..(end - start) / 2).for_each(|step| swap(start + step, end - 1 - step));
    }
}
