// SPDX-License-Identifier: GPL-2.0

//! What the guests' `lab` command does to the fabric.

use crate::handle::Simulation;
use crate::network::{End, Network};
use crate::{AdapterId, Adjustment, CableAction, ErrorCounter, Fabric, Help, names};

/// A node, or one of its ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Target {
    node: usize,
    port: Option<u8>,
}

impl From<AdapterId> for Target {
    fn from(AdapterId(node): AdapterId) -> Self {
        Self { node, port: None }
    }
}

impl Target {
    /// A port of this node. Whether it exists is checked when it is used.
    pub fn port(self, port: u8) -> Self {
        let port = Some(port);
        Self { port, ..self }
    }

    /// The port, which must have a cable.
    fn end(self, network: &Network) -> Result<End, String> {
        let Self { node, port } = self;
        let Some(port) = port else {
            let node = &network.nodes[node];
            return Err(format!("name a port of {}; {}", node.name, node.cables()));
        };
        network.far_end(End { node, port })?;
        Ok(End { node, port })
    }

    /// Whether a model may serve it. The error is for a port that has no cable.
    fn has_model(self, simulation: &Simulation) -> Result<bool, String> {
        match self.port {
            Some(_) => self.end(&simulation.network).map(|_| false),
            None => Ok(simulation.models.contains_key(&self.node)),
        }
    }
}

/// Says that only these few faults or counters exist where there is no model.
fn not_among(kind: &str, name: &str, all: &[Help]) -> String {
    let others = all.iter().filter(|help| help.name != name);
    let hint = names::hint(name, others.map(|help| vec![help.name]));
    format!("a port, a switch or a passive host has no {kind} {name:?}; {hint}")
}

impl Fabric {
    /// Finds a node of the topology by its ID, its description, the host name in that, or its GUID.
    ///
    /// An error suggests or lists the right names, among them `guests`.
    pub fn find(&self, name: &str, guests: &[&str]) -> Result<Target, String> {
        self.locked(|simulation| {
            let nodes = &simulation.network.names;
            let node = names::find(nodes, name)?.ok_or_else(|| {
                let guests = guests.iter().map(|&guest| vec![guest]);
                let hint = names::hint(name, guests.chain(names::choices(nodes)));
                format!("there is no node {name:?}; {hint}")
            })?;
            Ok(Target { node, port: None })
        })
    }

    /// Tells a user which ports of a node have a cable.
    pub fn cables_of(&self, target: Target) -> String {
        self.locked(|simulation| simulation.network.nodes[target.node].cables())
    }

    /// Plugs or pulls the cable of an adapter's port.
    pub fn set_link(&self, adapter: AdapterId, port: u8, up: bool) -> Result<(), String> {
        let action = match up {
            true => CableAction::Plug,
            false => CableAction::Pull,
        };
        self.handle_cable(Target::from(adapter).port(port), action)
    }

    /// Does something to the cable at a port.
    pub fn handle_cable(&self, port: Target, action: CableAction<'_>) -> Result<(), String> {
        self.locked(|Simulation { network, .. }| network.handle_cable(port.end(network)?, action))
    }

    /// Switches a switch or a passive host off or on.
    pub fn set_power(&self, target: Target, on: bool) -> Result<(), String> {
        self.locked(|simulation| match target.port {
            Some(_) => Err("only a whole node can be switched off and on; name no port".into()),
            None => simulation.network.set_power(target.node, on),
        })
    }

    /// Changes a port's counter, if asked to, and returns its value.
    pub fn error_counter(
        &self,
        port: Target,
        counter: ErrorCounter,
        adjustment: Option<Adjustment>,
    ) -> Result<u64, String> {
        self.locked(|Simulation { network, .. }| {
            let end = port.end(network)?;
            if network.nodes[end.node].off {
                return Err(format!("{} is switched off", network.nodes[end.node].name));
            }
            if let Some(adjustment) = adjustment {
                network.adjust_counter(end, counter, adjustment);
            }
            Ok(network.port(end).counters.get(counter))
        })
    }

    /// Injects one of the fabric's [`FAULTS`](crate::FAULTS), or one of an adapter's model.
    pub fn inject(
        &self,
        target: impl Into<Target>,
        fault: &str,
        args: &[impl AsRef<str>],
    ) -> Result<(), String> {
        let target @ Target { node, port } = target.into();
        let args: Vec<&str> = args.iter().map(AsRef::as_ref).collect();
        self.locked(|simulation| {
            let has_model = target.has_model(simulation)?;
            let faults = simulation.network.nodes[node].impairments.entry(port);
            match faults.or_default().inject(fault, &args) {
                None if has_model => {
                    simulation.call(node, |model, cx| model.inject(cx, fault, &args))
                }
                outcome => outcome,
            }
            .unwrap_or_else(|| Err(not_among("fault", fault, crate::FAULTS)))
        })
    }

    /// Reads a counter of an adapter's model, or one of the fabric's [`COUNTERS`](crate::COUNTERS).
    pub fn stat(&self, target: impl Into<Target>, name: &str) -> Result<u64, String> {
        let target @ Target { node, port } = target.into();
        self.locked(|simulation| {
            let has_model = target.has_model(simulation)?;
            match (has_model, simulation.network.nodes[node].stat(port, name)) {
                (true, own) => (simulation.call(node, |model, _| model.stat(name)).flatten())
                    .or(own)
                    .ok_or_else(|| format!("no such counter: {name}; see lab stat --list")),
                (false, own) => own.ok_or_else(|| not_among("counter", name, crate::COUNTERS)),
            }
        })
    }
}
