// SPDX-License-Identifier: GPL-2.0

//! Management datagrams, and bit fields numbered as the specification's tables number them.

/// A field of up to 64 bits: its offset in bits from the start of a structure, and its width.
///
/// Bit 0 is the most significant bit of the first byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field(pub usize, pub usize);

impl Field {
    /// The bytes that the field touches, and the number of bits after it in the last of them.
    fn span(self) -> (std::ops::Range<usize>, usize) {
        let end = self.0 + self.1;
        (self.0 / 8..end.div_ceil(8), end.wrapping_neg() % 8)
    }

    fn mask(self) -> u128 {
        (1 << self.1) - 1
    }

    fn load(bytes: &[u8]) -> u128 {
        bytes
            .iter()
            .fold(0, |word, &byte| (word << 8) | u128::from(byte))
    }

    /// Reads the field. Panics if it lies outside `bytes`.
    pub fn get(self, bytes: &[u8]) -> u64 {
        let (span, shift) = self.span();
        ((Self::load(&bytes[span]) >> shift) & self.mask()) as u64
    }

    /// Writes the low bits of `value`. Panics if the field lies outside `bytes`.
    pub fn set(self, bytes: &mut [u8], value: impl Into<u64>) {
        let (span, shift) = self.span();
        let bytes = &mut bytes[span];
        let word = (Self::load(bytes) & !(self.mask() << shift))
            | ((u128::from(value.into()) & self.mask()) << shift);
        bytes.copy_from_slice(&word.to_be_bytes()[16 - bytes.len()..]);
    }
}

/// Management classes.
pub mod class {
    /// Subnet management, routed by LID.
    pub const SUBNET: u8 = 0x01;
    /// Performance management.
    pub const PERFORMANCE: u8 = 0x04;
    /// Subnet management, by directed route.
    pub const SUBNET_DIRECTED: u8 = 0x81;
}

/// Methods.
pub mod method {
    /// Reads an attribute.
    pub const GET: u8 = 0x01;
    /// Writes an attribute.
    pub const SET: u8 = 0x02;
    /// An unsolicited notice.
    pub const TRAP: u8 = 0x05;
    /// Acknowledges a trap.
    pub const TRAP_REPRESS: u8 = 0x07;
    /// Answers a Get or a Set.
    pub const GET_RESPONSE: u8 = 0x81;
}

/// Values of the status field.
pub mod status {
    /// The base or class version is not supported.
    pub const BAD_VERSION: u16 = 0x04;
    /// The method is not supported.
    pub const BAD_METHOD: u16 = 0x08;
    /// The attribute is not supported with this method.
    pub const BAD_ATTRIBUTE: u16 = 0x0c;
    /// The modifier or a field of the attribute is invalid.
    pub const BAD_VALUE: u16 = 0x1c;
}

/// A management datagram.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mad(pub [u8; Mad::LEN]);

impl Mad {
    /// The size of every MAD.
    pub const LEN: usize = 256;
    /// The status, without the direction bit of a directed route.
    pub const STATUS: Field = Field(33, 15);
    /// The transaction ID.
    pub const TRANSACTION: Field = Field(64, 64);
    const ATTRIBUTE: Field = Field(128, 16);
    const MODIFIER: Field = Field(160, 32);

    /// A MAD of version 1 whose other fields are zero.
    pub fn new(class: u8, method: u8, attribute: u16, modifier: u32) -> Self {
        let mut bytes = [0; Self::LEN];
        bytes[..4].copy_from_slice(&[1, class, 1, method]);
        Self::ATTRIBUTE.set(&mut bytes, attribute);
        Self::MODIFIER.set(&mut bytes, modifier);
        Self(bytes)
    }

    /// The MAD in a packet's payload, if that has the right size.
    pub fn parse(payload: &[u8]) -> Option<Self> {
        payload.try_into().ok().map(Self)
    }

    /// Whether the base and class versions are both 1.
    pub fn is_version_1(&self) -> bool {
        self.0[0] == 1 && self.0[2] == 1
    }

    /// The management class.
    pub fn class(&self) -> u8 {
        self.0[1]
    }

    /// The method, with the response bit.
    pub fn method(&self) -> u8 {
        self.0[3]
    }

    /// The status, without the direction bit of a directed route.
    pub fn status(&self) -> u16 {
        Self::STATUS.get(&self.0) as u16
    }

    /// The attribute ID.
    pub fn attribute(&self) -> u16 {
        Self::ATTRIBUTE.get(&self.0) as u16
    }

    /// The attribute modifier.
    pub fn modifier(&self) -> u32 {
        Self::MODIFIER.get(&self.0) as u32
    }

    /// Where subnet and performance management keep their attribute, up to the MAD's end.
    pub fn data(&self) -> &[u8] {
        &self.0[64..]
    }

    /// See [`Self::data`].
    pub fn data_mut(&mut self) -> &mut [u8] {
        &mut self.0[64..]
    }

    /// A copy that is a GetResp with this status.
    pub fn response(&self, status: u16) -> Self {
        let mut response = self.clone();
        response.0[3] = method::GET_RESPONSE;
        Field(32, 1).set(&mut response.0, self.class() == class::SUBNET_DIRECTED);
        Self::STATUS.set(&mut response.0, status);
        response
    }
}
