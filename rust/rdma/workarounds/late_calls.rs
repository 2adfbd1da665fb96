// SPDX-License-Identifier: GPL-2.0

//! Refuses the verbs that a client calls after its device has been unregistered: the *late* ones.
//!
//! **Bug:** a client must make no call once its `remove` has returned, but ib_core does not enforce
//! that, and a client that has leaked an object can still call its verbs.
//!
//! **Without this file,** such a verb would run on a provider that has been freed. So each verb
//! that a client can reach first counts itself among the device's [`Users`], which fails if it is
//! late.
//!
//! **Patch:** `ipoib-silent-peer.patch` ends the one known case.
//!
//! SRCU and `Revocable` would not do. The count is part of the `ib_device`, which a leak can keep
//! until after the module has gone. No destructor can run then, so the count may own no memory.

use crate::bindings;
use kernel::{prelude::*, sync::rcu};
use support::sync::Users;

/// Whether the data path must check for a late call by itself.
///
/// Otherwise the data path needs no check: [`tombstone`](super::tombstone) takes its verbs out of
/// the table of operations, and since they never sleep, a grace period of Tasks RCU outlasts those
/// that are running.
const DATA_PATH_CHECKS: bool = cfg!(any(not(CONFIG_TASKS_RCU), CONFIG_PREEMPT_RT, CONFIG_CFI));

/// Admits a verb that posts, polls or arms, for as long as the result is kept, unless it is late.
/// `calls` counts only the device's other verbs.
#[inline]
pub(crate) fn enter_data_path(calls: &Users) -> Result<Option<rcu::Guard>> {
    // With `CONFIG_DEBUG_ATOMIC_SLEEP`, the lock also makes a verb that sleeps cause a warning.
    let reader = (DATA_PATH_CHECKS || cfg!(CONFIG_DEBUG_ATOMIC_SLEEP)).then(rcu::read_lock);
    if DATA_PATH_CHECKS && calls.is_closed() {
        return Err(ENODEV);
    }
    Ok(reader)
}

/// Sleeps until each verb that [`enter_data_path`] has admitted has returned.
pub(crate) fn wait_for_data_path() {
    // SAFETY: This only sleeps.
    unsafe { bindings::rust_rdma_synchronize_rcu_tasks() };
    support::sync::synchronize_rcu();
}
