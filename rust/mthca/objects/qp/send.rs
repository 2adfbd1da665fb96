// SPDX-License-Identifier: GPL-2.0

//! Writing the send WQEs of a kernel QP.
//!
//! A WQE is written in full before its predecessor is made to point to it, so one that is
//! refused halfway leaves the chain as it was.

use crate::{
    hw::wqe::{flag, opcode, remote, DOORBELL_FENCE, EE_NDS, FLAGS, IMMEDIATE, NDA_OP, NEXT_FENCE},
    objects::{ah::Ah, hca::Number, sge::write_sges},
    transport::{
        channel::Epoch,
        family::{Batch, Family},
        ring::{Cursor, Wqe, MIN_WQE},
    },
};
use kernel::prelude::*;
use mad::join;
use rdma::{
    Atomic, MaskedAtomic, Opcode, Remote, Segment, SendFlag, SendRequest, SendRequests, Verbs,
    WqHead,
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
    /// about it: where it is, its size and its operation.
    pub(super) fn link<F: Family>(
        self,
        [previous, wqe]: [Wqe<'_>; 2],
        offset: u32,
        fenced: bool,
        first_of_batch: bool,
    ) -> [u32; 3] {
        let (size, fenced) = (self.size as u32, u32::from(fenced));
        let start = F::open_send(wqe, first_of_batch);
        previous.write(NDA_OP, offset | self.opcode);
        // A size other than zero makes the link valid, so the card must see everything else first.
        dma_wmb();
        previous.write(EE_NDS, start | (fenced * NEXT_FENCE) | size);
        [offset, size, self.opcode | (fenced * DOORBELL_FENCE)]
    }
}

/// A way to write a request into the cursor's WQE, apart from its link.
pub(super) trait Writer<T: Verbs> {
    const DATAGRAMS: bool = false;

    fn write(&mut self, cursor: &Cursor<MIN_WQE>, request: SendRequest<'_, T>) -> Result<WqeInfo>;
}

/// The WQEs of a send queue.
pub(super) struct SendRing<F: Family> {
    pub(super) cursor: Cursor<MIN_WQE>,
    pub(super) head: WqHead,
    pub(super) record: F::DbRecord,
    /// The epoch in which the card was given the queue. In any other, sends are flushed without a
    /// WQE.
    pub(super) epoch: Epoch,
}

impl<F: Family> SendRing<F> {
    /// Takes on `requests` only so that they can be flushed.
    pub(super) fn accept_unsent<T: Verbs>(&mut self, requests: &mut SendRequests<'_, T>) -> Result {
        while !requests.is_empty() {
            if self.head.room() == 0 {
                return Err(ENOMEM);
            }
            self.head.accept(requests, self.cursor.index())?;
            self.cursor.advance();
            self.head.advance(1);
        }
        Ok(())
    }

    /// Writes and links the first of `requests`. Returns what [`WqeInfo::link`] does.
    #[inline(always)]
    fn append<T: Verbs, W: Writer<T>>(
        &mut self,
        requests: &mut SendRequests<'_, T>,
        writer: &mut W,
        first_of_batch: bool,
    ) -> Result<[u32; 3]> {
        let cursor = &mut self.cursor;
        let info = writer.write(cursor, requests.peek().ok_or(EINVAL)?)?;
        let flags = requests.peek().ok_or(EINVAL)?.flags();
        if W::DATAGRAMS {
            requests.expect_datagram();
        }
        self.head.accept(requests, cursor.index())?;

        let wqes = [cursor.previous(), cursor.current()];
        let offset = cursor.ring().offset(cursor.index());
        let doorbell = info.link::<F>(
            wqes,
            offset,
            flags.contains(SendFlag::Fence),
            first_of_batch,
        );
        cursor.advance();
        Ok(doorbell)
    }

    #[inline(always)]
    pub(super) fn post<T: Verbs>(
        &mut self,
        qp: &Number<F>,
        requests: &mut SendRequests<'_, T>,
        mut writer: impl Writer<T>,
    ) -> Result {
        while !requests.is_empty() {
            let ([offset, size, operation], count) = requests.batch(
                self.head.room().min(F::SENDS_PER_DOORBELL),
                #[inline(always)]
                |requests, is_first| self.append(requests, &mut writer, is_first),
            )?;
            let batch = Batch {
                queue: qp.get(),
                before: self.head.advance(count),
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
pub(super) fn write_flags<T: Verbs>(wqe: Wqe<'_>, request: &SendRequest<'_, T>, checksums: bool) {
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
    let set = u32::from(request.flags()) as usize % known;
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
    fn write(&mut self, cursor: &Cursor<MIN_WQE>, request: SendRequest<'_, T>) -> Result<WqeInfo> {
        let wqe = cursor.current();
        write_flags(wqe, &request, false);
        // The commonest operations get code of their own, in which their size is a constant.
        let opcode = match request.opcode() {
            Some(Opcode::Send) => return finish(cursor, opcode::SEND, 1, request.segments()),
            Some(Opcode::Write) => opcode::WRITE,
            Some(Opcode::Read) if self.reliable => opcode::READ,
            _ => return Self::write_rare(self.reliable, cursor, request),
        };
        write_remote(wqe, request.remote().ok_or(EINVAL)?);
        finish(cursor, opcode, 2, request.segments())
    }
}

/// Ends the cursor's WQE with `list`, from segment `first` on.
#[inline(always)]
fn finish(
    cursor: &Cursor<MIN_WQE>,
    opcode: u32,
    first: usize,
    list: &[Segment],
) -> Result<WqeInfo> {
    let size = write_sges(cursor.segments(first), list)?;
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
        cursor: &Cursor<MIN_WQE>,
        request: SendRequest<'_, T>,
    ) -> Result<WqeInfo> {
        /// No region of the driver has key 0, so the card fails a send of this before it starts.
        const UNREADABLE: Segment = Segment {
            address: 0,
            length: 1,
            lkey: 0,
        };
        let (wqe, request) = (cursor.current(), &request);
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
                MaskedAtomic::Masked => return finish(cursor, opcode::SEND, 1, &[UNREADABLE]),
            },
        };
        finish(cursor, opcode, first, request.segments())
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
    const DATAGRAMS: bool = true;

    #[inline(always)]
    fn write(&mut self, cursor: &Cursor<MIN_WQE>, request: SendRequest<'_, T>) -> Result<WqeInfo> {
        let (wqe, request) = (cursor.current(), &request);
        let opcode = datagram_opcode(request)?;
        if opcode == opcode::SEND_WITH_IMMEDIATE {
            write_immediate(wqe, request);
        }
        let target = request.datagram().ok_or(EINVAL)?;
        write_flags(wqe, request, F::CHECKSUMS);
        F::place_destination(&target.ah.destination, self.0)?;
        F::write_ud_segment(wqe, &target.ah.destination, target.qpn.0, target.qkey.0);
        finish(cursor, opcode, 4, request.segments())
    }
}
