// SPDX-License-Identifier: GPL-2.0

//! The subnet management attributes that adapters and switches share.

use packet::mad::{Field, status};

use super::{Outcome, Request, valid};
use crate::Changes;
use crate::network::{End, Event, Network};
use crate::node::Role;

const NODE_DESCRIPTION: u16 = 0x10;
const NODE_INFO: u16 = 0x11;
const SWITCH_INFO: u16 = 0x12;
const GUID_INFO: u16 = 0x14;
const PORT_INFO: u16 = 0x15;
const PKEY_TABLE: u16 = 0x16;
const SL_TO_VL_TABLE: u16 = 0x17;
const VL_ARBITRATION_TABLE: u16 = 0x18;
const LINEAR_FORWARDING_TABLE: u16 = 0x19;
const MULTICAST_FORWARDING_TABLE: u16 = 0x1b;
const LED_INFO: u16 = 0x31;
const MELLANOX_PORT_INFO: u16 = 0xff90;

/// Writes, if asked to, and reads one 64-byte block of a table.
///
/// Entries before `writable` keep their value. Returns whether anything changed.
fn table_block<T>(
    table: &mut [T],
    block: u32,
    writable: usize,
    request: &mut Request<'_>,
) -> Outcome<bool>
where
    T: Copy + PartialEq + Into<u64> + TryFrom<u64>,
{
    let bits = size_of::<T>() * 8;
    let first = block as usize * (512 / bits);
    valid(first < table.len())?;
    let mut changed = false;
    for (slot, entry) in table[first..].iter_mut().take(512 / bits).enumerate() {
        let field = Field(slot * bits, bits);
        let new = request
            .set
            .filter(|_| first + slot >= writable)
            .and_then(|set| T::try_from(field.get(set)).ok());
        changed |= new.is_some_and(|new| std::mem::replace(entry, new) != new);
        field.set(request.out, *entry);
    }
    Ok(changed)
}

impl Network {
    pub(super) fn subnet_attribute(
        &mut self,
        attribute: u16,
        request: &mut Request<'_>,
    ) -> Outcome {
        let node = &mut self.nodes[request.ingress.node];
        let ports = node.port_count();
        let modelled = matches!(node.role, Role::Modelled { .. });
        match (attribute, node.switch_mut()) {
            (NODE_DESCRIPTION, _) => {
                request
                    .out
                    .iter_mut()
                    .zip(node.identity.description.bytes())
                    .for_each(|(out, byte)| *out = byte);
                request.get_only()
            }
            (NODE_INFO, _) => self.node_info(request),
            (GUID_INFO, _) => self.guid_info(request),
            (PORT_INFO, _) => self.port_info(request),
            (PKEY_TABLE, _) => self.pkey_table(request),
            (SL_TO_VL_TABLE, _) => self.sl_to_vl_table(request),
            (VL_ARBITRATION_TABLE, _) => self.arbitration_table(request),
            (LED_INFO, _) => {
                node.led = request
                    .set
                    .map_or(node.led, |set| Field(0, 1).get(set) == 1);
                Field(0, 1).set(request.out, node.led);
                Ok(())
            }
            (MELLANOX_PORT_INFO, _) if !modelled => self.mellanox_port_info(request),
            (SWITCH_INFO, Some(switch)) => switch.info(request),
            (LINEAR_FORWARDING_TABLE, Some(switch)) => switch.linear_block(request),
            (MULTICAST_FORWARDING_TABLE, Some(switch)) => switch.multicast_block(ports, request),
            _ => Err(status::BAD_ATTRIBUTE),
        }
    }

    /// Tells the port's model, and the caller of `process_mad`, what a Set has changed.
    pub(super) fn announce(&mut self, end: End, changes: Changes, request: &mut Request<'_>) {
        request.changes = changes;
        if changes != Changes::default() {
            self.post(end, Event::Changed(changes));
        }
    }

    fn node_info(&self, request: &mut Request<'_>) -> Outcome {
        let node = &self.nodes[request.ingress.node];
        let port = self.port(self.endport(request.ingress));
        let identity = &node.identity;
        request.out[..4].copy_from_slice(&[1, 1, node.node_type(), node.port_count()]);
        for (field, value) in [
            (Field(32, 64), identity.system_image_guid),
            (Field(96, 64), identity.node_guid),
            (Field(160, 64), port.guid()),
            (Field(224, 16), port.pkeys.len() as u64),
            (Field(240, 16), identity.device_id.into()),
            (Field(256, 32), identity.revision.into()),
            (Field(288, 8), request.ingress.port.into()),
            (Field(296, 24), identity.vendor_id.into()),
        ] {
            field.set(request.out, value);
        }
        request.get_only()
    }

    /// Tools ask this of any node whose device ID, in a topology file, is a recent Mellanox one.
    fn mellanox_port_info(&self, request: &mut Request<'_>) -> Outcome {
        let port = self.port(self.named_port(request.ingress, request.modifier & 0xff)?);
        let active = port.fdr10
            && port.link.speed == port.spec.link.speed
            && port.peer.is_some_and(|peer| self.port(peer).fdr10);
        for (offset, fdr10) in [(7, port.fdr10), (11, port.fdr10), (15, active)] {
            request.out[offset] = fdr10.into(); // Supported, enabled and active.
        }
        Ok(())
    }

    fn guid_info(&mut self, request: &mut Request<'_>) -> Outcome {
        let end = self.endport(request.ingress);
        let gids = table_block(&mut self.port_mut(end).guids, request.modifier, 1, request)?;
        self.announce(
            end,
            Changes {
                gids,
                ..Changes::default()
            },
            request,
        );
        Ok(())
    }

    /// A switch's external ports enforce no partitions, so they have no table.
    fn pkey_table(&mut self, request: &mut Request<'_>) -> Outcome {
        let end = self.endport(request.ingress);
        valid(end.port != 0 || request.modifier >> 16 == 0)?;
        let pkeys = table_block(
            &mut self.port_mut(end).pkeys,
            request.modifier & 0xffff,
            0,
            request,
        )?;
        self.announce(
            end,
            Changes {
                pkeys,
                ..Changes::default()
            },
            request,
        );
        Ok(())
    }

    /// The port that one byte of the modifier names on a switch. An adapter ignores that byte.
    fn port_in_modifier(&self, request: &Request<'_>, shift: u32) -> Outcome<End> {
        let number = if self.nodes[request.ingress.node].is_switch() {
            (request.modifier >> shift) & 0xff
        } else {
            0
        };
        self.named_port(request.ingress, number)
    }

    fn sl_to_vl_table(&mut self, request: &mut Request<'_>) -> Outcome {
        let (output, input) = (
            self.port_in_modifier(request, 0)?,
            self.port_in_modifier(request, 8)?,
        );
        let input = if self.nodes[input.node].is_switch() {
            input.port
        } else {
            0
        };
        let tables = &mut self.port_mut(output).sl_to_vl;
        if let Some(table) = request.set.and_then(<[u8]>::first_chunk) {
            tables.insert(input, *table);
        }
        request.out[..8].copy_from_slice(tables.get(&input).unwrap_or(&[0; 8]));
        Ok(())
    }

    /// Blocks 1 and 3 hold the low and the high priority table. The lab has no queues to arbitrate.
    fn arbitration_table(&mut self, request: &mut Request<'_>) -> Outcome {
        let (end, block) = (self.port_in_modifier(request, 0)?, request.modifier >> 16);
        valid(matches!(block, 1 | 3))?;
        let tables = &mut self.port_mut(end).arbitration;
        if let Some(table) = request.set.and_then(<[u8]>::first_chunk) {
            tables.insert(block as u8, *table);
        }
        request
            .out
            .copy_from_slice(tables.get(&(block as u8)).unwrap_or(&[0; 64]));
        Ok(())
    }
}
