// SPDX-License-Identifier: GPL-2.0

//! What a topology file says of a link's width and speed.

use crate::Link;

/// Each width's lanes, with PortInfo's code.
const WIDTHS: [(&str, u8); 5] = [("1", 1), ("2", 16), ("4", 2), ("8", 4), ("12", 8)];
const QDR: u8 = 4;
/// Each speed's name, with PortInfo's codes for the speed and the extended speed.
const SPEEDS: [(&str, (u8, u8)); 7] = [
    ("SDR", (1, 0)),
    ("DDR", (2, 0)),
    ("QDR", (QDR, 0)),
    ("FDR", (QDR, 1)),
    ("EDR", (QDR, 2)),
    ("HDR", (QDR, 4)),
    ("NDR", (QDR, 8)),
];

/// The parts of a [`Link`] that are given, each as a mask of PortInfo's codes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Rate {
    widths: Option<u8>,
    speeds: Option<u8>,
    extended_speeds: Option<u8>,
    pub fdr10: bool,
}

impl Rate {
    /// Reads a word such as `4xDDR`. A speed past NDR counts as NDR.
    pub fn from_word(word: &str) -> Option<Self> {
        let word = word.to_ascii_uppercase();
        let (lanes, name) = word.split_once('X')?;
        let &(_, width) = WIDTHS.iter().find(|width| width.0 == lanes)?;
        let known = match name {
            "FDR10" => "QDR",
            "XDR" | "GDR" => "NDR",
            // ibnetdiscover prints this for a speed that it does not know.
            "" | "???" => "SDR",
            name => name,
        };
        let &(_, (speed, extended)) = SPEEDS.iter().find(|speed| speed.0 == known)?;
        Some(Self {
            widths: Some(width),
            speeds: Some(speed),
            extended_speeds: Some(extended),
            fdr10: name == "FDR10",
        })
    }

    /// Reads one of ibsim's options.
    pub fn from_option(name: &str, mask: u64) -> Option<Self> {
        let mut rate = Self::default();
        match (name, mask.try_into().ok()?) {
            ("w", mask @ 1..32) => rate.widths = Some(mask),
            ("s", 0) => rate.speeds = Some(QDR),
            ("s", mask @ 1..8) => rate.speeds = Some(mask),
            ("e", mask @ 0..16) => rate.extended_speeds = Some(mask),
            _ => return None,
        }
        Some(rate)
    }

    /// Takes from `other` what this leaves out.
    pub fn or(self, other: Self) -> Self {
        let (extended, fdr10) = match self.speeds {
            Some(1..QDR) => (None, false),
            _ => (other.extended_speeds, other.fdr10),
        };
        Self {
            widths: self.widths.or(other.widths),
            speeds: self.speeds.or(other.speeds),
            extended_speeds: self.extended_speeds.or(extended),
            fdr10: self.fdr10 || fdr10 && self.extended_speeds.is_none(),
        }
    }

    /// The best link that it allows. What it leaves out is ibsim's 4xSDR, unless that is all.
    pub fn link(self) -> Link {
        let link = Link::best_of(
            self.widths.unwrap_or(Link::SDR_4X.width),
            self.speeds.unwrap_or(Link::SDR_4X.speed),
            self.extended_speeds.unwrap_or(0),
        );
        link.filter(|_| self != Self::default())
            .unwrap_or(Link::DDR_4X)
    }

    /// The word for the link between a port with this rate and one with `other`.
    pub fn name_with(self, other: Self) -> String {
        let link = self.link().common(other.link());
        let speed = match self.fdr10 && other.fdr10 {
            true => "FDR10",
            false => Self::speed_name(link),
        };
        Self::width_names(link.width).concat() + speed
    }

    /// The word for each width in a mask, such as `4x`.
    pub fn width_names(mask: u8) -> Vec<String> {
        let widths = WIDTHS.iter().filter(|(_, code)| code & mask != 0);
        widths.map(|(lanes, _)| format!("{lanes}x")).collect()
    }

    /// The word for a link's speed, such as `DDR`.
    pub fn speed_name(link: Link) -> &'static str {
        let speed = SPEEDS.iter().find(|(_, (speed, extended))| {
            *extended == link.extended_speed && (*extended != 0 || *speed == link.speed)
        });
        speed.map_or("", |speed| speed.0)
    }
}
