// SPDX-License-Identifier: GPL-2.0

//! Topology files: what `ibnetdiscover` prints, and the shorter form that ibsim also takes.

mod rate;
mod reader;
mod syntax;
mod terminal;

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::Identity;
use crate::names::{self, Names};
pub(crate) use rate::Rate;
use reader::Reader;
pub(crate) use syntax::hex;

const MAX_MIB: usize = 16;
/// The device ID of the adapter inside a switch that does SHARP's collective operations.
const AGGREGATION_NODE: u16 = 0xcf09;

/// A kind of node, with NodeInfo's codes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Host = 1,
    Switch,
    Router,
}

/// One end of a cable, as its own node's record lists it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Cable {
    pub line: usize,
    pub guid: Option<u64>,
    pub remote: String,
    pub remote_port: u8,
    pub remote_guid: Option<u64>,
    pub rate: Rate,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Record {
    pub line: usize,
    pub kind: Kind,
    /// What cables call it.
    pub id: String,
    pub identity: Identity,
    pub ports: u8,
    pub cables: BTreeMap<u8, Cable>,
    /// Those that the file gives, each with its line. A switch has one, for port 0.
    pub port_guids: BTreeMap<u8, (u64, usize)>,
    /// What `width=` and `speed=` had set when it was read.
    pub default_rate: Rate,
}

impl Record {
    fn addressed_port(&self, port: u8) -> u8 {
        if self.kind == Kind::Switch { 0 } else { port }
    }

    pub fn port_guid(&self, port: u8) -> u64 {
        let port = self.addressed_port(port);
        let given = self.port_guids.get(&port).map(|&(guid, _)| guid);
        given.unwrap_or(self.identity.node_guid.wrapping_add(port.into()))
    }

    fn give_port_guid(&mut self, port: u8, guid: u64, line: usize) -> Result<(), String> {
        let entry = self.port_guids.entry(self.addressed_port(port));
        match *entry.or_insert((guid, line)) {
            (first, _) if first == guid => Ok(()),
            (first, line) => Err(format!(
                "port {port} of \"{}\" has the GUID {first:#018x} on line {line}",
                self.id
            )),
        }
    }
}

/// A subnet in which both ends of every cable name each other, and no GUID is used twice.
#[derive(Debug, Default)]
pub struct Topology {
    pub(crate) records: Vec<Record>,
    pub(crate) by_id: HashMap<String, usize>,
}

impl Topology {
    /// Reads a file. An error names the file, the line and the cause.
    pub fn load(path: &Path) -> Result<Self, String> {
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| {
                file.take((MAX_MIB << 20) as u64 + 1)
                    .read_to_end(&mut bytes)
            })
            .map_err(|error| error.to_string())
            .and_then(|_| Self::parse(&bytes))
            .map_err(|error| format!("{}: {error}", path.display()))
    }

    /// Parses a file's bytes. An error names the line and the cause.
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        if bytes.len() > MAX_MIB << 20 {
            return Err(format!(
                "a topology file may not be larger than {MAX_MIB} MiB"
            ));
        }
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        let mut reader = Reader::default();
        terminal::read(&text, |line| reader.take(line))?;
        let mut topology = reader.topology;
        if topology.records.is_empty() {
            return Err("there is no Switch, Ca or Hca record; give what ibnetdiscover prints without options".into());
        }
        topology
            .join_ends()
            .and_then(|()| topology.check_guids())
            .map_err(|(line, cause)| format!("line {line}: {cause}"))?;
        Ok(topology)
    }

    /// Checks that the ends of each cable agree, and gives each port its GUID from either.
    fn join_ends(&mut self) -> Result<(), (usize, String)> {
        for index in 0..self.records.len() {
            for (port, cable) in self.records[index].cables.clone() {
                let located = |cause| (cable.line, cause);
                self.check_cable(&self.records[index], port, &cable)
                    .map_err(located)?;
                let remote = self.by_id[&cable.remote];
                for (node, port, guid) in [
                    (index, port, cable.guid),
                    (remote, cable.remote_port, cable.remote_guid),
                ] {
                    if let Some(guid) = guid {
                        self.records[node]
                            .give_port_guid(port, guid, cable.line)
                            .map_err(located)?;
                    }
                }
            }
        }
        Ok(())
    }

    fn check_guids(&self) -> Result<(), (usize, String)> {
        let mut seen = HashMap::new();
        let mut claim = |what, guid: u64, line| match seen.insert((what, guid), line) {
            Some(first) => Err((
                line,
                format!("the {what} GUID {guid:#018x} is already used on line {first}"),
            )),
            None => Ok(()),
        };
        for record in &self.records {
            claim("node", record.identity.node_guid, record.line)?;
            if record.kind == Kind::Switch {
                claim("port", record.port_guid(0), record.line)?;
            } else {
                for (&port, cable) in &record.cables {
                    claim("port", record.port_guid(port), cable.line)?;
                }
            }
        }
        Ok(())
    }

    /// The node at the other end of a cable, and the cable as that node lists it.
    fn far_end(&self, cable: &Cable) -> (&Record, &Cable) {
        let remote = &self.records[self.by_id[&cable.remote]];
        (remote, &remote.cables[&cable.remote_port])
    }

    /// What the port at this end of a cable can do.
    pub(crate) fn rate(&self, record: &Record, cable: &Cable) -> Rate {
        let (remote, back) = self.far_end(cable);
        let defaults = record.default_rate.or(remote.default_rate);
        cable.rate.or(back.rate).or(defaults)
    }

    /// A line for each cable: its ends with their port GUIDs, and the rate at which it comes up.
    pub fn cables(&self) -> Vec<String> {
        let end = |record: &Record, port| {
            format!("\"{}\"[{port}]({:x})", record.id, record.port_guid(port))
        };
        let mut lines = Vec::new();
        for record in &self.records {
            for (&port, cable) in &record.cables {
                let (remote, back) = self.far_end(cable);
                if (self.by_id[&record.id], port) < (self.by_id[&remote.id], cable.remote_port) {
                    let rate = self.rate(record, cable).name_with(self.rate(remote, back));
                    let (near, far) = (end(record, port), end(remote, cable.remote_port));
                    lines.push(format!("{near} - {far} {rate}"));
                }
            }
        }
        lines
    }

    /// The hosts that are machines of their own, and not part of a switch.
    pub(crate) fn machines(&self) -> impl Iterator<Item = usize> {
        let built_in = |record: &Record| {
            let shares_system = |cable| {
                let (remote, _) = self.far_end(cable);
                remote.kind == Kind::Switch
                    && remote.identity.system_image_guid == record.identity.system_image_guid
            };
            record.identity.device_id == AGGREGATION_NODE
                || record.identity.description.contains("Aggregation Node")
                || record.cables.values().any(shares_system)
        };
        (0..)
            .zip(&self.records)
            .filter(move |(_, record)| record.kind == Kind::Host && !built_in(record))
            .map(|(index, _)| index)
    }

    fn check_cable(&self, record: &Record, port: u8, cable: &Cable) -> Result<(), String> {
        let Cable {
            remote: id,
            remote_port,
            ..
        } = cable;
        let remote = self
            .by_id
            .get(id)
            .map(|&index| &self.records[index])
            .ok_or_else(|| {
                format!("the cable leads to \"{id}\", which the file does not define")
            })?;
        let problem = match remote.cables.get(remote_port) {
            _ if (id, *remote_port) == (&record.id, port) => {
                "is the port that it starts from".into()
            }
            Some(back) if (&back.remote, back.remote_port) == (&record.id, port) => return Ok(()),
            Some(back) => format!(
                "line {} connects to port {} of \"{}\"",
                back.line, back.remote_port, back.remote
            ),
            None if (1..=remote.ports).contains(remote_port) => {
                format!("the record on line {} does not list", remote.line)
            }
            None => format!(
                "does not exist: line {} gives it ports 1 to {}",
                remote.line, remote.ports
            ),
        };
        Err(format!(
            "the cable leads to port {remote_port} of \"{id}\", which {problem}"
        ))
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = Names> {
        let records = self.records.iter().enumerate();
        records.map(|(node, record)| Names::new(node, record.line, &record.id, &record.identity))
    }

    /// Finds a host by any of its [`Names`].
    pub(crate) fn find_host(&self, name: &str) -> Result<usize, String> {
        let is_host = |names: &Names| self.records[names.node].kind == Kind::Host;
        let hosts: Vec<_> = self.names().filter(is_host).collect();
        names::find(&hosts, name)?.ok_or_else(|| {
            let hint = names::hint(name, names::choices(&hosts));
            format!("no host has the ID, description or GUID {name:?}; {hint}")
        })
    }
}
