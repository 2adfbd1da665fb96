// SPDX-License-Identifier: GPL-2.0

//! The scatter/gather entries (SGEs) of a WQE.

use crate::{
    hw::wqe::INVALID_LKEY,
    transport::ring::{Cursor, Segment, MIN_WQE},
};
use kernel::prelude::*;
use mad::join;

/// Fills a data segment.
pub(super) fn write_sge(segment: Segment<'_>, data: &rdma::Segment) {
    segment.write(0, data.length);
    segment.write(4, data.lkey);
    segment.write(8, data.address);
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
    if let [only] = list {
        write_sge(cursor.segment(first).ok_or(EINVAL)?, only);
    } else {
        for (position, data) in list.iter().enumerate() {
            write_sge(
                cursor.segment(first.wrapping_add(position)).ok_or(EINVAL)?,
                data,
            );
        }
    }
    Ok(first.wrapping_add(list.len()))
}

/// Fills the segment that ends a scatter list early.
pub(super) fn write_invalid_sge(segment: Segment<'_>) {
    segment.write(0, join(0, INVALID_LKEY));
    segment.write(8, 0u64);
}
