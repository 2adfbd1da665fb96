// SPDX-License-Identifier: GPL-2.0

//! Queue pairs, and the SRQs that firmware makes of them.

mod block;
mod delivery;
mod host;
mod modify;
mod queue;
mod srq;
mod wqe;

use fabric::Context;
use transport::{Config, Service, State};

use self::block::QpBlock;
use self::delivery::Delivery;
pub(crate) use self::delivery::LATE_TIMER;
use self::queue::WorkQueue;
use crate::Ehca;
use crate::events::{Affiliation, Cause};
use crate::hcall::{Call, Kind, Outcome, Refusal, require, status, unknown};
use crate::layout::{PAGE, bit, bits, ending_at};
use crate::registers::Owner;

const SEND_DOORBELL: u64 = 0x20;
const RECEIVE_DOORBELL: u64 = 0x30;
/// The functions of `H_DISABLE_AND_GET`.
const DISABLE: u64 = 1;
const FIND_FAILED_SEND: u64 = 2;
const FIND_POSITIONS: u64 = 4;
/// Variant, service, signalling and type: all that the adapter offers of an allocation's controls.
const OFFERED_CONTROLS: u64 = 0x0077_0300_0000_00ff;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Role {
    Plain,
    /// Its receives come from the SRQ with this handle.
    Attached(u64),
    Srq,
    /// QP1 of this port.
    Special(u8),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Signalling {
    Never,
    PerRequest,
    Always,
}

#[derive(Debug)]
pub(crate) struct QueuePair {
    pub engine: transport::Qp,
    pub body: Body,
}

/// All of a QP that is particular to the eHCA.
#[derive(Debug)]
pub(crate) struct Body {
    pub events: Affiliation,
    role: Role,
    service: Service,
    signalling: Signalling,
    domain: u32,
    send: WorkQueue,
    receive: WorkQueue,
    block: QpBlock,
    /// The second step of the move to INIT has been taken.
    enabled: bool,
    /// It has been stopped, ready to be freed.
    disabled: bool,
    /// An SRQ reports when it falls below its limit.
    limit_armed: bool,
    /// The position of the last send that failed.
    failed_send: u64,
    /// The driver has asked for that position, and has not yet changed the state.
    is_being_purged: bool,
    /// The last query found it in ERR.
    seen_in_error: bool,
    /// For all that the driver knows, its last modify is what stopped the QP.
    may_find_positions: bool,
    delivery: Delivery,
}

impl Body {
    pub fn uses_cq(&self, handle: u64) -> bool {
        self.send.cq == handle || self.receive.cq == handle
    }

    fn has_pages(&self) -> bool {
        self.send.ring.is_complete() && self.receive.ring.is_complete()
    }
}

impl QueuePair {
    pub fn has_failed(&self) -> bool {
        self.engine.state() == State::Error
    }

    pub fn become_qp1(&mut self, port: u8) -> Outcome {
        let body = &mut self.body;
        require!(
            body.role == Role::Plain && body.service == Service::Ud,
            status::ST_PARM,
            "QP1 must be a plain UD QP"
        );
        require!(
            body.has_pages() && self.engine.state() == State::Reset,
            status::R_STATE,
            "QP1 must have its pages and be in RESET"
        );
        body.role = Role::Special(port);
        body.block.set(block::PRIMARY.port, port.into());
        self.engine = transport::Qp::new(Config {
            number: 1,
            ..self.engine.config()
        });
        Ok(())
    }
}

impl Ehca {
    pub(crate) fn qp(&self, handle: u64) -> Outcome<&QueuePair> {
        self.qps
            .get(&handle)
            .map(Box::as_ref)
            .ok_or_else(|| unknown("QP", handle))
    }

    pub(crate) fn qp_mut(&mut self, handle: u64) -> Outcome<&mut QueuePair> {
        self.qps
            .get_mut(&handle)
            .map(Box::as_mut)
            .ok_or_else(|| unknown("QP", handle))
    }

    fn role(&self, call: &Call) -> Outcome<Role> {
        let variant = bits(call.r[5], 9, 11);
        require!(
            variant == 0 || !self.board.first_generation,
            status::PARAMETER,
            "this adapter has no SRQs"
        );
        match variant {
            0 => call.ends_at(10).map(|()| Role::Plain),
            2 => {
                let srq = Kind::Qp.handle(call.r[12]);
                require!(
                    self.qp(srq)?.body.role == Role::Srq,
                    status::PARAMETER,
                    "QP {:#x} is no SRQ",
                    call.r[12]
                );
                require!(
                    call.r[11] == call.r[9] >> 32 << 32,
                    status::TOKEN_PARM,
                    "r11 does not repeat the QP's token"
                );
                Ok(Role::Attached(srq))
            }
            3 => Ok(Role::Srq),
            _ => Err(Refusal::misuse(
                status::PARAMETER,
                format!("the adapter has no QPs of variant {variant}"),
            )),
        }
    }

    pub(crate) fn allocate_qp(&mut self, call: &mut Call) -> Outcome {
        let [controls, send_cq, receive_cq, eq, sizes] =
            [5, 6, 7, 8, 10].map(|register| call.r[register]);
        require!(
            controls & !OFFERED_CONTROLS == 0,
            status::PARAMETER,
            "the controls {controls:#x} ask for what the adapter does not offer"
        );
        let role = self.role(call)?;
        let service = match bits(controls, 13, 15) {
            0 => Service::Rc,
            1 if role != Role::Srq => Service::Uc,
            3 if role != Role::Srq => Service::Ud,
            code => {
                return Err(Refusal::misuse(
                    status::ST_PARM,
                    format!("service {code} is not offered"),
                ));
            }
        };
        let signalling = match bits(controls, 22, 23) {
            0 => Signalling::Never,
            1 => Signalling::PerRequest,
            2 => Signalling::Always,
            _ => {
                return Err(Refusal::misuse(
                    status::SIGT_PARM,
                    "signalling type 3 is reserved",
                ));
            }
        };
        self.check_eq(eq)?;
        for (cq, status) in [(send_cq, status::SCQ_PARM), (receive_cq, status::RCQ_PARM)] {
            let usable = self.cqs.get(&cq).is_some_and(|cq| cq.ring.is_complete());
            require!(
                usable || (role == Role::Srq && cq == 0),
                status,
                "{cq:#x} is no CQ with all its pages"
            );
        }

        let send = match role {
            Role::Srq => WorkQueue::absent(send_cq),
            _ => WorkQueue::new(send_cq, bits(sizes, 0, 15), bits(sizes, 32, 39))?,
        };
        let receive = match role {
            Role::Attached(_) => WorkQueue::absent(receive_cq),
            _ => WorkQueue::new(receive_cq, bits(sizes, 16, 31), bits(sizes, 40, 47))?,
        };
        require!(
            role != Role::Srq || bits(sizes, 40, 47) <= 3,
            status::PARAMETER,
            "an SRQ has at most 3 segments"
        );

        let number = self.new_number(Kind::Qp);
        let handle = Kind::Qp.handle(number);
        call.out[4] = handle;
        call.out[5] = number.into();
        call.out[6] = ending_at(31, send.entries) | receive.entries;
        call.out[7] = ending_at(15, send.segments) | ending_at(31, receive.segments);
        call.out[8] = ending_at(31, send.ring.page_count()) | receive.ring.page_count();
        call.out[10] = self.register_pages.take(|_| Owner::Qp(handle))? * PAGE;

        let mut block = QpBlock::default();
        let limit = if role == Role::Srq {
            bits(call.r[12], 48, 63) as u32
        } else {
            0
        };
        block.set(block::SRQ_LIMIT, limit);
        let engine = transport::Qp::new(Config {
            shared_receives: matches!(role, Role::Attached(_)),
            flushes_queues: false,
            ..Config::new(number, service)
        });
        let mut body = Body {
            events: Affiliation {
                eq,
                number,
                token: bits(call.r[9], 0, 31) as u32,
            },
            role,
            service,
            signalling,
            domain: call.r[9] as u32,
            send,
            receive,
            block,
            enabled: false,
            disabled: false,
            limit_armed: limit != 0,
            failed_send: 0,
            is_being_purged: false,
            seen_in_error: false,
            may_find_positions: false,
            delivery: Delivery::default(),
        };
        self.hold_if_asked(&mut body);
        self.qps
            .insert(handle, Box::new(QueuePair { engine, body }));
        Ok(())
    }

    pub(crate) fn register_qp_page(&mut self, call: &mut Call) -> Outcome {
        let handle = call.r[6];
        let body = &mut self
            .qps
            .get_mut(&handle)
            .ok_or_else(|| unknown("QP", handle))?
            .body;
        let for_receives = call.r[5] == 1;
        require!(
            !for_receives || body.send.ring.is_complete(),
            status::PARAMETER,
            "the send queue's pages come first"
        );
        let queue = if for_receives {
            &mut body.receive
        } else {
            &mut body.send
        };
        queue.ring.register(&mut self.bus, call.r[7], false)?;
        call.registered(body.has_pages());
        Ok(())
    }

    /// Notes an `H_DISABLE_AND_GET`, even one that a fault is about to make busy.
    pub(crate) fn note_disable(&mut self, call: &Call) {
        if let (FIND_FAILED_SEND, Some(qp)) = (call.r[5], self.qps.get_mut(&call.r[6])) {
            qp.body.is_being_purged = true;
        }
    }

    pub(crate) fn disable_and_get(&mut self, call: &mut Call) -> Outcome {
        let QueuePair { engine, body } = self.qp_mut(call.r[6])?;
        let mut send_position = body.send.ring.position;
        match call.r[5] {
            DISABLE => body.disabled = true,
            FIND_FAILED_SEND => {
                require!(
                    body.service == Service::Ud,
                    status::PARAMETER,
                    "function 2 is only for UD"
                );
                require!(engine.state() == State::Sqe, status::R_STATE);
                send_position = body.failed_send;
            }
            FIND_POSITIONS => {
                require!(
                    !matches!(body.role, Role::Attached(_)),
                    status::PARAMETER,
                    "function 4 is not for a QP with an SRQ"
                );
                require!(
                    body.may_find_positions,
                    status::R_STATE,
                    "function 4 only follows the modify that takes a QP to ERR"
                );
            }
            function => {
                return Err(Refusal::misuse(
                    status::PARAMETER,
                    format!("there is no function {function}"),
                ));
            }
        }
        let marked = |address: Option<u64>| address.map_or(0, |address| address | bit(0));
        call.out[4] = marked(body.send.ring.address(send_position));
        call.out[5] = marked(body.receive.ring.address(body.receive.ring.position));
        if call.r[5] == DISABLE {
            self.catch_up(call.r[6]);
        }
        Ok(())
    }

    pub(crate) fn free_qp(&mut self, cx: &mut Context<'_>, handle: u64) -> Outcome {
        // The call that should have disabled it may be one that a fault made fail.
        let disabled = self.qp(handle)?.body.disabled || self.counters.failed_calls > 0;
        require!(disabled, status::R_STATE, "the QP has not been disabled");
        require!(
            self.qps
                .values()
                .all(|qp| qp.body.role != Role::Attached(handle)),
            status::RESOURCE
        );
        require!(
            self.groups
                .values()
                .all(|members| !members.contains(&handle)),
            status::RESOURCE
        );
        self.qps.remove(&handle);
        self.register_pages.release(Owner::Qp(handle));
        self.undefine_qp1(cx, handle);
        cx.cancel_timer(handle);
        cx.cancel_timer(handle | LATE_TIMER);
        Ok(())
    }

    pub(crate) fn ring_doorbell(
        &mut self,
        cx: &mut Context<'_>,
        handle: u64,
        register: u64,
        count: u64,
    ) -> Result<(), String> {
        let QueuePair { engine, body } =
            &mut **self.qps.get_mut(&handle).ok_or("the QP is gone")?;
        if count > u16::MAX.into() {
            return Err("a doorbell counts to 65535".into());
        }
        let is_qp1 = matches!(body.role, Role::Special(_));
        match (register, engine.state()) {
            (SEND_DOORBELL | RECEIVE_DOORBELL, State::Error) => {}
            // The former driver held the send queue's lock from before that call to the end.
            (SEND_DOORBELL, State::Sqe) if body.is_being_purged => {
                return Err("a send is announced between function 2 and the move to RTS".into());
            }
            (SEND_DOORBELL, State::Sqe) if body.service == Service::Ud => {}
            (SEND_DOORBELL, State::Rts | State::Sqd | State::Sqe) => {
                body.send.post(count)?;
                self.drive(cx, handle, |engine, host| engine.run(host));
            }
            // QP1 gets receives before firmware lets it leave RESET. It forgets them.
            (RECEIVE_DOORBELL, State::Reset) if is_qp1 => {}
            (RECEIVE_DOORBELL, state) if state != State::Reset => body.receive.post(count)?,
            (SEND_DOORBELL | RECEIVE_DOORBELL, _) if count == 0 => {}
            (SEND_DOORBELL | RECEIVE_DOORBELL, state) => {
                return Err(format!(
                    "QP {:#x} is in state {state:?}",
                    body.events.number
                ));
            }
            _ => return Err("a QP has no such register".into()),
        }
        Ok(())
    }

    /// Puts a QP in error and says so.
    pub(crate) fn fail_qp(&mut self, cx: &mut Context<'_>, handle: u64) -> Outcome {
        let events = self.qp(handle)?.body.events;
        self.drive(cx, handle, |engine, host| engine.fail(host));
        self.raise(events, Cause::QpError);
        Ok(())
    }
}
