// SPDX-License-Identifier: GPL-2.0

//! Fast registration, which the card lacks, by the table writes of the C driver's former FMRs.
//!
//! To register, the driver writes the MTT and the MPT entry itself. To invalidate, it marks the
//! entry as its own, but the card may go on using a cached copy until a SYNC_TPT that began after
//! the mark has ended. So each mark takes a ticket, the serial number of the next SYNC_TPT. Until
//! that has ended the region's tables stay as they are, and the send queue holds back what follows.
//!
//! Lock order: `queues`, a send queue's, then `regions`; `syncing` is held across the command.

mod region;

use self::region::{Entry, Mapping, Region};
use super::{
    hca::{Hca, Number, ObjectType},
    mr::{rights, Mr},
    table::ObjectTable,
};
use crate::{
    hw::{
        chip::Mode,
        command::Opcode,
        linger::Linger,
        mpt::{FastKeys, MptAccess, MptRange},
        profile::Table,
    },
    transport::{command::Output, family::Family, filled},
};
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::{RBTree, RBTreeNode},
    sync::{
        atomic::{Atomic, Relaxed},
        Arc, Mutex, MutexGuard,
    },
    time::{delay::fsleep, Delta, Instant},
};
use mad::{join, Block};
use rdma::{Register, Verbs};
use support::{
    new_irq_lock, new_work,
    sync::IrqLock,
    work::{ReclaimQueue, Work},
};

/// With more, NVMe would ask for 257 pages and get 512, for each of a queue's 128 regions.
pub(crate) const MAX_PAGES: u32 = 256;

/// How often a lingering worker looks whether it has waited enough.
const LINGER_STEPS: u64 = 8;

struct Regions {
    /// By the index of their first entry.
    table: ObjectTable<KBox<Region>>,
    /// How many SYNC_TPT commands have begun, and how many have ended.
    begun: u64,
    ended: u64,
    /// The newest ticket that a send queue waits for.
    wanted: u64,
    linger: Linger,
}

/// What must happen before a WQE may go to the card. The default is nothing.
#[derive(Clone, Copy, Default)]
pub(crate) struct Wait {
    ticket: u64,
    region: u32,
}

/// A send queue that may be holding WQEs back.
pub(crate) trait HeldQueue: Send + Sync {
    /// Sends those on their way that need wait no longer.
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
    /// Writeback waits for it, so neither it nor a holder of these locks allocates memory.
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
            linger: Linger::default(),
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

    fn work(&self) {
        let mut regions = self.regions.lock();
        let time = (regions.wanted > regions.ended).then(|| regions.linger.take_time());
        drop(regions);
        let step = time.unwrap_or(0) / LINGER_STEPS;
        for _ in 0..LINGER_STEPS {
            if step != 0 && self.regions.lock().linger.expects_more() {
                fsleep(Delta::from_micros(step as i64));
            }
        }
        let wanted = self.regions.lock().wanted;
        self.sync(wanted);
        self.queues().values().for_each(|queue| queue.release());
    }

    /// Sleeps until `ticket` is covered, or the card has failed and so reaches no memory at all.
    fn sync(&self, ticket: u64) {
        let (_syncing, mut regions) = (self.syncing.lock(), self.regions.lock());
        if regions.ended >= ticket {
            return;
        }
        regions.begun += 1;
        regions.linger.note_command();
        let serial = regions.begun;
        drop(regions);
        let card = &self.hca.card;
        card.reclaim(Opcode::SyncTpt.into(), 0, Output::Value);
        if !card.has_failed() {
            card.counters.tpt_syncs.bump();
            self.regions.lock().ended = serial;
        }
    }

    /// Invalidates the region of `pd` that `key` names, and passes it to `then` with whether its
    /// tables are free to be written.
    fn reuse(
        &self,
        pd: u32,
        key: u32,
        then: impl FnOnce(&mut Region, bool, &mut Linger) -> Result,
    ) -> Result<Wait> {
        let (index, mut guard) = (self.keys().locate(key).0, self.regions.lock());
        let regions = &mut *guard;
        let region = regions
            .table
            .get_mut(index)
            .filter(|it| it.pd == pd)
            .ok_or(EINVAL)?;
        region.end_registration(&mut regions.linger);
        region.close(regions.begun + 1)?;
        let is_free = region.ticket <= regions.ended;
        then(region, is_free, &mut regions.linger)?;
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
        self.reuse(pd, key, |_, _, _| Ok(()))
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
        if !matches!(request.mr, AnyMr::Fast(mr) if fits(mr))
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
        self.reuse(pd, request.key, |region, is_free, linger| {
            if is_free {
                region.write(&mapping, request.pages)?;
                region.open = Some(entry);
            } else {
                let copy = region.pending_pages.get_mut(..mapping.pages);
                copy.ok_or(EINVAL)?.copy_from_slice(request.pages);
                region.pending = Some((mapping, qpn));
            }
            region.registered = Some((Instant::now(), linger.note_registration()));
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
            if let Some((mapping, _)) = region.pending.take_if(|(_, owner)| *owner == qpn) {
                // `register` has checked the bounds. After a failure the key would only stay shut.
                let written = region.write(&mapping, &region.pending_pages[..mapping.pages]);
                region.open = written.ok().map(|()| mapping.entry);
            }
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

/// A memory region of either kind.
pub(crate) enum AnyMr<F: Family> {
    Fixed { _mr: Mr<F> },
    Fast(FastMr<F>),
}

/// A region for fast registration.
pub(crate) struct FastMr<F: Family> {
    all: Arc<FastMrs<F>>,
    /// One for each MPT entry. The first has the MTT segments.
    mrs: KVec<Mr<F>>,
    pages: usize,
    key: Atomic<u32>,
}

impl<F: Family> FastMr<F> {
    /// Reserves all that a region of `pages` will ever need.
    pub(crate) fn new(all: &Arc<FastMrs<F>>, pd: u32, pages: usize) -> Result<Self> {
        let hca = &all.hca;
        let mut mrs = KVec::with_capacity(2, GFP_KERNEL)?;
        let numbers = match F::MODE {
            Mode::Tavor => Number::mpt_pair(hca)?.map(Some),
            Mode::MemFree => [Some(Number::new(hca, ObjectType::Mpt)?), None],
        };
        let (mpts, mtts) = (&hca.profile[Table::Mpt], &hca.profile[Table::Mtt]);
        let (mut entries, mut segment) = ([None, None], None);
        for (number, entry) in numbers.into_iter().flatten().zip(&mut entries) {
            let mut mr = Mr::new(number);
            let first = *segment.insert(segment.map_or_else(|| mr.reserve_mtt(pages), Ok)?);
            let (offset, mtt) = (
                mr.index() as usize * mpts.entry as usize,
                Some(mtts.address(first)),
            );
            mrs.push(
                mr.publish(pd, MptAccess::LOCAL, MptRange::NOTHING, mtt)?,
                GFP_KERNEL,
            )?;
            let window = hca.family.window(Table::Mpt, offset)?;
            let head = join(window.read32(0)?, window.read32(4)?);
            *entry = Some(Entry(window, Block(head.to_be_bytes())));
        }
        let offset = segment.unwrap_or(0) as usize * mtts.entry as usize;
        let region = Region {
            pd,
            entries,
            mtt: hca.family.window(Table::Mtt, offset)?,
            open: None,
            registered: None,
            ticket: 0,
            pending: None,
            pending_pages: filled(pages, || 0)?,
        };
        let (index, region) = (mrs[0].index(), KBox::new(region, GFP_KERNEL)?);
        ObjectTable::insert(&all.regions, |it| &mut it.table, index, region)?;

        // From here on the entries are the driver's. Cards have never been asked to give such an
        // entry back with HW2SW_MPT.
        mrs.iter_mut().for_each(|mr| mr.live = false);
        let this = Self {
            all: all.clone(),
            key: Atomic::new(mrs[0].key()),
            mrs,
            pages,
        };
        let mut regions = all.regions.lock();
        let ticket = regions.begun + 1;
        let region = regions.table.get_mut(index).ok_or(EINVAL)?;
        for entry in 0..this.mrs.len() {
            region.open = Some(entry);
            region.close(ticket)?;
        }
        Ok(this)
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

impl<F: Family> Drop for FastMr<F> {
    fn drop(&mut self) {
        let mut regions = self.all.regions.lock();
        let (ticket, mut region) = (regions.begun + 1, regions.table.remove(self.mrs[0].index()));
        if let Some(region) = &mut region {
            region.end_registration(&mut regions.linger);
            if region.close(ticket).is_err() {
                self.all
                    .hca
                    .card
                    .fail(fmt!("an MPT entry cannot be reached"));
            }
        }
        drop(regions);
        self.all.sync(region.map_or(0, |it| it.ticket));
    }
}
