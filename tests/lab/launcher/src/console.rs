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

/// The last message of a kernel that has panicked begins so.
pub const END_OF_PANIC: &str = "---[ end Kernel panic";

/// What to say of a guest that ends after this message, if the message explains that.
pub fn last_words(message: &str) -> Option<String> {
    if let Some(cause) = message.strip_prefix("lab: cannot boot: ") {
        Some(format!("cannot boot: {cause}"))
    } else {
        let panic = message.starts_with("Kernel panic");
        panic.then(|| format!("has stopped: {message}"))
    }
}

/// Whether the kernel says that it has ignored this MODULE.NAME=VALUE.
pub fn ignores(message: &str, parameter: &str) -> bool {
    let (name, _) = parameter.split_once('=').unwrap_or_default();
    let (module, name) = name.split_once('.').unwrap_or_default();
    let module = module.replace('-', "_");
    message == format!("{module}: unknown parameter '{name}' ignored")
}

/// The module whose own `WARN`s a script has said that it will cause.
#[derive(Default)]
pub struct Expected(Option<String>);

impl Expected {
    /// Takes each message in turn, and returns whether it belongs to such a warning.
    pub fn excuses(&mut self, message: &str) -> bool {
        if let Some(module) = message.strip_prefix("lab: expect warnings from ") {
            self.0 = (module != "nothing").then(|| format!(" [{module}], CPU#"));
        }
        // The line after the rule says whose report it is.
        self.0.as_ref().is_some_and(|module| {
            message.starts_with(ALARMS[0])
                || message.starts_with("WARNING: ") && message.contains(module)
        })
    }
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
    fn only_the_named_modules_warnings_are_excused() {
        let warning = "WARNING: a.h:1 at cleanup+0x1/0x2 [ib_ipoib], CPU#0: bash/9";
        let mut expected = Expected::default();
        assert!(!expected.excuses(warning));
        expected.excuses("lab: expect warnings from ib_ipoib");
        assert!(expected.excuses(warning));
        assert!(!expected.excuses(&warning.replace("ib_ipoib", "ib_core")));
        assert!(!expected.excuses("kernel BUG at lib/list_debug.c:35!"));
        expected.excuses("lab: expect warnings from nothing");
        assert!(!expected.excuses(warning));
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
