// SPDX-License-Identifier: GPL-2.0

//! The partition's view of the ports, and the firmware's performance agent.

use fabric::{Changes, Context, Origin, Port, PortState};
use packet::{GSI_QKEY, Mad, Packet, mad};

use crate::Ehca;
use crate::events::notice;
use crate::hcall::{Call, Outcome, Refusal, require, status};
use crate::layout::{Block, bit};

/// SM, LED, CM, SNMP tunnelling, device management and vendor class.
const CHANGEABLE_CAPABILITIES: u64 = 0x001b_0202;
const RESET_QKEY_VIOLATIONS: u64 = bit(49);

/// A port that has a QP1. One without stays down.
#[derive(Debug)]
pub(crate) struct LogicalPort {
    pub qp1: u64,
    /// No QP can be set up on it before this.
    pub has_been_active: bool,
}

/// The number of the QP on which firmware answers a port's performance queries.
pub(crate) fn pma_qp(port: u8) -> u32 {
    0xf + u32::from(port)
}

pub(crate) fn find_port<'a>(cx: &'a Context<'_>, number: u64) -> Outcome<(u8, &'a Port)> {
    let found = u8::try_from(number)
        .ok()
        .filter(|&number| number != 0)
        .and_then(|number| Some((number, cx.port(number)?)));
    found.ok_or_else(|| Refusal::misuse(status::PORT_PARM, format!("there is no port {number}")))
}

impl Ehca {
    pub(crate) fn query_port(&mut self, cx: &mut Context<'_>, call: &mut Call) -> Outcome {
        let (number, port) = find_port(cx, call.r[5])?;
        let mut block = [0; 0xff8];
        block.put_u32(0x00, port.state as u8);
        block.put_u32(0x04, port.pkey_violations);
        block.put_u32(0x08, port.lmc);
        block.put_u32(0x0c, port.lid);
        block.put_u32(0x10, port.subnet_timeout);
        block.put_u32(0x14, port.qkey_violations);
        block.put_u32(0x18, port.sm_sl);
        block.put_u32(0x1c, port.sm_lid);
        block.put_u32(0x20, port.capability_mask);
        block.put_u32(0x28, port.spec.pkeys);
        block.put_u32(0x2c, port.spec.guids);
        block.put_u64(0x30, port.gid_prefix);
        block.put_u32(0x38, number);
        block.put_u32(0x8c, port.spec.mtu_cap);
        block.put_u32(0x90, port.spec.vl_cap);
        if !self.board.first_generation {
            block.put_u64(0x84, 1 << 31);
            block.put_u32(0x94, port.physical_state());
            block.put_u32(0x98, port.state as u8);
            block.put_u32(0x9c, port.link.speed);
            block.put_u32(0xa0, port.link.width);
        }
        for (index, &pkey) in port.pkeys.iter().enumerate() {
            block.put_u16(0x3c + 2 * index, pkey);
        }
        for (index, &guid) in port.guids.iter().enumerate() {
            block.put_u64(0x800 + 8 * index, guid);
        }
        call.reply_with(6, &block)
    }

    /// The adapter offers neither the init type nor shutdown, so those bits are the mask's.
    pub(crate) fn modify_port(&mut self, cx: &mut Context<'_>, call: &mut Call) -> Outcome {
        let (number, port) = find_port(cx, call.r[5])?;
        let mask = call.r[6] & !RESET_QKEY_VIOLATIONS;
        let fixed = (mask ^ u64::from(port.capability_mask)) & !CHANGEABLE_CAPABILITIES;
        require!(
            fixed == 0,
            status::MASK_PARM,
            "the capabilities {fixed:#x} cannot be changed"
        );
        cx.set_capability_mask(number, mask as u32);
        if call.r[6] & RESET_QKEY_VIOLATIONS != 0 {
            cx.reset_qkey_violations(number);
        }
        Ok(())
    }

    pub(crate) fn define_qp1(&mut self, cx: &mut Context<'_>, call: &mut Call) -> Outcome {
        let handle = call.r[5];
        let (port, _) = find_port(cx, call.r[6])?;
        require!(!self.ports.contains_key(&port), status::ALIAS_EXIST);
        self.qp_mut(handle)?.become_qp1(port)?;
        self.ports.insert(
            port,
            LogicalPort {
                qp1: handle,
                has_been_active: false,
            },
        );
        cx.enable_port(port, true);
        call.out[4] = pma_qp(port).into();
        Ok(())
    }

    /// Takes down the port, if any, whose QP1 this is. No notification says so.
    pub(crate) fn undefine_qp1(&mut self, cx: &mut Context<'_>, handle: u64) {
        self.ports.retain(|&number, port| {
            if port.qp1 == handle {
                cx.enable_port(number, false);
            }
            port.qp1 != handle
        });
    }

    /// Tells the driver what has happened to a port. Of changes to one that is not active it hears nothing.
    pub(crate) fn announce(&mut self, cx: &Context<'_>, number: u8, changes: Changes) {
        let Some(port) = self.ports.get_mut(&number) else {
            return;
        };
        let is_active = cx
            .port(number)
            .is_some_and(|port| port.state == PortState::Active);
        match changes.state {
            Some((_, PortState::Active)) => {
                port.has_been_active = true;
                self.notify(notice::AVAILABILITY, number, notice::FLAG);
            }
            Some((PortState::Active, _)) => self.notify(notice::AVAILABILITY, number, 0),
            _ if is_active && (changes.lid || changes.sm || changes.pkeys || changes.gids) => {
                let detail = if self.faults.disruptive {
                    notice::FLAG
                } else {
                    0
                };
                self.notify(notice::CHANGE, number, detail);
            }
            _ => {}
        }
        if changes.client_reregister {
            self.notify(notice::REREGISTER, number, notice::FLAG);
        }
    }

    /// Answers a packet that has come to the port's PMA QP.
    pub(crate) fn serve_performance(&mut self, cx: &mut Context<'_>, port: u8, packet: &Packet) {
        let Some(deth) = packet.deth else { return };
        let own_pkey = cx.port(port).and_then(|port| {
            port.pkeys
                .get(usize::from(port.pkey_index(packet.bth.pkey)?))
        });
        let Some(&pkey) = own_pkey else {
            return cx.count_pkey_violation(port);
        };
        if deth.qkey != GSI_QKEY {
            return cx.count_qkey_violation(port);
        }
        self.counters.pma_requests[usize::from(port) - 1] += 1;
        if self.faults.silent_pma {
            return;
        }
        let answer = Mad::parse(&packet.payload)
            .filter(|request| request.class() == mad::class::PERFORMANCE)
            .and_then(|request| cx.process_mad(port, &request, Origin::Untrusted).reply)
            .and_then(|reply| packet.reply(reply.0.to_vec()));
        if let Some(mut answer) = answer {
            answer.bth.pkey = pkey;
            cx.send(port, answer);
        }
    }
}
