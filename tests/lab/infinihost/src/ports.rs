// SPDX-License-Identifier: GPL-2.0

//! The ports: their commands, management datagrams, and the packets that arrive on them.

use fabric::{Changes, Context, Origin, PortState};
use packet::mad::{class, method};
use packet::{DEFAULT_PKEY, Deth, Lrh, MANAGEMENT_VL, MULTICAST_QPN, Mad, Packet};

use crate::block::Block;
use crate::board::{GIDS, MTU_2048, PKEYS};
use crate::card::Card;
use crate::eq::{Event, kind};
use crate::faults::Reregister;
use crate::firmware::{Outcome, Refusal, Reply, Request, Status, ensure};

/// 1X and 4X.
pub const WIDTHS: u8 = 3;
/// The CapabilityMask bits that software may change: IsSM, and those for the SNMP tunnel, device
/// management, vendor classes, communication management and boot management. Assumed.
const SOFTWARE_CAPABILITIES: u32 = 0x009b_0002;
const SET_SYSTEM_IMAGE_GUID: u32 = 1 << 18;
const RESET_QKEY_VIOLATIONS: u32 = 1;
const IGNORE_M_KEY: u8 = 1;
/// MAD_IFC's variant bit that says that the MAD's completion follows it in the mailbox.
pub const WITH_COMPLETION: u8 = 4;
const PORT_INFO: u16 = 0x0015;
/// The byte of a MAD whose top bit is the ClientReregister of its PortInfo.
const CLIENT_REREGISTER: usize = 0x40 + 51;
const PORT_DOWN: u8 = 1;
const PORT_ACTIVE: u8 = 4;

impl Card {
    fn port_number(&self, number: u32) -> Result<u8, Refusal> {
        // iPXE takes every card to have two ports.
        if self.board.is_lenient && number == 2 && self.board.ports() == 1 {
            return Err(Status::BadParameter.into());
        }
        ensure!(
            (1..=self.board.ports().into()).contains(&number),
            "no port {number}"
        );
        Ok(number as u8)
    }

    pub fn init_ib(&mut self, cx: &mut Context<'_>, request: &Request) -> Outcome {
        let (port, inbox) = (self.port_number(request.modifier)?, &request.inbox);
        inbox.check_reserved(&[(0x00, 0xfff0), (0x04, 0xffff), (0x08, 0xffff)])?;
        for (name, asked, most) in [
            ("lanes", inbox.field(0, 0x00f0), self.board.vl_cap().into()),
            ("widths", inbox.field(0, 0x0f00), WIDTHS.into()),
            ("MTU", inbox.field(0, 0xf000), MTU_2048.into()),
            ("GIDs", inbox.u32(4), GIDS.into()),
            ("P_Keys", inbox.u32(8), PKEYS.into()),
        ] {
            ensure!(
                (1..=most).contains(&asked),
                "{name}: {asked} is not between 1 and {most}"
            );
        }
        self.faults.mad_statuses.clear();
        self.chip.open_ports[usize::from(port) - 1] = true;
        cx.enable_port(port, true);
        Ok(Reply::None)
    }

    /// The C driver closes each port twice, and ignores the status.
    pub fn close_ib(&mut self, cx: &mut Context<'_>, request: &Request) -> Outcome {
        let port = self.port_number(request.modifier)?;
        cx.enable_port(port, false);
        match std::mem::take(&mut self.chip.open_ports[usize::from(port) - 1]) {
            true => Ok(Reply::None),
            false => Err(Status::BadSystemState.into()),
        }
    }

    pub fn set_ib(&mut self, cx: &mut Context<'_>, request: &Request) -> Outcome {
        let (port, inbox) = (self.port_number(request.modifier)?, &request.inbox);
        // Without its flag, the C driver leaves stack contents in place of the GUID.
        let flags = SET_SYSTEM_IMAGE_GUID | RESET_QKEY_VIOLATIONS;
        inbox.check_reserved(&[(0x00, flags), (0x04, !0), (0x08, !0), (0x0c, !0)])?;
        if inbox.u32(0) & SET_SYSTEM_IMAGE_GUID != 0 {
            cx.identity_mut().system_image_guid = inbox.u64(8);
        }
        if inbox.u32(0) & RESET_QKEY_VIOLATIONS != 0 {
            cx.reset_qkey_violations(port);
        }
        let fixed = self.board.port_capabilities() & !SOFTWARE_CAPABILITIES;
        cx.set_capability_mask(port, fixed | (inbox.u32(4) & SOFTWARE_CAPABILITIES));
        Ok(Reply::None)
    }

    pub fn mad_ifc(&mut self, cx: &mut Context<'_>, request: &Request) -> Outcome {
        let (port, inbox) = (self.port_number(request.modifier & 0xffff)?, &request.inbox);
        let mut source = 0;
        if request.variant & WITH_COMPLETION != 0 {
            let completion = [
                (0x00, 0xff_ffff),
                (0x08, 0xff_ffff),
                (0x0c, 0xf0ff_ffff),
                (0x10, 0xffff),
            ];
            inbox.part(Mad::LEN, 0x40).check_reserved(&completion)?;
            source = inbox.u16(Mad::LEN + 0x0e).into();
        } else {
            ensure!(request.variant == 3, "key checks need the MAD's completion");
        }
        ensure!(
            request.modifier >> 16 == source,
            "the modifier lacks the source LID {source:#x}"
        );

        let mad = Mad(inbox.array(0));
        let origin = match request.variant & IGNORE_M_KEY {
            0 => Origin::Untrusted,
            _ => Origin::Trusted,
        };
        let answer = cx.process_mad(port, &mad, origin);
        if answer.changes.client_reregister && self.board.reregisters {
            let event = Event::port(kind::REREGISTER, 0, port);
            match self.faults.reregister {
                Reregister::Never => {}
                Reregister::Before => self.raise(event),
                Reregister::After => self.firmware.after_completion = Some(event),
            }
        }
        let reply = match answer.reply {
            Some(reply) => reply,
            None if mad.method() == method::TRAP_REPRESS => mad.clone(),
            None => return Err(Status::BadPacket.into()),
        };
        // The direction bit of a directed route is left to the driver.
        let mut reply = Block(reply.0.to_vec());
        reply.set_u8(4, reply.u8(4) & 0x7f);
        let is_smp = [class::SUBNET, class::SUBNET_DIRECTED].contains(&mad.class());
        if is_smp && mad.attribute() == PORT_INFO && self.board.inverts_reregister_bit {
            reply.0[CLIENT_REREGISTER] ^= 0x80;
        }
        if let Some(&status) = self.faults.mad_statuses.get(&mad.attribute()) {
            if is_smp && mad.method() == method::GET {
                reply.set_u16(4, status);
                reply.0[0x40..0x80].fill(0xa5);
            }
        }
        Ok(Reply::Mailbox(reply))
    }

    pub fn conf_special_qp(&mut self, request: &Request) -> Outcome {
        let first = request.modifier;
        ensure!(
            first == 0 || (first % 2 == 0 && first >= self.chip.layout.qps.reserved),
            "QP {first:#x} is odd or reserved"
        );
        self.chip.special_qps[usize::from(request.variant)] = first;
        Ok(Reply::None)
    }

    /// The number on the wire (0 or 1) and the port of a special QP.
    pub fn special_role(&self, number: u32) -> Option<(u32, u8)> {
        let firsts = (0..).zip(self.chip.special_qps);
        let mut found = firsts.filter(|&(_, first)| first != 0 && number & !1 == first);
        found.next().map(|(role, _)| (role, 1 + (number & 1) as u8))
    }

    pub fn report_port_change(&mut self, port: u8, changes: Changes) {
        let subtype = match changes.state {
            Some((_, PortState::Active)) => PORT_ACTIVE,
            Some((PortState::Active, _)) => PORT_DOWN,
            _ => return,
        };
        self.raise(Event::port(kind::PORT_CHANGE, subtype, port));
    }

    /// Firmware cannot send a trap. It gives it to QP0, from LID 0, for the driver to forward.
    pub fn hand_over_trap(&mut self, cx: &mut Context<'_>, port: u8, trap: &Mad) {
        let dlid = cx.port(port).map_or(0, |port| port.lid);
        let lrh = Lrh {
            vl: MANAGEMENT_VL,
            sl: 0,
            dlid,
            slid: 0,
        };
        let packet = Packet::datagram(lrh, DEFAULT_PKEY, 0, Deth::default(), trap.0.to_vec());
        self.deliver(cx, port, &packet);
    }

    /// Sends trap 144, which says that the port's capabilities may have changed.
    pub fn announce_capabilities(
        &mut self,
        cx: &mut Context<'_>,
        number: u8,
    ) -> Result<(), String> {
        const NOTICE: u16 = 0x0002;
        let port = cx.port(number).ok_or("no such port")?;
        let lid = u32::from(port.lid);
        // Generic and informational, from a channel adapter.
        let notice = [
            0x8400_0001,
            (144 << 16) | lid,
            0,
            lid << 16,
            port.capability_mask,
        ];
        let mut trap = Mad::new(class::SUBNET, method::TRAP, NOTICE, 0);
        Mad::TRANSACTION.set(&mut trap.0, self.counters.completions);
        trap.data_mut()[..20].copy_from_slice(&Block::from_words(&notice).0);
        self.hand_over_trap(cx, number, &trap);
        Ok(())
    }

    /// Gives a packet to the QP or QPs that it is for.
    pub fn deliver(&mut self, cx: &mut Context<'_>, port: u8, packet: &Packet) {
        if !self.is_working() {
            return;
        }
        self.counters.sends_with_invalidate += u64::from(packet.ieth.is_some());
        let gid = packet.grh.map(|grh| grh.dgid);
        let is_ours = gid.is_none_or(|gid| cx.port(port).is_some_and(|port| port.has_gid(&gid)));
        let numbers = match (packet.bth.dest_qp, gid) {
            (MULTICAST_QPN, Some(gid)) => self.group(&gid),
            _ if !is_ours || packet::is_multicast(packet.lrh.dlid) => return,
            (role @ (0 | 1), _) => vec![self.chip.special_qps[role as usize] + u32::from(port) - 1],
            (number, _) if self.special_role(number).is_some() => return,
            (number, _) => vec![number],
        };
        let checksum = packet
            .deth
            .and_then(|_| self.received_checksum(&packet.payload));
        for number in numbers {
            self.with_qp(cx, number, |engine, host| {
                host.checksum = checksum;
                engine.receive(host, port, packet)
            });
        }
    }
}
