// SPDX-License-Identifier: GPL-2.0

//! The scatter/gather entries (SGEs) of a WQE.

use crate::{
    hw::wqe::{
        data::{ADDRESS, LENGTH, LKEY},
        INLINE, INVALID_LKEY,
    },
    transport::ring::{Cursor, WqeSegment, MIN_WQE},
};
use kernel::prelude::*;
use mad::join;

/// Fills a data segment.
pub(super) fn write_sge(segment: WqeSegment<'_>, data: &rdma::Segment) {
    segment.write(LENGTH, data.length);
    segment.write(LKEY, data.lkey);
    segment.write(ADDRESS, data.address);
}

/// The SGEs of `list` that the card is to see. It would take a length of 0 for 2 GiB, so those are
/// left out. The top bit of a length marks inline data, so a list that has it is refused.
pub(super) fn for_card(list: &[rdma::Segment]) -> Result<impl Iterator<Item = &rdma::Segment>> {
    match list.iter().all(|data| data.length & INLINE == 0) {
        true => Ok(list.iter().filter(|data| data.length != 0)),
        false => Err(EINVAL),
    }
}

/// Fills the segments of the cursor's WQE from `first` on with `list`, unless that is too long.
/// Returns the segment after them.
#[inline(always)]
pub(super) fn write_sges(
    cursor: &Cursor<MIN_WQE>,
    first: usize,
    list: &[rdma::Segment],
) -> Result<usize> {
    if list.len() > cursor.ring().layout.max_sge as usize {
        return Err(EINVAL);
    }
    // Most lists have one SGE, and deserve no loop.
    match list {
        [only] if only.length as i32 > 0 => {
            write_sge(cursor.segment(first).ok_or(EINVAL)?, only);
            Ok(first.wrapping_add(1))
        }
        _ => for_card(list)?.try_fold(first, |next, data| {
            write_sge(cursor.segment(next).ok_or(EINVAL)?, data);
            Ok(next.wrapping_add(1))
        }),
    }
}

/// The size of the receive WQE at the cursor, whose scatter list has room for `bytes`.
pub(super) fn segments_of(cursor: &Cursor<MIN_WQE>, mut bytes: u32) -> u32 {
    let mut size = 1;
    while let Some(segment) = cursor.segment(size as usize).filter(|_| bytes != 0) {
        bytes = bytes.saturating_sub(segment.read(LENGTH));
        size += 1;
    }
    size
}

/// Fills the segment that ends a scatter list early.
pub(super) fn write_invalid_sge(segment: WqeSegment<'_>) {
    segment.write(LENGTH, join(0, INVALID_LKEY));
    segment.write(ADDRESS, 0u64);
}
