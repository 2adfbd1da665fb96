// SPDX-License-Identifier: GPL-2.0

//! A spinlock that saves and restores the interrupt flag.

use crate::bindings;
use kernel::{
    prelude::*,
    sync::lock::{Backend, Guard, Lock},
};

/// Creates an [`IrqLock`] initialiser with a lock class of its own and an optional name.
#[macro_export]
macro_rules! new_irq_lock {
    ($inner:expr $(, $name:literal)? $(,)?) => {
        $crate::sync::IrqLock::new(
            $inner, ::kernel::optional_name!($($name)?), ::kernel::static_lock_class!())
    };
}

/// `spin_lock_irqsave()`: a lock for any context.
///
/// Unlike [`kernel::sync::SpinLockIrq`] it costs no more than C's, and two of one class can nest.
/// In exchange, guards must be dropped in the reverse order of locking, as scopes do by
/// themselves: otherwise interrupts come back on while a lock is still held.
pub type IrqLock<T> = Lock<T, IrqSaveBackend>;

/// Proof that an [`IrqLock`] is held.
pub type IrqLockGuard<'a, T> = Guard<'a, T, IrqSaveBackend>;

/// The [`Backend`] of [`IrqLock`].
pub struct IrqSaveBackend;

/// Where the C macros come down to one exported function each, Rust calls that function.
#[cfg(all(CONFIG_X86_64, CONFIG_SMP, not(CONFIG_PREEMPT_RT)))]
use bindings::{_raw_spin_lock_irqsave as lock, _raw_spin_unlock_irqrestore as unlock};
#[cfg(not(all(CONFIG_X86_64, CONFIG_SMP, not(CONFIG_PREEMPT_RT))))]
use bindings::{support_spin_lock_irqsave as lock, support_spin_unlock_irqrestore as unlock};

// SAFETY: The C spinlock gives mutual exclusion, and `relock` is the default, which calls `lock`.
unsafe impl Backend for IrqSaveBackend {
    type State = bindings::spinlock_t;
    type GuardState = c_ulong;

    unsafe fn init(ptr: *mut Self::State, name: *const c_char, key: *mut bindings::lock_class_key) {
        // SAFETY: The caller guarantees that `ptr` is writable and that `name` and `key` last.
        unsafe { bindings::__spin_lock_init(ptr, name, key) }
    }

    #[inline(always)]
    unsafe fn lock(ptr: *mut Self::State) -> c_ulong {
        // SAFETY: The caller guarantees an initialised lock. Without `PREEMPT_RT`, a `spinlock_t`
        // is a `raw_spinlock_t`.
        unsafe { lock(ptr.cast()) }
    }

    #[inline(always)]
    unsafe fn unlock(ptr: *mut Self::State, flags: &c_ulong) {
        // SAFETY: The caller holds the lock. The cast is that of `lock`.
        unsafe { unlock(ptr.cast(), *flags) }
    }

    #[inline]
    unsafe fn try_lock(ptr: *mut Self::State) -> Option<c_ulong> {
        let mut flags = 0;
        // SAFETY: The caller guarantees an initialised lock.
        unsafe { bindings::support_spin_trylock_irqsave(ptr, &mut flags) }.then_some(flags)
    }

    #[inline(always)]
    unsafe fn assert_is_held(ptr: *mut Self::State) {
        if cfg!(CONFIG_LOCKDEP) {
            // SAFETY: The caller guarantees an initialised lock.
            unsafe { bindings::spin_assert_is_held(ptr) }
        }
    }
}

/// Takes `lock` while another of its class is held. The caller keeps the two in a fixed order.
pub fn lock_nested<T>(lock: &IrqLock<T>) -> IrqLockGuard<'_, T> {
    let raw = core::ptr::from_ref(lock).cast_mut().cast();
    // SAFETY: `Lock` is `repr(C)` and starts with the C lock, which is initialised. The guard is
    // made once that lock is held, with the flags that `unlock` restores.
    unsafe { Guard::new(lock, bindings::support_spin_lock_irqsave_nested(raw)) }
}
