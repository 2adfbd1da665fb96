// SPDX-License-Identifier: GPL-2.0

//! Host memory that a mem-free card works in.
//!
//! The card has an address space for its contexts (ICM). Only the chunks of it that hold a live
//! object are backed by memory. A chunk outlasts resets of the card, so that recovery needs no new
//! memory, and is zeroed before the card gets it again: an old MPT entry must not come back to
//! life.

use super::{
    card::Card,
    channel::{Channel, Epoch, Placement, Undo},
    command::{Input, Output, MAILBOX},
    family::IcmRange,
    filled,
    window::TableWindow,
};
use crate::hw::{
    command::Opcode,
    firmware::ICM_PAGE,
    profile::{Extent, Profile, Table, MTT_BYTES},
};
use crate::params;
use core::ops::Range;
use kernel::{
    new_mutex,
    page::{PAGE_SHIFT, PAGE_SIZE},
    prelude::*,
    sync::{Arc, Mutex},
};
use support::dma::{Chunks, Pages};

/// The size of a chunk of a table, and of the largest piece that is asked of the page allocator.
///
/// It is the C driver's. Firmware may use entries that no object accounts for, such as the first
/// of the RDB table, and with these chunks whatever was backed under that driver is backed here.
const LOG_CHUNK: u32 = 18;

/// Contiguous memory, and its place in the card's address space if it has one.
#[derive(Clone, Copy)]
struct Mapping {
    icm_address: Option<u64>,
    address: u64,
    bytes: u64,
}

/// Tells the card about `mappings`, with as few commands as their number allows. Their places are
/// one consecutive range: no driver has given a card several in one command.
fn map(
    channel: Channel<'_>,
    opcode: Opcode,
    mappings: &mut dyn Iterator<Item = Mapping>,
) -> Result {
    const ENTRY: usize = 16;

    // The card takes pages of any size, each aligned to its size.
    let mut entries = mappings
        .flat_map(|mapping| {
            let log = (mapping.address | mapping.bytes | mapping.icm_address.unwrap_or(0))
                .trailing_zeros();
            let size = u64::from(log.saturating_sub(ICM_PAGE.trailing_zeros()));
            (0..mapping.bytes).step_by(1 << log).map(move |offset| {
                let icm_address = mapping
                    .icm_address
                    .map_or(0, |icm_address| icm_address + offset);
                (icm_address, (mapping.address + offset) | size)
            })
        })
        .peekable();

    let mut cmd = channel.command_slot()?;
    let (inbox, mut partly_mapped) = (cmd.inbox()?, false);
    while entries.peek().is_some() {
        let mut count = 0;
        for (offset, (icm_address, page)) in (0..MAILBOX).step_by(ENTRY).zip(entries.by_ref()) {
            inbox.write(offset, icm_address)?;
            inbox.write(offset + 8, page)?;
            count += 1;
        }
        if let Err(error) = cmd.run(opcode.on(count), Input::Mailbox, Output::Value) {
            if partly_mapped {
                fail_halfway(channel, opcode);
            }
            return Err(error);
        }
        partly_mapped = true;
    }
    Ok(())
}

/// Stops a card that has taken only a part of a range. The message would widen the frame of [`map`],
/// which is on probe's deepest stack.
#[cold]
#[inline(never)]
fn fail_halfway(channel: Channel<'_>, opcode: Opcode) {
    channel.fail(fmt!("{} failed halfway", opcode.name()));
}

/// One page of the host at a place in the card's address space, until this is dropped.
pub(super) struct PageMapping {
    mapping: Mapping,
    undo: Undo,
}

impl PageMapping {
    pub(super) fn new(card: &Arc<Card>, icm_address: u64, address: u64) -> Self {
        Self {
            mapping: Mapping {
                icm_address: Some(icm_address),
                address,
                bytes: ICM_PAGE as u64,
            },
            undo: Undo::new(card, Opcode::UnmapIcm.on(1), icm_address),
        }
    }

    pub(super) fn install(&self, channel: Channel<'_>) -> Result {
        self.undo.start(channel, || {
            map(channel, Opcode::MapIcm, &mut [self.mapping].into_iter())
        })
    }
}

/// Allocates `bytes` in pieces that are as large as they come.
fn allocate(card: &Card, bytes: usize) -> Result<KVVec<Pages>> {
    let mut mappings = KVVec::new();
    let mut missing = bytes.div_ceil(PAGE_SIZE);
    let mut order = LOG_CHUNK.saturating_sub(PAGE_SHIFT as u32);
    while missing > 0 {
        order = order.min(missing.checked_ilog2().unwrap_or(0));
        match Pages::new(card.device(), order) {
            Ok(pages) => {
                mappings.push(pages, GFP_KERNEL | __GFP_NOWARN)?;
                missing -= 1 << order;
            }
            Err(error) => order = order.checked_sub(1).ok_or(error)?,
        }
    }
    Ok(mappings)
}

/// Memory for the firmware's own use.
pub(super) struct Area {
    // This field comes first, so that the card lets go of the pages before they are freed.
    undo: Undo,
    pages: KVVec<Pages>,
    lend: Opcode,
}

impl Area {
    /// Allocates `pages` pages, which the command `lend` gives to the card until `take_back` on
    /// drop.
    pub(super) fn new(
        card: &Arc<Card>,
        pages: usize,
        lend: Opcode,
        take_back: Opcode,
    ) -> Result<Self> {
        let bytes = pages * ICM_PAGE;
        let pages = allocate(card, bytes).inspect_err(|_| {
            dev_err!(
                card.device(),
                "no memory for the {} KiB of {}\n",
                bytes / 1024,
                lend.name()
            );
        })?;
        Ok(Self {
            undo: Undo::new(card, take_back, 0),
            pages,
            lend,
        })
    }

    /// Wipes what the firmware has left there before a reset.
    pub(super) fn clear(&self) {
        self.pages.iter().for_each(Pages::clear);
    }

    pub(super) fn install(&self, channel: Channel<'_>) -> Result {
        let mapping = |pages: &Pages| Mapping {
            icm_address: None,
            address: pages.dma_address(),
            bytes: pages.size() as u64,
        };
        self.undo.start(channel, || {
            map(channel, self.lend, &mut self.pages.iter().map(mapping))
        })
    }
}

/// The memory behind one chunk: either pages that only the card uses, or buffers that the driver
/// writes too.
struct Chunk {
    /// Memory that only the card touches.
    private: KVVec<Pages>,
    /// Memory that the driver writes too.
    shared: Option<Arc<Chunks>>,
    users: u32,
    /// When the card was given the chunk.
    epoch: Epoch,
}

impl Chunk {
    #[inline(never)]
    fn new(card: &Card, table: Table, place: Range<u64>) -> Result<KBox<Self>> {
        let bytes = (place.end - place.start) as usize;
        let fast_mpt = table == Table::Mpt && params::FAST_REGISTRATION.get() != 0;
        let (private, shared) = if table == Table::Mtt || fast_mpt {
            let whole = Chunks::new(card.device(), bytes, bytes);
            let memory = whole.or_else(|_| Chunks::new(card.device(), bytes, PAGE_SIZE))?;
            (KVVec::new(), Some(Arc::new(memory, GFP_KERNEL)?))
        } else {
            (allocate(card, bytes)?, None)
        };
        Ok(KBox::new(
            Self {
                private,
                shared,
                users: 1,
                epoch: Epoch::NEVER,
            },
            GFP_KERNEL,
        )?)
    }

    fn clear(&self) {
        self.private.iter().for_each(Pages::clear);
        let shared = self.shared.iter().flat_map(|it| it.chunks());
        shared.for_each(|buffer| buffer.view().fill(0));
    }

    fn install(&mut self, channel: Channel<'_>, place: Range<u64>) -> Result {
        map(channel, Opcode::MapIcm, &mut self.mappings(place))?;
        self.epoch = channel.epoch;
        Ok(())
    }

    /// The memory for `place`, which may end within a page of the host.
    fn mappings(&self, mut place: Range<u64>) -> impl Iterator<Item = Mapping> + '_ {
        let private = self
            .private
            .iter()
            .map(|pages| (pages.dma_address(), pages.size()));
        let shared = self.shared.iter().flat_map(|it| it.chunks());
        let shared = shared.map(|buffer| (buffer.dma_address(), buffer.view().size()));
        Iterator::chain(private, shared).map(move |(address, bytes)| {
            let mapping = Mapping {
                icm_address: Some(place.start),
                address,
                bytes: (place.end - place.start).min(bytes as u64),
            };
            place.start += mapping.bytes;
            mapping
        })
    }
}

/// The chunks of one table.
struct IcmTable {
    extent: Extent,
    chunks: KVVec<Option<KBox<Chunk>>>,
}

impl IcmTable {
    /// The chunks that hold `entries`.
    fn span(&self, entries: &Range<u32>) -> Range<usize> {
        let byte = |entry: u32| entry as usize * self.extent.entry as usize;
        let chunk = |byte: usize| byte >> LOG_CHUNK;
        match byte(entries.end).checked_sub(1) {
            Some(last) => chunk(byte(entries.start))..(chunk(last) + 1).min(self.chunks.len()),
            None => 0..0,
        }
    }

    /// The chunk that holds all of `entries`, if there is one. There nearly always is.
    fn sole_chunk(&mut self, entries: &Range<u32>) -> Option<&mut Chunk> {
        let byte = |entry: u32| entry as usize * self.extent.entry as usize;
        let first = byte(entries.start) >> LOG_CHUNK;
        let last = byte(entries.end).wrapping_sub(1) >> LOG_CHUNK;
        self.chunks
            .get_mut(first)
            .filter(|_| first == last)?
            .as_deref_mut()
    }

    /// The place of chunk `index` in the card's address space. It ends where the entries do.
    fn place(&self, index: usize) -> Range<u64> {
        let start = self.extent.base + ((index as u64) << LOG_CHUNK);
        start..(start + (1 << LOG_CHUNK)).min(self.extent.base + self.extent.backed_bytes())
    }

    /// Takes a user from each of the chunks in `span`, and unmaps those that have no other.
    #[cold]
    fn shrink(&mut self, card: &Card, span: Range<usize>) {
        for index in span {
            match &mut self.chunks[index] {
                Some(chunk) if chunk.users > 1 => chunk.users -= 1,
                _ => self.unmap(card, index),
            }
        }
    }

    #[cold]
    fn unmap(&mut self, card: &Card, index: usize) {
        let Range { start, end } = self.place(index);
        if let Some(chunk) = self.chunks[index].take() {
            card.channel(chunk.epoch).reclaim(
                Opcode::UnmapIcm.on(((end - start) / ICM_PAGE as u64) as u32),
                start,
                Output::Value,
            );
        }
    }
}

/// The tables that have a [`IcmTable`]: those up to the MTT entries.
const BACKED: usize = Table::Mtt as usize + 1;

/// Every table that is ever backed, in the order in which the C driver takes them back.
const TEARDOWN_ORDER: [Table; 9] = {
    use Table::*;
    [Mgm, Srq, Cq, Rdb, Eqp, Qp, Mpt, Mtt, Eq]
};

/// The card's tables.
#[pin_data(PinnedDrop)]
pub(super) struct Icm {
    card: Arc<Card>,
    /// The epoch in which the card takes new chunks. Those of any other wait for [`Self::restore`].
    open: Placement,
    /// Recovery takes this lock, so nobody allocates memory under it.
    #[pin]
    tables: Mutex<KBox<[IcmTable; BACKED]>>,
}

impl Icm {
    pub(super) fn new(card: &Arc<Card>, profile: &Profile) -> Result<Pin<KBox<Self>>> {
        let icm_table = |index: usize| {
            let extent = profile.extents()[index];
            let chunks = filled(
                extent.backed_bytes().div_ceil(1 << LOG_CHUNK) as usize,
                || None,
            )?;
            Ok::<_, Error>(IcmTable { extent, chunks })
        };
        let tables = KBox::try_init(pin_init::init_array_from_fn(icm_table), GFP_KERNEL)?;
        KBox::pin_init(
            pin_init!(Self { card: card.clone(), open: Placement::new(), tables <- new_mutex!(tables) }),
            GFP_KERNEL,
        )
    }

    /// Has [`Self::get`] give new chunks to the card at once, for as long as `channel` is live.
    pub(super) fn open(&self, channel: Channel<'_>) {
        self.open.set(channel.epoch);
    }

    /// Gives a card that has been reset the chunks that hold `ranges`.
    pub(super) fn restore(&self, channel: Channel<'_>, ranges: &[IcmRange]) -> Result {
        for (table, entries) in ranges {
            let span = self.tables.lock()[*table as usize].span(entries);
            for index in span {
                let icm_table = &mut self.tables.lock()[*table as usize];
                let place = icm_table.place(index);
                let chunk = icm_table.chunks[index].as_mut();
                if let Some(chunk) = chunk.filter(|it| it.epoch != channel.epoch) {
                    chunk.clear();
                    chunk.install(channel, place)?;
                }
            }
        }
        Ok(())
    }

    /// Does the same for every other chunk, and for those to come.
    pub(super) fn restore_rest(&self, channel: Channel<'_>) -> Result {
        self.open(channel);
        self.restore(channel, &TEARDOWN_ORDER.map(|table| (table, 0..u32::MAX)))
    }

    /// Backs the entries in `ranges` until [`Self::put`].
    pub(super) fn get(&self, ranges: &[IcmRange]) -> Result {
        let mut tables = self.tables.lock();
        for (done, (table, entries)) in ranges.iter().enumerate() {
            let icm_table = &mut tables[*table as usize];
            if let Some(chunk) = icm_table.sole_chunk(entries) {
                chunk.users = chunk.users.wrapping_add(1);
                continue;
            }
            let span = icm_table.span(entries);
            drop(tables);
            self.grow(*table, span)
                .inspect_err(|_| self.put(&ranges[..done]))?;
            tables = self.tables.lock();
        }
        Ok(())
    }

    /// Adds a user to each chunk in `span`, and makes those that do not exist.
    #[cold]
    fn grow(&self, table: Table, span: Range<usize>) -> Result {
        span.clone().try_for_each(|index| {
            self.add_user(table, index).inspect_err(|_| {
                self.tables.lock()[table as usize].shrink(&self.card, span.start..index);
            })
        })
    }

    fn add_user(&self, table: Table, index: usize) -> Result {
        let mut fresh: Option<KBox<Chunk>> = None;
        loop {
            let mut tables = self.tables.lock();
            let icm_table = &mut tables[table as usize];
            let place = icm_table.place(index);
            if let Some(chunk) = &mut icm_table.chunks[index] {
                chunk.users += 1;
                return Ok(());
            }
            if let Some(mut chunk) = fresh {
                let channel = self.card.channel(self.open.get());
                channel.excuse(chunk.install(channel, place))?;
                icm_table.chunks[index] = Some(chunk);
                return Ok(());
            }
            drop(tables);
            fresh = Some(Chunk::new(&self.card, table, place)?);
        }
    }

    pub(super) fn put(&self, ranges: &[IcmRange]) {
        let mut tables = self.tables.lock();
        for (table, entries) in ranges {
            let icm_table = &mut tables[*table as usize];
            match icm_table.sole_chunk(entries) {
                Some(Chunk {
                    users: users @ 2.., ..
                }) => *users -= 1,
                _ => icm_table.shrink(&self.card, icm_table.span(entries)),
            }
        }
    }

    /// The shared chunk that holds byte `offset` of `table`, from that byte on.
    pub(super) fn window(&self, table: Table, offset: usize) -> Result<TableWindow> {
        let tables = self.tables.lock();
        let chunk = tables[table as usize].chunks.get(offset >> LOG_CHUNK);
        let memory = chunk.and_then(|chunk| chunk.as_ref()?.shared.clone());
        Ok(TableWindow::Host(
            memory.ok_or(EINVAL)?,
            offset % (1 << LOG_CHUNK),
        ))
    }

    /// Writes `entries` to those `bytes` of the MTT, until either runs out.
    pub(super) fn write_mtt(
        &self,
        bytes: Range<usize>,
        mut entries: impl Iterator<Item = u64>,
    ) -> Result {
        let tables = self.tables.lock();
        let chunks = &tables[Table::Mtt as usize].chunks;
        let mut offset = bytes.start;
        while offset < bytes.end {
            let chunk = chunks.get(offset >> LOG_CHUNK).and_then(Option::as_ref);
            let memory = chunk
                .and_then(|chunk| chunk.shared.as_ref())
                .ok_or(EINVAL)?;
            let length = (bytes.end - offset).min(PAGE_SIZE - offset % PAGE_SIZE);
            let page = memory.view(offset % (1 << LOG_CHUNK), length)?;
            if page.write_all(&mut entries)? < length / MTT_BYTES as usize {
                break;
            }
            offset += length;
        }
        Ok(())
    }
}

#[pinned_drop]
impl PinnedDrop for Icm {
    fn drop(self: Pin<&mut Self>) {
        let mut tables = self.tables.lock();
        for table in TEARDOWN_ORDER {
            let icm_table = &mut tables[table as usize];
            for index in 0..icm_table.chunks.len() {
                if icm_table.chunks[index].is_some() {
                    icm_table.unmap(&self.card, index);
                }
            }
        }
    }
}
