// SPDX-License-Identifier: GPL-2.0

//! What the data path does inline. All of the project's inline assembly is in this file.
//!
//! On x86-64 and arm64, an atomic load or store or a DMA barrier is one instruction or none, where
//! the kernel crate calls a C helper. So are an atomic addition and a doorbell on x86-64. On arm64, packed structures are
//! read by whole words. What that saves is in `Documentation/figures.rst`.

use crate::bindings;
use core::arch::asm;
use kernel::sync::atomic::{ordering::Ordering, Acquire, Atomic, Relaxed, Release};

const X86: bool = cfg!(CONFIG_X86_64);
const ARM: bool = cfg!(CONFIG_ARM64);

/// C's `barrier()`, which the kernel crate keeps to itself.
#[inline]
fn barrier() {
    // SAFETY: There is no instruction.
    unsafe { asm!("", options(nostack, preserves_flags)) };
}

/// Defines a DMA barrier, given its `instruction` on arm64, and its `shim`.
macro_rules! dma_barrier {
    ($(#[$doc:meta])* $name:ident, $instruction:literal, $shim:ident) => {
        $(#[$doc])*
        #[inline]
        pub fn $name() {
            if X86 {
                return barrier();
            }
            // SAFETY: A barrier has no preconditions.
            unsafe {
                #[cfg(CONFIG_ARM64)]
                asm!($instruction, options(nostack, preserves_flags));
                if !ARM {
                    bindings::$shim();
                }
            }
        }
    };
}

dma_barrier! {
    /// Orders reads of coherent memory: an entry's ownership bit, then its contents.
    dma_rmb, "dmb oshld", support_dma_rmb
}
dma_barrier! {
    /// Orders writes to coherent memory: an entry's contents, then its ownership bit.
    dma_wmb, "dmb oshst", support_dma_wmb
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
                asm!("ldr {}, [{}]", lateout(reg) word, in(reg) from.add(index), options(pure, readonly, nostack, preserves_flags));
                core::ptr::write_unaligned((&raw mut copy).byte_add(8 * index).cast(), word);
            }
        }
        core::mem::ManuallyDrop::new(copy)
    };
    packed
}

/// The commonest operations of an [`Atomic`], as the C headers define them for x86 and arm64.
pub trait InlineAtomic<T> {
    /// `load(Relaxed)`.
    fn read_once(&self) -> T;
    /// `load(Acquire)`.
    fn load_acquire(&self) -> T;
    /// `store(value, Relaxed)`.
    fn write_once(&self, value: T);
    /// `store(value, Release)`.
    fn store_release(&self, value: T);
    /// `fetch_add(value, ordering)`.
    fn increase(&self, value: T, ordering: impl Ordering) -> T;
    /// Subtracts `value`, wrapping, and returns the value from before.
    fn subtract(&self, value: T, ordering: impl Ordering) -> T;
}

/// Implements the trait for each type, given the names of a register of its width on x86 and arm64.
macro_rules! inline_atomics {
    ($($type:ty: $x86:literal $arm:literal),*) => {$(
        impl InlineAtomic<$type> for Atomic<$type> {
            #[inline]
            fn read_once(&self) -> $type {
                if !X86 && !ARM {
                    return self.load(Relaxed);
                }
                // SAFETY: The pointer is valid and aligned, so this is `READ_ONCE()`.
                unsafe { self.as_ptr().read_volatile() }
            }

            #[inline]
            fn load_acquire(&self) -> $type {
                if !X86 && !ARM {
                    return self.load(Acquire);
                }
                let value;
                #[cfg(CONFIG_ARM64)]
                // SAFETY: The pointer is valid and aligned, so this is `smp_load_acquire()`.
                unsafe {
                    asm!(concat!("ldar ", $arm, ", [{}]"), lateout(reg) value, in(reg) self.as_ptr(), options(nostack, preserves_flags));
                }
                #[cfg(not(CONFIG_ARM64))]
                {
                    value = self.read_once();
                    barrier();
                }
                value
            }

            #[inline]
            fn write_once(&self, value: $type) {
                if !X86 && !ARM {
                    return self.store(value, Relaxed);
                }
                // SAFETY: The pointer is valid and aligned, so this is `WRITE_ONCE()`.
                unsafe { self.as_ptr().write_volatile(value) }
            }

            #[inline]
            fn store_release(&self, value: $type) {
                #[cfg(CONFIG_ARM64)]
                // SAFETY: The pointer is valid and aligned, so this is `smp_store_release()`.
                unsafe {
                    asm!(concat!("stlr ", $arm, ", [{}]"), in(reg) value, in(reg) self.as_ptr(), options(nostack, preserves_flags));
                }
                if X86 {
                    barrier();
                    self.write_once(value);
                } else if !ARM {
                    self.store(value, Release);
                }
            }

            #[inline]
            fn increase(&self, mut value: $type, ordering: impl Ordering) -> $type {
                #[cfg(CONFIG_X86_64)]
                // SAFETY: The pointer is valid and aligned, so this is `atomic_fetch_add()`, which
                // is fully ordered.
                unsafe {
                    asm!(concat!("lock xadd [{}], ", $x86), in(reg) self.as_ptr(), inout(reg) value, options(nostack));
                }
                if !X86 {
                    value = self.fetch_add(value, ordering);
                }
                value
            }

            #[inline]
            fn subtract(&self, value: $type, ordering: impl Ordering) -> $type {
                self.increase(value.wrapping_neg(), ordering)
            }
        }
    )*};
}

inline_atomics!(u32: "{:e}" "{:w}", i32: "{:e}" "{:w}", u64: "{:r}" "{:x}", usize: "{:r}" "{:x}");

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
        asm!("mov [{}], {}", in(reg) register, in(reg) value, options(nostack, preserves_flags));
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
        asm!("mov [{}], {:e}", in(reg) register, in(reg) value, options(nostack, preserves_flags));
        #[cfg(not(CONFIG_X86_64))]
        bindings::writel(value, register.cast());
    }
}
