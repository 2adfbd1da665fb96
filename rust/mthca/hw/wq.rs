// SPDX-License-Identifier: GPL-2.0

//! The sizes and strides of work queues.
//!
//! These are ABI: libmthca works out the same figures by itself and lays its buffers out by them.

use super::{
    chip::Mode,
    firmware::Limits,
    qp::{self, Service},
};
use mad::QpCapacity;

/// WQEs are made of segments of this many bytes.
pub(crate) const SEGMENT: u32 = 16;
/// The segments that a datagram's destination takes.
pub(crate) const UD_SEGMENTS: u32 = 3;
/// The largest WQE whose size the link to it can express.
pub(crate) const MAX_DESCRIPTOR: u32 = 63 * SEGMENT;

const MIN_STRIDE: u32 = 64;
/// The length word in front of inline data.
const INLINE_HEADER: u32 = 4;

/// The layout of one work queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct WqLayout {
    /// Where the queue starts in its buffer.
    pub(crate) offset: u32,
    pub(crate) entries: u32,
    pub(crate) log_stride: u32,
    pub(crate) max_sge: u32,
}

impl WqLayout {
    /// Where the queue ends in its buffer.
    pub(crate) fn end(&self) -> u32 {
        self.offset + (self.entries << self.log_stride)
    }

    /// The layout of an SRQ for `max_wr` WQEs. One entry more always stays on the free list.
    pub(crate) fn shared(mode: Mode, limits: &Limits, max_wr: u32, max_sge: u32) -> Option<Self> {
        if max_wr > limits.max_srq_wr || max_sge > limits.max_srq_sge {
            return None;
        }
        Some(Self {
            offset: 0,
            entries: mode.queue_entries(max_wr + 1)?,
            log_stride: log_stride(1 + max_sge),
            max_sge,
        })
    }
}

fn log_stride(segments: u32) -> u32 {
    (segments * SEGMENT)
        .max(MIN_STRIDE)
        .next_power_of_two()
        .trailing_zeros()
}

/// The two queues of a QP. They share one buffer, the receive queue first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct QpLayout {
    pub(crate) send: WqLayout,
    pub(crate) recv: WqLayout,
    pub(crate) max_inline: u32,
}

impl QpLayout {
    /// Meets `cap`, unless it exceeds the card's limits. Only user space can send inline.
    pub(crate) fn new(
        mode: Mode,
        limits: &Limits,
        service: Service,
        cap: &QpCapacity,
        user: bool,
    ) -> Option<Self> {
        // Segments of a send besides its data: the control segment, and a remote address, a
        // destination, or the packet's header and checksum.
        let overhead = 1 + match service {
            Service::Rc | Service::Uc => 1,
            Service::Ud => UD_SEGMENTS,
            Service::Mlx => 2,
        };
        let data_bytes = |descriptor: u32| descriptor.saturating_sub(overhead * SEGMENT);
        let inline_bytes = |descriptor| match user {
            true => data_bytes(descriptor).saturating_sub(INLINE_HEADER),
            false => 0,
        };
        let own_sge = if service == Service::Mlx { 2 } else { 0 };

        if cap.send_requests.max(cap.receive_requests) > limits.max_wr
            || cap
                .send_segments
                .saturating_add(own_sge)
                .max(cap.receive_segments)
                > limits.max_sge
            || cap.inline_bytes > inline_bytes(limits.max_descriptor)
        {
            return None;
        }

        let data = cap
            .send_segments
            .max((cap.inline_bytes + INLINE_HEADER).div_ceil(SEGMENT));
        // The least stride holds four segments, which is all that an atomic WQE needs.
        let (send, recv) = (overhead + data, 1 + cap.receive_segments);
        if send.max(recv) * SEGMENT > limits.max_descriptor {
            return None;
        }
        let (send_stride, recv_stride) = (log_stride(send), log_stride(recv));
        let usable = |log_stride: u32| limits.max_descriptor.min(1 << log_stride);

        let recv = WqLayout {
            offset: 0,
            entries: mode.queue_entries(cap.receive_requests)?,
            log_stride: recv_stride,
            max_sge: limits.max_sge.min(usable(recv_stride) / SEGMENT - 1),
        };
        let send = WqLayout {
            offset: recv.end().next_multiple_of(1 << send_stride),
            entries: mode.queue_entries(cap.send_requests)?,
            log_stride: send_stride,
            max_sge: limits
                .max_sge
                .min(data_bytes(usable(send_stride)) / SEGMENT),
        };
        Some(Self {
            send,
            recv,
            max_inline: inline_bytes(usable(send_stride)),
        })
    }

    /// Tells a mem-free card where the queues are, and which are their doorbell `records`.
    pub(crate) fn describe(&self, mode: Mode, records: [u32; 2], context: &mut qp::Mailbox) {
        let log_entries = |it: &WqLayout| it.entries.checked_ilog2().unwrap_or(0);
        let log_segments = |it: &WqLayout| it.log_stride.saturating_sub(SEGMENT.trailing_zeros());
        if mode == Mode::MemFree {
            context
                .set(qp::LOG_RECV_ENTRIES, log_entries(&self.recv))
                .set(qp::LOG_RECV_SEGMENTS, log_segments(&self.recv))
                .set(qp::LOG_SEND_ENTRIES, log_entries(&self.send))
                .set(qp::LOG_SEND_SEGMENTS, log_segments(&self.send))
                .set(qp::SEND_OFFSET, self.send.offset)
                .set(qp::SEND_RECORD, records[0])
                .set(qp::RECV_RECORD, records[1]);
        }
    }
}

/// Describes `chunks` of 2^`log_chunk` bytes in the largest pages to which they are all aligned, as
/// the card requires, up to 2^`log_most` bytes. Returns log2 of that size, and the pages' addresses.
pub(crate) fn aligned_pages<'a, T>(
    chunks: &'a [T],
    log_chunk: u32,
    log_most: u32,
    address: impl Fn(&T) -> u64 + 'a,
) -> (u32, impl ExactSizeIterator<Item = u64> + 'a) {
    let bits = chunks.iter().fold(0, |bits, chunk| bits | address(chunk));
    let log_page = log_chunk.min(log_most).min(bits.trailing_zeros());
    let split = log_chunk - log_page;
    let page = move |index: usize| {
        let part = (index & ((1 << split) - 1)) as u64;
        address(&chunks[index >> split]).wrapping_add(part << log_page)
    };
    (log_page, (0..chunks.len() << split).map(page))
}
