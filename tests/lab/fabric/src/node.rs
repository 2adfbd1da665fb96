// SPDX-License-Identifier: GPL-2.0

//! A node of the subnet: a modelled adapter, a host that only answers management, or a switch.

use std::collections::BTreeMap;

use crate::faults::Impairments;
use crate::switch::Switch;
use crate::topology::Kind;
use crate::{AdapterSpec, Identity, Port, PortState, names};

pub(crate) enum Role {
    /// An adapter with a model behind it.
    Modelled {
        autonomous_sma: bool,
    },
    /// An adapter with nothing behind it but its agents.
    Bystander(Kind),
    Switch(Box<Switch>),
}

pub(crate) struct Node {
    /// What violations call it.
    pub name: String,
    /// The host of a topology whose place it has taken.
    pub replaces: Option<String>,
    pub identity: Identity,
    pub role: Role,
    /// By port number. An adapter's entry 0 is not a port.
    pub ports: Vec<Port>,
    /// The faults of the whole node, and of single ports.
    pub impairments: BTreeMap<Option<u8>, Impairments>,
    pub off: bool,
    pub reregister_sets: u64,
    pub led: bool,
}

impl Node {
    pub fn new(name: &str, identity: Identity, role: Role, mut ports: Vec<Port>) -> Self {
        if let Role::Switch(_) = role {
            // A base port 0 has no link, and no state machine for a subnet manager to drive.
            ports[0].state = PortState::Active;
        }
        Self {
            name: name.into(),
            replaces: None,
            identity,
            role,
            ports,
            impairments: BTreeMap::new(),
            off: false,
            reregister_sets: 0,
            led: false,
        }
    }

    pub fn adapter(name: &str, spec: AdapterSpec) -> Self {
        let guid = spec.identity.node_guid;
        let ports =
            (0..=spec.ports).map(|number| Port::new(guid.wrapping_add(number.into()), spec.port));
        Self::new(
            name,
            spec.identity,
            Role::Modelled {
                autonomous_sma: spec.autonomous_sma,
            },
            ports.collect(),
        )
    }

    /// Loses its counters and all that a subnet manager has set, as a node without power does.
    pub fn forget(&mut self) {
        for port in &mut self.ports {
            port.reset();
            port.enabled = true;
        }
        self.led = false;
        if let Some(switch) = self.switch_mut() {
            *switch = Switch::default();
            self.ports[0].state = PortState::Active;
        }
    }

    pub fn is_switch(&self) -> bool {
        matches!(self.role, Role::Switch(_))
    }

    /// NodeInfo's code for the kind of node.
    pub fn node_type(&self) -> u8 {
        match self.role {
            Role::Modelled { .. } => Kind::Host as u8,
            Role::Bystander(kind) => kind as u8,
            Role::Switch(_) => Kind::Switch as u8,
        }
    }

    pub fn switch_mut(&mut self) -> Option<&mut Switch> {
        match &mut self.role {
            Role::Switch(switch) => Some(switch),
            _ => None,
        }
    }

    /// The number of ports that can have a cable.
    pub fn port_count(&self) -> u8 {
        (self.ports.len() - 1) as u8
    }

    pub fn port(&self, number: u8) -> Option<&Port> {
        self.ports
            .get(usize::from(number))
            .filter(|_| number > 0 || self.is_switch())
    }

    /// Tells a user which of its ports have a cable.
    pub fn cables(&self) -> String {
        let cabled = |&port: &u8| self.ports[usize::from(port)].peer.is_some();
        match &(1..=self.port_count()).filter(cabled).collect::<Vec<_>>()[..] {
            [] => "it has no cable at all".into(),
            ports => format!("its ports with a cable are: {}", names::ranges(ports)),
        }
    }

    /// The port that has the LID, GUID and keys for packets that come in by `number`.
    pub fn endport(&self, number: u8) -> u8 {
        if self.is_switch() { 0 } else { number }
    }
}
