// SPDX-License-Identifier: GPL-2.0

//! What `scripts/lab` has built and mounted for a run.

use crate::options::{Node, Options};
use clap::Args;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

/// The run's folder, for its logs and images.
pub const RUN: &str = "/run";
/// The folder that holds the shared folders, at their full paths.
pub const SHARE: &str = "/share";
/// The file of `--capture`.
pub const CAPTURE: &str = "/files/capture";
/// The folder of `--output`.
pub const OUTPUT: &str = "/files/output";
/// The file of `--topology`.
pub const TOPOLOGY: &str = "/files/topology";
/// The disk of `--root`.
pub const ROOT: &str = "/files/root";
/// The image of iPXE.
pub const IPXE: &str = "/cache/ipxe.lkrn";

/// What only the host's side knows.
#[derive(Args)]
pub struct Setup {
    /// The nodes whose kernel is for arm64.
    #[arg(long)]
    arm64: Vec<String>,
    #[arg(long)]
    accelerator: String,
    /// The command that attaches gdb, once a node's name is added.
    #[arg(long)]
    pub attach: OsString,
    /// The script's full path, if there is a script.
    #[arg(long)]
    pub script: Option<PathBuf>,
    /// The user's terminal as "TYPE ROWS COLUMNS", if a shell is to open on it.
    #[arg(long)]
    pub terminal: Option<String>,
}

/// The image with this checkout's modules and programs.
pub fn layer(node: &Node) -> PathBuf {
    Path::new(RUN).join(format!("layer-{}", node.name))
}

/// The image of the node's Debian system.
pub fn system(node: &Node) -> PathBuf {
    Path::new(RUN).join(format!("system-{}", node.name))
}

/// The node's folder of the cache's `kernels`.
pub fn kernel(node: &Node) -> PathBuf {
    Path::new(RUN).join(format!("kernel-{}", node.name))
}

/// The kernel's file. An unpacked one boots sooner.
pub fn image(node: &Node) -> PathBuf {
    let unpacked = kernel(node).join("vmlinux.pvh");
    if unpacked.exists() {
        unpacked
    } else {
        kernel(node).join("vmlinuz")
    }
}

/// Those of `--param` that are for built-in code, which reads only the kernel's command line.
pub fn built_in_parameters(options: &Options, node: &Node) -> Vec<String> {
    let list = fs::read_to_string(kernel(node).join("modules/modules.builtin"));
    let list = list.unwrap_or_default().replace('-', "_");
    let built_in = |parameter: &&String| {
        let module = parameter.split('.').next().unwrap_or_default();
        list.contains(&format!("/{}.ko", module.replace('-', "_")))
    };
    options
        .parameters
        .iter()
        .filter(built_in)
        .cloned()
        .collect()
}

impl Setup {
    /// Whether the node is an arm64 machine.
    pub fn is_arm64(&self, node: &Node) -> bool {
        self.arm64.contains(&node.name)
    }

    /// Whether the x86 guests run on the host's CPU.
    pub fn uses_kvm(&self, options: &Options) -> bool {
        self.accelerator == "kvm" && !options.icount
    }
}
