// SPDX-License-Identifier: GPL-2.0

//! PortInfo. A Set with an invalid field changes nothing.

use packet::FIRST_MULTICAST_LID;
use packet::mad::Field;

use super::{Outcome, Request, valid};
use crate::network::{End, Network};
use crate::{Changes, Port, PortState};

const M_KEY: Field = Field(0, 64);
const GID_PREFIX: Field = Field(64, 64);
const LID: Field = Field(128, 16);
const SM_LID: Field = Field(144, 16);
const CAPABILITY_MASK: Field = Field(160, 32);
const M_KEY_LEASE: Field = Field(208, 16);
const LOCAL_PORT: Field = Field(224, 8);
const WIDTH_ENABLED: Field = Field(232, 8);
const WIDTH_SUPPORTED: Field = Field(240, 8);
const WIDTH_ACTIVE: Field = Field(248, 8);
const SPEED_SUPPORTED: Field = Field(256, 4);
const STATE: Field = Field(260, 4);
const PHYSICAL_STATE: Field = Field(264, 4);
const LINK_DOWN_DEFAULT: Field = Field(268, 4);
const M_KEY_PROTECTION: Field = Field(272, 2);
const LMC: Field = Field(277, 3);
const SPEED_ACTIVE: Field = Field(280, 4);
const SPEED_ENABLED: Field = Field(284, 4);
const NEIGHBOR_MTU: Field = Field(288, 4);
const SM_SL: Field = Field(292, 4);
const VL_CAP: Field = Field(296, 4);
const VL_HIGH_LIMIT: Field = Field(304, 8);
const ARBITRATION_HIGH_CAP: Field = Field(312, 8);
const ARBITRATION_LOW_CAP: Field = Field(320, 8);
const MTU_CAP: Field = Field(332, 4);
const STALL_COUNT_AND_QUEUE_LIFE: Field = Field(336, 8);
const OPERATIONAL_VLS: Field = Field(344, 4);
const M_KEY_VIOLATIONS: Field = Field(352, 16);
const PKEY_VIOLATIONS: Field = Field(368, 16);
const QKEY_VIOLATIONS: Field = Field(384, 16);
const GUID_CAP: Field = Field(400, 8);
const CLIENT_REREGISTER: Field = Field(408, 1);
const SUBNET_TIMEOUT: Field = Field(411, 5);
const RESPONSE_TIME: Field = Field(419, 5);
const ERROR_THRESHOLDS: Field = Field(424, 8);
const EXTENDED_SPEED_ACTIVE: Field = Field(496, 4);
const EXTENDED_SPEED_SUPPORTED: Field = Field(500, 4);
const EXTENDED_SPEED_ENABLED: Field = Field(507, 5);

/// Fields that are kept and reported, and have no effect in the lab.
const READ_BACK: [Field; 3] = [VL_HIGH_LIMIT, STALL_COUNT_AND_QUEUE_LIFE, ERROR_THRESHOLDS];

const POLLING: u8 = 2;
const DISABLED: u8 = 3;
const ARBITRATION_ENTRIES: u8 = 8;
/// 4.096 µs times two to this power is a quarter of a second.
const RESPONSE_TIME_EXPONENT: u8 = 16;

/// A field in which 0 means "no change" and all ones "all that is supported".
fn enabled_mask(field: Field, set: &[u8], current: u8, supported: u8) -> Outcome<u8> {
    match field.get(set) {
        0 => Ok(current),
        all if all == (1 << field.1) - 1 => Ok(supported),
        mask => valid(mask as u8 & !supported == 0).map(|()| mask as u8),
    }
}

/// A field in which 0 means "no change".
fn up_to(field: Field, set: &[u8], current: u8, limit: u8) -> Outcome<u8> {
    match field.get(set) as u8 {
        0 => Ok(current),
        value => valid(value <= limit).map(|()| value),
    }
}

impl Port {
    /// Takes the fields of a port that has a cable.
    fn set_link_fields(&mut self, set: &[u8]) -> Outcome {
        self.widths_enabled = enabled_mask(
            WIDTH_ENABLED,
            set,
            self.widths_enabled,
            self.spec.link.widths(),
        )?;
        self.speeds_enabled = enabled_mask(
            SPEED_ENABLED,
            set,
            self.speeds_enabled,
            self.spec.link.speeds(),
        )?;
        self.neighbor_mtu = up_to(NEIGHBOR_MTU, set, self.neighbor_mtu, self.spec.mtu_cap)?;
        self.operational_vls = up_to(OPERATIONAL_VLS, set, self.operational_vls, self.spec.vl_cap)?;
        self.last_set = set.first_chunk().copied();

        let (state, physical) = (STATE.get(set) as u8, PHYSICAL_STATE.get(set) as u8);
        valid(physical <= DISABLED && (physical == 0 || state <= PortState::Down as u8))?;
        if physical != 0 {
            self.disabled_by_sm = physical == DISABLED;
        }
        self.state = match (state, self.state) {
            (0 | 1, current) => current,
            (3, PortState::Init | PortState::Armed) => PortState::Armed,
            (4, PortState::Armed | PortState::Active) => PortState::Active,
            _ => return valid(false),
        };
        Ok(())
    }

    /// Takes the fields of a port that has a LID.
    fn set_endport_fields(&mut self, set: &[u8]) -> Outcome {
        self.lid = LID.get(set) as u16;
        self.sm_lid = SM_LID.get(set) as u16;
        valid(self.lid < FIRST_MULTICAST_LID && self.sm_lid < FIRST_MULTICAST_LID)?;
        self.lmc = LMC.get(set) as u8;
        self.sm_sl = SM_SL.get(set) as u8;
        self.gid_prefix = GID_PREFIX.get(set);
        self.subnet_timeout = SUBNET_TIMEOUT.get(set) as u8;
        self.m_key = M_KEY.get(set);
        self.m_key_lease = M_KEY_LEASE.get(set) as u16;
        self.m_key_protection = M_KEY_PROTECTION.get(set) as u8;
        for (field, count) in [
            (M_KEY_VIOLATIONS, &mut self.m_key_violations),
            (PKEY_VIOLATIONS, &mut self.pkey_violations),
            (QKEY_VIOLATIONS, &mut self.qkey_violations),
        ] {
            if field.get(set) == 0 {
                *count = 0;
            }
        }
        Ok(())
    }

    fn write_link_fields(&self, out: &mut [u8]) {
        let capable = self.spec.link;
        for (field, value) in [
            (WIDTH_ENABLED, self.widths_enabled),
            (WIDTH_SUPPORTED, capable.widths()),
            (WIDTH_ACTIVE, self.link.width),
            (SPEED_ENABLED, self.speeds_enabled),
            (SPEED_SUPPORTED, capable.speeds()),
            (SPEED_ACTIVE, self.link.speed),
            (EXTENDED_SPEED_ENABLED, capable.extended_speeds()),
            (EXTENDED_SPEED_SUPPORTED, capable.extended_speeds()),
            (EXTENDED_SPEED_ACTIVE, self.link.extended_speed),
            (STATE, self.state as u8),
            (PHYSICAL_STATE, self.physical_state()),
            (LINK_DOWN_DEFAULT, POLLING),
            (NEIGHBOR_MTU, self.neighbor_mtu),
            (MTU_CAP, self.spec.mtu_cap),
            (VL_CAP, self.spec.vl_cap),
            (OPERATIONAL_VLS, self.operational_vls),
            (ARBITRATION_HIGH_CAP, ARBITRATION_ENTRIES),
            (ARBITRATION_LOW_CAP, ARBITRATION_ENTRIES),
        ] {
            field.set(out, value);
        }
        if let Some(set) = &self.last_set {
            READ_BACK
                .iter()
                .for_each(|field| field.set(out, field.get(set)));
        }
    }

    fn write_endport_fields(&self, knows_m_key: bool, out: &mut [u8]) {
        let m_key = if knows_m_key || self.m_key_protection == 0 {
            self.m_key
        } else {
            0
        };
        for (field, value) in [
            (M_KEY, m_key),
            (M_KEY_LEASE, self.m_key_lease.into()),
            (M_KEY_PROTECTION, self.m_key_protection.into()),
            (GID_PREFIX, self.gid_prefix),
            (LID, self.lid.into()),
            (LMC, self.lmc.into()),
            (SM_LID, self.sm_lid.into()),
            (SM_SL, self.sm_sl.into()),
            (CAPABILITY_MASK, self.capability_mask.into()),
            (M_KEY_VIOLATIONS, self.m_key_violations.into()),
            (PKEY_VIOLATIONS, self.pkey_violations.into()),
            (QKEY_VIOLATIONS, self.qkey_violations.into()),
            (GUID_CAP, self.guids.len() as u64),
            (SUBNET_TIMEOUT, self.subnet_timeout.into()),
            (RESPONSE_TIME, RESPONSE_TIME_EXPONENT.into()),
        ] {
            field.set(out, value);
        }
    }
}

impl Network {
    pub(super) fn port_info(&mut self, request: &mut Request<'_>) -> Outcome {
        // The top bit says that the sender knows of extended speeds.
        let end = self.named_port(request.ingress, request.modifier & !(1 << 31))?;
        let outcome = request
            .set
            .map_or(Ok(()), |set| self.set_port_info(end, set, request));

        let port = self.port(end);
        port.write_link_fields(request.out);
        if self.endport(end) == end {
            port.write_endport_fields(request.knows_m_key, request.out);
        }
        LOCAL_PORT.set(request.out, request.ingress.port);
        CLIENT_REREGISTER.set(request.out, request.changes.client_reregister);
        outcome
    }

    fn set_port_info(&mut self, end: End, set: &[u8], request: &mut Request<'_>) -> Outcome {
        let old = self.port(end);
        let mut new = old.clone();
        let (has_lid, has_link) = (self.endport(end) == end, end.port != 0);
        if has_lid {
            new.set_endport_fields(set)?;
        }
        if has_link {
            new.set_link_fields(set)?;
        } else {
            new.neighbor_mtu = up_to(NEIGHBOR_MTU, set, new.neighbor_mtu, new.spec.mtu_cap)?;
        }
        let changes = Changes {
            state: (old.state != new.state).then_some((old.state, new.state)),
            lid: (old.lid, old.lmc) != (new.lid, new.lmc),
            sm: (old.sm_lid, old.sm_sl) != (new.sm_lid, new.sm_sl),
            pkeys: false,
            gids: old.gid_prefix != new.gid_prefix,
            client_reregister: has_lid && CLIENT_REREGISTER.get(set) == 1,
        };
        *self.port_mut(end) = new;
        self.nodes[end.node].reregister_sets += u64::from(changes.client_reregister);
        self.announce(end, changes, request);

        if has_link && PHYSICAL_STATE.get(set) != 0 {
            self.lose_link(end);
            self.train(end);
        } else if has_link && STATE.get(set) == PortState::Down as u64 {
            // The physical link stays up. OpenSM does this to each host whose MTU it changes.
            self.set_link_state(end, PortState::Down);
            self.train(end);
        }
        Ok(())
    }
}
