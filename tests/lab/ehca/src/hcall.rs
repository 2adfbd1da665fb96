// SPDX-License-Identifier: GPL-2.0

//! Hypervisor calls: their codes, and the way from an opcode to its handler.

use fabric::Context;

use crate::layout::{Block, PAGE, bits, ending_at};
use crate::{AccessError, Ehca};

/// The registers r3 to r12: the opcode and inputs of a call, and then its status and outputs.
pub type Registers = [u64; 10];

pub(crate) mod status {
    pub const SUCCESS: i64 = 0;
    pub const PAGE_REGISTERED: i64 = 15;
    pub const LONG_BUSY_1_MS: i64 = 9900;
    pub const HARDWARE: i64 = -1;
    pub const FUNCTION: i64 = -2;
    pub const PARAMETER: i64 = -4;
    pub const RESOURCE: i64 = -16;
    pub const ADAPTER_PARM: i64 = -17;
    pub const RH_PARM: i64 = -18;
    pub const RCQ_PARM: i64 = -19;
    pub const SCQ_PARM: i64 = -20;
    pub const EQ_PARM: i64 = -21;
    pub const RT_PARM: i64 = -22;
    pub const ST_PARM: i64 = -23;
    pub const SIGT_PARM: i64 = -24;
    pub const TOKEN_PARM: i64 = -25;
    pub const MLENGTH_PARM: i64 = -27;
    pub const MEM_PARM: i64 = -28;
    pub const MEM_ACCESS_PARM: i64 = -29;
    pub const ATTR_PARM: i64 = -30;
    pub const PORT_PARM: i64 = -31;
    pub const MCG_PARM: i64 = -32;
    pub const MASK_PARM: i64 = -37;
    pub const MCG_FULL: i64 = -38;
    pub const ALIAS_EXIST: i64 = -39;
    pub const MR_CONDITION: i64 = -43;
    pub const NOT_ENOUGH_RESOURCES: i64 = -44;
    pub const R_STATE: i64 = -45;
}

/// A call that failed.
#[derive(Debug)]
pub(crate) struct Refusal {
    pub status: i64,
    /// The rule that was broken, unless a correct driver may meet this refusal too.
    pub misuse: Option<String>,
}

pub(crate) type Outcome<T = ()> = Result<T, Refusal>;

impl Refusal {
    pub fn misuse(status: i64, cause: impl Into<String>) -> Self {
        Self {
            status,
            misuse: Some(cause.into()),
        }
    }
}

impl From<i64> for Refusal {
    fn from(status: i64) -> Self {
        Self {
            status,
            misuse: None,
        }
    }
}

impl From<AccessError> for Refusal {
    fn from(_: AccessError) -> Self {
        status::MEM_PARM.into()
    }
}

/// Refuses the call unless the condition holds. With a message, that is also a violation.
macro_rules! require {
    ($condition:expr, $status:expr) => {
        if !$condition {
            return Err($status.into());
        }
    };
    ($condition:expr, $status:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::hcall::Refusal::misuse($status, format!($($message)+)));
        }
    };
}
pub(crate) use require;

/// The kinds of resource, by their code in an allocation. A handle has it in its top byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    Qp = 1,
    Cq = 2,
    Eq = 3,
    Mr = 5,
    Window = 6,
}

impl Kind {
    pub const ALL: [Self; 5] = [Self::Qp, Self::Cq, Self::Eq, Self::Mr, Self::Window];

    fn from_code(code: u64) -> Option<Self> {
        Self::ALL.into_iter().find(|&kind| kind as u64 == code)
    }

    fn of(handle: u64) -> Outcome<Self> {
        Self::from_code(bits(handle, 0, 7)).ok_or_else(|| unknown("resource", handle))
    }

    pub fn handle(self, number: impl Into<u64>) -> u64 {
        ending_at(7, self as u64) | number.into()
    }
}

pub(crate) fn unknown(what: &str, handle: u64) -> Refusal {
    Refusal::misuse(
        status::RH_PARM,
        format!("no {what} has the handle {handle:#x}"),
    )
}

/// A call in progress. Both arrays are indexed by register number.
#[derive(Default)]
pub(crate) struct Call {
    pub r: [u64; 13],
    pub out: [u64; 13],
    /// The status, if the handler succeeds.
    pub status: i64,
    /// A control block for the caller, and its address.
    pub block: Option<(u64, Vec<u8>)>,
}

impl Call {
    /// Checks that no register after `last` is set.
    pub fn ends_at(&self, last: usize) -> Outcome {
        for (number, value) in self.r.iter().enumerate().skip(last + 1) {
            require!(
                *value == 0,
                status::PARAMETER,
                "r{number} is unused, but holds {value:#x}"
            );
        }
        Ok(())
    }

    /// The address of a control block or a page list, from a register.
    pub fn page(&self, register: usize) -> Outcome<u64> {
        let address = self.r[register];
        require!(
            address % PAGE == 0,
            status::PARAMETER,
            "the block at {address:#x} is not aligned"
        );
        Ok(address)
    }

    pub fn reply_with(&mut self, register: usize, block: &[u8]) -> Outcome {
        self.block = Some((self.page(register)?, block.to_vec()));
        Ok(())
    }

    /// Sets the status of a page's registration.
    pub fn registered(&mut self, complete: bool) {
        self.status = if complete {
            status::SUCCESS
        } else {
            status::PAGE_REGISTERED
        };
    }
}

type Handler = fn(&mut Ehca, &mut Context<'_>, &mut Call) -> Outcome;

const EOI: u64 = 0x64;
const DISABLE_AND_GET: u64 = 0x1b0;

/// Opcode, name, last input register and handler.
const CALLS: &[(u64, &str, usize, Handler)] = &[
    (EOI, "H_EOI", 4, |m, _, call| m.end_of_interrupt(call)),
    (0x15c, "H_RESET_EVENTS", 6, |m, _, call| {
        m.reset_events(call)
    }),
    (0x160, "H_ALLOC_RESOURCE", 12, |m, _, call| m.allocate(call)),
    (0x164, "H_FREE_RESOURCE", 6, Ehca::free),
    (0x168, "H_MODIFY_QP", 7, Ehca::modify_qp),
    (0x16c, "H_QUERY_QP", 6, |m, _, call| m.query_qp(call)),
    (0x170, "H_REREGISTER_PMR", 9, |m, _, call| {
        m.reregister_region(call)
    }),
    (0x174, "H_REGISTER_SMR", 8, |m, _, call| {
        m.share_region(call)
    }),
    (0x178, "H_QUERY_MR", 5, |m, _, call| m.query_region(call)),
    (0x180, "H_QUERY_HCA", 5, Ehca::query_adapter),
    (0x184, "H_QUERY_PORT", 6, Ehca::query_port),
    (0x188, "H_MODIFY_PORT", 6, Ehca::modify_port),
    (0x18c, "H_DEFINE_AQP1", 6, Ehca::define_qp1),
    (0x19c, "H_ATTACH_MCQP", 8, |m, _, call| {
        m.attach_multicast(call)
    }),
    (0x1a0, "H_DETACH_MCQP", 8, |m, _, call| {
        m.detach_multicast(call)
    }),
    (0x1ac, "H_REGISTER_RPAGES", 8, |m, _, call| {
        m.register_pages(call)
    }),
    (DISABLE_AND_GET, "H_DISABLE_AND_GET", 6, |m, _, call| {
        m.disable_and_get(call)
    }),
    (0x1b4, "H_ERROR_DATA", 6, |m, _, call| m.error_data(call)),
    (0x1e4, "H_QUERY_INT_STATE", 5, |m, _, call| {
        m.query_interrupt(call)
    }),
];

impl Ehca {
    /// Runs one hypervisor call.
    pub fn call(&mut self, cx: &mut Context<'_>, registers: &mut Registers) {
        let mut call = Call::default();
        call.r[3..].copy_from_slice(registers);
        self.counters.commands += 1;
        let status = match self.dispatch(cx, &mut call) {
            Ok(()) => call.status,
            Err(Refusal { status, misuse }) => {
                self.bus.violations.extend(misuse);
                call.out = Default::default();
                status
            }
        };
        call.out[3] = status as u64;
        registers.copy_from_slice(&call.out[3..]);
        self.report(cx);
    }

    fn dispatch(&mut self, cx: &mut Context<'_>, call: &mut Call) -> Outcome {
        let opcode = call.r[3];
        let &(_, name, last, handler) =
            CALLS
                .iter()
                .find(|entry| entry.0 == opcode)
                .ok_or_else(|| {
                    Refusal::misuse(
                        status::FUNCTION,
                        format!("no hypervisor call has the opcode {opcode:#x}"),
                    )
                })?;
        let named = |refusal: Refusal| Refusal {
            misuse: refusal.misuse.map(|cause| format!("{name}: {cause}")),
            ..refusal
        };

        let handle = call.r[4];
        require!(
            opcode == EOI || handle == self.handle(),
            status::ADAPTER_PARM,
            "{name}: {handle:#x} is not the adapter's handle"
        );
        call.ends_at(last).map_err(named)?;
        if opcode == DISABLE_AND_GET {
            self.note_disable(call);
        }
        let garble = self.faults.next_nonsense();
        if let Some(status) = self.faults.next_failure(opcode) {
            self.counters.failed_calls += 1;
            return Err(status.into());
        }

        handler(self, cx, call).map_err(named)?;
        if let Some(seed) = garble {
            self.garble_reply(call, seed);
        }
        if let Some((address, block)) = &call.block {
            self.bus.write("a control block", *address, block)?;
        }
        Ok(())
    }

    fn allocate(&mut self, call: &mut Call) -> Outcome {
        let code = bits(call.r[5], 56, 63);
        let kind = Kind::from_code(code).ok_or_else(|| {
            Refusal::misuse(status::RT_PARM, format!("no resource has the type {code}"))
        })?;
        self.check_quota(kind)?;
        match kind {
            Kind::Qp => self.allocate_qp(call),
            Kind::Cq => self.allocate_cq(call),
            Kind::Eq => self.allocate_eq(call),
            Kind::Mr => self.allocate_region(call),
            Kind::Window => self.allocate_window(call),
        }
    }

    fn free(&mut self, cx: &mut Context<'_>, call: &mut Call) -> Outcome {
        let handle = call.r[5];
        let kind = Kind::of(handle)?;
        call.ends_at(if kind == Kind::Cq { 6 } else { 5 })?;
        match kind {
            Kind::Qp => self.free_qp(cx, handle),
            Kind::Cq => self.free_cq(handle, call.r[6]),
            Kind::Eq => self.free_eq(handle),
            Kind::Mr => self
                .regions
                .remove(&handle)
                .map(drop)
                .ok_or_else(|| unknown("region", handle)),
            Kind::Window => self
                .windows
                .take(&handle)
                .map(drop)
                .ok_or_else(|| unknown("window", handle)),
        }
    }

    fn register_pages(&mut self, call: &mut Call) -> Outcome {
        let [controls, handle, page, count] = [call.r[5], call.r[6], call.r[7], call.r[8]];
        let kind = Kind::of(handle)?;
        if kind == Kind::Mr {
            return self.register_region_pages(call);
        }
        require!(
            count == 1,
            status::PARAMETER,
            "a queue takes one page a call, not {count}"
        );
        require!(
            controls <= u64::from(kind == Kind::Qp),
            status::PARAMETER,
            "{controls:#x} is no page size and type of this queue"
        );
        let ring = match kind {
            Kind::Eq => self.eqs.get_mut(&handle).map(|eq| &mut eq.ring),
            Kind::Cq => self.cqs.get_mut(&handle).map(|cq| &mut cq.ring),
            _ => return self.register_qp_page(call),
        };
        let ring = ring.ok_or_else(|| unknown("queue", handle))?;
        ring.register(&mut self.bus, page, true)?;
        call.registered(ring.is_complete());
        Ok(())
    }

    fn error_data(&mut self, call: &mut Call) -> Outcome {
        let handle = call.r[5];
        let (type_code, failed) = match Kind::of(handle)? {
            Kind::Cq => (4u8, self.cq(handle)?.failed),
            _ => (1, self.qp(handle)?.has_failed()),
        };
        require!(failed, status::R_STATE);
        let mut block = [0; 56];
        block.put_u64(0, 56);
        block.put_u64(8, handle);
        block.put_u64(16, ending_at(7, type_code));
        block.put_u64(48, 1);
        call.reply_with(6, &block)
    }
}
