// SPDX-License-Identifier: GPL-2.0

//! What `rdma statistic` and a port's `hw_counters` show. They outlive resets of the card.
//!
//! To add one, name it here, call `card.counters.NAME.bump()`, and describe it in
//! `Documentation/mthca.rst`.

use crate::hw::eqe::EventType;
use rdma::Counter;

rdma::counters! {
    /// What has happened on the card. Each port shows the same values.
    struct Counters {
        /// `read_counters` reports the EQs' own count instead of this one, since they keep it
        /// anyway.
        event_completion,
        event_path_migrated,
        event_established,
        event_sq_drained,
        event_cq_error,
        event_qp_fatal,
        event_ee_fatal,
        event_migration_failed,
        event_catastrophic,
        event_port_change,
        event_command,
        event_ecc,
        event_eq_overflow,
        event_request_error,
        event_access_error,
        event_srq_fatal,
        event_last_wqe,
        event_srq_limit,
        event_client_reregister,
        event_unknown,
        /// Events that name no live object, no port or no command in flight.
        stray_events,
        /// CQEs that name no outstanding WQE.
        stray_completions,
        /// Times that events were found waiting without an interrupt.
        lost_interrupts,
        reregister_by_mad,
        reregister_by_event,
        /// Events 0x16 that repeated a Set.
        reregister_echoes,
        command_errors,
        command_timeouts,
        fatal_errors,
        resets,
        fast_registrations,
        invalidations,
        /// SYNC_TPT commands, each of which serves every invalidation before it.
        tpt_syncs,
    }
}

impl Counters {
    /// The counter of events of this type, or of a type that the driver does not know.
    pub(crate) fn of_event(&self, event: Option<EventType>) -> &Counter {
        match event {
            Some(EventType::Completion) => &self.event_completion,
            Some(EventType::PathMigrated) => &self.event_path_migrated,
            Some(EventType::Established) => &self.event_established,
            Some(EventType::SqDrained) => &self.event_sq_drained,
            Some(EventType::CqError) => &self.event_cq_error,
            Some(EventType::QpFatal) => &self.event_qp_fatal,
            Some(EventType::EeFatal) => &self.event_ee_fatal,
            Some(EventType::MigrationFailed) => &self.event_migration_failed,
            Some(EventType::Catastrophic) => &self.event_catastrophic,
            Some(EventType::PortChange) => &self.event_port_change,
            Some(EventType::Command) => &self.event_command,
            Some(EventType::Ecc) => &self.event_ecc,
            Some(EventType::Overflow) => &self.event_eq_overflow,
            Some(EventType::RequestError) => &self.event_request_error,
            Some(EventType::AccessError) => &self.event_access_error,
            Some(EventType::SrqFatal) => &self.event_srq_fatal,
            Some(EventType::LastWqe) => &self.event_last_wqe,
            Some(EventType::SrqLimit) => &self.event_srq_limit,
            Some(EventType::Reregister) => &self.event_client_reregister,
            None => &self.event_unknown,
        }
    }
}
