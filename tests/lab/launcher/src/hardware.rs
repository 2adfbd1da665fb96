// SPDX-License-Identifier: GPL-2.0

//! The fabric and the adapters on it, by the names that users give them.

use crate::Event;
use crate::options::{Card, Options};
use crate::power;
use crate::setup::{CAPTURE, TOPOLOGY};
use fabric::{AdapterId, Config, Fabric, Help, Slot, Target, Topology};
use std::ffi::OsStr;
use std::fmt::Write;
use std::io::{self, Write as _};
use std::path::PathBuf;
use std::sync::mpsc::Sender;

/// The module parameter under which the driver writes a card's MPT entries itself.
const FAST_REGISTRATION: &str = "ib_mthca.fast_registration=";

/// A guest's adapters, each with the socket on which its model listens.
struct Host {
    name: String,
    adapters: Vec<(AdapterId, PathBuf)>,
}

/// All the modelled hardware of a run.
pub struct Hardware {
    pub fabric: Fabric,
    hosts: Vec<Host>,
}

fn attach(
    fabric: &Fabric,
    options: &Options,
    card: &Card,
    mut slot: Slot,
) -> Result<AdapterId, String> {
    if card.is_on_power() {
        power::adapt(card, &mut slot);
    }
    match card.model() {
        "ehca" if card.is_on_power() => power::attach_ehca(fabric, slot),
        "ehca" => ehca::attach(fabric, slot),
        _ => {
            slot.options.insert(0, format!("seed={}", options.seed()));
            // A guest that counts instructions would count those that it spends waiting.
            slot.options
                .extend(options.icount.then(|| "ideal".to_owned()));
            let mut parameters = options.parameters.iter();
            let value = parameters.rfind(|it| it.starts_with(FAST_REGISTRATION));
            if value.is_some_and(|it| it[FAST_REGISTRATION.len()..] != *"0") {
                slot.options.push("fast-registration".into());
            }
            infinihost::attach(fabric, slot)
        }
    }
}

fn list(sections: &[(&str, &[Help])]) -> String {
    let mut text = String::new();
    for (title, entries) in sections {
        let _ = writeln!(text, "{title}:");
        for Help {
            name,
            arguments,
            help,
        } in *entries
        {
            let _ = writeln!(text, "  {:44} {help}", format!("{name} {arguments}"));
        }
    }
    text
}

/// Gives the topology file, in a message, the name that the user knows it by.
fn rename_topology(name: Option<&OsStr>, message: String) -> String {
    message.replace(TOPOLOGY, &name.unwrap_or_default().to_string_lossy())
}

/// Reads the topology file, which the user calls `name`, and prints its cables.
pub fn list_cables(name: &OsStr) -> Result<(), String> {
    let topology =
        Topology::load(TOPOLOGY.as_ref()).map_err(|error| rename_topology(Some(name), error))?;
    let cables = topology.cables();
    // Whoever reads may have seen enough.
    let _ = (cables.iter()).try_for_each(|cable| writeln!(io::stdout(), "{cable}"));
    Ok(())
}

impl Hardware {
    /// Builds the fabric and starts a model for every card.
    pub fn build(options: &Options, events: Sender<Event>) -> Result<Self, String> {
        let fabric = Fabric::new(Config {
            capture: options.capture.as_ref().map(|_| CAPTURE.into()),
            topology: options.topology.as_ref().map(|_| TOPOLOGY.into()),
            places: options.places.clone(),
            on_violation: Box::new(move |text| {
                drop(events.send(Event::Violation(text.to_owned())))
            }),
        })
        .map_err(|error| rename_topology(options.topology.as_deref(), error))?;

        let mut hosts = Vec::new();
        let mut index = 0;
        for node in &options.nodes {
            let mut adapters = Vec::new();
            for card in &node.cards {
                let socket = PathBuf::from(format!("/tmp/card{index}"));
                let slot = Slot {
                    name: node.name.clone(),
                    index,
                    card: card.name.clone(),
                    options: card.options.clone(),
                    socket: socket.clone(),
                };
                adapters.push((attach(&fabric, options, card, slot)?, socket));
                index += 1;
            }
            hosts.push(Host {
                name: node.name.clone(),
                adapters,
            });
        }
        for Host { name, adapters } in &hosts {
            for (number, (adapter, _)) in (1..).zip(adapters) {
                match (fabric.replaced_host(*adapter), number) {
                    (Some(host), 1) => eprintln!("lab: {name} replaces {host}"),
                    (Some(host), _) => eprintln!("lab: {name}.{number} replaces {host}"),
                    (None, _) => {}
                }
            }
        }
        Ok(Self { fabric, hosts })
    }

    /// The sockets of a node's models.
    pub fn sockets(&self, node: usize) -> Vec<PathBuf> {
        self.hosts[node]
            .adapters
            .iter()
            .map(|(_, socket)| socket.clone())
            .collect()
    }

    /// The index of the node with this name.
    pub fn node(&self, name: &str) -> Result<usize, String> {
        let found = self.hosts.iter().position(|host| host.name == name);
        found.ok_or_else(|| {
            let guests = self.guests().join(", ");
            format!(
                "there is no node '{}' among the guests: {guests}",
                name.escape_debug()
            )
        })
    }

    fn guests(&self) -> Vec<&str> {
        self.hosts.iter().map(|host| host.name.as_str()).collect()
    }

    /// Finds a guest's first adapter, its GUEST.NUMBER, or else a node of the topology.
    fn device(&self, name: &str) -> Result<Target, String> {
        let (guest, number) = name.split_once('.').unwrap_or((name, "1"));
        let (Ok(node), Ok(number)) = (self.node(guest), number.parse::<usize>()) else {
            return self.fabric.find(name, &self.guests());
        };
        let adapters = &self.hosts[node].adapters;
        let found = number.checked_sub(1).and_then(|index| adapters.get(index));
        found.map(|&(id, _)| id.into()).ok_or_else(|| {
            let all: Vec<_> = (1..=adapters.len())
                .map(|n| format!("{guest}.{n}"))
                .collect();
            format!(
                "{guest} has no adapter '{number}'; there are: {}",
                all.join(", ")
            )
        })
    }

    /// Finds NODE or NODE/PORT. A switch's description may have a slash of its own.
    pub fn target(&self, name: &str) -> Result<Target, String> {
        self.device(name).or_else(|error| {
            let (node, port) = name.rsplit_once('/').ok_or(error)?;
            let node = self.device(node)?;
            port.parse().map(|port| node.port(port)).map_err(|_| {
                format!(
                    "{port:?} is no port number; {}",
                    self.fabric.cables_of(node)
                )
            })
        })
    }

    /// Describes every fault.
    pub fn list_faults() -> String {
        list(&[
            ("Any adapter, switch or port", fabric::FAULTS),
            ("InfiniHost", infinihost::FAULTS),
            ("eHCA", ehca::FAULTS),
        ])
    }

    /// Describes every counter.
    pub fn list_counters() -> String {
        list(&[
            ("Any adapter, switch or port", fabric::COUNTERS),
            ("InfiniHost", infinihost::COUNTERS),
            ("eHCA", ehca::COUNTERS),
        ])
    }
}
