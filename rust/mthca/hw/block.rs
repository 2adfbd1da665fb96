// SPDX-License-Identifier: GPL-2.0

//! Big-endian blocks of bit fields: the form of every mailbox and queue entry.

/// A run of bits in one big-endian 32-bit word of a [`Block`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Field {
    offset: usize,
    shift: u32,
    mask: u32,
}

impl Field {
    /// Bits `high` down to `low` of the word at byte `offset`.
    pub(crate) const fn bits(offset: usize, high: u32, low: u32) -> Self {
        Self {
            offset,
            shift: low,
            mask: u32::MAX >> (31 - (high - low)),
        }
    }

    /// One bit of the word at byte `offset`.
    pub(crate) const fn bit(offset: usize, bit: u32) -> Self {
        Self::bits(offset, bit, bit)
    }

    /// The whole word at byte `offset`.
    pub(crate) const fn word(offset: usize) -> Self {
        Self::bits(offset, 31, 0)
    }

    /// The same field of a structure that is nested at byte `base`.
    pub(crate) const fn at(self, base: usize) -> Self {
        Self {
            offset: base + self.offset,
            ..self
        }
    }

    /// Where the field's word is.
    #[inline(always)]
    pub(crate) const fn offset(self) -> usize {
        self.offset
    }

    /// If the field lies in one aligned part of its word that has `bytes` bytes: where that part
    /// is, and how far up in the word.
    #[inline(always)]
    pub(crate) const fn within(self, bytes: u32) -> Option<(usize, u32)> {
        let (bits, top) = (8 * bytes, self.shift + self.mask.count_ones() - 1);
        let part = self.shift / bits;
        match top / bits == part {
            true => Some((self.offset + (4 - bytes * (part + 1)) as usize, part * bits)),
            false => None,
        }
    }

    /// Whether the field can hold `value`.
    #[inline(always)]
    pub(crate) const fn fits(self, value: u32) -> bool {
        value <= self.mask
    }

    /// Moves `value` to the field's place in its word. Excess bits never reach a neighbour.
    #[inline(always)]
    pub(crate) const fn place(self, value: u32) -> u32 {
        (value & self.mask) << self.shift
    }

    /// Takes the field out of its word.
    #[inline(always)]
    pub(crate) const fn extract(self, word: u32) -> u32 {
        (word >> self.shift) & self.mask
    }
}

/// Anything that is read as big-endian words: a [`Block`], or an entry in a live queue.
///
/// Offsets are constants of the layout, never values from the card or from user space.
pub(crate) trait Words {
    /// The word at byte `offset`, in host order.
    fn word(&self, offset: usize) -> u32;

    /// The word that holds `field`, for a reader that wants several fields from one access.
    #[inline(always)]
    fn word_of(&self, field: Field) -> u32 {
        self.word(field.offset)
    }

    /// The value of `field`.
    #[inline(always)]
    fn get(&self, field: Field) -> u32 {
        field.extract(self.word_of(field))
    }

    /// The value of a `field` of at most eight bits.
    #[inline(always)]
    fn get8(&self, field: Field) -> u8 {
        self.get(field) as u8
    }

    /// The value of a `field` of at most sixteen bits.
    #[inline(always)]
    fn get16(&self, field: Field) -> u16 {
        self.get(field) as u16
    }

    /// The two words at byte `offset`.
    #[inline(always)]
    fn get64(&self, offset: usize) -> u64 {
        join(self.word(offset), self.word(offset + 4))
    }

    /// Whether `field` is not zero.
    #[inline(always)]
    fn test(&self, field: Field) -> bool {
        self.get(field) != 0
    }
}

/// Two words as one value.
#[inline(always)]
pub(crate) const fn join(high: u32, low: u32) -> u64 {
    ((high as u64) << 32) | low as u64
}

/// The high and the low word of `value`.
#[inline(always)]
pub(crate) const fn split(value: u64) -> [u32; 2] {
    [(value >> 32) as u32, value as u32]
}

/// `N` bytes in the card's byte order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C, align(8))]
pub(crate) struct Block<const N: usize>(pub(crate) [u8; N]);

impl<const N: usize> Block<N> {
    /// A block with every field zero.
    pub(crate) const ZERO: Self = Self([0; N]);

    /// Replaces `field`.
    #[inline(always)]
    pub(crate) fn set(&mut self, field: Field, value: impl Into<u32>) -> &mut Self {
        // Working in the card's byte order lets the compiler swap the masks at build time.
        let old = u32::from_ne_bytes(self.bytes(field.offset));
        let new = (old & !field.place(u32::MAX).to_be()) | field.place(value.into()).to_be();
        self.set_bytes(field.offset, &new.to_ne_bytes())
    }

    /// Replaces the two words at byte `offset`.
    #[inline(always)]
    pub(crate) fn set64(&mut self, offset: usize, value: u64) -> &mut Self {
        self.set_bytes(offset, &value.to_be_bytes())
    }

    /// Replaces the bytes at `offset`.
    #[inline(always)]
    pub(crate) fn set_bytes<const M: usize>(
        &mut self,
        offset: usize,
        bytes: &[u8; M],
    ) -> &mut Self {
        self.0[offset..offset + M].copy_from_slice(bytes);
        self
    }

    /// The bytes at `offset`.
    #[inline(always)]
    pub(crate) fn bytes<const M: usize>(&self, offset: usize) -> [u8; M] {
        let mut bytes = [0; M];
        bytes.copy_from_slice(&self.0[offset..offset + M]);
        bytes
    }
}

impl<const N: usize> Words for Block<N> {
    #[inline(always)]
    fn word(&self, offset: usize) -> u32 {
        u32::from_be_bytes(self.bytes(offset))
    }
}

/// Declares fields as `NAME = OFFSET[HIGH:LOW];`.
macro_rules! fields {
    ($($(#[$doc:meta])* $vis:vis $name:ident = $offset:literal[$high:literal:$low:literal];)*) => {
        $($(#[$doc])* $vis const $name: Field = Field::bits($offset, $high, $low);)*
    };
}
pub(crate) use fields;

impl<const N: usize> Default for Block<N> {
    fn default() -> Self {
        Self::ZERO
    }
}
