// SPDX-License-Identifier: GPL-2.0

//! Module parameters.

use crate::hw::profile::{round_count, segments_for_ram, TableSizes, MAX_SEGMENTS};
use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
    time::Delta,
};

const QPS: i32 = 1 << 16;
const RDBS_PER_QP: i32 = 4;
const CQS: i32 = 1 << 16;
const MGMS: i32 = 1 << 13;
const MPTS: i32 = 1 << 17;
const MTT_SEGMENTS: i32 = 1 << 20;
const UDAVS: i32 = 1 << 15;
const FMR_SEGMENTS: i32 = 1 << 18;
const LOG_SEGMENT_ENTRIES: i32 = 3;
const MAX_LOG_SEGMENT_ENTRIES: i32 = 5;

/// The value of a parameter that has not been given, until [`correct`] has chosen one.
const NOT_GIVEN: i32 = i32::MIN;

/// The MTT segments that a card must have room for. It gets up to `num_mtt` if it has more.
static LEAST_MTT_SEGMENTS: Atomic<u32> = Atomic::new(0);

/// The most completion vectors: the card has 32 EQs, and keeps some.
const MAX_COMPLETION_VECTORS: i32 = 16;

support::module_params! {
    pub(crate) static DEBUG_LEVEL: i32 = 0, "debug_level", 0o644,
        "Log the card's limits and every firmware command if nonzero";
    pub(crate) static MSI_X: i32 = 1, "msi_x", 0o444,
        "Try MSI-X before INTx if nonzero";
    pub(crate) static TUNE_PCI: i32 = 0, "tune_pci", 0o444,
        "Raise the PCI read request size to its maximum if nonzero";
    static NUM_QP: i32 = QPS, "num_qp", 0o444,
        "Queue pairs for each adapter";
    static RDB_PER_QP: i32 = RDBS_PER_QP, "rdb_per_qp", 0o444,
        "Incoming RDMA reads and atomics that one queue pair can serve at once";
    static NUM_CQ: i32 = CQS, "num_cq", 0o444,
        "Completion queues for each adapter";
    static NUM_MCG: i32 = MGMS, "num_mcg", 0o444,
        "Multicast groups for each adapter";
    static NUM_MPT: i32 = MPTS, "num_mpt", 0o444,
        "Memory regions for each adapter";
    static NUM_MTT: i32 = NOT_GIVEN, "num_mtt", 0o444,
        "Memory translation segments for each adapter (default: enough for twice the RAM)";
    static NUM_UDAV: i32 = UDAVS, "num_udav", 0o444,
        "Address vectors in the memory of each adapter in Tavor mode";
    static FMR_RESERVED_MTTS: i32 = FMR_SEGMENTS, "fmr_reserved_mtts", 0o444,
        "Accepted for compatibility; it has no effect on 64-bit machines";
    static LOG_MTTS_PER_SEG: i32 = NOT_GIVEN, "log_mtts_per_seg", 0o444,
        "Log2 of the page addresses in a translation segment (1-5)";
    pub(crate) static FW_CMD_DOORBELL: i32 = 0, "fw_cmd_doorbell", 0o644,
        "Post firmware commands by doorbell if nonzero and the firmware can";
    pub(crate) static CATAS_RESET_DISABLE: i32 = 0, "catas_reset_disable", 0o644,
        "Leave an adapter stopped after a fatal error if nonzero";
    static CMD_TIMEOUT: i32 = 300, "cmd_timeout", 0o644,
        "Seconds after which an unanswered firmware command is a fatal error";
    pub(crate) static LARGE_PAGES: i32 = 1, "large_pages", 0o644,
        "Describe contiguous user memory to the adapter in large pages if nonzero";
    pub(crate) static FAST_REGISTRATION: i32 = 0, "fast_registration", 0o444,
        "Provide fast registration, for the NFS, NVMe and iSER clients, if nonzero";
    static NUM_COMP_VECTORS: i32 = 1, "num_comp_vectors", 0o444,
        "Completion vectors for each adapter, with MSI-X (1-16)";
}

/// Replaces every value that cannot be used, so that sysfs shows what is in effect.
// Its frame is gone by the time that the module probes its cards.
#[inline(never)]
pub(crate) fn correct() {
    macro_rules! correct {
        ($parameter:ident, $name:literal, $rule:literal, $fix:expr) => {
            let (given, fix): (i32, fn(i32) -> i32) = ($parameter.get(), $fix);
            let used = fix(given);
            if used != given {
                pr_warn!("{}={} is not {}; using {}\n", $name, given, $rule, used);
                $parameter.set(used);
            }
        };
    }
    macro_rules! counts {
        ($($parameter:ident $name:literal $default:ident,)*) => {$(
            correct!($parameter, $name, "a power of two", |given| round_count(given, $default));
        )*};
    }

    correct!(
        LOG_MTTS_PER_SEG,
        "log_mtts_per_seg",
        "from 1 to 5",
        |given| match given {
            1..=MAX_LOG_SEGMENT_ENTRIES | NOT_GIVEN => given,
            _ => LOG_SEGMENT_ENTRIES,
        }
    );
    let follows_ram = size_mtt();
    counts! {
        NUM_QP "num_qp" QPS,
        RDB_PER_QP "rdb_per_qp" RDBS_PER_QP,
        NUM_CQ "num_cq" CQS,
        NUM_MCG "num_mcg" MGMS,
        NUM_MPT "num_mpt" MPTS,
        NUM_MTT "num_mtt" MTT_SEGMENTS,
        NUM_UDAV "num_udav" UDAVS,
        FMR_RESERVED_MTTS "fmr_reserved_mtts" FMR_SEGMENTS,
    }
    let least = if follows_ram {
        MTT_SEGMENTS
    } else {
        NUM_MTT.get()
    };
    LEAST_MTT_SEGMENTS.store(least.unsigned_abs(), Relaxed);
    correct!(
        FMR_RESERVED_MTTS,
        "fmr_reserved_mtts",
        "below num_mtt",
        |given| {
            if given < NUM_MTT.get() {
                given
            } else {
                NUM_MTT.get() / 2
            }
        }
    );
    correct!(
        NUM_COMP_VECTORS,
        "num_comp_vectors",
        "from 1 to 16",
        |given| { given.clamp(1, MAX_COMPLETION_VECTORS) }
    );
}

/// Chooses those of `num_mtt` and `log_mtts_per_seg` that were not given, by the host's RAM.
/// Returns whether `num_mtt` is one of them.
fn size_mtt() -> bool {
    let pages = support::reclaim::total_pages();
    let needed = |log: i32| segments_for_ram(pages, log.unsigned_abs(), kernel_share_of_regions());
    let follows_ram = NUM_MTT.get() == NOT_GIVEN;
    if LOG_MTTS_PER_SEG.get() == NOT_GIVEN {
        // Segments get larger only when there cannot be more of them.
        let mut sizes = LOG_SEGMENT_ENTRIES..MAX_LOG_SEGMENT_ENTRIES;
        let least = sizes.find(|&log| !follows_ram || needed(log).is_some());
        LOG_MTTS_PER_SEG.set(least.unwrap_or(MAX_LOG_SEGMENT_ENTRIES));
    }
    if follows_ram {
        let count = needed(LOG_MTTS_PER_SEG.get()).unwrap_or(MAX_SEGMENTS);
        NUM_MTT.set(MTT_SEGMENTS.max(count as i32));
    }
    follows_ram
}

pub(crate) fn least_mtt_segments() -> u32 {
    LEAST_MTT_SEGMENTS.load(Relaxed)
}

/// Processes cannot have the last 1/N of a table, so that the kernel's clients can always connect.
pub(crate) const KERNEL_SHARE: u32 = 16;

/// The same for the MPT and the MTT, of which a storage connection with fast registration needs
/// much more.
pub(crate) fn kernel_share_of_regions() -> u32 {
    match FAST_REGISTRATION.get() {
        0 => KERNEL_SHARE,
        _ => 4,
    }
}

/// The sizes of the card's tables.
pub(crate) fn table_sizes() -> TableSizes {
    TableSizes {
        qps: NUM_QP.get().unsigned_abs(),
        rdb_per_qp: RDB_PER_QP.get().unsigned_abs(),
        cqs: NUM_CQ.get().unsigned_abs(),
        mgms: NUM_MCG.get().unsigned_abs(),
        mpts: NUM_MPT.get().unsigned_abs(),
        mtt_segments: NUM_MTT.get().unsigned_abs(),
        udavs: NUM_UDAV.get().unsigned_abs(),
        log_segment_entries: LOG_MTTS_PER_SEG.get().unsigned_abs(),
    }
}

pub(crate) fn command_timeout() -> Delta {
    Delta::from_secs(CMD_TIMEOUT.get().max(1).into())
}

pub(crate) fn completion_vectors() -> u32 {
    NUM_COMP_VECTORS.get().unsigned_abs()
}
