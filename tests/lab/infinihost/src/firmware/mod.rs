// SPDX-License-Identifier: GPL-2.0

//! Firmware: how commands arrive and complete, and those that start and stop the card.

mod commands;
mod interface;
mod query;
mod startup;

pub use commands::opcode_of;

use crate::block::Block;
use crate::bus::Aborted;
use crate::eq::Event;

/// How far the card has been started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// After a reset.
    #[default]
    Off,
    /// After SYS_EN or RUN_FW.
    Running,
    /// After INIT_HCA.
    Open,
}

#[derive(Default)]
pub struct Firmware {
    /// The command register (HCR).
    pub register: [u32; 7],
    /// The words of a command that is being written to the doorbell page.
    doorbell: Vec<u32>,
    stage: Stage,
    /// After a catastrophic error nothing is answered.
    pub crashed: bool,
    /// The type of that error, which is the first byte of the error buffer.
    pub error_type: u8,
    /// Whether MOD_STAT_CFG has turned SRQs on or off.
    srq_override: Option<bool>,
    pub area_pages: u64,
    pub auxiliary_pages: u64,
    icm_size: u64,
    /// How many commands have arrived.
    arrivals: u64,
    /// Commands that have been accepted, and have not run yet.
    held: Vec<interface::Held>,
    /// The error buffer holds junk from a reset to the first INIT_HCA.
    pub has_cleared_errors: bool,
    /// An event that follows the completion of the current command.
    pub after_completion: Option<Event>,
}

impl Firmware {
    /// How many commands wait because of a fault.
    pub fn late_commands(&self) -> usize {
        self.held.iter().filter(|held| held.is_late).count()
    }
}

/// A command, with its mailbox fetched.
pub struct Request {
    pub name: &'static str,
    /// Counts commands in the order of their arrival.
    pub serial: u64,
    /// The immediate operand. 0 for a command with an input mailbox.
    pub input: u64,
    /// The input modifier: usually the number of an object.
    pub modifier: u32,
    /// The opcode modifier.
    pub variant: u8,
    pub inbox: Block,
}

impl Request {
    /// The refusal for a command whose object is not the card's.
    pub fn missing(&self, what: &str) -> Refusal {
        Refusal::violation(
            Status::BadResourceState,
            format!("the card has no such {what}"),
        )
    }
}

pub enum Reply {
    None,
    Immediate(u64),
    Mailbox(Block),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    InternalError = 0x01,
    BadOpcode = 0x02,
    BadParameter = 0x03,
    BadSystemState = 0x04,
    BadResource = 0x05,
    ExceedsLimit = 0x08,
    BadResourceState = 0x09,
    BadIndex = 0x0a,
    BadQpState = 0x10,
    NoLocalMemory = 0x22,
    BadPacket = 0x30,
    BadSize = 0x40,
}

/// A command has failed.
#[derive(Debug)]
pub struct Refusal {
    status: Status,
    /// Present if a correct driver would not have asked.
    pub cause: Option<String>,
}

pub type Outcome = Result<Reply, Refusal>;

impl Refusal {
    pub fn violation(status: Status, cause: String) -> Self {
        Self {
            status,
            cause: Some(cause),
        }
    }
}

impl From<Status> for Refusal {
    fn from(status: Status) -> Self {
        Self {
            status,
            cause: None,
        }
    }
}

impl From<String> for Refusal {
    fn from(cause: String) -> Self {
        Self::violation(Status::BadParameter, cause)
    }
}

impl From<Aborted> for Refusal {
    fn from(_: Aborted) -> Self {
        Status::InternalError.into()
    }
}

/// Refuses the command as a violation unless the condition holds. The status is "bad parameter"
/// unless another is given.
macro_rules! ensure {
    ($condition:expr, $format:literal $($rest:tt)*) => {
        ensure!($condition, $crate::firmware::Status::BadParameter, $format $($rest)*)
    };
    ($condition:expr, $status:expr, $($cause:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::firmware::Refusal::violation($status, format!($($cause)+)));
        }
    };
}
pub(crate) use ensure;
