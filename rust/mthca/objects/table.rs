// SPDX-License-Identifier: GPL-2.0

//! Finding an object by the number in an event or a key.
//!
//! This is an array, where the other look-ups use the kernel's `RBTree` (`support::table`): each
//! completion event and each fast registration names another object, and must find it in constant
//! time.

use kernel::prelude::*;
use support::sync::IrqLock;

/// The entries in a leaf, which then fits in one page.
const LEAF: usize = 64;

struct Leaf<T> {
    entries: [Option<(u32, T)>; LEAF],
    used: usize,
}

/// A two-level table, indexed by the low bits of a number. A look-up compares all the bits, so an
/// event for a destroyed object does not reach its successor. A number without the upper bits
/// matches too, since no driver has shown that firmware repeats them in events.
pub(super) struct ObjectTable<T> {
    /// It has room for all, but ends at the last leaf that has ever been used.
    leaves: KVVec<Option<KBox<Leaf<T>>>>,
    /// The leaf that was emptied last, which a loop that creates and destroys will want again.
    spare: Option<KBox<Leaf<T>>>,
    mask: u32,
}

impl<T> ObjectTable<T> {
    /// Makes room for `count` objects, a power of two.
    pub(super) fn new(count: u32) -> Result<Self> {
        let room = (count as usize).div_ceil(LEAF);
        let leaves = KVVec::with_capacity(room, GFP_KERNEL | __GFP_NOWARN)?;
        Ok(Self {
            leaves,
            spare: None,
            mask: count.saturating_sub(1),
        })
    }

    fn position(&self, number: u32) -> (usize, usize) {
        let index = (number & self.mask) as usize;
        (index / LEAF, index % LEAF)
    }

    pub(super) fn get(&self, number: u32) -> Option<&T> {
        let (leaf, entry) = self.position(number);
        let (known, object) = self.leaves.get(leaf)?.as_ref()?.entries[entry].as_ref()?;
        (*known == number || *known & self.mask == number).then_some(object)
    }

    /// [`Self::get`], for a change.
    pub(super) fn get_mut(&mut self, number: u32) -> Option<&mut T> {
        let ((leaf, entry), mask) = (self.position(number), self.mask);
        let (known, object) = self.leaves.get_mut(leaf)?.as_mut()?.entries[entry].as_mut()?;
        (*known == number || *known & mask == number).then_some(object)
    }

    /// Adds `object` to the table that `select` finds under `lock`. May sleep.
    pub(super) fn insert<L>(
        lock: &IrqLock<L>,
        select: impl Fn(&mut L) -> &mut Self,
        number: u32,
        object: T,
    ) -> Result
    where
        L: Unpin,
    {
        let mut fresh = None;
        loop {
            let mut guard = lock.lock();
            let this = select(&mut guard);
            let (leaf, entry) = this.position(number);
            while this.leaves.len() <= leaf {
                this.leaves.push_within_capacity(None).or(Err(EINVAL))?;
            }
            let slot = &mut this.leaves[leaf];
            if slot.is_none() {
                *slot = this.spare.take().or_else(|| fresh.take());
            }
            if let Some(leaf) = slot {
                if leaf.entries[entry].is_some() {
                    return Err(EEXIST);
                }
                leaf.entries[entry] = Some((number, object));
                leaf.used += 1;
                return Ok(());
            }
            drop(guard);
            let empty = init!(Leaf { entries <- pin_init::init_array_from_fn(|_| None), used: 0 });
            fresh = Some(KBox::init(empty, GFP_KERNEL)?);
        }
    }

    /// Takes the object out, for the caller to drop once the lock is released.
    #[must_use]
    pub(super) fn remove(&mut self, number: u32) -> Option<T> {
        let (leaf, entry) = self.position(number);
        let slot = self.leaves.get_mut(leaf)?;
        let leaf = slot.as_mut()?;
        let (_, object) = leaf.entries[entry].take_if(|(known, _)| *known == number)?;
        leaf.used -= 1;
        if leaf.used == 0 {
            self.spare = slot.take();
        }
        Some(object)
    }

    /// The first object whose index is at least `start`, with that index.
    pub(super) fn first_from(&self, start: usize) -> Option<(usize, &T)> {
        let mut leaves = self.leaves.iter().enumerate().skip(start / LEAF);
        leaves.find_map(|(position, leaf)| {
            let (first, entries) = (position * LEAF, leaf.as_ref()?.entries.iter());
            let mut entries = entries.enumerate().skip(start.saturating_sub(first));
            entries.find_map(|(index, entry)| Some((first + index, &entry.as_ref()?.1)))
        })
    }

    pub(super) fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        let leaves = self.leaves.iter_mut().flatten();
        leaves
            .flat_map(|leaf| leaf.entries.iter_mut().flatten())
            .map(|(_, object)| object)
    }
}
