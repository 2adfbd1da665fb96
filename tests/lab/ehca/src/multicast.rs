// SPDX-License-Identifier: GPL-2.0

//! The QPs that have joined each multicast group.

use packet::{Packet, Service, is_multicast};

use crate::Ehca;
use crate::hcall::{Call, Outcome, require, status};

pub(crate) const MAX_GROUPS: u32 = 256;
pub(crate) const MAX_MEMBERS: u32 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Group {
    gid: u128,
    lid: u16,
}

impl Ehca {
    fn group(&self, call: &Call) -> Outcome<Group> {
        let is_datagram = self.qp(call.r[5])?.engine.config().service == Service::Ud;
        let gid = (u128::from(call.r[8]) << 64) | u128::from(call.r[7]);
        let lid = u16::try_from(call.r[6]).unwrap_or(0);
        require!(is_datagram, status::ST_PARM, "only a UD QP joins groups");
        require!(
            gid >> 120 == 0xff,
            status::MCG_PARM,
            "{gid:#034x} is no multicast GID"
        );
        require!(
            is_multicast(lid),
            status::MCG_PARM,
            "{:#x} is no multicast LID",
            call.r[6]
        );
        Ok(Group { gid, lid })
    }

    pub(crate) fn attach_multicast(&mut self, call: &mut Call) -> Outcome {
        let (qp, group) = (call.r[5], self.group(call)?);
        let has_room = match self.groups.get(&group) {
            Some(members) => members.contains(&qp) || members.len() < MAX_MEMBERS as usize,
            None => self.groups.len() < MAX_GROUPS as usize,
        };
        require!(has_room, status::MCG_FULL);
        self.groups.entry(group).or_default().insert(qp);
        Ok(())
    }

    pub(crate) fn detach_multicast(&mut self, call: &mut Call) -> Outcome {
        let group = self.group(call)?;
        require!(
            self.groups
                .get_mut(&group)
                .is_some_and(|members| members.remove(&call.r[5])),
            status::MCG_PARM
        );
        self.groups.retain(|_, members| !members.is_empty());
        Ok(())
    }

    /// The handles of the QPs in a packet's group.
    pub(crate) fn members(&self, packet: &Packet) -> Vec<u64> {
        let group = packet.grh.map(|grh| Group {
            gid: u128::from_be_bytes(grh.dgid),
            lid: packet.lrh.dlid,
        });
        group
            .and_then(|group| self.groups.get(&group))
            .into_iter()
            .flatten()
            .copied()
            .collect()
    }
}
