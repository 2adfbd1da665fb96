// SPDX-License-Identifier: GPL-2.0

//! The spinlock for data that an interrupt handler shares, and a cheaper way to take it.
//!
//! The kernel crate has such a lock only since Linux 7.3.

use crate::bindings;
use core::{ops::DerefMut, ptr};
use kernel::{
    prelude::*,
    sync::lock::{Backend, Lock},
};

/// Creates an [`IrqLock`] initialiser with a lock class of its own and an optional name.
#[macro_export]
macro_rules! new_irq_lock {
    ($inner:expr $(, $name:literal)? $(,)?) => {
        $crate::sync::IrqLock::new($inner, ::kernel::optional_name!($($name)?), ::kernel::static_lock_class!())
    };
}

/// A lock for any context. Its guards may be dropped in any order.
pub type IrqLock<T> = Lock<T, IrqSave<true>>;

/// Takes `lock` without counting the guard, for the data path.
///
/// `Documentation/figures.rst` has what the counting would cost.
///
/// # Safety
///
/// While the result lives, the caller drops each guard that it creates and that disables
/// interrupts, and none that it had before. Otherwise interrupts would come back on under a guard.
#[inline]
pub unsafe fn lock_irqsave<T: Unpin>(lock: &IrqLock<T>) -> impl DerefMut<Target = T> + '_ {
    // SAFETY: `Lock` is `repr(C)`, and both back ends keep a `spinlock_t`, which they lock alike.
    unsafe { &*ptr::from_ref(lock).cast::<Lock<T, IrqSave<false>>>() }.lock()
}

/// Where a C macro only calls one exported function, Rust calls that function without a shim.
#[cfg(all(
    CONFIG_SMP,
    not(any(
        CONFIG_PREEMPT_RT,
        CONFIG_INLINE_SPIN_LOCK_IRQSAVE,
        CONFIG_INLINE_SPIN_UNLOCK_IRQRESTORE
    ))
))]
use bindings::{_raw_spin_lock_irqsave as lock, _raw_spin_unlock_irqrestore as unlock};
#[cfg(not(all(
    CONFIG_SMP,
    not(any(
        CONFIG_PREEMPT_RT,
        CONFIG_INLINE_SPIN_LOCK_IRQSAVE,
        CONFIG_INLINE_SPIN_UNLOCK_IRQRESTORE
    ))
)))]
use bindings::{support_spin_lock_irqsave as lock, support_spin_unlock_irqrestore as unlock};

/// The back end that takes a spinlock with `spin_lock_irqsave()`.
///
/// If it is `COUNTED`, each CPU counts the guards that it holds, and saves the interrupt state from
/// before the first. The last guard to be dropped restores that state, so guards may be dropped in
/// any order. With `PREEMPT_RT` a spinlock leaves interrupts on, so there is nothing to count.
pub struct IrqSave<const COUNTED: bool>;

impl<const COUNTED: bool> IrqSave<COUNTED> {
    const COUNTS: bool = COUNTED && !cfg!(CONFIG_PREEMPT_RT);

    /// Records a new guard, whose locking has returned `flags`.
    ///
    /// # Safety
    ///
    /// The caller has just taken a lock.
    #[inline]
    unsafe fn count(flags: c_ulong) -> c_ulong {
        if Self::COUNTS {
            // SAFETY: Interrupts are off, so nothing else reaches this CPU's record.
            let guards = unsafe { &mut *bindings::support_this_cpu_guards() };
            if guards.count == 0 {
                guards.flags = flags;
            }
            guards.count = guards.count.wrapping_add(1);
        }
        flags
    }
}

// SAFETY: The C spinlock gives mutual exclusion, and `relock` is the default, which calls `lock`.
unsafe impl<const COUNTED: bool> Backend for IrqSave<COUNTED> {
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
        unsafe { Self::count(lock(ptr.cast())) }
    }

    #[inline]
    unsafe fn unlock(ptr: *mut Self::State, &(mut flags): &c_ulong) {
        if Self::COUNTS {
            // SAFETY: Interrupts are off, so nothing else reaches this CPU's record.
            let guards = unsafe { &mut *bindings::support_this_cpu_guards() };
            guards.count = guards.count.wrapping_sub(1);
            if guards.count != 0 {
                // SAFETY: The caller holds the lock. The last guard will restore interrupts.
                return unsafe { bindings::spin_unlock(ptr) };
            }
            flags = guards.flags;
        }
        // SAFETY: The caller holds the lock. The cast is that of `lock`.
        unsafe { unlock(ptr.cast(), flags) }
    }

    unsafe fn try_lock(ptr: *mut Self::State) -> Option<c_ulong> {
        let mut flags = 0;
        // SAFETY: The caller guarantees an initialised lock, and only one that was taken is
        // counted.
        unsafe {
            bindings::support_spin_trylock_irqsave(ptr, &mut flags).then(|| Self::count(flags))
        }
    }

    #[inline]
    unsafe fn assert_is_held(ptr: *mut Self::State) {
        if cfg!(CONFIG_LOCKDEP) {
            // SAFETY: The caller guarantees an initialised lock.
            unsafe { bindings::spin_assert_is_held(ptr) }
        }
    }
}
