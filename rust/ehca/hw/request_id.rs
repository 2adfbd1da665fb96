// SPDX-License-Identifier: GPL-2.0

//! The IDs by which WQEs and CQEs name work requests.
//!
//! The adapter neither reports a full queue nor flushes one, and it echoes whatever ID an entry
//! has. So a consumer's ID never reaches it. It gets a [`RequestId`] instead, and a completion
//! counts only if that names a request which is still outstanding. Stale, repeated and invented
//! completions all fail that test.

use core::ops::DerefMut;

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

/// Names a request in a [`SrqSlots`]: its slot, and how often that slot had been used.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Ticket(u32);

impl Ticket {
    pub(crate) fn index(self) -> usize {
        usize::from(self.0 as u16)
    }
}

/// A place for one request in a [`SrqSlots`].
pub(crate) struct SrqSlot {
    taken: bool,
    uses: u16,
    next_free: u16,
}

impl SrqSlot {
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
pub(crate) struct SrqSlots<S> {
    slots: S,
    /// Past the last slot when all are taken.
    first_free: u16,
}

impl<S: DerefMut<Target = [SrqSlot]>> SrqSlots<S> {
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
