// SPDX-License-Identifier: GPL-2.0

//! The guests that `--node` and `--driver` describe.

use crate::power;

/// The card of a node that the user has not described.
pub const DEFAULT_CARD: &str = "mt25204";
/// Every model.
pub const CARDS: [&str; 5] = ["mt23108", "mt25208-tavor", "mt25208", "mt25204", "ehca"];
const MAX_NODES: usize = 16;
const MAX_CARDS: usize = 8;

/// An adapter in a guest.
#[derive(Clone)]
pub struct Card {
    /// Its name on the command line.
    pub name: String,
    /// Board options, for the model to interpret.
    pub options: Vec<String>,
}

/// What drives a guest's InfiniHost cards.
#[derive(Clone, Copy, PartialEq)]
pub enum Driver {
    /// This project's `ib_mthca`.
    Rust,
    /// The kernel's.
    C,
    /// iPXE, in place of Linux.
    Ipxe,
}

/// A guest.
#[derive(Clone)]
pub struct Node {
    /// Its host name.
    pub name: String,
    pub cards: Vec<Card>,
    pub driver: Driver,
}

impl Card {
    fn parse(text: &str) -> Result<Self, String> {
        let mut parts = text.split(':').map(str::to_owned);
        let name = parts.next().unwrap_or_default();
        let options = parts.collect();
        let card = Self { name, options };
        if !CARDS.contains(&card.model()) {
            let (name, cards, suffix) = (card.name, CARDS.join(" "), power::SUFFIX);
            return Err(format!(
                "names an unknown card '{name}'; there are: {cards}, and each with {suffix}"
            ));
        }
        Ok(card)
    }

    /// Which model it is, whatever its guest.
    pub fn model(&self) -> &str {
        self.name.strip_suffix(power::SUFFIX).unwrap_or(&self.name)
    }

    /// Whether it is in a POWER guest.
    pub fn is_on_power(&self) -> bool {
        self.name.ends_with(power::SUFFIX)
    }

    /// Whether it is an InfiniHost rather than an eHCA.
    pub fn is_infinihost(&self) -> bool {
        self.name.starts_with("mt")
    }
}

impl Driver {
    /// Its name on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Rust => "rust",
            Self::C => "c",
            Self::Ipxe => "ipxe",
        }
    }

    /// Reads DRIVER[,...].
    pub(super) fn parse_list(text: &str) -> Result<Vec<Self>, String> {
        let all = [Self::Rust, Self::C, Self::Ipxe];
        let find = |name| all.into_iter().find(|driver| driver.name() == name);
        let drivers: Option<_> = text.split(',').map(find).collect();
        drivers.ok_or_else(|| format!("takes rust, c, ipxe or a list of them, not '{text}'"))
    }
}

impl Node {
    /// Reads `CARD[+CARD]`. [`assign_drivers`] gives the node its name and driver.
    pub(super) fn parse(text: &str) -> Result<Self, String> {
        if text.contains(char::is_whitespace) || text.split('+').any(str::is_empty) {
            return Err(format!("takes CARD[+CARD], not '{text}'"));
        }
        let node = Self {
            name: String::new(),
            cards: text.split('+').map(Card::parse).collect::<Result<_, _>>()?,
            driver: Driver::Rust,
        };
        if node.cards.len() > MAX_CARDS {
            return Err(format!("takes at most {MAX_CARDS} cards"));
        }
        power::check_cards(&node.cards)?;
        Ok(node)
    }

    /// Whether it boots Linux, and so has an agent.
    pub fn runs_linux(&self) -> bool {
        self.driver != Driver::Ipxe
    }

    /// The names of its cards, as `CARD[+CARD]`.
    pub fn card_names(&self) -> String {
        let names: Vec<_> = self.cards.iter().map(|card| card.name.as_str()).collect();
        names.join("+")
    }
}

/// Gives each node its name and driver, and adds a node for the script if none runs Linux.
/// Returns the index of the script's node.
pub(super) fn assign_drivers(nodes: &mut Vec<Node>, drivers: &[Driver]) -> Result<usize, String> {
    if drivers.len() != 1 && drivers.len() != nodes.len() {
        let (drivers, nodes) = (drivers.len(), nodes.len());
        return Err(format!(
            "--driver lists {drivers} drivers for {nodes} node(s)"
        ));
    }
    for (node, driver) in nodes.iter_mut().zip(drivers.iter().cycle()) {
        node.driver = *driver;
    }
    let home = nodes.iter().position(Node::runs_linux);
    let home = home.unwrap_or(nodes.len());
    if home == nodes.len() {
        nodes.push(Node::parse(DEFAULT_CARD)?);
    }
    for (number, node) in (1..).zip(nodes.iter_mut()) {
        node.name = format!("node{number}");
        if !node.runs_linux() {
            let (name, cards) = (&node.name, node.card_names());
            if cards != "mt25204" && cards != "mt25208" {
                return Err(format!(
                    "iPXE needs one mt25204 or mt25208, but {name} has {cards}"
                ));
            }
            node.cards[0].options.push("lenient".into());
        }
    }
    if let Some(Card { name, .. }) = power::card(&nodes[home]) {
        return Err(format!(
            "{name} has no shell, so it cannot be the first Linux node"
        ));
    }
    if nodes.len() > MAX_NODES {
        return Err(format!("at most {MAX_NODES} nodes"));
    }
    Ok(home)
}
