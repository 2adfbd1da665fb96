// SPDX-License-Identifier: GPL-2.0

//! What `lab stat` reads.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use fabric::Help;

use crate::board::help;
use crate::card::Card;
use crate::firmware;

/// The counters. Totals run from the start of the lab, across resets.
pub const COUNTERS: &[Help] = help! {
    "commands" "" "firmware commands received; commands.NAME counts one kind";
    "doorbell-commands" "" "those that came through the doorbell page";
    "slow-commands" "" "those that the card chose not to run at once";
    "resets" "" "writes to the reset register";
    "power-ups" "" "returns from D3hot, each of which loses the card's state";
    "reset-wait" "" "host milliseconds from the last reset to the next access to a BAR";
    "register-reads" "" "reads of any BAR";
    "register-writes" "" "writes to any BAR";
    "interrupts" "" "interrupts raised";
    "lost-interrupts" "" "interrupts withheld by a fault";
    "events" "" "entries written to any EQ";
    "reregister-eqes" "" "those of type 0x16";
    "async-eq-entries" "" "the size of the EQ that takes port events";
    "eq-wraps" "" "times that this EQ has wrapped";
    "eq-overruns" "" "times that an EQ was full";
    "completions" "" "entries written to any CQ";
    "cq-overruns" "" "times that a CQ was full";
    "nops" "" "NOP work requests fetched";
    "sends-with-invalidate" "" "packets received that ask for an R_Key to be invalidated";
    "checksums-made" "" "TCP and UDP checksums that the card has filled in";
    "bad-checksums" "" "wrong ones that it has received";
    "icm-pages" "" "4 KiB pages of ICM now mapped";
    "icm-pages.mgm" "" "those in the multicast table";
    "icm-pages.rdb" "" "those in the table of responder buffers";
    "srq-table-unmapped" "" "1 if INIT_HCA found no ICM for an SRQ table that is smaller than a page of the host";
    "uar-size" "" "bytes in a UAR, as INIT_HCA has set it";
    "map-icm-gaps" "" "MAP_ICM commands that were not for one consecutive range";
    "firmware-pages" "" "pages now lent through MAP_FA and MAP_ICM_AUX";
    "eqs" "" "EQs that the card now owns";
    "cqs" "" "CQs that the card now owns";
    "srqs" "" "SRQs that the card now owns";
    "qps" "" "QPs that are not in Reset";
    "regions" "" "MPT entries that are open, or marked and not yet synced";
    "objects" "" "the sum of the last five";
    "direct-keys" "" "keys that the host has written into the MPT and the card has used";
    "idle-mpt-writes" "" "Tavor mode: writes of an MPT entry's rights or page size that changed nothing";
    "stale-key-uses" "" "times that the cache has supplied a key that had left the MPT";
    "multicast-members" "" "attachments of QPs to multicast groups";
    "newest-cq" "" "the number of the CQ last given to the card";
    "newest-srq" "" "the number of the SRQ last given to the card";
    "newest-qp" "" "the number of the QP that last left Reset";
    "newest-region-pages" "" "the translation entries of the region last given to the card";
    "faults-pending" "" "armed command faults, and injected entries that are yet to be written";
    "bus-master" "" "1 while the card may do DMA";
    "intx-disabled" "" "1 while the PCI command register masks INTx";
    "read-request-size" "" "the largest PCI read request, in bytes";
};

#[derive(Default)]
pub struct Counters {
    /// By opcode.
    pub commands: HashMap<u16, u64>,
    pub doorbell_commands: u64,
    pub slow_commands: u64,
    pub map_icm_gaps: u64,
    pub checksums_made: u64,
    pub bad_checksums: u64,
    pub resets: u64,
    /// When the card was reset, until its next access.
    pub reset_at: Option<Instant>,
    pub reset_wait: Duration,
    pub register_reads: u64,
    pub register_writes: u64,
    pub interrupts: u64,
    pub lost_interrupts: u64,
    pub events: u64,
    pub reregister_events: u64,
    pub eq_overruns: u64,
    pub completions: u64,
    pub cq_overruns: u64,
    pub nops: u64,
    pub sends_with_invalidate: u64,
    pub direct_keys: u64,
    pub idle_mpt_writes: u64,
    pub stale_key_uses: u64,
    pub newest_cq: u32,
    pub newest_srq: u32,
    pub newest_qp: u32,
    pub newest_region_pages: u64,
}

impl Card {
    pub fn counter(&self, name: &str) -> Option<u64> {
        let (counters, chip) = (&self.counters, &self.chip);
        if let Some(command) = name.strip_prefix("commands.") {
            let count = counters.commands.get(&firmware::opcode_of(command)?);
            return Some(count.copied().unwrap_or(0));
        }
        let asynchronous = chip.events.asynchronous();
        Some(match name {
            "commands" => counters.commands.values().sum(),
            "doorbell-commands" => counters.doorbell_commands,
            "slow-commands" => counters.slow_commands,
            "resets" => counters.resets,
            "power-ups" => self.bus.function.power_ups(),
            "reset-wait" => counters.reset_wait.as_millis() as u64,
            "register-reads" => counters.register_reads,
            "register-writes" => counters.register_writes,
            "interrupts" => counters.interrupts,
            "lost-interrupts" => counters.lost_interrupts,
            "events" => counters.events,
            "reregister-eqes" => counters.reregister_events,
            "async-eq-entries" => asynchronous.map_or(0, |eq| eq.ring.size.into()),
            "eq-wraps" => asynchronous.map_or(0, |eq| (eq.producer / eq.ring.size).into()),
            "eq-overruns" => counters.eq_overruns,
            "completions" => counters.completions,
            "cq-overruns" => counters.cq_overruns,
            "nops" => counters.nops,
            "sends-with-invalidate" => counters.sends_with_invalidate,
            "icm-pages" => self.bus.icm.len() as u64,
            "icm-pages.mgm" => self.pages_of_table(chip.layout.groups.base),
            "icm-pages.rdb" => self.pages_of_table(chip.layout.responder_buffers),
            "srq-table-unmapped" => chip.layout.srqs.is_unmapped.into(),
            "uar-size" => chip.layout.uar_size(),
            "map-icm-gaps" => counters.map_icm_gaps,
            "checksums-made" => counters.checksums_made,
            "bad-checksums" => counters.bad_checksums,
            "firmware-pages" => self.firmware.area_pages + self.firmware.auxiliary_pages,
            "eqs" => chip.events.len() as u64,
            "cqs" => chip.cqs.len() as u64,
            "srqs" => chip.srqs.len() as u64,
            "qps" => chip.qps.len() as u64,
            "regions" => self.regions() as u64,
            "objects" => self.objects() as u64,
            "direct-keys" => counters.direct_keys,
            "idle-mpt-writes" => counters.idle_mpt_writes,
            "stale-key-uses" => counters.stale_key_uses,
            "multicast-members" => self.group_members() as u64,
            "newest-cq" => counters.newest_cq.into(),
            "newest-srq" => counters.newest_srq.into(),
            "newest-qp" => counters.newest_qp.into(),
            "newest-region-pages" => counters.newest_region_pages,
            "faults-pending" => self.faults.pending() + self.firmware.late_commands() as u64,
            "bus-master" => self.bus.function.is_bus_master().into(),
            "intx-disabled" => self.bus.function.is_intx_disabled().into(),
            "read-request-size" => self.bus.function.read_request_size().into(),
            _ => return None,
        })
    }
}
