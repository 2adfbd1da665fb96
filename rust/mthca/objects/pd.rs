// SPDX-License-Identifier: GPL-2.0

//! Protection domains (PDs).

use super::{
    hca::{Enrolled, Hca, Number, Resident},
    mr::PhysicalMr,
    numbers::{ObjectType, Owner},
    ucontext::{Ucontext, UserPd},
};
use crate::{
    hw::mpt::MptAccess,
    transport::{channel::Channel, family::Family},
};
use kernel::{
    prelude::*,
    sync::{atomic::Atomic, Arc},
};

/// A PD of the kernel, with the MR by which the card reads packet headers and address vectors.
struct KernelPd<F: Family> {
    // This field comes first, so that the MR goes before the number.
    mr: Enrolled<PhysicalMr<F>>,
    number: Number<F>,
}

impl<F: Family> KernelPd<F> {
    #[inline(never)]
    fn new(hca: &Arc<Hca<F>>) -> Result<KBox<Self>> {
        let number = Number::new(hca, ObjectType::Pd, Owner::Kernel)?;
        let mr = Enrolled::new(hca, PhysicalMr::new(hca, number.get(), MptAccess::LOCAL)?)?;
        Ok(KBox::new(Self { mr, number }, GFP_KERNEL)?)
    }
}

enum Kind<F: Family> {
    Kernel(KBox<KernelPd<F>>),
    User(UserPd<F>),
}

pub(crate) struct Pd<F: Family> {
    kind: Kind<F>,
    number: u32,
    /// Set once QP0 or QP1 has been made here. Their address vectors never reach the card.
    pub(super) for_management: Atomic<bool>,
}

impl<F: Family> Pd<F> {
    /// Makes a PD for `ucontext`, or for the kernel.
    #[inline]
    pub(crate) fn new(hca: &Arc<Hca<F>>, ucontext: Option<&Arc<Ucontext<F>>>) -> Result<Self> {
        let kind = match ucontext {
            Some(ucontext) => Kind::User(UserPd::new(ucontext)?),
            None => Kind::Kernel(KernelPd::new(hca)?),
        };
        let number = match &kind {
            Kind::Kernel(pd) => pd.number.get(),
            Kind::User(pd) => pd.number(),
        };
        Ok(Self {
            kind,
            number,
            for_management: Atomic::new(false),
        })
    }

    pub(crate) fn number(&self) -> u32 {
        self.number
    }

    /// The key of every bus address, which only the kernel's PDs have.
    pub(super) fn bus_key(&self) -> Result<u32> {
        match &self.kind {
            Kind::Kernel(pd) => Ok(pd.mr.object.mr.key()),
            Kind::User(_) => Err(EINVAL),
        }
    }

    /// Installs a kernel PD before the roster is replayed. The EQs need one, and come back first.
    pub(crate) fn install(&self, channel: Channel<'_>) -> Result {
        match &self.kind {
            Kind::Kernel(pd) => pd.mr.object.install(channel),
            Kind::User(_) => Err(EINVAL),
        }
    }
}
