// SPDX-License-Identifier: GPL-2.0

//! A process that has opened the device.

use super::hca::{Hca, Kind, Number};
use crate::transport::family::Family;
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::RBTree,
    sync::{Arc, Mutex},
};

/// A doorbell record, as libmthca names it.
#[derive(Clone, Copy)]
pub(crate) struct UserRecord {
    pub(crate) index: u32,
    /// The address of its page in the process.
    pub(crate) page: u64,
}

struct Holdings<F: Family> {
    records: F::UserRecords,
    pds: RBTree<u32, Arc<Number<F>>>,
}

/// A UAR, with the doorbell records and the protection domains of the process that has it.
#[pin_data]
pub(crate) struct Process<F: Family> {
    // The records are unmapped before another process can get the UAR.
    #[pin]
    holdings: Mutex<KBox<Holdings<F>>>,
    uar: Number<F>,
}

impl<F: Family> Process<F> {
    pub(crate) fn new(hca: &Arc<Hca<F>>) -> Result<Arc<Self>> {
        let uar = Number::new(hca, Kind::Uar)?;
        let holdings = Holdings {
            records: hca.family.user_records(uar.get())?,
            pds: RBTree::new(),
        };
        let holdings = KBox::new(holdings, GFP_KERNEL)?;
        Arc::pin_init(
            pin_init!(Self { holdings <- new_mutex!(holdings), uar }),
            GFP_KERNEL,
        )
    }

    /// The page of BAR2 that holds the process's doorbells.
    pub(crate) fn uar(&self) -> u32 {
        self.uar.get()
    }

    /// Shows the card `records`, and returns the values by which contexts name them.
    pub(super) fn adopt<const N: usize>(&self, records: [UserRecord; N]) -> Result<[u32; N]> {
        let mut holdings = self.holdings.lock();
        let mut indices = [0; N];
        for (index, record) in indices.iter_mut().zip(records) {
            *index = self
                .uar
                .hca
                .family
                .adopt(&mut holdings.records, record.index, record.page)?;
        }
        Ok(indices)
    }

    pub(super) fn add_pd(&self, number: &Arc<Number<F>>) -> Result {
        self.holdings
            .lock()
            .pds
            .try_create_and_insert(number.get(), number.clone(), GFP_KERNEL)?;
        Ok(())
    }

    pub(super) fn remove_pd(&self, number: u32) {
        self.holdings.lock().pds.remove(&number);
    }

    /// The protection domain with this number, if it is the process's own. No other process gets
    /// the number while the result lives.
    pub(super) fn pd(&self, number: u32) -> Result<Arc<Number<F>>> {
        self.holdings.lock().pds.get(&number).cloned().ok_or(EINVAL)
    }
}
