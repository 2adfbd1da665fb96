// SPDX-License-Identifier: GPL-2.0

//! Coherent memory, in one piece or in several.

use super::raw_device;
use crate::{
    bindings,
    memory::{FixedView, View},
};
use core::ptr::NonNull;
use kernel::{
    device::{Bound, Device},
    prelude::*,
    sync::aref::ARef,
};

/// Zeroed coherent memory, contiguous for the device and aligned to a page.
///
/// Allocating and dropping may sleep. The kernel crate's type for this has another name or another
/// lifetime in nearly every release.
///
/// # Invariants
///
/// This value owns `len` bytes that `dma_alloc_attrs()` has given for `dev` at both addresses.
pub struct Buffer {
    dev: ARef<Device>,
    start: NonNull<u8>,
    dma_address: u64,
    len: usize,
}

// SAFETY: Coherent memory belongs to no task.
unsafe impl Send for Buffer {}
// SAFETY: A shared reference gives only a `View`, whose accesses may race.
unsafe impl Sync for Buffer {}

impl Buffer {
    /// Allocates `len` bytes. A failure is the caller's to report: the allocator logs nothing.
    pub fn new(dev: &Device<Bound>, len: usize) -> Result<Self> {
        if len == 0 {
            return Err(EINVAL);
        }
        // Most buses zero coherent memory anyway, but ibmebus does so only when asked.
        let flags = bindings::GFP_KERNEL | bindings::__GFP_NOWARN | bindings::__GFP_ZERO;
        let mut dma_address = 0;
        // SAFETY: The device is bound, and `dma_address` is writable.
        let start =
            unsafe { bindings::dma_alloc_attrs(raw_device(dev), len, &mut dma_address, flags, 0) };
        // INVARIANT: The allocation has succeeded unless it is null.
        Ok(Self {
            start: NonNull::new(start.cast()).ok_or(ENOMEM)?,
            dev: ARef::from(&**dev),
            dma_address,
            len,
        })
    }

    /// The address at which the device sees the first byte.
    #[inline]
    pub fn dma_address(&self) -> u64 {
        self.dma_address
    }

    /// The memory, as the CPU sees it.
    #[inline]
    pub fn view(&self) -> View<'_> {
        // SAFETY: By the type invariant the bytes are ours. The allocator has zeroed them, and this
        // type never makes a reference to them.
        unsafe { View::from_raw(self.start, self.len) }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let (dev, start) = (raw_device(&self.dev), self.start.as_ptr().cast());
        // SAFETY: By the type invariant these are the arguments and results of the allocation.
        unsafe { bindings::dma_free_attrs(dev, self.len, start, self.dma_address, 0) };
    }
}

/// Zeroed coherent memory in chunks of one size, for a ring that the device reaches through a
/// page list.
pub struct Chunks {
    chunks: KVVec<Buffer>,
    shift: u32,
    mask: usize,
}

impl Chunks {
    /// Allocates `len` bytes, rounded up to whole chunks of `chunk_size`, a power of two.
    pub fn new(dev: &Device<Bound>, len: usize, chunk_size: usize) -> Result<Self> {
        if !chunk_size.is_power_of_two() {
            return Err(EINVAL);
        }
        let count = len.div_ceil(chunk_size);
        let mut chunks = KVVec::with_capacity(count, GFP_KERNEL | __GFP_NOWARN)?;
        for _ in 0..count {
            chunks.push(Buffer::new(dev, chunk_size)?, GFP_KERNEL)?;
        }
        Ok(Self {
            chunks,
            shift: chunk_size.trailing_zeros(),
            mask: chunk_size - 1,
        })
    }

    /// The size of all chunks together.
    #[inline]
    pub fn size(&self) -> usize {
        self.chunks.len() << self.shift
    }

    /// The chunks, in order.
    #[inline]
    pub fn chunks(&self) -> &[Buffer] {
        &self.chunks
    }

    #[inline]
    fn chunk_at(&self, offset: usize) -> Result<&Buffer> {
        (self.chunks.get(offset.wrapping_shr(self.shift))).ok_or(EINVAL)
    }

    /// The address at which the device sees the byte at `offset`.
    #[inline]
    pub fn dma_address(&self, offset: usize) -> Result<u64> {
        let start = self.chunk_at(offset)?.dma_address();
        Ok(start.wrapping_add((offset & self.mask) as u64))
    }

    /// The `len` bytes at `offset`, which must lie within one chunk.
    #[inline]
    pub fn view(&self, offset: usize, len: usize) -> Result<View<'_>> {
        self.chunk_at(offset)?.view().view(offset & self.mask, len)
    }

    /// The `N` bytes at `offset`, which must lie within one chunk.
    #[inline]
    pub fn block<const N: usize>(&self, offset: usize) -> Result<FixedView<'_, N>> {
        self.chunk_at(offset)?.view().block(offset & self.mask)
    }
}
