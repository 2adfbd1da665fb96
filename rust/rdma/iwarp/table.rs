// SPDX-License-Identifier: GPL-2.0

//! How the iWARP connection manager finds a QP by its number, and keeps it alive.

use crate::{bindings, device::Device};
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

/// Finds a QP, and already takes the reference that the core asks for next: in between, nothing
/// else would keep the QP alive.
///
/// # Safety
///
/// `device` is one of this crate's.
pub(super) unsafe extern "C" fn get_qp(
    device: *mut bindings::ib_device,
    number: c_int,
) -> *mut bindings::ib_qp {
    // SAFETY: By the caller's guarantee.
    let device = unsafe { Device::from_raw(device) };
    let Ok(_running) = device.calls.enter() else {
        return ptr::null_mut();
    };
    let Some(table) = &device.state().connectable else {
        return ptr::null_mut();
    };
    let mut entries = table.entries.lock();
    entries
        .get_mut(&(number as u32))
        .map_or(ptr::null_mut(), |held| {
            held.references += 1;
            held.qp
        })
}

/// Has nothing to add to [`get_qp`], which always comes first.
pub(super) extern "C" fn keep_qp(_qp: *mut bindings::ib_qp) {}

/// # Safety
///
/// The caller gives up a reference that [`get_qp`] has taken.
pub(super) unsafe extern "C" fn put_qp(qp: *mut bindings::ib_qp) {
    // SAFETY: The reference keeps the QP alive, and the QP its device.
    let (device, number) = unsafe { (Device::from_raw((*qp).device), (*qp).qp_num) };
    if let Some(table) = &device.state().connectable {
        if let Some(held) = table.entries.lock().get_mut(&number) {
            held.references = held.references.saturating_sub(1);
        }
    }
}
