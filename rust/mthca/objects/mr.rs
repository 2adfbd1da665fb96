// SPDX-License-Identifier: GPL-2.0

//! Memory regions (MRs): an MPT entry, and pages in the memory translation table (MTT).

use super::{
    hca::{Hca, Number, Resident},
    numbers::{ObjectType, Owner},
};
use crate::{
    hw::{
        chip::sinai_key,
        command::Opcode,
        mpt::{self, MptAccess, MptRange},
        profile::{Table, MTT_BYTES},
        wq::aligned_pages,
    },
    transport::{
        channel::{Channel, Placement},
        command::Output,
        family::Family,
        ring::CONTIGUOUS,
    },
};
use kernel::{page::PAGE_SIZE, prelude::*, sync::Arc};
use rdma::{Access, AccessFlags};
use support::dma::{Buffer, Chunks};

/// An MPT entry, by whose key the card may access some addresses.
pub(crate) struct Mr<F: Family> {
    number: Number<F>,
    /// The epoch in which HW2SW_MPT must take the entry back.
    pub(super) placement: Placement,
}

impl<F: Family> Mr<F> {
    /// An MPT entry that the card does not know yet.
    pub(super) fn new(number: Number<F>) -> Self {
        Self {
            number,
            placement: Placement::new(),
        }
    }

    /// Gives the MR room for `pages` in the MTT, and returns the first segment.
    pub(super) fn reserve_mtt(&mut self, pages: usize, owner: Owner) -> Result<u32> {
        let hca = &self.number.hca;
        let bytes = pages
            .checked_mul(MTT_BYTES as usize)
            .and_then(usize::checked_next_power_of_two)
            .ok_or(ENOMEM)?;
        let log_segment = hca.profile[Table::Mtt].entry.trailing_zeros();
        let order = bytes.trailing_zeros().saturating_sub(log_segment);
        self.number.take_segments(order, owner)
    }

    /// An MPT entry with room for `pages` of 2^`log_page` bytes.
    #[inline]
    fn with_room(hca: &Arc<Hca<F>>, owner: Owner, pages: usize, log_page: u32) -> Result<Self> {
        if pages == 0 || !MptRange::LOG_PAGES.contains(&log_page) {
            return Err(EINVAL);
        }
        let mut mr = Self::new(Number::new(hca, ObjectType::Mpt, owner)?);
        mr.reserve_mtt(pages, owner).map(|_| mr)
    }

    /// An MR that leads to a process's `pages`, which the caller keeps for as long as the MR lives.
    pub(crate) fn for_process(
        hca: &Arc<Hca<F>>,
        channel: Channel<'_>,
        pd: u32,
        rights: MptAccess,
        span: MptRange,
        pages: impl ExactSizeIterator<Item = u64>,
    ) -> Result<Self> {
        channel.check()?;
        let mr = Self::with_room(hca, Owner::Process, pages.len(), span.log_page)?;
        mr.publish_pages(channel, pd, rights, span, pages)?;
        Ok(mr)
    }

    /// Writes the `pages` for which room was reserved to the MTT, and hands the entry to the card.
    fn publish_pages(
        &self,
        channel: Channel<'_>,
        pd: u32,
        rights: MptAccess,
        span: MptRange,
        pages: impl ExactSizeIterator<Item = u64>,
    ) -> Result {
        let (hca, first) = (&self.number.hca, self.number.first_segment().ok_or(EINVAL)?);
        let table = &hca.profile[Table::Mtt];
        let start = first as usize * table.entry as usize;
        let bytes = start..start + pages.len() * MTT_BYTES as usize;
        hca.family.write_mtt(channel, bytes, pages)?;
        self.publish(channel, pd, rights, span, Some(table.address(first)))
    }

    /// Hands the entry to the card.
    pub(super) fn publish(
        &self,
        channel: Channel<'_>,
        pd: u32,
        rights: MptAccess,
        span: MptRange,
        translations: Option<u64>,
    ) -> Result {
        let entry = mpt::entry(self.hw_key(), pd, rights, span, translations);
        self.placement.ensure(channel, || {
            let command = Opcode::Sw2HwMpt.on(self.index());
            channel.submit(command, &entry.0).map(drop)
        })
    }

    pub(super) fn index(&self) -> u32 {
        self.number.hca.index(Table::Mpt, self.number.get())
    }

    fn hw_key(&self) -> u32 {
        match self.number.hca.profile.fast_keys {
            true => sinai_key(self.number.get()),
            false => self.number.get(),
        }
    }

    /// The L_Key, which is also the R_Key.
    pub(crate) fn key(&self) -> u32 {
        F::MODE.key(self.hw_key())
    }
}

impl<F: Family> Drop for Mr<F> {
    fn drop(&mut self) {
        let hca = &self.number.hca;
        // With this opcode modifier, the firmware writes no copy of the entry to a mailbox.
        let command = Opcode::Hw2SwMpt.on(self.index()).op_modifier(1);
        let channel = hca.card.channel(self.placement.get());
        channel.reclaim(command, 0, Output::Value);
    }
}

/// An MR of the kernel whose addresses are bus addresses.
pub(crate) struct PhysicalMr<F: Family> {
    pub(crate) mr: Mr<F>,
    pd: u32,
    rights: MptAccess,
}

impl<F: Family> PhysicalMr<F> {
    pub(crate) fn new(hca: &Arc<Hca<F>>, pd: u32, rights: MptAccess) -> Result<Self> {
        let mr = Mr::new(Number::new(hca, ObjectType::Mpt, Owner::Kernel)?);
        Ok(Self { mr, pd, rights })
    }
}

impl<F: Family> Resident for PhysicalMr<F> {
    fn install(&self, channel: Channel<'_>) -> Result {
        self.mr
            .publish(channel, self.pd, self.rights, MptRange::EVERYTHING, None)
    }
}

/// An MR that shows the buffer of a kernel queue at address zero. The queue installs it.
pub(super) struct QueueMr<F: Family> {
    // This field comes first, so that the card lets go of the memory before that is freed.
    mr: Mr<F>,
    memory: Arc<Chunks>,
    pd: u32,
    bytes: u32,
    card_writes: bool,
}

/// Log2 of the largest page in which the card can see `memory`, and the pages.
fn queue_pages(memory: &Chunks) -> Result<(u32, impl ExactSizeIterator<Item = u64> + '_)> {
    let chunks = memory.chunks();
    let size = chunks.first().ok_or(EINVAL)?.view().size();
    // The C driver gives the card any larger queue in pages of the host.
    let most = if size <= CONTIGUOUS { size } else { PAGE_SIZE };
    let [log_chunk, log_most] = [size, most].map(usize::trailing_zeros);
    Ok(aligned_pages(
        chunks,
        log_chunk,
        log_most,
        Buffer::dma_address,
    ))
}

impl<F: Family> QueueMr<F> {
    /// Prepares an MR for the first `bytes` of `memory`.
    pub(super) fn new(
        hca: &Arc<Hca<F>>,
        pd: u32,
        memory: &Arc<Chunks>,
        bytes: u32,
        card_writes: bool,
    ) -> Result<Self> {
        let (log_page, pages) = queue_pages(memory)?;
        Ok(Self {
            mr: Mr::with_room(hca, Owner::Kernel, pages.len(), log_page)?,
            memory: memory.clone(),
            pd,
            bytes,
            card_writes,
        })
    }

    pub(super) fn key(&self) -> u32 {
        self.mr.key()
    }

    pub(super) fn install(&self, channel: Channel<'_>) -> Result {
        if self.mr.placement.get() == channel.epoch {
            return Ok(());
        }
        let (log_page, pages) = queue_pages(&self.memory)?;
        let span = MptRange {
            start: 0,
            length: self.bytes.into(),
            log_page,
        };
        let rights = MptAccess {
            local_write: self.card_writes,
            ..MptAccess::default()
        };
        self.mr.publish_pages(channel, self.pd, rights, span, pages)
    }
}

pub(crate) fn rights(access: AccessFlags) -> MptAccess {
    MptAccess {
        local_write: access.contains(Access::LocalWrite),
        remote_read: access.contains(Access::RemoteRead),
        remote_write: access.contains(Access::RemoteWrite),
        atomic: access.contains(Access::RemoteAtomic),
    }
}
