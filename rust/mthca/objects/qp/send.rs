// SPDX-License-Identifier: GPL-2.0

//! Writing the send WQEs of a kernel QP.
//!
//! A WQE is written in full before its predecessor is made to point to it, so one that is
//! refused halfway leaves the chain as it was.

use super::posting::{Poster, Target, WqeRing};
use crate::{
    hw::wqe::{flag, opcode, remote, DOORBELL_FENCE, EE_NDS, FLAGS, IMMEDIATE, NDA_OP, NEXT_FENCE},
    objects::{
        ah::Ah,
        sge::{fill_sge, write_sge, write_sges},
    },
    transport::{
        channel::Epoch,
        family::{Batch, Doorbells, Family},
        ring::{Place, Wqe},
    },
};
use kernel::prelude::*;
use mad::join;
use rdma::{
    Atomic, Datagram, MaskedAtomic, Opcode, RawSend, Remote, Segment, SendFlag, SendFlags,
    SendRequest, SendRequests, Verbs,
};
use support::inline::dma_wmb;

/// A WQE, as the link to it describes it.
#[derive(Clone, Copy)]
pub(super) struct WqeInfo {
    pub(super) opcode: u32,
    /// In segments.
    pub(super) size: usize,
}

impl WqeInfo {
    /// Makes `previous` point to `wqe`, which is at `offset`. Returns what a doorbell would say
    /// about it: its size and its operation.
    pub(super) fn link<F: Family>(
        self,
        [previous, wqe]: [Wqe<'_>; 2],
        offset: u32,
        fenced: bool,
        first_of_batch: bool,
    ) -> [u32; 2] {
        let (size, fenced) = (self.size as u32, u32::from(fenced));
        let start = F::open_send(wqe, first_of_batch);
        previous.write(NDA_OP, offset | self.opcode);
        // A size other than zero makes the link valid, so the card must see everything else first.
        dma_wmb();
        previous.write(EE_NDS, start | (fenced * NEXT_FENCE) | size);
        [size, self.opcode | (fenced * DOORBELL_FENCE)]
    }
}

/// A way to write a request into a WQE, apart from its link.
pub(super) trait Writer<T: Verbs> {
    fn write(&mut self, place: Place<'_>, request: SendRequest<'_, T>) -> Result<WqeInfo>;

    /// Accepts and writes the first of `requests`, whose only segment is `data`, if its operation
    /// is [plain](Poster::write_plain).
    fn write_plain(
        &mut self,
        _: Target<'_>,
        _: &mut SendRequests<'_, T>,
        _data: Segment,
    ) -> Option<WqeInfo> {
        None
    }
}

/// Takes on `requests` only so that they can be flushed.
pub(super) fn accept_unsent<F: Family, T: Verbs>(
    ring: &mut WqeRing<F>,
    requests: &mut SendRequests<'_, T>,
) -> Result {
    while !requests.is_empty() {
        if ring.head.room() == 0 {
            return Err(ENOMEM);
        }
        ring.head.accept(requests, ring.cursor.index())?;
        ring.cursor.advance();
        ring.head.advance(1);
    }
    Ok(())
}

/// Posts the sends of a QP that the card has, in the way of a [`Writer`].
pub(super) struct Sender<W>(pub(super) W);

impl<F: Family, T: Verbs, W: Writer<T>> Poster<F, RawSend, T> for Sender<W> {
    const PER_DOORBELL: u32 = F::SENDS_PER_DOORBELL;
    type Info = (WqeInfo, SendFlags);

    #[inline(always)]
    fn write(
        &mut self,
        place: Place<'_>,
        requests: &mut SendRequests<'_, T>,
    ) -> Result<Self::Info> {
        let request = requests.peek().ok_or(EINVAL)?;
        let flags = request.flags();
        Ok((self.0.write(place, request)?, flags))
    }

    #[inline(always)]
    fn write_plain(
        &mut self,
        target: Target<'_>,
        requests: &mut SendRequests<'_, T>,
    ) -> Option<Self::Info> {
        let (data, flags) = (requests.only_segment()?, requests.peek()?.flags());
        Some((self.0.write_plain(target, requests, data)?, flags))
    }

    #[inline(always)]
    fn link((info, flags): Self::Info, place: Place<'_>, first_of_batch: bool) -> [u32; 2] {
        let (wqes, fenced) = (
            [place.previous(), place.current()],
            flags.contains(SendFlag::Fence),
        );
        info.link::<F>(wqes, place.offset(), fenced, first_of_batch)
    }

    #[inline(always)]
    fn ring(doorbells: &Doorbells, record: &F::DbRecord, batch: Batch) {
        F::ring_send(doorbells, record, batch);
    }
}

/// Writes the flags of an ordinary WQE.
pub(super) fn write_flags(wqe: Wqe<'_>, flags: SendFlags, checksums: bool) {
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
    let set = u32::from(flags) as usize % known;
    wqe.write(FLAGS, u32::from_be(WORDS[set]));
}

fn write_immediate<T: Verbs>(wqe: Wqe<'_>, request: &SendRequest<'_, T>) {
    let data = request.immediate().unwrap_or_default();
    wqe.write(IMMEDIATE, u32::from_be_bytes(data));
}

fn write_remote(wqe: Wqe<'_>, target: Remote) {
    wqe.write(remote::ADDRESS, target.address);
    wqe.write(remote::RKEY, join(target.rkey, 0));
}

pub(super) struct Connected {
    pub(super) reliable: bool,
}

impl<T: Verbs> Writer<T> for Connected {
    #[inline(always)]
    fn write(&mut self, place: Place<'_>, request: SendRequest<'_, T>) -> Result<WqeInfo> {
        let wqe = place.current();
        write_flags(wqe, request.flags(), false);
        let opcode = match request.opcode() {
            Some(Opcode::Send) => return finish(place, opcode::SEND, 1, request.segments()),
            Some(Opcode::Write) => opcode::WRITE,
            Some(Opcode::Read) if self.reliable => opcode::READ,
            _ => return Self::write_rare(self.reliable, place.aside(), request),
        };
        write_remote(wqe, request.remote().ok_or(EINVAL)?);
        finish(place, opcode, 2, request.segments())
    }

    /// All of the request is read before the first store, after which it would be read again.
    #[inline(always)]
    fn write_plain(
        &mut self,
        target: Target<'_>,
        requests: &mut SendRequests<'_, T>,
        data: Segment,
    ) -> Option<WqeInfo> {
        let (wqe, request) = (target.place.current(), requests.peek()?);
        let flags = request.flags();
        let (opcode, size, segment) = if request.opcode() == Some(Opcode::Send) {
            target.accept(requests)?;
            (opcode::SEND, 2, wqe.segment::<1>())
        } else {
            let remote = request.remote()?;
            let opcode = match request.opcode()? {
                Opcode::Write => target.accept(requests).map(|()| opcode::WRITE)?,
                Opcode::Read if self.reliable => target.accept(requests).map(|()| opcode::READ)?,
                _ => return None,
            };
            write_remote(wqe, remote);
            (opcode, 3, wqe.segment::<2>())
        };
        write_flags(wqe, flags, false);
        fill_sge(segment, data);
        Some(WqeInfo { opcode, size })
    }
}

/// Ends a WQE with `list`, from segment `first` on.
#[inline(always)]
fn finish(place: Place<'_>, opcode: u32, first: usize, list: &[Segment]) -> Result<WqeInfo> {
    let size = write_sges(place.segments(first), list)?;
    Ok(WqeInfo { opcode, size })
}

/// Writes the operands of an atomic `operation`. Returns its opcode, and the next segment.
fn write_atomic<T: Verbs>(
    wqe: Wqe<'_>,
    request: &SendRequest<'_, T>,
    operation: Opcode,
    atomic: Atomic,
) -> Result<(u32, usize)> {
    // One SGE is enough for the eight bytes of the result, and more would not fit every WQE size.
    if request.segments().len() > 1 {
        return Err(EINVAL);
    }
    let (opcode, operand, compare) = match operation {
        Opcode::CompareSwap => (opcode::COMPARE_AND_SWAP, atomic.swap, atomic.compare_add),
        _ => (opcode::FETCH_AND_ADD, atomic.compare_add, 0),
    };
    write_remote(wqe, atomic.remote);
    wqe.write(remote::SWAP_ADD, operand);
    wqe.write(remote::COMPARE, compare);
    Ok((opcode, 3))
}

impl Connected {
    /// Writes any operation but a plain send, write or read.
    #[cold]
    #[inline(never)]
    fn write_rare<T: Verbs>(
        reliable: bool,
        place: Place<'_>,
        request: SendRequest<'_, T>,
    ) -> Result<WqeInfo> {
        /// No region of the driver has key 0, so the card fails a send of this before it starts.
        const UNREADABLE: Segment = Segment {
            address: 0,
            length: 1,
            lkey: 0,
        };
        let (wqe, request) = (place.current(), &request);
        let (opcode, first) = match request.opcode() {
            Some(Opcode::SendWithImmediate) => {
                write_immediate(wqe, request);
                (opcode::SEND_WITH_IMMEDIATE, 1)
            }
            Some(Opcode::WriteWithImmediate) => {
                write_immediate(wqe, request);
                write_remote(wqe, request.remote().ok_or(EINVAL)?);
                (opcode::WRITE_WITH_IMMEDIATE, 2)
            }
            _ if !reliable => return Err(EINVAL),
            // The card cannot send with invalidate, so this leaves as a plain send. The NVMe target
            // asks for it whatever a device can do. Its host, like the NFS and iSER clients, then
            // invalidates the key itself.
            Some(Opcode::SendWithInvalidate) => (opcode::SEND, 1),
            Some(operation) => {
                write_atomic(wqe, request, operation, request.atomic().ok_or(EINVAL)?)?
            }
            // The card lacks masked atomics. RDS posts every atomic as one, and never gets past a
            // request that is refused. So one whose masks matter is made to fail instead.
            None => match request.masked_atomic().ok_or(EINVAL)? {
                MaskedAtomic::Plain(operation, it) => write_atomic(wqe, request, operation, it)?,
                MaskedAtomic::Masked => return finish(place, opcode::SEND, 1, &[UNREADABLE]),
            },
        };
        finish(place, opcode, first, request.segments())
    }
}

/// The opcode of a datagram, which can only be sent.
pub(super) fn datagram_opcode<T: Verbs>(request: &SendRequest<'_, T>) -> Result<u32> {
    match request.opcode() {
        Some(Opcode::Send) => Ok(opcode::SEND),
        Some(Opcode::SendWithImmediate) => Ok(opcode::SEND_WITH_IMMEDIATE),
        _ => Err(EINVAL),
    }
}

/// The sends of a UD QP that the card has in this epoch.
pub(super) struct Unconnected(pub(super) Epoch);

impl<F: Family, T: Verbs<Ah = Ah<F>>> Writer<T> for Unconnected {
    #[inline(always)]
    fn write(&mut self, place: Place<'_>, request: SendRequest<'_, T>) -> Result<WqeInfo> {
        let (wqe, request) = (place.current(), &request);
        let opcode = datagram_opcode(request)?;
        if opcode == opcode::SEND_WITH_IMMEDIATE {
            write_immediate(wqe, request);
        }
        self.write_head(wqe, request.flags(), request.datagram().ok_or(EINVAL)?)?;
        finish(place, opcode, 4, request.segments())
    }

    #[inline(always)]
    fn write_plain(
        &mut self,
        target: Target<'_>,
        requests: &mut SendRequests<'_, T>,
        data: Segment,
    ) -> Option<WqeInfo> {
        requests
            .peek()
            .filter(|it| it.opcode() == Some(Opcode::Send))?;
        requests.read_ahead();
        let request = requests.peek()?;
        let (flags, datagram) = (request.flags(), request.datagram()?);
        write_sge(&mut target.place.segments(4), data).ok()?;
        self.write_head(target.place.current(), flags, datagram)
            .ok()?;
        target.accept(requests)?;
        Some(WqeInfo {
            opcode: opcode::SEND,
            size: 5,
        })
    }
}

impl Unconnected {
    /// Writes the flags and the destination.
    #[inline(always)]
    fn write_head<F: Family, T: Verbs<Ah = Ah<F>>>(
        &self,
        wqe: Wqe<'_>,
        flags: SendFlags,
        target: Datagram<'_, T>,
    ) -> Result {
        write_flags(wqe, flags, F::CHECKSUMS);
        F::place_destination(&target.ah.destination, self.0)?;
        F::write_ud_segment(wqe, &target.ah.destination, target.qpn.0, target.qkey.0);
        Ok(())
    }
}
