// SPDX-License-Identifier: GPL-2.0

//! Puts a file's lines together into records, with what the settings before each give it.

use super::syntax::{Line, Setting};
use super::{Cable, Kind, Rate, Record, Topology};

const MAX_NODES: usize = 10_000;
const MAX_PORTS: usize = 200_000;
/// Nodes that the file gives no GUID get one from here, which is locally administered.
const FIRST_MADE_UP_GUID: u64 = 0x0200_0001_0000_0000;

/// The GUIDs for one kind of node. As in ibsim, they count up from the last one that was set.
#[derive(Clone, Copy, Default)]
struct Guids {
    base: u64,
    next: u64,
    /// No node has taken a GUID since it was set.
    fresh: bool,
    /// That of the next switch's port 0.
    port: Option<u64>,
}

#[derive(Default)]
pub(super) struct Reader {
    pub topology: Topology,
    ports: usize,
    vendor_id: u32,
    device_id: u16,
    system_image_guid: u64,
    hosts: Guids,
    switches: Guids,
    routers: Guids,
    /// What `width=` and `speed=` have set.
    rate: Rate,
}

impl Reader {
    pub fn take(&mut self, line: Line) -> Result<(), String> {
        match line {
            Line::Nothing => {}
            Line::Setting(setting) => self.set(setting),
            Line::Record(record) => self.add_record(record)?,
            Line::Cable(port, cable) => self.add_cable(port, cable)?,
        }
        Ok(())
    }

    fn guids(&mut self, kind: Kind) -> &mut Guids {
        match kind {
            Kind::Host => &mut self.hosts,
            Kind::Switch => &mut self.switches,
            Kind::Router => &mut self.routers,
        }
    }

    fn set(&mut self, setting: Setting) {
        match setting {
            Setting::Vendor(id) => self.vendor_id = id,
            Setting::Device(id) => self.device_id = id,
            Setting::SystemGuid(guid) => self.system_image_guid = guid,
            Setting::Rate(rate) => self.rate = rate.or(self.rate),
            Setting::NodeGuid(kind, guid, port) => {
                *self.guids(kind) = Guids {
                    base: guid,
                    next: guid,
                    fresh: true,
                    port,
                }
            }
            Setting::GuidOffset(kind, offset) => {
                let guids = self.guids(kind);
                (guids.next, guids.fresh) = (guids.base.wrapping_add(offset), true);
            }
        }
    }

    fn give_guids(&mut self, record: &mut Record, index: usize) {
        let guids = self.guids(record.kind);
        let in_id = record.identity.node_guid;
        if guids.next != 0 && (guids.fresh || in_id == 0) {
            record.identity.node_guid = guids.next;
            let ports = match record.kind {
                Kind::Switch => 0,
                _ => record.ports,
            };
            guids.next = guids.next.wrapping_add(1 + u64::from(ports));
        } else if in_id == 0 {
            record.identity.node_guid = FIRST_MADE_UP_GUID + ((index as u64) << 8);
        }
        guids.fresh = false;
        let port_guid = guids.port.take().map(|guid| (0, (guid, record.line)));
        record.port_guids.extend(port_guid);
        record.identity.system_image_guid = match std::mem::take(&mut self.system_image_guid) {
            0 => record.identity.node_guid,
            guid => guid,
        };
    }

    fn add_record(&mut self, mut record: Record) -> Result<(), String> {
        let index = self.topology.records.len();
        self.ports += usize::from(record.ports);
        if index == MAX_NODES || self.ports > MAX_PORTS {
            return Err(format!(
                "a topology may have at most {MAX_NODES} nodes and {MAX_PORTS} ports"
            ));
        }
        if let Some(first) = self.topology.by_id.insert(record.id.clone(), index) {
            return Err(format!(
                "\"{}\" is already defined on line {}",
                record.id, self.topology.records[first].line
            ));
        }
        self.give_guids(&mut record, index);
        record.identity.vendor_id = self.vendor_id;
        record.identity.device_id = self.device_id;
        record.default_rate = self.rate;
        self.topology.records.push(record);
        Ok(())
    }

    fn add_cable(&mut self, port: u8, cable: Cable) -> Result<(), String> {
        let last = self.topology.records.last_mut();
        let record = last.ok_or("a port comes before any Switch, Ca or Hca line")?;
        if !(1..=record.ports).contains(&port) {
            return Err(format!(
                "\"{}\" has ports 1 to {}, and no port {port}",
                record.id, record.ports
            ));
        }
        match record.cables.insert(port, cable) {
            Some(first) => Err(format!(
                "port {port} of \"{}\" is already listed on line {}",
                record.id, first.line
            )),
            None => Ok(()),
        }
    }
}
