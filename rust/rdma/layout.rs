// SPDX-License-Identifier: GPL-2.0

//! Assertions, made at build time, about the layouts that this crate relies on.

use crate::{bindings, wr::request::Segment};
use core::mem::offset_of;
use kernel::prelude::*;
use mad::{Grh, Mad};

// The bindings against the C compiler: the sizes and offsets of what `layout.list` names.
include!(env!("LAYOUT"));

static_assert!(size_of::<Mad>() == size_of::<bindings::ib_mad>() && align_of::<Mad>() == 1);
static_assert!(size_of::<Grh>() == size_of::<bindings::ib_grh>() && align_of::<Grh>() == 1);

static_assert!(size_of::<Segment>() == size_of::<bindings::ib_sge>());
static_assert!(align_of::<Segment>() == 1);
static_assert!(offset_of!(Segment, address) == offset_of!(bindings::ib_sge, addr));
static_assert!(offset_of!(Segment, length) == offset_of!(bindings::ib_sge, length));
static_assert!(offset_of!(Segment, lkey) == offset_of!(bindings::ib_sge, lkey));

static_assert!(offset_of!(bindings::ib_rdma_wr, wr) == 0);
static_assert!(offset_of!(bindings::ib_atomic_wr, wr) == 0);
static_assert!(offset_of!(bindings::ib_reg_wr, wr) == 0);
static_assert!(offset_of!(bindings::ib_ud_wr, wr) == 0);
static_assert!(offset_of!(bindings::device_attribute, attr) == 0);
static_assert!(bindings::RUST_RDMA_BUNDLE_UDATA_OFFSET == 0);
