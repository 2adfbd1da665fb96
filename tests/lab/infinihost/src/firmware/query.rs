// SPDX-License-Identifier: GPL-2.0

//! What firmware says about itself and the card.

use super::startup::{FIRMWARE_AREA_PAGES, MAX_ICM_SIZE, TAVOR_FIRMWARE_SIZE};
use super::{Outcome, Reply, Request, Status, ensure};
use crate::block::Block;
use crate::board::{GIDS, MTU_2048, PKEYS, Srqs};
use crate::bus::PAGE;
use crate::card::Card;
use crate::registers::{
    CLEAR_INTERRUPT, COMMAND_DOORBELL, COMMAND_UAR, EQ_ARM, EQ_CONSUMER, ERROR_BUFFER,
    ERROR_BUFFER_WORDS,
};
use crate::tables::log_reserved;
use crate::{cq, ports};

const FEATURES: u32 = 0x0037_0347;
const FEATURE_SRQ: u32 = 1 << 6;
const FEATURE_CHECKSUM: u32 = 1 << 7;
const LOG_SRQS: u8 = 10;

impl Card {
    pub fn query_fw(&mut self, _: &Request) -> Outcome {
        let registers = self.bus.function.bar_address(0);
        let [major, minor, subminor] = self.board.firmware;
        let mut out = Block::zeroed(0x100);
        out.set_u16(0x02, major);
        out.set_u16(0x04, subminor);
        out.set_u16(0x06, minor);
        out.set_u8(0x0f, self.board.log_commands_in_flight());
        out.set_u64(0x30, registers + ERROR_BUFFER);
        out.set_u32(0x38, ERROR_BUFFER_WORDS);
        if self.board.is_mem_free() {
            out.set_u16(0x00, FIRMWARE_AREA_PAGES);
            out.set_u64(0x20, registers + CLEAR_INTERRUPT);
            out.set_u64(0x40, registers + EQ_ARM);
            out.set_u64(0x48, registers + EQ_CONSUMER);
            // Commands by doorbell: seen on the MT25204, assumed for the MT25208.
            out.set_u32(0x10, 1);
            (0..8).for_each(|word| out.set_u16(0x50 + 2 * word, COMMAND_DOORBELL as u16));
            out.set_u64(0x60, self.bus.function.bar_address(2) + COMMAND_UAR * PAGE);
        } else {
            let end = self.bus.local_range.end;
            out.set_u64(0x20, end.wrapping_sub(TAVOR_FIRMWARE_SIZE));
            out.set_u64(0x28, end.wrapping_sub(1));
        }
        for unused in [0x14..0x20, 0x3c..0x40, 0x68..0x100] {
            self.quirks.litter_range(&mut out, unused);
        }
        Ok(Reply::Mailbox(out))
    }

    pub fn query_ddr(&mut self, _: &Request) -> Outcome {
        Ok(memory(
            self.bus.local_range.start,
            self.board.memory_size,
            self.board.hidden_memory,
        ))
    }

    /// A mem-free card's own memory is hidden, and the model makes no use of it.
    pub fn enable_lam(&mut self, _: &Request) -> Outcome {
        match self.board.local_memory {
            true => Ok(memory(0, self.board.memory_size, true)),
            false => Err(Status::NoLocalMemory.into()),
        }
    }

    pub fn has_srqs(&self) -> bool {
        let configured = self.board.srqs == Srqs::On;
        self.firmware.srq_override.unwrap_or(configured)
    }

    /// Overrides the settings in flash memory. The model has no other number of SRQs to offer.
    pub fn mod_stat_cfg(&mut self, request: &Request) -> Outcome {
        const MODIFY_SRQS: u32 = 1 << 7;
        const SRQS_ON: u32 = 1 << 6;
        const LOG_COUNT: u32 = 0x1f;

        if self.board.srqs == Srqs::Absent {
            return Err(Status::BadOpcode.into());
        }
        let inbox = &request.inbox;
        inbox.check_reserved(&[(0, MODIFY_SRQS | SRQS_ON | LOG_COUNT)])?;
        if inbox.u32(0) & MODIFY_SRQS != 0 {
            let (is_on, log_count) = (inbox.u32(0) & SRQS_ON != 0, inbox.field(0, LOG_COUNT));
            ensure!(
                !is_on || log_count == u32::from(LOG_SRQS),
                "2^{log_count} SRQs, not 2^{LOG_SRQS}"
            );
            self.firmware.srq_override = Some(is_on);
        }
        Ok(Reply::None)
    }

    pub fn query_dev_lim(&mut self, _: &Request) -> Outcome {
        let board = &self.board;
        let mut out = Block::zeroed(0x100);
        let log_work_requests = board.by_mode(16, 14);
        let segments = (board.descriptor_size() / 16 - 1) as u8;
        // Sizes are powers of two, unless they say otherwise.
        for (at, value) in [
            (0x10, log_work_requests), // In an SRQ.
            (0x11, log_work_requests), // In a QP.
            (0x12, log_reserved::QPS),
            (0x13, 24), // QPs.
            (0x14, log_reserved::SRQS << 4),
            (0x15, LOG_SRQS),
            (0x19, cq::LOG_MAX_ENTRIES),
            (0x1a, log_reserved::CQS),
            (0x1b, 24),                   // CQs.
            (0x1c, board.by_mode(0, 24)), // Entries of an EQ; assumed.
            (0x1d, 24),                   // Regions; assumed.
            (0x1e, 0),                    // Reserved EQs, as a count.
            (0x1f, 6),                    // EQs.
            (0x20, log_reserved::TRANSLATIONS << 4),
            (0x21, 30), // The size of a region; assumed, and not used by any driver.
            (0x22, log_reserved::REGIONS),
            (0x23, 24),                   // Translation segments; assumed.
            (0x27, board.by_mode(24, 0)), // Address vectors; assumed.
            (0x29, 7),                    // Reads outstanding as requester.
            (0x2b, 7),                    // As responder; assumed.
            (0x2f, 26),                   // On the whole card; assumed.
            (0x35, 15),                   // Acknowledgement delay.
            (0x36, (MTU_2048 << 4) | ports::WIDTHS),
            (0x37, (board.vl_cap() << 4) | board.ports()),
            (0x3b, GIDS.ilog2() as u8),
            (0x3d, 0xf), // A bit for each static rate; assumed.
            (0x3f, PKEYS.ilog2() as u8),
            (0x48, 1 << 4), // One reserved UAR.
            (0x49, 3),      // Mebibytes of UARs.
            (0x4b, 12),     // The smallest page.
            (0x51, segments),
            (0x55, board.by_mode(0, segments)),
            (0x61, 6),                        // QPs in a multicast group; assumed.
            (0x63, 13),                       // Multicast groups.
            (0x64, board.by_mode(0, 4 << 4)), // The count of reserved PDs.
            (0x65, board.by_mode(24, 23)),    // PDs.
        ] {
            out.set_u8(at, value);
        }
        // Sizes in bytes.
        for (at, value) in [
            (0x52, board.descriptor_size()),
            (0x56, board.by_mode(0, board.descriptor_size())),
            (0x80, 256), // EE context; assumed.
            (0x82, 256), // QP.
            (0x84, 32),  // Extended EE context; assumed.
            (0x86, self.extended_qp_size()),
            (0x88, 64),                   // EQ.
            (0x8a, 64),                   // CQ.
            (0x8c, 32),                   // SRQ.
            (0x8e, 32),                   // A UAR's scratch space.
            (0x90, board.by_mode(0, 8)),  // Translation.
            (0x92, board.by_mode(0, 64)), // Region.
        ] {
            out.set_u16(at, value);
        }
        out.set_u32(0x44, FEATURES);
        out.set_field(0x44, FEATURE_SRQ, self.has_srqs().into());
        out.set_field(0x44, FEATURE_CHECKSUM, board.has_checksums.into());
        out.set_u64(0xa0, board.by_mode(0, MAX_ICM_SIZE));
        for unused in [
            0x00..0x10,
            0x40..0x44,
            0x4c..0x50,
            0x58..0x60,
            0x68..0x80,
            0xa8..0x100,
        ] {
            self.quirks.litter_range(&mut out, unused);
        }
        Ok(Reply::Mailbox(out))
    }

    /// Worked out from the totals of context memory that real cards have logged.
    pub fn extended_qp_size(&self) -> u16 {
        self.board.by_mode(32, 64)
    }

    pub fn query_adapter(&mut self, _: &Request) -> Outcome {
        const VENDOR_DATA: usize = 0x20;
        const TOPSPIN_SIGNATURE: u16 = 0x05ad;

        let board = &self.board;
        let mut out = Block::zeroed(0x100);
        if !board.is_mem_free() {
            out.set_u32(0x00, board.vendor.into());
            out.set_u32(0x04, board.device.into());
            out.set_u32(0x08, board.revision.into());
        }
        out.set_u8(0x10, board.inta_pin());
        self.quirks
            .litter_range(&mut out, board.by_mode(0x0c, 0)..0x10);
        if board.is_topspin() {
            out.set_u16(VENDOR_DATA, TOPSPIN_SIGNATURE);
            out.set_u16(VENDOR_DATA + 0xde, TOPSPIN_SIGNATURE);
            out.set(VENDOR_DATA + 0x20, board.board_id.as_bytes());
        } else {
            // Each word of the text has its bytes reversed.
            for (index, byte) in board.board_id.bytes().enumerate() {
                out.set_u8(VENDOR_DATA + 0xd0 + (index ^ 3), byte);
            }
        }
        Ok(Reply::Mailbox(out))
    }
}

fn memory(start: u64, size: u64, hidden: bool) -> Reply {
    let mut out = Block::zeroed(0x100);
    out.set_u64(0x00, start);
    out.set_u64(0x08, start + size - 1);
    out.set_u8(0x13, u8::from(hidden) << 4);
    Reply::Mailbox(out)
}
