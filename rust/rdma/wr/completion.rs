// SPDX-License-Identifier: GPL-2.0

//! Work completions, and what a consumer may trust in them.

use crate::{
    bindings,
    wr::{
        anchor::{Anchor, Side},
        handles::QpHandle,
        opcode::{unmasked, Opcode},
        posted::Posted,
        request_ids::WrId,
    },
};
use core::marker::PhantomData;
use kernel::{
    prelude::*,
    sync::{atomic::Relaxed, Arc, ArcBorrow},
};
use mad::{CompletionStatus, Lid, Qpn};
use support::inline::InlineAtomic;

c_enum! {
    /// What kind of request has completed.
    #[doc(alias = "ib_wc_opcode")]
    pub enum CompletionOpcode {
        /// A send, with or without immediate data.
        Send = IB_WC_SEND,
        /// An RDMA write, with or without immediate data.
        Write = IB_WC_RDMA_WRITE,
        /// An RDMA read.
        Read = IB_WC_RDMA_READ,
        /// An atomic compare and swap.
        CompareSwap = IB_WC_COMP_SWAP,
        /// An atomic fetch and add.
        FetchAdd = IB_WC_FETCH_ADD,
        /// The invalidation of a local key.
        LocalInvalidate = IB_WC_LOCAL_INV,
        /// A fast registration.
        Register = IB_WC_REG_MR,
        /// A receive that a send has used.
        Receive = IB_WC_RECV,
        /// A receive that an RDMA write with immediate data has used.
        ReceiveWriteImmediate = IB_WC_RECV_RDMA_WITH_IMM,
    }
}

impl CompletionOpcode {
    /// Returns how a send request with this operation completes.
    #[inline]
    fn of(opcode: Opcode) -> Self {
        match opcode {
            Opcode::Send | Opcode::SendWithImmediate | Opcode::SendWithInvalidate => Self::Send,
            Opcode::LocalInvalidate => Self::LocalInvalidate,
            Opcode::Register => Self::Register,
            Opcode::Write | Opcode::WriteWithImmediate => Self::Write,
            Opcode::Read => Self::Read,
            Opcode::CompareSwap => Self::CompareSwap,
            Opcode::FetchAdd => Self::FetchAdd,
        }
    }
}

/// The consumer's array of completions, which [`Verbs::poll_cq`](crate::Verbs::poll_cq) fills.
///
/// # Examples
///
/// ```
/// use rdma::{CompletionOpcode, Completions, RequestIds};
///
/// /// Reports that the send in slot `index` has succeeded.
/// fn sent(completions: &mut Completions<'_>, ids: &RequestIds, index: usize) -> Option<()> {
///     completions.push(ids.take(index)?)?.sent(CompletionOpcode::Send, 0);
///     Some(())
/// }
/// ```
///
/// # Invariants
///
/// The entries from `next` up to `end` are valid for writing. They are to hold completions of
/// `cq`, which is not null.
pub struct Completions<'a> {
    next: *mut bindings::ib_wc,
    end: *mut bindings::ib_wc,
    cq: *mut bindings::ib_cq,
    _borrow: PhantomData<&'a mut bindings::ib_wc>,
}

impl Completions<'_> {
    /// Has `poll` fill an array, and returns what the core expects of `poll_cq`.
    ///
    /// # Safety
    ///
    /// A consumer is polling `cq`, and `array` is valid for writing `capacity` entries.
    #[inline]
    pub(crate) unsafe fn collect(
        cq: *mut bindings::ib_cq,
        array: *mut bindings::ib_wc,
        capacity: c_int,
        poll: impl FnOnce(&mut Completions<'_>) -> Result,
    ) -> c_int {
        // INVARIANT: By the caller's guarantee.
        let mut completions = Completions {
            next: array,
            end: array.wrapping_add(capacity.max(0) as usize),
            cq,
            _borrow: PhantomData,
        };
        match poll(&mut completions) {
            Err(error) if completions.next == array => error.to_errno(),
            // SAFETY: `next` has moved on from `array` by whole entries, and not past its end.
            _ => unsafe { completions.next.offset_from(array) as c_int },
        }
    }

    /// Lends the array to a rare path that is not inlined. Passing `self` there would keep its
    /// fields out of registers on the common path too.
    #[inline]
    pub fn aside<R>(&mut self, rare: impl FnOnce(&mut Completions<'_>) -> R) -> R {
        // INVARIANT: Only one of the two is in use at a time.
        let mut copy = Completions { ..*self };
        let result = rare(&mut copy);
        self.next = copy.next;
        result
    }

    /// Returns whether there is no room for another completion.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.next == self.end
    }

    /// Starts the completion of a request on a QP's own send or receive queue.
    ///
    /// Returns [`None`], and drops the identifier, if there is no room, if the QP is being
    /// destroyed, or if that queue does not complete on the CQ that is being polled.
    #[inline]
    pub fn push<'a>(&'a mut self, id: WrId<'a>) -> Option<Completion<'a>> {
        self.append(id.ids.anchor.as_arc_borrow(), id.ids.side, id)
    }

    /// Starts the completion of a request that `qp` has taken from its shared receive queue.
    ///
    /// Returns [`None`] as [`Self::push`] does, and also if the request is not from that SRQ.
    #[inline]
    pub fn push_shared<'a>(&'a mut self, qp: &'a QpHandle, id: WrId<'_>) -> Option<Completion<'a>> {
        if !Arc::ptr_eq(qp.0.rules.srq.as_ref()?, &id.ids.anchor) {
            return None;
        }
        self.append(qp.0.as_arc_borrow(), Side::Receive, id)
    }

    #[inline]
    fn append<'a>(
        &'a mut self,
        qp: ArcBorrow<'a, Anchor>,
        side: Side,
        id: WrId<'_>,
    ) -> Option<Completion<'a>> {
        // A match proves that the QP's destruction had not begun when polling did. To keep it
        // alive from there on is the consumer's task, as under any driver.
        if self.is_full() || qp.cqs[side as usize].read_once() != self.cq.addr() {
            return None;
        }
        // SAFETY: There is room for this entry. It starts as a failure, with every field that a
        // consumer may read of a failure, and stays so until `Completion` reports an outcome.
        let raw = unsafe {
            let raw = self.next;
            (*raw).__bindgen_anon_1.wr_id = id.id;
            (*raw).qp = qp.object();
            (*raw).status = CompletionStatus::General as u32;
            (*raw).opcode = CompletionOpcode::Send as u32;
            (*raw).vendor_err = 0;
            (*raw).byte_len = 0;
            (*raw).wc_flags = 0;
            raw
        };
        self.next = raw.wrapping_add(1);
        Some(Completion {
            raw,
            posted: id.posted,
            qp,
            side,
        })
    }
}

/// What a successful receive reports. Only a datagram QP's consumer looks past `immediate`.
#[derive(Clone, Copy, Debug)]
pub struct Received {
    /// [`CompletionOpcode::Receive`] or [`CompletionOpcode::ReceiveWriteImmediate`].
    pub opcode: CompletionOpcode,
    /// The message's length, which on a datagram QP includes the 40 bytes kept for a GRH.
    pub length: u32,
    /// The immediate data, as it came off the wire.
    pub immediate: Option<[u8; 4]>,
    /// The sending QP.
    pub source_qpn: Qpn,
    /// The sending port.
    pub source_lid: Lid,
    /// The service level.
    pub sl: u8,
    /// The low bits of the LID to which the packet was sent.
    pub path_bits: u8,
    /// The partition in which it arrived. The core replies to MADs in the same one.
    pub pkey_index: u16,
    /// Whether the buffer starts with a valid GRH.
    pub has_grh: bool,
    /// Whether the adapter has verified the IP checksums.
    pub checksum_ok: bool,
}

/// A completion whose outcome has yet to be reported. If none is, the consumer gets a general
/// error.
///
/// Consumers trust a success, so the crate turns these into errors:
///
/// - the success of another operation than was posted, or of a send that was not signaled;
/// - a read or a receive of more bytes than its segments hold;
/// - a datagram without room for a GRH.
///
/// An RDMA write with immediate data reports the length of the write, which does not go into the
/// receive's segments. That length may exceed them only if the QP's PD is a process's, or has had a
/// region that peers may write. A kernel client without such a region expects no write, and would
/// take the length for that of a receive.
///
/// # Invariants
///
/// `raw` is valid for writing during `'a`.
#[must_use]
#[doc(alias = "ib_wc")]
pub struct Completion<'a> {
    raw: *mut bindings::ib_wc,
    posted: Posted,
    qp: ArcBorrow<'a, Anchor>,
    side: Side,
}

impl Completion<'_> {
    /// Hands the completion to a rare path that is not inlined, like [`Completions::aside`].
    #[inline]
    pub fn aside(self, rare: impl FnOnce(Self)) {
        rare(Self { ..self });
    }

    /// Returns the operation of a send request, if this crate knows it.
    #[inline]
    fn operation(&self) -> Option<Opcode> {
        match (self.side, self.posted.send_opcode()) {
            (Side::Receive, _) => None,
            (Side::Send, None) => Some(Opcode::Read),
            (Side::Send, Some(raw)) => Opcode::from_raw(raw).or_else(|| unmasked(raw)),
        }
    }

    /// Reports a successful send request. `length` matters for reads and atomic operations.
    #[inline(always)]
    pub fn sent(self, opcode: CompletionOpcode, length: u32) {
        // The commonest requests are recognised by one comparison.
        let is = |it: Opcode| self.posted == Posted::send(it as u32, Posted::SIGNALED);
        match opcode {
            // The record of a read is its length.
            CompletionOpcode::Read
                if self.side == Side::Send
                    && self.posted.send_opcode().is_none()
                    && length <= self.posted.0 =>
            {
                self.succeed_with(opcode, length, 0);
            }
            _ if length != 0 => self.aside(|it| it.finish_send(opcode, length, 0)),
            CompletionOpcode::Send if is(Opcode::Send) => self.succeed(opcode),
            CompletionOpcode::Write if is(Opcode::Write) => self.succeed(opcode),
            _ => self.aside(|it| it.finish_send(opcode, length, 0)),
        }
    }

    /// Reports that a send request has succeeded, for an adapter that does not say what it was.
    pub fn sent_as_posted(self) {
        match self.operation() {
            Some(it @ (Opcode::SendWithImmediate | Opcode::WriteWithImmediate)) => {
                self.sent_with_immediate(CompletionOpcode::of(it));
            }
            Some(it) => {
                let length = self.posted.length();
                self.sent(CompletionOpcode::of(it), length);
            }
            None => self.refuse(CompletionStatus::General, 0),
        }
    }

    /// Reports a successful fast registration or local invalidation, whichever was posted.
    pub fn done_locally(self) {
        match self.operation() {
            Some(Opcode::Register) => self.sent(CompletionOpcode::Register, 0),
            _ => self.sent(CompletionOpcode::LocalInvalidate, 0),
        }
    }

    /// Reports a successful send or write that carried immediate data.
    #[inline]
    pub fn sent_with_immediate(self, opcode: CompletionOpcode) {
        self.finish_send(opcode, 0, bindings::IB_WC_WITH_IMM);
    }

    #[inline(never)]
    fn finish_send(self, opcode: CompletionOpcode, length: u32, flags: u32) {
        let most = match opcode {
            CompletionOpcode::Read => self.posted.length(),
            CompletionOpcode::CompareSwap | CompletionOpcode::FetchAdd => size_of::<u64>() as u32,
            _ => u32::MAX,
        };
        if self.operation().map(CompletionOpcode::of) != Some(opcode) || !self.posted.is_awaited() {
            self.refuse(CompletionStatus::General, length);
        } else if length > most {
            self.refuse(CompletionStatus::LocalLength, length);
        } else {
            self.succeed_with(opcode, length, flags);
        }
    }

    /// Reports a successful receive request.
    #[inline(always)]
    pub fn received(self, message: Received) {
        let (rules, length) = (&self.qp.rules, message.length);
        // The record of a receive is its length. That of a send is below its queue's least length.
        let fits = length >= rules.least_length[self.side as usize] && length <= self.posted.0;
        if message.opcode != CompletionOpcode::Receive || !fits {
            support::uncommon();
            let may_be_written = || rules.writable.as_ref().is_none_or(|it| it.load(Relaxed));
            match (self.side, message.opcode, rules.connected) {
                (Side::Receive, CompletionOpcode::ReceiveWriteImmediate, true)
                    if fits || may_be_written() => {}
                (Side::Receive, CompletionOpcode::ReceiveWriteImmediate, true)
                | (Side::Receive, CompletionOpcode::Receive, _) => {
                    return self.refuse(CompletionStatus::LocalLength, length);
                }
                _ => return self.refuse(CompletionStatus::General, length),
            }
        }

        let flag = |set: bool, flag: u32| if set { flag } else { 0 };
        let flags = flag(message.has_grh, bindings::IB_WC_GRH)
            | flag(message.immediate.is_some(), bindings::IB_WC_WITH_IMM)
            | flag(message.checksum_ok, bindings::IB_WC_IP_CSUM_OK);
        // SAFETY: By the invariants.
        unsafe {
            (*self.raw).ex.imm_data = u32::from_ne_bytes(message.immediate.unwrap_or_default());
            (*self.raw).src_qp = message.source_qpn.0 & 0xff_ffff;
            (*self.raw).slid = message.source_lid.0.into();
            (*self.raw).pkey_index = message.pkey_index;
            (*self.raw).sl = message.sl & 0xf;
            (*self.raw).dlid_path_bits = message.path_bits & 0x7f;
        }
        self.succeed_with(message.opcode, length, flags);
    }

    /// Reports a failed or flushed request.
    #[inline]
    pub fn failed(self, status: CompletionStatus, vendor_error: u32) {
        let opcode = match self.side {
            Side::Receive => Some(CompletionOpcode::Receive),
            Side::Send => self.operation().map(CompletionOpcode::of),
        };
        // SAFETY: By the invariants.
        unsafe {
            // A success would have the consumer read fields that nobody has written.
            if status != CompletionStatus::Success {
                (*self.raw).status = status as u32;
            }
            (*self.raw).opcode = opcode.unwrap_or(CompletionOpcode::Send) as u32;
            (*self.raw).vendor_err = vendor_error;
        }
    }

    #[inline]
    fn succeed(self, opcode: CompletionOpcode) {
        // SAFETY: By the invariants.
        unsafe {
            (*self.raw).status = CompletionStatus::Success as u32;
            (*self.raw).opcode = opcode as u32;
        }
    }

    #[inline]
    fn succeed_with(self, opcode: CompletionOpcode, length: u32, flags: u32) {
        // SAFETY: By the invariants.
        unsafe { ((*self.raw).byte_len, (*self.raw).wc_flags) = (length, flags as c_int) };
        self.succeed(opcode);
    }

    /// Reports a failure in place of a success that cannot be true.
    #[inline]
    fn refuse(self, status: CompletionStatus, length: u32) {
        #[cold]
        #[inline(never)]
        fn fail(completion: Completion<'_>, status: CompletionStatus, length: u32) {
            completion.failed(status, 0);
            support::ratelimited!(pr_warn!(
                "a completion of {length} bytes does not fit its request, and fails as {status:?}\n"
            ));
        }
        self.aside(|it| fail(it, status, length));
    }
}
