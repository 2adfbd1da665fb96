// SPDX-License-Identifier: GPL-2.0

//! What bindgen makes of `bindings.h`. A few types are shared with the `kernel` crate.

#![allow(
    clippy::all,
    clippy::cast_lossless,
    clippy::ptr_as_ptr,
    clippy::ref_as_ptr,
    clippy::undocumented_unsafe_blocks,
    dead_code,
    improper_ctypes,
    missing_docs,
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals,
    unreachable_pub,
    unsafe_op_in_unsafe_fn
)]
#![cfg_attr(CONFIG_RUSTC_HAS_UNNECESSARY_TRANSMUTES, allow(unnecessary_transmutes))]

pub(crate) use kernel::bindings::{device, module, vm_area_struct, GFP_KERNEL};
use kernel::ffi;

include!(env!("BINDINGS"));

pub(crate) type sockaddr_storage = __kernel_sockaddr_storage;

/// Makes zeros the default of these types. bindgen would do so for every type, with functions that
/// stay in each module although nothing calls them.
macro_rules! zero_by_default {
    ($($type:ty),+) => {$(
        impl Default for $type {
            #[inline]
            fn default() -> Self {
                // SAFETY: Zeros are valid for each field of these C structures.
                unsafe { core::mem::zeroed() }
            }
        }
    )+};
}

zero_by_default!(
    attribute_group,
    device_attribute,
    ib_qp_attr,
    iw_cm_event,
    rdma_ah_attr,
    rdma_stat_desc,
    sockaddr_storage
);
