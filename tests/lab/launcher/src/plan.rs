// SPDX-License-Identifier: GPL-2.0

//! Tells `scripts/lab` what to build and which of the host's files to mount.

use crate::options::Request;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

/// Pairs of a shell variable's name and a value or element for it, each ended by a NUL.
#[derive(Default)]
struct Plan(Vec<u8>);

impl Plan {
    fn add(&mut self, name: &str, values: impl IntoIterator<Item = impl AsRef<OsStr>>) {
        for value in values {
            self.0
                .extend([name.as_bytes(), b"\0", value.as_ref().as_bytes(), b"\0"].concat());
        }
    }
}

/// The plan for this request, as `tests/lab/lib/plan.sh` reads it.
pub fn write(request: &Request) -> Vec<u8> {
    let mut plan = Plan::default();
    match request {
        Request::Check { topology } => plan.add("TOPOLOGY", [topology]),
        Request::Run(options) | Request::Shell(options) | Request::Module(options) => {
            let nodes = || options.nodes.iter();
            plan.add("HELP", options.help.then_some("y"));
            plan.add("NODES", nodes().map(|node| node.card_names()));
            plan.add("DRIVERS", nodes().map(|node| node.driver.name()));
            plan.add("KERNEL", [&options.kernel]);
            plan.add("PATCHES", &options.patches);
            plan.add("PACKAGES", &options.packages);
            plan.add("PARAMETERS", &options.parameters);
            plan.add("VARIABLES", &options.variables);
            plan.add("SHARES", &options.shares);
            plan.add("TOPOLOGY", &options.topology);
            plan.add("CAPTURE", &options.capture);
            plan.add("OUTPUT", &options.output);
            plan.add("SYSTEMD", options.systemd.then_some("y"));
            plan.add("ROOT_DISK", &options.root);
            plan.add("LISTEN", options.forwards.first().map(|_| "y"));
            plan.add("DEBUG_INFO", options.gdb.then_some("y"));
            plan.add("SEED", [options.seed().to_string()]);
            plan.add("OPERANDS", &options.operands);
        }
    }
    plan.0
}
