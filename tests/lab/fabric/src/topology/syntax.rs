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
//! ibdiagnet puts a label after every port number: `[2](2)(2c90200228d2a)`.

use std::collections::BTreeMap;

use super::{Cable, Kind, Rate, Record};
use crate::Identity;

pub(super) enum Setting {
    Vendor(u32),
    Device(u16),
    SystemGuid(u64),
    /// The GUID of the next node of a kind, and perhaps of a switch's port 0.
    NodeGuid(Kind, u64, Option<u64>),
    /// The same, counted from the last such setting.
    GuidOffset(Kind, u64),
    /// The rate of the nodes that follow.
    Rate(Rate),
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
    "pdebug",
];

/// Whether it is a warning of libibnetdisc, which starts with a source file and a line in it.
fn is_warning(text: &str) -> bool {
    let first = text.split_whitespace().next().unwrap_or_default();
    first.split_once(".c:").is_some_and(|(file, line)| {
        !file.contains('"') && line.starts_with(|c: char| c.is_ascii_digit())
    })
}

/// Which other report this line is from, if any.
pub(super) fn other_report(text: &str) -> Option<&'static str> {
    let words: Vec<_> = text.split_whitespace().take(4).collect();
    match words[..] {
        ["Ca" | "Switch" | "Router" | "Rt", ":", ..] => Some("ibnetdiscover --list or ibnodes"),
        ["CA:" | "Switch:" | "Router:", ..] => Some("iblinkinfo"),
        ["CA" | "SW" | "RT", _, _, guid] if guid.starts_with("0x") => Some("ibnetdiscover --ports"),
        _ => None,
    }
}

/// Whether the line has a port with both a label and a GUID, as only ibdiagnet writes them.
pub(super) fn has_label(text: &str) -> bool {
    let (port, _) = Cursor(text).comment();
    let mut cursor = Cursor(port);
    let groups = [('[', ']'), ('(', ')'), ('(', ')')];
    (groups.iter()).all(|&(open, close)| cursor.between(open, close).is_some())
}

/// Whether a line that does not parse was meant as part of a topology, unlike a banner or a prompt.
pub(super) fn resembles_topology(text: &str) -> bool {
    let mut cursor = Cursor(text);
    if let Some(port) = cursor.between('[', ']') {
        let is_number = port.trim().parse::<u64>().is_ok();
        let rest = cursor.0.trim_start();
        return rest.starts_with(['"', '(']) || is_number && rest.contains('[');
    }
    let word = cursor.take_while(|c| c.is_ascii_alphabetic());
    let keyword = word.to_ascii_lowercase();
    let rest = cursor.0.trim_start();
    let has_count = !cursor.take_while(|c| c.is_ascii_digit()).is_empty();
    match keyword.as_str() {
        "" => rest.starts_with("@[") || has_count && cursor.0.trim_start().starts_with('"'),
        "switch" | "ca" | "hca" | "rt" => has_count || rest.starts_with('"'),
        "include" | "module" | "do" => word == keyword,
        "vendid" | "devid" | "width" | "speed" => rest.starts_with('='),
        _ if has_count => cursor.0.trim_start().starts_with('"'),
        _ => rest.starts_with("=0x") || keyword.contains("guid") && rest.starts_with(['=', '+']),
    }
}

fn number(text: &str) -> Option<u64> {
    text.trim().parse().ok().or_else(|| hex(text))
}

pub(crate) fn hex(text: &str) -> Option<u64> {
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
    /// In a `labelled` file, `(LABEL)` comes before the GUID.
    fn port(&mut self, labelled: bool) -> Result<Option<(u8, Option<u64>)>, String> {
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
        if labelled {
            // A line that was added by hand may have a GUID and no label.
            let mut ahead = Cursor(self.0);
            let is_guid = |text: &str| hex(text).is_some_and(|guid| guid > u32::MAX.into());
            if ahead.between('(', ')').is_some_and(|text| !is_guid(text)) {
                *self = ahead;
            }
        }
        Ok(Some((number, self.guid()?)))
    }

    /// `(GUID)`, if that comes next and is not zero.
    fn guid(&mut self) -> Result<Option<u64>, String> {
        let guid = self
            .between('(', ')')
            .map(|guid| hex(guid).ok_or_else(|| format!("{} is not a GUID", quoted(guid))));
        Ok(guid.transpose()?.filter(|&guid| guid != 0))
    }

    /// Splits the rest of the line at its `#`.
    fn comment(&self) -> (&'a str, &'a str) {
        self.0.split_once('#').unwrap_or((self.0, ""))
    }
}

pub(super) fn parse(text: &str, line: usize, labelled: bool) -> Result<Line, String> {
    let text = text.trim();
    let starts_with = |start: &&str| {
        text.get(..start.len())
            .is_some_and(|head| head.eq_ignore_ascii_case(start))
    };
    if text.is_empty() || IGNORED.iter().any(starts_with) || is_warning(text) {
        return Ok(Line::Nothing);
    }
    if let Some(command) = other_report(text) {
        return Err(format!(
            "this is a report of {command}; run ibnetdiscover without options, and give its output"
        ));
    }
    if text.starts_with("@[") {
        return Err("ibsim's \"@\" aliases are not supported".into());
    }
    let mut cursor = Cursor(text);
    if let Some((port, guid)) = cursor.port(labelled)? {
        return Ok(Line::Cable(port, cable(cursor, guid, line, labelled)?));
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
        "switchguid" | "switchguids" => node_guid(cursor, &keyword, Kind::Switch)?,
        "caguid" | "caguids" | "hcaguid" | "hcaguids" => node_guid(cursor, &keyword, Kind::Host)?,
        "rtguid" | "rtguids" => node_guid(cursor, &keyword, Kind::Router)?,
        "width" | "speed" => {
            let mask = value(&cursor, &keyword, 8)?;
            let rate = Rate::from_option(&keyword[..1], mask);
            Setting::Rate(rate.ok_or_else(|| format!("{mask} is no mask of link {keyword}s"))?)
        }
        "include" | "module" | "do" => {
            return Err(format!("ibsim's \"{keyword}\" is not supported"));
        }
        _ => {
            return Err(format!(
                "expected a node, a port, a setting or a # comment, found {}",
                quoted(text)
            ));
        }
    };
    Ok(Line::Setting(setting))
}

fn node_guid(mut cursor: Cursor<'_>, name: &str, kind: Kind) -> Result<Setting, String> {
    if let Some(offset) = cursor.0.trim_start().strip_prefix('+') {
        let offset = value(&Cursor(&format!("={offset}")), name, 64)?;
        return Ok(Setting::GuidOffset(kind, offset));
    }
    let guid = value(&cursor, name, 64)?;
    cursor.take_while(|c| !"#(".contains(c));
    let port = cursor.guid()?.filter(|_| kind == Kind::Switch);
    Ok(Setting::NodeGuid(kind, guid, port))
}

/// `=NUMBER`, up to a comment or to a switch's port GUID in parentheses.
fn value(cursor: &Cursor<'_>, name: &str, bits: u32) -> Result<u64, String> {
    let text = cursor.0.split(['#', '(']).next().unwrap_or_default().trim();
    text.strip_prefix('=')
        .and_then(number)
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
    let about_port_0 =
        |word| ["base", "enhanced", "port", "lid", "lmc"].contains(&word) || number(word).is_some();
    if !extra.split_whitespace().all(about_port_0) {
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
        port_guids: BTreeMap::new(),
        default_rate: Rate::default(),
    }))
}

fn cable(
    mut cursor: Cursor<'_>,
    guid: Option<u64>,
    line: usize,
    labelled: bool,
) -> Result<Cable, String> {
    let remote = cursor.id()?.into();
    let (remote_port, remote_guid) = cursor.port(labelled)?.unwrap_or((1, None));
    let (options, comment) = cursor.comment();
    let after_description = comment.rsplit('"').next().unwrap_or_default();
    // A comment may hold anything. What ibnetdiscover has written there is the link's own rate.
    let given = link_options(options)?;
    let mut words = after_description.split_whitespace();
    let rate = (words.find_map(Rate::from_word))
        .unwrap_or_else(|| given.or(link_options(after_description).unwrap_or_default()));
    Ok(Cable {
        line,
        guid,
        remote,
        remote_port,
        remote_guid,
        rate,
    })
}

/// The rate that the words after a cable give.
fn link_options(text: &str) -> Result<Rate, String> {
    let mut words = text
        .split(|c: char| c.is_whitespace() || c == '=')
        .filter(|word| !word.is_empty());
    let wrong = || {
        format!(
            "expected a link option such as 4xDDR, w=2, s=4 or e=1, found {}",
            quoted(text)
        )
    };
    let mut given = Rate::default();
    while let Some(word) = words.next() {
        if let Some(rate) = Rate::from_word(word) {
            given = rate;
            continue;
        }
        let value = words.next().and_then(number).ok_or_else(wrong)?;
        if !["lid", "lmc", "v"].contains(&word) {
            given = Rate::from_option(word, value).ok_or_else(wrong)?.or(given);
        }
    }
    Ok(given)
}
