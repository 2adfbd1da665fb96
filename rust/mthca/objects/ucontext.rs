// SPDX-License-Identifier: GPL-2.0

//! A ucontext: a process that has opened the device.
//!
//! It belongs to the epoch in which it was made. When that ends, the card has lost the process's
//! objects: destroying them sends no command, and every other verb on them fails with `EIO`.

use super::{
    hca::{Hca, Number},
    numbers::{ObjectType, Owner},
};
use crate::{
    hw::context::QueueBuffer,
    transport::{
        channel::{Channel, Epoch},
        family::Family,
    },
};
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::RBTree,
    sync::{Arc, Mutex},
};
use rdma::UserPages;

/// Where a process has put the buffer and the `N` doorbell records of a new CQ, QP or SRQ.
pub(crate) struct UserQueue<'a, F: Family, const N: usize> {
    pub(crate) ucontext: &'a Arc<Ucontext<F>>,
    pub(crate) lkey: u32,
    /// The index of each record, and the address of its page in the process.
    pub(crate) records: [(u32, u64); N],
}

impl<F: Family, const N: usize> UserQueue<'_, F, N> {
    /// The owner of a new queue: the kernel, or else `user` unless the card has lost that process.
    pub(super) fn owner(user: Option<&Self>) -> Result<Owner> {
        user.map_or(Ok(Owner::Kernel), |it| it.ucontext.owner())
    }

    /// Maps the records for the card. Returns the buffer in PD `pd`, and the values by which
    /// contexts name the records.
    pub(super) fn map(&self, pd: u32) -> Result<(QueueBuffer, [u32; N])> {
        let (ucontext, lkey, uar) = (self.ucontext, self.lkey, self.ucontext.uar());
        let table = &mut ucontext.resources.lock().records;
        let mut values = [0; N];
        for (value, (index, page)) in values.iter_mut().zip(self.records) {
            *value = ucontext.uar.hca.family.map_user_db(table, index, page)?;
        }
        Ok((QueueBuffer { pd, lkey, uar }, values))
    }
}

struct Resources<F: Family> {
    records: F::UserDbTable,
    /// The regions that may become buffers of CQs, by their keys.
    cq_buffers: RBTree<u32, UserPages>,
}

/// A UAR, with the doorbell records of the process that has it.
#[pin_data]
pub(crate) struct Ucontext<F: Family> {
    // This field comes first, so that the records are unmapped before another process can get the
    // UAR.
    #[pin]
    resources: Mutex<Resources<F>>,
    uar: Number<F>,
    epoch: Epoch,
}

impl<F: Family> Ucontext<F> {
    pub(crate) fn new(hca: &Arc<Hca<F>>, epoch: Epoch) -> Result<Arc<Self>> {
        let uar = Number::new(hca, ObjectType::Uar, Owner::Process)?;
        let resources = Resources {
            records: hca.family.user_db_table(uar.get(), epoch)?,
            cq_buffers: RBTree::new(),
        };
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

    /// The pages behind `key`, if a [`CqBuffer`] offers them and no other CQ has taken them.
    pub(super) fn cq_buffer(&self, key: u32) -> Option<UserPages> {
        self.resources.lock().cq_buffers.remove(&key)
    }

    /// The page of BAR2 that holds the process's doorbells.
    pub(crate) fn uar(&self) -> u32 {
        self.uar.get()
    }
}

/// Keeps a PD's number for one process. The PD has one, and so does each CQ that names the PD,
/// since ib_core lets such a CQ outlive it.
pub(super) struct UserPd<F: Family> {
    ucontext: Arc<Ucontext<F>>,
    number: u32,
}

impl<F: Family> UserPd<F> {
    /// Takes a number, unless the card has lost the process.
    #[inline]
    pub(super) fn new(ucontext: &Arc<Ucontext<F>>) -> Result<Self> {
        ucontext.channel().check()?;
        let allocators = &ucontext.uar.hca.allocators;
        let number = (allocators.lock().take_user_pd(ucontext.uar())).ok_or(ENOMEM)?;
        let ucontext = ucontext.clone();
        Ok(Self { ucontext, number })
    }

    /// The PD with this `number`, if that is the process's own.
    pub(super) fn find(ucontext: &Arc<Ucontext<F>>, number: u32) -> Result<Self> {
        let allocators = &ucontext.uar.hca.allocators;
        allocators.lock().share_user_pd(number, ucontext.uar())?;
        let ucontext = ucontext.clone();
        Ok(Self { ucontext, number })
    }

    pub(super) fn number(&self) -> u32 {
        self.number
    }
}

impl<F: Family> Drop for UserPd<F> {
    #[inline]
    fn drop(&mut self) {
        let allocators = &self.ucontext.uar.hca.allocators;
        allocators.lock().release_user_pd(self.number);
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
