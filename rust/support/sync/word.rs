// SPDX-License-Identifier: GPL-2.0

//! A counter that one lock's holder writes and another's reads.

use kernel::sync::atomic::Atomic;
#[cfg(not(CONFIG_X86_64))]
use kernel::sync::atomic::{Acquire, Release};

/// A `u32` with acquiring loads and releasing stores.
///
/// On x86-64 both are one inline instruction, where [`Atomic`] would call into C.
pub struct Word(Atomic<u32>);

impl Word {
    /// Creates a word that holds `value`.
    #[inline]
    pub const fn new(value: u32) -> Self {
        Self(Atomic::new(value))
    }

    /// `smp_load_acquire()`.
    #[inline(always)]
    pub fn load(&self) -> u32 {
        #[cfg(CONFIG_X86_64)]
        {
            let value;
            // SAFETY: The pointer is valid and aligned, so the load is atomic. Every load acquires
            // on x86, and the compiler moves no access across the block.
            unsafe {
                core::arch::asm!("mov {:e}, dword ptr [{}]", lateout(reg) value,
                                 in(reg) self.0.as_ptr(), options(nostack, preserves_flags));
            }
            value
        }
        #[cfg(not(CONFIG_X86_64))]
        self.0.load(Acquire)
    }

    /// `smp_store_release()`.
    #[inline(always)]
    pub fn store(&self, value: u32) {
        #[cfg(CONFIG_X86_64)]
        // SAFETY: The pointer is valid and aligned, so the store is atomic. Every store releases
        // on x86, and the compiler moves no access across the block.
        unsafe {
            core::arch::asm!("mov dword ptr [{}], {:e}", in(reg) self.0.as_ptr(), in(reg) value,
                             options(nostack, preserves_flags));
        }
        #[cfg(not(CONFIG_X86_64))]
        self.0.store(value, Release);
    }
}
