// SPDX-License-Identifier: GPL-2.0

//! The counters that `rdma statistic` shows.

use kernel::{
    prelude::*,
    sync::atomic::{Atomic, Relaxed},
};

/// A count of things that have happened.
pub(crate) struct Counter(Atomic<u64>);

impl Counter {
    pub(crate) fn bump(&self) {
        self.0.add(1, Relaxed);
    }
}

/// Declares the two sets of counters, each counter with the name that it is shown by.
macro_rules! counters {
    ($($(#[$doc:meta])* struct $set:ident { $($name:ident,)* })*) => {
        $(
            $(#[$doc])*
            pub(crate) struct $set {
                $(pub(crate) $name: Counter,)*
            }

            impl $set {
                pub(crate) fn new() -> Self {
                    Self { $($name: Counter(Atomic::new(0)),)* }
                }

                pub(crate) fn values(&self) -> impl Iterator<Item = u64> {
                    [$(self.$name.0.load(Relaxed)),*].into_iter()
                }
            }
        )*

        /// The names of a port's counters, then those of the adapter's.
        pub(crate) const NAMES: &[&CStr] = &[$($(kernel::c_str!(stringify!($name)),)*)*];
    };
}

counters! {
    /// What has happened on one port.
    struct PortCounters {
        pma_redirects,
        pma_rejects,
        reregister_events,
        port_available_events,
        port_unavailable_events,
        disruptive_change_events,
        change_events,
    }

    /// What has happened on the adapter. Each port shows the same values.
    struct AdapterCounters {
        hcalls,
        hcall_failures,
        hcall_busy_retries,
        lost_interrupts,
        completion_events,
        cq_error_events,
        qp_error_events,
        path_migrated_events,
        established_events,
        sq_drained_events,
        srq_limit_events,
        malfunction_events,
        other_events,
        stray_events,
        stray_completions,
    }
}
