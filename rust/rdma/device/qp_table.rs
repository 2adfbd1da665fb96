// SPDX-License-Identifier: GPL-2.0

//! How the iWARP connection manager finds a QP by its number, and keeps it alive.

use crate::bindings;
use core::ptr;
use kernel::{
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    time::{delay::fsleep, Delta},
};
use support::{new_irq_lock, sync::IrqLock};

/// The QPs of an iWARP device by number, and how often the connection manager holds each.
#[pin_data]
pub(crate) struct QpTable {
    #[pin]
    entries: IrqLock<RBTree<u32, Held>>,
}

/// A live QP.
struct Held {
    qp: *mut bindings::ib_qp,
    references: usize,
}

// SAFETY: The core uses QPs from any task.
unsafe impl Send for Held {}

impl QpTable {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self { entries <- new_irq_lock!(RBTree::new()) })
    }

    /// Enters a QP, unless its number is taken.
    ///
    /// # Safety
    ///
    /// The QP is complete, and is passed to [`Self::remove`] before it is destroyed.
    pub(crate) unsafe fn insert(&self, qp: *mut bindings::ib_qp) -> Result {
        // SAFETY: By the caller's guarantee.
        let number = unsafe { (*qp).qp_num };
        let node = RBTreeNode::new(number, Held { qp, references: 0 }, GFP_KERNEL)?;
        let mut entries = self.entries.lock();
        if entries.get(&number).is_some() {
            return Err(EEXIST);
        }
        entries.insert(node);
        Ok(())
    }

    /// Returns the QP with this number, or null. It stays alive until [`Self::put`].
    pub(crate) fn get(&self, number: u32) -> *mut bindings::ib_qp {
        let mut entries = self.entries.lock();
        entries.get_mut(&number).map_or(ptr::null_mut(), |held| {
            held.references += 1;
            held.qp
        })
    }

    /// Undoes [`Self::get`].
    ///
    /// # Safety
    ///
    /// The caller no longer uses the QP that it has got.
    pub(crate) unsafe fn put(&self, number: u32) {
        if let Some(held) = self.entries.lock().get_mut(&number) {
            held.references = held.references.saturating_sub(1);
        }
    }

    /// Waits until the connection manager has let go of a QP, and removes it if it was entered.
    /// Calls `disconnect` first if there is something to wait for.
    ///
    /// # Safety
    ///
    /// The QP is live.
    pub(crate) unsafe fn remove(&self, qp: *mut bindings::ib_qp, disconnect: impl FnOnce()) {
        // SAFETY: By the caller's guarantee.
        let number = unsafe { (*qp).qp_num };
        let mut disconnect = Some(disconnect);
        loop {
            let mut entries = self.entries.lock();
            match entries.get(&number).filter(|held| held.qp == qp) {
                None => return,
                Some(held) if held.references == 0 => {
                    entries.remove(&number);
                    return;
                }
                Some(_) => drop(entries),
            }
            match disconnect.take() {
                Some(disconnect) => disconnect(),
                None => fsleep(Delta::from_millis(1)),
            }
        }
    }
}
