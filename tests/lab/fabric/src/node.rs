// SPDX-License-Identifier: GPL-2.0

//! A node of the subnet: a modelled adapter, a host that only answers management, or a switch.

use crate::faults::Impairments;
use crate::switch::Switch;
use crate::topology::Kind;
use crate::{AdapterSpec, Identity, Port, PortState};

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
    pub impairments: Impairments,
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
            impairments: Impairments::default(),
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

    /// The port that has the LID, GUID and keys for packets that come in by `number`.
    pub fn endport(&self, number: u8) -> u8 {
        if self.is_switch() { 0 } else { number }
    }
}
