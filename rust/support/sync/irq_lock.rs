// SPDX-License-Identifier: GPL-2.0

//! The spinlock for data that an interrupt handler shares, and a cheaper way to take it.

use crate::bindings;
use core::{ops::DerefMut, ptr};
use kernel::{
    prelude::*,
    sync::{
        lock::{Backend, Lock},
        SpinLockIrq,
    },
};

/// Creates an [`IrqLock`] initialiser with a lock class of its own and an optional name.
pub use kernel::new_spinlock_irq as new_irq_lock;

/// A lock for any context. Its guards may be dropped in any order.
pub type IrqLock<T> = SpinLockIrq<T>;

/// Takes `lock` with `spin_lock_irqsave()`, for the data path.
///
/// [`Lock::lock`] counts how often interrupts have been disabled, and reaches the C lock through
/// three more calls. `Documentation/figures.rst` has what those would cost.
///
/// # Safety
///
/// While the result lives, the caller drops each guard that it creates and that disables
/// interrupts, and none that it had before. Otherwise interrupts would come back on under a guard.
#[inline]
pub unsafe fn lock_irqsave<T: Unpin>(lock: &IrqLock<T>) -> impl DerefMut<Target = T> + '_ {
    // SAFETY: `Lock` is `repr(C)`, and both back ends keep a `spinlock_t`, which they lock alike.
    unsafe { &*ptr::from_ref(lock).cast::<Lock<T, IrqSave>>() }.lock()
}

/// Where the C macros come down to one exported function each, Rust calls that function.
#[cfg(all(CONFIG_X86_64, CONFIG_SMP, not(CONFIG_PREEMPT_RT)))]
use bindings::{_raw_spin_lock_irqsave as lock, _raw_spin_unlock_irqrestore as unlock};
#[cfg(not(all(CONFIG_X86_64, CONFIG_SMP, not(CONFIG_PREEMPT_RT))))]
use bindings::{support_spin_lock_irqsave as lock, support_spin_unlock_irqrestore as unlock};

/// The back end of [`lock_irqsave`], which alone makes guards of it.
struct IrqSave;

// SAFETY: The C spinlock gives mutual exclusion, and `relock` is the default, which calls `lock`.
unsafe impl Backend for IrqSave {
    type State = bindings::spinlock_t;
    type GuardState = c_ulong;

    unsafe fn init(ptr: *mut Self::State, name: *const c_char, key: *mut bindings::lock_class_key) {
        // SAFETY: The caller guarantees that `ptr` is writable and that `name` and `key` last.
        unsafe { bindings::__spin_lock_init(ptr, name, key) }
    }

    #[inline]
    unsafe fn lock(ptr: *mut Self::State) -> c_ulong {
        // SAFETY: The caller guarantees an initialised lock. Without `PREEMPT_RT`, a `spinlock_t`
        // is a `raw_spinlock_t`.
        unsafe { lock(ptr.cast()) }
    }

    #[inline]
    unsafe fn unlock(ptr: *mut Self::State, flags: &c_ulong) {
        // SAFETY: The caller holds the lock. The cast is that of `lock`.
        unsafe { unlock(ptr.cast(), *flags) }
    }

    unsafe fn try_lock(ptr: *mut Self::State) -> Option<c_ulong> {
        let mut flags = 0;
        // SAFETY: The caller guarantees an initialised lock.
        unsafe { bindings::support_spin_trylock_irqsave(ptr, &mut flags) }.then_some(flags)
    }

    #[inline]
    unsafe fn assert_is_held(ptr: *mut Self::State) {
        if cfg!(CONFIG_LOCKDEP) {
            // SAFETY: The caller guarantees an initialised lock.
            unsafe { bindings::spin_assert_is_held(ptr) }
        }
    }
}
