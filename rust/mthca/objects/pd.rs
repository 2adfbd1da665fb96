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

enum Kind<F: Family> {
    /// A PD of the kernel, with the MR by which the card reads packet headers and address vectors.
    /// The MR goes before the number.
    Kernel {
        mr: Enrolled<PhysicalMr<F>>,
        _number: Number<F>,
    },
    User {
        _number: UserPd<F>,
    },
}

pub(crate) struct Pd<F: Family> {
    kind: Kind<F>,
    number: u32,
    /// Set once QP0 or QP1 has been made here. Their address vectors never reach the card.
    pub(super) for_management: Atomic<bool>,
}

impl<F: Family> Pd<F> {
    /// Makes a PD for `ucontext`, or for the kernel.
    pub(crate) fn new(hca: &Arc<Hca<F>>, ucontext: Option<&Arc<Ucontext<F>>>) -> Result<Self> {
        let owner = ucontext.map_or(Ok(Owner::Kernel), |it| it.owner())?;
        let owned = Number::new(hca, ObjectType::Pd, owner)?;
        let number = owned.get();
        let kind = match ucontext {
            Some(ucontext) => UserPd::new(ucontext, owned).map(|_number| Kind::User { _number })?,
            None => {
                let mr = Enrolled::new(hca, PhysicalMr::new(hca, number, MptAccess::LOCAL)?)?;
                Kind::Kernel { mr, _number: owned }
            }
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
            Kind::Kernel { mr, .. } => Ok(mr.object.mr.key()),
            Kind::User { .. } => Err(EINVAL),
        }
    }

    /// Installs a kernel PD before the roster is replayed. The EQs need one, and come back first.
    pub(crate) fn install(&self, channel: Channel<'_>) -> Result {
        match &self.kind {
            Kind::Kernel { mr, .. } => mr.object.install(channel),
            Kind::User { .. } => Err(EINVAL),
        }
    }
}
