// SPDX-License-Identifier: GPL-2.0

//! Unmaps doorbell pages from processes while the device stays registered, for a reset.
//!
//! **Bug:** ib_core's function for that, `rdma_user_mmap_disassociate()`, is in `ib_uverbs`, on
//! which a provider need not depend since Linux 7.1. It also waits for each process's `mmap_lock`,
//! whose holder may be waiting for a disk behind the adapter that is being reset.
//!
//! **Without this file,** a process could ring a doorbell of an adapter that has been reset. So the
//! crate unmaps the device file, which takes no lock of a process.
//!
//! **Patch:** none. That function would have to move to ib_core, and do without `mmap_lock`.

use core::ptr::NonNull;
use kernel::{
    mm::virt::VmaRef,
    new_mutex,
    prelude::*,
    sync::{atomic::Atomic, Mutex},
};
use support::{inline::InlineAtomic, reclaim::without_io};

/// The address space of a device file, and how many contexts have mapped registers through it.
struct DeviceFile {
    space: NonNull<kernel::bindings::address_space>,
    contexts: usize,
}

// SAFETY: Any task may unmap a file.
unsafe impl Send for DeviceFile {}

/// The address of the [`DeviceFile::space`] among whose contexts this one counts, or 0.
pub struct Mapped(Atomic<usize>);

impl Mapped {
    pub(crate) fn nothing() -> Self {
        Self(Atomic::new(0))
    }
}

/// The device files through which registers are mapped. Nearly always there is just one.
///
/// # Invariants
///
/// Each file is open, since it has a context that is live. A [`Mapped`] changes only under the lock.
#[pin_data]
pub(crate) struct Mappings {
    /// A reset takes this lock, so no allocation under it may wait for I/O.
    #[pin]
    files: Mutex<KVec<DeviceFile>>,
}

impl Mappings {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self { files <- new_mutex!(KVec::new(), "rdma::Mappings") })
    }

    /// Notes that the context which has `mapped` is mapping `vma`.
    ///
    /// # Safety
    ///
    /// The core has called `mmap` with both, and [`Self::forget`] precedes the context's end.
    pub(crate) unsafe fn note(&self, mapped: &Mapped, vma: &VmaRef) -> Result {
        // SAFETY: The area maps the context's open file.
        let space = NonNull::new(unsafe { (*(*vma.as_ptr()).vm_file).f_mapping }).ok_or(EINVAL)?;
        let files = &mut *self.files.lock();
        // A context has only one file.
        if mapped.0.read_once() != 0 {
            return Ok(());
        }
        // INVARIANT: By the caller's guarantee.
        match files.iter_mut().find(|it| it.space == space) {
            Some(file) => file.contexts += 1,
            None => without_io(|| files.push(DeviceFile { space, contexts: 1 }, GFP_KERNEL))?,
        }
        mapped.0.write_once(space.addr().get());
        Ok(())
    }

    /// Undoes [`Self::note`], for a context that ends.
    pub(crate) fn forget(&self, mapped: Mapped) {
        let (files, space) = (&mut *self.files.lock(), mapped.0.read_once());
        files.retain(|file| {
            file.contexts -= usize::from(file.space.addr().get() == space);
            file.contexts != 0
        });
    }

    /// Unmaps them all. The core answers a later access with a page of ordinary memory.
    pub(crate) fn revoke(&self) {
        for file in self.files.lock().iter() {
            // SAFETY: By the invariants the file is open, so its address space is valid.
            unsafe { kernel::bindings::unmap_mapping_range(file.space.as_ptr(), 0, 0, 1) };
        }
    }
}
