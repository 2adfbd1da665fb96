// SPDX-License-Identifier: GPL-2.0

//! Doorbell records: the counters in host memory by which a mem-free card learns of new work.
//!
//! Each UAR has its own array of them in the card's address space.

use super::{
    card::Card,
    channel::{Channel, Epoch, Placement},
    icm::PageMapping,
    numbers,
    ring::RecordMemory,
    Bitmap,
};
use crate::hw::{allocator::NumberAllocator, firmware::ICM_PAGE, profile::UARC_BYTES};
use kernel::{
    new_mutex,
    prelude::*,
    rbtree::RBTree,
    sync::{Arc, Mutex},
};
use mad::fields;
use support::{
    dma::{Buffer, UserPage},
    reclaim::without_io,
};

const RECORD: u32 = 8;
const RECORDS: u32 = UARC_BYTES / RECORD;
const PER_PAGE: u32 = ICM_PAGE as u32 / RECORD;
const PAGES: u32 = RECORDS / PER_PAGE;

/// What a record is for, by the card's code for it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum DbType {
    CqConsumer = 1,
    CqArm = 2,
    Send = 3,
    Recv = 4,
    Srq = 5,
}

impl DbType {
    /// The card looks for records that go with a doorbell from the start of the array, and for
    /// the others from its end.
    fn is_at_end(self) -> bool {
        !matches!(self, Self::CqArm | Self::Send)
    }

    /// The second word of the record of queue `number`.
    pub(super) fn label(self, number: u32) -> u32 {
        fields! {
            NUMBER = 4[31:8];
            PURPOSE = 4[7:5];
        }
        NUMBER.place(number) | PURPOSE.place(self as u32)
    }
}

/// A page of the kernel's records.
struct Page {
    // This field comes first, so that the mapping ends before the page is freed.
    mapping: PageMapping,
    memory: Arc<Buffer>,
    /// How many of its records are in use.
    used: u32,
}

/// The records that grow from one end of the array.
struct Side {
    ranks: NumberAllocator<Bitmap>,
    pages: KVec<Page>,
}

impl Side {
    /// Frees the record at `rank`, and the empty pages at the end but for one, which a loop that
    /// creates and destroys will want again.
    fn release(&mut self, rank: u32) {
        self.ranks.release(rank);
        if let Some(page) = self.pages.get_mut((rank / PER_PAGE) as usize) {
            page.used -= 1;
        }
        while let [.., Page { used: 0, .. }, Page { used: 0, .. }] = &self.pages[..] {
            self.pages.pop();
        }
    }
}

/// The kernel's records.
#[pin_data]
pub(super) struct DbTable {
    card: Arc<Card>,
    base: u64,
    /// The epoch in which the card takes new pages. Those of any other wait for [`Self::install`].
    open: Placement,
    /// Recovery takes this lock, so no allocation under it may wait for I/O.
    #[pin]
    sides: Mutex<[Side; 2]>,
}

/// One of the kernel's records.
pub(crate) struct DbRecord {
    pub(super) memory: RecordMemory,
    pub(super) index: u32,
    at_end: bool,
    records: Arc<DbTable>,
}

/// Converts between an index and the distance from one end, among `count` places.
fn mirror(at_end: bool, count: u32, place: u32) -> u32 {
    if at_end {
        count - 1 - place
    } else {
        place
    }
}

impl DbTable {
    /// Manages the array at `base`.
    pub(super) fn new(card: &Arc<Card>, base: u64) -> Result<Arc<Self>> {
        let side = || {
            numbers(RECORDS, 0, 0).map(|ranks| Side {
                ranks,
                pages: KVec::new(),
            })
        };
        let sides = [side()?, side()?];
        Arc::pin_init(
            pin_init!(Self { card: card.clone(), base, open: Placement::new(), sides <- new_mutex!(sides) }),
            GFP_KERNEL,
        )
    }

    /// Gives the card the pages so far, with their records as they are, and those to come.
    pub(super) fn install(&self, channel: Channel<'_>) -> Result {
        let sides = self.sides.lock();
        self.open.set(channel.epoch);
        let mut pages = sides.iter().flat_map(|side| &side.pages);
        pages.try_for_each(|page| page.mapping.install(channel))
    }

    /// Makes the record that queue `number` needs for `db_type`.
    pub(super) fn take(self: &Arc<Self>, db_type: DbType, number: u32) -> Result<DbRecord> {
        let at_end = db_type.is_at_end();
        let mut sides = self.sides.lock();
        let pages_in_use = sides.iter().map(|side| side.pages.len()).sum();
        let side = &mut sides[usize::from(at_end)];

        let rank = side.ranks.take().ok_or(ENOMEM)?;
        let index = mirror(at_end, RECORDS, rank);
        let page = (rank / PER_PAGE) as usize;
        let memory = (self.grow(side, page, index, pages_in_use))
            .and_then(|()| side.pages.get_mut(page).ok_or(EINVAL))
            .and_then(|page| {
                let offset = (index % PER_PAGE * RECORD) as usize;
                RecordMemory::new(&page.memory, offset).inspect(|_| page.used += 1)
            })
            .inspect_err(|_| side.ranks.release(rank))?;
        memory.get().write(0, u64::from(db_type.label(number)));
        Ok(DbRecord {
            memory,
            index,
            at_end,
            records: self.clone(),
        })
    }

    /// Makes sure that `side` has its `page`, which is to hold record `index`.
    fn grow(&self, side: &mut Side, page: usize, index: u32, pages_in_use: usize) -> Result {
        match page < side.pages.len() {
            true => Ok(()),
            // The two sides never touch.
            false if pages_in_use + 1 >= PAGES as usize => Err(ENOMEM),
            false => without_io(|| self.add_page(side, index)),
        }
    }

    #[cold]
    fn add_page(&self, side: &mut Side, index: u32) -> Result {
        let memory = Arc::new(Buffer::new(self.card.device(), ICM_PAGE)?, GFP_KERNEL)?;
        let place = page_place(self.base, index);
        let mapping = PageMapping::new(&self.card, place, memory.dma_address());
        let channel = self.card.channel(self.open.get());
        channel.excuse(mapping.install(channel))?;
        let page = Page {
            mapping,
            memory,
            used: 0,
        };
        Ok(side.pages.push(page, GFP_KERNEL)?)
    }
}

impl Drop for DbRecord {
    fn drop(&mut self) {
        self.memory.get().write(0, 0u64);
        let rank = mirror(self.at_end, RECORDS, self.index);
        let side = &mut self.records.sides.lock()[usize::from(self.at_end)];
        side.release(rank);
    }
}

/// Where the page with record `index` is, in the array at `base`.
fn page_place(base: u64, index: u32) -> u64 {
    base + u64::from(index / PER_PAGE) * ICM_PAGE as u64
}

/// A page of a process that holds its records.
struct LentPage {
    address: u64,
    // This field comes first, so that the card lets go of the page before that is unpinned.
    _mapping: PageMapping,
    _pin: UserPage,
}

/// The records of one process. libmthca keeps each page until it closes the device, so each is
/// pinned once, and for that long.
pub(crate) struct UserDbTable {
    base: u64,
    /// That of the process.
    epoch: Epoch,
    /// By their places in the array.
    pages: RBTree<u32, LentPage>,
}

impl UserDbTable {
    pub(super) fn new(base: u64, epoch: Epoch) -> Self {
        let pages = RBTree::new();
        Self { base, epoch, pages }
    }

    /// Makes sure that the card finds record `index` in the current process's page at `address`.
    pub(super) fn map_user_db(&mut self, card: &Arc<Card>, index: u32, address: u64) -> Result {
        match self.pages.get(&(index / PER_PAGE)) {
            Some(page) if page.address == address => Ok(()),
            None if index < RECORDS && address % ICM_PAGE as u64 == 0 => {
                self.lend(card, index, address)
            }
            _ => Err(EINVAL),
        }
    }

    #[cold]
    fn lend(&mut self, card: &Arc<Card>, index: u32, address: u64) -> Result {
        let pin = UserPage::pin(card.device(), address, ICM_PAGE)?;
        let mapping = PageMapping::new(card, page_place(self.base, index), pin.dma_address());
        mapping.install(card.channel(self.epoch))?;
        let page = LentPage {
            address,
            _mapping: mapping,
            _pin: pin,
        };
        (self.pages).try_create_and_insert(index / PER_PAGE, page, GFP_KERNEL)?;
        Ok(())
    }
}
