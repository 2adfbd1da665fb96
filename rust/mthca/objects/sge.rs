// SPDX-License-Identifier: GPL-2.0

//! The scatter/gather entries (SGEs) of a WQE.

use crate::{
    hw::wqe::{
        data::{ADDRESS, LENGTH, LKEY},
        INVALID_LKEY,
    },
    transport::ring::{WqeSegment, WqeSegments},
};
use kernel::prelude::*;
use mad::join;
use rdma::{ReceiveRequests, Segment};
use support::inline::unpack;

/// Fills the next segment with `data`, unless that is empty: the card would take a length of 0 for
/// 2 GiB. The top bit of a length marks inline data, so an SGE that has it is refused.
#[inline(always)]
pub(super) fn write_sge(segments: &mut WqeSegments<'_>, data: Segment) -> Result {
    if data.length as i32 <= 0 {
        support::uncommon();
        return (data.length == 0).then_some(()).ok_or(EINVAL);
    }
    segments.step(|segment| {
        segment.write(LENGTH, data.length);
        segment.write(LKEY, data.lkey);
        segment.write(ADDRESS, data.address);
    })
}

/// Fills `segments` with `list`, unless that is too long. Returns the size of the WQE in segments.
#[inline(always)]
pub(super) fn write_sges(mut segments: WqeSegments<'_>, list: &[Segment]) -> Result<usize> {
    if list.len() > segments.max_sge as usize {
        return Err(EINVAL);
    }
    match list {
        // Most lists have one SGE, and get code of their own in which their size is a constant.
        [only] if unpack(only).length as i32 > 0 => write_sge(&mut segments, *unpack(only))?,
        _ => {
            for data in list {
                write_sge(&mut segments, *unpack(data))?;
            }
        }
    }
    Ok(segments.position())
}

/// Does the same with the scatter list of the first of `requests`, and ends that if it is to be
/// `terminated`.
#[inline(always)]
pub(super) fn write_scatter_list(
    mut segments: WqeSegments<'_>,
    terminated: bool,
    requests: &mut ReceiveRequests<'_>,
) -> Result<u32> {
    requests.scatter(
        segments.max_sge,
        #[inline(always)]
        |data| write_sge(&mut segments, data),
    )?;
    let size = segments.position() as u32;
    if terminated {
        // A list that fills its WQE needs no end.
        let _ = segments.step(write_invalid_sge);
    }
    Ok(size)
}

/// The size of a receive WQE whose scatter list, in `segments`, has room for `bytes`.
pub(super) fn segments_of(mut segments: WqeSegments<'_>, mut bytes: u32) -> u32 {
    while bytes != 0 {
        let mut length = bytes;
        let _ = segments.step(|it| length = it.read(LENGTH));
        bytes = bytes.saturating_sub(length);
    }
    segments.position() as u32
}

/// Fills the segment that ends a scatter list early.
pub(super) fn write_invalid_sge(segment: WqeSegment<'_>) {
    segment.write(LENGTH, join(0, INVALID_LKEY));
    segment.write(ADDRESS, 0u64);
}
