// SPDX-License-Identifier: GPL-2.0

//! Protection domains (PDs).

use super::{
    hca::{Hca, Number, ObjectType},
    mr::Mr,
    ucontext::Ucontext,
};
use crate::{hw::mpt::MptAccess, transport::family::Family};
use kernel::{
    prelude::*,
    sync::{atomic::Atomic, Arc},
};

enum Owner<F: Family> {
    /// With the MR by which the card reads packet headers and address vectors.
    Kernel(Mr<F>),
    User(Arc<Ucontext<F>>),
}

pub(crate) struct Pd<F: Family> {
    // The MR goes before the number.
    owner: Owner<F>,
    number: Arc<Number<F>>,
    /// Set once QP0 or QP1 has been made here. Their address vectors never reach the card.
    pub(super) for_management: Atomic<bool>,
}

impl<F: Family> Pd<F> {
    /// Makes a PD for `ucontext`, or for the kernel.
    pub(crate) fn new(hca: &Arc<Hca<F>>, ucontext: Option<&Arc<Ucontext<F>>>) -> Result<Self> {
        let number = Arc::new(Number::new(hca, ObjectType::Pd)?, GFP_KERNEL)?;
        let owner = match ucontext {
            Some(ucontext) => ucontext
                .add_pd(&number)
                .map(|()| Owner::User(ucontext.clone()))?,
            None => Owner::Kernel(Mr::physical(hca, number.get(), MptAccess::LOCAL)?),
        };
        Ok(Self {
            owner,
            number,
            for_management: Atomic::new(false),
        })
    }

    pub(crate) fn number(&self) -> u32 {
        self.number.get()
    }

    /// The key of every bus address, which only the kernel's PDs have.
    pub(super) fn bus_key(&self) -> Result<u32> {
        match &self.owner {
            Owner::Kernel(mr) => Ok(mr.key()),
            Owner::User(_) => Err(EINVAL),
        }
    }
}

impl<F: Family> Drop for Pd<F> {
    fn drop(&mut self) {
        if let Owner::User(ucontext) = &self.owner {
            ucontext.remove_pd(self.number.get());
        }
    }
}
