// SPDX-License-Identifier: GPL-2.0

//! What the data path does inline. All of the project's inline assembly is in this file.
//!
//! On x86-64, an atomic load or store, a DMA barrier or a doorbell is one instruction or none, where
//! the kernel crate calls a C helper. On arm64, packed structures are read by whole words. What
//! that saves is in `Documentation/figures.rst`.

use crate::bindings;
use kernel::sync::atomic::{Acquire, Atomic, Relaxed, Release};

const INLINE: bool = cfg!(CONFIG_X86_64);

/// C's `barrier()`, which the kernel crate keeps to itself.
#[inline]
fn barrier() {
    // SAFETY: There is no instruction.
    unsafe { core::arch::asm!("", options(nostack, preserves_flags)) };
}

/// Orders reads of coherent memory: an entry's ownership bit, then its contents.
#[inline]
pub fn dma_rmb() {
    if INLINE {
        barrier()
    } else {
        // SAFETY: A barrier has no preconditions.
        unsafe { bindings::support_dma_rmb() }
    }
}

/// Orders writes to coherent memory: an entry's contents, then its ownership bit.
#[inline]
pub fn dma_wmb() {
    if INLINE {
        barrier()
    } else {
        // SAFETY: A barrier has no preconditions.
        unsafe { bindings::support_dma_wmb() }
    }
}

/// Gives quick access to the fields of a packed structure.
///
/// rustc's target for arm64 forbids unaligned accesses, and so loads such a field byte by byte.
/// Linux allows them, and its C makes them. There the result is a copy, made of whole words, of which
/// the compiler loads only those that are used.
#[inline(always)]
pub fn unpack<T: Copy>(packed: &T) -> impl core::ops::Deref<Target = T> + '_ {
    #[cfg(CONFIG_ARM64)]
    let packed = {
        let (from, mut copy) = (core::ptr::from_ref(packed).cast::<*const u8>(), *packed);
        for index in 0..size_of::<T>() / 8 {
            // A word of this type can hold padding, and keeps a pointer's provenance.
            let word: core::mem::MaybeUninit<*const u8>;
            // SAFETY: The word lies within `packed`, which is normal memory, and is written
            // unchanged to its own place in `copy`.
            unsafe {
                core::arch::asm!("ldr {}, [{}]", lateout(reg) word, in(reg) from.add(index), options(pure, readonly, nostack, preserves_flags));
                core::ptr::write_unaligned((&raw mut copy).byte_add(8 * index).cast(), word);
            }
        }
        core::mem::ManuallyDrop::new(copy)
    };
    packed
}

/// The loads and stores of an [`Atomic`], as the C headers define them for x86.
pub trait InlineAtomic<T> {
    /// `load(Relaxed)`.
    fn read_once(&self) -> T;
    /// `load(Acquire)`.
    fn load_acquire(&self) -> T;
    /// `store(value, Relaxed)`.
    fn write_once(&self, value: T);
    /// `store(value, Release)`.
    fn store_release(&self, value: T);
}

macro_rules! inline_atomics {
    ($($type:ty),*) => {$(
        impl InlineAtomic<$type> for Atomic<$type> {
            #[inline]
            fn read_once(&self) -> $type {
                if !INLINE {
                    return self.load(Relaxed);
                }
                // SAFETY: The pointer is valid and aligned, so this is `READ_ONCE()`.
                unsafe { self.as_ptr().read_volatile() }
            }

            #[inline]
            fn load_acquire(&self) -> $type {
                if !INLINE {
                    return self.load(Acquire);
                }
                let value = self.read_once();
                barrier();
                value
            }

            #[inline]
            fn write_once(&self, value: $type) {
                if !INLINE {
                    return self.store(value, Relaxed);
                }
                // SAFETY: The pointer is valid and aligned, so this is `WRITE_ONCE()`.
                unsafe { self.as_ptr().write_volatile(value) }
            }

            #[inline]
            fn store_release(&self, value: $type) {
                if !INLINE {
                    return self.store(value, Release);
                }
                barrier();
                self.write_once(value);
            }
        }
    )*};
}

inline_atomics!(u32, u64, usize);

/// `writeq()`.
///
/// # Safety
///
/// `register` must be aligned and within a live mapping.
#[inline]
pub(crate) unsafe fn writeq(value: u64, register: *mut u64) {
    // SAFETY: The caller guarantees that the register can be written.
    unsafe {
        #[cfg(CONFIG_X86_64)]
        core::arch::asm!("mov [{}], {}", in(reg) register, in(reg) value, options(nostack, preserves_flags));
        #[cfg(not(CONFIG_X86_64))]
        bindings::writeq(value, register.cast());
    }
}

/// `writel()`.
///
/// # Safety
///
/// As for [`writeq`].
#[inline]
pub(crate) unsafe fn writel(value: u32, register: *mut u32) {
    // SAFETY: The caller guarantees that the register can be written.
    unsafe {
        #[cfg(CONFIG_X86_64)]
        core::arch::asm!("mov [{}], {:e}", in(reg) register, in(reg) value, options(nostack, preserves_flags));
        #[cfg(not(CONFIG_X86_64))]
        bindings::writel(value, register.cast());
    }
}
