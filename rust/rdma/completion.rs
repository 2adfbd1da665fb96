// SPDX-License-Identifier: GPL-2.0

//! Work completions, and the identifiers that tie them to requests.
//!
//! For most of the kernel's consumers a request's identifier is a pointer, through which the core
//! makes a call when the request completes. So a driver never sees the number. It goes from the
//! request into the work queue's [`RequestIds`], and from there, once, into a completion on that
//! queue's own CQ.

use crate::{
    anchor::{Anchor, RECEIVE},
    bindings,
    qp::QpHandle,
    Lid, Qpn,
};
use core::{
    marker::PhantomData,
    ptr,
    sync::atomic::{AtomicPtr, AtomicU64, Ordering},
};
use kernel::{prelude::*, sync::Arc};

c_enum! {
    /// How a request ended.
    pub enum CompletionStatus {
        /// It succeeded.
        Success = IB_WC_SUCCESS,
        /// The message did not fit the buffers, or is too long for the port.
        LocalLength = IB_WC_LOC_LEN_ERR,
        /// The request makes no sense on this QP.
        LocalQpOperation = IB_WC_LOC_QP_OP_ERR,
        /// The request makes no sense in this end-to-end context.
        LocalEecOperation = IB_WC_LOC_EEC_OP_ERR,
        /// A local segment lies outside its region, or the region forbids the access.
        LocalProtection = IB_WC_LOC_PROT_ERR,
        /// The QP is in the Error state.
        Flushed = IB_WC_WR_FLUSH_ERR,
        /// A memory window could not be bound.
        WindowBind = IB_WC_MW_BIND_ERR,
        /// The responder sent an unexpected opcode.
        BadResponse = IB_WC_BAD_RESP_ERR,
        /// An incoming write with immediate data was refused.
        LocalAccess = IB_WC_LOC_ACCESS_ERR,
        /// The responder found the request invalid.
        RemoteInvalidRequest = IB_WC_REM_INV_REQ_ERR,
        /// The responder refused the access.
        RemoteAccess = IB_WC_REM_ACCESS_ERR,
        /// The responder failed.
        RemoteOperation = IB_WC_REM_OP_ERR,
        /// No acknowledgement came.
        RetryExceeded = IB_WC_RETRY_EXC_ERR,
        /// The receiver never became ready.
        RnrRetryExceeded = IB_WC_RNR_RETRY_EXC_ERR,
        /// The reliable datagram domains differ.
        LocalRddViolation = IB_WC_LOC_RDD_VIOL_ERR,
        /// The responder found a reliable datagram invalid.
        RemoteInvalidRdRequest = IB_WC_REM_INV_RD_REQ_ERR,
        /// The requester gave up.
        RemoteAborted = IB_WC_REM_ABORT_ERR,
        /// There is no such end-to-end context.
        InvalidEecNumber = IB_WC_INV_EECN_ERR,
        /// The end-to-end context is in the wrong state.
        InvalidEecState = IB_WC_INV_EEC_STATE_ERR,
        /// The adapter has failed.
        Fatal = IB_WC_FATAL_ERR,
        /// No response came.
        ResponseTimeout = IB_WC_RESP_TIMEOUT_ERR,
        /// Anything else.
        General = IB_WC_GENERAL_ERR,
    }
}

c_enum! {
    /// What kind of request has completed.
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
        /// A receive that a send has used.
        Receive = IB_WC_RECV,
        /// A receive that an RDMA write with immediate data has used.
        ReceiveWriteImmediate = IB_WC_RECV_RDMA_WITH_IMM,
    }
}

/// Identifies a work queue by the address of its element of [`Anchor::cqs`].
pub(crate) type QueueKey = *const AtomicPtr<bindings::ib_cq>;

/// Marks a free slot. As a pointer it is an error code, and as an index absurd; a request that
/// bore it anyway would merely never complete.
const VACANT: u64 = -4093_i64 as u64;

/// The identifiers of the requests that are outstanding on one work queue.
///
/// [`QpHandle::send_ids`], [`QpHandle::receive_ids`] and [`SrqHandle::receive_ids`] make them, and
/// [`Requests::accept`] fills them. Posting and polling need no common lock for their sake.
///
/// [`SrqHandle::receive_ids`]: crate::SrqHandle::receive_ids
/// [`Requests::accept`]: crate::Requests::accept
///
/// # Invariants
///
/// `queue` points into `_anchor`, and `owner` is that anchor's object. Each slot holds `VACANT`
/// or the identifier of a request that was accepted for that queue.
pub struct RequestIds {
    slots: KVVec<AtomicU64>,
    queue: QueueKey,
    owner: *mut c_void,
    _anchor: Arc<Anchor>,
}

// SAFETY: `queue` points to an atomic that `_anchor` keeps alive, and `owner` is not dereferenced.
unsafe impl Send for RequestIds {}
// SAFETY: As above.
unsafe impl Sync for RequestIds {}

impl RequestIds {
    pub(crate) fn new<const SIDE: usize>(anchor: &Arc<Anchor>, count: usize) -> Result<Self> {
        let mut slots = KVVec::with_capacity(count, GFP_KERNEL)?;
        for _ in 0..count {
            slots.push_within_capacity(AtomicU64::new(VACANT))?;
        }
        Ok(Self {
            slots,
            queue: &anchor.cqs[SIDE],
            owner: anchor.object(),
            _anchor: anchor.clone(),
        })
    }

    #[inline]
    pub(crate) fn store(&self, queue: QueueKey, index: usize, id: u64) -> Result {
        if queue != self.queue {
            return Err(EINVAL);
        }
        let slot = self.slots.get(index).ok_or(EINVAL)?;
        slot.store(id, Ordering::Release);
        Ok(())
    }

    /// Empties slot `index`, and returns what it held.
    ///
    /// Any index will do, even one from a confused adapter. The slot of an unsignaled request
    /// stays full until it is used again, so check that a send is still outstanding.
    #[inline]
    pub fn take(&self, index: usize) -> Option<WrId<'_>> {
        let id = self.slots.get(index)?.swap(VACANT, Ordering::Acquire);
        (id != VACANT).then_some(WrId { id, ids: self })
    }

    /// Empties slot `index`, which is cheaper than taking what it holds.
    #[inline]
    pub fn forget(&self, index: usize) {
        if let Some(slot) = self.slots.get(index) {
            slot.store(VACANT, Ordering::Relaxed);
        }
    }

    /// Returns whether slot `index` holds an identifier.
    #[inline]
    pub fn holds(&self, index: usize) -> bool {
        let slot = self.slots.get(index);
        slot.is_some_and(|slot| slot.load(Ordering::Relaxed) != VACANT)
    }

    /// Empties every slot, as a move to the Reset state calls for.
    pub fn clear(&self) {
        for slot in self.slots.iter() {
            slot.store(VACANT, Ordering::Relaxed);
        }
    }
}

/// The right to complete one request. It can be neither made up nor copied; dropping it is
/// harmless.
pub struct WrId<'a> {
    id: u64,
    ids: &'a RequestIds,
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
    #[inline(always)]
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
    pub fn push(&mut self, id: WrId<'_>) -> Option<Completion<'_>> {
        // SAFETY: By the invariants of `RequestIds`.
        let cq = unsafe { &*id.ids.queue };
        self.append(cq, id.ids.owner.cast(), id.id)
    }

    /// Starts the completion of a request that `qp` has taken from its shared receive queue.
    ///
    /// Returns [`None`] as [`Self::push`] does, and also if the request is not from that SRQ.
    #[inline]
    pub fn push_shared(&mut self, qp: &QpHandle, id: WrId<'_>) -> Option<Completion<'_>> {
        if !ptr::eq(&qp.0.srq.as_ref()?.cqs[RECEIVE], id.ids.queue) {
            return None;
        }
        self.append(&qp.0.cqs[RECEIVE], qp.0.object(), id.id)
    }

    #[inline]
    fn append(
        &mut self,
        cq: &AtomicPtr<bindings::ib_cq>,
        qp: *mut bindings::ib_qp,
        id: u64,
    ) -> Option<Completion<'_>> {
        // A match proves that the QP's destruction had not begun when polling did. To keep it
        // alive from there on is the consumer's task, as under any driver.
        if self.is_full() || cq.load(Ordering::Relaxed) != self.cq {
            return None;
        }
        // SAFETY: There is room for this entry. Its status makes it a failure, of which a
        // consumer reads nothing more, until `Completion` says otherwise.
        let raw = unsafe {
            let raw = self.next;
            (*raw).__bindgen_anon_1.wr_id = id;
            (*raw).qp = qp;
            (*raw).status = CompletionStatus::General as u32;
            (*raw).vendor_err = 0;
            raw
        };
        self.next = raw.wrapping_add(1);
        Some(Completion {
            raw,
            _borrow: PhantomData,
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

/// A completion whose outcome is still to be told. Left untold, it is a general error.
///
/// # Invariants
///
/// `raw` is valid for writing during `'a`.
#[must_use]
pub struct Completion<'a> {
    raw: *mut bindings::ib_wc,
    _borrow: PhantomData<&'a mut bindings::ib_wc>,
}

impl Completion<'_> {
    /// Reports a successful send request. `length` matters for reads and atomic operations.
    #[inline]
    pub fn sent(self, opcode: CompletionOpcode, length: u32) {
        self.succeeded(opcode, length, 0);
    }

    /// Reports a successful send or write that carried immediate data.
    #[inline]
    pub fn sent_with_immediate(self, opcode: CompletionOpcode) {
        self.succeeded(opcode, 0, bindings::IB_WC_WITH_IMM);
    }

    /// Reports a successful receive request.
    #[inline]
    pub fn received(self, message: Received) {
        let flag = |set: bool, flag: u32| if set { flag } else { 0 };
        let flags = flag(message.has_grh, bindings::IB_WC_GRH)
            | flag(message.immediate.is_some(), bindings::IB_WC_WITH_IMM)
            | flag(message.checksum_ok, bindings::IB_WC_IP_CSUM_OK);
        // SAFETY: By the invariants.
        unsafe {
            (*self.raw).ex.imm_data = u32::from_ne_bytes(message.immediate.unwrap_or_default());
            (*self.raw).src_qp = message.source_qpn.0;
            (*self.raw).slid = message.source_lid.0.into();
            (*self.raw).pkey_index = message.pkey_index;
            (*self.raw).sl = message.sl;
            (*self.raw).dlid_path_bits = message.path_bits;
        }
        self.succeeded(message.opcode, message.length, flags);
    }

    /// Reports a failed or flushed request.
    #[inline]
    pub fn failed(self, status: CompletionStatus, vendor_error: u32) {
        // A success would have the consumer read fields that nobody has written.
        if status != CompletionStatus::Success {
            // SAFETY: By the invariants.
            unsafe {
                (*self.raw).status = status as u32;
                (*self.raw).vendor_err = vendor_error;
            }
        }
    }

    #[inline]
    fn succeeded(self, opcode: CompletionOpcode, length: u32, flags: u32) {
        // SAFETY: By the invariants.
        unsafe {
            (*self.raw).status = CompletionStatus::Success as u32;
            (*self.raw).opcode = opcode as u32;
            (*self.raw).byte_len = length;
            (*self.raw).wc_flags = flags as c_int;
        }
    }
}
