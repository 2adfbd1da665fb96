// SPDX-License-Identifier: GPL-2.0

//! A port's performance counters.

use packet::mad::Field;

use crate::names;

/// What has passed a port in one direction.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Traffic {
    /// Units of four bytes, from the LRH to the ICRC.
    pub words: u64,
    pub unicast: u64,
    pub multicast: u64,
}

impl Traffic {
    pub fn count(&mut self, bytes: usize, multicast: bool) {
        self.words += bytes as u64 / 4;
        self.multicast += u64::from(multicast);
        self.unicast += u64::from(!multicast);
    }

    pub fn packets(&self) -> u64 {
        self.unicast + self.multicast
    }
}

macro_rules! error_counters {
    ($($name:ident: $select:literal, $offset:literal, $width:literal;)*) => {
        /// An error counter of PortCounters, or PortXmitWait, by the name that `perfquery` prints.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum ErrorCounter {
            $(#[doc = concat!($width, " bits.")] $name,)*
        }

        impl ErrorCounter {
            /// Every one, in the attribute's order.
            pub const ALL: &[Self] = &[$(Self::$name,)*];

            /// Its name.
            pub fn name(self) -> &'static str {
                [$(stringify!($name),)*][self as usize]
            }

            /// Its place in PortCounters.
            pub(crate) fn field(self) -> Field {
                [$(Field($offset, $width),)*][self as usize]
            }

            /// The bit of CounterSelect that clears it. CounterSelect2 goes on from bit 16.
            pub(crate) fn select_bit(self) -> u8 {
                [$($select,)*][self as usize]
            }
        }
    };
}

// Each has its select bit, and its offset and width in bits.
error_counters! {
    SymbolErrorCounter: 0, 32, 16;
    LinkErrorRecoveryCounter: 1, 48, 8;
    LinkDownedCounter: 2, 56, 8;
    PortRcvErrors: 3, 64, 16;
    PortRcvRemotePhysicalErrors: 4, 80, 16;
    PortRcvSwitchRelayErrors: 5, 96, 16;
    PortXmitDiscards: 6, 112, 16;
    PortXmitConstraintErrors: 7, 128, 8;
    PortRcvConstraintErrors: 8, 136, 8;
    LocalLinkIntegrityErrors: 9, 152, 4;
    ExcessiveBufferOverrunErrors: 10, 156, 4;
    VL15Dropped: 11, 176, 16;
    PortXmitWait: 16, 320, 32;
}

impl ErrorCounter {
    /// Finds one by its name. An error suggests or lists the right names.
    pub fn named(name: &str) -> Result<Self, String> {
        let mut all = Self::ALL.iter().copied();
        all.find(|counter| counter.name() == name).ok_or_else(|| {
            let choices = Self::ALL.iter().map(|counter| vec![counter.name()]);
            let hint = names::hint(name, choices);
            format!("there is no error counter {name:?}; {hint}")
        })
    }

    /// The value at which it sticks.
    pub fn limit(self) -> u64 {
        (1 << self.field().1) - 1
    }
}

/// What `lab counter` does to a counter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Adjustment {
    /// Gives it this value.
    Set(u64),
    /// Adds this to it.
    Add(u64),
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Counters {
    /// A total since the port's reset. Two attributes report it, each from its own last clearing.
    pub sent: Traffic,
    /// Likewise.
    pub received: Traffic,
    errors: [u64; ErrorCounter::ALL.len()],
}

impl Counters {
    pub fn get(&self, counter: ErrorCounter) -> u64 {
        self.errors[counter as usize]
    }

    pub fn adjust(&mut self, counter: ErrorCounter, adjustment: Adjustment) {
        let value = match adjustment {
            Adjustment::Set(value) => value,
            Adjustment::Add(more) => self.get(counter).saturating_add(more),
        };
        self.errors[counter as usize] = value.min(counter.limit());
    }

    pub fn count(&mut self, counter: ErrorCounter) {
        self.adjust(counter, Adjustment::Add(1));
    }
}
