// SPDX-License-Identifier: GPL-2.0

//! The send and the receive queue of a QP.

use crate::{
    abi::{
        hcall::{GrantedQueue, QueueType},
        wqe::{self, Header},
    },
    hypervisor::RegisterPage,
    logic::ledger::{Ledger, RequestId},
    notifier::Notifier,
    resource::{Resource, Ring},
};
use kernel::{prelude::*, sync::Arc};
use rdma::{CompletionOpcode, CompletionStatus, Completions, RequestIds, Segment, WrId};
use support::barrier;

/// One of the two work queues. The value is the offset of its doorbell.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    Send = 0x20,
    Receive = 0x30,
}

/// What becomes of new requests.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    /// They are refused.
    Closed,
    /// They are written, but the adapter would lose a doorbell now.
    Held,
    /// They go to the adapter.
    Open,
    /// The adapter has stopped, and they complete as flushed.
    Flushing,
}

/// A ring of work queue entries, with its doorbell.
pub(crate) struct WqeRing {
    ring: Ring,
    side: Side,
    registers: Arc<RegisterPage>,
    /// Entries that no doorbell has announced.
    unrung: u16,
    /// How many requests may be outstanding. One entry always stays unused.
    pub(crate) capacity: u16,
    /// How many segments a request may have.
    pub(crate) segments: u32,
}

/// What a [`WqeRing`] must hold.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub(crate) requests: u16,
    pub(crate) segments: u32,
    /// The scatter/gather entries whose room is not the consumer's to use.
    pub(crate) hidden_segments: u32,
}

impl WqeRing {
    /// Registers the pages of a ring. `last` says that the resource has no further ring.
    pub(crate) fn new(
        resource: &mut Resource,
        registers: &Arc<RegisterPage>,
        side: Side,
        (wanted, granted): (Shape, GrantedQueue),
        last: bool,
    ) -> Result<Self> {
        let size = wqe::entry_size(granted.sges)
            .filter(|_| granted.sges >= wanted.segments + wanted.hidden_segments)
            .ok_or_else(|| resource.implausible(fmt!("room for {} SGEs", granted.sges)))?;
        let queue = match side {
            Side::Send => QueueType::Default,
            Side::Receive => QueueType::Receive,
        };
        let entries = (u32::from(wanted.requests) + 1, granted.ring);
        let ring = resource.add_ring(queue, entries, size, last)?;
        let usable = ring.entries().min(granted.ring.entries as usize);
        Ok(Self {
            ring,
            side,
            registers: registers.clone(),
            unrung: 0,
            capacity: u16::try_from(usable.saturating_sub(1))?.max(wanted.requests),
            segments: granted.sges - wanted.hidden_segments,
        })
    }

    /// Writes the next entry, which the adapter ignores until [`Self::commit`] and a doorbell.
    pub(crate) fn write(&self, id: RequestId, mut header: Header, segments: &[Segment]) -> Result {
        if segments.len() > self.segments as usize {
            return Err(EINVAL);
        }
        header.set_request_id(id.encode());
        header.set_sge_count(segments.len() as u8);
        let entry = self.ring.entry(self.ring.position())?;
        entry.write_bytes(0, header.bytes())?;
        for (index, segment) in segments.iter().enumerate() {
            let sge = wqe::sge(segment.address, segment.lkey, segment.length);
            entry.write_bytes(header.bytes().len() + index * wqe::SGE_SIZE, &sge)?;
        }
        Ok(())
    }

    pub(crate) fn commit(&mut self) {
        self.ring.advance();
        self.unrung = self.unrung.saturating_add(1);
    }

    /// Tells the adapter of the entries committed since the last time, if there are any.
    pub(crate) fn ring_doorbell(&mut self) {
        if self.unrung != 0 {
            self.ring_doorbell_regardless();
        }
    }

    fn ring_doorbell_regardless(&mut self) {
        let count = core::mem::take(&mut self.unrung).into();
        barrier::mb();
        match self.side {
            Side::Send => self.registers.write_be64(Side::Send as usize, count),
            Side::Receive => self.registers.write_be64(Side::Receive as usize, count),
        }
    }
}

/// What the driver remembers of a request.
#[derive(Clone, Copy)]
pub(crate) struct Posted {
    /// Where the consumer's identifier is; `None` for a request of the driver's own.
    slot: Option<u16>,
    pub(crate) opcode: CompletionOpcode,
    pub(crate) has_immediate: bool,
    /// The bytes in its segments.
    pub(crate) length: u32,
}

/// The bytes in a list of segments. No message is so long that the limit matters.
pub(crate) fn total_length(segments: &[Segment]) -> u32 {
    let lengths = segments.iter().map(|segment| segment.length);
    lengths.fold(0, u32::saturating_add)
}

/// A work queue whose requests complete in order.
pub(crate) struct WorkQueue {
    pub(crate) ring: WqeRing,
    ledger: Ledger<Posted, KVVec<Option<Posted>>>,
    ids: RequestIds,
    mode: Mode,
    /// The last request for which the adapter still owes a CQE, though it has stopped.
    last_owed: Option<u64>,
    /// That of the CQ on which the requests complete.
    notifier: Arc<Notifier>,
}

impl WorkQueue {
    /// `ids` must have a slot for each request that `ring` has capacity for.
    pub(crate) fn new(ring: WqeRing, ids: RequestIds, notifier: &Arc<Notifier>) -> Result<Self> {
        let slots = KVVec::from_elem(None, ring.capacity.into(), GFP_KERNEL)?;
        Ok(Self {
            ring,
            ledger: Ledger::new(slots),
            ids,
            mode: Mode::Closed,
            last_owed: None,
            notifier: notifier.clone(),
        })
    }

    pub(crate) fn outstanding(&self) -> usize {
        self.ledger.outstanding()
    }

    /// Whether the request that [`Self::commit`] gave this number is outstanding.
    pub(crate) fn is_outstanding(&self, serial: u64) -> bool {
        self.ledger.contains(serial)
    }

    /// Writes the WQE of a request. [`Self::commit`] adds it to the queue.
    pub(crate) fn write(
        &self,
        header: Header,
        segments: &[Segment],
        opcode: CompletionOpcode,
    ) -> Result<Posted> {
        if self.mode == Mode::Closed {
            return Err(EINVAL);
        }
        let serial = self.ledger.vacancy().ok_or(ENOMEM)?;
        let has_immediate = header.has_immediate();
        let id = match self.ring.side {
            Side::Send => RequestId::Send(serial),
            Side::Receive => RequestId::Receive(serial),
        };
        self.ring.write(id, header, segments)?;
        Ok(Posted {
            slot: None,
            opcode,
            has_immediate,
            length: total_length(segments),
        })
    }

    /// Adds the request that was written last, and returns its serial number. [`Self::submit`]
    /// must follow.
    ///
    /// `accept` files the consumer's identifier in the given slot, and says whether there is one.
    pub(crate) fn commit(
        &mut self,
        written: Posted,
        accept: impl FnOnce(&RequestIds, usize) -> Result<bool>,
    ) -> Result<u64> {
        let serial = self.ledger.vacancy().ok_or(ENOMEM)?;
        let slot = self.slot(serial);
        let slot = accept(&self.ids, slot.into())?.then_some(slot);
        self.ring.commit();
        self.ledger.push(Posted { slot, ..written });
        Ok(serial)
    }

    fn slot(&self, serial: u64) -> u16 {
        (serial % u64::from(self.ring.capacity)) as u16
    }

    /// Sets the posted requests on their way.
    pub(crate) fn submit(&mut self) {
        match self.mode {
            Mode::Open => self.ring.ring_doorbell(),
            _ => self.request_flush(),
        }
    }

    /// A queue that is flushing leaves that mode only by being closed, which empties it.
    pub(crate) fn set_mode(&mut self, mode: Mode) {
        if mode == Mode::Closed {
            self.ledger.clear();
            self.ids.clear();
            self.ring.ring.rewind();
            self.ring.unrung = 0;
        } else if self.mode == Mode::Flushing {
            return;
        }
        self.mode = mode;
        self.submit();
    }

    /// Notes the DMA address of the first WQE that the stopped adapter has not taken. Nothing is
    /// flushed until the CQEs of those before it have come, or this is called with `None`.
    pub(crate) fn set_stop_position(&mut self, address: Option<u64>) {
        let untaken = address.and_then(|address| self.ring.ring.distance_from(address));
        self.last_owed = untaken.and_then(|untaken| {
            let mut taken = self.ledger.all_but(untaken);
            taken.rfind(|&serial| self.ids.is_awaited(self.slot(serial).into()))
        });
        self.request_flush();
    }

    fn may_flush(&self) -> bool {
        let owed = self
            .last_owed
            .is_some_and(|serial| self.is_outstanding(serial));
        self.mode == Mode::Flushing && self.outstanding() != 0 && !owed
    }

    fn request_flush(&self) {
        if self.may_flush() {
            self.notifier.request_flush();
        }
    }

    /// Takes the request that a completion names, if it is outstanding and a consumer's.
    pub(crate) fn complete(&mut self, serial: u64) -> Option<(Posted, Option<WrId<'_>>)> {
        // Only unsignaled sends may be passed over.
        let mut older = (0..serial).rev().take_while(|&n| self.ledger.contains(n));
        if older.any(|n| self.ids.is_awaited(self.slot(n).into())) {
            return None;
        }
        let posted = self.ledger.complete(serial)?;
        if self.last_owed.take_if(|owed| *owed <= serial).is_some() {
            self.request_flush();
        }
        let id = posted.slot.and_then(|slot| self.ids.take(slot.into()));
        Some((posted, id))
    }

    /// If the queue is flushing, completes its requests for as long as `may_go_on` agrees.
    ///
    /// Returns whether nothing is left that can be flushed now.
    pub(crate) fn flush(
        &mut self,
        completions: &mut Completions<'_>,
        may_go_on: impl Fn() -> bool,
    ) -> bool {
        while self.may_flush() {
            if completions.is_full() || !may_go_on() {
                return false;
            }
            let slot = self.ledger.pop().and_then(|posted| posted.slot);
            let id = slot.and_then(|slot| self.ids.take(slot.into()));
            if let Some(completion) = id.and_then(|id| completions.push(id)) {
                completion.failed(CompletionStatus::Flushed, 0);
            }
        }
        true
    }

    /// Marks the failed send at the DMA address `failed`, and all behind it, to complete as flushed.
    ///
    /// The queue is then held until [`Self::resume_purged`].
    pub(crate) fn purge_from(&mut self, failed: u64) -> Result {
        let ring = &self.ring.ring;
        let first = ring.index_of(failed).ok_or(EIO)?;
        let count = ring.distance_from(failed).ok_or(EIO)?;
        // The failed send itself may have been polled already.
        if count == 0 || count > self.outstanding() + 1 {
            return Err(EIO);
        }
        for index in first..first + count {
            ring.entry(index)?
                .write_bytes(wqe::PURGE_AT, &wqe::PURGED)?;
        }
        // The adapter fetches the failed entry again unasked. The ledger drops its second completion.
        self.ring.unrung = u16::try_from(count - 1)?;
        self.mode = Mode::Held;
        Ok(())
    }

    pub(crate) fn resume_purged(&mut self) {
        self.mode = Mode::Open;
        self.ring.ring_doorbell_regardless();
    }
}
