// SPDX-License-Identifier: GPL-2.0

//! From packets to bytes and back.

use std::fmt;

use crate::{
    Aeth, AtomicEth, Bth, Deth, Grh, Lrh, MAX_PAYLOAD, Operation, Packet, Reth, Service, checksum,
    opcode,
};

const LRH_LEN: usize = 8;
const GRH_LEN: usize = 40;
const ICRC_LEN: usize = 4;
const VCRC_LEN: usize = 2;
/// Values of the LRH's next-header field.
const NEXT_BTH: u8 = 2;
const NEXT_GRH: u8 = 3;
const GRH_VERSION: u32 = 6;
const GRH_NEXT_BTH: u8 = 0x1b;
const LOW_24: u32 = 0xff_ffff;

/// Why a packet cannot be encoded or parsed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Error {
    /// The bytes end inside a header.
    Truncated,
    /// The named field has a value that is not allowed.
    Field(&'static str),
    /// The opcode is reserved, or of a service that the lab lacks.
    Opcode(u8),
    /// The named header is present and the opcode has none, or the reverse.
    Header(&'static str),
    /// The payload has this many bytes, which is more than the opcode allows.
    Payload(usize),
    /// The named checksum is wrong.
    Checksum(&'static str),
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Truncated => write!(f, "the packet ends inside a header"),
            Self::Field(name) => write!(f, "bad {name}"),
            Self::Opcode(code) => write!(f, "unknown opcode {code:#04x}"),
            Self::Header(name) => write!(f, "the opcode and the presence of the {name} disagree"),
            Self::Payload(length) => {
                write!(f, "a payload of {length} bytes is too long for the opcode")
            }
            Self::Checksum(name) => write!(f, "wrong {name}"),
        }
    }
}

impl std::error::Error for Error {}

fn require(condition: bool, error: Error) -> Result<(), Error> {
    if condition { Ok(()) } else { Err(error) }
}

/// The bytes that are still to be parsed.
struct Reader<'a>(&'a [u8]);

impl Reader<'_> {
    fn bytes<const N: usize>(&mut self) -> Result<[u8; N], Error> {
        let (head, rest) = self.0.split_first_chunk().ok_or(Error::Truncated)?;
        self.0 = rest;
        Ok(*head)
    }

    fn u16(&mut self) -> Result<u16, Error> {
        self.bytes().map(u16::from_be_bytes)
    }

    fn u32(&mut self) -> Result<u32, Error> {
        self.bytes().map(u32::from_be_bytes)
    }

    fn u64(&mut self) -> Result<u64, Error> {
        self.bytes().map(u64::from_be_bytes)
    }

    fn optional<T>(
        &mut self,
        present: bool,
        read: impl FnOnce(&mut Self) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        present.then(|| read(self)).transpose()
    }

    fn grh(&mut self) -> Result<Grh, Error> {
        let (first, length, [next, hop_limit]) = (self.u32()?, self.u16()?, self.bytes()?);
        let (sgid, dgid) = (self.bytes()?, self.bytes()?);
        require(first >> 28 == GRH_VERSION, Error::Field("GRH version"))?;
        require(next == GRH_NEXT_BTH, Error::Field("GRH next header"))?;
        require(
            usize::from(length) == self.0.len() + ICRC_LEN,
            Error::Field("GRH payload length"),
        )?;
        Ok(Grh {
            traffic_class: (first >> 20) as u8,
            flow_label: first & 0xf_ffff,
            hop_limit,
            sgid,
            dgid,
        })
    }

    /// Also returns the pad count.
    fn bth(&mut self) -> Result<(Bth, usize), Error> {
        let ([code, flags], pkey, dest_qp, psn) =
            (self.bytes()?, self.u16()?, self.u32()?, self.u32()?);
        let (service, operation) = opcode::split(code).ok_or(Error::Opcode(code))?;
        require(flags & 0xf == 0, Error::Field("transport version"))?;
        let bth = Bth {
            solicited: flags & 0x80 != 0,
            migrated: flags & 0x40 != 0,
            ack_request: psn >> 31 != 0,
            ..Bth::new(service, operation, pkey, dest_qp & LOW_24, psn & LOW_24)
        };
        Ok((bth, usize::from((flags >> 4) & 3)))
    }
}

impl Lrh {
    /// Reads the header at the start of `bytes`, and checks nothing else.
    pub fn parse(bytes: &[u8]) -> Result<Self, Error> {
        let mut reader = Reader(bytes);
        let ([vl, sl], dlid, _, slid) =
            (reader.bytes()?, reader.u16()?, reader.u16()?, reader.u16()?);
        Ok(Self {
            vl: vl >> 4,
            sl: sl >> 4,
            dlid,
            slid,
        })
    }
}

impl Packet {
    /// Parses a whole packet, from its LRH to its VCRC.
    pub fn parse(bytes: &[u8]) -> Result<Self, Error> {
        let (covered, vcrc) = bytes.split_last_chunk().ok_or(Error::Truncated)?;
        let (body, icrc) = covered.split_last_chunk().ok_or(Error::Truncated)?;
        let packet = Self::parse_unchecked(body)?;
        require(checksum::variant(covered) == *vcrc, Error::Checksum("VCRC"))?;
        require(
            checksum::invariant(body, packet.grh.is_some()) == *icrc,
            Error::Checksum("ICRC"),
        )?;
        Ok(packet)
    }

    /// Parses a packet that ends before its checksums, such as one that a driver has built.
    pub fn parse_unchecked(bytes: &[u8]) -> Result<Self, Error> {
        let lrh = Lrh::parse(bytes)?;
        let mut reader = Reader(bytes);
        let ([version, next], _, words, _) =
            (reader.bytes()?, reader.u16()?, reader.u16()?, reader.u16()?);
        require(version & 0xf == 0, Error::Field("link version"))?;
        require(
            matches!(next & 3, NEXT_BTH | NEXT_GRH),
            Error::Field("LRH next header"),
        )?;
        require(
            usize::from(words & 0x7ff) * 4 == bytes.len() + ICRC_LEN,
            Error::Field("LRH packet length"),
        )?;

        let grh = reader.optional(next & 3 == NEXT_GRH, Reader::grh)?;
        let (bth, pad) = reader.bth()?;
        let operation = bth.operation;
        let packet = Self {
            lrh,
            grh,
            bth,
            deth: reader.optional(bth.service == Service::Ud, |r| {
                Ok(Deth {
                    qkey: r.u32()?,
                    src_qp: r.u32()? & LOW_24,
                })
            })?,
            reth: reader.optional(operation.has_reth(), |r| {
                Ok(Reth {
                    address: r.u64()?,
                    rkey: r.u32()?,
                    length: r.u32()?,
                })
            })?,
            atomic: reader.optional(operation.has_atomic(), |r| {
                Ok(AtomicEth {
                    address: r.u64()?,
                    rkey: r.u32()?,
                    swap_add: r.u64()?,
                    compare: r.u64()?,
                })
            })?,
            aeth: reader.optional(operation.has_aeth(), |r| {
                r.u32().map(|word| Aeth {
                    syndrome: (word >> 24) as u8,
                    msn: word & LOW_24,
                })
            })?,
            atomic_ack: reader.optional(operation == Operation::AtomicAcknowledge, Reader::u64)?,
            immediate: reader.optional(operation.has_immediate(), Reader::u32)?,
            ieth: reader.optional(operation.has_ieth(), Reader::u32)?,
            payload: {
                let length = reader
                    .0
                    .len()
                    .checked_sub(pad)
                    .ok_or(Error::Field("pad count"))?;
                reader.0[..length].to_vec()
            },
        };
        packet.check()?;
        Ok(packet)
    }

    /// The packet's bytes, from its LRH to its VCRC.
    pub fn encode(&self) -> Result<Vec<u8>, Error> {
        self.check()?;
        let Self { lrh, bth, .. } = self;
        let length = self.wire_len();
        let pad = self.payload.len().wrapping_neg() % 4;
        let mut out = Vec::with_capacity(length);

        let next = if self.grh.is_some() {
            NEXT_GRH
        } else {
            NEXT_BTH
        };
        out.extend([lrh.vl << 4, (lrh.sl << 4) | next]);
        for field in [lrh.dlid, (length / 4) as u16, lrh.slid] {
            out.extend(field.to_be_bytes());
        }
        out.extend(self.grh_bytes().into_iter().flatten());

        let flags =
            (u8::from(bth.solicited) << 7) | (u8::from(bth.migrated) << 6) | ((pad as u8) << 4);
        out.extend([bth.service as u8 | bth.operation as u8, flags]);
        out.extend(bth.pkey.to_be_bytes());
        out.extend((bth.dest_qp & LOW_24).to_be_bytes());
        out.extend(((u32::from(bth.ack_request) << 31) | (bth.psn & LOW_24)).to_be_bytes());

        if let Some(deth) = self.deth {
            out.extend(deth.qkey.to_be_bytes());
            out.extend((deth.src_qp & LOW_24).to_be_bytes());
        }
        if let Some(reth) = self.reth {
            out.extend(reth.address.to_be_bytes());
            out.extend(reth.rkey.to_be_bytes());
            out.extend(reth.length.to_be_bytes());
        }
        if let Some(atomic) = self.atomic {
            out.extend(atomic.address.to_be_bytes());
            out.extend(atomic.rkey.to_be_bytes());
            out.extend(atomic.swap_add.to_be_bytes());
            out.extend(atomic.compare.to_be_bytes());
        }
        if let Some(aeth) = self.aeth {
            out.extend(((u32::from(aeth.syndrome) << 24) | (aeth.msn & LOW_24)).to_be_bytes());
        }
        out.extend(self.atomic_ack.into_iter().flat_map(u64::to_be_bytes));
        out.extend(self.immediate.into_iter().flat_map(u32::to_be_bytes));
        out.extend(self.ieth.into_iter().flat_map(u32::to_be_bytes));
        out.extend_from_slice(&self.payload);
        out.resize(out.len() + pad, 0);

        out.extend(checksum::invariant(&out, self.grh.is_some()));
        out.extend(checksum::variant(&out));
        Ok(out)
    }

    /// The GRH as it is on the wire, which is also how a UD receive buffer holds it.
    pub fn grh_bytes(&self) -> Option<[u8; GRH_LEN]> {
        let grh = self.grh?;
        let first = (GRH_VERSION << 28)
            | (u32::from(grh.traffic_class) << 20)
            | (grh.flow_label & 0xf_ffff);
        let length = (self.wire_len() - LRH_LEN - GRH_LEN - VCRC_LEN) as u16;
        let mut bytes = [0; GRH_LEN];
        bytes[..4].copy_from_slice(&first.to_be_bytes());
        bytes[4..6].copy_from_slice(&length.to_be_bytes());
        bytes[6..8].copy_from_slice(&[GRH_NEXT_BTH, grh.hop_limit]);
        bytes[8..24].copy_from_slice(&grh.sgid);
        bytes[24..].copy_from_slice(&grh.dgid);
        Some(bytes)
    }

    /// The number of bytes from the LRH to the VCRC.
    pub fn wire_len(&self) -> usize {
        let headers = [
            (true, LRH_LEN + 12),
            (self.grh.is_some(), GRH_LEN),
            (self.deth.is_some(), 8),
            (self.reth.is_some(), 16),
            (self.atomic.is_some(), 28),
            (self.aeth.is_some(), 4),
            (self.atomic_ack.is_some(), 8),
            (self.immediate.is_some(), 4),
            (self.ieth.is_some(), 4),
        ];
        let headers: usize = headers
            .iter()
            .map(|&(present, length)| usize::from(present) * length)
            .sum();
        headers + self.payload.len().next_multiple_of(4) + ICRC_LEN + VCRC_LEN
    }

    /// Checks that the headers and the payload are what the opcode calls for.
    fn check(&self) -> Result<(), Error> {
        let Bth {
            service, operation, ..
        } = self.bth;
        require(
            service.offers(operation),
            Error::Opcode(service as u8 | operation as u8),
        )?;
        for (name, present, wanted) in [
            ("DETH", self.deth.is_some(), service == Service::Ud),
            ("RETH", self.reth.is_some(), operation.has_reth()),
            ("AtomicETH", self.atomic.is_some(), operation.has_atomic()),
            ("AETH", self.aeth.is_some(), operation.has_aeth()),
            (
                "AtomicAckETH",
                self.atomic_ack.is_some(),
                operation == Operation::AtomicAcknowledge,
            ),
            (
                "immediate data",
                self.immediate.is_some(),
                operation.has_immediate(),
            ),
            ("IETH", self.ieth.is_some(), operation.has_ieth()),
        ] {
            require(present == wanted, Error::Header(name))?;
        }
        let limit = if operation.has_payload() {
            MAX_PAYLOAD
        } else {
            0
        };
        require(
            self.payload.len() <= limit,
            Error::Payload(self.payload.len()),
        )
    }
}
