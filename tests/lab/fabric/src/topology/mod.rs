// SPDX-License-Identifier: GPL-2.0

//! Topology files: what `ibnetdiscover` prints, and the shorter form that ibsim also takes.

mod syntax;

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::{Identity, Link};
use syntax::{Line, Setting};

const MAX_MIB: usize = 16;
const MAX_NODES: usize = 10_000;
const MAX_PORTS: usize = 200_000;
/// Nodes that the file gives no GUID get one from here, which is locally administered.
const FIRST_MADE_UP_GUID: u64 = 0x0200_0001_0000_0000;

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
    pub link: Option<Link>,
    pub fdr10: bool,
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
}

impl Record {
    pub fn port_guid(&self, port: u8) -> u64 {
        let given = self.cables.get(&port).and_then(|cable| cable.guid);
        given.unwrap_or(self.identity.node_guid.wrapping_add(port.into()))
    }
}

/// A subnet in which both ends of every cable name each other, and no GUID is used twice.
#[derive(Debug, Default)]
pub struct Topology {
    pub(crate) records: Vec<Record>,
    pub(crate) by_id: HashMap<String, usize>,
    ports: usize,
}

/// Text as editors save it: UTF-8 or UTF-16 with any line ending, or else Latin-1.
fn decode(bytes: &[u8]) -> String {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = bytes
            .chunks_exact(2)
            .map(|pair| unit([pair[0], pair[1]]))
            .collect();
        String::from_utf16_lossy(&units)
    };
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..=0xff, 0, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=0xff, ..] => utf16(u16::from_be_bytes),
        _ => {
            let chunks = bytes.utf8_chunks();
            chunks
                .flat_map(|chunk| {
                    chunk
                        .valid()
                        .chars()
                        .chain(chunk.invalid().iter().map(|&byte| char::from(byte)))
                })
                .collect()
        }
    };
    text.replace(['\u{feff}', '\u{1a}'], "")
        .replace("\r\r\n", "\n")
        .replace("\r\n", "\n")
        .replace('\r', "\n")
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
        let mut topology = Self::default();
        let mut next = Identity::default();
        for (number, text) in (1..).zip(decode(bytes).lines()) {
            syntax::parse(text, number)
                .and_then(|line| topology.take(line, &mut next))
                .map_err(|cause| format!("line {number}: {cause}"))?;
        }
        if topology.records.is_empty() {
            return Err("there is no Switch, Ca or Hca record; give what ibnetdiscover prints without options".into());
        }
        topology
            .check()
            .map_err(|(line, cause)| format!("line {line}: {cause}"))?;
        Ok(topology)
    }

    /// `next` collects the settings that come before a record.
    fn take(&mut self, line: Line, next: &mut Identity) -> Result<(), String> {
        match line {
            Line::Nothing => {}
            Line::Setting(Setting::Vendor(id)) => next.vendor_id = id,
            Line::Setting(Setting::Device(id)) => next.device_id = id,
            Line::Setting(Setting::SystemGuid(guid)) => next.system_image_guid = guid,
            Line::Setting(Setting::NodeGuid(guid)) => next.node_guid = guid,
            Line::Record(record) => {
                self.add(record, next)?;
                (next.node_guid, next.system_image_guid) = (0, 0);
            }
            Line::Cable(port, cable) => {
                let record = self
                    .records
                    .last_mut()
                    .ok_or("a port comes before any Switch, Ca or Hca line")?;
                if !(1..=record.ports).contains(&port) {
                    return Err(format!(
                        "\"{}\" has ports 1 to {}, and no port {port}",
                        record.id, record.ports
                    ));
                }
                if let Some(first) = record.cables.insert(port, cable) {
                    return Err(format!(
                        "port {port} of \"{}\" is already listed on line {}",
                        record.id, first.line
                    ));
                }
            }
        }
        Ok(())
    }

    fn add(&mut self, mut record: Record, given: &Identity) -> Result<(), String> {
        let index = self.records.len();
        self.ports += usize::from(record.ports);
        if index == MAX_NODES || self.ports > MAX_PORTS {
            return Err(format!(
                "a topology may have at most {MAX_NODES} nodes and {MAX_PORTS} ports"
            ));
        }
        if let Some(first) = self.by_id.insert(record.id.clone(), index) {
            return Err(format!(
                "\"{}\" is already defined on line {}",
                record.id, self.records[first].line
            ));
        }
        let first_given = |guids: &[u64], default| {
            guids
                .iter()
                .copied()
                .find(|&guid| guid != 0)
                .unwrap_or(default)
        };
        let node_guid = first_given(
            &[given.node_guid, record.identity.node_guid],
            FIRST_MADE_UP_GUID + ((index as u64) << 8),
        );
        record.identity = Identity {
            node_guid,
            system_image_guid: first_given(&[given.system_image_guid], node_guid),
            description: record.identity.description,
            ..*given
        };
        self.records.push(record);
        Ok(())
    }

    fn check(&self) -> Result<(), (usize, String)> {
        let (mut node_guids, mut port_guids) = (HashMap::new(), HashMap::new());
        let claim = |seen: &mut HashMap<u64, usize>, what: &str, guid: u64, line: usize| match seen
            .insert(guid, line)
        {
            Some(first) => Err((
                line,
                format!("the {what} GUID {guid:#018x} is already used on line {first}"),
            )),
            None => Ok(()),
        };
        for record in &self.records {
            claim(
                &mut node_guids,
                "node",
                record.identity.node_guid,
                record.line,
            )?;
            if record.kind == Kind::Switch {
                claim(
                    &mut port_guids,
                    "port",
                    record.identity.node_guid,
                    record.line,
                )?;
            }
            for (&port, cable) in &record.cables {
                self.check_cable(record, port, cable)
                    .map_err(|cause| (cable.line, cause))?;
                if record.kind != Kind::Switch {
                    claim(&mut port_guids, "port", record.port_guid(port), cable.line)?;
                }
            }
        }
        Ok(())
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

    /// Finds a host by its ID, its description, the first word of that, or its GUID.
    pub(crate) fn find_host(&self, name: &str) -> Result<usize, String> {
        let guid = syntax::hex(name);
        let spellings: [&dyn Fn(&Record) -> bool; 4] = [
            &|record| record.id == name,
            &|record| record.identity.description == name,
            &|record| record.identity.description.split_whitespace().next() == Some(name),
            &|record| Some(record.identity.node_guid) == guid,
        ];
        for matches in spellings {
            let mut found = self
                .records
                .iter()
                .enumerate()
                .filter(|(_, record)| record.kind == Kind::Host && matches(record));
            match (found.next(), found.next()) {
                (Some((index, _)), None) => return Ok(index),
                (Some((_, a)), Some((_, b))) => {
                    return Err(format!(
                        "\"{name}\" names the hosts on lines {} and {}; choose by ID, such as {}",
                        a.line, b.line, a.id
                    ));
                }
                _ => {}
            }
        }
        Err(format!(
            "no host has the ID, description or GUID \"{name}\""
        ))
    }
}
