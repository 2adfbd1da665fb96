// SPDX-License-Identifier: GPL-2.0

//! Work requests, read in place from the consumer's list.

use crate::{
    bindings,
    wr::{
        anchor::{Anchor, Side},
        posted::Posted,
        request_ids::{QueueKey, RequestIds, Slots},
    },
};
use core::{marker::PhantomData, ptr, slice};
use kernel::prelude::*;
use support::inline::unpack;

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
#[derive(Clone, Copy)]
#[repr(C, packed)]
pub struct Packed<W>(pub(crate) W);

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
/// `next` is null or starts a list that was posted to the object of `anchor`. Each element is valid
/// until it is accepted, or `'a` ends.
/// `record`, if known, is that of `next`.
pub struct Requests<'a, W, T> {
    next: *const W,
    record: Option<Posted>,
    anchor: &'a Anchor,
    _borrow: PhantomData<(&'a W, *mut T)>,
}

/// The [`Link`] of a list of sends.
pub type RawSend = bindings::ib_send_wr;
/// The [`Link`] of a list of receives.
pub type RawReceive = bindings::ib_recv_wr;
/// The requests of one call of [`Verbs::post_send`](crate::Verbs::post_send).
pub type SendRequests<'a, T> = Requests<'a, RawSend, T>;
/// The requests of one call of [`Verbs::post_receive`](crate::Verbs::post_receive).
pub type ReceiveRequests<'a> = Requests<'a, RawReceive, ()>;

/// An element of a list of requests, for code that posts sends and receives alike.
pub trait Link: Sized {
    /// The work queue that takes such requests.
    const SIDE: Side;

    /// Returns the request's list of segments, and their number.
    fn list(this: &Packed<Self>) -> (*const bindings::ib_sge, c_int);

    /// Returns the next element or null, and the consumer's identifier.
    fn link(this: &Packed<Self>) -> (*const Self, u64);

    /// Returns the record of a request to `qp` with these `segments`.
    fn record(this: &Packed<Self>, qp: &Anchor, segments: &[Segment]) -> Posted;
}

/// Returns how many bytes a list holds.
#[inline]
fn total_length(segments: &[Segment]) -> u64 {
    let length = |segment| u64::from(unpack::<Segment>(segment).length);
    match segments {
        [only] => length(only),
        _ => segments.iter().map(length).fold(0, u64::wrapping_add),
    }
}

impl Link for bindings::ib_send_wr {
    const SIDE: Side = Side::Send;

    #[inline]
    fn list(this: &Packed<Self>) -> (*const bindings::ib_sge, c_int) {
        (unpack(this).0.sg_list, unpack(this).0.num_sge)
    }

    #[inline(always)]
    fn link(this: &Packed<Self>) -> (*const Self, u64) {
        let this = unpack(this);
        // SAFETY: Both members of the union are plain data.
        (this.0.next, unsafe { this.0.__bindgen_anon_1.wr_id })
    }

    #[inline(always)]
    fn record(this: &Packed<Self>, qp: &Anchor, segments: &[Segment]) -> Posted {
        const { assert!(Posted::SIGNALED == bindings::IB_SEND_SIGNALED as u32) };
        let this = unpack(this);
        let flags = this.0.send_flags as u32 | qp.rules.implied_flags;
        let opcode = this.0.opcode;
        match opcode {
            bindings::IB_WR_RDMA_READ if flags & Posted::SIGNALED != 0 => {
                Posted::inbound(total_length(segments))
            }
            _ => Posted::send(opcode, flags),
        }
    }
}

impl Link for bindings::ib_recv_wr {
    const SIDE: Side = Side::Receive;

    #[inline]
    fn list(this: &Packed<Self>) -> (*const bindings::ib_sge, c_int) {
        (unpack(this).0.sg_list, unpack(this).0.num_sge)
    }

    #[inline(always)]
    fn link(this: &Packed<Self>) -> (*const Self, u64) {
        let this = unpack(this);
        // SAFETY: Both members of the union are plain data.
        (this.0.next, unsafe { this.0.__bindgen_anon_1.wr_id })
    }

    #[inline(always)]
    fn record(_: &Packed<Self>, _: &Anchor, segments: &[Segment]) -> Posted {
        Posted::inbound(total_length(segments))
    }
}

impl<'a, W: Link, T> Requests<'a, W, T> {
    /// Has `post` work through a list, and tells the consumer how far it came.
    ///
    /// # Safety
    ///
    /// `first` starts a list that a consumer is posting to the object of `anchor`, on a device of
    /// `T`. `bad` is valid for writing.
    #[inline]
    pub(crate) unsafe fn post(
        first: *const W,
        bad: *mut *const W,
        anchor: &'a Anchor,
        post: impl FnOnce(&mut Requests<'_, W, T>) -> Result,
    ) -> c_int {
        // INVARIANT: By the caller's guarantee.
        let mut requests = Requests {
            next: first,
            record: None,
            anchor,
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

    /// Returns the first request, and whether it was posted to a datagram QP.
    #[inline]
    pub(crate) fn first_raw(&self) -> Option<(*const W, bool)> {
        self.first()
            .map(|_| (self.next, self.anchor.rules.datagrams))
    }

    /// Returns the work queue to which the list was posted.
    #[inline]
    pub(crate) fn queue(&self) -> QueueKey {
        (ptr::from_ref(self.anchor).addr(), W::SIDE)
    }

    /// Returns the segment of the first request, if that has exactly one, of at least a byte and
    /// less than 2 GiB. Most have, so a driver may want separate code for them.
    #[inline(always)]
    pub fn only_segment(&self) -> Option<Segment> {
        match self.segments() {
            [only] => Some(*unpack(only)).filter(|it| it.length as i32 > 0),
            _ => None,
        }
    }

    /// Returns whether every request has been accepted.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.next.is_null()
    }

    /// Accepts the first request, and stores its identifier in slot `index` of `ids`.
    ///
    /// Do this before the adapter can see the request, and after the last look at it: from now on
    /// it may complete, and be freed. Fails if there is no request or no such slot, or if `ids`
    /// belongs to another work queue.
    #[inline(always)]
    pub fn accept(&mut self, ids: &RequestIds, index: usize) -> Result {
        self.accept_in(ids.slots_of(self.queue()).ok_or(EINVAL)?, index)
    }

    /// Does what [`Self::accept`] does, with slots that were borrowed once for a batch.
    #[inline(always)]
    pub fn accept_in(&mut self, slots: Slots<'_>, index: usize) -> Result {
        self.read_ahead();
        let (posted, request) = (
            self.record.take().ok_or(EINVAL)?,
            self.first().ok_or(EINVAL)?,
        );
        let (next, id) = W::link(request);
        slots.store(self.queue(), index, id, posted)?;
        self.next = next;
        Ok(())
    }

    /// Reads now what [`Self::accept`] will record of the first request. That saves instructions
    /// where the caller has just matched its opcode, and is about to write to memory.
    #[inline(always)]
    pub fn read_ahead(&mut self) {
        if let (None, Some(request)) = (self.record, self.first()) {
            self.record = Some(W::record(request, self.anchor, self.segments()));
        }
    }

    /// Returns the segments of the first request.
    #[inline(always)]
    fn segments(&self) -> &[Segment] {
        let (list, count) = self.first().map_or((ptr::null(), 0), W::list);
        // SAFETY: The list is as valid as the request.
        unsafe { segments(list, count) }
    }

    /// Accepts all the requests and forgets them, so that none ever completes.
    #[inline]
    pub fn discard_all(&mut self) {
        self.next = ptr::null();
    }

    /// Accepts the requests that one doorbell announces: at least one, and no more than `most`.
    ///
    /// `append` accepts one, and is told whether that is the first. Returns its result for the
    /// first, and the count. Fails with the first request's error, or with [`ENOMEM`] if `most` is
    /// 0. A later request that is refused ends the batch, and so is the first of the next.
    #[inline(always)]
    pub fn batch<R>(
        &mut self,
        most: u32,
        mut append: impl FnMut(&mut Self, bool) -> Result<R>,
    ) -> Result<(R, u32)> {
        if most == 0 {
            return Err(ENOMEM);
        }
        self.record = None;
        let (first, mut count) = (append(self, true)?, 1);
        while !self.is_empty() && count != most && append(self, false).is_ok() {
            count = count.wrapping_add(1);
        }
        Ok((first, count))
    }

    /// Lends the list to a rare path that is not inlined. Passing `self` there would keep its
    /// fields out of registers on the common path too.
    #[inline(always)]
    pub fn aside<R>(&mut self, rare: impl FnOnce(&mut Requests<'_, W, T>) -> R) -> R {
        // INVARIANT: Only one of the two is in use at a time.
        self.record = None;
        let mut copy = Requests { ..*self };
        let result = rare(&mut copy);
        self.next = copy.next;
        result
    }
}

impl ReceiveRequests<'_> {
    /// Returns the first request that has not been accepted.
    #[inline]
    pub fn peek(&self) -> Option<ReceiveRequest<'_>> {
        self.first().map(ReceiveRequest)
    }

    /// Calls `write` with each segment of the first request. Fails if that does, or if there are
    /// over `most` of them.
    ///
    /// This is quicker than a loop over [`ReceiveRequest::segments`], since it also adds the
    /// lengths up for [`Self::accept`].
    #[inline(always)]
    pub fn scatter(&mut self, most: u32, mut write: impl FnMut(Segment) -> Result) -> Result {
        let (list, count) = Link::list(self.first().ok_or(EINVAL)?);
        if count > most as c_int {
            return Err(EINVAL);
        }
        let mut sum = 0u64;
        for index in 0..count {
            // SAFETY: The list is as valid as the request, and `index` is below its count.
            // `layout.rs` asserts that the two types are alike.
            let segment = *unpack(unsafe { &*list.add(index as usize).cast::<Segment>() });
            sum = sum.wrapping_add(segment.length.into());
            write(segment)?;
        }
        self.record = Some(Posted::inbound(sum));
        Ok(())
    }
}

/// Borrows a request's list of segments. A negative count gives none.
///
/// # Safety
///
/// If `count` is positive, `list` points to that many entries, which are valid for `'a`.
#[inline]
pub(crate) unsafe fn segments<'a>(list: *const bindings::ib_sge, count: c_int) -> &'a [Segment] {
    match count {
        ..=0 => &[],
        // SAFETY: By the caller's guarantee; `layout.rs` asserts that the two types are alike.
        _ => unsafe { slice::from_raw_parts(list.cast(), count as usize) },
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
        unsafe { segments(unpack(self.0).0.sg_list, unpack(self.0).0.num_sge) }
    }
}
