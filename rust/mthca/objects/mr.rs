// SPDX-License-Identifier: GPL-2.0

//! Memory regions (MRs): an MPT entry, and pages in the memory translation table (MTT).

use super::hca::{Hca, Number, ObjectType};
use crate::{
    hw::{
        chip::sinai_key,
        command::Opcode,
        mpt::{self, MptAccess, MptRange},
        profile::{Table, MTT_BYTES},
        wq::aligned_pages,
    },
    transport::{command::Output, family::Family},
};
use kernel::{prelude::*, sync::Arc};
use rdma::{Access, AccessFlags};
use support::dma::{Buffer, Chunks};

/// Addresses that the card may access under a key.
pub(crate) struct Mr<F: Family> {
    number: Number<F>,
    /// The first MTT segment, and log2 of their number.
    segments: Option<(u32, u8)>,
    /// Whether HW2SW_MPT must take the entry back.
    pub(super) live: bool,
}

impl<F: Family> Mr<F> {
    /// An MPT entry that the card does not know yet.
    pub(super) fn new(number: Number<F>) -> Self {
        Self {
            number,
            segments: None,
            live: false,
        }
    }

    /// Gives the MR room for `pages` in the MTT, and returns the first segment.
    pub(super) fn reserve_mtt(&mut self, pages: usize) -> Result<u32> {
        let hca = &self.number.hca;
        let bytes = pages
            .checked_mul(MTT_BYTES as usize)
            .and_then(usize::checked_next_power_of_two)
            .ok_or(ENOMEM)?;
        let log_segment = hca.profile[Table::Mtt].entry.trailing_zeros();
        let order = bytes.trailing_zeros().saturating_sub(log_segment);
        let first = hca.alloc_mtt(order)?;
        self.segments = Some((first, order as u8));
        Ok(first)
    }

    /// An MR whose addresses are bus addresses.
    pub(crate) fn physical(hca: &Arc<Hca<F>>, pd: u32, rights: MptAccess) -> Result<Self> {
        Self::new(Number::new(hca, ObjectType::Mpt)?).publish(
            pd,
            rights,
            MptRange::EVERYTHING,
            None,
        )
    }

    /// An MR that leads to `pages`, which the caller keeps for as long as the MR lives.
    pub(crate) fn translated(
        hca: &Arc<Hca<F>>,
        pd: u32,
        rights: MptAccess,
        span: MptRange,
        pages: impl ExactSizeIterator<Item = u64>,
    ) -> Result<Self> {
        if pages.len() == 0 || !MptRange::LOG_PAGES.contains(&span.log_page) {
            return Err(EINVAL);
        }
        let table = &hca.profile[Table::Mtt];
        let mut mr = Self::new(Number::new(hca, ObjectType::Mpt)?);
        let (first, bytes) = (
            mr.reserve_mtt(pages.len())?,
            pages.len() * MTT_BYTES as usize,
        );
        let start = first as usize * table.entry as usize;
        hca.family.write_mtt(start..start + bytes, pages)?;
        mr.publish(pd, rights, span, Some(table.address(first)))
    }

    /// An MR that shows the first `bytes` of a queue's `memory` at address zero.
    pub(super) fn for_queue(
        hca: &Arc<Hca<F>>,
        pd: u32,
        memory: &Chunks,
        bytes: usize,
        card_writes: bool,
    ) -> Result<Self> {
        let chunks = memory.chunks();
        let size = chunks.first().ok_or(EINVAL)?.window().size();
        let (log_page, pages) = aligned_pages(chunks, size.trailing_zeros(), Buffer::dma_address);
        let span = MptRange {
            start: 0,
            length: bytes as u64,
            log_page,
        };
        let rights = MptAccess {
            local_write: card_writes,
            ..MptAccess::default()
        };
        Self::translated(hca, pd, rights, span, pages)
    }

    /// Hands the entry to the card.
    pub(super) fn publish(
        mut self,
        pd: u32,
        rights: MptAccess,
        span: MptRange,
        translations: Option<u64>,
    ) -> Result<Self> {
        let entry = mpt::entry(self.hw_key(), pd, rights, span, translations);
        self.number
            .hca
            .card
            .submit(Opcode::Sw2HwMpt.on(self.index()), &entry.0)?;
        self.live = true;
        Ok(self)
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
        if self.live {
            // The modifier does without a copy of the entry.
            hca.card.reclaim(
                Opcode::Hw2SwMpt.on(self.index()).op_modifier(1),
                0,
                Output::Value,
            );
        }
        if let Some((first, order)) = self.segments {
            hca.free_mtt(first, order.into());
        }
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
