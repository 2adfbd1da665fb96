// SPDX-License-Identifier: GPL-2.0

//! What `rdma statistic` shows.
//!
//! To add a counter, name it here, `bump()` it, and describe it in `Documentation/ehca.rst`.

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
