// SPDX-License-Identifier: GPL-2.0

//! The two ends of a kernel QP's work queue.
//!
//! The [`Producer`] lives under the queue's lock and the [`Consumer`] under its CQ's. They share
//! only the requests' identifiers and one counter, so posting never takes the CQ's lock.

use crate::{
    hw::{block::join, request::END_OF_LIST},
    transport::ring::{Cursor, Ring, Segment, REQUEST},
};
use kernel::{prelude::*, sync::Arc};
use rdma::{RequestIds, WrId};
use support::sync::Word;

/// What the two ends share.
pub(super) struct Progress {
    /// A slot is full exactly while its request is outstanding.
    pub(super) ids: RequestIds,
    retired: Word,
}

/// The end at which requests are posted.
pub(super) struct Producer {
    pub(super) cursor: Cursor<REQUEST>,
    pub(super) progress: Arc<Progress>,
    posted: u32,
}

/// The end at which they complete.
pub(super) struct Consumer {
    pub(super) ring: Ring,
    progress: Arc<Progress>,
    retired: u32,
    /// The entry after the one that completed last. It may equal the size of the ring.
    next: u32,
}

/// Makes both ends of an empty queue. `ids` has a slot for each entry of `ring`.
pub(super) fn new(ring: Ring, ids: RequestIds) -> Result<(Producer, Consumer)> {
    let progress = Arc::new(
        Progress {
            ids,
            retired: Word::new(0),
        },
        GFP_KERNEL,
    )?;
    let producer = Producer {
        cursor: Cursor::new(ring.clone())?,
        progress: progress.clone(),
        posted: 0,
    };
    Ok((
        producer,
        Consumer {
            ring,
            progress,
            retired: 0,
            next: 0,
        },
    ))
}

impl Producer {
    /// How many more requests fit.
    #[inline(always)]
    pub(super) fn room(&self) -> u32 {
        let outstanding = self.posted.wrapping_sub(self.progress.retired.load());
        self.cursor.ring().shape.entries.wrapping_sub(outstanding)
    }

    /// Counts `count` more requests as outstanding, and returns how many came before them.
    #[inline(always)]
    pub(super) fn publish(&mut self, count: u32) -> u32 {
        let before = self.posted;
        self.posted = before.wrapping_add(count);
        before
    }

    /// Empties the queue, which takes both of its ends.
    pub(super) fn rewind(&mut self, consumer: &mut Consumer) {
        while self.cursor.index() != 0 {
            self.cursor.advance();
        }
        (self.posted, consumer.retired, consumer.next) = (0, 0, 0);

        self.progress.retired.store(0);
        self.progress.ids.clear();
    }
}

impl Consumer {
    fn oldest(&self) -> u32 {
        if self.next < self.ring.shape.entries {
            self.next
        } else {
            0
        }
    }

    pub(super) fn has_outstanding(&self) -> bool {
        self.progress.ids.holds(self.oldest() as usize)
    }

    /// Retires the request in entry `index` with the unsignaled ones before it, provided that it
    /// is outstanding and no other is in the way: `index` is the card's word.
    #[inline(always)]
    pub(super) fn retire(&mut self, index: u32) -> Option<WrId<'_>> {
        if index != self.next {
            self.skip_to(index)?;
        }
        let progress = &*self.progress;
        let id = progress.ids.take(index as usize)?;
        self.next = index.wrapping_add(1);
        self.retired = self.retired.wrapping_add(1);
        progress.retired.store(self.retired);
        Some(id)
    }

    /// Retires the unsignaled requests before the one in entry `index`, if that is outstanding.
    /// Fails at the first whose consumer waits for it.
    #[cold]
    #[inline(never)]
    fn skip_to(&mut self, index: u32) -> Option<()> {
        let (progress, oldest) = (&*self.progress, self.oldest());
        progress.ids.holds(index as usize).then_some(())?;
        let skipped = match index >= oldest {
            true => [oldest..index, 0..0],
            false => [oldest..self.ring.shape.entries, 0..index],
        };
        for entry in skipped.into_iter().flatten() {
            if progress.ids.is_awaited(entry as usize) {
                self.next = entry;
                progress.retired.store(self.retired);
                return None;
            }
            progress.ids.forget(entry as usize);
            self.retired = self.retired.wrapping_add(1);
        }
        self.next = index;
        Some(())
    }

    /// Whether the card, in reporting entry `index`, has passed over a request whose consumer waits
    /// for it. That request is then the oldest.
    pub(super) fn is_overtaken_by(&mut self, index: u32) -> bool {
        self.progress.ids.holds(index as usize) && self.skip_to(index).is_none()
    }

    /// Retires the oldest outstanding request.
    pub(super) fn retire_oldest(&mut self) -> Option<WrId<'_>> {
        self.retire(self.oldest())
    }
}

/// Fills a data segment.
#[inline(always)]
pub(super) fn write_data(segment: Segment<'_>, data: &rdma::Segment) {
    segment.write(0, data.length);
    segment.write(4, data.lkey);
    segment.write(8, data.address);
}

/// Fills the segments of the cursor's entry from `first` on with `list`, unless that is too long.
/// Returns the segment after them.
#[inline(always)]
pub(super) fn write_list(
    cursor: &Cursor<REQUEST>,
    first: usize,
    list: &[rdma::Segment],
) -> Result<usize> {
    if list.len() > cursor.ring().shape.max_sge as usize {
        return Err(EINVAL);
    }
    // Most lists have one entry, and deserve no loop.
    if let [only] = list {
        write_data(cursor.segment(first).ok_or(EINVAL)?, only);
    } else {
        for (position, data) in list.iter().enumerate() {
            write_data(
                cursor.segment(first.wrapping_add(position)).ok_or(EINVAL)?,
                data,
            );
        }
    }
    Ok(first.wrapping_add(list.len()))
}

/// Fills the segment that ends a scatter list early.
#[inline(always)]
pub(super) fn write_end_of_list(segment: Segment<'_>) {
    segment.write(0, join(0, END_OF_LIST));
    segment.write(8, 0u64);
}
