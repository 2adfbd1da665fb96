// SPDX-License-Identifier: GPL-2.0

//! Memory regions that work requests register and invalidate.

use crate::{
    bindings,
    calls::on_data_path,
    memory::{self, Backing, Mr},
    Access, AccessFlags, Keys, Object, Pd, Verbs,
};
use core::cell::UnsafeCell;
use kernel::{alloc::flags::__GFP_NOWARN, prelude::*};

/// Fast registration, which the NFS, NVMe and iSER clients need.
///
/// With [`Builder::fast_registration`](crate::Builder::fast_registration) the device has
/// `IB_DEVICE_MEM_MGT_EXTENSIONS`, and [`Verbs::post_send`] gets two more kinds of request: see
/// [`SendRequest::registration`](crate::SendRequest::registration) and
/// [`SendRequest::invalidated_key`](crate::SendRequest::invalidated_key). Once an invalidation has
/// completed, its key must reach no memory, whatever the adapter has cached.
///
/// No completion can report that a peer has invalidated a key. So SMB Direct and RTRS, which take
/// that for granted, get no protection domain on any device of this crate.
#[doc(alias = "alloc_mr")]
pub trait FastRegistration: Verbs {
    /// The most pages in one region, as the device advertises it.
    const MAX_PAGES: u32;

    /// The most that a consumer gets which asks for more anyway. RDS always asks for 257.
    const MAX_PAGES_ON_DEMAND: u32 = Self::MAX_PAGES;

    /// Creates a region that reaches no memory yet, with room for `pages`: from 1 to
    /// [`Self::MAX_PAGES_ON_DEMAND`].
    fn create_fast_mr(&self, pd: &Pd<Self>, pages: u32) -> Result<(Self::Mr, Keys)>;

    /// Returns new keys for a region that is being given its next pages, unless the consumer's own
    /// changes to their low byte are enough. Must not sleep.
    #[doc(alias = "map_mr_sg")]
    fn next_keys(&self, _mr: &Self::Mr) -> Option<Keys> {
        None
    }
}

/// What a request to register a region asks for. All of it may change once the request is accepted.
#[doc(alias = "ib_reg_wr")]
pub struct Register<'a, T: Verbs> {
    /// What [`FastRegistration::create_fast_mr`] has returned.
    pub mr: &'a T::Mr,
    /// The key under which it is to be reached.
    pub key: u32,
    /// What may be done to it.
    pub access: AccessFlags,
    /// The address of its first byte, which lies `iova % page size` into the first page.
    pub iova: u64,
    /// Its length. The range does not wrap around, and ends within `pages`.
    pub length: u64,
    /// The base-2 logarithm of the page size.
    pub page_shift: u32,
    /// The DMA addresses of its pages.
    pub pages: &'a [u64],
}

/// The pages that a consumer has last mapped. The adapter never sees this list: iSER maps the next
/// pages while the old key is still valid.
pub(crate) struct PageList(UnsafeCell<KVec<u64>>);

impl<T: Verbs> Register<'_, T> {
    /// Decodes and checks a request.
    ///
    /// # Safety
    ///
    /// A consumer is posting `raw` to a QP of `T`, for as long as the result lives.
    pub(crate) unsafe fn load(raw: *const bindings::ib_reg_wr) -> Option<Self> {
        // Consumers leave other fields unset, and the core changes some of a region's at any time,
        // so neither structure is copied or borrowed as a whole.
        // SAFETY: By the caller's guarantee.
        let (header, key, access) = unsafe {
            (
                (&raw const (*raw).mr).read_unaligned(),
                (&raw const (*raw).key).read_unaligned(),
                (&raw const (*raw).access).read_unaligned(),
            )
        };
        // SAFETY: A consumer names a live region of the QP's device, and does not map it meanwhile.
        let (mr, pages, iova, length, size) = unsafe {
            let mr = Mr::<T>::from_raw(header);
            let (iova, length, size) = ((*header).iova, (*header).length, (*header).page_size);
            (
                &**mr,
                &*page_list::<T>(mr)?.0.get(),
                iova,
                length,
                u64::from(size),
            )
        };
        iova.checked_add(length)?;
        let end = iova.checked_rem(size)?.checked_add(length)?;
        (size.is_power_of_two() && end.div_ceil(size) <= pages.len() as u64).then(|| Self {
            mr,
            key,
            access: AccessFlags::from_raw(access as u32),
            iova,
            length,
            page_shift: size.trailing_zeros(),
            pages,
        })
    }
}

fn page_list<T: Verbs>(mr: &Mr<T>) -> Option<&PageList> {
    match &mr.extra {
        Backing::Fast(list) => Some(list),
        _ => None,
    }
}

/// Returns the name of the module for which a domain is made, if that is a kernel client.
///
/// # Safety
///
/// The core is creating `pd`, or has done so, and does not free it during `'a`.
unsafe fn client_of<'a>(pd: *const bindings::ib_pd) -> Option<&'a CStr> {
    // SAFETY: The core sets the name first, and the client's module outlasts its domain.
    unsafe {
        let name = (*pd).res.kern_name;
        (!name.is_null()).then(|| CStr::from_char_ptr(name))
    }
}

impl<X, D> Object<bindings::ib_pd, X, D> {
    /// Returns whether any process can have this kernel client make regions. RDS makes one for each
    /// buffer that a socket exports.
    pub fn serves_processes(&self) -> bool {
        // SAFETY: The domain is live.
        unsafe { client_of(self.as_raw()) == Some(c"rds_rdma") }
    }
}

/// Refuses a new domain to a kernel client that would leave keys open to its peers. Without fast
/// registration, the RTRS server would divide by zero instead.
///
/// # Safety
///
/// The core is creating `pd`.
pub(crate) unsafe fn admit_client(pd: *const bindings::ib_pd) -> Result {
    // SAFETY: By the caller's guarantee; the core has set the device.
    let (device, client) = unsafe { (crate::Device::from_raw((*pd).device), client_of(pd)) };
    let Some(client) = client.filter(|name| [c"smbdirect", c"rtrs_core"].contains(name)) else {
        return Ok(());
    };
    let device: &kernel::device::Device = device.as_ref();
    support::ratelimited!(dev_warn!(
        device,
        "{client} is refused: it needs remote invalidation, which this device lacks\n"
    ));
    Err(EOPNOTSUPP)
}

/// Adds the operations of [`FastRegistration`] to `ops`.
pub(crate) fn install<T: FastRegistration>(ops: &mut bindings::ib_device_ops) {
    ops.alloc_mr = Some(create::<T>);
    ops.map_mr_sg = Some(map::<T>);
}

/// # Safety
///
/// The core calls this as `alloc_mr` of a device registered for `T`.
unsafe extern "C" fn create<T: FastRegistration>(
    pd: *mut bindings::ib_pd,
    kind: bindings::ib_mr_type,
    pages: u32,
) -> *mut bindings::ib_mr {
    let region = |provider: &T, pd: &Pd<T>, _| {
        if kind != bindings::IB_MR_TYPE_MEM_REG || !(1..=T::MAX_PAGES_ON_DEMAND).contains(&pages) {
            return Err(EINVAL);
        }
        let list = KVec::with_capacity(pages as usize, GFP_KERNEL | __GFP_NOWARN)?;
        let backing = Backing::Fast(PageList(UnsafeCell::new(list)));
        Ok((backing, provider.create_fast_mr(pd, pages)?))
    };
    // SAFETY: By the caller's guarantee. Any registration may let peers write.
    unsafe { memory::create::<T>(pd, Access::RemoteWrite as c_int, region) }
}

/// # Safety
///
/// The core calls this as `map_mr_sg` of a device registered for `T`.
unsafe extern "C" fn map<T: FastRegistration>(
    raw: *mut bindings::ib_mr,
    list: *mut bindings::scatterlist,
    count: c_int,
    offset: *mut c_uint,
) -> c_int {
    // SAFETY: The arguments are those of `map_mr_sg`, for a region of `T`, which its consumer
    // neither maps nor posts at the same time.
    unsafe {
        on_data_path(raw, EINVAL.to_errno(), |provider: &T| {
            let mr = Mr::<T>::from_raw(raw);
            let Some(pages) = page_list::<T>(mr).filter(|_| (*raw).page_size.is_power_of_two())
            else {
                return EINVAL.to_errno();
            };
            (*pages.0.get()).clear();
            if let Some(keys) = provider.next_keys(mr) {
                ((*raw).lkey, (*raw).rkey) = (keys.local, keys.remote);
            }
            bindings::ib_sg_to_pages(raw, list, count, offset, Some(add_page::<T>))
        })
    }
}

/// # Safety
///
/// Only [`map`] may have this called, for the region that it is mapping.
unsafe extern "C" fn add_page<T: Verbs>(raw: *mut bindings::ib_mr, address: u64) -> c_int {
    // SAFETY: By the caller's guarantee, the region is one of `T` and nothing else uses its list.
    let pages = unsafe { page_list::<T>(Mr::<T>::from_raw(raw)).map(|list| &mut *list.0.get()) };
    match pages.map(|pages| pages.push_within_capacity(address)) {
        Some(Ok(())) => 0,
        _ => ENOMEM.to_errno(),
    }
}
