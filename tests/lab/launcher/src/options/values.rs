// SPDX-License-Identifier: GPL-2.0

//! The syntax of options' values. An error reads on from the option's name.

use std::ffi::OsString;
use std::ops::RangeInclusive;
use std::time::Duration;

/// Whether the text is not empty, and has only letters, digits and these others.
fn is_word(text: &str, others: &str) -> bool {
    !text.is_empty() && (text.chars()).all(|c| c.is_ascii_alphanumeric() || others.contains(c))
}

/// Reads a decimal number in this range.
pub fn number(range: RangeInclusive<u32>) -> impl Fn(&str) -> Result<u32, String> + Clone {
    move |text| {
        let (least, most) = (range.start(), range.end());
        let number = text.parse().ok().filter(|number| range.contains(number));
        number.ok_or_else(|| format!("takes a whole number from {least} to {most}, not '{text}'"))
    }
}

/// Reads a time in seconds.
pub fn seconds(text: &str) -> Result<Duration, String> {
    number(1..=1_000_000)(text).map(|seconds| Duration::from_secs(seconds.into()))
}

/// The index of the guest that has this name, if it is one that a guest can have.
fn node_index(name: &str) -> Option<usize> {
    name.strip_prefix("node")?
        .parse::<usize>()
        .ok()?
        .checked_sub(1)
}

/// Reads NODE=HOST.
pub fn place(text: &str) -> Result<(String, String), String> {
    match text.split_once('=') {
        Some((node, host)) if node_index(node).is_some() && !host.is_empty() => {
            Ok((node.into(), host.into()))
        }
        _ => Err(format!("takes NODE=HOST, not '{text}'")),
    }
}

/// A TCP port of the host that leads to one of a guest.
#[derive(Clone, Copy)]
pub struct Forward {
    pub host_port: u16,
    /// The guest's index.
    pub node: usize,
    pub port: u16,
}

/// Reads HOSTPORT:NODE:PORT.
pub fn forward(text: &str) -> Result<Forward, String> {
    let port = |text: &str| text.parse().ok().filter(|&port| port != 0);
    let read = || match text.split(':').collect::<Vec<_>>()[..] {
        [host_port, node, guest_port] => Some(Forward {
            host_port: port(host_port)?,
            node: node_index(node)?,
            port: port(guest_port)?,
        }),
        _ => None,
    };
    read().ok_or_else(|| {
        format!("takes HOSTPORT:NODE:PORT with ports from 1 to 65535, such as 2222:node1:22, not '{text}'")
    })
}

/// Checks MODULE.NAME=VALUE.
pub fn parameter(text: &str) -> Result<String, String> {
    let valid = text.split_once('=').is_some_and(|(name, value)| {
        let (module, name) = name.split_once('.').unwrap_or_default();
        let blank = value.contains(|c: char| c.is_whitespace() || c.is_control());
        is_word(module, "_-") && is_word(name, "_") && !blank
    });
    (valid.then(|| text.into())).ok_or_else(|| format!("takes MODULE.NAME=VALUE, not '{text}'"))
}

/// Checks NAME or NAME=VALUE.
pub fn variable(word: OsString) -> Result<OsString, String> {
    let text = word.to_string_lossy();
    let name = text.split('=').next().unwrap_or_default();
    if !is_word(name, "_") || name.starts_with(|c: char| c.is_ascii_digit()) {
        return Err(format!("takes NAME or NAME=VALUE, not '{text}'"));
    }
    Ok(word)
}

/// Checks NAME or FILE.deb.
pub fn package(word: OsString) -> Result<OsString, String> {
    let text = word.to_string_lossy();
    let is_name = is_word(&text, "+.-")
        && text.len() > 1
        && text.starts_with(char::is_alphanumeric)
        && !text.contains(char::is_uppercase);
    if !is_name && !text.ends_with(".deb") {
        return Err(format!(
            "'{text}' is not the name of a Debian package, or a .deb file"
        ));
    }
    Ok(word)
}
