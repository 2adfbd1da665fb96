// SPDX-License-Identifier: GPL-2.0

//! The four cards, and the arithmetic in which their two families differ.

use super::firmware::Version;

/// Where a card keeps its contexts, which decides most of its programming model.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    /// In memory on the card.
    Tavor,
    /// In host memory that the driver lends it (ICM).
    MemFree,
}

impl Mode {
    /// The number of entries of a work queue that is to hold `wanted` WQEs.
    pub(crate) fn queue_entries(self, wanted: u32) -> Option<u32> {
        match self {
            Self::MemFree if wanted > 0 => wanted.checked_next_power_of_two(),
            _ => Some(wanted),
        }
    }

    /// The key by which WQEs name the MR whose entry holds `hw_key`.
    pub(crate) fn key(self, hw_key: u32) -> u32 {
        match self {
            Self::Tavor => hw_key,
            Self::MemFree => hw_key.rotate_left(8),
        }
    }
}

/// A member of the InfiniHost family.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Chip {
    /// MT23108, on PCI-X.
    Tavor,
    /// MT25208 with firmware that imitates the MT23108.
    ArbelCompat,
    /// MT25208.
    Arbel,
    /// MT25204.
    Sinai,
}

impl Chip {
    pub(crate) fn mode(self) -> Mode {
        match self {
            Self::Tavor | Self::ArbelCompat => Mode::Tavor,
            Self::Arbel | Self::Sinai => Mode::MemFree,
        }
    }

    /// The text of `hca_type` in sysfs.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Tavor => "MT23108",
            Self::ArbelCompat => "MT25208 (MT23108 compat mode)",
            Self::Arbel => "MT25208",
            Self::Sinai => "MT25204",
        }
    }

    /// The last firmware that the vendor released.
    pub(crate) fn current_firmware(self) -> Version {
        match self {
            Self::Tavor => Version(3, 5, 0),
            Self::ArbelCompat => Version(4, 8, 200),
            Self::Arbel => Version(5, 3, 0),
            Self::Sinai => Version(1, 2, 0),
        }
    }
}

/// The key in MPT entry `number` on a Sinai that runs with fast keys: bit 23 repeats bit 3.
pub(crate) fn sinai_key(number: u32) -> u32 {
    (number & ((1 << 23) - 1)) | (((number >> 3) & 1) << 23)
}
