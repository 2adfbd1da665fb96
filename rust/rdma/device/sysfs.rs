// SPDX-License-Identifier: GPL-2.0

//! The driver's own files in sysfs, and its counters.

use crate::{
    bindings,
    device::{provider::Provider, Device},
};
use core::{ptr, slice};
use kernel::{page::PAGE_SIZE, prelude::*, str::Formatter};

/// One of [`Provider::ATTRIBUTES`], as sysfs knows it.
#[repr(C)]
struct Entry {
    raw: bindings::device_attribute,
    index: usize,
}

/// The C tables that describe a provider's files and counters. Moving this moves none of them.
pub(crate) struct SysfsTables {
    group: KBox<bindings::attribute_group>,
    _pointers: KVec<*mut bindings::attribute>,
    _entries: KVec<Entry>,
    counters: KVec<bindings::rdma_stat_desc>,
}

// SAFETY: The pointers lead to static data or into the value itself, none of which ever changes.
unsafe impl Send for SysfsTables {}
// SAFETY: As above.
unsafe impl Sync for SysfsTables {}

impl SysfsTables {
    pub(crate) fn new<T: Provider>() -> Result<Self> {
        let mut entries = KVec::with_capacity(T::ATTRIBUTES.len(), GFP_KERNEL)?;
        for (index, attribute) in T::ATTRIBUTES.iter().enumerate() {
            let mut raw = bindings::device_attribute::default();
            // SAFETY: `raw` is valid for writing, and the name is static.
            unsafe {
                bindings::rust_rdma_attribute_init(
                    &mut raw,
                    attribute.name.as_char_ptr(),
                    Some(show::<T>),
                )
            };
            entries.push_within_capacity(Entry { raw, index })?;
        }

        let mut pointers = KVec::with_capacity(entries.len() + 1, GFP_KERNEL)?;
        for entry in entries.iter_mut() {
            pointers.push_within_capacity(ptr::from_mut(entry).cast())?;
        }
        pointers.push_within_capacity(ptr::null_mut())?;
        let mut group = KBox::new(bindings::attribute_group::default(), GFP_KERNEL)?;
        // SAFETY: `group` is valid for writing, and the list lives as long as it does.
        unsafe { bindings::rust_rdma_attribute_group_init(&mut *group, pointers.as_mut_ptr()) };

        let mut counters = KVec::with_capacity(T::COUNTERS.len(), GFP_KERNEL)?;
        for name in T::COUNTERS {
            counters.push_within_capacity(bindings::rdma_stat_desc {
                name: name.as_char_ptr(),
                ..Default::default()
            })?;
        }
        Ok(Self {
            group,
            _pointers: pointers,
            _entries: entries,
            counters,
        })
    }

    /// Adds the files and the counters to `ops`, which must not be used once `self` is gone.
    pub(crate) fn install<T: Provider>(&self, ops: &mut bindings::ib_device_ops) {
        ops.device_group = &*self.group;
        if !self.counters.is_empty() {
            ops.alloc_hw_port_stats = Some(allocate_counters);
            ops.get_hw_stats = Some(read_counters::<T>);
        }
    }
}

/// # Safety
///
/// sysfs calls this for an [`Entry`] of a device registered for `T`.
unsafe extern "C" fn show<T: Provider>(
    device: *mut bindings::device,
    attribute: *mut bindings::device_attribute,
    page: *mut c_char,
) -> isize {
    // SAFETY: By the caller's guarantee; sysfs lends us a zeroed page.
    let (provider, index, page) = unsafe {
        (
            Device::from_raw(bindings::rust_rdma_dev_device(device)).provider::<T>(),
            (*attribute.cast::<Entry>()).index,
            slice::from_raw_parts_mut(page, PAGE_SIZE - 1),
        )
    };
    let mut out = Formatter::new(page);
    match T::ATTRIBUTES
        .get(index)
        .map(|file| (file.show)(provider, &mut out))
    {
        Some(Ok(())) => out.bytes_written().min(PAGE_SIZE - 1) as isize,
        _ => EIO.to_errno() as isize,
    }
}

/// # Safety
///
/// The core calls this as `alloc_hw_port_stats` of one of this crate's devices.
unsafe extern "C" fn allocate_counters(
    device: *mut bindings::ib_device,
    _port: u32,
) -> *mut bindings::rdma_hw_stats {
    // SAFETY: The device is ours.
    let names = &unsafe { Device::from_raw(device) }.state().sysfs.counters;
    // SAFETY: The core reads the names only while the device is registered.
    unsafe { bindings::rdma_alloc_hw_stats_struct(names.as_ptr(), names.len() as c_int, 0) }
}

/// # Safety
///
/// The core calls this as `get_hw_stats` of a device registered for `T`.
unsafe extern "C" fn read_counters<T: Provider>(
    device: *mut bindings::ib_device,
    stats: *mut bindings::rdma_hw_stats,
    port: u32,
    _index: c_int,
) -> c_int {
    // SAFETY: The device is ours. `allocate_counters` made `stats`, whose lock the core holds.
    let (device, values) = unsafe {
        let values = (&raw mut (*stats).value).cast::<u64>();
        (
            Device::from_raw(device),
            slice::from_raw_parts_mut(values, T::COUNTERS.len()),
        )
    };
    kernel::error::from_result(|| {
        let port = device.port(port)?.number;
        // SAFETY: The device is `T`'s.
        unsafe { device.provider::<T>() }.read_counters(port, values);
        Ok(values.len() as c_int)
    })
}
