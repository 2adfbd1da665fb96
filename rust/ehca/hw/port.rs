// SPDX-License-Identifier: GPL-2.0

//! The block that `H_QUERY_PORT` fills.

use mad::{fields, Fields, Guid, Lid, Pkey};

/// The most P_Keys that a port has.
pub(crate) const MAX_PKEYS: usize = 16;
/// The most GUIDs that a port has.
const MAX_GUIDS: usize = 255;
/// Where the table of GUIDs starts.
const GUID_TABLE: usize = 0x800;

/// The state of a link, in the codes of PortInfo.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Link {
    pub(crate) state: u8,
    pub(crate) physical_state: u8,
    pub(crate) speed: u8,
    pub(crate) width: u8,
}

impl Link {
    /// The signalling rate, in multiples of 2.5 Gb/s.
    pub(crate) fn rate(&self) -> u32 {
        let lanes = match self.width {
            2 => 4,
            4 => 8,
            8 => 12,
            _ => 1,
        };
        lanes * u32::from(self.speed)
    }
}

/// The start of the block: all but the GUIDs.
///
/// Firmware gives every number a 32-bit word. The accessors read its meaningful end.
#[derive(Clone)]
pub(crate) struct PortBlock(pub(crate) [u8; 0xa4]);

impl PortBlock {
    fields! {
        0x04 => bad_pkeys: u32;
        0x08[2:0] => lmc: u8;
        0x0e => lid: Lid;
        0x13 => subnet_timeout: u8;
        0x14 => qkey_violations: u32;
        0x1b => sm_sl: u8;
        0x1e => sm_lid: Lid;
        0x20 => capability_mask: u32;
        0x27 => init_type_reply: u8;
        0x30 => gid_prefix: u64;
        0x8f => mtu: u8;
        0x93 => vl_capability: u8;
    }

    pub(crate) fn pkey_count(&self) -> usize {
        (self.0.field::<0x28, u32>() as usize).min(MAX_PKEYS)
    }

    pub(crate) fn guid_count(&self) -> usize {
        (self.0.field::<0x2c, u32>() as usize).min(MAX_GUIDS)
    }

    pub(crate) fn pkey(&self, index: usize) -> Option<Pkey> {
        let table = self.0.field::<0x3c, [u8; 2 * MAX_PKEYS]>();
        let entry = table.chunks_exact(2).take(self.pkey_count()).nth(index)?;
        Some(Pkey(u16::from_be_bytes(entry.try_into().ok()?)))
    }

    /// Where in the whole block the GUID with this index is.
    pub(crate) fn guid_offset(&self, index: usize) -> Option<usize> {
        (index < self.guid_count()).then(|| GUID_TABLE + index * size_of::<Guid>())
    }

    pub(crate) fn max_message_size(&self) -> u32 {
        const LIMIT: u32 = 1 << 31;
        match self.0.field::<0x84, u64>() {
            0 => LIMIT,
            size => size.min(LIMIT.into()) as u32,
        }
    }

    pub(crate) fn link(&self) -> Link {
        let (state, width) = (self.0.field::<0x03, u8>(), self.0.field::<0xa3, u8>());
        if state != 0 && width != 0 {
            Link {
                state: self.0.field::<0x9b, _>(),
                physical_state: self.0.field::<0x97, _>(),
                speed: self.0.field::<0x9f, _>(),
                width,
            }
        } else {
            // Early firmware says nothing about the physical port, which was 12X SDR.
            Link {
                state,
                physical_state: 5,
                speed: 1,
                width: 8,
            }
        }
    }
}
