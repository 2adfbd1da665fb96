// SPDX-License-Identifier: GPL-2.0

//! Pages that the device uses and the driver never reads.

use super::raw_device;
use crate::bindings;
use core::ptr::{self, NonNull};
use kernel::{
    device::{Bound, Device},
    dma::DataDirection,
    error::to_result,
    page::PAGE_SIZE,
    prelude::*,
    sync::aref::ARef,
};

/// # Invariants
///
/// `address` is a live mapping of `len` bytes for `dev` in that `direction`.
struct Mapping {
    dev: ARef<Device>,
    address: bindings::dma_addr_t,
    len: usize,
    direction: DataDirection,
}

impl Mapping {
    /// # Safety
    ///
    /// `len` bytes at `offset` from `page` must stay allocated until the mapping is dropped.
    unsafe fn new(
        dev: &Device<Bound>,
        page: NonNull<bindings::page>,
        offset: usize,
        len: usize,
        direction: DataDirection,
    ) -> Result<Self> {
        let raw = raw_device(dev);
        // SAFETY: `dev` is bound, and the caller vouches for the memory.
        let address = unsafe {
            bindings::dma_map_page_attrs(raw, page.as_ptr(), offset, len, direction.into(), 0)
        };
        // SAFETY: `dev` is valid.
        to_result(unsafe { bindings::support_dma_mapping_error(raw, address) })?;
        // INVARIANT: The mapping has just succeeded.
        Ok(Self {
            dev: dev.into(),
            address,
            len,
            direction,
        })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        let (dev, direction) = (raw_device(&self.dev), self.direction.into());
        // SAFETY: By the type invariant these are the values of a live mapping.
        unsafe { bindings::dma_unmap_page_attrs(dev, self.address, self.len, direction, 0) };
    }
}

/// # Invariants
///
/// This value owns `page`, which came from `alloc_pages()` with that `order`.
struct Allocation {
    page: NonNull<bindings::page>,
    order: u32,
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: By the type invariant the pages are ours to free.
        unsafe { bindings::__free_pages(self.page.as_ptr(), self.order) };
    }
}

/// Zeroed, contiguous pages lent to the device as its own working memory.
pub struct Pages {
    // Field order is teardown order.
    mapping: Mapping,
    allocation: Allocation,
}

// SAFETY: Pages may be unmapped and freed by any task.
unsafe impl Send for Pages {}
// SAFETY: No reference to the memory exists, and the numbers that describe it never change.
unsafe impl Sync for Pages {}

impl Pages {
    /// Allocates and maps `PAGE_SIZE << order` bytes.
    ///
    /// Fails quietly and without waking the OOM killer, so that the caller can try a lower order
    /// or report that the machine is too small.
    pub fn new(dev: &Device<Bound>, order: u32) -> Result<Self> {
        // SAFETY: Any order may be asked for. One that is too high fails quietly.
        let page = unsafe { bindings::support_try_alloc_zeroed_pages(order) };
        // INVARIANT: The pages were just allocated with that order.
        let allocation = Allocation {
            page: NonNull::new(page).ok_or(ENOMEM)?,
            order,
        };
        let (len, direction) = (PAGE_SIZE << order, DataDirection::Bidirectional);
        Ok(Self {
            // SAFETY: The allocation is that large, and is dropped after the mapping.
            mapping: unsafe { Mapping::new(dev, allocation.page, 0, len, direction) }?,
            allocation,
        })
    }

    /// The address at which the device sees the first byte.
    pub fn dma_address(&self) -> u64 {
        self.mapping.address
    }

    /// The size in bytes.
    pub fn size(&self) -> usize {
        self.mapping.len
    }

    /// Zeroes the pages again, for a device that has been reset.
    pub fn clear(&self) {
        let Mapping { address, len, .. } = self.mapping;
        let dev = raw_device(&self.mapping.dev);
        // SAFETY: The mapping is live and bidirectional. A 64-bit kernel maps every page, and no
        // reference to these exists.
        unsafe {
            bindings::support_dma_sync_for_cpu(dev, address, len);
            let start = bindings::support_page_address(self.allocation.page.as_ptr());
            bindings::memset(start, 0, len);
            bindings::support_dma_sync_for_device(dev, address, len);
        }
    }
}

/// # Invariants
///
/// This value owns one pin on the page.
struct Pinned(NonNull<bindings::page>);

impl Drop for Pinned {
    fn drop(&mut self) {
        // SAFETY: By the type invariant the pin is ours to release.
        unsafe { bindings::unpin_user_page(self.0.as_ptr()) };
    }
}

/// Part of a page of the current process, pinned and mapped for the device to read.
pub struct UserPage {
    // Field order is teardown order.
    mapping: Mapping,
    _pin: Pinned,
}

// SAFETY: A page may be unmapped and unpinned by any task.
unsafe impl Send for UserPage {}
// SAFETY: A shared reference gives access only to a number that never changes.
unsafe impl Sync for UserPage {}

impl UserPage {
    /// Pins the `len` bytes at `address`, which must be writable and within one page.
    pub fn pin(dev: &Device<Bound>, address: u64, len: usize) -> Result<Self> {
        let address = usize::try_from(address)?;
        let offset = address % PAGE_SIZE;
        if len == 0 || len > PAGE_SIZE - offset {
            return Err(EINVAL);
        }
        if current!().mm().is_none() {
            return Err(EFAULT);
        }
        let mut page = ptr::null_mut();
        // SAFETY: The task has an address space, and `page` has room for the one result.
        to_result(unsafe { bindings::support_pin_user_page(address - offset, &mut page) })?;
        // INVARIANT: `page` is set only if it was pinned.
        let pin = Pinned(NonNull::new(page).ok_or(EFAULT)?);
        Ok(Self {
            // SAFETY: The range is within the page, whose pin is dropped after the mapping.
            mapping: unsafe { Mapping::new(dev, pin.0, offset, len, DataDirection::ToDevice) }?,
            _pin: pin,
        })
    }

    /// The address at which the device sees the first byte.
    pub fn dma_address(&self) -> u64 {
        self.mapping.address
    }
}
