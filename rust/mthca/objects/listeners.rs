// SPDX-License-Identifier: GPL-2.0

//! Where asynchronous events go, by the number of the object that they are about.

use super::table::ObjectTable;
use crate::{
    hw::profile::{Profile, Table},
    transport::{card::Card, channel::Epoch},
};
use kernel::{prelude::*, sync::Arc};
use rdma::{QpEvent, QpHandle, SrqEvent, SrqHandle};

/// A CQ, as an error event finds it.
pub(super) trait CqErrors: Send + Sync {
    /// The card has stopped writing to the CQ. Does not sleep.
    fn failed(&self);
}

/// A QP that can be taken off a card which is otherwise healthy.
pub(super) trait Evict: Send + Sync {
    /// Has the card forget a kernel QP, whose requests are then flushed in software.
    fn evict(&self);
}

/// Whether a kernel QP on an SRQ is owed LAST_WQE_REACHED. IPoIB waits for that event, and corrupts
/// its lists if it comes twice.
#[derive(Clone, Copy, PartialEq, Eq)]
enum LastWqe {
    NotDue,
    /// The driver raises the event itself if this epoch ends before the card has raised it.
    Due(Epoch),
    Raised,
}

pub(super) struct QpListener {
    pub(super) qp: Arc<dyn Evict>,
    handle: QpHandle,
    last_wqe: LastWqe,
    /// Whether its consumer may use fast registration.
    pub(super) registers_memory: bool,
}

impl QpListener {
    pub(super) fn new(qp: Arc<dyn Evict>, handle: QpHandle, registers_memory: bool) -> Self {
        Self {
            qp,
            handle,
            last_wqe: LastWqe::NotDue,
            registers_memory,
        }
    }

    pub(super) fn report(&mut self, event: QpEvent) {
        if event == QpEvent::LastWqeReached && self.last_wqe != LastWqe::NotDue {
            if self.last_wqe == LastWqe::Raised {
                return;
            }
            self.last_wqe = LastWqe::Raised;
        }
        self.handle.report(event);
    }
}

pub(super) struct SrqListener {
    pub(super) handle: SrqHandle,
    /// The limit that a kernel SRQ is armed with, for arming it again after a reset.
    pub(super) limit: u32,
}

impl SrqListener {
    pub(super) fn report(&mut self, event: SrqEvent) {
        self.limit = 0;
        self.handle.report(event);
    }
}

pub(super) struct Listeners {
    pub(super) cqs: ObjectTable<Arc<dyn CqErrors>>,
    pub(super) qps: ObjectTable<QpListener>,
    pub(super) srqs: ObjectTable<SrqListener>,
    /// Set if [`Self::raise_last_wqes`] may have work although the card is live.
    has_lost_qps: bool,
}

impl Listeners {
    #[inline(never)]
    pub(super) fn new(profile: &Profile) -> Result<Self> {
        Ok(Self {
            cqs: ObjectTable::new(profile[Table::Cq].count)?,
            qps: ObjectTable::new(profile[Table::Qp].count)?,
            srqs: ObjectTable::new(profile[Table::Srq].count)?,
            has_lost_qps: false,
        })
    }

    /// Notes that QP `qpn` uses its SRQ, and is owed the event when `epoch` ends at the latest.
    pub(super) fn owe_last_wqe(&mut self, card: &Card, qpn: u32, epoch: Epoch) {
        let listener = self.qps.get_mut(qpn);
        if let Some(listener) = listener.filter(|it| it.last_wqe != LastWqe::Raised) {
            listener.last_wqe = LastWqe::Due(epoch);
            if !card.is_in(epoch) {
                self.has_lost_qps = true;
                card.flusher.queue();
            }
        }
    }

    /// Notes that QP `qpn` is back in the Reset state.
    pub(super) fn forget_last_wqe(&mut self, qpn: u32) {
        if let Some(listener) = self.qps.get_mut(qpn) {
            listener.last_wqe = LastWqe::NotDue;
        }
    }

    /// Raises LAST_WQE_REACHED for each QP that is owed it, and that the card no longer has.
    pub(super) fn raise_last_wqes(&mut self, card: &Card) {
        if !core::mem::take(&mut self.has_lost_qps) && !card.is_stopped() {
            return;
        }
        for listener in self.qps.values_mut() {
            if matches!(listener.last_wqe, LastWqe::Due(epoch) if !card.is_in(epoch)) {
                listener.report(QpEvent::LastWqeReached);
            }
        }
    }
}
