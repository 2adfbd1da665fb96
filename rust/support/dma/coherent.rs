// SPDX-License-Identifier: GPL-2.0

//! Coherent memory, in one piece or in several.

use crate::memory::{FixedView, View};
use core::ptr::NonNull;
use kernel::{
    device::{Bound, Device},
    dma::Coherent,
    prelude::*,
};

/// Zeroed coherent memory, contiguous for the device and aligned to a page.
///
/// Allocating and dropping may sleep.
pub struct Buffer(Coherent<[u8]>);

impl Buffer {
    /// Allocates `len` bytes. A failure is the caller's to report: the allocator logs nothing.
    pub fn new(dev: &Device<Bound>, len: usize) -> Result<Self> {
        Coherent::zeroed_slice(dev, len, GFP_KERNEL | __GFP_NOWARN).map(Self)
    }

    /// The address at which the device sees the first byte.
    #[inline]
    pub fn dma_address(&self) -> u64 {
        self.0.dma_address()
    }

    /// The memory, as the CPU sees it.
    #[inline]
    pub fn view(&self) -> View<'_> {
        // SAFETY: `Coherent` owns that many zeroed bytes at an address other than null, and this
        // type never asks it for a reference to them.
        unsafe {
            View::from_raw(
                NonNull::new_unchecked(self.0.as_mut_ptr().cast()),
                self.0.len(),
            )
        }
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
    fn chunk_at(&self, offset: usize) -> Result<View<'_>> {
        let chunk = self.chunks.get(offset.wrapping_shr(self.shift));
        Ok(chunk.ok_or(EINVAL)?.view())
    }

    /// The address at which the device sees the byte at `offset`.
    #[inline]
    pub fn dma_address(&self, offset: usize) -> Result<u64> {
        let chunk = self.chunks.get(offset.wrapping_shr(self.shift));
        let start = chunk.ok_or(EINVAL)?.dma_address();
        Ok(start.wrapping_add((offset & self.mask) as u64))
    }

    /// The `len` bytes at `offset`, which must lie within one chunk.
    #[inline]
    pub fn view(&self, offset: usize, len: usize) -> Result<View<'_>> {
        self.chunk_at(offset)?.view(offset & self.mask, len)
    }

    /// The `N` bytes at `offset`, which must lie within one chunk.
    #[inline]
    pub fn block<const N: usize>(&self, offset: usize) -> Result<FixedView<'_, N>> {
        self.chunk_at(offset)?.block(offset & self.mask)
    }
}
