// SPDX-License-Identifier: GPL-2.0

//! Queues in memory that the card and the driver share.
//!
//! This file holds the pointers that the data path caches, and so the `unsafe` code for them.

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

/// Allocates the memory for `bytes` of queues: up to two pages in one piece, else page by page.
/// Where memory is fragmented, a request for a larger piece could wake the OOM killer.
pub(crate) fn allocate(dev: &Device<Bound>, bytes: u32) -> Result<Arc<Chunks>> {
    let bytes = (bytes as usize).max(PAGE_SIZE);
    let piece = if bytes <= 2 * PAGE_SIZE {
        bytes.next_power_of_two()
    } else {
        PAGE_SIZE
    };
    Ok(Arc::new(Chunks::new(dev, bytes, piece)?, GFP_KERNEL)?)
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

/// A position that goes round a ring whose entries have at least `N` bytes.
///
/// It keeps the addresses of its entry and of the one before, and looks a page up only when it
/// leaves one.
///
/// # Invariants
///
/// - `stride` is a multiple of [`SEGMENT`], and at least `N`.
/// - `index` is below `limit`.
/// - `previous`, `current` and the `limit - index - 1` entries after `current` each point to
///   `stride` bytes of `ring.memory`, and are aligned to 8 bytes.
pub(crate) struct Cursor<const N: usize> {
    current: NonNull<u8>,
    previous: NonNull<u8>,
    stride: usize,
    index: u32,
    limit: u32,
    ring: Ring,
}

// SAFETY: The pointers lead into `ring.memory`, which any thread may access.
unsafe impl<const N: usize> Send for Cursor<N> {}

impl<const N: usize> Cursor<N> {
    /// Points at the first entry of `ring`.
    pub(crate) fn new(ring: Ring) -> Result<Self> {
        let stride = 1usize << ring.layout.log_stride;
        if stride < N.max(SEGMENT as usize) {
            return Err(EINVAL);
        }
        let (current, limit) = Self::locate(&ring, 0)?;
        let (previous, _) = Self::locate(&ring, ring.layout.entries.saturating_sub(1))?;
        // INVARIANT: `stride` is a large enough power of two, and `locate` vouches for the rest.
        Ok(Self {
            current,
            previous,
            stride,
            limit,
            index: 0,
            ring,
        })
    }

    /// The address of entry `index`, and a greater index before which the entries are contiguous.
    fn locate(ring: &Ring, index: u32) -> Result<(NonNull<u8>, u32)> {
        let (entries, limit) = ring.run(index)?;
        entries.block::<8>(0)?;
        Ok((NonNull::new(entries.as_ptr()).ok_or(EINVAL)?, limit))
    }

    pub(crate) fn ring(&self) -> &Ring {
        &self.ring
    }

    pub(crate) fn index(&self) -> u32 {
        self.index
    }

    /// The start of the entry.
    pub(crate) fn current(&self) -> Entry<'_, N> {
        // SAFETY: By the invariants, these are `N` aligned bytes of memory that `self` keeps.
        Entry(unsafe { FixedView::from_raw(self.current) })
    }

    /// Goes back to the first entry.
    pub(crate) fn rewind(&mut self) {
        // `new` has succeeded for this ring before, and so does again.
        if let Some(Ok(first)) = (self.index != 0).then(|| Self::new(self.ring.clone())) {
            *self = first;
        }
    }

    /// Moves on by one entry.
    #[inline(always)]
    pub(crate) fn advance(&mut self) {
        // Only WQEs are linked to their predecessors.
        if N == MIN_WQE {
            self.previous = self.current;
        }
        let next = self.index.wrapping_add(1);
        if next != self.limit {
            self.index = next;
            // SAFETY: By the invariants, another entry follows in the same allocation.
            self.current = unsafe { self.current.add(self.stride) };
        } else {
            self.turn_page();
        }
    }

    #[cold]
    #[inline(never)]
    fn turn_page(&mut self) {
        let next = if self.limit < self.ring.layout.entries {
            self.limit
        } else {
            0
        };
        // `new` has found the first and the last entry, so this finds any other.
        if let Ok((current, limit)) = Self::locate(&self.ring, next) {
            (self.current, self.index, self.limit) = (current, next, limit);
        }
    }
}

impl Cursor<MIN_WQE> {
    /// The segments of the entry, from number `first` on.
    pub(crate) fn segments(&self, first: usize) -> WqeSegments<'_> {
        // INVARIANT: By those of `self`.
        WqeSegments {
            head: self.current(),
            size: self.stride,
            offset: first.wrapping_mul(SEGMENT as usize),
            max_sge: self.ring.layout.max_sge,
        }
    }

    /// The start of the entry before.
    pub(crate) fn previous(&self) -> Wqe<'_> {
        // SAFETY: By the invariants, these are enough aligned bytes of memory that `self` keeps.
        Entry(unsafe { FixedView::from_raw(self.previous) })
    }
}

/// A position that goes through the segments of one WQE.
///
/// # Invariants
///
/// `offset` and `size` are multiples of [`SEGMENT`], and `size` is at least [`MIN_WQE`]. That many
/// bytes from the start of `head` are in a ring that lives for `'a`.
pub(crate) struct WqeSegments<'a> {
    head: Wqe<'a>,
    size: usize,
    offset: usize,
    pub(crate) max_sge: u32,
}

impl<'a> WqeSegments<'a> {
    /// The number of the next segment.
    pub(crate) fn position(&self) -> usize {
        self.offset / SEGMENT as usize
    }

    /// Calls `visit` with the next segment and steps on, or fails at the end of the WQE. Returning
    /// the segment instead would cost a test for null.
    #[inline(always)]
    pub(crate) fn step(&mut self, visit: impl FnOnce(WqeSegment<'a>)) -> Result {
        // SAFETY: By the invariants. The compiler can then drop the test for a fixed position.
        unsafe { core::hint::assert_unchecked(self.size >= MIN_WQE) };
        if self.offset >= self.size {
            return Err(EINVAL);
        }
        let start = self.head.view().as_ptr();
        // SAFETY: `offset` is below `size`, and both are multiples of a segment. So the segment is
        // aligned, and ends in the WQE.
        visit(unsafe { FixedView::from_raw(NonNull::new_unchecked(start.add(self.offset))) });
        self.offset = self.offset.wrapping_add(SEGMENT as usize);
        Ok(())
    }
}

/// The address of each WQE of an SRQ, which uses them in any order. It saves looking up a page for
/// every request and every completion.
///
/// # Invariants
///
/// Each of `starts` has been the `current` of `cursor`.
pub(crate) struct WqeTable {
    starts: KVVec<NonNull<u8>>,
    cursor: Cursor<MIN_WQE>,
}

// SAFETY: The pointers lead into the memory of the cursor's ring, which any thread may access.
unsafe impl Send for WqeTable {}
// SAFETY: As above; every access is volatile.
unsafe impl Sync for WqeTable {}

impl WqeTable {
    pub(crate) fn new(ring: Ring) -> Result<Self> {
        let (entries, mut cursor) = (ring.layout.entries, Cursor::new(ring)?);
        let starts = super::filled(entries as usize, || {
            cursor.advance();
            cursor.previous
        })?;
        Ok(Self { starts, cursor })
    }

    pub(crate) fn ring(&self) -> &Ring {
        &self.cursor.ring
    }

    /// The start of WQE `index`.
    #[inline(always)]
    pub(crate) fn head(&self, index: u32) -> Option<Wqe<'_>> {
        let start = *self.starts.get(index as usize)?;
        // SAFETY: By the invariants of `self` and of its cursor, these are enough aligned bytes of
        // memory that `self` keeps.
        Some(Entry(unsafe { FixedView::from_raw(start) }))
    }

    /// The segments of WQE `index` that follow its first.
    #[inline(always)]
    pub(crate) fn scatter_list(&self, index: u32) -> Option<WqeSegments<'_>> {
        // INVARIANT: Every WQE of the ring has the size of the cursor's.
        Some(WqeSegments {
            head: self.head(index)?,
            ..self.cursor.segments(1)
        })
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

impl Cursor<32> {
    /// Allocates an empty EQ or CQ.
    pub(crate) fn hw_owned(dev: &Device<Bound>, entries: u32) -> Result<Self> {
        let layout = WqLayout {
            offset: 0,
            entries,
            log_stride: 5,
            max_sge: 0,
        };
        let memory = allocate(dev, layout.end())?;
        let ring = Ring { memory, layout };
        ring.set_hw_owned()?;
        Self::new(ring)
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
