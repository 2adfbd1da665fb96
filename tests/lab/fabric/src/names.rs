// SPDX-License-Identifier: GPL-2.0

//! The names by which users call the nodes of a topology, and hints for a wrong name.

use std::collections::HashMap;

use crate::Identity;
use crate::topology::hex;

/// The Jaro-Winkler similarity from which a name counts as a slip for another.
const SIMILAR: f64 = 0.85;
const MAX_SUGGESTED: usize = 3;
const MAX_LISTED: usize = 16;

/// What a topology calls a node. A guest's card that takes the node's place answers to it too.
#[derive(Clone, Debug)]
pub(crate) struct Names {
    /// The node's index.
    pub node: usize,
    /// The line of its record.
    line: usize,
    id: String,
    description: String,
    guid: u64,
}

impl Names {
    pub fn new(node: usize, line: usize, id: &str, identity: &Identity) -> Self {
        Self {
            node,
            line,
            id: id.into(),
            description: identity.description.clone(),
            guid: identity.node_guid,
        }
    }

    /// The ID, the description, and the host name in that, in the order in which they are tried.
    fn spellings(&self) -> [&str; 3] {
        // A managed Mellanox switch describes itself as "MF0;NAME:MODEL/U1".
        let managed = (self.description.strip_prefix("MF0;")).and_then(|rest| rest.split_once(':'));
        let first_word = self.description.split_whitespace().next();
        let host_name = managed.map(|(name, _)| name).or(first_word);
        [&self.id, &self.description, host_name.unwrap_or(&self.id)]
    }
}

/// The node that `name` means, if any. A name that several have is an error.
pub(crate) fn find(nodes: &[Names], name: &str) -> Result<Option<usize>, String> {
    let guid = hex(name);
    for attempt in 0..4 {
        let mut found = nodes.iter().filter(|node| {
            let spelling = node.spellings().get(attempt).copied();
            spelling.map_or(Some(node.guid) == guid, |spelling| spelling == name)
        });
        match (found.next(), found.next()) {
            (Some(only), None) => return Ok(Some(only.node)),
            (Some(a), Some(b)) => {
                return Err(format!(
                    "{name:?} names the nodes on lines {} and {}; choose by ID, such as {} or {}",
                    a.line, b.line, a.id, b.id
                ));
            }
            _ => {}
        }
    }
    Ok(None)
}

/// For each node, those of its names that no other has.
pub(crate) fn choices(nodes: &[Names]) -> impl Iterator<Item = Vec<&str>> {
    let mut owners = HashMap::new();
    for node in nodes {
        for name in node.spellings() {
            let owner = owners.entry(name).or_insert(Some(node.node));
            owner.take_if(|owner| *owner != node.node);
        }
    }
    nodes.iter().map(move |node| {
        let own = |name: &&str| *name == node.id || !name.is_empty() && owners[name].is_some();
        node.spellings().into_iter().filter(own).collect()
    })
}

/// Suggests what `wrong` may have meant, or else lists what there is. Each choice is one thing,
/// with all its names.
pub(crate) fn hint<'a>(wrong: &str, choices: impl Iterator<Item = Vec<&'a str>>) -> String {
    let choices: Vec<_> = choices.collect();
    let wrong = wrong.to_lowercase();
    let rate = |&name: &&'a str| (strsim::jaro_winkler(&wrong, &name.to_lowercase()), name);
    let mut near: Vec<_> = (choices.iter())
        .filter_map(|names| names.iter().map(rate).max_by(|a, b| a.0.total_cmp(&b.0)))
        .filter(|&(similarity, _)| similarity >= SIMILAR)
        .collect();
    near.sort_by(|a, b| b.0.total_cmp(&a.0));
    if !near.is_empty() {
        let names = near.iter().take(MAX_SUGGESTED).map(|&(_, name)| word(name));
        return format!("did you mean {}?", names.collect::<Vec<_>>().join(" or "));
    }
    let shortest = |names: &Vec<&'a str>| names.iter().copied().min_by_key(|name| name.len());
    let listed = choices.iter().filter_map(shortest).take(MAX_LISTED);
    let listed = listed.map(word).collect::<Vec<_>>().join(", ");
    match choices.len() {
        0 => "there are none".into(),
        1..=MAX_LISTED => format!("there are: {listed}"),
        all => format!("there are: {listed} and {} more", all - MAX_LISTED),
    }
}

/// A name, in quotes if it needs them.
fn word(name: &str) -> String {
    match name.contains(|c: char| !c.is_alphanumeric() && !"-_.".contains(c)) {
        true => format!("{name:?}"),
        false => name.into(),
    }
}

/// Ascending port numbers, with runs as ranges: `1-3, 33`.
pub(crate) fn ranges(ports: &[u8]) -> String {
    let runs = ports.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(", ")
}
