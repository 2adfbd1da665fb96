// SPDX-License-Identifier: GPL-2.0

//! Work requests, read in place from the consumer's list.

use crate::{
    bindings,
    object::Ah,
    request_ids::{Posted, QueueKey, RequestIds},
    Qkey, Qpn, Register, Verbs,
};
use core::{marker::PhantomData, slice};
use kernel::prelude::*;

c_enum! {
    /// What a send request asks for.
    #[doc(alias = "ib_wr_opcode")]
    pub enum Opcode {
        /// RDMA write.
        Write = IB_WR_RDMA_WRITE,
        /// RDMA write with immediate data.
        WriteWithImmediate = IB_WR_RDMA_WRITE_WITH_IMM,
        /// Send.
        Send = IB_WR_SEND,
        /// Send with immediate data.
        SendWithImmediate = IB_WR_SEND_WITH_IMM,
        /// RDMA read.
        Read = IB_WR_RDMA_READ,
        /// Atomic compare and swap.
        CompareSwap = IB_WR_ATOMIC_CMP_AND_SWP,
        /// Atomic fetch and add.
        FetchAdd = IB_WR_ATOMIC_FETCH_AND_ADD,
        /// Send that asks the receiver to invalidate one of its keys.
        SendWithInvalidate = IB_WR_SEND_WITH_INV,
        /// Invalidation of a local key.
        LocalInvalidate = IB_WR_LOCAL_INV,
        /// Fast registration.
        Register = IB_WR_REG_MR,
    }
}

/// Returns the plain counterpart of a masked atomic operation.
#[inline]
pub(crate) fn unmasked(opcode: bindings::ib_wr_opcode) -> Option<Opcode> {
    match opcode {
        bindings::IB_WR_MASKED_ATOMIC_CMP_AND_SWP => Some(Opcode::CompareSwap),
        bindings::IB_WR_MASKED_ATOMIC_FETCH_AND_ADD => Some(Opcode::FetchAdd),
        _ => None,
    }
}

c_flags! {
    /// The modifiers of a send request.
    pub struct SendFlags;
    pub enum SendFlag {
        /// Wait for earlier reads and atomics.
        Fence = IB_SEND_FENCE,
        /// Report the completion even if it is a success.
        Signaled = IB_SEND_SIGNALED,
        /// Raise a solicited event at the receiver.
        Solicited = IB_SEND_SOLICITED,
        /// Copy the data into the request.
        Inline = IB_SEND_INLINE,
        /// Have the adapter fill in the IP checksums.
        IpChecksum = IB_SEND_IP_CSUM,
    }
}

/// A piece of local memory: an entry of a scatter or gather list.
///
/// It is packed, since iSER keeps its lists at any address.
#[derive(Clone, Copy, Debug)]
#[repr(C, packed)]
#[doc(alias = "ib_sge")]
pub struct Segment {
    /// Where it starts, in the address space of the region.
    pub address: u64,
    /// Its length in bytes.
    pub length: u32,
    /// The region's local key.
    pub lkey: u32,
}

/// A C request at any address: the iSER target keeps its own in a packed structure.
#[repr(C, packed)]
pub struct Packed<W>(W);

/// Memory at the other end of a connection.
#[derive(Clone, Copy, Debug)]
#[doc(alias = "ib_rdma_wr")]
pub struct Remote {
    /// Where it starts, in the address space of the region.
    pub address: u64,
    /// The region's remote key.
    pub rkey: u32,
}

/// The target and operands of an atomic operation.
#[derive(Clone, Copy, Debug)]
#[doc(alias = "ib_atomic_wr")]
pub struct Atomic {
    /// The word to change.
    pub remote: Remote,
    /// The value to compare with, or to add.
    pub compare_add: u64,
    /// The value to store if the comparison holds.
    pub swap: u64,
}

/// An atomic operation that acts only on those bits of a word which its masks select.
#[derive(Clone, Copy, Debug)]
pub enum MaskedAtomic {
    /// The masks select every bit, so this is the same as that plain operation.
    Plain(Opcode, Atomic),
    /// The masks matter.
    Masked,
}

/// The destination of a datagram.
#[doc(alias = "ib_ud_wr")]
pub struct Datagram<'a, T: Verbs> {
    /// The path.
    pub ah: &'a Ah<T>,
    /// The receiving QP.
    pub qpn: Qpn,
    /// The Q_Key. With its top bit set, it stands for the sending QP's own.
    pub qkey: Qkey,
    /// The partition to send in. Has a meaning on QP1 only.
    pub pkey_index: u16,
}

/// The part of a consumer's list of requests that has not yet been accepted.
///
/// # Examples
///
/// ```
/// use kernel::prelude::*;
/// use rdma::{ReceiveRequests, RequestIds, Segment};
///
/// fn post(
///     requests: &mut ReceiveRequests<'_>,
///     ids: &RequestIds,
///     mut write_entry: impl FnMut(&[Segment]) -> Result<usize>,
/// ) -> Result {
///     while let Some(request) = requests.peek() {
///         let index = write_entry(request.segments())?;
///         requests.accept(ids, index)?;
///     }
///     Ok(())
/// }
/// ```
///
/// # Invariants
///
/// `next` is null or starts a list that was posted to the work queue `queue`. Each element is valid
/// until it is accepted, or `'a` ends. `datagrams` says whether they are sends on a datagram QP.
pub struct Requests<'a, W, T> {
    next: *const W,
    queue: QueueKey,
    datagrams: bool,
    _borrow: PhantomData<(&'a W, *mut T)>,
}

/// The requests of one call of [`Verbs::post_send`].
pub type SendRequests<'a, T> = Requests<'a, bindings::ib_send_wr, T>;
/// The requests of one call of [`Verbs::post_receive`].
pub type ReceiveRequests<'a> = Requests<'a, bindings::ib_recv_wr, ()>;

/// An element of a list of requests.
pub trait Link: Sized {
    /// Returns the next element or null, the consumer's identifier, and what the request asks for.
    ///
    /// # Safety
    ///
    /// A consumer is posting the request.
    unsafe fn read(this: &Packed<Self>) -> (*const Self, u64, Posted);
}

/// Returns how many bytes a list holds. No message is so long that the limit matters.
#[inline]
fn total_length(segments: &[Segment]) -> u32 {
    match segments {
        [only] => only.length,
        _ => segments
            .iter()
            .fold(0, |sum, segment| sum.saturating_add(segment.length)),
    }
}

impl Link for bindings::ib_send_wr {
    #[inline]
    unsafe fn read(this: &Packed<Self>) -> (*const Self, u64, Posted) {
        let length = match this.0.opcode {
            bindings::IB_WR_RDMA_READ => {
                // SAFETY: The list is as valid as the request.
                total_length(unsafe { segments(this.0.sg_list, this.0.num_sge) })
            }
            _ => 0,
        };
        let posted = Posted::send(this.0.opcode, this.0.send_flags, length);
        // SAFETY: Both members of the union are plain data.
        let id = unsafe { this.0.__bindgen_anon_1.wr_id };
        (this.0.next, id, posted)
    }
}

impl Link for bindings::ib_recv_wr {
    #[inline]
    unsafe fn read(this: &Packed<Self>) -> (*const Self, u64, Posted) {
        let posted = Posted::receive(total_length(ReceiveRequest(this).segments()));
        // SAFETY: Both members of the union are plain data.
        let id = unsafe { this.0.__bindgen_anon_1.wr_id };
        (this.0.next, id, posted)
    }
}

impl<W: Link, T> Requests<'_, W, T> {
    /// Has `post` work through a list, and tells the consumer how far it came.
    ///
    /// # Safety
    ///
    /// `first` starts a list that a consumer is posting to `queue`, on a device of `T`. That is
    /// the send queue of a datagram QP exactly if `datagrams`. `bad` is valid for writing.
    #[inline]
    pub(crate) unsafe fn post(
        first: *const W,
        bad: *mut *const W,
        queue: QueueKey,
        datagrams: bool,
        post: impl FnOnce(&mut Requests<'_, W, T>) -> Result,
    ) -> c_int {
        // INVARIANT: By the caller's guarantee.
        let mut requests = Requests {
            next: first,
            queue,
            datagrams,
            _borrow: PhantomData,
        };
        let result = post(&mut requests);
        if requests.next.is_null() {
            return 0;
        }
        // SAFETY: By the caller's guarantee.
        unsafe { bad.write(requests.next) };
        result.err().unwrap_or(EINVAL).to_errno()
    }

    #[inline]
    fn first(&self) -> Option<&Packed<W>> {
        // SAFETY: By the invariants; accepting the request ends the borrow.
        unsafe { self.next.cast::<Packed<W>>().as_ref() }
    }

    /// Returns whether every request has been accepted.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.next.is_null()
    }

    /// Takes on the first request, whose identifier goes into slot `index` of `ids`.
    ///
    /// Do this before the adapter can see the request, and after the last look at it: from now on
    /// it may complete, and be freed. Fails if there is no request or no such slot, or if `ids`
    /// belongs to another work queue.
    #[inline]
    pub fn accept(&mut self, ids: &RequestIds, index: usize) -> Result {
        // SAFETY: By the invariants.
        let (next, id, posted) = unsafe { W::read(self.first().ok_or(EINVAL)?) };
        ids.store(self.queue, index, id, posted)?;
        self.next = next;
        Ok(())
    }

    /// Takes on all the requests, none of which will ever complete.
    #[inline]
    pub fn discard_all(&mut self) {
        self.next = core::ptr::null();
    }

    /// Lends the list to a rare path that is not inlined. Passing `self` there would keep its
    /// fields out of registers on the common path too.
    #[inline]
    pub fn aside<R>(&mut self, rare: impl FnOnce(&mut Requests<'_, W, T>) -> R) -> R {
        // INVARIANT: Only one of the two is in use at a time.
        let mut copy = Requests { ..*self };
        let result = rare(&mut copy);
        self.next = copy.next;
        result
    }
}

impl<T: Verbs> SendRequests<'_, T> {
    /// Returns the first request that has not been accepted.
    #[inline]
    pub fn peek(&self) -> Option<SendRequest<'_, T>> {
        // INVARIANT: The request is an element of our list.
        self.first().map(|_| SendRequest {
            raw: self.next,
            datagram: self.datagrams,
            _borrow: PhantomData,
        })
    }
}

impl ReceiveRequests<'_> {
    /// Returns the first request that has not been accepted.
    #[inline]
    pub fn peek(&self) -> Option<ReceiveRequest<'_>> {
        self.first().map(ReceiveRequest)
    }
}

/// Borrows a request's list of segments. A negative count gives none.
///
/// # Safety
///
/// If `count` is positive, `list` points to that many entries, which are valid for `'a`.
#[inline]
unsafe fn segments<'a>(list: *const bindings::ib_sge, count: c_int) -> &'a [Segment] {
    // SAFETY: By the caller's guarantee; `layout.rs` asserts that the two types are alike.
    let first = |count| unsafe { slice::from_raw_parts(list.cast(), count) };
    // A driver's own case for a single segment merges with this one.
    if count == 1 {
        return first(1);
    }
    support::uncommon();
    match count {
        ..=0 => &[],
        _ => first(count as usize),
    }
}

/// A receive request.
#[derive(Clone, Copy)]
#[doc(alias = "ib_recv_wr")]
pub struct ReceiveRequest<'a>(&'a Packed<bindings::ib_recv_wr>);

impl<'a> ReceiveRequest<'a> {
    /// Returns the scatter list.
    #[inline]
    pub fn segments(&self) -> &'a [Segment] {
        // SAFETY: The list is as valid as the request.
        unsafe { segments(self.0 .0.sg_list, self.0 .0.num_sge) }
    }
}

/// A send request.
///
/// The accessors that return an [`Option`] check the opcode or the QP's type. Once inlined, that
/// check merges with the caller's own `match`.
///
/// # Invariants
///
/// `raw` is valid for `'a`, and was posted to a QP of exactly `T`, which sends datagrams if
/// `datagram`. A send on such a QP is part of an `ib_ud_wr`. On any other QP, a request is part of
/// the structure that its opcode calls for.
#[doc(alias = "ib_send_wr")]
pub struct SendRequest<'a, T> {
    raw: *const bindings::ib_send_wr,
    datagram: bool,
    _borrow: PhantomData<(&'a (), *mut T)>,
}

impl<'a, T: Verbs> SendRequest<'a, T> {
    #[inline]
    fn common(&self) -> &'a Packed<bindings::ib_send_wr> {
        // SAFETY: By the invariants.
        unsafe { &*self.raw.cast() }
    }

    /// Returns the operation, or [`None`] for one that this crate does not know.
    #[inline]
    pub fn opcode(&self) -> Option<Opcode> {
        Opcode::from_raw(self.common().0.opcode)
    }

    /// Returns the modifiers.
    #[inline]
    pub fn flags(&self) -> SendFlags {
        SendFlags(self.common().0.send_flags as u32)
    }

    /// Returns the gather list, which for a read or an atomic operation takes the answer.
    #[inline]
    pub fn segments(&self) -> &'a [Segment] {
        // SAFETY: The list is as valid as the request.
        unsafe { segments(self.common().0.sg_list, self.common().0.num_sge) }
    }

    /// Returns the immediate data, as it goes on the wire, if the operation has any.
    #[inline]
    pub fn immediate(&self) -> Option<[u8; 4]> {
        let present = matches!(
            self.opcode()?,
            Opcode::SendWithImmediate | Opcode::WriteWithImmediate
        );
        // SAFETY: With these opcodes the consumer has set this member.
        present.then(|| unsafe { self.common().0.ex.imm_data }.to_ne_bytes())
    }

    /// Returns the other end of an RDMA read or write.
    #[inline]
    pub fn remote(&self) -> Option<Remote> {
        let rdma = matches!(
            self.opcode()?,
            Opcode::Write | Opcode::WriteWithImmediate | Opcode::Read
        );
        (rdma && !self.datagram).then(|| {
            // SAFETY: By the invariants, and the opcode.
            let request = unsafe { self.raw.cast::<bindings::ib_rdma_wr>().read_unaligned() };
            Remote {
                address: request.remote_addr,
                rkey: request.rkey,
            }
        })
    }

    /// Returns the target and operands of an atomic operation.
    #[inline]
    pub fn atomic(&self) -> Option<Atomic> {
        let atomic = matches!(self.opcode()?, Opcode::CompareSwap | Opcode::FetchAdd);
        (atomic && !self.datagram).then(|| {
            // SAFETY: By the invariants, and the opcode.
            unsafe { self.operands() }
        })
    }

    /// Returns a masked atomic operation, for which [`Self::opcode`] gives [`None`]. It completes
    /// as the plain one does.
    pub fn masked_atomic(&self) -> Option<MaskedAtomic> {
        let operation = unmasked(self.common().0.opcode).filter(|_| !self.datagram)?;
        let raw = self.raw.cast::<Packed<bindings::ib_atomic_wr>>();
        // SAFETY: By the invariants, and the opcode. Each arm reads only what its operation has.
        let is_plain = unsafe {
            match operation {
                // For an addition, the mask has the bits at which no carry is passed on.
                Opcode::FetchAdd => (*raw).0.compare_add_mask == 0,
                _ => (*raw).0.compare_add_mask & (*raw).0.swap_mask == u64::MAX,
            }
        };
        Some(match is_plain {
            // SAFETY: By the invariants, and the opcode.
            true => MaskedAtomic::Plain(operation, unsafe { self.operands() }),
            false => MaskedAtomic::Masked,
        })
    }

    /// # Safety
    ///
    /// The request is part of an `ib_atomic_wr`.
    #[inline]
    unsafe fn operands(&self) -> Atomic {
        let raw = self.raw.cast::<Packed<bindings::ib_atomic_wr>>();
        // SAFETY: By the caller's guarantee.
        unsafe {
            Atomic {
                remote: Remote {
                    address: (*raw).0.remote_addr,
                    rkey: (*raw).0.rkey,
                },
                compare_add: (*raw).0.compare_add,
                swap: (*raw).0.swap,
            }
        }
    }

    /// Returns what a fast registration asks for, unless the region's pages do not cover that.
    pub fn registration(&self) -> Option<Register<'a, T>> {
        let present = self.opcode()? == Opcode::Register && !self.datagram;
        // SAFETY: By the invariants, and the opcode.
        present.then(|| unsafe { Register::load(self.raw.cast()) })?
    }

    /// Returns the key that a local invalidation names.
    pub fn invalidated_key(&self) -> Option<u32> {
        let present = self.opcode()? == Opcode::LocalInvalidate;
        // SAFETY: With this opcode the consumer has set this member.
        present.then(|| unsafe { self.common().0.ex.invalidate_rkey })
    }

    /// Returns the destination of a send on a datagram QP, be it an ordinary or a special one.
    ///
    /// Other operations have none: `ib_drain_sq()` posts an RDMA write to a QP of any type.
    #[inline]
    pub fn datagram(&self) -> Option<Datagram<'a, T>> {
        let send = matches!(self.opcode()?, Opcode::Send | Opcode::SendWithImmediate);
        (send && self.datagram).then(|| {
            // SAFETY: By the invariants, and the opcode.
            let request = unsafe { self.raw.cast::<bindings::ib_ud_wr>().read_unaligned() };
            Datagram {
                // SAFETY: A consumer names a live address handle of the QP's device.
                ah: unsafe { Ah::<T>::from_raw(request.ah) },
                qpn: Qpn(request.remote_qpn),
                qkey: Qkey(request.remote_qkey),
                pkey_index: request.pkey_index,
            }
        })
    }
}
