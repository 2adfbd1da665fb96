// SPDX-License-Identifier: GPL-2.0

//! An adapter that records what happens to it, and enough of a subnet manager to route a switch.

use std::mem::take;
use std::sync::mpsc::Sender;

use fabric::*;
use packet::mad::{Field, class, method};
use packet::*;

pub const NODE_DESCRIPTION: u16 = 0x10;
pub const NODE_INFO: u16 = 0x11;
pub const SWITCH_INFO: u16 = 0x12;
pub const PORT_INFO: u16 = 0x15;
pub const LINEAR_TABLE: u16 = 0x19;
pub const LID: Field = Field(128, 16);
pub const SM_LID: Field = Field(144, 16);
pub const STATE: Field = Field(260, 4);
pub const PHYSICAL_STATE: Field = Field(264, 4);
pub const SWITCH_LID: u16 = 9;

#[derive(Default)]
pub struct Log {
    pub packets: Vec<Packet>,
    pub changes: Vec<Changes>,
    pub traps: Vec<Mad>,
    pub timers: Option<Sender<u64>>,
}

impl Adapter for Log {
    fn receive(&mut self, _: &mut Context<'_>, _: u8, packet: Packet) {
        self.packets.push(packet);
    }

    fn port_changed(&mut self, _: &mut Context<'_>, _: u8, changes: Changes) {
        self.changes.push(changes);
    }

    fn trap(&mut self, _: &mut Context<'_>, _: u8, trap: Mad) {
        self.traps.push(trap);
    }

    fn timer(&mut self, _: &mut Context<'_>, token: u64) {
        self.timers.as_ref().unwrap().send(token).unwrap();
    }
}

/// An adapter with one port.
pub struct Probe(pub Handle<Log>);

pub fn smp(method: u8, path: &[u8], attribute: u16, modifier: u32, data: &[u8]) -> Mad {
    let mut mad = Mad::new(class::SUBNET_DIRECTED, method, attribute, modifier);
    mad.0[6..8].copy_from_slice(&[1, path.len() as u8]);
    mad.0[32..36].fill(0xff);
    mad.0[129..][..path.len()].copy_from_slice(path);
    mad.data_mut()[..data.len()].copy_from_slice(data);
    mad
}

pub fn datagram(slid: u16, dlid: u16) -> Packet {
    Packet::datagram(
        Lrh {
            vl: 0,
            sl: 0,
            dlid,
            slid,
        },
        DEFAULT_PKEY,
        0x400,
        Deth::default(),
        vec![7; 100],
    )
}

impl Probe {
    pub fn attach(fabric: &Fabric, number: u64, autonomous_sma: bool) -> Result<Self, String> {
        let slot = Slot {
            name: format!("node{number}"),
            ..Slot::default()
        };
        let identity = Identity {
            node_guid: number << 8,
            description: slot.name.clone(),
            ..Identity::default()
        };
        let spec = AdapterSpec {
            identity,
            ports: 1,
            port: PortSpec::default(),
            autonomous_sma,
        };
        let handle = fabric.add_adapter(&slot, spec, Log::default())?;
        handle.with(|_, cx| cx.enable_port(1, true));
        Ok(Self(handle))
    }

    pub fn port(&self) -> Port {
        self.0.with(|_, cx| cx.port(1).unwrap().clone())
    }

    pub fn log(&self) -> Log {
        self.0.with(|log, _| take(log))
    }

    pub fn send(&self, packet: Packet) {
        self.0.with(|_, cx| cx.send(1, packet));
    }

    /// Sends a MAD, and returns its response.
    pub fn ask(&self, dlid: u16, mad: &Mad) -> Option<Mad> {
        let (vl, qp, qkey) = if mad.class() == class::PERFORMANCE {
            (0, 1, GSI_QKEY)
        } else {
            (15, 0, 0)
        };
        let slid = if dlid == PERMISSIVE_LID {
            dlid
        } else {
            self.port().lid
        };
        self.send(Packet::datagram(
            Lrh {
                vl,
                sl: 0,
                dlid,
                slid,
            },
            DEFAULT_PKEY,
            qp,
            Deth { qkey, src_qp: qp },
            mad.0.to_vec(),
        ));
        self.0.with(|log, _| {
            let at = log
                .packets
                .iter()
                .position(|packet| packet.payload[3] == method::GET_RESPONSE)?;
            Mad::parse(&log.packets.remove(at).payload)
        })
    }

    /// Asks by directed route. The empty path is the probe's own agent.
    pub fn directed(
        &self,
        method: u8,
        path: &[u8],
        attribute: u16,
        modifier: u32,
        data: &[u8],
    ) -> Option<Mad> {
        let mad = smp(method, path, attribute, modifier, data);
        match path {
            [] => self
                .0
                .with(|_, cx| cx.process_mad(1, &mad, Origin::Trusted).reply),
            _ => self.ask(PERMISSIVE_LID, &mad),
        }
    }

    pub fn get(&self, path: &[u8], attribute: u16, modifier: u32) -> Vec<u8> {
        let reply = self
            .directed(method::GET, path, attribute, modifier, &[])
            .unwrap();
        assert_eq!(reply.status(), 0);
        reply.data()[..64].to_vec()
    }

    /// Changes some fields of an attribute, and returns the status.
    pub fn set(&self, path: &[u8], attribute: u16, modifier: u32, fields: &[(Field, u64)]) -> u16 {
        let mut data = self.get(path, attribute, modifier);
        if attribute == PORT_INFO {
            STATE.set(&mut data, 0u8);
            PHYSICAL_STATE.set(&mut data, 0u8);
        }
        fields
            .iter()
            .for_each(|&(field, value)| field.set(&mut data, value));
        self.directed(method::SET, path, attribute, modifier, &data)
            .unwrap()
            .status()
    }

    pub fn activate(&self, path: &[u8], port: u32) {
        for state in [3, 4] {
            assert_eq!(self.set(path, PORT_INFO, port, &[(STATE, state)]), 0);
        }
    }
}

/// Three probes with LIDs 1 to 3, on those ports of one switch, all Active and managed by the first.
pub fn subnet(config: Config) -> (Fabric, [Probe; 3]) {
    let fabric = Fabric::new(config).unwrap();
    let probes = [1, 2, 3].map(|number| Probe::attach(&fabric, number, number > 1).unwrap());
    let sm = &probes[0];
    sm.set(&[1], PORT_INFO, 0, &[(LID, SWITCH_LID.into()), (SM_LID, 1)]);
    sm.set(
        &[1],
        SWITCH_INFO,
        0,
        &[(Field(48, 16), SWITCH_LID.into()), (Field(93, 1), 1)],
    );
    sm.set(
        &[1],
        LINEAR_TABLE,
        0,
        &[(Field(8, 24), 0x01_02_03), (Field(72, 8), 0)],
    );
    for (lid, path) in [(1, &[][..]), (2, &[1, 2]), (3, &[1, 3])] {
        sm.set(path, PORT_INFO, 1, &[(LID, lid), (SM_LID, 1)]);
        sm.activate(path, 1);
        sm.activate(&[1], lid as u32);
    }
    probes.iter().for_each(|probe| _ = probe.log());
    (fabric, probes)
}
