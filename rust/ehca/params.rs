// SPDX-License-Identifier: GPL-2.0

//! Module parameters, named as in the C driver that Linux once had.

support::module_params! {
    pub(crate) static NR_PORTS: i32 = -1, "nr_ports", 0o444,
        "Number of ports to use (default: -1, all)";
    pub(crate) static HW_LEVEL: i32 = 0, "hw_level", 0o444,
        "Hardware level, such as 0x22 (default: 0, as firmware reports)";
    pub(crate) static POLL_ALL_EQS: bool = true, "poll_all_eqs", 0o444,
        "Look for events once a second, in case an interrupt was lost (default: yes)";
    pub(crate) static STATIC_RATE: i32 = -1, "static_rate", 0o444,
        "Inter-packet delay for datagrams, 0 to 255 (default: -1, to suit each path)";
    pub(crate) static LOCK_HCALLS: i32 = -1, "lock_hcalls", 0o444,
        "Make one hypervisor call at a time: 0 or 1 (default: -1, if firmware needs it)";
    pub(crate) static NUMBER_OF_CQS: i32 = -1, "number_of_cqs", 0o444,
        "Most completion queues (default: -1, as many as firmware allows)";
    pub(crate) static NUMBER_OF_QPS: i32 = -1, "number_of_qps", 0o444,
        "Most queue pairs (default: -1, as many as firmware allows)";
}

/// What firmware allows, or `parameter` if that is positive and less.
pub(crate) fn at_most(parameter: i32, allowed: u32) -> u32 {
    match u32::try_from(parameter) {
        Ok(wanted @ 1..) => wanted.min(allowed),
        _ => allowed,
    }
}
