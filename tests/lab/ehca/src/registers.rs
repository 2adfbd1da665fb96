// SPDX-License-Identifier: GPL-2.0

//! The register pages of QPs and CQs.

use std::collections::BTreeMap;

use fabric::Context;

use crate::Ehca;
use crate::hcall::{Outcome, status};
use crate::layout::PAGE;

/// Register pages have addresses from 4096 up to this.
pub const REGISTER_SPACE: u64 = 16 << 20;

/// What a page controls, by its handle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Owner {
    Qp(u64),
    Cq(u64),
}

#[derive(Debug, Default)]
pub(crate) struct RegisterPages {
    owners: BTreeMap<u64, Owner>,
    last: u64,
}

impl RegisterPages {
    /// Hands pages out in rotation, so that an access to a freed one finds nobody there.
    pub fn take(&mut self, owner: impl FnOnce(u64) -> Owner) -> Outcome<u64> {
        let mut pages = (self.last + 1..REGISTER_SPACE / PAGE).chain(1..=self.last);
        self.last = pages
            .find(|page| !self.owners.contains_key(page))
            .ok_or(status::NOT_ENOUGH_RESOURCES)?;
        self.owners.insert(self.last, owner(self.last));
        Ok(self.last)
    }

    pub fn release(&mut self, owner: Owner) {
        self.owners.retain(|_, other| *other != owner);
    }

    fn owner(&self, address: u64) -> Result<Owner, String> {
        self.owners
            .get(&(address / PAGE))
            .copied()
            .ok_or_else(|| "no queue owns that page".into())
    }
}

impl Ehca {
    /// Reads the 64-bit register at an address below [`REGISTER_SPACE`].
    pub fn read_register(&mut self, cx: &mut Context<'_>, address: u64) -> u64 {
        let value = self
            .register_pages
            .owner(address)
            .and_then(|owner| match owner {
                Owner::Cq(handle) => self.read_cq_register(handle, address % PAGE),
                Owner::Qp(_) => Err("a QP has no register to read".into()),
            });
        value.unwrap_or_else(|cause| {
            self.bus
                .violation(format!("read of register {address:#x}: {cause}"));
            self.report(cx);
            u64::MAX
        })
    }

    /// Writes the 64-bit register at an address below [`REGISTER_SPACE`].
    pub fn write_register(&mut self, cx: &mut Context<'_>, address: u64, value: u64) {
        let outcome = self
            .register_pages
            .owner(address)
            .and_then(|owner| match owner {
                Owner::Cq(handle) => self.write_cq_register(handle, address % PAGE, value),
                Owner::Qp(handle) => self.ring_doorbell(cx, handle, address % PAGE, value),
            });
        if let Err(cause) = outcome {
            self.bus.violation(format!(
                "write of {value:#x} to register {address:#x}: {cause}"
            ));
        }
        self.report(cx);
    }
}
