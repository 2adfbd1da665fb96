// SPDX-License-Identifier: GPL-2.0

//! The `lab` command that guests have.

use crate::hardware::Hardware;
use fabric::{Adjustment, CableAction, ErrorCounter};
use std::ffi::OsString;
use std::time::Duration;

const USAGE: &str = "\
usage: lab on [-i] NODE COMMAND [ARG...]          run it there; -i passes standard input on
       lab on NODE reboot                         the next command for it waits until it is back
       lab link NODE/PORT down|up                 pull or plug a cable
       lab link NODE/PORT up RATE                 it comes back with less, such as 1x or 4xSDR
       lab link NODE/PORT flap [COUNT [SECONDS]]  down and up for SECONDS each, in the background
       lab power NODE off|on                      a switch, or a host that is no guest
       lab counter NODE/PORT NAME [VALUE|+N]      print, set or add to one of perfquery's counters
       lab inject NODE[/PORT] FAULT [ARG...]      make an adapter, a switch or a port misbehave
       lab stat NODE[/PORT] NAME                  print one of the lab's own counters
       lab counter|inject|stat --list             name them all

Except for `on`, NODE is a guest's first adapter (node1), a later one (node1.2), or any node of the
topology, by its ID, its description, the host name in that, or its GUID.
";

/// The pause of a flapping link, in seconds.
const PAUSES: std::ops::RangeInclusive<f64> = 0.001..=86_400.0;

/// What a command comes to.
pub enum Outcome {
    /// It is done, and prints this.
    Print(String),
    /// These words are to be run on that node.
    Run(usize, Vec<OsString>),
}

/// Says that the words are no command, and what those that begin like them are.
fn misuse(words: &[&str]) -> String {
    let start = format!("lab {} ", words.first().unwrap_or(&""));
    let forms = USAGE
        .lines()
        .filter_map(|line| line.get(7..)?.split("  ").next());
    let forms: Vec<_> = forms.filter(|form| form.starts_with(&start)).collect();
    let advice = match forms[..] {
        [] => "see lab --help".into(),
        _ => format!("usage: {}", forms.join(", or ")),
    };
    format!("cannot make sense of {:?}; {advice}", words.join(" "))
}

fn flap(count: &str, seconds: &str) -> Result<CableAction<'static>, String> {
    let times = count.parse().ok().filter(|&times| times > 0);
    let times = times.ok_or(format!("COUNT is a whole number from 1, not {count:?}"))?;
    let pause = seconds.parse().ok().filter(|pause| PAUSES.contains(pause));
    let (least, most) = PAUSES.into_inner();
    let pause = pause.ok_or(format!(
        "SECONDS is from {least} to {most}, not {seconds:?}"
    ))?;
    Ok(CableAction::Flap(times, Duration::from_secs_f64(pause)))
}

fn adjustment(word: &str) -> Result<Adjustment, String> {
    let digits = word.strip_prefix('+').unwrap_or(word);
    if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(format!(
            "give a whole number, or +N to add one, not {word:?}"
        ));
    }
    // Every counter sticks far below this.
    let number = digits.parse().unwrap_or(u64::MAX);
    Ok(match word.starts_with('+') {
        true => Adjustment::Add(number),
        false => Adjustment::Set(number),
    })
}

fn list_error_counters() -> String {
    let line =
        |counter: &ErrorCounter| format!("{:30} up to {}\n", counter.name(), counter.limit());
    ErrorCounter::ALL.iter().map(line).collect()
}

/// Carries out a command, or says where it is to run.
pub fn interpret(hardware: &Hardware, words: &[OsString]) -> Result<Outcome, String> {
    let text: Vec<_> = words.iter().map(|word| word.to_string_lossy()).collect();
    let text: Vec<&str> = text.iter().map(AsRef::as_ref).collect();
    let (fabric, find) = (&hardware.fabric, |name| hardware.target(name));
    let done = |()| String::new();
    let output = match text[..] {
        ["on", node, _, ..] => return Ok(Outcome::Run(hardware.node(node)?, words[2..].to_vec())),
        ["link", port, ref action @ ..] => {
            let action = match *action {
                ["down"] => CableAction::Pull,
                ["up"] => CableAction::Plug,
                ["up", rate] => CableAction::Degrade(rate),
                ["flap"] => flap("1", "1")?,
                ["flap", count] => flap(count, "1")?,
                ["flap", count, seconds] => flap(count, seconds)?,
                _ => return Err(misuse(&text)),
            };
            fabric.handle_cable(find(port)?, action).map(done)?
        }
        ["power", node, state @ ("off" | "on")] => {
            fabric.set_power(find(node)?, state == "on").map(done)?
        }
        ["counter", "--list"] => list_error_counters(),
        ["counter", port, name] => {
            let value = fabric.error_counter(find(port)?, ErrorCounter::named(name)?, None)?;
            format!("{value}\n")
        }
        ["counter", port, name, value] => {
            let (port, counter) = (find(port)?, ErrorCounter::named(name)?);
            fabric.error_counter(port, counter, Some(adjustment(value)?))?;
            String::new()
        }
        ["inject", "--list"] => Hardware::list_faults(),
        ["inject", target, fault, ref arguments @ ..] => {
            fabric.inject(find(target)?, fault, arguments).map(done)?
        }
        ["stat", "--list"] => Hardware::list_counters(),
        ["stat", target, name] => format!("{}\n", fabric.stat(find(target)?, name)?),
        ["--help" | "-h" | "help"] => USAGE.to_owned(),
        _ => return Err(misuse(&text)),
    };
    Ok(Outcome::Print(output))
}
