// SPDX-License-Identifier: GPL-2.0

//! InfiniBand packets as they are on the wire.
//!
//! A [`Packet`] holds the fields that a sender chooses. Lengths, padding, the
//! next-header fields and both checksums follow from those: [`Packet::encode`]
//! computes them and [`Packet::parse`] checks them. No input makes either panic.
//!
//! ```
//! use packet::{Bth, Lrh, Operation, Packet, Service};
//!
//! let lrh = Lrh { vl: 0, sl: 0, dlid: 2, slid: 1 };
//! let mut send = Packet::new(lrh, Bth::new(Service::Rc, Operation::SendOnly, 0xffff, 0x404, 7));
//! send.payload = b"hello".to_vec();
//! assert_eq!(Packet::parse(&send.encode()?)?, send);
//! # Ok::<(), packet::Error>(())
//! ```

#![forbid(unsafe_code)]

mod checksum;
mod headers;
pub mod mad;
mod opcode;
mod wire;

pub use headers::{Aeth, AtomicEth, Bth, Deth, Grh, Lrh, Reth};
pub use mad::Mad;
pub use opcode::{Operation, Service};
pub use wire::Error;

/// The LID that every port accepts, used by directed routes.
pub const PERMISSIVE_LID: u16 = 0xffff;
/// The lowest multicast LID.
pub const FIRST_MULTICAST_LID: u16 = 0xc000;
/// The destination QP of every multicast packet.
pub const MULTICAST_QPN: u32 = 0xff_ffff;
/// The virtual lane of subnet management.
pub const MANAGEMENT_VL: u8 = 15;
/// The Q_Key of QP1.
pub const GSI_QKEY: u32 = 0x8001_0000;
/// Full membership of the default partition.
pub const DEFAULT_PKEY: u16 = 0xffff;
/// The largest MTU.
pub const MAX_PAYLOAD: usize = 4096;

/// Whether `lid` names a multicast group.
pub fn is_multicast(lid: u16) -> bool {
    (FIRST_MULTICAST_LID..PERMISSIVE_LID).contains(&lid)
}

/// Whether two P_Keys name one partition, with at least one a full member.
pub fn pkeys_match(a: u16, b: u16) -> bool {
    a & 0x7fff != 0 && a & 0x7fff == b & 0x7fff && (a | b) & 0x8000 != 0
}

/// One packet. The opcode in `bth` decides which extended headers it must have.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Packet {
    /// Local route header.
    pub lrh: Lrh,
    /// Global route header.
    pub grh: Option<Grh>,
    /// Base transport header.
    pub bth: Bth,
    /// Datagram header.
    pub deth: Option<Deth>,
    /// RDMA header.
    pub reth: Option<Reth>,
    /// The operands of an atomic request.
    pub atomic: Option<AtomicEth>,
    /// Acknowledgement header.
    pub aeth: Option<Aeth>,
    /// The value that an atomic request found.
    pub atomic_ack: Option<u64>,
    /// Immediate data, read as a big-endian number.
    pub immediate: Option<u32>,
    /// The R_Key that a send asks the responder to invalidate.
    pub ieth: Option<u32>,
    /// The payload, without padding.
    pub payload: Vec<u8>,
}

impl Packet {
    /// A packet with no other header and no payload.
    pub fn new(lrh: Lrh, bth: Bth) -> Self {
        Self {
            lrh,
            grh: None,
            bth,
            deth: None,
            reth: None,
            atomic: None,
            aeth: None,
            atomic_ack: None,
            immediate: None,
            ieth: None,
            payload: Vec::new(),
        }
    }

    /// An unreliable datagram.
    pub fn datagram(lrh: Lrh, pkey: u16, dest_qp: u32, deth: Deth, payload: Vec<u8>) -> Self {
        let bth = Bth::new(Service::Ud, Operation::SendOnly, pkey, dest_qp, 0);
        Self {
            deth: Some(deth),
            payload,
            ..Self::new(lrh, bth)
        }
    }

    /// The datagram that answers this one, from the LID and QP that it was sent to.
    ///
    /// Returns `None` if this packet is no datagram.
    pub fn reply(&self, payload: Vec<u8>) -> Option<Self> {
        let request = self.deth?;
        let lrh = Lrh {
            dlid: self.lrh.slid,
            slid: self.lrh.dlid,
            ..self.lrh
        };
        let deth = Deth {
            qkey: request.qkey,
            src_qp: self.bth.dest_qp,
        };
        let grh = self.grh.map(|grh| Grh {
            sgid: grh.dgid,
            dgid: grh.sgid,
            ..grh
        });
        Some(Self {
            grh,
            ..Self::datagram(lrh, self.bth.pkey, request.src_qp, deth, payload)
        })
    }
}
