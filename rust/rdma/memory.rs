// SPDX-License-Identifier: GPL-2.0

//! Memory regions, and the pages of processes that they cover.

use crate::{
    bindings,
    calls::Call,
    fast_registration::PageList,
    object::{self, Object, Pd, Release},
    user::User,
    UserPages, UserVerbs, Verbs,
};
use core::{marker::PhantomData, mem::MaybeUninit, ptr::NonNull};
use kernel::{
    alloc::flags::__GFP_ZERO, error::from_err_ptr, page::PAGE_SIZE, prelude::*,
    sync::atomic::Relaxed,
};

c_flags! {
    /// What may be done to a region or through a QP, besides reading locally.
    pub struct AccessFlags;
    pub enum Access {
        /// The adapter may write for local requests.
        LocalWrite = IB_ACCESS_LOCAL_WRITE,
        /// Peers may write.
        RemoteWrite = IB_ACCESS_REMOTE_WRITE,
        /// Peers may read.
        RemoteRead = IB_ACCESS_REMOTE_READ,
        /// Peers may perform atomic operations.
        RemoteAtomic = IB_ACCESS_REMOTE_ATOMIC,
        /// Memory windows may be bound.
        WindowBind = IB_ACCESS_MW_BIND,
    }
}

/// The keys of a new memory region.
#[derive(Clone, Copy, Debug)]
pub struct Keys {
    /// The key for local requests.
    pub local: u32,
    /// The key for peers.
    pub remote: u32,
}

/// A range of a process's memory, pinned and mapped for the device.
///
/// The crate keeps it so until [`Verbs::destroy_mr`] has returned.
///
/// # Invariants
///
/// `raw` is a pinned, non-empty `ib_umem` that this value owns.
#[doc(alias = "ib_umem")]
pub struct UserMemory {
    raw: NonNull<bindings::ib_umem>,
    iova: u64,
    access: AccessFlags,
    pages: Option<UserPages>,
}

impl UserMemory {
    /// How many segments [`Self::blocks`] looks at for a quick proof that large pages will not do.
    const SAMPLE: usize = 16;

    fn umem(&self) -> &bindings::ib_umem {
        // SAFETY: By the invariants.
        unsafe { self.raw.as_ref() }
    }

    /// Returns the address by which requests refer to the first byte.
    pub fn iova(&self) -> u64 {
        self.iova
    }

    /// Returns the length in bytes. The range does not wrap around.
    pub fn length(&self) -> u64 {
        self.umem().length as u64
    }

    /// Returns the access that the process asks for.
    pub fn access(&self) -> AccessFlags {
        self.access
    }

    /// Returns a handle by which the CPU can write the memory. Fails unless the adapter may.
    pub fn pages(&mut self) -> Result<UserPages> {
        if !self.access.contains(Access::LocalWrite) {
            return Err(EACCES);
        }
        let pages = match self.pages.take() {
            Some(pages) => pages,
            // SAFETY: With that right the pages are pinned for writing. Our `drop` revokes them.
            None => unsafe { UserPages::new(self.raw) }?,
        };
        Ok(self.pages.insert(pages).clone())
    }

    /// Returns the DMA addresses of the pages, in the largest size that the memory's layout allows.
    ///
    /// `page_sizes` is the sum of the sizes that the adapter takes. The first byte lies as far
    /// into the first page as [`Self::iova`] lies past a multiple of that size.
    #[inline]
    pub fn blocks(&mut self, page_sizes: u64) -> Result<Blocks<'_>> {
        const BASE: u64 = PAGE_SIZE as u64;

        let size = if page_sizes & BASE != 0 && (page_sizes < 2 * BASE || self.is_scattered()) {
            BASE
        } else {
            // SAFETY: By the invariants; `&mut self` covers the function's write to the umem.
            unsafe {
                bindings::rust_rdma_umem_best_page_size(
                    self.raw.as_ptr(),
                    page_sizes as usize,
                    self.iova,
                ) as u64
            }
        };
        if size == 0 {
            return Err(EINVAL);
        }
        let shift = size.trailing_zeros();
        let last = self.iova + (self.length() - 1);
        let mut segments = self.segments();
        let (start, length) = segments.next().ok_or(EINVAL)?;
        Ok(Blocks {
            segments,
            next: start.wrapping_add(self.iova % BASE) & !(size - 1),
            end: start.wrapping_add(length),
            size,
            remaining: ((last >> shift) - (self.iova >> shift)) as usize + 1,
        })
    }

    /// Returns true only if no page larger than the CPU's can be used. A full search costs as much
    /// as writing the translation table, and is nearly always in vain.
    #[inline]
    fn is_scattered(&self) -> bool {
        const BASE: u64 = PAGE_SIZE as u64;

        let mut address = self.iova & !(BASE - 1);
        self.length() <= BASE
            || self.segments().take(Self::SAMPLE).any(|(start, length)| {
                let out_of_step = (start ^ address) & BASE != 0;
                address = address.wrapping_add(length);
                out_of_step
            })
    }

    #[inline]
    fn segments(&self) -> Segments<'_> {
        let table = &self.umem().sgt_append.sgt;
        Segments {
            next: table.sgl,
            remaining: table.nents,
            _memory: PhantomData,
        }
    }
}

impl Drop for UserMemory {
    fn drop(&mut self) {
        if let Some(pages) = &self.pages {
            pages.revoke();
        }
        // SAFETY: By the invariants.
        unsafe { bindings::rust_rdma_umem_release(self.raw.as_ptr()) };
    }
}

/// The address and length of each mapped entry of a scatterlist. The kernel crate's `SGTable`
/// would call into C three times for each page; even one call adds 4 % to a large registration.
///
/// # Invariants
///
/// `remaining` mapped entries follow from `next` on, and are valid for `'a`. If any remains, `next`
/// is the first of them or a link to it.
struct Segments<'a> {
    next: *mut bindings::scatterlist,
    remaining: u32,
    _memory: PhantomData<&'a UserMemory>,
}

impl Iterator for Segments<'_> {
    type Item = (u64, u64);

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        self.remaining = self.remaining.checked_sub(1)?;
        // SAFETY: An entry remained, so `next` is that entry or a link to it.
        let entry = unsafe {
            if (*self.next).page_link & bindings::SG_CHAIN as c_ulong != 0 {
                support::uncommon();
                self.next = bindings::rust_rdma_sg_chain_ptr(self.next);
            }
            &*self.next
        };
        // INVARIANT: The entries are in arrays, each of which ends in a link to the next.
        self.next = self.next.wrapping_add(1);
        #[cfg(CONFIG_NEED_SG_DMA_LENGTH)]
        let length = entry.dma_length;
        #[cfg(not(CONFIG_NEED_SG_DMA_LENGTH))]
        let length = entry.length;
        Some((entry.dma_address, length.into()))
    }
}

/// The DMA addresses of a [`UserMemory`]'s pages, which are all of one size and aligned to it.
pub struct Blocks<'a> {
    segments: Segments<'a>,
    next: u64,
    /// Where the segment that `next` came from ends.
    end: u64,
    size: u64,
    remaining: usize,
}

impl Blocks<'_> {
    /// Returns the base-2 logarithm of the page size.
    #[inline]
    pub fn page_shift(&self) -> u32 {
        self.size.trailing_zeros()
    }

    /// A segment that starts inside a page continues the one before, and may end there too.
    #[inline]
    fn next_segment(&mut self) -> Option<()> {
        let (start, length) = self.segments.next()?;
        self.next = start.wrapping_add(self.size.wrapping_sub(1)) & self.size.wrapping_neg();
        self.end = start.wrapping_add(length);
        Some(())
    }
}

impl Iterator for Blocks<'_> {
    type Item = u64;

    #[inline]
    fn next(&mut self) -> Option<u64> {
        self.remaining = self.remaining.checked_sub(1)?;
        // Scattered memory has a segment for each page, so the first step stays out of the loop.
        if self.next >= self.end {
            self.next_segment()?;
            while self.next >= self.end {
                support::uncommon();
                self.next_segment()?;
            }
        }
        let address = self.next;
        self.next = address.wrapping_add(self.size);
        Some(address)
    }

    #[inline]
    fn size_hint(&self) -> (usize, Option<usize>) {
        (self.remaining, Some(self.remaining))
    }
}

impl ExactSizeIterator for Blocks<'_> {}

/// A memory region. Unlike the other objects, it is the driver's to allocate.
pub(crate) type Mr<T> = Object<bindings::ib_mr, Backing, <T as Verbs>::Mr>;

/// What this crate keeps for a region.
pub(crate) enum Backing {
    AllMemory,
    User { _memory: UserMemory },
    Fast(PageList),
}

/// Allocates a region and has `create` fill it. Returns it, or an error, as the core expects.
///
/// # Safety
///
/// The core is creating a region in `pd`, on a device registered for `T`.
pub(crate) unsafe fn create<T: Verbs>(
    pd: *mut bindings::ib_pd,
    access: c_int,
    create: impl FnOnce(&T, &Pd<T>, AccessFlags) -> Result<(Backing, (T::Mr, Keys))>,
) -> *mut bindings::ib_mr {
    let attempt = || {
        // SAFETY: The PD is one of `T`, and live during the call.
        let (provider, pd) = unsafe { (Call::<T>::enter(pd)?, Pd::<T>::from_raw(pd)) };
        let access = AccessFlags(access as u32);
        let place = KBox::<Mr<T>>::new_uninit(GFP_KERNEL | __GFP_ZERO)?;
        let (memory, (data, keys)) = create(&provider, pd, access)?;
        if access.contains(Access::RemoteWrite) {
            pd.extra.store(true, Relaxed);
        }
        let mr = KBox::into_raw(place).cast::<bindings::ib_mr>();
        // SAFETY: The allocation is ours, and of the right size; a zeroed header is valid. Only
        // `destroy` frees it.
        unsafe {
            (*mr).device = pd.device().as_raw();
            (*mr).lkey = keys.local;
            (*mr).rkey = keys.remote;
            Mr::<T>::fill::<T>(mr, memory, data);
        }
        Ok(mr)
    };
    attempt().unwrap_or_else(Error::to_ptr)
}

/// Adds the kernel's operations on memory regions to `ops`.
pub(crate) fn install<T: Verbs>(ops: &mut bindings::ib_device_ops) {
    ops.get_dma_mr = Some(create_dma::<T>);
    ops.dereg_mr = Some(destroy::<T>);
    // Without this operation no client attaches, although only processes use it.
    ops.reg_user_mr.get_or_insert(refuse_user);
}

/// Adds the registration of a process's memory to `ops`.
pub(crate) fn install_user<T: UserVerbs>(ops: &mut bindings::ib_device_ops) {
    ops.reg_user_mr = Some(create_user::<T>);
}

/// # Safety
///
/// The core calls this as `get_dma_mr` of a device registered for `T`.
unsafe extern "C" fn create_dma<T: Verbs>(
    pd: *mut bindings::ib_pd,
    access: c_int,
) -> *mut bindings::ib_mr {
    let region = |provider: &T, pd: &Pd<T>, access| {
        Ok((Backing::AllMemory, provider.create_dma_mr(pd, access)?))
    };
    // SAFETY: By the caller's guarantee.
    unsafe { create::<T>(pd, access, region) }
}

extern "C" fn refuse_user(
    _pd: *mut bindings::ib_pd,
    _start: u64,
    _length: u64,
    _iova: u64,
    _access: c_int,
    _dmah: *mut bindings::ib_dmah,
    _udata: *mut bindings::ib_udata,
) -> *mut bindings::ib_mr {
    EOPNOTSUPP.to_ptr()
}

/// # Safety
///
/// The core calls this as `reg_user_mr` of a device registered for `T`.
unsafe extern "C" fn create_user<T: UserVerbs>(
    pd: *mut bindings::ib_pd,
    start: u64,
    length: u64,
    iova: u64,
    access: c_int,
    dmah: *mut bindings::ib_dmah,
    udata: *mut bindings::ib_udata,
) -> *mut bindings::ib_mr {
    let region = |provider: &T, pd: &Pd<T>, flags| {
        // SAFETY: The request is for a device of `T`.
        let user = unsafe { User::from_raw(udata) }?.ok_or(EOPNOTSUPP)?;
        if !dmah.is_null() {
            return Err(EOPNOTSUPP);
        }
        let wraps = length
            .checked_sub(1)
            .and_then(|span| iova.checked_add(span))
            .is_none();
        if wraps || (start ^ iova) % PAGE_SIZE as u64 != 0 {
            return Err(EINVAL);
        }
        let (start, length) = (usize::try_from(start)?, usize::try_from(length)?);
        // SAFETY: The device is registered, and we run in the process that asks.
        let raw = from_err_ptr(unsafe {
            bindings::rust_rdma_umem_get(pd.device().as_raw(), start, length, access)
        })?;
        // INVARIANT: The umem is new, and the length is not zero.
        let mut memory = UserMemory {
            raw: NonNull::new(raw).ok_or(ENOMEM)?,
            iova,
            access: flags,
            pages: None,
        };
        let region = provider.create_user_mr(pd, &mut memory, user)?;
        Ok((Backing::User { _memory: memory }, region))
    };
    // SAFETY: By the caller's guarantee.
    unsafe { create::<T>(pd, access, region) }
}

/// # Safety
///
/// The core calls this as `dereg_mr` of a device registered for `T`.
unsafe extern "C" fn destroy<T: Verbs>(
    mr: *mut bindings::ib_mr,
    _udata: *mut bindings::ib_udata,
) -> c_int {
    // SAFETY: `create` allocated and filled the object, and the core does not use it again.
    unsafe {
        object::destroy::<T, _>(mr);
        drop(KBox::<MaybeUninit<Mr<T>>>::from_raw(mr.cast()));
    }
    0
}

impl<T: Verbs> Release<T> for bindings::ib_mr {
    unsafe fn release(provider: &T, this: *mut Self) {
        // SAFETY: By the caller's guarantee.
        let (memory, data) = unsafe { Mr::<T>::take(this) };
        provider.destroy_mr(data);
        drop(memory);
    }

    unsafe fn resource(this: *mut Self) -> *mut bindings::rdma_restrack_entry {
        // SAFETY: By the caller's guarantee.
        unsafe { &raw mut (*this).res }
    }

    /// The header is kept for good, since only the module's code could free it.
    fn note_leak(this: *mut Self) {
        // SAFETY: The function only looks the address up.
        unsafe { bindings::rust_rdma_not_leak(this.cast()) };
    }
}
