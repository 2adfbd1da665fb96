// SPDX-License-Identifier: GPL-2.0

//! Reads a guest's kernel log for signs that the kernel is in trouble.

/// What the launcher has each guest log last, to know that it has seen all the rest.
pub const LAST_LINE: &str = "lab: the run is over";

/// How the kernel's reports of its own faults begin.
const ALARMS: [&str; 12] = [
    "------------[ cut here ]",
    "WARNING: ",
    "BUG: ",
    "Oops",
    "kernel BUG at",
    "Kernel panic",
    "general protection fault",
    "watchdog: BUG: ",
    "UBSAN: ",
    "INFO: task ",
    "INFO: trying to register non-static key",
    "rust_kernel: panicked",
];

/// A console line without its time stamp.
pub fn message(line: &str) -> &str {
    let mut rest = line.trim_end();
    while let Some((_, after)) = rest
        .strip_prefix('[')
        .and_then(|inner| inner.split_once(']'))
    {
        rest = after;
    }
    rest.trim_start()
}

/// Whether this message begins an oops, a warning's backtrace, or a lockdep or sanitizer report.
pub fn is_alarm(message: &str) -> bool {
    // A POWER guest's NVRAM is blank, and its kernel says so, without a backtrace.
    ALARMS.iter().any(|alarm| message.starts_with(alarm)) && !message.starts_with("WARNING: nvram")
        || message.starts_with("kmemleak: ") && message.contains("new suspected memory leaks")
        || message.starts_with("DMAR: [DMA ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reports_are_alarms() {
        for line in [
            "[    4.1] WARNING: mm/slub.c:12 at kfree+0x1/0x2, CPU#0: rmmod/80\r",
            "[    4.1][   T80] BUG: KASAN: slab-use-after-free in poll",
            "Oops: general protection fault, probably for non-canonical address",
            "[ 9.0] WARNING: possible circular locking dependency detected",
            "[ 9.0] kmemleak: 2 new suspected memory leaks (see /sys/kernel/debug/kmemleak)",
            "[ 9.0] DMAR: [DMA Write NO_PASID] Request device [01:00.0] fault addr 0x1000",
        ] {
            assert!(is_alarm(message(line)), "{line}");
        }
    }

    #[test]
    fn ordinary_warnings_are_not() {
        for line in [
            "[    0.1] Speculative Return Stack Overflow: WARNING: See the manual",
            "[    0.1] kmemleak: Kernel memory leak detector initialized",
            "[    3.0] ib_mthca: loading out-of-tree module taints kernel.",
            "[",
        ] {
            assert!(!is_alarm(message(line)), "{line}");
        }
    }
}
