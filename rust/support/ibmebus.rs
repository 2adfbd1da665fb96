// SPDX-License-Identifier: GPL-2.0

//! The GX bus of pSeries partitions, whose adapters are driven by hypervisor calls.
//!
//! Its devices are platform devices, but on a bus of their own.

use crate::{bindings, irq};
use core::{marker::PhantomData, mem::offset_of, ops::Range, ptr};
use kernel::{
    device::CoreInternal,
    driver::{self, DriverLayout, RegistrationOps},
    error::{from_result, to_result},
    platform,
    prelude::*,
    types::Opaque,
};

/// The callback of this bus that [`platform::Driver`] does not have.
pub trait Driver: platform::Driver {
    /// The machine is about to stop or to start another kernel: end all DMA. May sleep.
    fn shutdown(this: Pin<&Self::Data<'_>>);
}

/// Registers a [`Driver`] with this bus. It is matched by its OF table.
pub struct Adapter<T>(PhantomData<T>);

// SAFETY: `bindings::platform_driver` is a C type that embeds its `device_driver` at that offset,
// and `probe` stores a `T::Data`.
unsafe impl<T: Driver> DriverLayout for Adapter<T> {
    type DriverType = bindings::platform_driver;
    type DriverData<'bound> = T::Data<'bound>;
    const DEVICE_DRIVER_OFFSET: usize = offset_of!(bindings::platform_driver, driver);
}

// SAFETY: `unregister` undoes exactly what a successful `register` has done.
unsafe impl<T: Driver> RegistrationOps for Adapter<T> {
    unsafe fn register(
        driver: &Opaque<bindings::platform_driver>,
        name: &'static CStr,
        module: &'static ThisModule,
    ) -> Result {
        let table = T::OF_ID_TABLE.ok_or(EINVAL)?;
        // SAFETY: The driver is not registered yet, so nobody else reads it. The caller keeps it
        // in place until `unregister`, and all that it points to is static.
        to_result(unsafe {
            let raw = driver.get();
            (*raw).driver.name = name.as_char_ptr();
            (*raw).driver.owner = module.as_ptr();
            (*raw).driver.of_match_table = table.as_ptr();
            (*raw).probe = Some(Self::probe);
            (*raw).remove = Some(Self::remove);
            (*raw).shutdown = Some(Self::shutdown);
            bindings::support_ibmebus_register_driver(raw)
        })
    }

    unsafe fn unregister(driver: &Opaque<bindings::platform_driver>) {
        // SAFETY: The caller guarantees that `register` succeeded.
        unsafe { bindings::support_ibmebus_unregister_driver(driver.get()) };
    }
}

impl<T: Driver> Adapter<T> {
    /// # Safety
    ///
    /// Only the bus may call it, to probe a device that matches `T`'s table.
    unsafe extern "C" fn probe(raw: *mut bindings::platform_device) -> c_int {
        // SAFETY: The type is a transparent wrapper, and the bus holds the device's lock.
        let pdev = unsafe { &*raw.cast::<platform::Device<CoreInternal<'_>>>() };
        // SAFETY: The device has matched that very table.
        let info = unsafe { <platform::Adapter<T> as driver::Adapter>::id_info(pdev.as_ref()) };
        from_result(|| pdev.as_ref().set_drvdata(T::probe(pdev, info)).map(|()| 0))
    }

    /// # Safety
    ///
    /// Only the bus may call it, for a device that [`Self::probe`] has accepted.
    unsafe extern "C" fn remove(raw: *mut bindings::platform_device) {
        // SAFETY: As in `probe`.
        let pdev = unsafe { &*raw.cast::<platform::Device<CoreInternal<'_>>>() };
        // SAFETY: `probe` has stored the data, and the driver core drops it only after this call.
        T::unbind(pdev, unsafe {
            pdev.as_ref().drvdata_borrow::<T::Data<'_>>()
        });
    }

    /// # Safety
    ///
    /// As for [`Self::remove`].
    unsafe extern "C" fn shutdown(raw: *mut bindings::platform_device) {
        // SAFETY: As in `probe`.
        let pdev = unsafe { &*raw.cast::<platform::Device<CoreInternal<'_>>>() };
        // SAFETY: `probe` has stored the data, and the device's lock keeps it from being dropped.
        T::shutdown(unsafe { pdev.as_ref().drvdata_borrow::<T::Data<'_>>() });
    }
}

/// The DMA address of physical address 0. On this bus, DMA addresses are those of the linear map.
pub fn dma_base() -> u64 {
    // SAFETY: The function only returns a constant.
    unsafe { bindings::support_linear_map_base() as u64 }
}

/// The physical addresses of the memory that the device tree sets aside for 16 GiB huge pages.
///
/// A kernel without huge pages uses those blocks as ordinary memory, so it has none.
pub fn huge_pages() -> Result<KVec<Range<u64>>> {
    const SIZE: u64 = 16 << 30;

    let (mut blocks, mut node) = (KVec::new(), ptr::null_mut());
    if !cfg!(CONFIG_HUGETLB_PAGE) {
        return Ok(blocks);
    }
    let mut result: Result = Ok(());
    loop {
        // SAFETY: `node` is null or has the reference of the last call, which this one drops.
        node = unsafe { bindings::of_find_node_by_type(node, c"memory".as_char_ptr()) };
        if node.is_null() {
            return result.map(|()| blocks);
        }
        let (order, reg) = (c"ibm,expected#pages".as_char_ptr(), c"reg".as_char_ptr());
        let (mut shift, mut start, mut size) = (0_u32, 0_u64, 0_u64);
        // SAFETY: `node` has a reference, and each call writes one integer of the given type.
        let described = unsafe {
            bindings::of_property_read_u32_index(node, order, 0, &mut shift) == 0
                && bindings::of_property_read_u64_index(node, reg, 0, &mut start) == 0
                && bindings::of_property_read_u64_index(node, reg, 1, &mut size) == 0
        };
        if described && size == SIZE {
            let end = start.saturating_add(SIZE.saturating_mul(2_u64.saturating_pow(shift)));
            // The walk goes on after a failure, since only its end drops the last reference.
            result = result.and(blocks.push(start..end, GFP_KERNEL).map_err(Error::from));
        }
    }
}

/// Makes a hypervisor call with the registers r4 to r12, replaces them, and returns the status.
///
/// # Safety
///
/// What the hypervisor does for the call must not break the kernel's memory safety.
pub unsafe fn hypervisor_call(opcode: u64, registers: &mut [u64; 9]) -> i64 {
    // SAFETY: The shim reads and writes nine words, and the caller answers for the call itself.
    unsafe { bindings::support_hcall9(opcode as c_ulong, registers.as_mut_ptr().cast()) as i64 }
}

/// A Linux interrupt number that was mapped for a source token, until it is dropped.
pub(crate) struct Mapping(u32);

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: `interrupt` made the mapping, and its line, which has no handler now, owns it.
        unsafe { bindings::irq_dispose_mapping(self.0) };
    }
}

/// Maps an interrupt source token.
///
/// # Safety
///
/// The source must be the caller's for as long as the line lives, and have no other line.
pub unsafe fn interrupt(source: u32) -> Result<irq::Line> {
    // SAFETY: The function takes any number, and returns 0 for a bad one.
    let number = unsafe { bindings::support_map_interrupt_source(source) };
    if number == 0 {
        return Err(EINVAL);
    }
    // SAFETY: By the caller's guarantee, and the line keeps the mapping.
    let mut line = unsafe { irq::Line::new(number, false) };
    line.mapping = Some(Mapping(number));
    Ok(line)
}
