// SPDX-License-Identifier: GPL-2.0

//! A port of an adapter or a switch: what the subnet manager has set, and its counters.

use std::collections::HashMap;
use std::time::Instant;

use packet::{DEFAULT_PKEY, pkeys_match};

use crate::Link;
use crate::cable::Cable;
use crate::counters::Counters;
use crate::network::End;

const DEFAULT_GID_PREFIX: u64 = 0xfe80 << 48;
const MTU_512: u8 = 2;

/// The logical state of a port, with PortInfo's codes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum PortState {
    /// No link.
    #[default]
    Down = 1,
    /// Only subnet management passes.
    Init,
    /// Other packets are received, but not sent.
    Armed,
    /// Everything passes.
    Active,
}

/// What a port can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortSpec {
    /// The CapabilityMask after a reset.
    pub capability_mask: u32,
    /// The largest MTU: 1 is 256 bytes, up to 5 for 4096.
    pub mtu_cap: u8,
    /// The data lanes: 1 is one, 2 is two, 3 is four, 4 is eight and 5 is fifteen.
    pub vl_cap: u8,
    /// Entries in the P_Key table.
    pub pkeys: u16,
    /// Entries in the GUID table.
    pub guids: u8,
    /// The widest and fastest link.
    pub link: Link,
    /// Whether the performance agent has the 64-bit PortCountersExtended.
    pub extended_counters: bool,
}

impl Default for PortSpec {
    /// A 4X SDR port with an MTU of 2048 that takes traps and client reregistration.
    fn default() -> Self {
        Self {
            capability_mask: 0x0251_0a68,
            mtu_cap: 4,
            vl_cap: 3,
            pkeys: 64,
            guids: 32,
            link: Link::SDR_4X,
            extended_counters: false,
        }
    }
}

/// What has changed about a port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Changes {
    /// The state before and after.
    pub state: Option<(PortState, PortState)>,
    /// The LID or the LMC.
    pub lid: bool,
    /// The subnet manager's LID or service level.
    pub sm: bool,
    /// The P_Key table.
    pub pkeys: bool,
    /// The GID prefix or the GUID table.
    pub gids: bool,
    /// An accepted Set(PortInfo) had ClientReregister set.
    pub client_reregister: bool,
}

/// A port.
#[derive(Clone, Debug, Default)]
pub struct Port {
    /// What it can do.
    pub spec: PortSpec,
    /// Its logical state.
    pub state: PortState,
    /// Its base LID, or 0.
    pub lid: u16,
    /// How many low bits of a LID are path bits.
    pub lmc: u8,
    /// The master subnet manager's LID.
    pub sm_lid: u16,
    /// The service level that reaches the subnet manager.
    pub sm_sl: u8,
    /// The subnet prefix.
    pub gid_prefix: u64,
    /// The GUID table. The first entry is the port GUID.
    pub guids: Vec<u64>,
    /// The P_Key table.
    pub pkeys: Vec<u16>,
    /// The CapabilityMask.
    pub capability_mask: u32,
    /// The active MTU, coded as [`PortSpec::mtu_cap`].
    pub neighbor_mtu: u8,
    /// The data lanes in use, coded as [`PortSpec::vl_cap`].
    pub operational_vls: u8,
    /// The exponent of the subnet's timeout.
    pub subnet_timeout: u8,
    /// Packets refused for their P_Key.
    pub pkey_violations: u16,
    /// Datagrams refused for their Q_Key.
    pub qkey_violations: u16,
    /// The width and speed that the link last trained to.
    pub link: Link,

    pub(crate) peer: Option<End>,
    pub(crate) cable: Cable,
    /// The port's owner lets it train.
    pub(crate) enabled: bool,
    /// The subnet manager has set the physical state to Disabled.
    pub(crate) disabled_by_sm: bool,
    /// The port runs QDR links at Mellanox's FDR10 rate if its peer does too.
    pub(crate) fdr10: bool,
    pub(crate) widths_enabled: u8,
    pub(crate) speeds_enabled: u8,
    pub(crate) m_key: u64,
    pub(crate) m_key_protection: u8,
    pub(crate) m_key_lease: u16,
    pub(crate) m_key_violations: u16,
    /// When the M_Key's lease began to run out.
    pub(crate) m_key_challenged: Option<Instant>,
    /// The last PortInfo that was set, for the fields that are only read back.
    pub(crate) last_set: Option<[u8; 64]>,
    /// SL-to-VL tables by input port, where they have been set. An adapter uses input 0.
    pub(crate) sl_to_vl: HashMap<u8, [u8; 8]>,
    /// VL arbitration tables by block, where they have been set.
    pub(crate) arbitration: HashMap<u8, [u8; 64]>,
    pub(crate) counters: Counters,
    /// The total at which each traffic counter was last cleared, by attribute and bit of CounterSelect.
    pub(crate) cleared: HashMap<(u16, u8), u64>,
}

impl Port {
    pub(crate) fn new(guid: u64, spec: PortSpec) -> Self {
        let mut guids = vec![0; spec.guids.max(1).into()];
        guids[0] = guid;
        let mut pkeys = vec![0; spec.pkeys.max(1).into()];
        pkeys[0] = DEFAULT_PKEY;
        Self {
            spec,
            guids,
            pkeys,
            gid_prefix: DEFAULT_GID_PREFIX,
            capability_mask: spec.capability_mask,
            neighbor_mtu: MTU_512,
            operational_vls: spec.vl_cap,
            link: spec.link,
            widths_enabled: spec.link.widths(),
            speeds_enabled: spec.link.speeds(),
            ..Self::default()
        }
    }

    pub(crate) fn reset(&mut self) {
        *self = Self {
            peer: self.peer,
            cable: self.cable,
            fdr10: self.fdr10,
            ..Self::new(self.guid(), self.spec)
        };
    }

    /// The port GUID.
    pub fn guid(&self) -> u64 {
        self.guids[0]
    }

    /// The physical state: 2 is Polling, 3 is Disabled and 5 is LinkUp.
    pub fn physical_state(&self) -> u8 {
        match self.state {
            PortState::Down if self.disabled_by_sm => 3,
            PortState::Down => 2,
            _ => 5,
        }
    }

    /// Whether `lid` is one of the port's own.
    pub fn has_lid(&self, lid: u16) -> bool {
        self.lid != 0 && lid >> self.lmc == self.lid >> self.lmc
    }

    /// The path bits of one of the port's LIDs.
    pub fn path_bits(&self, lid: u16) -> u8 {
        (lid & ((1 << self.lmc) - 1)) as u8
    }

    /// The port's LID with these path bits, cut to the LMC.
    pub fn source_lid(&self, path_bits: u8) -> u16 {
        self.lid | u16::from(self.path_bits(path_bits.into()))
    }

    /// The GID at an index of the GUID table.
    pub fn gid(&self, index: usize) -> Option<[u8; 16]> {
        let guid = *self.guids.get(index)?;
        Some(((u128::from(self.gid_prefix) << 64) | u128::from(guid)).to_be_bytes())
    }

    /// Whether `gid` is one of the port's own, under the subnet's prefix or the default one.
    pub fn has_gid(&self, gid: &[u8; 16]) -> bool {
        let gid = u128::from_be_bytes(*gid);
        let (prefix, guid) = ((gid >> 64) as u64, gid as u64);
        [self.gid_prefix, DEFAULT_GID_PREFIX].contains(&prefix)
            && guid != 0
            && self.guids.contains(&guid)
    }

    /// The index of the P_Key that admits a packet with `pkey`. An equal one is preferred.
    pub fn pkey_index(&self, pkey: u16) -> Option<u16> {
        let admitting = (0..)
            .zip(&self.pkeys)
            .filter(|&(_, &own)| pkeys_match(own, pkey));
        admitting
            .min_by_key(|&(_, &own)| own != pkey)
            .map(|(index, _)| index)
    }

    /// The data lane of a service level. 15 means that its packets are discarded.
    pub(crate) fn lane(&self, sl: u8) -> u8 {
        self.sl_to_vl.get(&0).map_or(0, |table| {
            packet::mad::Field(usize::from(sl & 15) * 4, 4).get(table) as u8
        })
    }
}
