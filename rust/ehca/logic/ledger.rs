// SPDX-License-Identifier: GPL-2.0

//! The driver's own record of outstanding work requests.
//!
//! The adapter neither reports a full queue nor flushes one, and it echoes whatever ID an entry
//! has. So a consumer's ID never reaches it. It gets a [`RequestId`] instead, and a completion
//! counts only if that names a request which is still outstanding. Stale, repeated and invented
//! completions all fail that test.

use core::{
    marker::PhantomData,
    ops::{DerefMut, Range},
};

/// What the adapter is given as the ID of a work request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RequestId {
    /// The serial number of a send.
    Send(u64),
    /// The serial number of a receive.
    Receive(u64),
    /// A receive on the shared queue that has this token.
    Shared { srq: u32, ticket: Ticket },
}

impl RequestId {
    const KIND_SHIFT: u32 = 62;
    const SERIAL: u64 = (1 << Self::KIND_SHIFT) - 1;

    /// Of a token, 30 bits are kept.
    pub(crate) fn encode(self) -> u64 {
        let (kind, rest) = match self {
            Self::Send(serial) => (1, serial),
            Self::Receive(serial) => (2, serial),
            Self::Shared { srq, ticket } => (3, (u64::from(srq) << 32) | u64::from(ticket.0)),
        };
        (kind << Self::KIND_SHIFT) | (rest & Self::SERIAL)
    }

    pub(crate) fn decode(id: u64) -> Option<Self> {
        let rest = id & Self::SERIAL;
        match id >> Self::KIND_SHIFT {
            1 => Some(Self::Send(rest)),
            2 => Some(Self::Receive(rest)),
            3 => Some(Self::Shared {
                srq: (rest >> 32) as u32,
                ticket: Ticket(rest as u32),
            }),
            _ => None,
        }
    }
}

/// Requests that complete in order. Serial numbers are never used twice, not even after a reset.
pub(crate) struct Ledger<T, S> {
    slots: S,
    /// The serial number of the oldest outstanding request.
    oldest: u64,
    /// The serial number of the next request.
    next: u64,
    _request: PhantomData<T>,
}

impl<T, S: DerefMut<Target = [Option<T>]>> Ledger<T, S> {
    /// `slots` must all be empty, and limit how many requests may be outstanding.
    pub(crate) fn new(slots: S) -> Self {
        Self {
            slots,
            oldest: 0,
            next: 0,
            _request: PhantomData,
        }
    }

    pub(crate) fn outstanding(&self) -> usize {
        (self.next - self.oldest) as usize
    }

    pub(crate) fn contains(&self, serial: u64) -> bool {
        (self.oldest..self.next).contains(&serial)
    }

    /// The serial number that the next request will get, or `None` if there is no room for one.
    pub(crate) fn vacancy(&self) -> Option<u64> {
        (self.outstanding() < self.slots.len()).then_some(self.next)
    }

    /// The serial numbers of the outstanding requests but the `newest`, oldest first.
    pub(crate) fn all_but(&self, newest: usize) -> Range<u64> {
        self.oldest..self.next.saturating_sub(newest as u64)
    }

    fn slot(&mut self, serial: u64) -> Option<&mut Option<T>> {
        let index = serial.checked_rem(self.slots.len() as u64)?;
        self.slots.get_mut(index as usize)
    }

    /// Records a request under the number that [`Self::vacancy`] gave.
    pub(crate) fn push(&mut self, request: T) {
        if let Some(slot) = self.vacancy().and_then(|serial| self.slot(serial)) {
            *slot = Some(request);
            self.next += 1;
        }
    }

    /// Removes the oldest request.
    pub(crate) fn pop(&mut self) -> Option<T> {
        let request = self.slot(self.oldest)?.take()?;
        self.oldest += 1;
        Some(request)
    }

    /// Removes the request `serial`, if it is outstanding, and forgets the older ones: those were
    /// unsignalled and have succeeded.
    pub(crate) fn complete(&mut self, serial: u64) -> Option<T> {
        if !self.contains(serial) {
            return None;
        }
        while self.oldest < serial {
            self.pop()?;
        }
        self.pop()
    }

    pub(crate) fn clear(&mut self) {
        while self.pop().is_some() {}
    }
}

/// Names a request in a [`Pool`]: its slot, and how often that slot had been used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ticket(u32);

impl Ticket {
    pub(crate) fn index(self) -> usize {
        usize::from(self.0 as u16)
    }
}

/// A place for one request in a [`Pool`].
pub(crate) struct PoolSlot {
    taken: bool,
    uses: u16,
    next_free: u16,
}

impl PoolSlot {
    /// The slot that goes at `index`.
    pub(crate) fn new(index: u16) -> Self {
        Self {
            taken: false,
            uses: 0,
            next_free: index.saturating_add(1),
        }
    }
}

/// Requests that complete in any order, as those of a shared receive queue do.
pub(crate) struct Pool<S> {
    slots: S,
    /// Past the last slot when all are taken.
    first_free: u16,
}

impl<S: DerefMut<Target = [PoolSlot]>> Pool<S> {
    /// `slots` must be new, in order, and at most `u16::MAX`.
    pub(crate) fn new(slots: S) -> Self {
        Self {
            slots,
            first_free: 0,
        }
    }

    /// The ticket that the next request will get, or `None` if there is no room for one.
    pub(crate) fn vacancy(&self) -> Option<Ticket> {
        let slot = self.slots.get(usize::from(self.first_free))?;
        Some(Ticket(
            (u32::from(slot.uses) << 16) | u32::from(self.first_free),
        ))
    }

    /// Records a request under the ticket that [`Self::vacancy`] gave.
    pub(crate) fn take_vacancy(&mut self) {
        if let Some(slot) = self.slots.get_mut(usize::from(self.first_free)) {
            slot.taken = true;
            self.first_free = slot.next_free;
        }
    }

    /// Frees the slot of a request, if it was outstanding.
    pub(crate) fn release(&mut self, ticket: Ticket) -> Option<()> {
        let uses = (ticket.0 >> 16) as u16;
        let slot = self.slots.get_mut(ticket.index())?;
        (slot.taken && slot.uses == uses).then_some(())?;
        slot.taken = false;
        slot.uses = uses.wrapping_add(1);
        slot.next_free = core::mem::replace(&mut self.first_free, ticket.0 as u16);
        Some(())
    }
}

/// Says when a reliable connection needs an empty RDMA read.
///
/// Once a QP has issued a read, the hardware needs another at least every few million packets.
#[derive(Default)]
pub(crate) struct ReadKeepAlive {
    /// The messages and packets sent since the last read, if there has been one.
    since_read: Option<(u64, u64)>,
}

impl ReadKeepAlive {
    const PACKETS: u64 = 2_000_000;

    pub(crate) fn note_read(&mut self) {
        self.since_read = Some((0, 0));
    }

    pub(crate) fn note_message(&mut self, bytes: u64, mtu: u32) {
        if let Some((messages, packets)) = &mut self.since_read {
            *messages += 1;
            *packets += bytes / u64::from(mtu.max(1)) + 1;
        }
    }

    /// Waiting for more than `depth` messages ensures that a queue holds one such read at most.
    pub(crate) fn is_due(&self, depth: u32) -> bool {
        self.since_read
            .is_some_and(|(messages, packets)| messages > depth.into() && packets > Self::PACKETS)
    }
}
