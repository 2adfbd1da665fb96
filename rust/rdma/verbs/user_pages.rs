// SPDX-License-Identifier: GPL-2.0

//! Writing to a process's registered memory with the CPU, when the adapter cannot.

use crate::bindings;
use core::ptr::NonNull;
use kernel::{
    new_mutex,
    page::PAGE_SIZE,
    prelude::*,
    sync::{Arc, Mutex},
};
use support::memory::View;

/// # Invariants
///
/// It points to an `ib_umem` whose pages are pinned for writing.
struct Umem(NonNull<bindings::ib_umem>);

// SAFETY: Pinned pages belong to no task.
unsafe impl Send for Umem {}

/// The pages of a [`UserMemory`](crate::UserMemory), as the CPU sees them.
///
/// A process polls its CQs in its own memory. When the adapter has failed, only an entry that the
/// provider writes there can reach a process that makes no system call. This handle may be kept for
/// any time: once the region has been destroyed, it has no pages.
#[derive(Clone)]
pub struct UserPages(Arc<Mutex<Option<Umem>>>);

impl UserPages {
    /// # Safety
    ///
    /// The pages of `umem` are pinned for writing, until [`Self::revoke`] has returned.
    pub(crate) unsafe fn new(umem: NonNull<bindings::ib_umem>) -> Result<Self> {
        // INVARIANT: By the caller's guarantee.
        let umem = new_mutex!(Some(Umem(umem)), "rdma::UserPages");
        Arc::pin_init(umem, GFP_KERNEL).map(Self)
    }

    pub(crate) fn revoke(&self) {
        *self.0.lock() = None;
    }

    /// Calls `visit` with each contiguous piece of the region, in order. It neither faults nor
    /// allocates.
    pub fn for_each_piece(&self, mut visit: impl FnMut(View<'_>)) {
        let guard = self.0.lock();
        let Some(Umem(umem)) = &*guard else { return };
        // SAFETY: By the invariant; these fields do not change while the pages are pinned.
        let (mut entry, count, mut skipped, mut left) = unsafe {
            let umem = umem.as_ptr();
            let table = &raw const (*umem).sgt_append.sgt;
            let offset = (*umem).address % PAGE_SIZE;
            ((*table).sgl, (*table).orig_nents, offset, (*umem).length)
        };
        for _ in 0..count {
            // SAFETY: `entry` is one of the list's. A 64-bit kernel maps each of its pages, which
            // stay pinned while we hold the lock, and to which no Rust reference exists.
            let whole = unsafe {
                let (start, length) = (bindings::rust_rdma_sg_virt(entry), (*entry).length);
                entry = kernel::bindings::sg_next(entry.cast()).cast();
                NonNull::new(start.cast()).map(|start| View::from_raw(start, length as usize))
            };
            let Some(whole) = whole else { return };
            let length = whole.size().saturating_sub(skipped).min(left);
            if let Ok(piece) = whole.view(skipped, length) {
                visit(piece);
            }
            (skipped, left) = (0, left - length);
        }
    }
}
