// SPDX-License-Identifier: GPL-2.0

//! Builds the subnet, and finds each modelled adapter its place in it.

use std::collections::{HashMap, VecDeque};
use std::path::Path;

use crate::names::Names;
use crate::network::{End, Network};
use crate::node::{Node, Role};
use crate::topology::{Kind, Record, Topology};
use crate::{AdapterSpec, Identity, Link, Port, PortSpec, PortState};

const SWITCH_PORTS: u8 = 36;
/// Locally administered: the lab's switch is no vendor's.
const SWITCH_GUID: u64 = 0x0200_0000_0000_0100;
/// Traps, SL mapping, LED information and a system image GUID.
const CAPABILITIES: u32 = 0x0a48;
const EXTENDED_SPEEDS_SUPPORTED: u32 = 1 << 14;

/// Where adapters can still go.
pub(crate) enum Vacancies {
    /// On the only switch, after this many ports.
    Ports(u8),
    /// In place of a topology's hosts.
    Hosts {
        reserved: HashMap<String, usize>,
        free: VecDeque<usize>,
    },
}

/// A port of a node that has no model.
fn port_spec(link: Link) -> PortSpec {
    let extended = if link.extended_speed == 0 {
        0
    } else {
        EXTENDED_SPEEDS_SUPPORTED
    };
    PortSpec {
        capability_mask: CAPABILITIES | extended,
        mtu_cap: 5,
        vl_cap: 4,
        pkeys: 32,
        guids: 1,
        link,
        extended_counters: true,
    }
}

fn node_of(topology: &Topology, record: &Record) -> Node {
    let rate = |cable| {
        let rate = topology.rate(record, cable);
        (rate.link(), rate.fdr10)
    };
    let links = record.cables.values().map(|cable| rate(cable).0);
    let fastest = links.max_by_key(|link| (link.extended_speed, link.speed));
    let uncabled = Link {
        width: Link::DDR_4X.width,
        ..fastest.unwrap_or(Link::DDR_4X)
    };
    let ports = (0..=record.ports).map(|number| {
        let (link, fdr10) = record.cables.get(&number).map_or((uncabled, false), rate);
        Port {
            enabled: true,
            fdr10,
            ..Port::new(record.port_guid(number), port_spec(link))
        }
    });
    let role = match record.kind {
        Kind::Switch => Role::Switch(Box::default()),
        kind => Role::Bystander(kind),
    };
    Node::new(&record.id, record.identity.clone(), role, ports.collect())
}

fn vacancies(topology: &Topology, places: &[(String, String)]) -> Result<Vacancies, String> {
    let mut reserved = HashMap::new();
    for (guest, name) in places {
        let host = topology.find_host(name)?;
        if let Some((other, _)) = reserved.iter().find(|&(_, &taken)| taken == host) {
            return Err(format!(
                "{other} and {guest} cannot both take the place of \"{name}\""
            ));
        }
        if reserved.insert(guest.clone(), host).is_some() {
            return Err(format!("{guest} is given two places"));
        }
    }
    let free = topology
        .machines()
        .filter(|index| !reserved.values().any(|taken| taken == index))
        .collect();
    Ok(Vacancies::Hosts { reserved, free })
}

impl Network {
    pub fn lay_out(
        &mut self,
        file: Option<&Path>,
        places: &[(String, String)],
    ) -> Result<(), String> {
        let Some(file) = file else {
            let identity = Identity {
                node_guid: SWITCH_GUID,
                system_image_guid: SWITCH_GUID,
                description: "lab switch".into(),
                ..Identity::default()
            };
            let port = Port {
                enabled: true,
                ..Port::new(SWITCH_GUID, port_spec(Link::DDR_4X))
            };
            self.names.push(Names::new(0, 0, "switch", &identity));
            self.nodes.push(Node::new(
                "switch",
                identity,
                Role::Switch(Box::default()),
                vec![port; usize::from(SWITCH_PORTS) + 1],
            ));
            return if places.is_empty() {
                Ok(())
            } else {
                Err("a guest can only be placed in a topology file".into())
            };
        };
        let topology = Topology::load(file)?;
        self.vacancies =
            vacancies(&topology, places).map_err(|error| format!("{}: {error}", file.display()))?;
        self.names = topology.names().collect();
        let records = topology.records.iter();
        self.nodes = records.map(|record| node_of(&topology, record)).collect();
        for (node, record) in topology.records.iter().enumerate() {
            for (&port, cable) in &record.cables {
                self.connect(
                    End { node, port },
                    End {
                        node: topology.by_id[&cable.remote],
                        port: cable.remote_port,
                    },
                );
            }
        }
        Ok(())
    }

    pub fn add_adapter(&mut self, name: &str, spec: AdapterSpec) -> Result<usize, String> {
        let adapter = Node::adapter(name, spec);
        match &mut self.vacancies {
            Vacancies::Ports(used) => {
                let (node, first, ports) = (self.nodes.len(), *used, adapter.port_count());
                if ports > SWITCH_PORTS - first {
                    return Err(format!(
                        "no room for {name}: without a topology file there are {SWITCH_PORTS} switch ports"
                    ));
                }
                *used += ports;
                self.nodes.push(adapter);
                for port in 1..=ports {
                    self.connect(
                        End { node, port },
                        End {
                            node: 0,
                            port: first + port,
                        },
                    );
                }
                Ok(node)
            }
            Vacancies::Hosts { reserved, free } => {
                let node = reserved.remove(name).or_else(|| free.pop_front());
                let node = node.ok_or_else(|| {
                    format!("no room for {name}: the topology has fewer hosts than there are cards")
                })?;
                self.replace(node, adapter);
                Ok(node)
            }
        }
    }

    /// Gives an adapter a host's GUIDs and cables.
    ///
    /// The cables keep their port numbers if the adapter has them all, and otherwise fill its
    /// ports in order.
    fn replace(&mut self, node: usize, mut adapter: Node) {
        let host = &self.nodes[node];
        adapter.replaces = Some(match &host.identity.description {
            description if *description == host.name => format!("\"{description}\""),
            description => format!("\"{description}\" ({})", host.name),
        });
        adapter.identity.node_guid = host.identity.node_guid;
        adapter.identity.system_image_guid = host.identity.system_image_guid;
        let cables: Vec<_> = (0..)
            .zip(&host.ports)
            .filter_map(|(number, port)| Some((number, port.guid(), port.peer?)))
            .collect();
        let ports = adapter.port_count();
        let keep_numbers = cables.iter().all(|&(number, ..)| number <= ports);

        for &(.., peer) in &cables {
            let port = self.port_mut(peer);
            (port.peer, port.state) = (None, PortState::Down);
        }
        self.nodes[node] = adapter;
        let renumber = |old: u8| {
            (1..=ports)
                .zip(&cables)
                .find(|(_, cable)| cable.0 == old)
                .map(|(new, _)| if keep_numbers { old } else { new })
        };
        for &(number, guid, peer) in &cables {
            let Some(port) = renumber(number) else {
                continue;
            };
            self.port_mut(End { node, port }).guids[0] = guid;
            // A cable may join two ports of the host itself.
            let peer = if peer.node == node {
                renumber(peer.port).map(|port| End { node, port })
            } else {
                Some(peer)
            };
            if let Some(peer) = peer {
                self.connect(End { node, port }, peer);
            }
        }
    }
}
