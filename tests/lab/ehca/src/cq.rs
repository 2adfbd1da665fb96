// SPDX-License-Identifier: GPL-2.0

//! Completion queues.

use crate::Ehca;
use crate::board::MAX_CQ_ENTRIES;
use crate::events::{Affiliation, Cause};
use crate::hcall::{Call, Kind, Outcome, require, status, unknown};
use crate::layout::{PAGE, bit};
use crate::registers::Owner;
use crate::ring::Ring;

/// A completion, without its toggle.
pub(crate) type Cqe = [u8; 64];

const TOGGLE_AT: usize = 0x3b;
/// Drivers ask for this many entries more than they offer.
const SPARE_ENTRIES: u64 = 20;

const FREE_COUNT: u64 = 0x30;
const CONSUMED: u64 = 0x38;
const EVENT_PENDING: u64 = 0x40;
const ARM_SOLICITED: u64 = 0x58;
const ARM_NEXT: u64 = 0x60;

#[derive(Debug)]
pub(crate) struct CompletionQueue {
    pub ring: Ring,
    pub events: Affiliation,
    /// It has overflowed, and takes nothing more.
    pub failed: bool,
    pub entries: u64,
    pub unread: u64,
    armed_solicited: bool,
    armed_next: bool,
    /// The driver has not yet acknowledged the last event.
    event_pending: bool,
    /// Another event waits for that.
    event_owed: bool,
}

impl Ehca {
    pub(crate) fn cq(&self, handle: u64) -> Outcome<&CompletionQueue> {
        self.cqs.get(&handle).ok_or_else(|| unknown("CQ", handle))
    }

    pub(crate) fn allocate_cq(&mut self, call: &mut Call) -> Outcome {
        let [controls, eq, token, entries] = [call.r[5], call.r[6], call.r[7], call.r[8]];
        call.ends_at(8)?;
        require!(
            controls == Kind::Cq as u64,
            status::PARAMETER,
            "reserved bits are set in {controls:#x}"
        );
        require!(
            token <= u32::MAX.into(),
            status::TOKEN_PARM,
            "the token {token:#x} is too wide"
        );
        require!(
            (1..=MAX_CQ_ENTRIES + SPARE_ENTRIES).contains(&entries),
            status::PARAMETER
        );
        self.check_eq(eq)?;

        // The CQ's number, which is the low 16 bits of its handle, is that of its register page.
        let serial = u64::from(self.new_number(Kind::Cq));
        let handle_for = |page: u64| Kind::Cq.handle((serial << 16) | page);
        let page = self
            .register_pages
            .take(|page| Owner::Cq(handle_for(page)))?;
        let ring = Ring::new(entries, size_of::<Cqe>() as u64);
        call.out[4] = handle_for(page);
        call.out[7] = entries;
        call.out[8] = ring.page_count();
        call.out[9] = page * PAGE;
        let cq = CompletionQueue {
            ring,
            events: Affiliation {
                eq,
                number: page as u32,
                token: token as u32,
            },
            failed: false,
            entries,
            unread: 0,
            armed_solicited: false,
            armed_next: false,
            event_pending: false,
            event_owed: false,
        };
        self.cqs.insert(handle_for(page), cq);
        Ok(())
    }

    pub(crate) fn free_cq(&mut self, handle: u64, force: u64) -> Outcome {
        let failed = self.cq(handle)?.failed;
        require!(
            force <= 1,
            status::PARAMETER,
            "{force:#x} is no value of the force flag"
        );
        require!(
            !self.qps.values().any(|qp| qp.body.uses_cq(handle)),
            status::RESOURCE
        );
        require!(!failed || force == 1, status::R_STATE);
        self.cqs.remove(&handle);
        self.register_pages.release(Owner::Cq(handle));
        Ok(())
    }

    /// Adds a completion. `urgent` says that it is solicited or a failure.
    pub(crate) fn complete(&mut self, handle: u64, mut cqe: Cqe, urgent: bool) {
        let Some(cq) = self.cqs.get_mut(&handle).filter(|cq| !cq.failed) else {
            return;
        };
        if cq.unread == cq.entries {
            return self.fail_cq(handle);
        }
        cq.unread += u64::from(cq.ring.push(&mut self.bus, &mut cqe, TOGGLE_AT));
        if cq.armed_next || (cq.armed_solicited && urgent) {
            cq.armed_next = false;
            cq.armed_solicited = false;
            cq.event_owed = true;
            self.pay_event(handle);
        }
    }

    fn pay_event(&mut self, handle: u64) {
        if let Some(cq) = self
            .cqs
            .get_mut(&handle)
            .filter(|cq| cq.event_owed && !cq.event_pending)
        {
            cq.event_owed = false;
            cq.event_pending = true;
            let events = cq.events;
            self.raise(events, Cause::Completion);
        }
    }

    pub(crate) fn fail_cq(&mut self, handle: u64) {
        if let Some(cq) = self.cqs.get_mut(&handle) {
            cq.failed = true;
            let events = cq.events;
            self.raise(events, Cause::CqError);
        }
    }

    pub(crate) fn read_cq_register(&self, handle: u64, register: u64) -> Result<u64, String> {
        let cq = self.cqs.get(&handle).ok_or("the CQ is gone")?;
        let flag = |set: bool| if set { bit(0) } else { 0 };
        match register {
            FREE_COUNT => Ok(cq.entries - cq.unread),
            EVENT_PENDING => Ok(flag(cq.event_pending)),
            ARM_SOLICITED => Ok(flag(cq.armed_solicited)),
            ARM_NEXT => Ok(flag(cq.armed_next)),
            _ => Err("a CQ has no such register to read".into()),
        }
    }

    pub(crate) fn write_cq_register(
        &mut self,
        handle: u64,
        register: u64,
        value: u64,
    ) -> Result<(), String> {
        let cq = self.cqs.get_mut(&handle).ok_or("the CQ is gone")?;
        match register {
            CONSUMED => {
                let left = cq.unread.checked_sub(value);
                cq.unread =
                    left.ok_or_else(|| format!("the CQ holds only {} completions", cq.unread))?;
                self.post_random_completions();
            }
            EVENT_PENDING if value == 0 => {
                cq.event_pending = false;
                let eq = cq.events.eq;
                self.note_reader(eq);
                self.pay_event(handle);
            }
            ARM_SOLICITED if value == bit(0) => cq.armed_solicited = true,
            ARM_NEXT if value == bit(0) => cq.armed_next = true,
            _ => return Err("a CQ has no register there that takes this value".into()),
        }
        Ok(())
    }
}
