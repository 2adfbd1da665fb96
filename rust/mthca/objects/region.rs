// SPDX-License-Identifier: GPL-2.0

//! Memory regions.

use super::hca::{Hca, Kind, Number};
use crate::{
    hw::{
        chip::fast_key_tag,
        command::Opcode,
        context::{self, Rights, Span},
        geometry::aligned_pages,
        profile::{Table, TRANSLATION},
    },
    transport::{command::Output, family::Family},
};
use kernel::{prelude::*, sync::Arc};
use support::dma::{Buffer, Chunks};

/// Addresses that the card may access under a key.
pub(crate) struct Region<F: Family> {
    number: Number<F>,
    /// The first translation segment, and log2 of their number.
    segments: Option<(u32, u8)>,
    /// Whether the card knows the region.
    live: bool,
}

impl<F: Family> Region<F> {
    #[inline(always)]
    fn unknown(hca: &Arc<Hca<F>>) -> Result<Self> {
        Ok(Self {
            number: Number::new(hca, Kind::Region)?,
            segments: None,
            live: false,
        })
    }

    /// A region whose addresses are bus addresses.
    pub(crate) fn everything(hca: &Arc<Hca<F>>, pd: u32, rights: Rights) -> Result<Self> {
        Self::unknown(hca)?.publish(pd, rights, Span::EVERYTHING, None)
    }

    /// A region that leads to `pages`, which the caller keeps for as long as the region lives.
    #[inline]
    pub(crate) fn translated(
        hca: &Arc<Hca<F>>,
        pd: u32,
        rights: Rights,
        span: Span,
        pages: impl ExactSizeIterator<Item = u64>,
    ) -> Result<Self> {
        if pages.len() == 0 || !Span::LOG_PAGES.contains(&span.log_page) {
            return Err(EINVAL);
        }
        let table = &hca.profile[Table::Translations];
        let bytes = pages
            .len()
            .checked_mul(TRANSLATION as usize)
            .ok_or(ENOMEM)?;
        let log_bytes = bytes
            .checked_next_power_of_two()
            .ok_or(ENOMEM)?
            .trailing_zeros();
        let order = log_bytes.saturating_sub(table.entry.trailing_zeros());

        let mut region = Self::unknown(hca)?;
        let first = hca.take_segments(order)?;
        region.segments = Some((first, order as u8));
        let start = first as usize * table.entry as usize;
        hca.family.write_translations(start..start + bytes, pages)?;
        region.publish(pd, rights, span, Some(table.address(first)))
    }

    /// A region that shows the first `bytes` of a queue's `memory` at address zero.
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
        let span = Span {
            start: 0,
            length: bytes as u64,
            log_page,
        };
        let rights = Rights {
            local_write: card_writes,
            ..Rights::default()
        };
        Self::translated(hca, pd, rights, span, pages)
    }

    #[inline(always)]
    fn publish(
        mut self,
        pd: u32,
        rights: Rights,
        span: Span,
        translations: Option<u64>,
    ) -> Result<Self> {
        let entry = context::region(self.tag(), pd, rights, span, translations);
        self.number
            .hca
            .card
            .submit(Opcode::Sw2HwMpt.on(self.index()), &entry.0)?;
        self.live = true;
        Ok(self)
    }

    #[inline]
    fn index(&self) -> u32 {
        self.number.hca.index(Table::Regions, self.number.get())
    }

    #[inline]
    fn tag(&self) -> u32 {
        match self.number.hca.profile.fast_keys {
            true => fast_key_tag(self.number.get()),
            false => self.number.get(),
        }
    }

    /// The L_Key, which is also the R_Key.
    #[inline]
    pub(crate) fn key(&self) -> u32 {
        F::MODE.key(self.tag())
    }
}

impl<F: Family> Drop for Region<F> {
    fn drop(&mut self) {
        let hca = &self.number.hca;
        if self.live {
            // The variant does without a copy of the entry.
            hca.card.reclaim(
                Opcode::Hw2SwMpt.on(self.index()).variant(1),
                0,
                Output::Value,
            );
        }
        if let Some((first, order)) = self.segments {
            hca.release_segments(first, order.into());
        }
    }
}
