// SPDX-License-Identifier: GPL-2.0

//! A table in which interrupt handlers look up objects that tasks may be destroying.

use crate::sync::{new_irq_lock, IrqLock};
use kernel::{
    new_condvar,
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::{Arc, CondVar},
};

struct Slot<T> {
    object: Arc<T>,
    readers: usize,
    /// Set while [`NumberTable::remove`] waits for the readers.
    leaving: bool,
}

/// Objects by number. Once [`NumberTable::remove`] returns, nobody uses the object through the table.
#[pin_data]
pub struct NumberTable<T> {
    #[pin]
    slots: IrqLock<RBTree<u32, Slot<T>>>,
    #[pin]
    unused: CondVar,
}

impl<T> NumberTable<T> {
    /// Creates an empty table.
    pub fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            slots <- new_irq_lock!(RBTree::new(), "NumberTable::slots"),
            unused <- new_condvar!("NumberTable::unused"),
        })
    }

    /// Publishes `object`, or fails with [`EEXIST`] if `number` is taken. May sleep.
    pub fn insert(&self, number: u32, object: Arc<T>) -> Result {
        let slot = Slot {
            object,
            readers: 0,
            leaving: false,
        };
        let node = RBTreeNode::new(number, slot, GFP_KERNEL)?;
        let mut slots = self.slots.lock();
        if slots.get(&number).is_some() {
            return Err(EEXIST);
        }
        slots.insert(node);
        Ok(())
    }

    /// Calls `visit` on the object, if there is one, with no lock held. Works in any context.
    pub fn with<R>(&self, number: u32, visit: impl FnOnce(&Arc<T>) -> R) -> Option<R> {
        let object = {
            let mut slots = self.slots.lock();
            let slot = slots.get_mut(&number).filter(|slot| !slot.leaving)?;
            slot.readers += 1;
            slot.object.clone()
        };
        let result = visit(&object);
        // The slot still holds a reference, so no destructor runs in an interrupt handler.
        drop(object);

        if let Some(slot) = self.slots.lock().get_mut(&number) {
            slot.readers -= 1;
            if slot.leaving && slot.readers == 0 {
                self.unused.notify_all();
            }
        }
        Some(result)
    }

    /// Unpublishes the object, and sleeps until the calls of [`Self::with`] on it have returned.
    pub fn remove(&self, number: u32) -> Option<Arc<T>> {
        let mut slots = self.slots.lock();
        slots.get_mut(&number).filter(|slot| !slot.leaving)?.leaving = true;
        while slots.get(&number)?.readers != 0 {
            self.unused.wait(&mut slots);
        }
        slots.remove(&number).map(|slot| slot.object)
    }
}
