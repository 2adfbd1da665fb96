// SPDX-License-Identifier: GPL-2.0

//! Starting and stopping the card, and the memory that a mem-free one borrows.

use fabric::Context;

use super::{Outcome, Refusal, Reply, Request, Stage, Status, ensure};
use crate::block::{Block, Defined};
use crate::board::{DOORBELL_BAR_SIZE, Model};
use crate::bus::PAGE;
use crate::card::Card;
use crate::multicast;
use crate::tables::{Layout, Table, log_reserved};

/// 5136 KiB.
pub const FIRMWARE_AREA_PAGES: u16 = 1284;
pub const TAVOR_FIRMWARE_SIZE: u64 = 6 << 20;
/// Assumed.
pub const MAX_ICM_SIZE: u64 = 1 << 36;
/// Where hidden memory lies on the card's side of the bus. Assumed: far from all host memory.
const HIDDEN_MEMORY: u64 = 1 << 62;

/// Checking the port of address vectors is on.
const INIT_FLAGS: u32 = 1;
/// The operands of atomics lie in memory with their most significant byte first.
const BIG_ENDIAN_HOST: u32 = 1 << 1;
/// Checksum offload is on, and the card sums the pseudo-header in both directions.
const CHECKSUM_FLAGS: u32 = 7 << 3;
const BASE: u32 = !0xff;
const BASE_AND_LOG: u32 = !0xe0;
#[rustfmt::skip]
const INIT_HCA: &Defined = &[
    (0x00c, 1), (0x014, !0),
    (0x030, !0), (0x034, BASE_AND_LOG), // QPs.
    (0x040, !0), (0x044, BASE_AND_LOG), // EE contexts, which nothing uses.
    (0x048, !0), (0x04c, BASE_AND_LOG), // SRQs.
    (0x050, !0), (0x054, BASE_AND_LOG), // CQs.
    (0x060, !0), (0x064, BASE),         // Extended QPs.
    (0x070, !0), (0x074, BASE),         // Extended EE contexts.
    (0x080, !0), (0x084, BASE | 0xf),   // EQs.
    (0x090, !0), (0x094, BASE),         // Responder buffers.
    (0x0c0, !0), (0x0c4, BASE), (0x0d0, 0x1f), (0x0d4, 0xffff), (0x0d8, 0x1f), // Multicast.
    (0x0f0, !0), (0x0f4, BASE), (0x0f8, 0x00ff_001f),                          // Regions.
    (0x100, !0), (0x104, BASE),                                                // Translations.
    (0x128, 0x000f_0fff), (0x130, !0), (0x134, BASE), (0x138, !0), (0x13c, BASE), // UARs.
];

/// The UARs' scratch space need only be aligned to its size.
const LENIENT_INIT_HCA: &Defined = &[(0x134, !0x1f)];

/// Where INIT_HCA gives the base of each table.
const BASES: [usize; 13] = [
    0x30, 0x40, 0x48, 0x50, 0x60, 0x70, 0x80, 0x90, 0xc0, 0xf0, 0x100, 0x130, 0x138,
];

/// One entry of MAP_FA, MAP_ICM_AUX or MAP_ICM.
struct Loan {
    icm: u64,
    address: u64,
    pages: u64,
}

/// 1240 KiB for 629104 KiB were seen; the formula is assumed.
fn auxiliary_pages(icm_size: u64) -> u64 {
    icm_size.div_ceil(512 * PAGE) + 2
}

impl Card {
    pub fn sys_en(&mut self, _: &Request) -> Outcome {
        let start = match self.board.hidden_memory {
            true => HIDDEN_MEMORY,
            false => self.bus.function.bar_address(4),
        };
        self.bus.local_range = start..start.saturating_add(self.board.memory_size);
        self.firmware.stage = Stage::Running;
        Ok(Reply::Immediate(0))
    }

    /// The C driver also sends this to a mem-free card, in place of DISABLE_LAM, and ignores the
    /// status.
    pub fn sys_dis(&mut self, _: &Request) -> Outcome {
        ensure!(
            self.firmware.area_pages == 0,
            Status::BadSystemState,
            "firmware is still mapped"
        );
        self.firmware.stage = Stage::Off;
        self.board
            .by_mode(Ok(Reply::None), Err(Status::BadOpcode.into()))
    }

    /// Decodes a list of pages, and checks that the card can reach both ends of each run.
    fn loans(&mut self, request: &Request) -> Result<Vec<Loan>, Refusal> {
        let decode = |at| {
            let (icm, word) = (request.inbox.u64(at), request.inbox.u64(at + 8));
            let (address, order) = (word - word % PAGE, word % PAGE);
            ensure!(
                order < 20,
                "entry {word:#x} has reserved bits, or too large a size"
            );
            let size = PAGE << order;
            ensure!(
                address % size == 0,
                "{address:#x} is not aligned to its size, {size:#x}"
            );
            ensure!(icm % PAGE == 0, "ICM address {icm:#x} is not a page");
            for end in [address, address + (size - 1)] {
                self.bus.read(request.name, end, &mut [0])?;
            }
            Ok(Loan {
                icm,
                address,
                pages: 1 << order,
            })
        };
        (0..request.inbox.0.len()).step_by(16).map(decode).collect()
    }

    fn count_pages(&mut self, request: &Request) -> Result<u64, Refusal> {
        let loans = self.loans(request)?;
        ensure!(
            self.board.is_lenient || loans.iter().all(|loan| loan.icm == 0),
            "these pages take no ICM address"
        );
        Ok(loans.iter().map(|loan| loan.pages).sum())
    }

    pub fn map_fa(&mut self, request: &Request) -> Outcome {
        self.firmware.area_pages += self.count_pages(request)?;
        Ok(Reply::None)
    }

    pub fn run_fw(&mut self, _: &Request) -> Outcome {
        let pages = self.firmware.area_pages;
        ensure!(
            pages >= FIRMWARE_AREA_PAGES.into(),
            Status::BadSystemState,
            "only {pages} pages"
        );
        self.firmware.stage = Stage::Running;
        Ok(Reply::None)
    }

    pub fn unmap_fa(&mut self, _: &Request) -> Outcome {
        if self.firmware.auxiliary_pages != 0 {
            self.bus
                .complain("UNMAP_FA: auxiliary ICM is still mapped".into());
        }
        self.firmware.area_pages = 0;
        self.firmware.stage = Stage::Off;
        Ok(Reply::None)
    }

    pub fn set_icm_size(&mut self, request: &Request) -> Outcome {
        ensure!(
            request.input <= MAX_ICM_SIZE,
            Status::ExceedsLimit,
            "{:#x} bytes",
            request.input
        );
        self.firmware.icm_size = request.input;
        Ok(Reply::Immediate(auxiliary_pages(request.input)))
    }

    pub fn map_icm_aux(&mut self, request: &Request) -> Outcome {
        self.firmware.auxiliary_pages += self.count_pages(request)?;
        Ok(Reply::None)
    }

    pub fn unmap_icm_aux(&mut self, _: &Request) -> Outcome {
        if !self.bus.icm.is_empty() {
            self.bus.complain(format!(
                "UNMAP_ICM_AUX: {} pages of ICM are left",
                self.bus.icm.len()
            ));
        }
        self.bus.icm.clear();
        self.firmware.auxiliary_pages = 0;
        Ok(Reply::None)
    }

    /// iPXE leaves the UAR context table out of SET_ICM_SIZE, and puts it behind the rest.
    fn icm_end(&self) -> u64 {
        self.firmware.icm_size + self.board.by_rules(0, 2 * DOORBELL_BAR_SIZE)
    }

    /// The C driver maps a process's doorbell page again whenever it comes back into use, so a
    /// page may be mapped over, unless a context lies in it.
    pub fn map_icm(&mut self, request: &Request) -> Outcome {
        ensure!(
            self.firmware.auxiliary_pages >= auxiliary_pages(self.firmware.icm_size),
            Status::BadSystemState,
            "too little auxiliary ICM is mapped"
        );
        let loans = self.loans(request)?;
        let is_gap = |pair: &[Loan]| pair[1].icm.wrapping_sub(pair[0].icm) != pair[0].pages * PAGE;
        self.counters.map_icm_gaps += u64::from(loans.windows(2).any(is_gap));
        for Loan {
            icm,
            address,
            pages,
        } in loans
        {
            ensure!(
                icm.saturating_add(pages * PAGE) <= self.icm_end(),
                "{icm:#x} runs past the end of ICM"
            );
            for page in 0..pages {
                self.check_unheld(icm / PAGE + page)?;
                self.bus
                    .icm
                    .insert(icm / PAGE + page, address + page * PAGE);
            }
        }
        Ok(Reply::None)
    }

    /// The C driver always unmaps 256 KiB of a table, however small, so pages may be missing.
    pub fn unmap_icm(&mut self, request: &Request) -> Outcome {
        let (first, count) = (request.input / PAGE, u64::from(request.modifier));
        ensure!(
            request.input % PAGE == 0 && request.input < self.icm_end(),
            "{:#x} is not a page of ICM",
            request.input
        );
        for page in first..(first + count).min(self.icm_end().div_ceil(PAGE)) {
            self.check_unheld(page)?;
            self.bus.icm.remove(&page);
        }
        Ok(Reply::None)
    }

    fn check_unheld(&mut self, page: u64) -> Result<(), Refusal> {
        if self.chip.holdings.holds_page(page) {
            self.reclaim_entries_in(page)?;
        }
        ensure!(
            !self.chip.holdings.holds_page(page),
            Status::BadResourceState,
            "a live object needs the ICM at {:#x}",
            page * PAGE
        );
        Ok(())
    }

    pub fn init_hca(&mut self, request: &Request) -> Outcome {
        let inbox = &request.inbox;
        inbox.check_reserved(&[INIT_HCA, self.board.by_rules(&[], LENIENT_INIT_HCA)].concat())?;
        let implied = self.board.by_rules(0, INIT_FLAGS);
        let offered = if self.board.has_checksums {
            CHECKSUM_FLAGS
        } else {
            0
        };
        let flags = inbox.u32(0x14);
        ensure!(
            [INIT_FLAGS, INIT_FLAGS | offered].contains(&((flags & !BIG_ENDIAN_HOST) | implied)),
            "flags {flags:#x}"
        );
        ensure!(
            (flags & BIG_ENDIAN_HOST != 0) == self.board.has_big_endian_host,
            "flags {flags:#x} give the wrong byte order for this host"
        );
        let memory = match self.board.is_mem_free() {
            true => 0..self.icm_end(),
            false => self.bus.local_range.start..self.bus.local_range.end - TAVOR_FIRMWARE_SIZE,
        };
        for at in BASES {
            ensure!(
                inbox.u64(at) < 1 << 63,
                "the table at offset {at:#x} lies in no memory"
            );
        }
        let mut layout = self.layout(inbox);
        layout.check_uars()?;
        layout.srqs.is_unmapped = self.lacks_srq_table(&layout);
        ensure!(
            !layout.fast_keys || self.board.model == Model::Mt25204,
            "only the MT25204 has fast keys"
        );
        let largest = multicast::ENTRY_SIZE.ilog2();
        ensure!(
            (self.board.by_rules(largest, 6)..=largest).contains(&inbox.u32(0xd0)),
            "the size of a multicast entry"
        );
        ensure!(
            (1..=layout.groups.entries).contains(&layout.group_hash_size.into()),
            "the multicast hash table is empty, or larger than the whole table"
        );
        ensure!(
            layout.eqs.entries <= 64
                && layout.srqs.entries <= 1024
                && layout.groups.entries <= 1 << 16,
            Status::ExceedsLimit,
            "too many EQs, SRQs or multicast entries"
        );

        let Layout {
            qps,
            extended_qps,
            cqs,
            srqs,
            eqs,
            regions,
            groups,
            doorbell_records,
            ..
        } = layout;
        let mut tables = vec![
            qps,
            extended_qps,
            cqs,
            srqs,
            eqs,
            regions,
            groups,
            doorbell_records,
        ];
        tables.retain(|table| table.entries != 0);
        tables.sort_by_key(|table| table.base);
        let mut free = memory.start;
        for table in tables {
            let (name, range) = (table.name, table.range());
            ensure!(
                range.start >= free && range.end <= memory.end,
                "the {name} table, {range:#x?}, overlaps another or leaves context memory"
            );
            ensure!(
                range.start % (range.end - range.start) == 0,
                "the {name} table is not aligned to its size"
            );
            // Firmware sets its own entries up now.
            let reserved = u64::from(table.reserved.min(table.entries)) * table.entry_size;
            if !table.is_unmapped {
                self.bus.read_context(name, table.base, reserved as usize)?;
            }
            free = range.end;
        }
        self.chip.layout = layout;
        self.clear_groups()?;
        self.firmware.has_cleared_errors = true;
        self.firmware.stage = Stage::Open;
        Ok(Reply::None)
    }

    /// The C driver rounds a table's size down to pages of the host. With pages of 64 KiB it
    /// therefore maps nothing of the SRQ table, which has 32 KiB.
    fn lacks_srq_table(&self, layout: &Layout) -> bool {
        let table = layout.srqs.range();
        self.board.is_mem_free()
            && (1..layout.uar_size()).contains(&(table.end - table.start))
            && !self.bus.icm.contains_key(&(table.start / PAGE))
    }

    fn layout(&self, inbox: &Block) -> Layout {
        let table = |name, base, log_entries, entry_size, log_reserved: Option<u8>| Table {
            name,
            base: inbox.u64(base) & !0xff,
            entries: 1 << (inbox.u8(log_entries) & 0x1f),
            entry_size,
            reserved: log_reserved.map_or(0, |log| 1 << log),
            is_unmapped: false,
        };
        let only_if = |present: bool, table| if present { table } else { Table::default() };
        let extended_size = self.extended_qp_size().into();
        let records = table(
            "doorbell record",
            0x138,
            0x12a,
            PAGE << inbox.u8(0x129),
            None,
        );
        let reserved_translations = self.board.by_mode(64, 8) << log_reserved::TRANSLATIONS;
        // In Tavor mode the reserve is counted in segments, which may be smaller than 64 bytes.
        let smaller = (inbox.u8(0xf9) as i8).clamp(-2, 0).unsigned_abs();
        Layout {
            qps: table("QP", 0x30, 0x37, 256, Some(log_reserved::QPS)),
            extended_qps: table(
                "extended QP",
                0x60,
                0x37,
                extended_size,
                Some(log_reserved::QPS),
            ),
            cqs: table("CQ", 0x50, 0x57, 64, Some(log_reserved::CQS)),
            srqs: only_if(
                self.has_srqs(),
                table("SRQ", 0x48, 0x4f, 32, Some(log_reserved::SRQS)),
            ),
            eqs: table(
                "EQ",
                0x80,
                0x87,
                64,
                self.board.by_rules(Some(log_reserved::EQS), None),
            ),
            regions: table("region", 0xf0, 0xfb, 64, Some(log_reserved::REGIONS)),
            groups: table("multicast", 0xc0, 0xdb, 1 << inbox.u32(0xd0), None),
            doorbell_records: only_if(self.board.is_mem_free(), records),
            uar_order: inbox.u8(0x12b),
            group_hash_size: inbox.u16(0xd6),
            translations: inbox.u64(0x100) + (reserved_translations >> smaller),
            responder_buffers: inbox.u64(0x90),
            fast_keys: inbox.u32(0x0c) != 0,
            checksums: inbox.u32(0x14) & CHECKSUM_FLAGS != 0,
            bases: BASES.map(|at| inbox.u64(at) & !0xff),
        }
    }

    /// Variant 1 is for a driver that has given up on its objects. iPXE leaves its region.
    pub fn close_hca(&mut self, cx: &mut Context<'_>, request: &Request) -> Outcome {
        self.reclaim_entries();
        let may_stay = self.board.by_rules(0, self.regions());
        if request.variant == 0 && self.objects() != may_stay {
            let kinds = ["eqs", "cqs", "srqs", "qps", "regions"];
            let left = kinds.map(|kind| format!("{} {kind}", self.counter(kind).unwrap_or(0)));
            self.bus
                .complain(format!("CLOSE_HCA: the card still has {}", left.join(", ")));
        }
        self.close(cx);
        self.firmware.stage = Stage::Running;
        Ok(Reply::None)
    }
}
