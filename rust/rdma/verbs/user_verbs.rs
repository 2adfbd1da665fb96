// SPDX-License-Identifier: GPL-2.0

//! What a provider needs in order to serve libibverbs.

use crate::{
    bindings, compat,
    device::{call::Call, user_data::UserData, Device},
    verbs::{
        access::Keys,
        backing::Backing,
        object::{self, Release},
        ops::mr,
        user::User,
        user_memory::UserMemory,
        Context, Cq, Pd, Verbs,
    },
    workarounds::mappings::Mapped,
};
use kernel::{
    error::{from_result, to_result},
    mm::virt::VmaRef,
    page::PAGE_SHIFT,
    prelude::*,
};
use support::error::EOPNOTSUPP;

/// The number by which rdma-core knows a driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DriverId(u32);

impl DriverId {
    /// A driver that rdma-core does not know.
    pub const UNKNOWN: Self = Self(bindings::RDMA_DRIVER_UNKNOWN);
    /// Mellanox InfiniHost.
    pub const MTHCA: Self = Self(bindings::RDMA_DRIVER_MTHCA);

    /// Wraps another value of `enum rdma_driver_id`.
    ///
    /// # Safety
    ///
    /// No other driver in the running kernel looks devices up by this number. rxe and siw do, and
    /// take whatever they find for a device of their own.
    pub const unsafe fn from_raw(id: u32) -> Self {
        Self(id)
    }
}

/// The verbs that only processes use.
///
/// Processes post and poll in their own memory, so their objects never reach the verbs that post
/// and poll. Unregistration does not wait for processes: the core destroys their objects, revokes
/// their mappings, and fails their later system calls.
pub trait UserVerbs: Verbs {
    /// The driver's number in requests from rdma-core.
    const DRIVER_ID: DriverId;

    /// The version of the structures that the driver and its library exchange.
    const ABI_VERSION: u32;

    /// Whether rdma-core may pick the library by [`Self::DRIVER_ID`], and not only by the hardware.
    const BIND_BY_DRIVER_ID: bool = true;

    /// Lets a process use the device.
    #[doc(alias = "alloc_ucontext")]
    fn create_context(&self, data: UserData<'_>) -> Result<Self::Context>;

    /// Ends a process's use of the device. Its objects and mappings are already gone.
    fn destroy_context(&self, _context: Self::Context) {}

    /// Maps some of the device's registers into a process.
    fn mmap(&self, context: &Context<Self>, mapping: UserMapping<'_>) -> Result;

    /// Creates a region over a process's memory.
    #[doc(alias = "reg_user_mr")]
    fn create_user_mr(
        &self,
        pd: &Pd<Self>,
        memory: &mut UserMemory,
        user: User<'_, Self>,
    ) -> Result<(Self::Mr, Keys)>;

    /// Resizes a process's completion queue, and says how many entries it now holds.
    fn resize_cq(&self, _cq: &Cq<Self>, _entries: u32, _user: User<'_, Self>) -> Result<u32> {
        Err(EOPNOTSUPP)
    }
}

/// A process's request to map a part of the device.
pub struct UserMapping<'a> {
    #[cfg_attr(not(CONFIG_PCI), expect(dead_code))]
    context: *mut bindings::ib_ucontext,
    vma: &'a VmaRef,
}

impl UserMapping<'_> {
    /// Returns the offset that the process has passed to `mmap()`, in bytes.
    pub fn offset(&self) -> u64 {
        // SAFETY: The area is valid, and not yet visible to other tasks.
        (unsafe { (*self.vma.as_ptr()).vm_pgoff } as u64) << PAGE_SHIFT
    }

    /// Returns the size in bytes. The provider must check it, since all of it gets mapped.
    pub fn size(&self) -> usize {
        self.vma.end() - self.vma.start()
    }

    /// Maps a memory BAR from `offset` on, uncached, until the device is unregistered at the
    /// latest.
    #[cfg(CONFIG_PCI)]
    pub fn map_pci_bar(self, function: &support::pci::Function, bar: u32, offset: u64) -> Result {
        let end = offset.checked_add(self.size() as u64).ok_or(EINVAL)?;
        let bar = function.bar(bar).ok_or(EINVAL)?;
        if bar.start == 0 || end > bar.len {
            return Err(EINVAL);
        }
        let address = bar.start + offset;
        if address % kernel::page::PAGE_SIZE as u64 != 0 {
            return Err(EINVAL);
        }
        // SAFETY: We are within the context's `mmap`, and the pages lie in a memory BAR that the
        // driver has reserved, so they are not RAM.
        to_result(unsafe {
            bindings::rust_rdma_mmap_uncached(
                self.context,
                self.vma.as_ptr(),
                (address >> PAGE_SHIFT) as usize,
            )
        })
    }
}

/// Adds the operations of [`UserVerbs`] to `ops`.
pub(crate) fn install<T: UserVerbs>(ops: &mut bindings::ib_device_ops) {
    ops.driver_id = T::DRIVER_ID.0;
    ops.uverbs_abi_ver = T::ABI_VERSION;
    ops.set_uverbs_no_driver_id_binding((!T::BIND_BY_DRIVER_ID).into());
    ops.size_ib_ucontext = Context::<T>::SIZE;
    ops.alloc_ucontext = Some(create_context::<T>);
    ops.dealloc_ucontext = Some(destroy_context::<T>);
    ops.disassociate_ucontext = Some(disassociate);
    ops.mmap = Some(mmap::<T>);
    *compat::resize_user_cq(ops) = Some(resize_cq::<T>);
    ops.reg_user_mr = Some(create_user::<T>);
}

/// # Safety
///
/// The core calls this as `alloc_ucontext` of a device registered for `T`.
unsafe extern "C" fn create_context<T: UserVerbs>(
    context: *mut bindings::ib_ucontext,
    udata: *mut bindings::ib_udata,
) -> c_int {
    from_result(|| {
        // SAFETY: The context is for a device of `T`.
        let provider = unsafe { Call::<T>::enter(context) }?;
        // SAFETY: The core always passes user data here.
        let data = provider.create_context(unsafe { UserData::from_raw(udata) })?;
        // SAFETY: The core allocated `size_ib_ucontext` bytes, has not yet shown them to anyone,
        // and calls `destroy_context` before it frees them.
        unsafe { Context::<T>::fill::<T>(context, Mapped::nothing(), data) };
        Ok(0)
    })
}

/// # Safety
///
/// The core calls this as `dealloc_ucontext` of a device registered for `T`.
unsafe extern "C" fn destroy_context<T: UserVerbs>(context: *mut bindings::ib_ucontext) {
    // SAFETY: By the caller's guarantee.
    unsafe { object::destroy::<T, _>(context) };
}

impl<T: UserVerbs> Release<T> for bindings::ib_ucontext {
    #[inline]
    unsafe fn release(provider: &T, this: *mut Self) {
        // SAFETY: By the caller's guarantee.
        let (device, (mapped, data)) =
            unsafe { (Device::from_raw((*this).device), Context::<T>::take(this)) };
        device.state().mappings.forget(mapped);
        provider.destroy_context(data);
    }
}

/// Having this operation tells `ib_uverbs` that unregistration need not wait for processes. It can
/// revoke every mapping that [`UserMapping`] makes, so there is nothing to do here.
extern "C" fn disassociate(_context: *mut bindings::ib_ucontext) {}

/// # Safety
///
/// The core calls this as `mmap` of a device registered for `T`.
unsafe extern "C" fn mmap<T: UserVerbs>(
    raw: *mut bindings::ib_ucontext,
    vma: *mut bindings::vm_area_struct,
) -> c_int {
    from_result(|| {
        // SAFETY: The context is a live one of `T`, and the caller holds the area's mmap lock.
        let (provider, context, vma) = unsafe {
            (
                Call::<T>::enter(raw)?,
                Context::<T>::from_raw(raw),
                VmaRef::from_raw(vma),
            )
        };
        // SAFETY: These are the arguments of `mmap`, and `release` forgets the context.
        unsafe { provider.device.state().mappings.note(&context.extra, vma) }?;
        provider
            .mmap(context, UserMapping { context: raw, vma })
            .map(|()| 0)
    })
}

/// # Safety
///
/// The core calls this as `resize_user_cq` of a device registered for `T`.
unsafe extern "C" fn resize_cq<T: UserVerbs>(
    raw: *mut bindings::ib_cq,
    entries: compat::CqEntries,
    udata: *mut bindings::ib_udata,
) -> c_int {
    from_result(|| {
        // SAFETY: The CQ is a live one of `T`.
        let (provider, cq) = unsafe { (Call::<T>::enter(raw)?, Cq::<T>::from_raw(raw)) };
        // SAFETY: The request is for a device of `T`.
        let user = unsafe { User::from_raw(udata) }?.ok_or(EOPNOTSUPP)?;
        let entries = provider.resize_cq(cq, compat::count(entries), user)?;
        // SAFETY: The CQ is live. The field is the driver's to write, and the core only reports it.
        unsafe { (&raw mut (*raw).cqe).write_volatile(compat::count(entries)) };
        Ok(0)
    })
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
        // SAFETY: We run in the process that asks, during a verb of this device.
        let mut memory = unsafe { UserMemory::pin(pd.device(), start, length, iova, flags) }?;
        let region = provider.create_user_mr(pd, &mut memory, user)?;
        Ok((Backing::User { _memory: memory }, region))
    };
    // SAFETY: By the caller's guarantee.
    unsafe { mr::create::<T>(pd, access, region) }
}
