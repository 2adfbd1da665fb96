// SPDX-License-Identifier: GPL-2.0

//! Work requests, read in place from the consumer's list.

use crate::{
    bindings,
    wr::request_ids::{Posted, QueueKey, RequestIds},
};
use core::{marker::PhantomData, slice};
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
/// `next` is null or starts a list that was posted to the work queue `queue`. Each element is valid
/// until it is accepted, or `'a` ends. `datagrams` says whether they are sends on a datagram QP.
/// `length`, if known, is how many bytes `next` can take in.
pub struct Requests<'a, W, T> {
    next: *const W,
    length: Option<u32>,
    queue: QueueKey,
    datagrams: bool,
    _borrow: PhantomData<(&'a W, *mut T)>,
}

/// The requests of one call of [`Verbs::post_send`](crate::Verbs::post_send).
pub type SendRequests<'a, T> = Requests<'a, bindings::ib_send_wr, T>;
/// The requests of one call of [`Verbs::post_receive`](crate::Verbs::post_receive).
pub type ReceiveRequests<'a> = Requests<'a, bindings::ib_recv_wr, ()>;

/// An element of a list of requests.
pub trait Link: Sized {
    /// Returns the next element or null, the consumer's identifier, and what the request asks for.
    /// `length` is how many bytes the request can take in, if that is known already.
    ///
    /// # Safety
    ///
    /// A consumer is posting the request.
    unsafe fn read(this: &Packed<Self>, length: Option<u32>) -> (*const Self, u64, Posted);
}

/// Returns how many bytes a list holds. The sum saturates, at a length that no message can have.
#[inline]
fn total_length(segments: &[Segment]) -> u32 {
    match segments {
        [only] => unpack(only).length,
        _ => segments
            .iter()
            .fold(0, |sum, segment| sum.saturating_add(unpack(segment).length)),
    }
}

impl Link for bindings::ib_send_wr {
    #[inline]
    unsafe fn read(this: &Packed<Self>, length: Option<u32>) -> (*const Self, u64, Posted) {
        let this = &*unpack(this);
        // SAFETY: The list is as valid as the request.
        let sum = || total_length(unsafe { segments(this.0.sg_list, this.0.num_sge) });
        let length = match this.0.opcode {
            bindings::IB_WR_RDMA_READ => length.unwrap_or_else(sum),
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
    unsafe fn read(this: &Packed<Self>, length: Option<u32>) -> (*const Self, u64, Posted) {
        let length = length.unwrap_or_else(|| total_length(ReceiveRequest(this).segments()));
        let (this, posted) = (unpack(this), Posted::receive(length));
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
            length: None,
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

    /// Returns the first request, and whether it was posted to the send queue of a datagram QP.
    #[inline]
    pub(crate) fn first_raw(&self) -> Option<(*const W, bool)> {
        self.first().map(|_| (self.next, self.datagrams))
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
    #[inline]
    pub fn accept(&mut self, ids: &RequestIds, index: usize) -> Result {
        let length = self.length.take();
        // SAFETY: By the invariants.
        let (next, id, posted) = unsafe { W::read(self.first().ok_or(EINVAL)?, length) };
        ids.store(self.queue, index, id, posted)?;
        self.next = next;
        Ok(())
    }

    /// Spares the next [`Self::accept`] its test for an RDMA read, if these are a datagram QP's
    /// sends. That pays in code which serves only such QPs.
    #[inline]
    pub fn expect_datagram(&mut self) {
        self.length = self.datagrams.then_some(0);
    }

    /// Accepts all the requests and forgets them, so that none ever completes.
    #[inline]
    pub fn discard_all(&mut self) {
        self.next = core::ptr::null();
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
        let (first, mut count) = (append(self, true)?, 1);
        while !self.is_empty() && count != most && append(self, false).is_ok() {
            count = count.wrapping_add(1);
        }
        Ok((first, count))
    }

    /// Lends the list to a rare path that is not inlined. Passing `self` there would keep its
    /// fields out of registers on the common path too.
    #[inline]
    pub fn aside<R>(&mut self, rare: impl FnOnce(&mut Requests<'_, W, T>) -> R) -> R {
        // INVARIANT: Only one of the two is in use at a time.
        self.length = None;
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
        let request = self.first().ok_or(EINVAL)?;
        let (list, count) = (unpack(request).0.sg_list, unpack(request).0.num_sge);
        if count > most as c_int {
            return Err(EINVAL);
        }
        let mut visit = |index: usize| {
            // SAFETY: The list is as valid as the request, and `index` is below its count.
            // `layout.rs` asserts that the two types are alike.
            let segment = *unpack(unsafe { &*list.add(index).cast::<Segment>() });
            write(segment).map(|()| segment.length)
        };
        // Most lists have one segment, and deserve no loop.
        self.length = Some(if count == 1 {
            visit(0)?
        } else {
            let mut sum = 0u64;
            for index in 0..count.max(0) as usize {
                sum = sum.wrapping_add(visit(index)?.into());
            }
            sum.try_into().unwrap_or(u32::MAX)
        });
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
    // SAFETY: By the caller's guarantee; `layout.rs` asserts that the two types are alike.
    let first = |count| unsafe { slice::from_raw_parts(list.cast(), count) };
    // A single segment is tested for first, so that the compiler can merge this test with the
    // driver's own fast path.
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
        unsafe { segments(unpack(self.0).0.sg_list, unpack(self.0).0.num_sge) }
    }
}
