// SPDX-License-Identifier: GPL-2.0

//! The memory that a function can reach, as QEMU describes it.
//!
//! Without a guest IOMMU that is all of the guest's RAM. With one, QEMU sends a message for each
//! page that the guest maps or unmaps, so each backing file is mapped once and windows refer to it.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::atomic::{Ordering, fence};
use std::{fmt, io};

use vm_memory::{FileOffset, MmapRegion, VolatileMemory, VolatileSlice};

/// Why DMA failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DmaError {
    /// The guest has turned bus mastering off. That is its right, and no fault of a driver.
    NotBusMaster,
    /// Nothing is mapped at this bus address.
    Unmapped(u64),
    /// The mapping at this bus address forbids reading.
    NotReadable(u64),
    /// The mapping at this bus address forbids writing.
    NotWritable(u64),
}

impl fmt::Display for DmaError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotBusMaster => write!(f, "DMA while bus mastering is off"),
            Self::Unmapped(at) => write!(f, "DMA to unmapped address {at:#x}"),
            Self::NotReadable(at) => write!(f, "DMA read of write-only address {at:#x}"),
            Self::NotWritable(at) => write!(f, "DMA write to read-only address {at:#x}"),
        }
    }
}

impl std::error::Error for DmaError {}

#[derive(Clone, Copy)]
pub(crate) struct Access {
    pub(crate) read: bool,
    pub(crate) write: bool,
}

#[derive(Clone)]
struct Window {
    end: u64,
    backing: Arc<MmapRegion>,
    offset: u64,
    access: Access,
}

#[derive(Default)]
pub(crate) struct AddressSpace {
    /// By first bus address. No two overlap.
    windows: BTreeMap<u64, Window>,
    /// By device and inode number.
    files: HashMap<(u64, u64), Arc<MmapRegion>>,
}

impl AddressSpace {
    pub(crate) fn map(
        &mut self,
        range: Range<u64>,
        file: File,
        offset: u64,
        access: Access,
    ) -> io::Result<()> {
        let metadata = file.metadata()?;
        let identity = (metadata.dev(), metadata.ino());
        let backing = match self.files.get(&identity) {
            Some(backing) => backing.clone(),
            None => MmapRegion::from_file(FileOffset::new(file, 0), metadata.len() as usize)
                .map(Arc::new)
                .map_err(io::Error::other)?,
        };
        self.files.insert(identity, backing.clone());
        self.unmap(range.clone());
        let window = Window {
            end: range.end,
            backing,
            offset,
            access,
        };
        self.windows.insert(range.start, window);
        Ok(())
    }

    pub(crate) fn unmap(&mut self, range: Range<u64>) {
        self.split(range.start);
        self.split(range.end);
        while let Some((&start, _)) = self.windows.range(range.clone()).next() {
            self.windows.remove(&start);
        }
    }

    /// Cuts the window that spans `address` in two.
    fn split(&mut self, address: u64) {
        let Some((&start, head)) = self.windows.range_mut(..address).next_back() else {
            return;
        };
        if head.end > address {
            let mut tail = head.clone();
            tail.offset += address - start;
            head.end = address;
            self.windows.insert(address, tail);
        }
    }

    /// As much of `length` bytes at `address` as one window holds.
    fn piece(&self, address: u64, length: usize) -> Result<(VolatileSlice<'_>, Access), DmaError> {
        let found = self.windows.range(..=address).next_back();
        let (start, window) = found
            .filter(|(_, window)| address < window.end)
            .ok_or(DmaError::Unmapped(address))?;
        let offset = window.offset.saturating_add(address - start) as usize;
        let length = length.min((window.end - address) as usize);
        match window.backing.get_slice(offset, length) {
            Ok(slice) => Ok((slice, window.access)),
            Err(_) => Err(DmaError::Unmapped(address)),
        }
    }

    pub(crate) fn read(&self, mut address: u64, mut data: &mut [u8]) -> Result<(), DmaError> {
        while !data.is_empty() {
            let (piece, access) = self.piece(address, data.len())?;
            if !access.read {
                return Err(DmaError::NotReadable(address));
            }
            let done = piece.copy_to(data);
            address += done as u64;
            data = &mut data[done..];
        }
        fence(Ordering::Acquire);
        Ok(())
    }

    pub(crate) fn write(&self, mut address: u64, mut data: &[u8]) -> Result<(), DmaError> {
        while !data.is_empty() {
            let (piece, access) = self.piece(address, data.len())?;
            if !access.write {
                return Err(DmaError::NotWritable(address));
            }
            piece.copy_from(data);
            address += piece.len() as u64;
            data = &data[piece.len()..];
        }
        fence(Ordering::SeqCst);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use vmm_sys_util::tempfile::TempFile;

    /// Three pages at 0x10000, then the first of them again, read-only.
    fn space() -> AddressSpace {
        let file = TempFile::new().unwrap().into_file();
        file.set_len(0x3000).unwrap();
        let mut space = AddressSpace::default();
        for (range, write) in [(0x10000..0x13000, true), (0x13000..0x14000, false)] {
            let access = Access { read: true, write };
            let file = file.try_clone().unwrap();
            space.map(range, file, 0, access).unwrap();
        }
        space
    }

    #[test]
    fn an_access_may_span_windows_and_obeys_each() {
        let space = space();
        space.write(0x12ffe, b"ab").unwrap();
        space.write(0x10000, b"cd").unwrap();
        let mut data = [0; 4];
        space.read(0x12ffe, &mut data).unwrap();
        assert_eq!(&data, b"abcd");
        let refused = space.write(0x12ffe, &data);
        assert_eq!(refused, Err(DmaError::NotWritable(0x13000)));
    }

    #[test]
    fn unmapping_the_middle_keeps_both_ends() {
        let mut space = space();
        space.write(0x12000, b"x").unwrap();
        space.unmap(0x11000..0x12000);
        let mut data = [0; 2];
        let refused = space.read(0x10fff, &mut data);
        assert_eq!(refused, Err(DmaError::Unmapped(0x11000)));
        space.read(0x12000, &mut data).unwrap();
        assert_eq!(&data, b"x\0");
    }
}
