// SPDX-License-Identifier: GPL-2.0

//! The places at which the driver writes WQEs.

use super::{Entry, Ring, Wqe, WqeSegment, MIN_WQE};
use crate::{hw::wq::SEGMENT, transport::filled};
use core::ptr::NonNull;
use kernel::prelude::*;
use support::memory::FixedView;

/// An entry of a ring, and the one before it.
#[derive(Clone, Copy)]
struct Position {
    current: NonNull<u8>,
    previous: NonNull<u8>,
    index: usize,
}

/// A position that goes round a ring of WQEs.
///
/// It keeps the addresses of its entry and of the one before, and looks a page up only when it
/// leaves one.
///
/// # Invariants
///
/// - `stride` is a multiple of [`SEGMENT`], and at least [`MIN_WQE`].
/// - `at` is *valid*: its `index` is below `limit`, and its `previous`, its `current` and the
///   `limit - index - 1` entries after `current` each point to `stride` bytes of `ring.memory`, and
///   are aligned to 8 bytes.
pub(crate) struct Cursor {
    at: Position,
    stride: usize,
    limit: usize,
    ring: Ring,
}

// SAFETY: The pointers lead into `ring.memory`, which any thread may access.
unsafe impl Send for Cursor {}

impl Cursor {
    /// Points at the first entry of `ring`.
    pub(crate) fn new(ring: Ring) -> Result<Self> {
        let stride = 1usize << ring.layout.log_stride;
        if stride < MIN_WQE {
            return Err(EINVAL);
        }
        let (current, limit) = ring.locate(0)?;
        let (previous, _) = ring.locate(ring.layout.entries.saturating_sub(1))?;
        // INVARIANT: `stride` is a large enough power of two, and `locate` vouches for the rest.
        Ok(Self {
            at: Position {
                current,
                previous,
                index: 0,
            },
            stride,
            limit: limit as usize,
            ring,
        })
    }

    pub(crate) fn ring(&self) -> &Ring {
        &self.ring
    }

    pub(crate) fn index(&self) -> u32 {
        self.at.index as u32
    }

    pub(crate) fn place(&self) -> Place<'_> {
        // INVARIANT: By those of `self`.
        Place {
            at: self.at,
            offset: self.ring.offset(self.index()),
            cursor: self,
        }
    }

    /// The start of the entry.
    pub(crate) fn current(&self) -> Wqe<'_> {
        self.place().current()
    }

    /// Goes back to the first entry.
    pub(crate) fn rewind(&mut self) {
        // `new` has succeeded for this ring before, and so does again.
        if let Some(Ok(first)) = (self.index() != 0).then(|| Self::new(self.ring.clone())) {
            *self = first;
        }
    }

    /// Moves on by one entry.
    #[inline(always)]
    pub(crate) fn advance(&mut self) {
        let _ = self.step(|_| Ok(()));
    }

    /// Calls `visit` with the entry, and moves on if that succeeds.
    #[inline(always)]
    pub(crate) fn step<R>(&mut self, visit: impl FnOnce(Place<'_>) -> Result<R>) -> Result<R> {
        let place = self.place();
        let (at, result) = (place.at, visit(place)?);
        // SAFETY: `at` is the cursor's own position, which is valid.
        unsafe { self.settle(self.after(at)) };
        Ok(result)
    }

    /// Starts to move on by up to `most` entries, as far as they lie side by side.
    #[inline(always)]
    pub(crate) fn walk(&mut self, most: u32) -> Walk<'_> {
        // INVARIANT: By those of `self`.
        Walk {
            at: self.at,
            offset: self.place().offset,
            end: self.at.index.wrapping_add(most as usize).min(self.limit),
            cursor: self,
        }
    }

    /// The position one step after `at`. It is valid unless its index is `limit`.
    ///
    /// # Safety
    ///
    /// `at` is valid.
    #[inline(always)]
    unsafe fn after(&self, at: Position) -> Position {
        Position {
            // SAFETY: This is the end of a valid position's entry.
            current: unsafe { at.current.add(self.stride) },
            previous: at.current,
            index: at.index.wrapping_add(1),
        }
    }

    /// Moves to `at`, or to the next run if `at` is at the end of this one.
    ///
    /// # Safety
    ///
    /// `at` is valid, or comes from [`Self::after`].
    #[inline(always)]
    unsafe fn settle(&mut self, at: Position) {
        self.at.previous = at.previous;
        if at.index != self.limit {
            (self.at.current, self.at.index) = (at.current, at.index);
        } else {
            self.turn_page();
        }
    }

    /// Moves to the entry at `limit`, or to the first after the last.
    #[cold]
    #[inline(never)]
    fn turn_page(&mut self) {
        let is_last = self.limit >= self.ring.layout.entries as usize;
        let next = if is_last { 0 } else { self.limit };
        // `new` has found the first and the last entry, so this finds any other.
        if let Ok((current, limit)) = self.ring.locate(next as u32) {
            (self.at.current, self.at.index, self.limit) = (current, next, limit as usize);
        }
    }
}

/// A [`Cursor`] on the move, whose position stays in registers until [`Self::finish`].
///
/// # Invariants
///
/// `end` is at most the cursor's `limit`. `at` is valid for it, or one step after a valid position.
#[must_use]
pub(crate) struct Walk<'a> {
    at: Position,
    offset: u32,
    end: usize,
    cursor: &'a mut Cursor,
}

impl Walk<'_> {
    /// The entry, unless the walk is at its end.
    #[inline(always)]
    pub(crate) fn place(&self) -> Option<Place<'_>> {
        let (at, offset, cursor) = (self.at, self.offset, &*self.cursor);
        // INVARIANT: The index is below `limit`, so the position is valid.
        (at.index < self.end).then_some(Place { at, offset, cursor })
    }

    /// Moves past that entry.
    #[inline(always)]
    pub(crate) fn step(&mut self) {
        if let Some(Place { at, offset, cursor }) = self.place() {
            // SAFETY: By the invariant of `Place`.
            let at = unsafe { cursor.after(at) };
            (self.at, self.offset) = (at, offset.wrapping_add(cursor.stride as u32));
        }
    }

    /// Moves the cursor, and returns the number of steps.
    #[inline(always)]
    pub(crate) fn finish(self) -> u32 {
        let steps = self.at.index.wrapping_sub(self.cursor.at.index);
        // SAFETY: By the invariants.
        unsafe { self.cursor.settle(self.at) };
        steps as u32
    }
}

/// The entry at which a [`Cursor`] is.
///
/// # Invariants
///
/// `at` is valid for `cursor`.
#[derive(Clone, Copy)]
pub(crate) struct Place<'a> {
    at: Position,
    offset: u32,
    cursor: &'a Cursor,
}

impl<'a> Place<'a> {
    pub(crate) fn index(self) -> u32 {
        self.at.index as u32
    }

    /// A copy for a rare path that is not inlined. Passing `self` there would keep its fields out of
    /// registers on the common path too.
    #[inline(always)]
    pub(crate) fn aside(self) -> Self {
        Self {
            at: Position { ..self.at },
            ..self
        }
    }

    /// Where the entry is in its buffer.
    pub(crate) fn offset(self) -> u32 {
        self.offset
    }

    /// The start of the entry.
    pub(crate) fn current(self) -> Wqe<'a> {
        // SAFETY: By the invariant, these are enough aligned bytes of memory that the cursor keeps.
        Entry(unsafe { FixedView::from_raw(self.at.current) })
    }

    /// The segments of the entry, from number `first` on.
    pub(crate) fn segments(self, first: usize) -> WqeSegments<'a> {
        // INVARIANT: By that of `self`.
        WqeSegments {
            head: self.current(),
            size: self.cursor.stride,
            offset: first.wrapping_mul(SEGMENT as usize),
            max_sge: self.cursor.ring.layout.max_sge,
        }
    }

    /// The start of the entry before.
    pub(crate) fn previous(self) -> Wqe<'a> {
        // SAFETY: By the invariant, these are enough aligned bytes of memory that the cursor keeps.
        Entry(unsafe { FixedView::from_raw(self.at.previous) })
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
    /// The start of the WQE.
    pub(crate) fn head(&self) -> Wqe<'a> {
        self.head
    }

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
    cursor: Cursor,
}

// SAFETY: The pointers lead into the memory of the cursor's ring, which any thread may access.
unsafe impl Send for WqeTable {}
// SAFETY: As above; every access is volatile.
unsafe impl Sync for WqeTable {}

impl WqeTable {
    pub(crate) fn new(ring: Ring) -> Result<Self> {
        let (entries, mut cursor) = (ring.layout.entries, Cursor::new(ring)?);
        let starts = filled(entries as usize, || {
            cursor.advance();
            cursor.at.previous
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
            ..self.cursor.place().segments(1)
        })
    }
}
