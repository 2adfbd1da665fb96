// SPDX-License-Identifier: GPL-2.0

//! The ordinary and the notification event queues, and their interrupts.

use crate::hcall::{Call, Kind, Outcome, Refusal, require, status, unknown};
use crate::layout::{bit, ending_at};
use crate::ring::Ring;
use crate::{Ehca, FIRST_SOURCE, SOURCES};

const ORDINARY: u64 = bit(7) | Kind::Eq as u64;
const NOTIFICATION: u64 = bit(0) | Kind::Eq as u64;
const MAX_ENTRIES: u64 = 1 << 20;

/// What an entry of the ordinary queue reports: its bits 1 to 7.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Cause {
    PathMigrated = 0x02,
    Established = 0x03,
    Drained = 0x04,
    QpError = 0x05,
    CqError = 0x07,
    SrqLimit = 0x15,
    Completion = 0x40,
}

/// Codes of the notification queue.
pub(crate) mod notice {
    pub const AVAILABILITY: u8 = 0x30;
    pub const CHANGE: u8 = 0x31;
    pub const MALFUNCTION: u8 = 0x32;
    pub const REREGISTER: u8 = 0x34;
    /// The detail of an available port, a disruptive change and a request to reregister.
    pub const FLAG: u8 = 0x80;
}

#[derive(Debug)]
pub(crate) struct EventQueue {
    pub ring: Ring,
    pub is_notification: bool,
    pub source: u16,
    /// A notification queue has interrupted, and will not again before `H_RESET_EVENTS`.
    masked: bool,
    /// Entries written since the driver last showed that it reads the queue.
    backlog: u64,
}

/// Where the events of a QP or a CQ go, and how they name it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Affiliation {
    pub eq: u64,
    pub number: u32,
    pub token: u32,
}

impl Ehca {
    pub(crate) fn allocate_eq(&mut self, call: &mut Call) -> Outcome {
        let [controls, entries] = [call.r[5], call.r[6]];
        call.ends_at(6)?;
        require!(
            [ORDINARY, NOTIFICATION].contains(&controls),
            status::PARAMETER,
            "{controls:#x} is no kind of event queue"
        );
        require!(
            (1..=MAX_ENTRIES).contains(&entries),
            status::NOT_ENOUGH_RESOURCES
        );
        let is_notification = controls == NOTIFICATION;
        require!(
            !is_notification || self.find_eq(true).is_none(),
            status::NOT_ENOUGH_RESOURCES
        );
        let source = (0..SOURCES)
            .find(|&source| self.eqs.values().all(|eq| eq.source != source))
            .ok_or(status::NOT_ENOUGH_RESOURCES)?;

        let handle = Kind::Eq.handle(self.new_number(Kind::Eq));
        let ring = Ring::new(entries, 8);
        call.out[4] = handle;
        call.out[7] = entries;
        call.out[8] = ring.page_count();
        call.out[9] = u64::from(FIRST_SOURCE) + u64::from(source);
        self.eqs.insert(
            handle,
            EventQueue {
                ring,
                is_notification,
                source,
                masked: false,
                backlog: 0,
            },
        );
        Ok(())
    }

    pub(crate) fn free_eq(&mut self, handle: u64) -> Outcome {
        require!(
            self.cqs.values().all(|cq| cq.events.eq != handle),
            status::RESOURCE
        );
        require!(
            self.qps.values().all(|qp| qp.body.events.eq != handle),
            status::RESOURCE
        );
        self.eqs
            .remove(&handle)
            .map(drop)
            .ok_or_else(|| unknown("event queue", handle))
    }

    /// Checks the event queue that a new QP or CQ names.
    pub(crate) fn check_eq(&self, handle: u64) -> Outcome {
        let usable = self
            .eqs
            .get(&handle)
            .is_some_and(|eq| !eq.is_notification && eq.ring.is_complete());
        require!(
            usable,
            status::EQ_PARM,
            "{handle:#x} is no ordinary event queue with all its pages"
        );
        Ok(())
    }

    /// The handle of the oldest queue of one kind.
    pub(crate) fn find_eq(&self, notification: bool) -> Option<u64> {
        self.eqs
            .iter()
            .find(|(_, eq)| eq.is_notification == notification)
            .map(|(&handle, _)| handle)
    }

    /// Entries written while the interrupt was masked raise none now: the driver must look again.
    pub(crate) fn reset_events(&mut self, call: &mut Call) -> Outcome {
        let [handle, mask] = [call.r[5], call.r[6]];
        let eq = self
            .eqs
            .get_mut(&handle)
            .filter(|eq| eq.is_notification)
            .ok_or_else(|| unknown("notification queue", handle))?;
        require!(
            mask == u64::MAX,
            status::MASK_PARM,
            "the mask {mask:#x} is not all ones"
        );
        eq.masked = false;
        self.note_reader(handle);
        self.post_random_notices();
        Ok(())
    }

    /// The adapter never learns how far the driver has read. So whatever a driver does only while
    /// it drains a queue stands for its having read all of it.
    pub(crate) fn note_reader(&mut self, handle: u64) {
        if let Some(eq) = self.eqs.get_mut(&handle) {
            eq.backlog = 0;
        }
    }

    fn eq_of_token(&self, token: u64) -> Outcome<u64> {
        let owns = |eq: &EventQueue| u64::from(FIRST_SOURCE) + u64::from(eq.source) == token;
        let found = self.eqs.iter().find(|(_, eq)| owns(eq));
        found.map(|(&handle, _)| handle).ok_or_else(|| {
            Refusal::misuse(
                status::PARAMETER,
                format!("no event queue has the interrupt source {token:#x}"),
            )
        })
    }

    pub(crate) fn query_interrupt(&mut self, call: &mut Call) -> Outcome {
        let handle = self.eq_of_token(call.r[5])?;
        self.note_reader(handle);
        if !self.eqs[&handle].is_notification {
            self.post_random_events();
        }
        Ok(())
    }

    pub(crate) fn end_of_interrupt(&mut self, call: &mut Call) -> Outcome {
        /// The priority that the processor returns to: the lowest.
        const PRIORITY: u64 = 0xff00_0000;
        self.note_reader(self.eq_of_token(call.r[4] ^ PRIORITY)?);
        Ok(())
    }

    pub(crate) fn raise(&mut self, whose: Affiliation, cause: Cause) {
        let entry =
            ending_at(7, cause as u8) | ending_at(31, whose.number) | u64::from(whose.token);
        self.post(whose.eq, [entry]);
    }

    pub(crate) fn notify(&mut self, code: u8, port: u8, detail: u8) {
        if let Some(handle) = self.find_eq(true) {
            self.post(
                handle,
                [ending_at(7, code) | ending_at(15, port) | ending_at(23, detail)],
            );
        }
    }

    /// Writes entries, then interrupts once.
    pub(crate) fn post(&mut self, handle: u64, entries: impl IntoIterator<Item = u64>) {
        let Some(eq) = self.eqs.get_mut(&handle) else {
            return;
        };
        let mut written = false;
        for entry in entries {
            if !eq.ring.push(&mut self.bus, &mut entry.to_be_bytes(), 0) {
                continue;
            }
            written = true;
            if eq.backlog == eq.ring.capacity() {
                self.bus.inexcusable.push(format!(
                    "event queue {handle:#x} is overrun: all its {} entries are unread",
                    std::mem::take(&mut eq.backlog)
                ));
            }
            eq.backlog += 1;
        }
        if !written || eq.masked {
            return;
        }
        eq.masked = eq.is_notification;
        if !eq.is_notification && self.faults.interrupts_to_lose > 0 {
            self.faults.interrupts_to_lose -= 1;
            self.counters.lost_interrupts += 1;
        } else {
            self.counters.interrupts += 1;
            self.bus.partition.interrupt(eq.source);
        }
    }
}
