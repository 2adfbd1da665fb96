// SPDX-License-Identifier: GPL-2.0

//! A switch's forwarding tables.

use std::collections::HashMap;

use packet::{FIRST_MULTICAST_LID, Mad, is_multicast};

/// Every unicast LID has an entry.
pub(crate) const LINEAR_CAPACITY: u16 = FIRST_MULTICAST_LID;
pub(crate) const MULTICAST_CAPACITY: u16 = 1024;
/// The linear table's entry for a LID that has no route.
pub(crate) const NO_PORT: u8 = 0xff;

#[derive(Default)]
pub(crate) struct Switch {
    /// The output port by LID, as far as it has been set.
    pub linear: Vec<u8>,
    pub linear_top: u16,
    /// By multicast LID, a mask for each run of 16 ports.
    pub multicast: HashMap<u16, [u16; 16]>,
    pub port_state_change: bool,
    /// The last trap, if that was lost on its way to the subnet manager.
    pub lost_trap: Option<Mad>,
    /// Only read back: no packet waits in a switch.
    pub life_time: u8,
}

impl Switch {
    /// The port by which a unicast LID is reached.
    pub fn route(&self, lid: u16) -> Option<u8> {
        self.linear
            .get(usize::from(lid))
            .copied()
            .filter(|&port| port != NO_PORT && lid <= self.linear_top)
    }

    /// The ports that belong to a multicast LID.
    pub fn members(&self, lid: u16) -> impl Iterator<Item = u8> + use<> {
        debug_assert!(is_multicast(lid));
        let masks = self.multicast.get(&lid).copied().unwrap_or_default();
        (0..NO_PORT).filter(move |port| masks[usize::from(port / 16)] & (1 << (port % 16)) != 0)
    }
}
