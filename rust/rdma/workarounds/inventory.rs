// SPDX-License-Identifier: GPL-2.0

//! Lists each device's objects, and at unregistration destroys those that a client has leaked.
//!
//! **Bug:** unregistration does not wait for objects, and clients do leak them. IPoIB leaks two CQs
//! and an SRQ when a peer in connected mode has fallen silent.
//!
//! **Without this file,** the provider's data in such an object would keep the adapter's memory,
//! registers and interrupts after unbind. To *reclaim* an object is to hand that data back to the
//! provider. ib_core's part of the object stays, since the client may still use or destroy it.
//!
//! **Patch:** `ipoib-silent-peer.patch` ends the one known leak.
//!
//! The list is an `hlist`, since `kernel::list` must own its items and ib_core owns these.

use crate::{
    bindings,
    workarounds::{late_calls, tombstone},
};
use core::ptr;
use kernel::{prelude::*, time::Delta, types::Opaque};
use support::{
    new_irq_lock,
    sync::{lock_irqsave, wait_at_most, wait_until, wake_up, Admitted, IrqLock, Users},
};

/// How long to wait for a client that has begun to destroy an object, before looking again. The
/// `destroy_` verb wakes the waiter. But if that verb refuses a PD, ib_core cancels the destruction
/// and wakes nobody.
const LEAVING_TIMEOUT: Delta = Delta::from_millis(100);

/// How to destroy one kind of object that its client has leaked.
pub(crate) struct Reclaim {
    /// Reclaims the object. Takes the entry of a complete object that nothing else uses or frees
    /// meanwhile.
    pub(crate) run: unsafe fn(*const Entry),
    /// Says whether the object's client has begun to destroy it, in which case `run` and that
    /// client would wait for each other. Takes the entry of a complete object that is not freed
    /// meanwhile.
    pub(crate) is_leaving: unsafe fn(*const Entry) -> bool,
    /// Whether `run` may sleep. If not, it runs under the inventory's lock, since a client may
    /// destroy such an object in atomic context and could not wait for `run`.
    pub(crate) sleeps: bool,
}

/// An object's place in its device's [`Inventory`].
#[repr(C)]
pub(crate) struct Entry {
    // First, so that the list leads to `Self`.
    node: Opaque<bindings::hlist_node>,
    reclaim: &'static Reclaim,
}

/// The objects that hold data of the provider, newest first, so that each comes before those that
/// it depends on.
///
/// # Invariants
///
/// `list` and its nodes change only under the lock. Each node is in the [`Entry`] of a complete
/// object.
#[pin_data]
pub(crate) struct Inventory {
    /// The running verbs, other than those of the data path.
    pub(crate) calls: Users,
    #[pin]
    list: Opaque<bindings::hlist_head>,
    /// The address of the entry that is being reclaimed, or 0.
    #[pin]
    reclaiming: IrqLock<usize>,
}

impl Inventory {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self {
            calls: Users::none(),
            list: Opaque::zeroed(),
            reclaiming <- new_irq_lock!(0, "rdma::Inventory"),
        })
    }

    /// Enters an object.
    ///
    /// # Safety
    ///
    /// `entry` is valid for writing, and is in an otherwise complete object that `reclaim` fits.
    /// The caller is a verb of this device. The object is not freed before [`Self::hold`] has
    /// been asked to remove it.
    #[inline]
    pub(crate) unsafe fn add(&self, entry: *mut Entry, reclaim: &'static Reclaim) {
        let node = Opaque::zeroed();
        // SAFETY: By the caller's guarantee, and the lock, under which no other guard is made.
        unsafe {
            let _list = lock_irqsave(&self.reclaiming);
            entry.write(Entry { node, reclaim });
            bindings::rust_rdma_hlist_add_head(entry.cast(), self.list.get());
        }
    }

    fn newest(&self) -> *mut Entry {
        let _list = self.reclaiming.lock();
        // SAFETY: We hold the lock.
        unsafe { (*self.list.get()).first }.cast()
    }

    /// Keeps an object's data and the provider alive for a verb that destroys the object, even
    /// after unregistration. With `remove`, the object leaves the list and its data becomes the
    /// caller's.
    ///
    /// Returns [`None`] once the data has been reclaimed. Sleeps only while a reclaim that may
    /// sleep is running for this object.
    ///
    /// # Safety
    ///
    /// `entry` was added to this inventory, and its object has not been freed.
    #[inline(always)]
    pub(crate) unsafe fn hold(&self, entry: *const Entry, remove: bool) -> Option<Admitted<'_>> {
        let admitted = self.calls.enter_regardless();
        let node = entry.cast_mut().cast::<bindings::hlist_node>();
        // SAFETY: No other guard is created or dropped under this one.
        let list = unsafe { lock_irqsave(&self.reclaiming) };
        // SAFETY: The node is initialised, and we hold the lock. It has no predecessor unless it is
        // listed.
        if unsafe { (*node).pprev }.is_null() {
            drop(list);
            self.await_reclaim(entry);
            return None;
        }
        if remove {
            // SAFETY: As above.
            unsafe { bindings::rust_rdma_hlist_del_init(node) };
        }
        Some(admitted)
    }

    /// Sleeps if the object of `entry` is being reclaimed, until that is done.
    #[cold]
    #[inline(never)]
    fn await_reclaim(&self, entry: *const Entry) {
        wait_until(&self.reclaiming, || *self.reclaiming.lock() != entry.addr());
    }

    /// Ends every use of the provider, and returns how many objects the clients have left behind.
    ///
    /// # Safety
    ///
    /// This is the inventory of `device`, which is not registered, and whose provider and state are
    /// still there.
    pub(crate) unsafe fn retire(&self, device: *mut bindings::ib_device) -> usize {
        let was_in_use = !self.newest().is_null() | self.calls.close();
        // SAFETY: By the caller's guarantee.
        unsafe { tombstone::end_verbs(device) };
        self.calls.wait_until_idle();
        let abandoned = !self.newest().is_null();
        if abandoned {
            late_calls::wait_for_data_path();
        }

        let mut count = 0;
        // SAFETY: Only verbs that destroy can still run.
        while unsafe { self.reclaim_newest() } {
            count += 1;
        }
        // SAFETY: By the caller's guarantee, and no object is left.
        unsafe { tombstone::end_destruction(device) };
        if abandoned {
            // A client may have loaded an operation from the table, and not yet have entered it.
            late_calls::wait_for_data_path();
            self.calls.wait_until_idle();
        }
        if abandoned || was_in_use {
            // The verb that has woken this task may not have left the module's code yet.
            late_calls::wait_for_data_path();
        }
        count
    }

    /// Returns whether there was an object to reclaim.
    ///
    /// # Safety
    ///
    /// The provider and the state are still there, and no verb runs but through [`Self::hold`].
    unsafe fn reclaim_newest(&self) -> bool {
        // A client may be destroying an object that depends on the newest.
        let (mut reclaiming, entry) = loop {
            self.calls.wait_until_idle();
            let reclaiming = self.reclaiming.lock();
            if !self.calls.is_idle() {
                continue;
            }
            // SAFETY: We hold the lock, so by the invariants this is null or a live entry.
            let entry = unsafe { (*self.list.get()).first }.cast::<Entry>();
            if entry.is_null() {
                return false;
            }
            // SAFETY: The entry is listed and we hold the lock, so its object cannot be freed.
            if !unsafe { ((*entry).reclaim.is_leaving)(entry) } {
                break (reclaiming, entry);
            }
            drop(reclaiming);
            wait_at_most(&self.calls, LEAVING_TIMEOUT, || self.newest() != entry);
        };
        // SAFETY: As above. A verb that comes to destroy the object waits for the lock, or else for
        // `reclaiming` to change.
        unsafe {
            let reclaim = ptr::read(&raw const (*entry).reclaim);
            bindings::rust_rdma_hlist_del_init(entry.cast());
            if reclaim.sleeps {
                *reclaiming = entry.addr();
                drop(reclaiming);
                (reclaim.run)(entry);
                *self.reclaiming.lock() = 0;
                wake_up(&self.reclaiming);
            } else {
                (reclaim.run)(entry);
            }
        }
        true
    }
}
