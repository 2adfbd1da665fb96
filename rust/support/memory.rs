// SPDX-License-Identifier: GPL-2.0

//! Checked access to memory that a device reads and writes by DMA at any time.
//!
//! No Rust reference to such memory ever exists: every access is volatile, and every integer is
//! big-endian. A [`View`] checks each offset at run time. A [`FixedView`] has a constant size, so a
//! hot path pays for one check for each queue entry, and the compiler checks the fields.

use core::{marker::PhantomData, ptr::NonNull};
use kernel::prelude::*;

mod sealed {
    pub trait Sealed {}
}

/// An integer that the CPU reads or writes in one access.
pub trait Int: Copy + sealed::Sealed {
    /// Converts between the CPU's byte order and big-endian, in either direction.
    fn swap_be(self) -> Self;
}

macro_rules! impl_int {
    ($($int:ty),*) => {$(
        impl sealed::Sealed for $int {}

        impl Int for $int {
            #[inline]
            fn swap_be(self) -> Self {
                self.to_be()
            }
        }
    )*};
}

impl_int!(u8, u16, u32, u64);

/// Whether `size` bytes at `offset` lie within `len` bytes.
#[inline]
pub(crate) const fn fits(offset: usize, size: usize, len: usize) -> bool {
    size <= len && offset <= len - size
}

/// A range of memory shared with a device.
///
/// An access out of bounds, or at an address not aligned to its size, fails with [`EINVAL`].
///
/// # Invariants
///
/// `base` is valid for volatile reads and writes of `len` initialised bytes during `'a`, and no
/// reference to them exists.
#[derive(Clone, Copy)]
pub struct View<'a> {
    base: NonNull<u8>,
    len: usize,
    _memory: PhantomData<&'a ()>,
}

// SAFETY: All accesses are volatile and any bytes are a valid integer, so another CPU can do
// nothing to the memory that the device cannot.
unsafe impl Send for View<'_> {}
// SAFETY: As for `Send`.
unsafe impl Sync for View<'_> {}

impl<'a> View<'a> {
    /// Wraps `len` bytes at `base`.
    ///
    /// # Safety
    ///
    /// The bytes must be initialised and valid for reads and writes during `'a`, and no reference
    /// to them may exist during `'a`.
    #[inline]
    pub unsafe fn from_raw(base: NonNull<u8>, len: usize) -> Self {
        // INVARIANT: The caller guarantees it.
        Self {
            base,
            len,
            _memory: PhantomData,
        }
    }

    /// The size in bytes.
    #[inline]
    pub fn size(self) -> usize {
        self.len
    }

    /// The address of the first byte.
    #[inline]
    pub fn as_ptr(self) -> *mut u8 {
        self.base.as_ptr()
    }

    #[inline]
    fn locate(self, offset: usize, size: usize, align: usize) -> Result<NonNull<u8>> {
        if !fits(offset, size, self.len) {
            return Err(EINVAL);
        }
        // SAFETY: `offset` is within the memory, or at its end.
        let start = unsafe { self.base.add(offset) };
        if start.addr().get() % align != 0 {
            return Err(EINVAL);
        }
        Ok(start)
    }

    /// The `len` bytes at `offset`.
    #[inline]
    pub fn view(self, offset: usize, len: usize) -> Result<View<'a>> {
        let base = self.locate(offset, len, 1)?;
        // INVARIANT: The range is part of `self`.
        Ok(Self { base, len, ..self })
    }

    /// The `N` bytes at `offset`, which must be aligned to 8 bytes, or to `N` if that is less.
    #[inline]
    pub fn block<const N: usize>(self, offset: usize) -> Result<FixedView<'a, N>> {
        // INVARIANT: The range is part of `self`, and `locate` checks its alignment.
        Ok(FixedView {
            base: self.locate(offset, N, FixedView::<N>::ALIGN)?,
            _memory: PhantomData,
        })
    }

    /// The first `N` bytes of each whole entry of `stride` bytes. They must be aligned as for
    /// [`Self::block`].
    #[inline]
    pub fn blocks<const N: usize>(
        self,
        stride: usize,
    ) -> Result<impl Iterator<Item = FixedView<'a, N>>> {
        let first = self.block::<N>(0)?;
        if stride < N || stride % FixedView::<N>::ALIGN != 0 {
            return Err(EINVAL);
        }
        let mut next = first.base;
        Ok((0..self.len / stride).map(move |_| {
            let base = next;
            // SAFETY: This entry is whole, so it ends within the view or at its end.
            next = unsafe { base.add(stride) };
            // INVARIANT: The entry is part of `self`, has `N` bytes, and is aligned like the first.
            FixedView { base, ..first }
        }))
    }

    /// Reads the big-endian integer at `offset`.
    #[inline]
    pub fn read<T: Int>(self, offset: usize) -> Result<T> {
        let field = self.locate(offset, size_of::<T>(), size_of::<T>())?;
        // SAFETY: `field` is in bounds and aligned, and any bytes are a valid integer.
        Ok(unsafe { field.cast::<T>().read_volatile() }.swap_be())
    }

    /// Writes `value` at `offset`, big-endian.
    #[inline]
    pub fn write<T: Int>(self, offset: usize, value: T) -> Result {
        let field = self.locate(offset, size_of::<T>(), size_of::<T>())?;
        // SAFETY: `field` is in bounds and aligned.
        unsafe { field.cast::<T>().write_volatile(value.swap_be()) };
        Ok(())
    }

    /// Fills `bytes` from the memory at `offset`.
    #[inline]
    pub fn read_bytes(self, offset: usize, bytes: &mut [u8]) -> Result {
        let source = self.locate(offset, bytes.len(), 1)?;
        // SAFETY: Both ranges are valid, and they are disjoint because no reference covers `self`.
        // The kernel's `memcpy` tolerates a source that changes under it.
        unsafe {
            crate::bindings::memcpy(
                bytes.as_mut_ptr().cast(),
                source.as_ptr().cast(),
                bytes.len(),
            )
        };
        Ok(())
    }

    /// Copies `bytes` to the memory at `offset`.
    #[inline]
    pub fn write_bytes(self, offset: usize, bytes: &[u8]) -> Result {
        let target = self.locate(offset, bytes.len(), 1)?;
        // SAFETY: Both ranges are valid, and they are disjoint because no reference covers `self`.
        unsafe {
            crate::bindings::memcpy(target.as_ptr().cast(), bytes.as_ptr().cast(), bytes.len())
        };
        Ok(())
    }

    /// Writes `values` side by side, big-endian, until they or the view run out. Returns how
    /// many it has written.
    #[inline]
    pub fn write_all<T: Int>(self, values: &mut impl Iterator<Item = T>) -> Result<usize> {
        let first = self.locate(0, 0, size_of::<T>())?.cast::<T>();
        let room = self.len / size_of::<T>();
        Ok(values.take(room).fold(0usize, |index, value| {
            // SAFETY: `first` is aligned, and `room` integers from it lie within the view.
            unsafe { first.add(index).write_volatile(value.swap_be()) };
            index.wrapping_add(1)
        }))
    }

    /// Sets every byte to `value`.
    #[inline]
    pub fn fill(self, value: u8) {
        // SAFETY: By the type invariant the whole range is valid for writes.
        unsafe { crate::bindings::memset(self.as_ptr().cast(), value.into(), self.len) };
    }
}

/// `N` bytes shared with a device, such as one queue entry.
///
/// The build fails unless the compiler can prove each offset aligned and in bounds. For that,
/// each function that passes an offset on is `#[inline(always)]`.
///
/// # Invariants
///
/// Those of a [`View`] of `N` bytes, and `base` is aligned to `Self::ALIGN`.
#[derive(Clone, Copy)]
pub struct FixedView<'a, const N: usize> {
    base: NonNull<u8>,
    _memory: PhantomData<View<'a>>,
}

impl<'a, const N: usize> FixedView<'a, N> {
    /// The size of the widest integer that fits.
    const ALIGN: usize = if N < 8 { 1 << N.ilog2() } else { 8 };

    /// Wraps the `N` bytes at `base`.
    ///
    /// # Safety
    ///
    /// As for [`View::from_raw`], and `base` must be aligned to 8 bytes.
    #[inline]
    pub unsafe fn from_raw(base: NonNull<u8>) -> Self {
        // INVARIANT: By the safety requirements.
        Self {
            base,
            _memory: PhantomData,
        }
    }

    #[inline(always)]
    fn field<T: Int>(self, offset: usize) -> NonNull<T> {
        build_assert!(fits(offset, size_of::<T>(), N) && offset % size_of::<T>() == 0);
        // SAFETY: `offset` is in bounds.
        unsafe { self.base.add(offset) }.cast()
    }

    /// Reads the big-endian integer at `offset`.
    #[inline(always)]
    pub fn read<T: Int>(self, offset: usize) -> T {
        // SAFETY: The field is in bounds and aligned, and any bytes are a valid integer.
        unsafe { self.field::<T>(offset).read_volatile() }.swap_be()
    }

    /// Writes `value` at `offset`, big-endian.
    #[inline(always)]
    pub fn write<T: Int>(self, offset: usize, value: T) {
        // SAFETY: The field is in bounds and aligned.
        unsafe { self.field::<T>(offset).write_volatile(value.swap_be()) }
    }

    /// The `M` bytes at `offset`, which is a multiple of 8.
    #[inline(always)]
    pub fn part<const M: usize>(self, offset: usize) -> FixedView<'a, M> {
        build_assert!(fits(offset, M, N) && offset % 8 == 0);
        // INVARIANT: The range is part of `self`, is no longer, and is aligned as well as that.
        FixedView {
            base: self.field::<u8>(offset),
            _memory: PhantomData,
        }
    }

    /// The same bytes, for offsets that are known only at run time.
    #[inline]
    pub fn view(self) -> View<'a> {
        // SAFETY: The type invariant is what `from_raw` requires.
        unsafe { View::from_raw(self.base, N) }
    }
}
