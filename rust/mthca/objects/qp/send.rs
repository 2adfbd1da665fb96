// SPDX-License-Identifier: GPL-2.0

//! Writing the send WQEs of a kernel QP.
//!
//! A WQE is written in full before its predecessor is made to point to it, so one that is
//! refused halfway leaves the chain as it was.

use crate::{
    hw::{
        ud_header::{Datagram, MAX_HEADER, MAX_PAYLOAD, PERMISSIVE_LID},
        wqe::{flag, opcode, DOORBELL_FENCE, EE_NDS, FLAGS, INLINE, NDA_OP, NEXT_FENCE},
    },
    objects::{
        ah::Ah,
        hca::{Hca, Number},
        sge::{write_sge, write_sges},
    },
    transport::{
        family::{Batch, Family},
        ring::{Cursor, Wqe, MIN_WQE},
    },
};
use kernel::prelude::*;
use mad::join;
use rdma::{
    Atomic, Opcode, PortNumber, Qkey, QpModify, QpType, Remote, SendFlag, SendRequest,
    SendRequests, Verbs, WqHead, WqTail,
};
use support::{dma::Buffer, inline::dma_wmb};

/// The bytes of a packet's invariant CRC, which the card fills in.
const ICRC: u32 = 4;

/// What comes between a WQE's control segment and its data.
pub(super) enum Transport {
    /// A remote address, for some operations.
    Connected { reliable: bool },
    /// A destination.
    Datagram,
    /// The packet's header.
    Mlx(KBox<Headers>),
}

/// A WQE, as the link to it describes it.
#[derive(Clone, Copy)]
struct WqeInfo {
    opcode: u32,
    /// In segments.
    size: usize,
}

/// The posting end of a send queue.
pub(super) struct SendQueue<F: Family> {
    pub(super) ring: SendRing<F>,
    pub(super) transport: Transport,
}

impl<F: Family> SendQueue<F> {
    pub(super) fn rewind(&mut self, tail: &mut WqTail) {
        self.ring.cursor.rewind();
        self.ring.head.reset(tail);
        F::rewind(&self.ring.record);
    }

    /// Takes on those attributes of a transition that go into packet headers.
    pub(super) fn adjust(&mut self, change: &QpModify) {
        if let Transport::Mlx(headers) = &mut self.transport {
            headers.pkey_index = change.pkey_index.unwrap_or(headers.pkey_index);
            headers.qkey = change.qkey.unwrap_or(headers.qkey);
            headers.psn = change.send_psn.unwrap_or(headers.psn);
        }
    }

    pub(super) fn post<'a, T>(
        &mut self,
        qp: &Number<F>,
        device: impl FnOnce() -> &'a rdma::Device,
        requests: &mut SendRequests<'_, T>,
    ) -> Result
    where
        T: Verbs<Ah = Ah<F>>,
    {
        let ring = &mut self.ring;
        match &mut self.transport {
            &mut Transport::Connected { reliable } => {
                ring.post(qp, requests, &mut Connected { reliable })
            }
            Transport::Datagram => ring.post(qp, requests, &mut Unconnected),
            Transport::Mlx(headers) => {
                let mlx = Mlx {
                    headers,
                    device: device(),
                };
                requests.aside(|requests| mlx.post(ring, qp, requests))
            }
        }
    }
}

/// A way to write a request into the cursor's WQE, apart from its link.
trait Writer<T: Verbs> {
    fn write(&mut self, cursor: &Cursor<MIN_WQE>, request: &SendRequest<'_, T>) -> Result<WqeInfo>;
}

/// The WQEs of a send queue.
pub(super) struct SendRing<F: Family> {
    pub(super) cursor: Cursor<MIN_WQE>,
    pub(super) head: WqHead,
    pub(super) record: F::DbRecord,
}

impl<F: Family> SendRing<F> {
    /// Writes and links the first of `requests`. Returns what a doorbell would say about it: where
    /// it is, its size and its operation.
    #[inline(always)]
    fn append<T: Verbs>(
        &mut self,
        requests: &mut SendRequests<'_, T>,
        writer: &mut impl Writer<T>,
        first_of_batch: bool,
    ) -> Result<[u32; 3]> {
        let request = &requests.peek().ok_or(EINVAL)?;
        let cursor = &mut self.cursor;
        let WqeInfo { opcode, size } = writer.write(cursor, request)?;
        let fenced = u32::from(request.flags().contains(SendFlag::Fence));
        self.head.accept(requests, cursor.index())?;

        let offset = cursor.ring().offset(cursor.index());
        let start = F::open_send(cursor.current(), first_of_batch);
        let previous = cursor.previous();
        previous.write(NDA_OP, offset | opcode);
        // A size that is not zero makes the link valid.
        dma_wmb();
        previous.write(EE_NDS, start | (fenced * NEXT_FENCE) | size as u32);
        cursor.advance();
        Ok([offset, size as u32, opcode | (fenced * DOORBELL_FENCE)])
    }

    fn post<T: Verbs>(
        &mut self,
        qp: &Number<F>,
        requests: &mut SendRequests<'_, T>,
        writer: &mut impl Writer<T>,
    ) -> Result {
        while !requests.is_empty() {
            let most = self.head.room().min(F::SENDS_PER_DOORBELL);
            if most == 0 {
                return Err(ENOMEM);
            }
            let [offset, size, operation] = self.append(requests, writer, true)?;

            // A WQE that is refused here is met again as the first of the next batch.
            let mut count = 1;
            while !requests.is_empty() {
                if count == most || self.append(requests, writer, false).is_err() {
                    break;
                }
                count = count.wrapping_add(1);
            }

            let before = self.head.advance(count);
            let batch = Batch {
                queue: qp.get(),
                before,
                count,
                offset,
                size,
                operation,
            };
            F::ring_send(&qp.hca.doorbells, &self.record, batch);
        }
        Ok(())
    }
}

/// Writes the flags of an ordinary WQE.
fn write_flags<T: Verbs>(wqe: Wqe<'_>, request: &SendRequest<'_, T>, checksums: bool) {
    /// The word for each set of the five flags that the verbs have, in the card's byte order.
    const WORDS: [u32; 32] = {
        let (mut words, mut set) = ([0; 32], 0);
        while set < words.len() {
            const fn bits(set: usize, wanted: SendFlag, bits: u32) -> u32 {
                if set & wanted as usize != 0 {
                    bits
                } else {
                    0
                }
            }
            let word = flag::ORDINARY
                | bits(set, SendFlag::Signaled, flag::SIGNALED)
                | bits(set, SendFlag::Solicited, flag::SOLICITED)
                | bits(set, SendFlag::IpChecksum, flag::CHECKSUMS);
            words[set] = word.to_be();
            set += 1;
        }
        words
    };
    let known = if checksums {
        WORDS.len()
    } else {
        SendFlag::IpChecksum as usize
    };
    wqe.write(
        FLAGS,
        u32::from_be(WORDS[u32::from(request.flags()) as usize % known]),
    );
}

fn write_immediate<T: Verbs>(wqe: Wqe<'_>, request: &SendRequest<'_, T>) {
    wqe.write(
        FLAGS + 4,
        u32::from_be_bytes(request.immediate().unwrap_or_default()),
    );
}

fn write_remote(wqe: Wqe<'_>, remote: Remote) {
    wqe.write(0x10, remote.address);
    wqe.write(0x18, join(remote.rkey, 0));
}

struct Connected {
    reliable: bool,
}

impl<T: Verbs> Writer<T> for Connected {
    #[inline(always)]
    fn write(&mut self, cursor: &Cursor<MIN_WQE>, request: &SendRequest<'_, T>) -> Result<WqeInfo> {
        let wqe = cursor.current();
        write_flags(wqe, request, false);
        // The commonest operation gets code of its own, in which its size is a constant.
        if request.opcode() == Some(Opcode::Send) {
            let size = write_sges(cursor, 1, request.segments())?;
            return Ok(WqeInfo {
                opcode: opcode::SEND,
                size,
            });
        }
        let (opcode, first) = self.write_operation(wqe, request)?;
        Ok(WqeInfo {
            opcode,
            size: write_sges(cursor, first, request.segments())?,
        })
    }
}

impl Connected {
    /// Writes what the operation needs besides its data. Returns its opcode, and the next segment.
    fn write_operation<T: Verbs>(
        &self,
        wqe: Wqe<'_>,
        request: &SendRequest<'_, T>,
    ) -> Result<(u32, usize)> {
        let remote = |opcode| {
            write_remote(wqe, request.remote().ok_or(EINVAL)?);
            Ok((opcode, 2))
        };
        let atomic = |opcode, operands: fn(Atomic) -> [u64; 2]| {
            // One SGE takes the eight bytes; more would not fit every stride.
            let atomic = request
                .atomic()
                .filter(|_| request.segments().len() <= 1)
                .ok_or(EINVAL)?;
            let [operand, compare] = operands(atomic);
            write_remote(wqe, atomic.remote);
            wqe.write(0x20, operand);
            wqe.write(0x28, compare);
            Ok((opcode, 3))
        };
        match request.opcode().ok_or(EINVAL)? {
            Opcode::Send => Ok((opcode::SEND, 1)),
            Opcode::SendWithImmediate => {
                write_immediate(wqe, request);
                Ok((opcode::SEND_WITH_IMMEDIATE, 1))
            }
            Opcode::Write => remote(opcode::WRITE),
            Opcode::WriteWithImmediate => {
                write_immediate(wqe, request);
                remote(opcode::WRITE_WITH_IMMEDIATE)
            }
            _ if !self.reliable => Err(EINVAL),
            Opcode::Read => remote(opcode::READ),
            Opcode::CompareSwap => atomic(opcode::COMPARE_AND_SWAP, |it| [it.swap, it.compare_add]),
            Opcode::FetchAdd => atomic(opcode::FETCH_AND_ADD, |it| [it.compare_add, 0]),
        }
    }
}

/// The opcode of a datagram, which can only be sent.
fn datagram_opcode<T: Verbs>(request: &SendRequest<'_, T>) -> Result<u32> {
    match request.opcode() {
        Some(Opcode::Send) => Ok(opcode::SEND),
        Some(Opcode::SendWithImmediate) => Ok(opcode::SEND_WITH_IMMEDIATE),
        _ => Err(EINVAL),
    }
}

struct Unconnected;

impl<F: Family, T: Verbs<Ah = Ah<F>>> Writer<T> for Unconnected {
    #[inline(always)]
    fn write(&mut self, cursor: &Cursor<MIN_WQE>, request: &SendRequest<'_, T>) -> Result<WqeInfo> {
        let (wqe, opcode) = (cursor.current(), datagram_opcode(request)?);
        if opcode == opcode::SEND_WITH_IMMEDIATE {
            write_immediate(wqe, request);
        }
        let target = request.datagram().ok_or(EINVAL)?;
        write_flags(wqe, request, F::CHECKSUMS);
        F::write_ud_segment(wqe, &target.ah.destination, target.qpn.0, target.qkey.0);
        Ok(WqeInfo {
            opcode,
            size: write_sges(cursor, 4, request.segments())?,
        })
    }
}

/// The packet headers of QP0 or QP1: one for each WQE of the send queue.
pub(super) struct Headers {
    buffer: Buffer,
    lkey: u32,
    port: PortNumber,
    is_qp0: bool,
    pkey_index: u16,
    qkey: Qkey,
    psn: u32,
}

impl Headers {
    pub(super) fn new<F: Family>(
        hca: &Hca<F>,
        kind: QpType,
        port: PortNumber,
        entries: u32,
        lkey: u32,
    ) -> Result<Self> {
        Ok(Self {
            buffer: Buffer::new(hca.card.device(), entries.max(1) as usize * MAX_HEADER)?,
            lkey,
            port,
            is_qp0: kind == QpType::Smi,
            pkey_index: 0,
            qkey: Qkey(0),
            psn: 0,
        })
    }
}

struct Mlx<'a> {
    headers: &'a mut Headers,
    device: &'a rdma::Device,
}

impl Mlx<'_> {
    /// [`SendRing::post`], kept out of the way of the queues that are in a hurry.
    #[cold]
    #[inline(never)]
    fn post<F: Family, T: Verbs<Ah = Ah<F>>>(
        mut self,
        ring: &mut SendRing<F>,
        qp: &Number<F>,
        requests: &mut SendRequests<'_, T>,
    ) -> Result {
        // The MAD layer would wait for the answer to a request even if that was flushed.
        if qp.hca.card.has_failed() {
            return Err(EIO);
        }
        ring.post(qp, requests, &mut self)
    }
}

impl<F: Family, T: Verbs<Ah = Ah<F>>> Writer<T> for Mlx<'_> {
    #[inline(never)]
    fn write(&mut self, cursor: &Cursor<MIN_WQE>, request: &SendRequest<'_, T>) -> Result<WqeInfo> {
        let headers = &mut *self.headers;
        let (opcode, target) = (datagram_opcode(request)?, request.datagram().ok_or(EINVAL)?);
        let size = write_sges(cursor, 2, request.segments())?;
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
        let offset = cursor.index() as usize * MAX_HEADER;
        headers.buffer.window().write_bytes(offset, &header.0)?;
        let address = headers.buffer.dma_address() + offset as u64;
        let header = rdma::Segment {
            address,
            length: length as u32,
            lkey: headers.lkey,
        };
        write_sge(cursor.segment(1).ok_or(EINVAL)?, &header);
        cursor
            .segment(size)
            .ok_or(EINVAL)?
            .write(0, join(INLINE | ICRC, 0));

        let bit = |set: bool, bit| if set { bit } else { 0 };
        let flags = bit(request.flags().contains(SendFlag::Signaled), flag::SIGNALED)
            | bit(headers.is_qp0, flag::VL15)
            | bit(path.dlid == PERMISSIVE_LID, flag::KEEP_SLID)
            | (u32::from(path.sl) << flag::SL_SHIFT);
        cursor
            .current()
            .write(FLAGS, join(flags, u32::from(path.dlid) << 16));

        headers.psn = headers.psn.wrapping_add(1);
        Ok(WqeInfo {
            opcode,
            size: size + 1,
        })
    }
}
