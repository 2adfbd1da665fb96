// SPDX-License-Identifier: GPL-2.0

//! Verbs that a client calls after its device has been unregistered.
//!
//! **Bug:** a client must make no call once its `remove` has returned, but ib_core does not enforce
//! that, and a client that has leaked an object can still call its verbs.
//!
//! **Without this file,** such a verb would run on a provider that has been freed. So each verb that
//! a client can reach enters here first, and is refused if it is late.
//!
//! **Patch:** `ipoib-silent-peer.patch` ends the one known case.
//!
//! SRCU and `Revocable` would not do. The count must stay usable in the `ib_device` once the module
//! is gone, so it may own no memory, and a verb that leaves must touch nothing else: that is also why
//! the waits here poll.

use crate::bindings;
use kernel::{
    prelude::*,
    sync::{
        atomic::{Acquire, Atomic, Relaxed, Release},
        rcu,
    },
    time::{delay::fsleep, Delta},
};

/// Set once the device has been unregistered.
const CLOSED: u32 = 1 << 31;

/// Whether the data path must check for a late call by itself.
///
/// Otherwise that costs it nothing: [`tombstone`](super::tombstone) takes its verbs out of the
/// table, and since they never sleep, a grace period of Tasks RCU outlasts those that are running.
const DATA_PATH_CHECKS: bool = cfg!(any(not(CONFIG_TASKS_RCU), CONFIG_PREEMPT_RT, CONFIG_CFI));

/// Counts the running verbs, other than those of the data path.
pub(crate) struct Calls(Atomic<u32>);

/// A verb that has been admitted, and is running.
pub(crate) struct Admitted<'a>(&'a Calls);

impl Calls {
    pub(crate) const fn new() -> Self {
        Self(Atomic::new(0))
    }

    /// Admits a verb, unless it is late.
    #[inline]
    pub(crate) fn enter(&self) -> Result<Admitted<'_>> {
        let mut calls = 0;
        while let Err(newer) = self.0.cmpxchg(calls, calls + 1, Acquire) {
            calls = Some(newer)
                .filter(|calls| calls & CLOSED == 0)
                .ok_or(ENODEV)?;
        }
        Ok(Admitted(self))
    }

    /// Admits a verb that posts, polls or arms, for as long as the result is kept, unless it is late.
    #[inline]
    pub(crate) fn enter_data_path(&self) -> Result<Option<rcu::Guard>> {
        // With `CONFIG_DEBUG_ATOMIC_SLEEP`, the lock also makes a verb that sleeps cause a warning.
        let reader = (DATA_PATH_CHECKS || cfg!(CONFIG_DEBUG_ATOMIC_SLEEP)).then(rcu::read_lock);
        if DATA_PATH_CHECKS && self.0.load(Relaxed) & CLOSED != 0 {
            return Err(ENODEV);
        }
        Ok(reader)
    }

    /// Counts a verb even if it is late. That alone does not let it use the provider.
    #[inline]
    pub(crate) fn enter_regardless(&self) -> Admitted<'_> {
        self.0.fetch_add(1, Acquire);
        Admitted(self)
    }

    /// Refuses verbs from now on. It is called once.
    pub(crate) fn close(&self) {
        self.0.add(CLOSED, Relaxed);
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.0.load(Acquire) & !CLOSED == 0
    }

    pub(crate) fn wait_until_idle(&self) {
        while !self.is_idle() {
            fsleep(Delta::from_millis(1));
        }
    }
}

impl Drop for Admitted<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0 .0.fetch_sub(1, Release);
    }
}

/// Sleeps until each verb that [`Calls::enter_data_path`] has admitted has returned.
pub(crate) fn wait_for_data_path() {
    // SAFETY: This only sleeps.
    unsafe { bindings::rust_rdma_synchronize_rcu_tasks() };
    rcu::synchronize_rcu();
}
