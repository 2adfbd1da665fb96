// SPDX-License-Identifier: GPL-2.0

//! One line of a topology file.
//!
//! ```text
//! switchguid=0x2c9020040b1c8(2c9020040b1c8)
//! Switch 24 "S-0002c9020040b1c8"  # "description" base port 0 lid 1 lmc 0
//! [1][ext 3] "H-0002c90200228d28"[2](2c90200228d2a)  # "description" lid 5 4xDDR
//! Ca 2 "H-0002c90200228d28"  # "description"
//! [2](2c90200228d2a) "S-0002c9020040b1c8"[1][ext 3]  # lid 5 lmc 0 "description" lid 1 4xDDR
//! ```
//!
//! A description is not escaped, so it runs from the comment's first quote to its last.

use std::collections::BTreeMap;

use super::{Cable, Kind, Record};
use crate::{Identity, Link};

pub(super) enum Setting {
    Vendor(u32),
    Device(u16),
    SystemGuid(u64),
    NodeGuid(u64),
}

pub(super) enum Line {
    Nothing,
    Setting(Setting),
    Record(Record),
    Cable(u8, Cable),
}

/// Starts of lines that say nothing of nodes or cables: comments, the headings of chassis
/// grouping, and warnings that were saved with the output.
const IGNORED: [&str; 6] = [
    "#",
    "chassis ",
    "non-chassis nodes",
    "hostname:",
    "ibwarn:",
    "src/query_smp.c:",
];

pub(super) fn hex(text: &str) -> Option<u64> {
    let text = text.trim();
    u64::from_str_radix(
        text.strip_prefix("0x")
            .or(text.strip_prefix("0X"))
            .unwrap_or(text),
        16,
    )
    .ok()
}

/// A piece of the file that is short and plain enough for a message.
fn quoted(text: &str) -> String {
    format!("{:?}", text.trim().chars().take(40).collect::<String>())
}

/// What is left of a line.
struct Cursor<'a>(&'a str);

impl<'a> Cursor<'a> {
    /// Takes what stands between two delimiters, if the first comes next.
    fn between(&mut self, open: char, close: char) -> Option<&'a str> {
        let (inside, rest) = self.0.trim_start().strip_prefix(open)?.split_once(close)?;
        self.0 = rest;
        Some(inside)
    }

    fn take_while(&mut self, wanted: impl Fn(char) -> bool) -> &'a str {
        let text = self.0.trim_start();
        let (taken, rest) = text.split_at(text.find(|c| !wanted(c)).unwrap_or(text.len()));
        self.0 = rest;
        taken
    }

    fn id(&mut self) -> Result<&'a str, String> {
        let id = self.between('"', '"').filter(|id| !id.is_empty());
        id.ok_or_else(|| {
            format!(
                "expected a node's ID in straight double quotes, found {}",
                quoted(self.0)
            )
        })
    }

    /// `[NUMBER]`, then perhaps the chassis's `[ext NUMBER]`, then perhaps `(GUID)`.
    fn port(&mut self) -> Result<Option<(u8, Option<u64>)>, String> {
        let Some(number) = self.between('[', ']') else {
            return Ok(None);
        };
        let number = number
            .trim()
            .parse()
            .map_err(|_| format!("{} is not a port number", quoted(number)))?;
        if self.0.trim_start().starts_with("[ext") {
            self.between('[', ']');
        }
        let guid = self
            .between('(', ')')
            .map(|guid| hex(guid).ok_or_else(|| format!("{} is not a GUID", quoted(guid))));
        Ok(Some((number, guid.transpose()?.filter(|&guid| guid != 0))))
    }

    /// Splits the rest of the line at its `#`.
    fn comment(&self) -> (&'a str, &'a str) {
        self.0.split_once('#').unwrap_or((self.0, ""))
    }
}

pub(super) fn parse(text: &str, line: usize) -> Result<Line, String> {
    let text = text.trim();
    let starts_with = |start: &&str| {
        text.get(..start.len())
            .is_some_and(|head| head.eq_ignore_ascii_case(start))
    };
    if text.is_empty() || IGNORED.iter().any(starts_with) {
        return Ok(Line::Nothing);
    }
    let mut cursor = Cursor(text);
    if let Some((port, guid)) = cursor.port()? {
        return Ok(Line::Cable(port, cable(cursor, guid, line)?));
    }
    let keyword = cursor
        .take_while(|c| c.is_ascii_alphabetic())
        .to_ascii_lowercase();
    let setting = match keyword.as_str() {
        "switch" => return record(cursor, Kind::Switch, line),
        "ca" | "hca" => return record(cursor, Kind::Host, line),
        "rt" => return record(cursor, Kind::Router, line),
        "vendid" => Setting::Vendor(value(&cursor, &keyword, 24)? as u32),
        "devid" => Setting::Device(value(&cursor, &keyword, 16)? as u16),
        "sysimgguid" => Setting::SystemGuid(value(&cursor, &keyword, 64)?),
        "switchguid" | "caguid" | "hcaguid" | "rtguid" => {
            Setting::NodeGuid(value(&cursor, &keyword, 64)?)
        }
        "include" | "do" => return Err(format!("ibsim's \"{keyword}\" is not supported")),
        _ => {
            return Err(format!(
                "expected a node, a port, a setting or a # comment, found {}",
                quoted(text)
            ));
        }
    };
    Ok(Line::Setting(setting))
}

/// `=NUMBER`, up to a comment or to a switch's port GUID in parentheses.
fn value(cursor: &Cursor<'_>, name: &str, bits: u32) -> Result<u64, String> {
    let text = cursor.0.split(['#', '(']).next().unwrap_or_default().trim();
    let number = text
        .strip_prefix('=')
        .map(str::trim)
        .and_then(|digits| digits.parse().ok().or_else(|| hex(digits)));
    number
        .filter(|number| u64::BITS - number.leading_zeros() <= bits)
        .ok_or_else(|| {
            format!(
                "expected = and a number of up to {bits} bits after {name}, found {}",
                quoted(text)
            )
        })
}

fn record(mut cursor: Cursor<'_>, kind: Kind, line: usize) -> Result<Line, String> {
    let rest = cursor.0;
    let ports = cursor
        .take_while(|c| c.is_ascii_digit())
        .parse()
        .ok()
        .filter(|ports| (1..=254).contains(ports));
    let ports = ports.ok_or_else(|| {
        format!(
            "expected a number of ports from 1 to 254, found {}",
            quoted(rest)
        )
    })?;
    let id = cursor.id()?;
    let (extra, comment) = cursor.comment();
    if !extra.trim().is_empty() {
        return Err(format!("unexpected {} after the node's ID", quoted(extra)));
    }
    let description = match comment
        .split_once('"')
        .and_then(|(_, rest)| rest.rsplit_once('"'))
    {
        Some((description, _)) => description,
        // Old versions of ibnetdiscover put no quotes around it.
        None => [" enhanced port ", " base port "]
            .iter()
            .fold(comment, |text, end| text.split(end).next().unwrap_or(text))
            .trim(),
    };
    let guid_in_id = id
        .split_once('-')
        .filter(|(kind, guid)| kind.len() == 1 && guid.len() == 16)
        .and_then(|(_, guid)| hex(guid));
    let identity = Identity {
        node_guid: guid_in_id.unwrap_or(0),
        description: if comment.trim().is_empty() {
            id
        } else {
            description
        }
        .into(),
        ..Identity::default()
    };
    Ok(Line::Record(Record {
        line,
        kind,
        id: id.into(),
        identity,
        ports,
        cables: BTreeMap::new(),
    }))
}

fn cable(mut cursor: Cursor<'_>, guid: Option<u64>, line: usize) -> Result<Cable, String> {
    let remote = cursor.id()?.into();
    let remote_port = cursor.port()?.map_or(1, |(port, _)| port);
    let mut cable = Cable {
        line,
        guid,
        remote,
        remote_port,
        link: None,
        fdr10: false,
    };

    let (options, comment) = cursor.comment();
    for option in options.split_whitespace() {
        let link = cable.link.get_or_insert_default();
        link_option(link, option).ok_or_else(|| {
            format!(
                "expected a link option such as w=2, s=4 or e=1, found {}",
                quoted(option)
            )
        })?;
    }
    let after_description = comment
        .rsplit('"')
        .next()
        .unwrap_or_default()
        .to_ascii_lowercase();
    if let Some((link, fdr10)) = after_description.split_whitespace().find_map(rate) {
        (cable.link, cable.fdr10) = (Some(link), fdr10);
    }
    Ok(cable)
}

/// One of ibsim's options, each a mask of PortInfo's codes.
fn link_option(link: &mut Link, option: &str) -> Option<()> {
    let (name, mask) = option.split_once('=')?;
    let (widths, speeds, extended) = match (name, mask.parse().ok()?) {
        ("w", mask @ 1..32) => (mask, link.speed, link.extended_speed),
        ("s", 0) => (link.width, QDR, link.extended_speed),
        ("s", mask @ 1..8) => (link.width, mask, link.extended_speed),
        ("e", mask @ 0..16) => (link.width, link.speed, mask),
        _ => return None,
    };
    *link = Link::best_of(widths, speeds, extended)?;
    Some(())
}

const QDR: u8 = 4;

/// A word such as `4xddr`, and whether it is FDR10. A speed past NDR counts as NDR.
fn rate(word: &str) -> Option<(Link, bool)> {
    let (lanes, name) = word.split_once('x')?;
    let width = match lanes {
        "1" => 1,
        "2" => 16,
        "4" => 2,
        "8" => 4,
        "12" => 8,
        _ => return None,
    };
    let (speed, extended_speed) = match name {
        "ddr" => (2, 0),
        "qdr" | "fdr10" => (QDR, 0),
        "fdr" => (QDR, 1),
        "edr" => (QDR, 2),
        "hdr" => (QDR, 4),
        _ if name != "sdr" && name.ends_with("dr") => (QDR, 8),
        _ => (1, 0),
    };
    Some((
        Link {
            width,
            speed,
            extended_speed,
        },
        name == "fdr10",
    ))
}
