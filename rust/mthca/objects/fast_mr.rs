// SPDX-License-Identifier: GPL-2.0

//! Fast registration, which the card lacks, by the table writes of the C driver's former FMRs.
//!
//! To register, the driver writes the MTT and the MPT entry itself. To invalidate, it *marks* the
//! entry as owned by software, but the card may go on using a cached copy until a SYNC_TPT that
//! began after the mark has ended. So each mark takes a *ticket*, the serial number of the next
//! SYNC_TPT. Until that command has ended, the region's entries stay as they are, and the send
//! queue holds back the requests that follow.
//!
//! The first mark starts a SYNC_TPT at once, and those that are made while it runs share the next.
//!
//! Lock order: `queues`, a send queue's, then `regions`; `syncing` is held across the command.

mod region;

use self::region::{Entry, Mapping, Region};
use super::{
    hca::{Enrolled, Hca, Number, Resident},
    mr::{rights, Mr, PhysicalMr},
    numbers::{ObjectType, Owner},
    table::ObjectTable,
    ucontext::CqBuffer,
};
use crate::{
    hw::{
        chip::Mode,
        command::Opcode,
        mpt::{FastKeys, MptAccess, MptRange},
        profile::Table,
    },
    transport::{
        channel::{Channel, Epoch},
        command::Output,
        family::Family,
        filled,
    },
};
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Mutex, MutexGuard,
    },
};
use rdma::{Register, Verbs};
use support::{
    new_irq_lock, new_work,
    sync::IrqLock,
    work::{ReclaimQueue, Work},
};

/// The advertised size of a region. With more, NVMe would ask for 257 pages and get 512, for each
/// of a queue's 128 regions.
pub(crate) const MAX_PAGES: u32 = 256;

/// RDS asks for 257 pages whatever a device advertises. The MTT entries of 512 still lie in one
/// page.
pub(crate) const MAX_PAGES_ON_DEMAND: u32 = 512;

struct Regions {
    /// By the index of their first entry.
    table: ObjectTable<KBox<Region>>,
    /// How many SYNC_TPT commands have begun, and how many have ended.
    begun: u64,
    ended: u64,
    /// The newest ticket that a send queue waits for.
    wanted: u64,
    /// The latest epoch in which the card was given a region.
    epoch: Epoch,
}

/// What must happen before a WQE may go to the card. The default is nothing.
#[derive(Clone, Copy, Default)]
pub(crate) struct Wait {
    ticket: u64,
    region: u32,
}

/// A send queue that may be holding WQEs back.
pub(crate) trait HeldQueue: Send + Sync {
    /// Hands the card those WQEs that need wait no longer.
    fn release(&self);
}

type Queues = RBTree<u32, Arc<dyn HeldQueue>>;

/// The fast registrations of one card.
#[pin_data]
pub(crate) struct FastMrs<F: Family> {
    #[pin]
    regions: IrqLock<Regions>,
    #[pin]
    syncing: Mutex<()>,
    #[pin]
    queues: Mutex<Queues>,
    /// Runs SYNC_TPT. Writeback waits for that, so neither this work nor a holder of these locks
    /// allocates memory.
    #[pin]
    worker: Work,
    pub(super) hca: Arc<Hca<F>>,
}

/// Keeps the worker of [`FastMrs`] running.
pub(crate) struct Syncer<F: Family>(pub(crate) Arc<FastMrs<F>>);

impl<F: Family> Syncer<F> {
    /// Starts the worker, if fast registration is wanted and the card can have it.
    #[inline(never)]
    pub(crate) fn start(hca: &Arc<Hca<F>>) -> Result<Option<Self>> {
        if !hca.family.has_windows() {
            return Ok(None);
        }
        let regions = Regions {
            table: ObjectTable::new(hca.profile[Table::Mpt].count)?,
            begun: 0,
            ended: 0,
            wanted: 0,
            epoch: Epoch::NEVER,
        };
        let queue = ReclaimQueue::new(c"mthca_tpt")?;
        let mrs = pin_init!(FastMrs {
            regions <- new_irq_lock!(regions, "mthca::FastMrs::regions"),
            syncing <- new_mutex!((), "mthca::FastMrs::syncing"),
            queues <- new_mutex!(RBTree::new(), "mthca::FastMrs::queues"),
            worker <- new_work!("mthca::FastMrs::worker", Some(queue)),
            hca: hca.clone(),
        });
        let mrs = Arc::pin_init(mrs, GFP_KERNEL)?;
        let this = mrs.clone();
        mrs.worker.start(move || this.work())?;
        Ok(Some(Self(mrs)))
    }
}

impl<F: Family> Drop for Syncer<F> {
    fn drop(&mut self) {
        self.0.worker.stop();
    }
}

impl<F: Family> FastMrs<F> {
    fn keys(&self) -> FastKeys {
        FastKeys {
            mode: F::MODE,
            count: self.hca.profile[Table::Mpt].count,
        }
    }

    /// Whether a region gets each key from the driver, so that a consumer cannot choose one.
    pub(crate) fn chooses_keys(&self) -> bool {
        self.keys().next(0).is_some()
    }

    fn work(&self) {
        let wanted = self.regions.lock().wanted;
        self.sync(wanted);
        self.queues().values().for_each(|queue| queue.release());
    }

    /// Sleeps until a SYNC_TPT has covered `ticket`, or the card has failed and so reaches no
    /// memory at all.
    fn sync(&self, ticket: u64) {
        let (_syncing, mut regions) = (self.syncing.lock(), self.regions.lock());
        if regions.ended >= ticket {
            return;
        }
        regions.begun += 1;
        let (serial, channel) = (regions.begun, self.hca.card.channel(regions.epoch));
        drop(regions);
        channel.reclaim(Opcode::SyncTpt.into(), 0, Output::Value);
        if channel.is_live() {
            channel.card.counters.tpt_syncs.bump();
            self.regions.lock().ended = serial;
        }
    }

    /// Invalidates the region of `pd` that `key` names, and passes it to `then` with whether its
    /// tables are free to be written. The caller holds a spinlock, and has seen the card ready.
    fn reuse(
        &self,
        pd: u32,
        key: u32,
        then: impl FnOnce(&mut Region, bool) -> Result,
    ) -> Result<Wait> {
        let (index, mut guard) = (self.keys().locate(key).0, self.regions.lock());
        let regions = &mut *guard;
        let region = regions
            .table
            .get_mut(index)
            .filter(|it| it.pd == pd)
            .ok_or(EINVAL)?;
        region.close(regions.begun + 1)?;
        let is_free = region.ticket <= regions.ended;
        then(region, is_free)?;
        if is_free {
            return Ok(Wait::default());
        }
        if region.ticket > regions.wanted {
            regions.wanted = region.ticket;
            self.worker.queue();
        }
        Ok(Wait {
            ticket: region.ticket,
            region: index,
        })
    }

    /// Carries out LOCAL_INV for a QP of `pd`. Does not sleep.
    pub(super) fn invalidate(&self, pd: u32, key: u32) -> Result<Wait> {
        self.reuse(pd, key, |_, _| Ok(()))
            .inspect(|_| self.hca.card.counters.invalidations.bump())
    }

    /// Carries out REG_MR for QP `qpn` of `pd`. Does not sleep.
    pub(super) fn register<T: Verbs<Mr = AnyMr<F>>>(
        &self,
        pd: u32,
        qpn: u32,
        request: &Register<'_, T>,
    ) -> Result<Wait> {
        let (index, entry, hw_key) = self.keys().locate(request.key);
        let range = MptRange {
            start: request.iova,
            length: request.length,
            log_page: request.page_shift,
        };
        let fits = |mr: &FastMr<F>| mr.mrs[0].index() == index && request.pages.len() <= mr.pages;
        if !matches!(request.mr, AnyMr::Fast(mr) if fits(&mr.object))
            || !MptRange::LOG_PAGES.contains(&range.log_page)
        {
            return Err(EINVAL);
        }
        let mapping = Mapping {
            entry,
            hw_key,
            access: rights(request.access),
            range,
            pages: request.pages.len(),
        };
        self.reuse(pd, request.key, |region, is_free| {
            if is_free {
                region.open(&mapping, request.pages)?;
            } else {
                let copy = region.pending_pages.get_mut(..mapping.pages);
                copy.ok_or(EINVAL)?.copy_from_slice(request.pages);
                region.pending = Some((mapping, qpn));
            }
            self.hca.card.counters.fast_registrations.bump();
            Ok(())
        })
    }

    /// Returns whether `wait` is over. If so, the registration that QP `qpn` has left pending on
    /// its region has been made.
    pub(super) fn settle(&self, qpn: u32, wait: Wait) -> bool {
        if wait.ticket == 0 {
            return true;
        }
        let mut regions = self.regions.lock();
        let ended = regions.ended;
        if let Some(region) = regions
            .table
            .get_mut(wait.region)
            .filter(|it| it.ticket <= ended)
        {
            region.open_pending(qpn);
        }
        wait.ticket <= ended
    }

    /// Forgets the registration that a WQE of QP `qpn` was waiting to make.
    pub(super) fn cancel(&self, qpn: u32, wait: Wait) {
        if let Some(region) = self.regions.lock().table.get_mut(wait.region) {
            region.pending.take_if(|(_, owner)| *owner == qpn);
        }
    }

    /// The queues that the worker releases, by QP number. It releases none while this is held.
    pub(super) fn queues(&self) -> MutexGuard<'_, Queues> {
        self.queues.lock()
    }

    pub(super) fn add_queue(&self, qpn: u32, queue: Arc<dyn HeldQueue>) -> Result {
        let node = RBTreeNode::new(qpn, queue, GFP_KERNEL)?;
        self.queues().insert(node);
        Ok(())
    }
}

/// A memory region of any kind.
pub(crate) enum AnyMr<F: Family> {
    User {
        _mr: Mr<F>,
        _cq_buffer: Option<CqBuffer<F>>,
    },
    Physical {
        _mr: Enrolled<PhysicalMr<F>>,
    },
    Fast(Enrolled<FastMr<F>>),
}

/// A region for fast registration.
pub(crate) struct FastMr<F: Family> {
    all: Arc<FastMrs<F>>,
    /// An MR for each MPT entry of the region. The first owns the MTT segments.
    mrs: KVec<Mr<F>>,
    pd: u32,
    /// Where those are, for the card.
    mtt: u64,
    pages: usize,
    key: Atomic<u32>,
}

impl<F: Family> FastMr<F> {
    /// Reserves all that a region of `pages` will ever need.
    pub(crate) fn new(all: &Arc<FastMrs<F>>, pd: u32, pages: usize, owner: Owner) -> Result<Self> {
        let hca = &all.hca;
        let mut mrs = KVec::with_capacity(2, GFP_KERNEL)?;
        let numbers = match F::MODE {
            Mode::Tavor => Number::mpt_pair(hca, owner)?.map(Some),
            Mode::MemFree => [Some(Number::new(hca, ObjectType::Mpt, owner)?), None],
        };
        let (mpts, mtts) = (&hca.profile[Table::Mpt], &hca.profile[Table::Mtt]);
        let mut entries = [None, None];
        for (number, entry) in numbers.into_iter().flatten().zip(&mut entries) {
            let mr = Mr::new(number);
            let offset = mr.index() as usize * mpts.entry as usize;
            *entry = Some(Entry::new(hca.family.window(Table::Mpt, offset)?));
            mrs.push(mr, GFP_KERNEL)?;
        }
        let segment = mrs[0].reserve_mtt(pages, owner)?;
        let mtt = (hca.family).window(Table::Mtt, segment as usize * mtts.entry as usize)?;
        let region = Region::new(pd, entries, mtt, filled(pages, || 0)?);
        let region = KBox::new(region, GFP_KERNEL)?;
        ObjectTable::insert(&all.regions, |it| &mut it.table, mrs[0].index(), region)?;
        Ok(Self {
            all: all.clone(),
            key: Atomic::new(mrs[0].key()),
            mrs,
            pd,
            mtt: mtts.address(segment),
            pages,
        })
    }

    pub(crate) fn key(&self) -> u32 {
        self.key.load(Relaxed)
    }

    /// The key for the region's next pages, if the consumer's own change to it will not do.
    pub(crate) fn next_key(&self) -> Option<u32> {
        self.all
            .keys()
            .next(self.key())
            .inspect(|&key| self.key.store(key, Relaxed))
    }
}

/// After a reset the region reaches no memory, even if it was registered before.
impl<F: Family> Resident for FastMr<F> {
    fn install(&self, channel: Channel<'_>) -> Result {
        let index = self.mrs[0].index();
        let epoch = self.all.regions.lock().table.get(index).map(|it| it.epoch);
        if epoch == Some(channel.epoch) {
            return Ok(());
        }
        let (access, range) = (MptAccess::LOCAL, MptRange::NOTHING);
        for mr in &self.mrs {
            mr.publish(channel, self.pd, access, range, Some(self.mtt))?;
        }

        let regions = &mut *self.all.regions.lock();
        channel.check()?;
        let region = regions.table.get_mut(index).ok_or(EINVAL)?;
        // From here on the driver owns the entries. No driver has asked a card to give such an
        // entry back, so HW2SW_MPT is not sent.
        self.mrs
            .iter()
            .for_each(|it| it.placement.set(Epoch::NEVER));
        (regions.epoch, region.epoch) = (channel.epoch, channel.epoch);
        region.take_over(regions.begun + 1)
    }
}

impl<F: Family> Drop for FastMr<F> {
    fn drop(&mut self) {
        let mut regions = self.all.regions.lock();
        let (ticket, mut region) = (regions.begun + 1, regions.table.remove(self.mrs[0].index()));
        let card = &self.all.hca.card;
        let on_card = region.as_mut().filter(|it| card.is_in(it.epoch));
        let ticket = on_card.map_or(0, |region| {
            if region.close(ticket).is_err() {
                let channel = card.channel(region.epoch);
                channel.fail(fmt!("an MPT entry cannot be reached"));
            }
            region.ticket
        });
        drop(regions);
        self.all.sync(ticket);
    }
}
