// SPDX-License-Identifier: GPL-2.0

//! Protection domains.

use super::{
    hca::{Hca, Kind, Number},
    process::Process,
    region::Region,
};
use crate::{hw::context::Rights, transport::family::Family};
use kernel::{prelude::*, sync::Arc};
use support::sync::Word;

enum Owner<F: Family> {
    /// With the region by which the card reads packet headers and address vectors.
    Kernel(Region<F>),
    User(Arc<Process<F>>),
}

pub(crate) struct Pd<F: Family> {
    // The region goes before the number.
    owner: Owner<F>,
    number: Arc<Number<F>>,
    /// Nonzero once QP0 or QP1 has been made here. Their address vectors never reach the card.
    pub(super) for_management: Word,
}

impl<F: Family> Pd<F> {
    /// Makes a domain for `process`, or for the kernel.
    pub(crate) fn new(hca: &Arc<Hca<F>>, process: Option<&Arc<Process<F>>>) -> Result<Self> {
        let number = Arc::new(Number::new(hca, Kind::Pd)?, GFP_KERNEL)?;
        let owner = match process {
            Some(process) => process
                .add_pd(&number)
                .map(|()| Owner::User(process.clone()))?,
            None => Owner::Kernel(Region::everything(hca, number.get(), Rights::LOCAL)?),
        };
        Ok(Self {
            owner,
            number,
            for_management: Word::new(0),
        })
    }

    #[inline]
    pub(crate) fn number(&self) -> u32 {
        self.number.get()
    }

    /// The key of every bus address, which only the kernel's domains have.
    pub(super) fn bus_key(&self) -> Result<u32> {
        match &self.owner {
            Owner::Kernel(region) => Ok(region.key()),
            Owner::User(_) => Err(EINVAL),
        }
    }
}

impl<F: Family> Drop for Pd<F> {
    fn drop(&mut self) {
        if let Owner::User(process) = &self.owner {
            process.remove_pd(self.number.get());
        }
    }
}
