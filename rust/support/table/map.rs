// SPDX-License-Identifier: GPL-2.0

//! The kernel's `RBTree`, for lookups that often repeat the last key, as those of a CQ's QPs do.

use core::ptr::NonNull;
use kernel::rbtree::{RBTree, RBTreeNode};

/// The key that is never remembered.
const NOTHING: u32 = u32::MAX;

/// A tree that remembers its last hit, so that finding the same key again takes one comparison.
/// Nothing here allocates or frees, so it can live under a spinlock.
///
/// # Invariants
///
/// `recent` has either the key `NOTHING`, or a key of `tree` and a pointer to that key's value.
pub struct NumberMap<V> {
    recent: (u32, NonNull<V>),
    tree: RBTree<u32, V>,
}

// SAFETY: `recent` only points to a value that `tree` owns.
unsafe impl<V: Send> Send for NumberMap<V> {}

impl<V> Default for NumberMap<V> {
    fn default() -> Self {
        Self {
            recent: (NOTHING, NonNull::dangling()),
            tree: RBTree::new(),
        }
    }
}

impl<V> NumberMap<V> {
    /// The value for `key`.
    #[inline]
    pub fn get_mut(&mut self, key: u32) -> Option<&mut V> {
        let mut value = match self.recent {
            (recent, value) if recent == key && key != NOTHING => value,
            _ => self.search(key)?,
        };
        // SAFETY: By the invariant the value is in `tree`, which `self` borrows exclusively.
        Some(unsafe { value.as_mut() })
    }

    #[cold]
    #[inline(never)]
    fn search(&mut self, key: u32) -> Option<NonNull<V>> {
        let value = NonNull::from(self.tree.get_mut(&key)?);
        // INVARIANT: A node never moves, and every other way to the tree goes through `tree()`.
        self.recent = (key, value);
        Some(value)
    }

    fn tree(&mut self) -> &mut RBTree<u32, V> {
        self.recent.0 = NOTHING;
        &mut self.tree
    }

    /// Adds `node`, and returns the one that it replaces.
    pub fn insert(&mut self, node: RBTreeNode<u32, V>) -> Option<RBTreeNode<u32, V>> {
        self.tree().insert(node)
    }

    /// Takes the node for `key` out.
    pub fn remove(&mut self, key: u32) -> Option<RBTreeNode<u32, V>> {
        self.tree().remove_node(&key)
    }

    /// The least key that is not below `key`.
    pub fn key_from(&self, key: u32) -> Option<u32> {
        self.tree.cursor_lower_bound(&key).map(|it| *it.current().0)
    }

    /// Every value, in the order of the keys.
    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.tree().values_mut()
    }
}
