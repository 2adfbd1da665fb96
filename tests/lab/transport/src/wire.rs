// SPDX-License-Identifier: GPL-2.0

//! Codes and arithmetic of the wire protocol.

use std::time::Duration;

use packet::Operation::{self, *};

/// PSNs, message sequence numbers and QP numbers have 24 bits.
pub(crate) const MASK_24: u32 = 0xff_ffff;
/// The longest message.
pub(crate) const MAX_MESSAGE: u64 = 1 << 31;
/// Size of an atomic's operand.
pub(crate) const ATOMIC_LEN: u32 = 8;

/// Waiting longer than asked is allowed, and keeps endless retries cheap.
const SHORTEST_WAIT: Duration = Duration::from_millis(2);

/// How far `psn` is ahead of `base`, or behind it, the shorter way round.
pub(crate) fn distance(base: u32, psn: u32) -> i32 {
    (psn.wrapping_sub(base) << 8) as i32 >> 8
}

pub(crate) fn advance(psn: u32, count: u32) -> u32 {
    psn.wrapping_add(count) & MASK_24
}

/// The packets that a message takes. An empty one takes one.
pub(crate) fn packet_count(length: u32, mtu: u32) -> u32 {
    length.div_ceil(mtu).max(1)
}

/// The wait for an acknowledgement, unless it is endless.
pub(crate) fn ack_timeout(code: u8) -> Option<Duration> {
    let code = code & 31;
    (code != 0).then(|| Duration::from_nanos(4096 << code).max(SHORTEST_WAIT))
}

/// The wait that an RNR NAK asks for.
pub(crate) fn rnr_delay(code: u8) -> Duration {
    let tens_of_microseconds: u64 = match code & 31 {
        0 => 1 << 16,
        1 => 1,
        code => (2 + u64::from(code & 1)) << (code / 2 - 1),
    };
    Duration::from_micros(10 * tens_of_microseconds).max(SHORTEST_WAIT)
}

/// What an acknowledgement says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Syndrome {
    Ack,
    NotReady(u8),
    SequenceError,
    InvalidRequest,
    AccessError,
    OperationalError,
}

impl Syndrome {
    pub fn encode(self) -> u8 {
        match self {
            Self::Ack => 0x1f,
            Self::NotReady(timer) => 0x20 | (timer & 31),
            Self::SequenceError => 0x60,
            Self::InvalidRequest => 0x61,
            Self::AccessError => 0x62,
            Self::OperationalError => 0x63,
        }
    }

    pub fn decode(byte: u8) -> Option<Self> {
        Some(match byte {
            0x00..=0x1f => Self::Ack,
            0x20..=0x3f => Self::NotReady(byte & 31),
            0x60 => Self::SequenceError,
            0x61 => Self::InvalidRequest,
            0x62 => Self::AccessError,
            0x63 => Self::OperationalError,
            _ => return None,
        })
    }
}

/// The kinds of message that may take several packets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stream {
    Send,
    Write,
    ReadResponse,
}

/// A packet's place in such a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Piece {
    pub stream: Stream,
    pub first: bool,
    pub last: bool,
}

impl Piece {
    pub fn new(stream: Stream, index: u32, count: u32) -> Self {
        Self {
            stream,
            first: index == 0,
            last: index + 1 == count,
        }
    }

    pub fn of(operation: Operation) -> Option<Self> {
        let (stream, first, last) = match operation {
            SendFirst => (Stream::Send, true, false),
            SendMiddle => (Stream::Send, false, false),
            SendLast | SendLastImmediate => (Stream::Send, false, true),
            SendOnly | SendOnlyImmediate => (Stream::Send, true, true),
            WriteFirst => (Stream::Write, true, false),
            WriteMiddle => (Stream::Write, false, false),
            WriteLast | WriteLastImmediate => (Stream::Write, false, true),
            WriteOnly | WriteOnlyImmediate => (Stream::Write, true, true),
            ReadResponseFirst => (Stream::ReadResponse, true, false),
            ReadResponseMiddle => (Stream::ReadResponse, false, false),
            ReadResponseLast => (Stream::ReadResponse, false, true),
            ReadResponseOnly => (Stream::ReadResponse, true, true),
            ReadRequest | Acknowledge | AtomicAcknowledge | CompareSwap | FetchAdd => return None,
            // No responder here takes these as part of a message.
            SendLastInvalidate | SendOnlyInvalidate => return None,
        };
        Some(Self {
            stream,
            first,
            last,
        })
    }

    /// `immediate` matters only in the last packet of a send or a write.
    pub fn operation(self, immediate: bool) -> Operation {
        match (self.stream, self.first, self.last, immediate) {
            (Stream::Send, true, false, _) => SendFirst,
            (Stream::Send, false, false, _) => SendMiddle,
            (Stream::Send, false, true, false) => SendLast,
            (Stream::Send, false, true, true) => SendLastImmediate,
            (Stream::Send, true, true, false) => SendOnly,
            (Stream::Send, true, true, true) => SendOnlyImmediate,
            (Stream::Write, true, false, _) => WriteFirst,
            (Stream::Write, false, false, _) => WriteMiddle,
            (Stream::Write, false, true, false) => WriteLast,
            (Stream::Write, false, true, true) => WriteLastImmediate,
            (Stream::Write, true, true, false) => WriteOnly,
            (Stream::Write, true, true, true) => WriteOnlyImmediate,
            (Stream::ReadResponse, true, false, _) => ReadResponseFirst,
            (Stream::ReadResponse, false, false, _) => ReadResponseMiddle,
            (Stream::ReadResponse, false, true, _) => ReadResponseLast,
            (Stream::ReadResponse, true, true, _) => ReadResponseOnly,
        }
    }

    /// Only the last packet may be short, and only an only packet empty.
    pub fn admits(self, length: usize, mtu: u32) -> bool {
        let shortest = if self.last {
            usize::from(!self.first)
        } else {
            mtu as usize
        };
        (shortest..=mtu as usize).contains(&length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn distance_wraps() {
        assert_eq!(distance(MASK_24, 1), 2);
        assert_eq!(distance(1, MASK_24), -2);
    }

    #[test]
    fn waits_follow_the_specification() {
        for (code, microseconds) in [(0, 655_360), (16, 2_560), (17, 3_840), (31, 491_520)] {
            assert_eq!(rnr_delay(code), Duration::from_micros(microseconds));
        }
        assert_eq!(ack_timeout(0), None);
        assert_eq!(ack_timeout(14), Some(Duration::from_nanos(67_108_864)));
    }

    #[test]
    fn pieces_and_operations_agree() {
        for operation in Operation::ALL {
            if let Some(piece) = Piece::of(operation) {
                assert_eq!(piece.operation(operation.has_immediate()), operation);
            }
        }
    }
}
