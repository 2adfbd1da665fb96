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

use crate::bindings;
use core::ptr::NonNull;
use kernel::{
    mm::virt::VmaRef,
    new_mutex,
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::Mutex,
};

/// The address space of the device file through which a context was made.
struct DeviceFile(NonNull<kernel::bindings::address_space>);

// SAFETY: Any task may unmap a file.
unsafe impl Send for DeviceFile {}

/// The contexts that have mapped registers, by their addresses.
///
/// # Invariants
///
/// Each context is live, and so its file is open.
#[pin_data]
pub(crate) struct Mappings {
    #[pin]
    files: Mutex<RBTree<usize, DeviceFile>>,
}

impl Mappings {
    pub(crate) fn new() -> impl PinInit<Self> {
        pin_init!(Self { files <- new_mutex!(RBTree::new(), "rdma::Mappings") })
    }

    /// Notes that `context` is mapping `vma`.
    ///
    /// # Safety
    ///
    /// The core has called `mmap` with both, and [`Self::forget`] precedes the context's end.
    pub(crate) unsafe fn note(&self, context: *mut bindings::ib_ucontext, vma: &VmaRef) -> Result {
        // SAFETY: The area maps the context's open file.
        let file = NonNull::new(unsafe { (*(*vma.as_ptr()).vm_file).f_mapping }).ok_or(EINVAL)?;
        let node = RBTreeNode::new(context.addr(), DeviceFile(file), GFP_KERNEL)?;
        // INVARIANT: By the caller's guarantee.
        self.files.lock().insert(node);
        Ok(())
    }

    pub(crate) fn forget(&self, context: *mut bindings::ib_ucontext) {
        self.files.lock().remove(&context.addr());
    }

    /// Unmaps them all. The core answers a later access with a page of ordinary memory.
    pub(crate) fn revoke(&self) {
        let (files, mut last) = (self.files.lock(), None);
        // Nearly always there is one device file, which all contexts share.
        for DeviceFile(file) in files.values().filter(|it| last.replace(it.0) != Some(it.0)) {
            // SAFETY: By the invariants the file is open, so its address space is valid.
            unsafe { kernel::bindings::unmap_mapping_range(file.as_ptr(), 0, 0, 1) };
        }
    }
}
