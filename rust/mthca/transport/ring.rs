// SPDX-License-Identifier: GPL-2.0

//! Queues in memory that the card and the driver share.
//!
//! This module holds the pointers that the data path caches, and so the `unsafe` code for them.

mod cursor;
mod reader;

pub(crate) use self::{
    cursor::{Cursor, Place, WqeSegments, WqeTable},
    reader::RingReader,
};

use crate::hw::{
    cqe,
    wq::{WqLayout, SEGMENT},
};
use core::{ops::Deref, ptr::NonNull};
use kernel::{
    device::{Bound, Device},
    page::PAGE_SIZE,
    prelude::*,
    sync::Arc,
};
use mad::{Field, Words};
use support::{
    dma::{Buffer, Chunks},
    inline::{dma_rmb, dma_wmb},
    memory::{FixedView, View},
};

/// The least stride of a work queue.
pub(crate) const MIN_WQE: usize = 64;
/// The control segment of a WQE and the three segments after it.
pub(crate) type Wqe<'a> = Entry<'a, MIN_WQE>;
/// One segment of a WQE.
pub(crate) type WqeSegment<'a> = FixedView<'a, { SEGMENT as usize }>;

/// A completion queue entry.
pub(crate) type Cqe<'a> = Entry<'a, 32>;
/// An event queue entry.
pub(crate) type Eqe<'a> = Entry<'a, 32>;

/// The first `N` bytes of an entry in a ring.
#[derive(Clone, Copy)]
pub(crate) struct Entry<'a, const N: usize>(FixedView<'a, N>);

impl<'a, const N: usize> Deref for Entry<'a, N> {
    type Target = FixedView<'a, N>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<const N: usize> Words for Entry<'_, N> {
    #[inline(always)]
    fn word(&self, offset: usize) -> u32 {
        self.read(offset)
    }

    /// Loads no more than the byte or the half that holds `field`, which needs less swapping.
    #[inline(always)]
    fn get(&self, field: Field) -> u32 {
        if let Some((offset, shift)) = field.within(1) {
            field.extract(u32::from(self.read::<u8>(offset)) << shift)
        } else if let Some((offset, shift)) = field.within(2) {
            field.extract(u32::from(self.read::<u16>(offset)) << shift)
        } else {
            field.extract(self.word(field.offset()))
        }
    }
}

impl<'a> Wqe<'a> {
    /// Segment `N`, which is one of the four that every WQE has.
    #[inline(always)]
    pub(crate) fn segment<const N: usize>(self) -> WqeSegment<'a> {
        self.0.part(N * SEGMENT as usize)
    }
}

/// The largest queue that is always in one piece.
pub(crate) const CONTIGUOUS: usize = 2 * PAGE_SIZE;
/// The pieces of a very large queue, such as the completion EQ. The page allocator refuses a
/// request of this order rather than wake the OOM killer.
const LARGE_PIECE: usize = PAGE_SIZE << 4;

/// Allocates the memory for `bytes` of queues: up to two pages in one piece, else page by page.
/// Where memory is fragmented, a request for a few pages more could wake the OOM killer.
pub(crate) fn allocate(dev: &Device<Bound>, bytes: u32) -> Result<Arc<Chunks>> {
    let bytes = (bytes as usize).max(PAGE_SIZE);
    let pieces_of = |size| Chunks::new(dev, bytes, size);
    let memory = if bytes <= CONTIGUOUS {
        pieces_of(bytes.next_power_of_two())
    } else if bytes % LARGE_PIECE == 0 {
        pieces_of(LARGE_PIECE).or_else(|_| pieces_of(PAGE_SIZE))
    } else {
        pieces_of(PAGE_SIZE)
    };
    Ok(Arc::new(memory?, GFP_KERNEL)?)
}

/// The entries of one queue.
#[derive(Clone)]
pub(crate) struct Ring {
    pub(crate) memory: Arc<Chunks>,
    pub(crate) layout: WqLayout,
}

impl Ring {
    /// Where entry `index` is in the buffer.
    pub(crate) fn offset(&self, index: u32) -> u32 {
        index
            .wrapping_shl(self.layout.log_stride)
            .wrapping_add(self.layout.offset)
    }

    /// The entry at `offset`. The result is not checked against the size of the ring.
    pub(crate) fn index(&self, offset: u32) -> u32 {
        offset
            .wrapping_sub(self.layout.offset)
            .wrapping_shr(self.layout.log_stride)
    }

    /// Calls `format` on each entry of a work queue, with the offset of the entry after it.
    pub(crate) fn format(&self, format: impl Fn(Wqe<'_>, u32)) -> Result {
        let stride = 1u32 << self.layout.log_stride;
        let mut next = self.layout.offset;
        self.for_each_entry(|wqe| {
            next = next.wrapping_add(stride);
            format(wqe, next);
        })?;
        // The last entry leads back to the first.
        if let Some(last) = self.layout.entries.checked_sub(1) {
            format(self.head(last)?, self.layout.offset);
        }
        Ok(())
    }

    /// Calls `visit` with the first `N` bytes of each entry, in order.
    fn for_each_entry<const N: usize>(&self, mut visit: impl FnMut(Entry<'_, N>)) -> Result {
        let (mut index, stride) = (0, 1 << self.layout.log_stride);
        while index < self.layout.entries {
            let (entries, limit) = self.run(index)?;
            entries.blocks(stride)?.for_each(|it| visit(Entry(it)));
            index = limit;
        }
        Ok(())
    }

    /// The entries from `index` to the end of its page or of the ring, and the index after them.
    fn run(&self, index: u32) -> Result<(View<'_>, u32)> {
        let (offset, log_stride) = (self.offset(index) as usize, self.layout.log_stride);
        let in_page = ((PAGE_SIZE - offset % PAGE_SIZE) >> log_stride) as u32;
        let count = in_page
            .min(self.layout.entries.saturating_sub(index))
            .max(1);
        let entries = self.memory.view(offset, (count as usize) << log_stride)?;
        Ok((entries, index + count))
    }

    /// The address of entry `index`, which is aligned to 8 bytes, and a greater index before which
    /// the entries lie side by side.
    fn locate(&self, index: u32) -> Result<(NonNull<u8>, u32)> {
        let (entries, limit) = self.run(index)?;
        entries.block::<8>(0)?;
        Ok((NonNull::new(entries.as_ptr()).ok_or(EINVAL)?, limit))
    }

    /// The whole of entry `index`.
    pub(crate) fn entry(&self, index: u32) -> Result<View<'_>> {
        self.memory
            .view(self.offset(index) as usize, 1 << self.layout.log_stride)
    }

    /// Exchanges the scatter lists of two receive WQEs. Their links stay in place.
    pub(crate) fn swap_lists(&self, a: u32, b: u32) {
        if let (Ok(a), Ok(b)) = (self.entry(a), self.entry(b)) {
            for offset in (SEGMENT as usize..a.size()).step_by(size_of::<u64>()) {
                if let (Ok(a), Ok(b)) = (a.block::<8>(offset), b.block::<8>(offset)) {
                    let first: u64 = a.read(0);
                    a.write(0, b.read::<u64>(0));
                    b.write(0, first);
                }
            }
        }
    }

    /// Marks every entry of an EQ or a CQ as the card's to fill.
    pub(crate) fn set_hw_owned(&self) -> Result {
        self.for_each_entry(|entry: Cqe<'_>| entry.set_hw_owned())
    }

    /// The first `N` bytes of entry `index`.
    pub(crate) fn head<const N: usize>(&self, index: u32) -> Result<Entry<'_, N>> {
        self.memory.block(self.offset(index) as usize).map(Entry)
    }
}

/// The last byte of a CQE or an EQE says who owns it.
const OWNER: usize = 31;
const HW_OWNED: u8 = 0x80;

impl Entry<'_, 32> {
    /// Whether the card has filled the entry. If so, its other fields may be read.
    pub(crate) fn is_sw_owned(self) -> bool {
        let filled = self.read::<u8>(OWNER) & HW_OWNED == 0;
        if filled {
            dma_rmb();
        }
        filled
    }

    /// Marks the entry as the card's to fill.
    pub(crate) fn set_hw_owned(self) {
        self.write(OWNER, HW_OWNED);
    }
}

/// Fills the free entries in a `piece` of a process's CQ with one for QP 0, which no process has.
/// libmthca's `ibv_poll_cq()` fails at such an entry.
pub(crate) fn fill_with_errors(piece: View<'_>) -> Result {
    for cqe in piece.blocks::<32>(32)?.map(Entry) {
        if !cqe.is_sw_owned() {
            cqe.write(cqe::QPN.offset(), 0u32);
            dma_wmb();
            cqe.write(OWNER, 0u8);
        }
    }
    Ok(())
}

/// The eight bytes of one doorbell record, in a page that the card reads.
///
/// # Invariants
///
/// `base` points to eight aligned bytes of `_page`.
pub(crate) struct RecordMemory {
    base: NonNull<u8>,
    _page: Arc<Buffer>,
}

// SAFETY: The pointer leads into `_page`, which any thread may access.
unsafe impl Send for RecordMemory {}
// SAFETY: As above; every access is volatile.
unsafe impl Sync for RecordMemory {}

impl RecordMemory {
    pub(crate) fn new(page: &Arc<Buffer>, offset: usize) -> Result<Self> {
        let base = page.view().block::<8>(offset)?.view().as_ptr();
        // INVARIANT: `block` has checked the bounds and the alignment.
        Ok(Self {
            base: NonNull::new(base).ok_or(EINVAL)?,
            _page: page.clone(),
        })
    }

    pub(crate) fn get(&self) -> FixedView<'_, 8> {
        // SAFETY: By the invariant, these are aligned bytes of memory that `self` keeps.
        unsafe { FixedView::from_raw(self.base) }
    }
}
