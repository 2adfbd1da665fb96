// SPDX-License-Identifier: GPL-2.0

//! The launcher's command line. `scripts/lab` writes it, from options that it has checked.

use lexopt::prelude::*;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

/// An adapter in a guest.
pub struct Card {
    /// Which model it is.
    pub name: String,
    /// Board options, for the model to interpret.
    pub options: Vec<String>,
}

/// A guest.
pub struct Node {
    /// Its host name.
    pub name: String,
    /// Its adapters.
    pub cards: Vec<Card>,
    /// The image with this checkout's modules and programs.
    pub layer: PathBuf,
    /// The image of iPXE, if it boots that and not Linux.
    pub ipxe: Option<PathBuf>,
}

/// One run.
#[derive(Default)]
pub struct Options {
    pub nodes: Vec<Node>,
    /// The index of the node that runs the command: the first with Linux.
    pub home: usize,
    /// A folder of the cache's `kernels`.
    pub kernel: PathBuf,
    /// The image of the Debian system.
    pub system: PathBuf,
    /// The folder that holds the script's folder, at its full path.
    pub share: PathBuf,
    /// A folder that the guests may write.
    pub output: Option<PathBuf>,
    pub logs: PathBuf,
    pub capture: Option<PathBuf>,
    pub topology: Option<PathBuf>,
    /// What the user calls the topology file.
    pub topology_name: String,
    /// Nodes, each with the host of the topology whose place it takes.
    pub places: Vec<(String, String)>,
    /// Only read the topology.
    pub check: bool,
    /// If set, guests take a debugger, which this command attaches once a node's name is added.
    pub gdb: Option<String>,
    /// Whether the command starts only when a debugger has attached.
    pub await_gdb: bool,
    /// The module parameters, as MODULE.NAME=VALUE.
    pub parameters: Vec<String>,
    pub accelerator: String,
    pub memory_mib: u32,
    pub cpus: u32,
    /// The seed of the InfiniHost cards' choices.
    pub seed: u64,
    pub iommu: bool,
    pub icount: bool,
    pub no_load: bool,
    pub timeout: Option<Duration>,
    /// If set, guests can suspend, and are woken after this time.
    pub suspend: Option<Duration>,
    /// More words for the kernel's command line.
    pub append: Vec<String>,
    /// More arguments for QEMU.
    pub qemu: Vec<String>,
    /// The user's terminal as "TYPE ROWS COLUMNS", if a shell is to open on it.
    pub terminal: Option<String>,
    /// Whether the command reads the launcher's standard input.
    pub stdin: bool,
    /// What the home node runs.
    pub command: Vec<OsString>,
}

impl Card {
    fn parse(text: &str) -> Self {
        let mut parts = text.split(':').map(str::to_owned);
        Self {
            name: parts.next().unwrap_or_default(),
            options: parts.collect(),
        }
    }

    /// Whether it is an eHCA rather than an InfiniHost.
    pub fn is_ehca(&self) -> bool {
        self.name == "ehca"
    }
}

impl Options {
    /// Reads this process's arguments. Each `--node` gets the `--layer` or `--ipxe` before it.
    pub fn parse() -> Result<Self, lexopt::Error> {
        let mut this = Self {
            cpus: 1,
            ..Self::default()
        };
        let (mut layer, mut ipxe) = (PathBuf::new(), None);
        let mut parser = lexopt::Parser::from_env();
        while let Some(argument) = parser.next()? {
            match argument {
                Long("layer") => layer = parser.value()?.into(),
                Long("ipxe") => ipxe = Some(parser.value()?.into()),
                Long("node") => this.nodes.push(Node {
                    name: format!("node{}", this.nodes.len() + 1),
                    cards: parser
                        .value()?
                        .string()?
                        .split('+')
                        .map(Card::parse)
                        .collect(),
                    layer: layer.clone(),
                    ipxe: ipxe.take(),
                }),
                Long("kernel") => this.kernel = parser.value()?.into(),
                Long("system") => this.system = parser.value()?.into(),
                Long("share") => this.share = parser.value()?.into(),
                Long("output") => this.output = Some(parser.value()?.into()),
                Long("logs") => this.logs = parser.value()?.into(),
                Long("capture") => this.capture = Some(parser.value()?.into()),
                Long("topology") => this.topology = Some(parser.value()?.into()),
                Long("topology-name") => {
                    this.topology_name = parser.value()?.to_string_lossy().into()
                }
                Long("place") => {
                    let place = parser.value()?.string()?;
                    let (node, host) = place.split_once('=').ok_or("--place takes NODE=HOST")?;
                    this.places.push((node.to_owned(), host.to_owned()));
                }
                Long("check") => this.check = true,
                Long("gdb") => this.gdb = Some(parser.value()?.to_string_lossy().into()),
                Long("await-gdb") => this.await_gdb = true,
                Long("param") => this.parameters.push(parser.value()?.string()?),
                Long("accelerator") => this.accelerator = parser.value()?.string()?,
                Long("memory") => this.memory_mib = parser.value()?.parse()?,
                Long("cpus") => this.cpus = parser.value()?.parse()?,
                Long("seed") => this.seed = parser.value()?.parse()?,
                Long("iommu") => this.iommu = true,
                Long("icount") => this.icount = true,
                Long("no-load") => this.no_load = true,
                Long("timeout") => {
                    this.timeout = Some(Duration::from_secs(parser.value()?.parse()?))
                }
                Long("suspend") => {
                    this.suspend = Some(Duration::from_secs(parser.value()?.parse()?))
                }
                Long("append") => this.append.push(parser.value()?.string()?),
                Long("qemu") => this.qemu.push(parser.value()?.string()?),
                Long("terminal") => this.terminal = Some(parser.value()?.string()?),
                Long("stdin") => this.stdin = true,
                Value(word) => this.command.push(word),
                _ => return Err(argument.unexpected()),
            }
        }
        if this.check {
            return Ok(this);
        }
        let first = this.nodes.iter().position(|node| node.ipxe.is_none());
        this.home = first.ok_or("no --node runs Linux")?;
        if this.accelerator != "kvm" && !this.icount {
            this.append.insert(0, crate::clock::parameter());
        }
        Ok(this)
    }
}
