// SPDX-License-Identifier: GPL-2.0

//! Dividing the card's context memory among its tables.

use super::{
    chip::{Chip, Mode},
    firmware::{Feature, Limits, ICM_PAGE},
};
use core::{cmp::Reverse, ops::Range};
use mad::{Block, Field};

/// EQs that the driver asks for: as many as one word of the arm register covers.
pub(crate) const EQS: u32 = 32;
/// Protection domains. They take no memory.
pub(crate) const PDS: u32 = 1 << 15;
/// The bytes of doorbell records that each UAR has on a mem-free card.
pub(crate) const UARC_BYTES: u32 = 1 << 18;
/// The bytes of one MTT entry.
pub(crate) const MTT_BYTES: u32 = 8;

const RDB_BYTES: u32 = 32;
const MGM_BYTES: u32 = 256;
const UDAV_BYTES: u32 = 32;

/// A table in context memory. Tables of equal size are laid out in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Table {
    Qp,
    /// End-to-end contexts, for the reliable datagram service that Linux does not offer.
    Eec,
    Srq,
    Cq,
    Eqp,
    Eeec,
    Eq,
    /// The state of incoming RDMA reads and atomics (RDB), with one entry for each QP.
    Rdb,
    /// Multicast groups: a hash table, then as many overflow entries.
    Mgm,
    /// Memory regions (MPT).
    Mpt,
    /// Segments of page addresses (MTT).
    Mtt,
    UarScratch,
    /// Address vectors, in Tavor mode.
    Udav,
    /// Doorbell records, on a mem-free card.
    Uarc,
}

const TABLES: usize = Table::Uarc as usize + 1;

/// The tables whose size the administrator chooses, and by which module parameter.
const PARAMETERS: [(Table, &str); 7] = [
    (Table::Rdb, "rdb_per_qp or num_qp"),
    (Table::Udav, "num_udav"),
    (Table::Mgm, "num_mcg"),
    (Table::Cq, "num_cq"),
    (Table::Mpt, "num_mpt"),
    (Table::Qp, "num_qp"),
    (Table::Mtt, "num_mtt"),
];

impl Table {
    /// The module parameter that sets the table's size, if one does.
    pub(crate) fn parameter(self) -> Option<&'static str> {
        let found = PARAMETERS.iter().find(|(table, _)| *table == self);
        found.map(|&(_, name)| name)
    }
}

/// The sizes that the administrator asks for. The counts are powers of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TableSizes {
    pub(crate) qps: u32,
    pub(crate) rdb_per_qp: u32,
    pub(crate) cqs: u32,
    pub(crate) mgms: u32,
    pub(crate) mpts: u32,
    pub(crate) mtt_segments: u32,
    pub(crate) udavs: u32,
    pub(crate) log_segment_entries: u32,
}

/// Makes a power of two of a parameter's `value`.
pub(crate) fn round_count(value: i32, default: i32) -> i32 {
    match u32::try_from(value) {
        Ok(count @ 1..) => count.min(1 << 30).next_power_of_two() as i32,
        _ => default,
    }
}

/// The most MTT segments that the driver manages.
pub(crate) const MAX_SEGMENTS: u32 = 1 << 26;

/// How many MTT segments of 2^`log_entries` pages let processes register twice the host's `pages`,
/// although they may not use the last 1/`kernel_share` of the table. `None` if too many.
///
/// A region takes a power of two of segments, so one that is just over a power of two needs twice
/// its share.
pub(crate) fn segments_for_ram(pages: u64, log_entries: u32, kernel_share: u32) -> Option<u32> {
    let for_processes = pages.saturating_mul(4).div_ceil(1 << log_entries);
    let all = for_processes.saturating_add(for_processes / u64::from(kernel_share - 1));
    let count = u32::try_from(all.checked_next_power_of_two()?).ok()?;
    (count <= MAX_SEGMENTS).then_some(count)
}

/// Why a [`TableSizes`] cannot be met.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ProfileError {
    /// The count of this parameter leaves nothing beside what the firmware reserves, or does not
    /// fit its field.
    Count(&'static str),
    /// The tables are larger than the card's context memory. The parameter `largest` takes most.
    Memory {
        needed: u64,
        available: u64,
        largest: &'static str,
    },
}

/// The place and layout of one table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Extent {
    pub(crate) base: u64,
    pub(crate) bytes: u64,
    pub(crate) count: u32,
    pub(crate) entry: u32,
}

impl Extent {
    /// The address of entry `index`.
    pub(crate) fn address(&self, index: u32) -> u64 {
        self.base
            .wrapping_add(u64::from(index) * u64::from(self.entry))
    }

    /// How much of the table a mem-free card is lent memory for: the card's pages that hold
    /// entries. For a small table that is less than [`Self::bytes`], which counts the host's pages.
    pub(crate) fn backed_bytes(&self) -> u64 {
        (u64::from(self.count) * u64::from(self.entry)).next_multiple_of(ICM_PAGE as u64)
    }

    fn log_count(&self) -> u32 {
        self.count.checked_ilog2().unwrap_or(0)
    }
}

/// The layout of context memory.
#[derive(Clone, Debug)]
pub(crate) struct Profile {
    extents: [Extent; TABLES],
    mode: Mode,
    page: u32,
    /// The sum of the tables' sizes.
    pub(crate) bytes: u64,
    pub(crate) rdb_per_qp: u32,
    /// MTT segments at the start of their table that belong to the firmware.
    pub(crate) reserved_segments: u32,
    /// The first of the four QPs that serve as QP0 and QP1 of the two ports.
    pub(crate) first_special_qp: u32,
    /// Whether keys are shaped for Sinai's faster look-up.
    pub(crate) fast_keys: bool,
}

impl core::ops::Index<Table> for Profile {
    type Output = Extent;

    fn index(&self, table: Table) -> &Extent {
        &self.extents[table as usize]
    }
}

fn largest_parameter(extents: &[Extent; TABLES]) -> &'static str {
    let bytes = |(table, _): &&(Table, _)| extents[*table as usize].bytes;
    PARAMETERS.iter().max_by_key(bytes).map_or("", |it| it.1)
}

impl Profile {
    /// Lays the tables out in `memory`, for a host whose pages have `page` bytes.
    #[inline(never)]
    pub(crate) fn plan(
        chip: Chip,
        limits: &Limits,
        wanted: &TableSizes,
        memory: Range<u64>,
        page: u32,
    ) -> Result<Self, ProfileError> {
        let mode = chip.mode();
        let reserved = &limits.reserved;
        let uars = (limits.uar_bytes / u64::from(page)) as u32;
        let first_special_qp = reserved.qps.next_multiple_of(2);

        let segment = MTT_BYTES << wanted.log_segment_entries;
        let (segment, reserved_segments, udavs, records) = match mode {
            // INIT_HCA has no way to say that a segment is smaller than 64 bytes.
            Mode::Tavor => (segment.max(64), reserved.mtts, wanted.udavs, 0),
            Mode::MemFree => {
                // The firmware's entries and the driver's must not share a cache line.
                let bytes = (reserved.mtts * MTT_BYTES).next_multiple_of(64);
                (
                    segment,
                    ((bytes - 1) >> segment.trailing_zeros()) + 1,
                    0,
                    UARC_BYTES,
                )
            }
        };

        let check = |name, count: u32, above, most| {
            let fits = count > above && count <= most && count.is_power_of_two();
            fits.then_some(()).ok_or(ProfileError::Count(name))
        };
        let firmwares_segments = reserved_segments.next_power_of_two();
        check("num_qp", wanted.qps, first_special_qp + 4, 1 << 24)?;
        check("rdb_per_qp", wanted.rdb_per_qp, 0, 128)?;
        check("num_cq", wanted.cqs, reserved.cqs, 1 << 24)?;
        check("num_mcg", wanted.mgms, 1, 1 << 16)?;
        check("num_mpt", wanted.mpts, reserved.mpts, 1 << 24)?;
        check(
            "num_mtt",
            wanted.mtt_segments,
            firmwares_segments,
            MAX_SEGMENTS,
        )?;
        check("the number of UARs", uars, reserved.uars + 1, 1 << 24)?;
        check("the number of EQs", EQS, reserved.eqs + 2, EQS)?;

        let sizes = &limits.entry;
        let mut extents = [Extent::default(); TABLES];
        for (table, count, entry) in [
            (Table::Qp, wanted.qps, sizes.qp),
            (Table::Srq, limits.srqs, sizes.srq),
            (Table::Cq, wanted.cqs, sizes.cq),
            (Table::Eqp, wanted.qps, sizes.eqp),
            (Table::Eq, EQS, sizes.eq),
            (Table::Rdb, wanted.qps, wanted.rdb_per_qp * RDB_BYTES),
            (Table::Mgm, wanted.mgms, MGM_BYTES),
            (Table::Mpt, wanted.mpts, sizes.mpt),
            (Table::Mtt, wanted.mtt_segments, segment),
            (Table::UarScratch, uars, sizes.uar_scratch),
            (Table::Udav, udavs, UDAV_BYTES),
            (Table::Uarc, uars, records),
        ] {
            let bytes = u64::from(count) * u64::from(entry);
            extents[table as usize] = Extent {
                base: 0,
                bytes,
                count,
                entry,
            };
        }
        if mode == Mode::MemFree {
            for extent in &mut extents {
                extent.bytes = extent.bytes.max(1).next_multiple_of(page.into());
            }
        }

        // The card needs each table aligned to its size. Their sizes are powers of two, so laying
        // out the largest first achieves that.
        let mut order: [usize; TABLES] = core::array::from_fn(|i| i);
        order.sort_unstable_by_key(|&i| (Reverse(extents[i].bytes), i));
        let needed = extents.iter().map(|extent| extent.bytes).sum();
        let available = memory.end.saturating_sub(memory.start);
        if needed > available {
            return Err(ProfileError::Memory {
                needed,
                available,
                largest: largest_parameter(&extents),
            });
        }
        let mut next = memory.start;
        for i in order {
            if extents[i].bytes > 0 {
                extents[i].base = next;
                next += extents[i].bytes;
            }
        }

        Ok(Self {
            extents,
            mode,
            page,
            bytes: needed,
            rdb_per_qp: wanted.rdb_per_qp,
            reserved_segments,
            first_special_qp,
            fast_keys: chip == Chip::Sinai && wanted.mpts <= 1 << 23,
        })
    }

    /// The module parameter whose table takes the most memory.
    pub(crate) fn largest_parameter(&self) -> &'static str {
        largest_parameter(&self.extents)
    }

    /// Writes the mailbox of INIT_HCA.
    pub(crate) fn describe(&self, limits: &Limits, mailbox: &mut Block<0x200>) {
        mailbox.0.fill(0);
        let checksums = if limits.has(Feature::IpChecksum) {
            0b111u32
        } else {
            0
        };
        mailbox
            .set(Field::bit(0x0c, 0), self.fast_keys)
            // Check that an address vector names the port of the QP that uses it.
            .set(Field::bit(0x14, 0), true)
            .set(Field::bit(0x14, 1), cfg!(target_endian = "big"))
            .set(Field::bits(0x14, 5, 3), checksums);

        for (table, offset) in [
            (Table::Qp, 0x30),
            (Table::Eec, 0x40),
            (Table::Srq, 0x48),
            (Table::Cq, 0x50),
            (Table::Eqp, 0x60),
            (Table::Eeec, 0x70),
            (Table::Eq, 0x80),
            (Table::Rdb, 0x90),
            (Table::Mgm, 0xc0),
            (Table::Mpt, 0xf0),
            (Table::Mtt, 0x100),
            (Table::UarScratch, 0x130),
        ] {
            mailbox.set64(offset, self[table].base);
        }
        // For the first four tables, log2 of the count goes in the lowest byte of the table's
        // address.
        for (table, offset) in [
            (Table::Qp, 0x34),
            (Table::Srq, 0x4c),
            (Table::Cq, 0x54),
            (Table::Eq, 0x84),
            (Table::Mgm, 0xd8),
            (Table::Mpt, 0xf8),
        ] {
            mailbox.set(Field::bits(offset, 7, 0), self[table].log_count());
        }
        mailbox
            .set(Field::bits(0xd0, 15, 0), MGM_BYTES.trailing_zeros())
            .set(Field::bits(0xd4, 15, 0), self.group_buckets())
            .set(
                Field::bits(0x128, 7, 0),
                (self.page / ICM_PAGE as u32).trailing_zeros(),
            );

        match self.mode {
            Mode::Tavor => {
                let segment = self[Table::Mtt].entry;
                mailbox.set(Field::bits(0xf8, 23, 16), (segment / 64).trailing_zeros())
            }
            Mode::MemFree => mailbox
                .set(
                    Field::bits(0x128, 23, 16),
                    (UARC_BYTES / ICM_PAGE as u32).trailing_zeros(),
                )
                .set(Field::bits(0x128, 15, 8), self[Table::Uarc].log_count())
                .set64(0x138, self[Table::Uarc].base),
        };
    }

    /// Every table, in the order of [`Table`].
    pub(crate) fn extents(&self) -> &[Extent] {
        &self.extents
    }

    /// The size of the multicast hash table.
    pub(crate) fn group_buckets(&self) -> u32 {
        self[Table::Mgm].count / 2
    }

    /// The card's number for QP0 or QP1 of `port`.
    pub(crate) fn special_qp(&self, general_services: bool, port: u8) -> u32 {
        self.first_special_qp + 2 * u32::from(general_services) + u32::from(port > 1)
    }
}
