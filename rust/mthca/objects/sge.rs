// SPDX-License-Identifier: GPL-2.0

//! The scatter/gather entries (SGEs) of a WQE.

use crate::{
    hw::wqe::{
        data::{ADDRESS, LENGTH, LKEY},
        INVALID_LKEY,
    },
    transport::ring::{Wqe, WqeSegment, WqeSegments},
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
    segments.step(|segment| fill_sge(segment, data))
}

/// Fills `segment` with `data`, whose length the caller has checked as [`write_sge`] does.
#[inline(always)]
pub(super) fn fill_sge(segment: WqeSegment<'_>, data: Segment) {
    segment.write(LENGTH, data.length);
    segment.write(LKEY, data.lkey);
    segment.write(ADDRESS, data.address);
}

/// Fills `segments` with `list`, unless that is too long. Returns the size of the WQE in segments.
#[inline(always)]
pub(super) fn write_sges(mut segments: WqeSegments<'_>, list: &[Segment]) -> Result<usize> {
    if list.len() > segments.max_sge as usize {
        return Err(EINVAL);
    }
    for data in list {
        write_sge(&mut segments, *unpack(data))?;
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

/// Does the same with a request's [only segment](rdma::Requests::only_segment).
#[inline(always)]
pub(super) fn write_short_list(wqe: Wqe<'_>, terminated: bool, data: Segment) -> u32 {
    fill_sge(wqe.segment::<1>(), data);
    if terminated {
        write_invalid_sge(wqe.segment::<2>());
    }
    2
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
