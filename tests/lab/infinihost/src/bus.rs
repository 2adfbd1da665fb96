// SPDX-License-Identifier: GPL-2.0

//! The memory that the card reaches: the host's, its own, and the ICM that the host lends it.

use std::collections::HashMap;
use std::ops::Range;

use pci::{DmaError, Function};

use crate::block::Block;

pub const PAGE: u64 = 4096;

/// An access did not happen. If the driver is to blame, that has been noted.
#[derive(Clone, Copy, Debug)]
pub struct Aborted;

/// How far the card has told the driver the truth since its last reset.
///
/// A driver cannot keep to the protocol with a card that does not, so injected faults narrow
/// what counts as a violation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Conduct {
    /// Every rule applies.
    #[default]
    Honest,
    /// The driver's idea of the card's state may be wrong. Only stray DMA is its fault.
    Misleading,
    /// The card has claimed to be done with buffers that it still uses.
    Forging,
}

pub struct Bus {
    pub function: Function,
    pub conduct: Conduct,
    /// Violations that the fabric has not been told of yet.
    pub violations: Vec<String>,
    /// The bus addresses of the card's own memory. Empty on a mem-free card.
    pub local_range: Range<u64>,
    /// The pages of the card's own memory that have been written, by offset.
    local: HashMap<u64, Box<[u8]>>,
    /// The bus address of each mapped page of ICM.
    pub icm: HashMap<u64, u64>,
    mem_free: bool,
}

/// Cuts `length` bytes at `address` at each multiple of `size`. Yields the address of each piece
/// and its place among the bytes.
pub fn pieces(address: u64, length: usize, size: u64) -> impl Iterator<Item = (u64, Range<usize>)> {
    let mut done = 0;
    std::iter::from_fn(move || {
        let (start, at) = (done, address.wrapping_add(done as u64));
        done += (length - done).min((size - at % size) as usize);
        (start < length).then_some((at, start..done))
    })
}

impl Bus {
    pub fn new(function: Function, mem_free: bool) -> Self {
        Self {
            function,
            conduct: Conduct::Honest,
            violations: Vec::new(),
            local_range: 0..0,
            local: HashMap::new(),
            icm: HashMap::new(),
            mem_free,
        }
    }

    pub fn reset(&mut self) {
        *self = Self {
            violations: std::mem::take(&mut self.violations),
            ..Self::new(self.function.clone(), self.mem_free)
        };
    }

    /// Notes that the driver has broken the protocol.
    pub fn complain(&mut self, cause: String) {
        if self.conduct == Conduct::Honest {
            self.violations.push(cause);
        }
    }

    pub fn misbehave(&mut self, conduct: Conduct) {
        self.conduct = self.conduct.max(conduct);
    }

    fn dma_failed(&mut self, what: &str, error: DmaError) -> Aborted {
        if error == DmaError::NotBusMaster {
            // The driver has cut the card off, so neither knows the other's state any more.
            self.misbehave(Conduct::Misleading);
        } else if self.conduct < Conduct::Forging {
            self.violations.push(format!("{what}: {error}"));
        }
        Aborted
    }

    /// Reads at a bus address. `what` names the data in a violation.
    pub fn read(&mut self, what: &str, address: u64, data: &mut [u8]) -> Result<(), Aborted> {
        if self.local_range.contains(&address) {
            self.read_local(address - self.local_range.start, data);
            return Ok(());
        }
        let result = self.function.dma_read(address, data);
        result.map_err(|error| self.dma_failed(what, error))
    }

    /// Writes at a bus address. `what` names the data in a violation.
    pub fn write(&mut self, what: &str, address: u64, data: &[u8]) -> Result<(), Aborted> {
        if self.local_range.contains(&address) {
            self.write_local(address - self.local_range.start, data);
            return Ok(());
        }
        let result = self.function.dma_write(address, data);
        result.map_err(|error| self.dma_failed(what, error))
    }

    pub fn read_local(&self, offset: u64, data: &mut [u8]) {
        for (at, part) in pieces(offset, data.len(), PAGE) {
            let part = &mut data[part];
            match self.local.get(&(at / PAGE)) {
                Some(page) => part.copy_from_slice(&page[(at % PAGE) as usize..][..part.len()]),
                None => part.fill(0),
            }
        }
    }

    pub fn write_local(&mut self, offset: u64, data: &[u8]) {
        for (at, part) in pieces(offset, data.len(), PAGE) {
            let page = self.local.entry(at / PAGE);
            let page = page.or_insert_with(|| vec![0; PAGE as usize].into());
            page[(at % PAGE) as usize..][..part.len()].copy_from_slice(&data[part]);
        }
    }

    /// The bus address of a place in context memory: ICM, or the card's own memory.
    fn find(&self, address: u64) -> Option<u64> {
        match self.mem_free {
            true => Some(self.icm.get(&(address / PAGE))? + address % PAGE),
            false => self.local_range.contains(&address).then_some(address),
        }
    }

    fn locate(&mut self, what: &str, address: u64) -> Result<u64, Aborted> {
        self.find(address).ok_or_else(|| {
            let problem = match self.mem_free {
                true => "unmapped ICM",
                false => "no memory of the card",
            };
            self.complain(format!("{what} at {address:#x} lies in {problem}"));
            Aborted
        })
    }

    /// A byte of context memory, if it is in reach. Nobody is blamed if it is not.
    pub fn peek_context(&self, at: u64) -> Option<u8> {
        let (address, mut byte) = (self.find(at)?, [0]);
        match self.mem_free {
            true => self.function.dma_read(address, &mut byte).ok()?,
            false => self.read_local(address - self.local_range.start, &mut byte),
        }
        Some(byte[0])
    }

    pub fn read_context(&mut self, what: &str, at: u64, length: usize) -> Result<Block, Aborted> {
        let mut block = Block::zeroed(length);
        for (at, part) in pieces(at, length, PAGE) {
            let address = self.locate(what, at)?;
            self.read(what, address, &mut block.0[part])?;
        }
        Ok(block)
    }

    pub fn write_context(&mut self, what: &str, at: u64, data: &[u8]) -> Result<(), Aborted> {
        pieces(at, data.len(), PAGE).try_for_each(|(at, part)| {
            let address = self.locate(what, at)?;
            self.write(what, address, &data[part])
        })
    }
}
