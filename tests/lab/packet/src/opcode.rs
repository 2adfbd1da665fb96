// SPDX-License-Identifier: GPL-2.0

//! Opcodes: a transport service and an operation.

/// A transport service: the top three bits of an opcode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Service {
    /// Reliable connection.
    Rc = 0x00,
    /// Unreliable connection.
    Uc = 0x20,
    /// Unreliable datagram.
    Ud = 0x60,
}

impl Service {
    /// Every service.
    pub const ALL: [Self; 3] = [Self::Rc, Self::Uc, Self::Ud];

    /// Whether the service has this operation.
    pub fn offers(self, operation: Operation) -> bool {
        match self {
            Self::Rc => true,
            Self::Uc => operation <= Operation::WriteOnlyImmediate,
            Self::Ud => matches!(
                operation,
                Operation::SendOnly | Operation::SendOnlyImmediate
            ),
        }
    }
}

/// An operation: the low five bits of an opcode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[expect(missing_docs, reason = "the names are the specification's")]
pub enum Operation {
    SendFirst = 0x00,
    SendMiddle,
    SendLast,
    SendLastImmediate,
    SendOnly,
    SendOnlyImmediate,
    WriteFirst,
    WriteMiddle,
    WriteLast,
    WriteLastImmediate,
    WriteOnly,
    WriteOnlyImmediate,
    ReadRequest,
    ReadResponseFirst,
    ReadResponseMiddle,
    ReadResponseLast,
    ReadResponseOnly,
    Acknowledge,
    AtomicAcknowledge,
    CompareSwap,
    FetchAdd,
    SendLastInvalidate = 0x16,
    SendOnlyInvalidate,
}

use Operation::*;

impl Operation {
    /// Every operation, in the order of their codes.
    pub const ALL: [Self; 23] = [
        SendFirst,
        SendMiddle,
        SendLast,
        SendLastImmediate,
        SendOnly,
        SendOnlyImmediate,
        WriteFirst,
        WriteMiddle,
        WriteLast,
        WriteLastImmediate,
        WriteOnly,
        WriteOnlyImmediate,
        ReadRequest,
        ReadResponseFirst,
        ReadResponseMiddle,
        ReadResponseLast,
        ReadResponseOnly,
        Acknowledge,
        AtomicAcknowledge,
        CompareSwap,
        FetchAdd,
        SendLastInvalidate,
        SendOnlyInvalidate,
    ];

    /// Whether a responder sends it.
    pub fn is_response(self) -> bool {
        (ReadResponseFirst..=AtomicAcknowledge).contains(&self)
    }

    /// Whether it carries an RDMA header.
    pub fn has_reth(self) -> bool {
        matches!(
            self,
            WriteFirst | WriteOnly | WriteOnlyImmediate | ReadRequest
        )
    }

    /// Whether it carries atomic operands.
    pub fn has_atomic(self) -> bool {
        matches!(self, CompareSwap | FetchAdd)
    }

    /// Whether it carries an acknowledgement header.
    pub fn has_aeth(self) -> bool {
        self.is_response() && self != ReadResponseMiddle
    }

    /// Whether it carries immediate data.
    pub fn has_immediate(self) -> bool {
        matches!(
            self,
            SendLastImmediate | SendOnlyImmediate | WriteLastImmediate | WriteOnlyImmediate
        )
    }

    /// Whether it carries an R_Key to invalidate (IETH).
    pub fn has_ieth(self) -> bool {
        matches!(self, SendLastInvalidate | SendOnlyInvalidate)
    }

    /// Whether it may carry a payload.
    pub fn has_payload(self) -> bool {
        self != ReadRequest && !(Acknowledge..=FetchAdd).contains(&self)
    }
}

/// Splits an opcode, if it is one that the lab's adapters know.
pub(crate) fn split(opcode: u8) -> Option<(Service, Operation)> {
    let service = Service::ALL
        .into_iter()
        .find(|&service| service as u8 == opcode & 0xe0)?;
    let operation = Operation::ALL
        .into_iter()
        .find(|&operation| operation as u8 == opcode & 0x1f)?;
    service.offers(operation).then_some((service, operation))
}
