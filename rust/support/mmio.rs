// SPDX-License-Identifier: GPL-2.0

//! Big-endian device registers.
//!
//! Accesses are ordered as `readl()` and `writel()` are: a write reaches the device after the
//! CPU's earlier writes to memory, so a doorbell needs no barrier in front of it.
//!
//! The kernel crate's `Bar` and `register!` are little-endian, and `Bar` maps a whole BAR for as
//! long as the driver is bound. These cards need parts of a BAR, at places that their firmware
//! names.

use crate::{bindings, inline, memory::fits};
use core::ptr::NonNull;
use kernel::prelude::*;

/// An uncached mapping of at least `SIZE` bytes of registers.
///
/// The plain accessors take offsets that the compiler can check against `SIZE`. The `try_` ones
/// check against the whole mapping at run time, and fail with [`EINVAL`].
///
/// # Invariants
///
/// `base` came from `ioremap()` of `len` bytes, `len >= SIZE`, and `base` is aligned to the widest
/// register that fits in `SIZE`.
pub struct Mmio<const SIZE: usize = 0> {
    base: NonNull<u8>,
    len: usize,
    /// Keeps the BAR reserved and enabled.
    #[cfg(CONFIG_PCI)]
    pub(crate) function: Option<kernel::sync::Arc<crate::pci::Function>>,
}

// SAFETY: A mapping may be used and removed on any CPU.
unsafe impl<const SIZE: usize> Send for Mmio<SIZE> {}
// SAFETY: Registers are not Rust memory, so concurrent accesses are not a data race.
unsafe impl<const SIZE: usize> Sync for Mmio<SIZE> {}

impl<const SIZE: usize> Mmio<SIZE> {
    /// Maps `len` bytes at a physical address. PCI drivers use `pci::Function::map` instead.
    ///
    /// # Safety
    ///
    /// The range must be registers of a device that the caller owns for as long as it accesses
    /// the mapping.
    pub unsafe fn map(address: u64, len: usize) -> Result<Self> {
        let align = if SIZE < 8 { 4 } else { 8 };
        if len == 0 || len < SIZE || address % align != 0 {
            return Err(EINVAL);
        }
        // SAFETY: The caller guarantees that the range is device memory.
        let base = unsafe { bindings::ioremap(address, len) };
        // INVARIANT: Checked above; `ioremap()` keeps the offset within the page.
        Ok(Self {
            base: NonNull::new(base.cast()).ok_or(ENOMEM)?,
            len,
            #[cfg(CONFIG_PCI)]
            function: None,
        })
    }

    #[inline(always)]
    fn register<T>(&self, offset: usize) -> *mut T {
        build_assert!(fits(offset, size_of::<T>(), SIZE) && offset % size_of::<T>() == 0);
        self.base.as_ptr().wrapping_add(offset).cast()
    }

    #[inline]
    fn try_register<T>(&self, offset: usize) -> Result<*mut T> {
        let register = self.base.as_ptr().wrapping_add(offset).cast::<T>();
        if fits(offset, size_of::<T>(), self.len) && register.is_aligned() {
            Ok(register)
        } else {
            Err(EINVAL)
        }
    }

    /// Copies `bytes` as they are to the device's memory at `offset`, in accesses of any width.
    pub fn write_bytes(&self, offset: usize, bytes: &[u8]) -> Result {
        if !fits(offset, bytes.len(), self.len) {
            return Err(EINVAL);
        }
        let target = self.base.as_ptr().wrapping_add(offset);
        // SAFETY: The range is within the mapping.
        unsafe { bindings::memcpy_toio(target.cast(), bytes.as_ptr().cast(), bytes.len()) };
        Ok(())
    }

    /// Writes a byte. `offset` is checked at run time, and one outside the mapping fails.
    pub fn try_write8(&self, offset: usize, value: u8) -> Result {
        let register = self.try_register::<u8>(offset)?;
        // SAFETY: `try_register` checks the bounds.
        unsafe { bindings::writeb(value, register.cast()) };
        Ok(())
    }

    /// Writes `values` side by side to those `bytes` of the device's memory, until either runs out.
    #[inline]
    pub fn write_all_be64(
        &self,
        bytes: core::ops::Range<usize>,
        values: &mut impl Iterator<Item = u64>,
    ) -> Result {
        let first = self.try_register::<u64>(bytes.start)?;
        if bytes.end > self.len {
            return Err(EINVAL);
        }
        for (index, value) in (0..bytes.len() / size_of::<u64>()).zip(values) {
            // SAFETY: `first` is aligned, and `bytes` lie within the mapping.
            unsafe { inline::writeq(value.swap_bytes(), first.add(index)) };
        }
        Ok(())
    }
}

impl<const SIZE: usize> Drop for Mmio<SIZE> {
    fn drop(&mut self) {
        // SAFETY: By the type invariant `base` came from `ioremap()`.
        unsafe { bindings::iounmap(self.base.as_ptr().cast()) };
    }
}

/// Defines the accessors for one register width. The C functions are little-endian.
macro_rules! accessors {
    ($int:ty, $read:ident, $try_read:ident, $write:ident, $try_write:ident, $c_read:ident, $c_write:ident) => {
        impl<const SIZE: usize> Mmio<SIZE> {
            /// Reads the register at a constant `offset`.
            #[inline(always)]
            pub fn $read(&self, offset: usize) -> $int {
                // SAFETY: `register` checks bounds and alignment.
                unsafe { bindings::$c_read(self.register::<$int>(offset).cast()) }.swap_bytes()
            }

            /// Reads the register at any `offset`.
            #[inline]
            pub fn $try_read(&self, offset: usize) -> Result<$int> {
                let register = self.try_register::<$int>(offset)?;
                // SAFETY: `try_register` checks bounds and alignment.
                Ok(unsafe { bindings::$c_read(register.cast()) }.swap_bytes())
            }

            /// Writes the register at a constant `offset`, in one access.
            #[inline(always)]
            pub fn $write(&self, offset: usize, value: $int) {
                // SAFETY: `register` checks bounds and alignment.
                unsafe { inline::$c_write(value.swap_bytes(), self.register(offset)) }
            }

            /// Writes the register at any `offset`, in one access.
            #[inline]
            pub fn $try_write(&self, offset: usize, value: $int) -> Result {
                let register = self.try_register(offset)?;
                // SAFETY: `try_register` checks bounds and alignment.
                unsafe { inline::$c_write(value.swap_bytes(), register) };
                Ok(())
            }
        }
    };
}

accessors! { u32, read_be32, try_read_be32, write_be32, try_write_be32, readl, writel }
accessors! { u64, read_be64, try_read_be64, write_be64, try_write_be64, readq, writeq }
