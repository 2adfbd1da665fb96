// SPDX-License-Identifier: GPL-2.0

//! What `rdma statistic` and a port's `hw_counters` show.
//!
//! To add one, name it here, call `port.counters.NAME.bump()` or `firmware.counters.NAME.bump()`,
//! and describe it in `Documentation/ehca.rst`. `read_counters` takes the two sets in this order.

rdma::counters! {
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
