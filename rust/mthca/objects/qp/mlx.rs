// SPDX-License-Identifier: GPL-2.0

//! The sends of QP0 and QP1, for which the driver builds whole packets (the card's MLX transport).

use super::{
    posting::WqeRing,
    send::{datagram_opcode, Sender, WqeInfo, Writer},
};
use crate::{
    hw::{
        ud_header::{Datagram, MAX_HEADER, MAX_PAYLOAD, PERMISSIVE_LID},
        wqe::{data, flag, FLAGS, INLINE},
    },
    objects::{
        ah::Ah,
        hca::Hca,
        sge::{write_sge, write_sges},
    },
    transport::{card::Card, family::Family, ring::Place},
};
use kernel::{page::PAGE_SIZE, prelude::*, sync::atomic::Relaxed};
use mad::join;
use rdma::{PortNumber, Qkey, QpModify, QpType, SendFlag, SendRequest, SendRequests, Verbs};
use support::dma::Chunks;

/// The bytes of a packet's invariant CRC, which the card fills in.
const ICRC: u32 = 4;
/// The distance between two headers, by which none crosses the end of a page.
const STRIDE: usize = MAX_HEADER.next_power_of_two();

/// The packet headers of QP0 or QP1: one for each WQE of the send queue.
pub(super) struct Headers {
    buffer: Chunks,
    lkey: u32,
    port: PortNumber,
    is_qp0: bool,
    pkey_index: u16,
    qkey: Qkey,
    psn: u32,
}

impl Headers {
    /// Takes on those attributes of a transition that go into packet headers.
    pub(super) fn adjust(&mut self, change: &QpModify) {
        self.pkey_index = change.pkey_index.unwrap_or(self.pkey_index);
        self.qkey = change.qkey.unwrap_or(self.qkey);
        self.psn = change.send_psn.unwrap_or(self.psn);
    }

    pub(super) fn new<F: Family>(
        hca: &Hca<F>,
        kind: QpType,
        port: PortNumber,
        entries: u32,
        lkey: u32,
    ) -> Result<Self> {
        Ok(Self {
            buffer: Chunks::new(
                hca.card.device(),
                entries.max(1) as usize * STRIDE,
                PAGE_SIZE,
            )?,
            lkey,
            port,
            is_qp0: kind == QpType::Smi,
            pkey_index: 0,
            qkey: Qkey(0),
            psn: 0,
        })
    }
}

pub(super) struct Mlx<'a> {
    pub(super) headers: &'a mut Headers,
    pub(super) device: &'a rdma::Device,
}

/// Decides whether a MAD that the card cannot send is accepted and flushed, or refused.
///
/// After a flush the MAD layer waits for an answer and then tries again, which would hold up the
/// removal of a stopped card. But refusing every MAD would not do either: NFS never lets go of a
/// device on which its DREQ was refused. So during removal only the first send with each address
/// handle is accepted. The CM makes a handle for each message.
pub(super) fn admit_off_card<F: Family, T: Verbs<Ah = Ah<F>>>(
    card: &Card,
    requests: &SendRequests<'_, T>,
) -> Result {
    let target = requests.peek().and_then(|it| it.datagram()).ok_or(EINVAL)?;
    match target.ah.is_used.xchg(true, Relaxed) && card.is_closing() {
        true => Err(EIO),
        false => Ok(()),
    }
}

impl Mlx<'_> {
    /// [`WqeRing::post`] for QP0 and QP1. It is cold, which keeps it out of the other queues' data
    /// path.
    #[cold]
    #[inline(never)]
    pub(super) fn post<F: Family, T: Verbs<Ah = Ah<F>>>(
        self,
        ring: &mut WqeRing<F>,
        requests: &mut SendRequests<'_, T>,
    ) -> Result {
        let target = requests.peek().and_then(|it| it.datagram()).ok_or(EINVAL)?;
        target.ah.is_used.store(true, Relaxed);
        ring.post(requests, Sender(self))
    }
}

impl<F: Family, T: Verbs<Ah = Ah<F>>> Writer<T> for Mlx<'_> {
    #[inline(never)]
    fn write(&mut self, place: Place<'_>, request: SendRequest<'_, T>) -> Result<WqeInfo> {
        let (headers, request) = (&mut *self.headers, &request);
        let (opcode, target) = (datagram_opcode(request)?, request.datagram().ok_or(EINVAL)?);
        let size = write_sges(place.segments(2), request.segments())?;
        let payload = request
            .segments()
            .iter()
            .fold(0u32, |sum, data| sum.saturating_add(data.length));
        if payload > MAX_PAYLOAD {
            return Err(EINVAL);
        }

        let path = &target.ah.path;
        let pkey_index = if headers.is_qp0 {
            headers.pkey_index
        } else {
            target.pkey_index
        };
        let (header, length) = Datagram {
            path,
            source_qp: (!headers.is_qp0).into(),
            destination_qp: target.qpn.0,
            pkey: self.device.cached_pkey(headers.port, pkey_index)?.0,
            qkey: target.qkey.or_own(headers.qkey).0,
            psn: headers.psn,
            solicited: request.flags().contains(SendFlag::Solicited),
            immediate: request.immediate().map(u32::from_be_bytes),
            payload,
        }
        .header();
        let offset = place.index() as usize * STRIDE;
        (headers.buffer.view(offset, STRIDE)?).write_bytes(0, &header.0)?;
        let address = headers.buffer.dma_address(offset)?;
        let header = rdma::Segment {
            address,
            length: length as u32,
            lkey: headers.lkey,
        };
        write_sge(&mut place.segments(1), header)?;
        (place.segments(size)).step(|icrc| icrc.write(data::LENGTH, join(INLINE | ICRC, 0)))?;

        let bit = |set: bool, bit| if set { bit } else { 0 };
        let flags = bit(request.flags().contains(SendFlag::Signaled), flag::SIGNALED)
            | bit(headers.is_qp0, flag::VL15)
            | bit(path.dlid == PERMISSIVE_LID, flag::KEEP_SLID)
            | (u32::from(path.sl) << flag::SL_SHIFT);
        place
            .current()
            .write(FLAGS, join(flags, u32::from(path.dlid) << 16));

        headers.psn = headers.psn.wrapping_add(1);
        Ok(WqeInfo {
            opcode,
            size: size + 1,
        })
    }
}
