// SPDX-License-Identifier: GPL-2.0

//! Memory regions.
//!
//! The adapter has no key that bypasses translation. So one region without rights covers all of
//! memory, and each protection domain gets a region that shares its pages.

use crate::{
    abi::{
        adapter::AdapterInfo,
        hcall::{access, Call},
        PAGE_SIZE,
    },
    firmware::Firmware,
    logic::ram,
    resource::{Kind, Resource},
};
use kernel::{prelude::*, sync::Arc};
use rdma::{Access, AccessFlags, Keys};
use support::ram::FrozenRam;

/// The protection domain of the region that covers all memory. No QP is in it.
pub(crate) const INTERNAL_PD: u32 = 1;
/// How many addresses a control block holds.
const PAGES_PER_CALL: u64 = (PAGE_SIZE / size_of::<u64>()) as u64;

/// The region that covers all memory, each byte at its DMA address.
pub(crate) struct AllMemory {
    // The region goes before the memory map may change.
    region: Resource,
    _ram: FrozenRam,
}

impl AllMemory {
    pub(crate) fn new(firmware: &Arc<Firmware>, info: &AdapterInfo) -> Result<Self> {
        let frozen = FrozenRam::new()?;
        let code = info.page_sizes().last().ok_or(EINVAL)?;
        let (ram, size) = (frozen.ranges(), code.bytes());
        let total = ram::page_count(ram, size);
        let call = Call::alloc_mr(
            firmware.hypervisor.dma_base(),
            total * size,
            code,
            INTERNAL_PD,
        );
        let (region, _) = Resource::new(firmware, Kind::Mr, call)?;

        for first in (0..total).step_by(PAGES_PER_CALL as usize) {
            let count = PAGES_PER_CALL.min(total - first);
            let page = |index| ram::page_address(ram, size, first + index);
            let list = firmware.block();
            for index in 0..count {
                list.window().write(8 * index as usize, page(index))?;
            }
            let address = if count == 1 { page(0) } else { list.address };
            let call = Call::register_mr_pages(region.handle, code, address, count);
            region.register(call, first + count == total)?;
        }
        Ok(Self {
            region,
            _ram: frozen,
        })
    }

    /// Makes a region of the same memory in the protection domain `pd`.
    pub(crate) fn share(&self, pd: u32, flags: AccessFlags) -> Result<(Resource, Keys)> {
        let rights = [
            (Access::LocalWrite, access::LOCAL_WRITE),
            (Access::RemoteWrite, access::REMOTE_WRITE),
            (Access::RemoteRead, access::REMOTE_READ),
            (Access::RemoteAtomic, access::REMOTE_ATOMIC),
        ]
        .into_iter()
        .filter(|(flag, _)| flags.contains(*flag))
        .fold(0, |all, (_, right)| all | right);
        let modifies = rights & (access::REMOTE_WRITE | access::REMOTE_ATOMIC) != 0;
        if modifies && rights & access::LOCAL_WRITE == 0 {
            return Err(EINVAL);
        }

        let firmware = &self.region.firmware;
        let start = firmware.hypervisor.dma_base();
        let call = Call::share_mr(self.region.handle, start, rights, pd);
        let (region, outputs) = Resource::new(firmware, Kind::Mr, call)?;
        let (local, remote) = outputs.mr_keys();
        Ok((region, Keys { local, remote }))
    }
}
