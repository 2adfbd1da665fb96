// SPDX-License-Identifier: GPL-2.0

//! A ucontext: a process that has opened the device.
//!
//! It belongs to the epoch in which it was made. When that ends, the card has lost the process's
//! objects: destroying them sends no command, and every other verb on them fails with `EIO`.

use super::{
    hca::{Hca, Number},
    numbers::{ObjectType, Owner},
};
use crate::transport::{
    channel::{Channel, Epoch},
    family::Family,
};
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::RBTree,
    sync::{Arc, Mutex},
};
use rdma::UserPages;

/// A doorbell record, as libmthca names it.
#[derive(Clone, Copy)]
pub(crate) struct UserDbRecord {
    pub(crate) index: u32,
    /// The address of its page in the process.
    pub(crate) page: u64,
}

struct Resources<F: Family> {
    records: F::UserDbTable,
    pds: RBTree<u32, Arc<Number<F>>>,
    /// The regions that may be buffers of CQs, by their keys.
    cq_buffers: RBTree<u32, UserPages>,
}

/// A UAR, with the doorbell records and the protection domains of the process that has it.
#[pin_data]
pub(crate) struct Ucontext<F: Family> {
    // This field comes first, so that the records are unmapped before another process can get the
    // UAR.
    #[pin]
    resources: Mutex<KBox<Resources<F>>>,
    uar: Number<F>,
    epoch: Epoch,
}

impl<F: Family> Ucontext<F> {
    pub(crate) fn new(hca: &Arc<Hca<F>>, epoch: Epoch) -> Result<Arc<Self>> {
        let uar = Number::new(hca, ObjectType::Uar, Owner::Process)?;
        let resources = Resources {
            records: hca.family.user_db_table(uar.get(), epoch)?,
            pds: RBTree::new(),
            cq_buffers: RBTree::new(),
        };
        let resources = KBox::new(resources, GFP_KERNEL)?;
        Arc::pin_init(
            pin_init!(Self { resources <- new_mutex!(resources), uar, epoch }),
            GFP_KERNEL,
        )
    }

    pub(crate) fn channel(&self) -> Channel<'_> {
        self.uar.hca.card.channel(self.epoch)
    }

    /// The owner of a new object, unless the card has lost the process.
    pub(super) fn owner(&self) -> Result<Owner> {
        self.channel().check().map(|()| Owner::Process)
    }

    /// The pages behind `key`, if a [`CqBuffer`] says so.
    pub(super) fn cq_buffer(&self, key: u32) -> Option<UserPages> {
        self.resources.lock().cq_buffers.get(&key).cloned()
    }

    /// The page of BAR2 that holds the process's doorbells.
    pub(crate) fn uar(&self) -> u32 {
        self.uar.get()
    }

    /// Maps `records` for the card, and returns the values by which contexts name them.
    pub(super) fn map_user_db<const N: usize>(
        &self,
        records: [UserDbRecord; N],
    ) -> Result<[u32; N]> {
        let mut resources = self.resources.lock();
        let mut indices = [0; N];
        for (index, record) in indices.iter_mut().zip(records) {
            *index = self.uar.hca.family.map_user_db(
                &mut resources.records,
                record.index,
                record.page,
            )?;
        }
        Ok(indices)
    }

    pub(super) fn add_pd(&self, number: &Arc<Number<F>>) -> Result {
        self.resources.lock().pds.try_create_and_insert(
            number.get(),
            number.clone(),
            GFP_KERNEL,
        )?;
        Ok(())
    }

    pub(super) fn remove_pd(&self, number: u32) {
        self.resources.lock().pds.remove(&number);
    }

    /// The protection domain with this number, if it is the process's own. No other process gets
    /// the number while the result lives.
    pub(super) fn pd(&self, number: u32) -> Result<Arc<Number<F>>> {
        self.resources
            .lock()
            .pds
            .get(&number)
            .cloned()
            .ok_or(EINVAL)
    }
}

/// Lets a process's CQ find its buffer's pages by their key, which is all that libmthca tells the
/// driver.
pub(crate) struct CqBuffer<F: Family> {
    ucontext: Arc<Ucontext<F>>,
    key: u32,
}

impl<F: Family> CqBuffer<F> {
    pub(crate) fn new(ucontext: &Arc<Ucontext<F>>, key: u32, pages: UserPages) -> Result<Self> {
        let buffers = &mut ucontext.resources.lock().cq_buffers;
        buffers.try_create_and_insert(key, pages, GFP_KERNEL)?;
        Ok(Self {
            ucontext: ucontext.clone(),
            key,
        })
    }
}

impl<F: Family> Drop for CqBuffer<F> {
    fn drop(&mut self) {
        self.ucontext.resources.lock().cq_buffers.remove(&self.key);
    }
}
