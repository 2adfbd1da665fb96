// SPDX-License-Identifier: GPL-2.0

//! The verbs that are running on a device, which must end before its provider does.
//!
//! The core's clients are to make no call once their `remove` has returned, but nothing holds them
//! to that. So each verb that a client can reach enters here first, and is refused if it is late.

use crate::{bindings, device::Device, object::Header, Provider};
use core::ops::Deref;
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
/// Otherwise that costs it nothing: [`tombstone`](crate::tombstone) takes its verbs out of the
/// table, and since they never sleep, a grace period of Tasks RCU outlasts those that are running.
const DATA_PATH_CHECKS: bool = cfg!(any(not(CONFIG_TASKS_RCU), CONFIG_PREEMPT_RT, CONFIG_CFI));

/// Counts the running verbs, other than those of the data path. All zeroes is open and idle.
pub(crate) struct Calls(Atomic<u32>);

/// A running verb.
pub(crate) struct Running<'a>(&'a Calls);

impl Calls {
    /// Admits a verb, unless it is late.
    #[inline]
    pub(crate) fn enter(&self) -> Result<Running<'_>> {
        let mut calls = 0;
        while let Err(newer) = self.0.cmpxchg(calls, calls + 1, Acquire) {
            calls = Some(newer)
                .filter(|calls| calls & CLOSED == 0)
                .ok_or(ENODEV)?;
        }
        Ok(Running(self))
    }

    /// Counts a verb even if it is late. That alone does not let it use the provider.
    #[inline]
    pub(crate) fn enter_regardless(&self) -> Running<'_> {
        self.0.fetch_add(1, Acquire);
        Running(self)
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

impl Drop for Running<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0 .0.fetch_sub(1, Release);
    }
}

/// A verb's hold on the provider, to which it dereferences, and on the data of its objects.
pub(crate) struct Call<'a, T> {
    pub(crate) device: &'a Device,
    provider: &'a T,
    _running: Running<'a>,
}

impl<T: Provider> Call<'_, T> {
    /// Starts a verb on a device or on one of its objects, or fails with `ENODEV` if it is late.
    ///
    /// # Safety
    ///
    /// The core has initialised `header` for a device that was registered for `T`, and that
    /// device's memory outlasts the result.
    #[inline]
    pub(crate) unsafe fn enter<H: Header>(header: *const H) -> Result<Self> {
        // SAFETY: By the caller's guarantee.
        let device = unsafe { Device::from_raw(H::device(header)) };
        let running = device.calls.enter()?;
        Ok(Self {
            device,
            // SAFETY: The device is `T`'s, and its registration waits for `running`.
            provider: unsafe { device.provider() },
            _running: running,
        })
    }
}

impl<T> Deref for Call<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        self.provider
    }
}

/// Runs a verb that posts, polls or arms, during which the object's data stays valid. Returns
/// `late` instead if the device has been unregistered.
///
/// # Safety
///
/// The core has called the verb through the table of a device that was registered for `T`, with
/// `header`, which it has not freed. The verb does not sleep.
#[inline]
pub(crate) unsafe fn on_data_path<T: Provider, H: Header>(
    header: *const H,
    late: c_int,
    verb: impl FnOnce(&T) -> c_int,
) -> c_int {
    // SAFETY: By the caller's guarantee.
    let device = unsafe { Device::from_raw(H::device(header)) };
    // On a kernel that can tell, the lock also makes a verb that sleeps cause a warning.
    let _reader = (DATA_PATH_CHECKS || cfg!(CONFIG_DEBUG_ATOMIC_SLEEP)).then(rcu::read_lock);
    if DATA_PATH_CHECKS && device.calls.0.load(Relaxed) & CLOSED != 0 {
        return late;
    }
    // SAFETY: The device is `T`'s. It has an object, so its registration calls `wait_for_data_path`.
    verb(unsafe { device.provider() })
}

/// Sleeps until each verb that was running in [`on_data_path`] has returned.
pub(crate) fn wait_for_data_path() {
    // SAFETY: This only sleeps.
    unsafe { bindings::rust_rdma_synchronize_rcu_tasks() };
    rcu::synchronize_rcu();
}
