// SPDX-License-Identifier: GPL-2.0

//! The `lab` command that guests have.

use crate::hardware::Hardware;
use std::ffi::OsString;

const USAGE: &str = "\
usage: lab on [-i] NODE COMMAND [ARG...]   run it there; -i passes standard input on
       lab on NODE reboot                  the next command for it waits until it is back
       lab link NODE/PORT down|up          pull or plug a cable
       lab inject NODE FAULT [ARG...]      make an adapter misbehave
       lab stat NODE NAME                  print one of an adapter's counters
       lab inject --list, lab stat --list  name them all

For link, inject and stat, NODE means its first adapter, and NODE.2 its second.
";

/// What a command comes to.
pub enum Outcome {
    /// It is done, and prints this.
    Print(String),
    /// These words are to be run on that node.
    Run(usize, Vec<OsString>),
}

/// Carries out a command, or says where it is to run.
pub fn interpret(hardware: &Hardware, words: &[OsString]) -> Result<Outcome, String> {
    let text: Vec<_> = words.iter().map(|word| word.to_string_lossy()).collect();
    let text: Vec<&str> = text.iter().map(AsRef::as_ref).collect();
    let output = match text[..] {
        ["on", node, _, ..] => return Ok(Outcome::Run(hardware.node(node)?, words[2..].to_vec())),
        ["link", place, state @ ("up" | "down")] => {
            let (adapter, port) = place
                .split_once('/')
                .and_then(|(adapter, port)| Some((adapter, port.parse().ok()?)))
                .ok_or(format!("'{place}' is not NODE/PORT"))?;
            hardware.set_link(adapter, port, state == "up")?;
            String::new()
        }
        ["inject", "--list"] => Hardware::list_faults(),
        ["inject", adapter, fault, ref arguments @ ..] => {
            hardware.inject(adapter, fault, arguments)?;
            String::new()
        }
        ["stat", "--list"] => Hardware::list_counters(),
        ["stat", adapter, name] => format!("{}\n", hardware.stat(adapter, name)?),
        ["--help" | "-h" | "help"] => USAGE.to_owned(),
        _ => {
            return Err(format!(
                "cannot make sense of '{}'; see lab --help",
                text.join(" ")
            ));
        }
    };
    Ok(Outcome::Print(output))
}
